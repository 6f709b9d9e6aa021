//! The folder beside the index where each host keeps its lock, its socket and the log.
//!
//! A host holds its lock for life, so the lock, and never a row, says whether it is alive.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{FlockOperation, fcntl_lock};

use super::{Index, Moment, columns::Json, timeline};
use crate::{
    config::files,
    model::{Code, Digest, Error, Result, Status, Usage},
    text::Cleaner,
};

/// macOS allows a socket path 104 bytes, and a host's name takes up to 30.
const LONGEST_SOCKET_DIR: usize = 70;

#[derive(Clone)]
pub struct Hosts {
    pub dir: PathBuf,
}

impl Hosts {
    pub fn beside(index: &Path) -> Self {
        Self { dir: index.with_added_extension("hosts") }
    }

    pub fn file(&self, host: &str, extension: &str) -> PathBuf {
        self.dir.join(host).with_extension(extension)
    }

    pub fn live(&self) -> Vec<String> {
        let locks = std::fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let names =
            locks.filter_map(|lock| Some(lock.file_name().to_str()?.strip_suffix(".lock")?.to_owned()));
        names.filter(|host| File::open(self.file(host, "lock")).is_ok_and(|lock| is_held(&lock))).collect()
    }

    /// Waits a moment for a host that has closed its socket to let go of its lock too.
    pub async fn ended(&self, host: &str) {
        for _ in 0..100 {
            if !File::open(self.file(host, "lock")).is_ok_and(|lock| is_held(&lock)) {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    /// Marks the session as open in a chat for as long as this process lives. A record lock, because
    /// it outlasts `exec` and is not inherited by the chat's tools.
    pub fn hold_for_chat(&self, session: &str) -> Result<()> {
        let file = files::lock_file(&self.file(session, "chat"))?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|_| in_chat(session))?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty()).map_err(io::Error::from)?;
        std::mem::forget(file);
        Ok(())
    }

    pub fn require_no_chat(&self, session: &str) -> Result<()> {
        let Ok(file) = File::open(self.file(session, "chat")) else { return Ok(()) };
        fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map_err(|_| in_chat(session))
    }

    pub fn socket(&self, host: &str) -> io::Result<PathBuf> {
        let uid = rustix::process::geteuid().as_raw();
        let (dir, name) = match self.dir.as_os_str().len() <= LONGEST_SOCKET_DIR {
            true => (self.dir.clone(), format!("{host}.sock")),
            false => {
                let index = Digest::of(self.dir.as_os_str().as_encoded_bytes());
                (format!("/tmp/agentproxy-{uid}").into(), format!("{}-{host}.sock", &index[..16]))
            }
        };
        files::create_private_dir(&dir)?;
        let folder = fs_err::symlink_metadata(&dir)?;
        if !folder.is_dir() || folder.uid() != uid || folder.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} must be your own folder, with mode 0700",
                dir.display()
            )));
        }
        Ok(dir.join(name))
    }
}

impl Index {
    /// The hosts that have rows but are not alive, each with its lock held so that no successor starts.
    pub fn dead_hosts(&self) -> Result<Vec<(String, Option<File>)>> {
        let query =
            "SELECT host_id FROM sessions WHERE host_id IS NOT NULL UNION SELECT host_id FROM runtimes";
        let hosts: Vec<String> =
            self.with(|db| db.prepare_cached(query)?.query_map([], |row| row.get(0))?.collect())?;
        let locks =
            hosts.into_iter().map(|host| (host.clone(), File::open(self.hosts.file(&host, "lock")).ok()));
        Ok(locks.filter(|(_, lock)| !lock.as_ref().is_some_and(is_held)).collect())
    }

    /// The hosts that have a turn waiting for a person.
    pub fn waiting_hosts(&self) -> Result<Vec<String>> {
        self.reconcile()?;
        let query = "SELECT DISTINCT host_id FROM sessions WHERE host_id IS NOT NULL AND status = 'waiting'";
        self.with(|db| db.prepare_cached(query)?.query_map([], |row| row.get(0))?.collect())
    }

    /// Clears what dead hosts left, in the index and running.
    pub fn reconcile(&self) -> Result<()> {
        self.dead_hosts()?.iter().try_for_each(|(host, _)| self.clear_host(host))
    }

    pub fn clear_host(&self, host: &str) -> Result<()> {
        let has_rows =
            "SELECT 1 FROM runtimes WHERE host_id = ?1 UNION SELECT 1 FROM sessions WHERE host_id = ?1";
        if !self.with(|db| db.prepare(has_rows)?.exists([host]))? {
            return Ok(());
        }
        (self.end_leftovers)(&self.hosts.dir);
        self.write(|db| {
            db.execute("DELETE FROM runtimes WHERE host_id = ?", [host])?;
            let mut orphaned = db.prepare("SELECT id FROM sessions WHERE host_id = ?")?;
            for id in orphaned.query_map([host], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
                let error = Error::host_lost().clean(&Cleaner::new([]));
                let update = "UPDATE sessions SET status = 'interrupted', error = ?, host_id = NULL, runtime_id = NULL WHERE id = ?";
                db.execute(update, (Json(&error), &id))?;
                let (status, code) = (Status::Interrupted, Some(error.code));
                timeline::append(db, &id, &Moment::Ended { status, code, usage: Usage::default(), files: 0 })?;
            }
            Ok(())
        })
    }
}

fn in_chat(session: &str) -> Error {
    Error::new(
        Code::SessionBusy,
        format!("The session {session} is open in `agentproxy chat`."),
        "Go on there, or close that first.",
    )
}

fn is_held(lock: &File) -> bool {
    matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))
}
