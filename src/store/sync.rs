//! Brings the index in line with an agent's own list of sessions.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Index, sessions};
use crate::{
    model::{Result, Session, Status},
    provider::{SessionFile, SessionFiles},
    text::Clean,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Synced {
    pub added: usize,
    pub updated: usize,
    pub lost: usize,
    /// All that the agent has.
    pub found: usize,
    /// What was passed over, and why.
    pub notes: Vec<Clean>,
}

/// All that an agent had at `listed_at`.
pub struct Found {
    /// Each with whether its title is only its first prompt. Those in unchanged files are left out.
    pub sessions: Vec<(bool, Session)>,
    pub files: SessionFiles,
    /// The files as they were at the last sync.
    pub known: SessionFiles,
    pub listed_at: Timestamp,
}

impl Index {
    pub fn session_files(&self, provider: &str) -> Result<SessionFiles> {
        self.with(|db| {
            let mut files =
                db.prepare("SELECT path, stamp, native_id FROM session_files WHERE provider_id = ?")?;
            files
                .query_map([provider], |row| {
                    Ok((row.get(0)?, SessionFile { stamp: row.get(1)?, id: row.get(2)? }))
                })?
                .collect()
        })
    }

    /// A deleted or running session is left alone, and only one last seen on the same `server` can count as lost.
    pub fn sync(&self, provider: &str, server: Option<&str>, found: &Found) -> Result<Synced> {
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
            let in_files = found.files.values().filter_map(|file| file.id.as_deref());
            let listed = found.sessions.iter().map(|(_, session)| session.provider_session_id.as_str());
            let present: HashSet<_> = in_files.chain(listed).collect();
            let mut synced = Synced { found: present.len(), ..Synced::default() };
            for (is_untitled, native) in &found.sessions {
                match known.remove(&native.provider_session_id) {
                    None => {
                        sessions::save(db, native)?;
                        synced.added += 1;
                    }
                    Some((old, false)) if old.host_id.is_none() => {
                        if let Some(new) = merged(old, native, *is_untitled, !found.files.is_empty()) {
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
                    && old.updated_at < found.listed_at
                    && !present.contains(old.provider_session_id.as_str());
                if is_settled && old.server.as_deref() == server {
                    db.prepare_cached("UPDATE sessions SET status = 'lost' WHERE id = ?")?
                        .execute([old.id])?;
                    synced.lost += 1;
                }
            }
            save_files(db, provider, found)?;
            Ok(synced)
        })
    }
}

fn save_files(
    db: &rusqlite::Connection,
    provider: &str,
    Found { files, known, .. }: &Found,
) -> rusqlite::Result<()> {
    let mut remove = db.prepare("DELETE FROM session_files WHERE provider_id = ? AND path = ?")?;
    let mut save = db.prepare("INSERT OR REPLACE INTO session_files VALUES (?, ?, ?, ?)")?;
    for path in known.keys().filter(|path| !files.contains_key(*path)) {
        remove.execute([provider, path])?;
    }
    for (path, file) in files.iter().filter(|(path, file)| known.get(*path) != Some(file)) {
        save.execute((provider, path, &file.stamp, &file.id))?;
    }
    Ok(())
}

/// `None` if the agent knows nothing newer.
fn merged(old: Session, native: &Session, is_untitled: bool, is_from_file: bool) -> Option<Session> {
    let mut new = old.clone();
    let usage = native.usage.without(old.inherited);
    // A listing from files has no counts, and there only the time shows a turn.
    let is_later = native.updated_at > old.updated_at;
    if usage.exceeds(&old.usage) || (is_later && is_from_file) {
        // A turn ran elsewhere, so the last outcome that we saw is no longer the session's.
        (new.status, new.error, new.updated_at) = (Status::Idle, None, native.updated_at);
        new.usage = if is_from_file { old.usage } else { usage };
        (new.model, new.agent) = (native.model.clone().or(new.model), native.agent.clone().or(new.agent));
    } else if old.status == Status::Lost {
        (new.status, new.error) = (Status::Idle, None);
    }
    // Ours may mask a value that is no longer known to be secret, so only a later title replaces it.
    if !is_untitled && (is_later || is_from_file) {
        new.title = native.title.clone();
    }
    if native.workspace_path != old.directory() {
        (new.workspace_path, new.worktree) = (native.workspace_path.clone(), None);
    }
    ((&new.title, &new.workspace_path, new.status, new.usage, new.updated_at)
        != (&old.title, &old.workspace_path, old.status, old.usage, old.updated_at))
        .then_some(new)
}
