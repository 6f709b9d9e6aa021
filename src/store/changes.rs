//! Tells when any process has changed the index, at no cost while none does.

use std::{sync::OnceLock, time::Duration};

use notify::{
    Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode},
};
use tokio::sync::watch;

use super::Index;
use crate::model::{Code, Error, Result};

/// A turn writes several times in a row.
const GATHERING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Changes {
    version: watch::Sender<u64>,
    watcher: OnceLock<RecommendedWatcher>,
}

impl Changes {
    /// The version, once it is another than `seen`.
    pub async fn after(&self, index: &Index, seen: Option<u64>) -> Result<u64> {
        if self.watcher.get().is_none() {
            let _ = self.watcher.set(self.watch(index).map_err(|error| {
                Error::new(
                    Code::Io,
                    format!("Cannot watch the index: {error}"),
                    "Raise the system's limit on file watches.",
                )
            })?);
        }
        if let Some(seen) = seen {
            let _ = self.version.subscribe().wait_for(|version| *version != seen).await;
            tokio::time::sleep(GATHERING).await;
        }
        let version = *self.version.borrow();
        // The log is written before the commit shows, so this waits for the writer.
        index.write(|_| Ok(version))
    }

    fn watch(&self, index: &Index) -> notify::Result<RecommendedWatcher> {
        let version = self.version.clone();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let Ok(Event { kind, paths, .. }) = event else { return };
            let ends_with = |ending: &str| paths.iter().any(|path| path.to_string_lossy().ends_with(ending));
            // A host that is killed writes nothing, but lets go of its lock.
            let has_host_ended =
                kind == EventKind::Access(AccessKind::Close(AccessMode::Write)) && ends_with(".lock");
            if has_host_ended || (kind.is_modify() && ends_with("-wal")) {
                version.send_modify(|version| *version += 1);
            }
        })?;
        let mut log = index.path.canonicalize()?.into_os_string();
        log.push("-wal");
        watcher.watch(log.as_ref(), RecursiveMode::NonRecursive)?;
        watcher.watch(&index.hosts.dir, RecursiveMode::NonRecursive).map(|()| watcher)
    }
}
