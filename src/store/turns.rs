//! Each turn's result, less its answer, which stays with the agent.

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{Index, columns::Json};
use crate::model::{Result, TurnResult};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnRecord {
    /// Tells a retry from another request with the same id.
    pub request_digest: String,
    /// Its status is `running` until the turn's host has seen the end.
    pub result: TurnResult,
    /// Finds the answer in the agent's history.
    pub answer_digest: Option<String>,
    pub wants_output: bool,
    pub has_output: bool,
}

/// Fails for an id that is taken, so that no two hosts run the same turn.
pub fn insert(db: &Connection, turn: &TurnRecord) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached("INSERT INTO turns (id, session_id, data) VALUES (?, ?, ?)")?;
    insert.execute((&turn.result.turn_id, &turn.result.session_id, Json(turn))).map(drop)
}

pub fn update(db: &Connection, turn: &TurnRecord) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE turns SET data = ? WHERE id = ?")?
        .execute((Json(turn), &turn.result.turn_id))
        .map(drop)
}

impl Index {
    pub fn update_turn(&self, turn: &TurnRecord) -> Result<()> {
        self.write(|db| update(db, turn))
    }

    pub fn turn(&self, id: &str) -> Result<Option<TurnRecord>> {
        self.select_turn("SELECT data FROM turns WHERE id = ?", id)
    }

    pub fn latest_turn(&self, session: &str) -> Result<Option<TurnRecord>> {
        self.select_turn("SELECT data FROM turns WHERE session_id = ? ORDER BY number DESC LIMIT 1", session)
    }

    fn select_turn(&self, query: &str, key: &str) -> Result<Option<TurnRecord>> {
        self.with(|db| {
            db.prepare_cached(query)?.query_row([key], |row| Ok(row.get::<_, Json<_>>(0)?.0)).optional()
        })
    }
}
