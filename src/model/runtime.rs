use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeMode {
    #[default]
    Managed,
    Attached,
}

/// The runtime that a turn ran on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeRef {
    pub runtime_id: String,
    pub mode: RuntimeMode,
    /// It was ready before this turn asked for it.
    pub warm: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeRecord {
    pub id: String,
    pub provider_id: String,
    pub mode: RuntimeMode,
    pub version: String,
    /// `stdio` for an agent that is reached on its pipes.
    pub url: String,
    pub pid: Option<u32>,
    pub host_id: String,
    pub host_pid: u32,
    /// Started by `runtime start`, and so kept until `runtime stop`.
    pub pinned: bool,
    pub running_turns: u32,
    pub started_at: Timestamp,
}
