//! Live runtimes, and how each provider fared when it was last started.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};

use super::{
    Index,
    columns::{Json, Millis, Text},
};
use crate::model::{Failure, Result, RuntimeRecord};

pub struct Health {
    pub binary_stamp: Option<String>,
    pub version: Option<String>,
    pub error: Option<Failure>,
    pub checked_at: Timestamp,
}

impl Index {
    pub fn save_runtime(&self, runtime: &RuntimeRecord) -> Result<()> {
        let RuntimeRecord {
            id,
            provider_id,
            mode,
            version,
            url,
            pid,
            host_id,
            host_pid,
            pinned,
            started_at,
            ..
        } = runtime;
        let values = params![
            id,
            provider_id,
            Text(mode),
            version,
            url,
            pid,
            host_id,
            host_pid,
            pinned,
            Millis(*started_at)
        ];
        self.write(|db| {
            db.execute("REPLACE INTO runtimes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
        })
    }

    pub fn remove_runtime(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.write_in_the_end(move |db| db.execute("DELETE FROM runtimes WHERE id = ?", [&id]).map(drop))
    }

    pub fn runtimes(&self) -> Result<Vec<RuntimeRecord>> {
        self.reconcile()?;
        let query = "SELECT *, (SELECT count(*) FROM sessions WHERE host_id = runtimes.host_id AND runtime_id = runtimes.id) AS turns \
            FROM runtimes ORDER BY started_at DESC";
        let record = |row: &rusqlite::Row| {
            Ok(RuntimeRecord {
                id: row.get("id")?,
                provider_id: row.get("provider_id")?,
                mode: row.get::<_, Text<_>>("mode")?.0,
                version: row.get("version")?,
                url: row.get("url")?,
                pid: row.get("pid")?,
                host_id: row.get("host_id")?,
                host_pid: row.get("host_pid")?,
                pinned: row.get("pinned")?,
                running_turns: row.get("turns")?,
                started_at: row.get::<_, Millis>("started_at")?.0,
            })
        };
        self.with(|db| db.prepare(query)?.query_map([], record)?.collect())
    }

    pub fn save_health(&self, provider: &str, health: &Health) -> Result<()> {
        let values =
            (provider, &health.binary_stamp, &health.version, Json(&health.error), Millis(health.checked_at));
        self.write(|db| db.execute("REPLACE INTO providers VALUES (?, ?, ?, ?, ?)", values).map(drop))
    }

    pub fn health(&self, provider: &str) -> Result<Option<Health>> {
        let query = "SELECT binary_stamp, version, error, checked_at FROM providers WHERE id = ?";
        let row = self.with(|db| db.query_row(query, [provider], |row| row.try_into()).optional())?;
        Ok(row.map(|(binary_stamp, version, Json(error), Millis(checked_at))| Health {
            binary_stamp,
            version,
            error,
            checked_at,
        }))
    }
}
