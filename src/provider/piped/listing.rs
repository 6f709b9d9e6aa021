//! Finds an agent's session files, and reads those that have changed since the last sync.

use std::{collections::HashMap, fs::Metadata, io, os::unix::fs::MetadataExt, path::Path, thread};

use super::records::Stored;
use crate::{
    model::{Digest, Result},
    provider::{Listing, NativeSession, SessionFile, SessionFiles},
};

/// Whatever the number of cores, since old files wait for the disk.
const THREADS: usize = 8;

enum Seen<'a> {
    Unchanged(&'a SessionFile),
    Read(Metadata, io::Result<Option<Box<NativeSession>>>),
}

fn stamp(file: &Metadata, title: Option<&String>) -> String {
    let title = title.map(Digest::of).unwrap_or_default();
    format!("{} {} {} {title}", file.len(), file.mtime(), file.mtime_nsec())
}

impl Stored {
    pub(super) fn list(&self, known: &SessionFiles) -> Result<Listing> {
        let (records, mut listing) = (self.records()?, Listing::default());
        let (titles, paths) = (records.titles(&self.roots), self.paths(known, &mut listing));
        let look_at = |name: &String| {
            let metadata = std::fs::metadata(name).ok()?;
            let is_unchanged = |it: &&SessionFile| {
                it.stamp == stamp(&metadata, it.id.as_ref().and_then(|id| titles.get(id)))
            };
            Some(match known.get(name).filter(is_unchanged) {
                Some(before) => Seen::Unchanged(before),
                None => {
                    Seen::Read(metadata, self.describe(records, name.as_ref()).map(|it| it.map(Box::new)))
                }
            })
        };
        let (seen, mut found) = (in_parallel(&paths, look_at), HashMap::<String, NativeSession>::new());
        for (name, seen) in paths.into_iter().zip(seen) {
            let file = match seen {
                None => continue,
                Some(Seen::Unchanged(before)) => before.clone(),
                Some(Seen::Read(metadata, Ok(None))) => {
                    SessionFile { stamp: stamp(&metadata, None), id: None }
                }
                Some(Seen::Read(metadata, Ok(Some(mut session)))) => {
                    let title = titles.get(&session.id);
                    let file = SessionFile { stamp: stamp(&metadata, title), id: Some(session.id.clone()) };
                    if let Some(title) = title {
                        (session.title, session.is_untitled) = (title.clone(), false);
                    }
                    if found.get(&session.id).is_none_or(|other| other.updated_at < session.updated_at) {
                        found.insert(session.id.clone(), *session);
                    }
                    file
                }
                Some(Seen::Read(_, Err(error))) => {
                    listing.notes.push(format!("{name} was passed over: {error}."));
                    SessionFile { stamp: String::new(), id: known.get(&name).and_then(|it| it.id.clone()) }
                }
            };
            listing.files.insert(name, file);
        }
        Ok(Listing { sessions: found.into_values().collect(), ..listing })
    }

    /// What is known in a folder that cannot be read is not lost, and so goes into `listing`.
    fn paths(&self, known: &SessionFiles, listing: &mut Listing) -> Vec<String> {
        let mut paths = Vec::new();
        for entry in self.files() {
            match entry {
                Ok(entry) => paths.push(entry.path().to_string_lossy().into_owned()),
                Err(error) => {
                    let is_unseen =
                        |path: &str| error.path().is_some_and(|at| Path::new(path).starts_with(at));
                    let unseen = known.iter().filter(|(path, _)| is_unseen(path));
                    listing.files.extend(unseen.map(|(path, file)| (path.clone(), file.clone())));
                    listing.notes.push(format!("A folder was passed over: {error}."));
                }
            }
        }
        paths
    }
}

fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    thread::scope(|scope| {
        let parts = items.chunks(items.len().div_ceil(THREADS).max(1));
        let workers: Vec<_> =
            parts.map(|part| scope.spawn(|| part.iter().map(&work).collect::<Vec<_>>())).collect();
        workers
            .into_iter()
            .flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
