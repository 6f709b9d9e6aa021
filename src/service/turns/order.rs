//! A turn as a client asks for it.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    config::Variables,
    model::{Attachment, Code, Digest, Error, MAX_PROMPT_BYTES, OnAsk, Result, Session},
};

/// Who can answer the agent's requests.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    /// A person is watching this client.
    Present,
    /// A person may answer later, from anywhere.
    #[default]
    Reachable,
    Nobody,
}

/// What is left out comes from the config, as it does for `agentproxy run`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Order {
    /// Chosen by the client, and unique to this turn. Sending the same order again runs nothing.
    pub turn_id: String,
    pub prompt: String,
    /// The session to resume, named in any way that the CLI takes.
    pub session_id: Option<String>,
    pub workspace: Option<PathBuf>,
    pub provider: Option<String>,
    #[serde(default)]
    pub files: Vec<Attachment>,
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub agent: Option<String>,
    pub name: Option<String>,
    /// Variables for the agent.
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub install: bool,
    #[serde(default)]
    pub fresh: bool,
    /// Zero for no limit.
    pub timeout_ms: Option<u64>,
    /// The part of the time limit that the client has already used.
    #[serde(default)]
    pub elapsed_ms: u64,
    pub max_cost: Option<f64>,
    pub max_steps: Option<u32>,
    pub on_ask: Option<OnAsk>,
    #[serde(default)]
    pub audience: Audience,
    pub schema: Option<Value>,
    /// A path on the host's machine.
    pub patch: Option<PathBuf>,
    #[serde(default)]
    pub worktree: bool,
    /// Also send the turn's events on this connection, from its first.
    #[serde(default)]
    pub subscribe: bool,
    /// Stop the turn if this connection closes.
    #[serde(default)]
    pub stop_on_disconnect: bool,
}

impl Order {
    /// Of all that makes it this turn, and nothing that can differ when it is sent again.
    pub fn digest(&self) -> String {
        let Self { session_id, workspace, provider, model, agent, schema, patch, worktree, .. } = self;
        let mut digest = Digest::default();
        for file in &self.files {
            digest.add(&file.base64);
        }
        digest.add(format!("{:?}", (session_id, workspace, provider, model, agent, schema, patch, worktree)));
        let Self { on_ask, max_cost, max_steps, timeout_ms, fallback_model, .. } = self;
        digest.add(format!("{:?}", (on_ask, max_cost, max_steps, timeout_ms, fallback_model)));
        digest.add(&self.turn_id).add(&self.prompt).finish()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }

    pub fn check(&self) -> Result<()> {
        let is_id =
            |id: &str| id.len() <= 100 && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
        let bytes = self.prompt.len()
            + self.files.iter().map(|file| file.base64.len().saturating_sub(4) / 4 * 3).sum::<usize>();
        let checks = [
            (
                !self.turn_id.is_empty() && is_id(&self.turn_id),
                "turnId",
                "up to 100 letters, digits and `_-.:`",
            ),
            (!self.prompt.trim().is_empty(), "prompt", "some text"),
            (bytes <= MAX_PROMPT_BYTES, "prompt", "at most 16 MiB, with its files"),
            (
                self.name.as_deref().is_none_or(Session::is_valid_name),
                "name",
                "one line, other than `last` or `apx_…`",
            ),
            (self.max_cost.is_none_or(|cost| cost > 0.0), "maxCost", "US dollars above 0"),
            (self.max_steps != Some(0), "maxSteps", "a number above 0"),
            (self.timeout_ms.is_none_or(|time| time < 1 << 36), "timeoutMs", "at most two years"),
            (
                self.env.iter().all(|(name, value)| is_variable_name(name) && !value.contains('\0')),
                "env",
                "names and values of variables",
            ),
        ];
        checks.into_iter().find(|(holds, ..)| !holds).map_or(Ok(()), |(_, field, wanted)| {
            Err(Error::new(
                Code::Usage,
                format!("`{field}` has a wrong value."),
                format!("Give it {wanted}."),
            ))
        })
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
