//! Sessions that an agent keeps as files of JSON lines. They are read or deleted, and never edited.

use std::{
    cell::LazyCell,
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use jiff::Timestamp;
use memchr::memmem;
use serde_json::{Map, Value, json};

use super::{Piped, Reader, pipe::parse};
use crate::{
    config::Variables,
    model::{Code, Error, Patch, Result, Usage},
    provider::{
        Archive, Capability, History, Listing, MAX_ARCHIVE_BYTES, NativeSession, Program, Provider,
        SessionFiles, failure,
    },
};

/// How much of a file's end is searched for its latest title, model and time.
const TAIL_BYTES: u64 = 64 << 10;

/// One agent's files.
pub trait Records: Sync {
    /// The folders that hold them, and how far down.
    fn roots(&self, env: &Variables, workspace: &Path) -> Vec<(PathBuf, usize)>;

    /// `None` for a file that is sound but has no conversation of a user's.
    fn describe(&self, file: &mut Ends) -> Option<NativeSession>;

    /// Titles that are kept apart from the sessions, by id.
    fn titles(&self, _roots: &[(PathBuf, usize)]) -> HashMap<String, String> {
        HashMap::new()
    }

    /// The subagents that these rows of this file started.
    fn subagents(&self, _file: &Path, _rows: &[Value]) -> Vec<Subagent> {
        Vec::new()
    }

    /// The folder of files that belong to this session alone.
    fn companions(&self, _file: &Path, _id: &str) -> Option<PathBuf> {
        None
    }

    fn read(&self, rows: &[Value], reader: &mut Reader);
}

pub enum Subagent {
    /// What the transcript calls it, and its file.
    At(String, PathBuf),
    /// It is kept like a session, under this id.
    Named(String),
}

/// A file of which only the start and the end are read.
pub struct Ends<'a> {
    pub path: &'a Path,
    head: BufReader<io::Take<&'a File>>,
    line: Vec<u8>,
    tail: Vec<u8>,
    is_damaged: bool,
}

impl Ends<'_> {
    /// The next row that holds `mark`, which spares parsing the others.
    pub fn next_with(&mut self, mark: &str) -> Option<Value> {
        loop {
            self.line.clear();
            self.head.read_until(b'\n', &mut self.line).ok().filter(|length| *length > 0)?;
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
            let is_row = line.is_empty() || (line.starts_with(b"{") && line.ends_with(b"}"));
            let wanted = memmem::find(line, mark.as_bytes()).map(|_| parse(line));
            self.is_damaged |= !is_row || wanted == Some(None);
            if let Some(Some(row)) = wanted {
                return Some(row);
            }
        }
    }

    /// The last rows that hold `mark`, latest first.
    pub fn last_with(&self, mark: &'static str) -> impl Iterator<Item = Value> {
        // The search forwards is many times faster than the one backwards.
        memmem::find_iter(&self.tail, mark).collect::<Vec<_>>().into_iter().rev().filter_map(|at| {
            let start = memchr::memrchr(b'\n', &self.tail[..at]).map_or(0, |before| before + 1);
            parse(
                &self.tail
                    [start..memchr::memchr(b'\n', &self.tail[at..]).map_or(self.tail.len(), |end| at + end)],
            )
        })
    }
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// A session whose title is its first prompt, until it is given a better one.
pub fn native(
    id: &Value,
    workspace: &str,
    prompt: &str,
    created: &Value,
    updated: Option<Timestamp>,
) -> Option<NativeSession> {
    // The id will be an argument, and a part of a path.
    let is_safe = |id: &&str| {
        id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let created_at = time(created)?;
    Some(NativeSession {
        id: id.as_str().filter(is_safe)?.into(),
        workspace: Some(PathBuf::from(workspace)).filter(|path| path.is_absolute())?,
        title: prompt.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().into(),
        is_untitled: true,
        model: None,
        agent: None,
        usage: Usage::default(),
        created_at,
        updated_at: updated.unwrap_or(created_at),
    })
}

#[derive(Clone)]
pub struct Stored {
    pub provider: &'static Piped,
    pub roots: Vec<(PathBuf, usize)>,
}

impl Stored {
    pub(super) fn records(&self) -> Result<&'static dyn Records> {
        self.provider.records.ok_or_else(|| self.lacks(Capability::History))
    }

    fn lacks(&self, capability: Capability) -> Error {
        capability.lacking_in(self.provider.name)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> {
        let walks = self.roots.iter().filter(|(root, _)| root.exists());
        let entries =
            walks.flat_map(|(root, depth)| walkdir::WalkDir::new(root).follow_links(true).max_depth(*depth));
        let is_jsonl = |path: &Path| path.extension().is_some_and(|extension| extension == "jsonl");
        entries.filter(move |entry| {
            entry.as_ref().map_or(true, |it| it.file_type().is_file() && is_jsonl(it.path()))
        })
    }

    /// Those whose name has `part` in it.
    fn named(&self, part: &str) -> impl Iterator<Item = PathBuf> {
        self.files().flatten().map(|it| it.into_path()).filter(move |path| has_in_name(path, part))
    }

    /// The error says why the file is passed over.
    pub(super) fn describe(&self, records: &dyn Records, path: &Path) -> io::Result<Option<NativeSession>> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
        file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
        let head = BufReader::new((&file).take(MAX_ARCHIVE_BYTES as u64));
        let mut ends = Ends { path, head, line: Vec::new(), tail, is_damaged: false };
        match records.describe(&mut ends) {
            None if ends.is_damaged => Err(io::Error::other("it is damaged")),
            found => Ok(found),
        }
    }

    pub fn locate(&self, id: &str) -> Result<(PathBuf, NativeSession)> {
        let records = self.records()?;
        // One agent puts only the start of the id in the name.
        let found = self.named(id.get(..8).unwrap_or(id)).filter_map(|path| {
            let session = self.describe(records, &path).ok()??;
            (session.id == id).then_some((path, session))
        });
        found
            .max_by_key(|(_, session)| session.updated_at)
            .ok_or_else(|| failure::session_lost(self.provider.name, id))
    }

    fn export(&self, id: &str) -> Result<Archive> {
        let (records, (path, session), mut room) = (self.records()?, self.locate(id)?, MAX_ARCHIVE_BYTES);
        let (rows, mut subagents) = (rows(&path, &mut room)?, Map::new());
        let mut pending = records.subagents(&path, &rows);
        let all = LazyCell::new(|| self.named("").collect::<Vec<_>>());
        while let Some(subagent) = pending.pop() {
            let (key, path) = match subagent {
                Subagent::At(key, path) => (key, Some(path)),
                Subagent::Named(id) if subagents.contains_key(&id) => continue,
                Subagent::Named(id) => (id.clone(), all.iter().find(|path| has_in_name(path, &id)).cloned()),
            };
            if let Some(path) = path.filter(|path| path.is_file() && !subagents.contains_key(&key)) {
                let rows = self::rows(&path, &mut room)?;
                pending.extend(records.subagents(&path, &rows));
                subagents.insert(key, rows.into());
            }
        }
        let mut archive = json!({ "id": id, "workspace": session.workspace.to_string_lossy() });
        (archive["rows"], archive["subagents"]) = (rows.into(), subagents.into());
        Ok(archive)
    }

    /// Files are read off the thread that serves other turns.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stored = self.clone();
        tokio::task::spawn_blocking(move || work(&stored)).await.map_err(io::Error::other)?
    }
}

