//! The policy log, and what people have allowed for a whole session.

use super::{Index, columns::Json};
use crate::model::{Decision, Result};

impl Index {
    pub fn add_decision(&self, decision: &Decision) -> Result<()> {
        let insert = "INSERT INTO decisions (session_id, data) VALUES (?, ?)";
        self.write(|db| db.prepare_cached(insert)?.execute((&decision.session_id, Json(decision))).map(drop))
    }

    /// The latest `limit`, oldest first.
    pub fn decisions(&self, session: Option<&str>, limit: Option<u32>) -> Result<Vec<Decision>> {
        let filter = if session.is_some() { "session_id = ?1" } else { "?1 IS NULL" };
        let query = format!(
            "SELECT data FROM (SELECT * FROM decisions WHERE {filter} ORDER BY id DESC LIMIT ?2) ORDER BY id"
        );
        self.with(|db| {
            let mut select = db.prepare(&query)?;
            select
                .query_map((session, limit.map_or(-1, i64::from)), |row| Ok(row.get::<_, Json<_>>(0)?.0))?
                .collect()
        })
    }

    pub fn grant(&self, session: &str, digest: &str) -> Result<()> {
        self.write(|db| db.execute("REPLACE INTO grants VALUES (?, ?)", (session, digest)).map(drop))
    }

    pub fn is_granted(&self, session: &str, digest: &str) -> Result<bool> {
        let query = "SELECT 1 FROM grants WHERE session_id = ? AND digest = ?";
        self.with(|db| db.prepare_cached(query)?.exists((session, digest)))
    }
}
