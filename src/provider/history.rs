//! The sessions that an agent keeps.

use std::{collections::HashMap, path::PathBuf};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    config::Variables,
    model::{Patch, Result, Usage},
};

/// The limit for one export or import.
pub const MAX_ARCHIVE_BYTES: usize = 256 << 20;

/// A session with its subagents, as a JSON object in the agent's own format.
pub type Archive = Value;

#[derive(Clone)]
pub struct NativeSession {
    pub id: String,
    pub workspace: PathBuf,
    pub title: String,
    /// The title is only its first prompt.
    pub is_untitled: bool,
    pub model: Option<String>,
    pub agent: Option<String>,
    pub usage: Usage,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// One of the files that an agent keeps its sessions in, as it was when it was last read.
#[derive(Clone, PartialEq)]
pub struct SessionFile {
    /// Changes with its content.
    pub stamp: String,
    /// `None` if it holds no session to list.
    pub id: Option<String>,
}

/// By path.
pub type SessionFiles = HashMap<String, SessionFile>;

#[derive(Default)]
pub struct Listing {
    /// All, or those whose files have changed.
    pub sessions: Vec<NativeSession>,
    pub files: SessionFiles,
    /// Each file that was passed over, and why.
    pub notes: Vec<String>,
}

/// The agent's own command, for what its server cannot do.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub binary: &'a std::path::Path,
    pub env: &'a Variables,
}

#[async_trait]
pub trait History: Send + Sync {
    /// Every workspace's sessions. A file that is as `known` has it is not read again.
    async fn list(&self, known: SessionFiles) -> Result<Listing>;

    /// Fails if the agent no longer has the session.
    async fn find(&self, id: &str) -> Result<NativeSession>;

    /// Says whether the session had a turn to stop.
    async fn abort(&self, id: &str) -> Result<bool>;

    /// Succeeds too if the session is already gone.
    async fn delete(&self, id: &str) -> Result<()>;
    async fn rename(&self, id: &str, title: &str) -> Result<()>;
    async fn fork(&self, id: &str) -> Result<NativeSession>;

    /// Turn by turn, oldest first.
    async fn patches(&self, archive: &Archive) -> Result<Vec<Patch<String>>>;
    async fn export(&self, id: &str) -> Result<Archive>;

    /// Adds a session that the agent does not have. `program` is `None` for an attached server.
    async fn import(&self, archive: Archive, program: Option<Program<'_>>) -> Result<()>;

    /// Whether the agent has a sharing service of its own.
    async fn can_share(&self) -> Result<bool>;

    /// Uploads the session as it is, and returns its URL.
    async fn share(&self, id: &str) -> Result<String>;
    async fn unshare(&self, id: &str) -> Result<()>;
}
