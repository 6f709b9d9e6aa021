use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Failure, Usage};
use crate::text::Clean;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Idle,
    Running,
    Completed,
    Failed,
    Aborted,
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub id: String,
    pub provider_id: String,
    pub provider_session_id: String,
    pub workspace_path: PathBuf,
    pub name: Option<Clean>,
    pub title: Clean,
    pub status: Status,
    pub model: Option<Clean>,
    pub agent: Option<Clean>,
    /// The sum over all its turns.
    pub usage: Usage,
    /// Why the last turn did not complete.
    pub error: Option<Failure>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}
