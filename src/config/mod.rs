//! Resolves settings from their layers: built-in, global, project, `--config`, variables, flags.

pub mod allowlist;
pub mod edit;
mod environment;
pub mod files;
pub mod keys;
mod layers;
pub mod program;
pub mod schema;
pub mod trust;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use environment::{Environment, Variables};
pub use layers::{Flags, project_file, resolve};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::model::{OnAsk, Policy, RuntimeMode};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub default_provider: String,
    /// Absolute, with links resolved.
    pub workspace_path: PathBuf,
    pub storage: Storage,
    pub providers: BTreeMap<String, ProviderConfig>,
    /// Each is in `providers` too.
    pub acp_agents: BTreeMap<String, Vec<String>>,
    pub runtime: RuntimeConfig,
    pub turn: TurnConfig,
    pub approvals: Approvals,
    #[serde(default)]
    pub notify: Notify,
    pub policy: Policy,
    pub env: EnvConfig,
    pub logging: Logging,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Storage {
    pub path: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderConfig {
    pub enabled: bool,
    pub binary: String,
    #[serde(skip)]
    pub args: Vec<String>,
    #[serde(default)]
    pub runtime: ProviderRuntime,
    #[serde(default)]
    pub passthrough_env: Variables,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderRuntime {
    pub mode: RuntimeMode,
    pub hostname: String,
    pub port: u16,
    pub base_url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeConfig {
    #[serde(deserialize_with = "duration")]
    pub keep_alive: Duration,
    pub max_idle: usize,
    #[serde(deserialize_with = "duration")]
    pub start_timeout: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnConfig {
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub retry_budget: Duration,
    #[serde(deserialize_with = "duration")]
    pub silence_limit: Duration,
    pub max_cost: Option<f64>,
    pub max_steps: Option<u32>,
    pub fallback_model: Option<String>,
    pub schema_repairs: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approvals {
    pub on_ask: Option<OnAsk>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub wait_timeout: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Notify {
    pub command: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct EnvConfig {
    pub pass: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Logging {
    pub level: String,
    pub redact: bool,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    keys::duration_of(&serde_json::Value::deserialize(deserializer)?).map_err(D::Error::custom)
}
