use std::path::{Path, PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Failure, Usage};
use crate::text::Clean;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Idle,
    Running,
    // A request waits for a person.
    Waiting,
    Completed,
    Failed,
    Aborted,
    Interrupted,
    // The agent no longer has the session.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ShareTarget {
    /// A redacted web page on this machine
    File,
    /// Redacted Markdown in a secret gist, through `gh`
    Gist,
    /// The agent's own service, which does not redact
    Provider,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub id: String,
    pub provider_id: String,
    pub provider_session_id: String,
    pub workspace_path: PathBuf,
    /// Where its turns work instead of the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    pub name: Option<Clean>,
    pub title: Clean,
    pub status: Status,
    pub model: Option<Clean>,
    pub agent: Option<Clean>,
    /// The sum over all its turns.
    pub usage: Usage,
    /// What the agent counts for the turns that a fork copied, and we do not.
    #[serde(skip)]
    pub inherited: Usage,
    /// Why the last turn did not complete.
    pub error: Option<Failure>,
    /// Where it is shared. The URLs are never kept.
    pub shared_to: Vec<ShareTarget>,
    /// The attached server that it was last used on.
    #[serde(skip)]
    pub server: Option<String>,
    /// The host that owns it while it runs.
    #[serde(skip)]
    pub host_id: Option<String>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
}

/// A git worktree of one session's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    /// The workspace's counterpart in it.
    pub workspace: PathBuf,
}

impl Session {
    pub const TITLE_CHARS: usize = 80;

    /// The folder that the agent works in.
    pub fn directory(&self) -> &Path {
        self.worktree.as_ref().map_or(&self.workspace_path, |worktree| &worktree.workspace)
    }

    /// One line of up to 100 characters that cannot be taken for another way to name a session.
    pub fn is_valid_name(name: &str) -> bool {
        let is_reserved = name == "last" || name.starts_with("apx_");
        !is_reserved
            && !name.trim().is_empty()
            && name.chars().count() <= 100
            && !name.contains(char::is_control)
    }
}
