use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{config::Variables, model::Digest, text::Cleaner};

/// The agent that a command wants, as the client resolved it. It holds secrets, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub provider_id: String,
    pub workspace: PathBuf,
    pub source: Source,
    /// All that the agent gets.
    pub env: Variables,
    pub secrets: Vec<String>,
    pub redact: bool,
    pub keep_alive: Duration,
    pub max_idle: usize,
    pub start_timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Managed(Managed),
    Attached { url: String },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Managed {
    pub binary: PathBuf,
    pub binary_stamp: String,
    pub hostname: String,
    /// Zero for any free one.
    pub port: u16,
    pub umask: u32,
    pub user_digest: String,
    pub workspace_digest: String,
    /// Serialises the agent's very first start among all of the user's hosts.
    pub first_start_lock: PathBuf,
}

impl Target {
    pub fn cleaner(&self) -> Cleaner {
        Cleaner::new(&self.secrets)
    }

    /// Equal for targets that one runtime could serve, as long as no file has changed.
    pub(super) fn identity(&self) -> String {
        let mut digest = Digest::default();
        digest.add(&self.provider_id);
        match &self.source {
            Source::Attached { url } => digest.add(url),
            Source::Managed(Managed { binary, hostname, port, umask, .. }) => {
                digest.add(format!("{binary:?} {hostname} {port} {umask} {:?}", self.env))
            }
        };
        digest.finish()
    }
}
