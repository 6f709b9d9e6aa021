//! What the index keeps of a turn's events: that they happened, without what was said or returned.

use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{
    Index,
    columns::{Json, Millis, now},
};
use crate::{
    model::{Code, Result, Status, Usage},
    text::Clean,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Moment {
    #[serde(rename = "turn.started")]
    Started { runtime_id: String },
    #[serde(rename = "model")]
    Model { model: Clean },
    #[serde(rename = "tool")]
    Tool { tool: Clean, ok: bool, duration_ms: u64 },
    #[serde(rename = "retry")]
    Retry { attempt: u32 },
    #[serde(rename = "denied")]
    Denied { tool: Clean, summary: Clean },
    #[serde(rename = "question")]
    Question,
    #[serde(rename = "turn.ended")]
    Ended { status: Status, code: Option<Code>, usage: Usage, files: usize },
}

#[derive(Debug, Serialize)]
pub struct Timed {
    pub at: Timestamp,
    #[serde(flatten)]
    pub moment: Moment,
}

pub fn append(db: &Connection, session: &str, moment: &Moment) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO events (session_id, at, data) VALUES (?, ?, ?)")?;
    insert.execute((session, now(), Json(moment))).map(drop)
}

impl Index {
    pub fn add_moment(&self, session: &str, moment: &Moment) -> Result<()> {
        self.write(|db| append(db, session, moment))
    }

    pub fn timeline(&self, session: &str) -> Result<Vec<Timed>> {
        self.with(|db| {
            let mut select = db.prepare("SELECT at, data FROM events WHERE session_id = ? ORDER BY id")?;
            let rows = select.query_map([session], |row| row.try_into())?;
            rows.map(|row| row.map(|(Millis(at), Json(moment))| Timed { at, moment })).collect()
        })
    }
}
