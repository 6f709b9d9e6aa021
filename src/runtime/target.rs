use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    config::Variables,
    model::{Digest, Session, Status, Usage, new_id},
    provider::{CatalogNeeds, Deny, Intent, Interception},
    text::{Clean, Cleaner},
};

/// The agent that a command wants. It holds secrets, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub provider_id: String,
    pub workspace: PathBuf,
    pub source: Source,
    /// All that the agent gets.
    pub env: Variables,
    pub secrets: Vec<String>,
    /// Empty for an attached server, whose config may be another.
    pub denies: Vec<Deny>,
    pub redact: bool,
    pub keep_alive: Duration,
    pub max_idle: usize,
    pub start_timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Managed(Box<Managed>),
    Attached {
        url: String,
    },
    /// Only the agent's files are read, and nothing is started.
    Files,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Managed {
    pub binary: PathBuf,
    /// Those that the config gives it.
    pub args: Vec<String>,
    pub binary_stamp: String,
    pub hostname: String,
    /// Zero for any free one.
    pub port: u16,
    pub umask: u32,
    /// A random name that keeps other turns off this runtime.
    pub only_for: Option<String>,
    pub intent: Option<Intent>,
    pub catalog_needs: Option<CatalogNeeds>,
    /// `None` with the guard off.
    pub interception: Option<Interception>,
    pub user_digest: String,
    pub workspace_digest: String,
    /// Serialises the agent's very first start among all of the user's hosts.
    pub first_start_lock: PathBuf,
}

impl Target {
    pub fn cleaner(&self) -> Cleaner {
        Cleaner::new(&self.secrets)
    }

    pub fn server(&self) -> Option<&str> {
        if let Source::Attached { url } = &self.source { Some(url) } else { None }
    }

    /// A blank row for one of this agent's sessions.
    pub fn new_session(&self, native_id: &str) -> Session {
        let now = jiff::Timestamp::now();
        Session {
            id: new_id("apx"),
            provider_id: self.provider_id.clone(),
            provider_session_id: native_id.into(),
            workspace_path: self.workspace.clone(),
            worktree: None,
            name: None,
            title: Clean::default(),
            status: Status::Idle,
            model: None,
            agent: None,
            usage: Usage::default(),
            inherited: Usage::default(),
            error: None,
            shared_to: Vec::new(),
            server: self.server().map(String::from),
            host_id: None,
            created_at: now,
            updated_at: now,
        }
    }

    /// Equal for targets that one runtime could serve, as long as no file has changed.
    pub(super) fn identity(&self) -> String {
        let mut digest = Digest::default();
        digest.add(&self.provider_id);
        match &self.source {
            Source::Attached { url } => digest.add(url),
            Source::Files => &mut digest,
            Source::Managed(managed) => {
                let Managed { binary, hostname, port, umask, interception, only_for, .. } = &**managed;
                digest
                    .add(format!("{:?}", (binary, hostname, port, umask, interception, only_for, &self.env)))
            }
        };
        digest.finish()
    }
}
