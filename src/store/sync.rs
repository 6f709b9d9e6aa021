//! Brings the index in line with an agent's own list of sessions.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Index, sessions};
use crate::model::{Result, Session, Status};

#[derive(Default, Serialize, Deserialize)]
pub struct Synced {
    pub added: usize,
    pub updated: usize,
    pub lost: usize,
    /// All that the agent has.
    pub found: usize,
}

impl Index {
    /// `found` is all that the agent had at `listed_at`. A deleted or running session is left alone, and
    /// only one last seen on the same `server` can count as lost.
    pub fn sync(
        &self,
        provider: &str,
        server: Option<&str>,
        found: &[Session],
        listed_at: Timestamp,
    ) -> Result<Synced> {
        self.reconcile()?;
        self.write(|db| {
            let mut known = db.prepare(&format!(
                "SELECT {}, deleted_at IS NOT NULL FROM sessions WHERE provider_id = ?",
                sessions::COLUMNS
            ))?;
            let known = known.query_map([provider], |row| {
                Ok((sessions::session(row)?, row.get(row.as_ref().column_count() - 1)?))
            })?;
            let known = known.map(|row| {
                row.map(|(session, is_deleted)| (session.provider_session_id.clone(), (session, is_deleted)))
            });
            let mut known: HashMap<_, (Session, bool)> = known.collect::<rusqlite::Result<_>>()?;
            let mut synced = Synced { found: found.len(), ..Synced::default() };
            for native in found {
                match known.remove(&native.provider_session_id) {
                    None => {
                        sessions::save(db, native)?;
                        synced.added += 1;
                    }
                    Some((old, false)) if old.host_id.is_none() => {
                        if let Some(new) = merged(old, native) {
                            sessions::save(db, &new)?;
                            synced.updated += 1;
                        }
                    }
                    Some(_) => {}
                }
            }
            for (old, is_deleted) in known.into_values() {
                let is_settled = !is_deleted
                    && old.host_id.is_none()
                    && old.status != Status::Lost
                    && old.updated_at < listed_at;
                if is_settled && old.server.as_deref() == server {
                    sessions::save(db, &Session { status: Status::Lost, ..old })?;
                    synced.lost += 1;
                }
            }
            Ok(synced)
        })
    }
}

/// `None` if the agent knows nothing newer.
fn merged(old: Session, native: &Session) -> Option<Session> {
    let mut new = old.clone();
    let usage = native.usage.without(old.inherited);
    if usage.exceeds(&old.usage) {
        // A turn ran elsewhere, so the last outcome that we saw is no longer the session's.
        (new.status, new.error, new.usage, new.updated_at) = (Status::Idle, None, usage, native.updated_at);
        (new.model, new.agent) = (native.model.clone().or(new.model), native.agent.clone().or(new.agent));
    } else if old.status == Status::Lost {
        (new.status, new.error) = (Status::Idle, None);
    }
    // Ours may mask a value that is no longer known to be secret, so only a later title replaces it.
    if native.updated_at > old.updated_at {
        new.title = native.title.clone();
    }
    if native.workspace_path != old.directory() {
        (new.workspace_path, new.worktree) = (native.workspace_path.clone(), None);
    }
    ((&new.title, &new.workspace_path, new.status, new.usage)
        != (&old.title, &old.workspace_path, old.status, old.usage))
        .then_some(new)
}
