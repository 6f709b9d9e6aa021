//! Traces of the secrets that each session's agent has been given.

use super::{Index, columns::Json};
use crate::model::{Result, Trace};

impl Index {
    pub fn add_traces(&self, session: &str, traces: impl IntoIterator<Item = Trace>) -> Result<()> {
        self.write(|db| {
            let mut insert = db.prepare_cached("INSERT INTO traces VALUES (?, ?)")?;
            traces.into_iter().try_for_each(|trace| insert.execute((session, Json(trace))).map(drop))
        })
    }

    pub fn traces(&self, session: &str) -> Result<Vec<Trace>> {
        self.with(|db| {
            let mut select = db.prepare_cached("SELECT data FROM traces WHERE session_id = ?")?;
            select.query_map([session], |row| Ok(row.get::<_, Json<_>>(0)?.0))?.collect()
        })
    }
}