fn has_in_name(path: &Path, part: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(part))
}

fn rows(path: &Path, room: &mut usize) -> Result<Vec<Value>> {
    *room = room.checked_sub(fs_err::metadata(path)?.len() as usize).ok_or_else(|| {
        let message = format!("The session is larger than {} MiB.", MAX_ARCHIVE_BYTES >> 20);
        Error::new(Code::InputTooLarge, message, format!("Read {} itself.", path.display()))
    })?;
    let bytes = fs_err::read(path)?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .split(|byte| *byte == b'\n')
        .filter_map(parse)
        .collect())
}

#[async_trait]
impl History for Stored {
    async fn list(&self, known: SessionFiles) -> Result<Listing> {
        self.aside(move |stored| stored.list(&known)).await
    }

    async fn find(&self, id: &str) -> Result<NativeSession> {
        let id = id.to_owned();
        self.aside(move |stored| Ok(stored.locate(&id)?.1)).await
    }

    /// Only our own turns can be running in it.
    async fn abort(&self, _id: &str) -> Result<bool> {
        Ok(false)
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.provider.require(Capability::Delete)?;
        let id = id.to_owned();
        let delete = move |stored: &Self| {
            while let Ok((path, _)) = stored.locate(&id) {
                let companions = stored.records()?.companions(&path, &id).filter(|folder| folder.is_dir());
                companions.iter().try_for_each(fs_err::remove_dir_all)?;
                fs_err::remove_file(path)?;
            }
            Ok(())
        };
        self.aside(delete).await
    }

    /// The title is the index's alone.
    async fn rename(&self, _id: &str, _title: &str) -> Result<()> {
        Ok(())
    }

    async fn fork(&self, _id: &str) -> Result<NativeSession> {
        Err(self.lacks(Capability::Fork))
    }

    async fn patches(&self, _archive: &Archive) -> Result<Vec<Patch<String>>> {
        Err(self.lacks(Capability::Diff))
    }

    async fn export(&self, id: &str) -> Result<Archive> {
        let id = id.to_owned();
        self.aside(move |stored| stored.export(&id)).await
    }

    async fn import(&self, _archive: Archive, _program: Option<Program<'_>>) -> Result<()> {
        Err(self.lacks(Capability::Import))
    }

    async fn can_share(&self) -> Result<bool> {
        Ok(false)
    }

    async fn share(&self, _id: &str) -> Result<String> {
        Err(self.lacks(Capability::Share))
    }

    async fn unshare(&self, _id: &str) -> Result<()> {
        Err(self.lacks(Capability::Share))
    }
}
