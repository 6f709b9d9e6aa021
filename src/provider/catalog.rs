//! What a running agent has to offer: models, profiles and MCP servers.

use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Catalog {
    pub models: Vec<ModelInfo>,
    pub agents: Vec<AgentInfo>,
    /// What the config asks for, whether or not it exists.
    pub configured_model: Option<String>,
    pub configured_agent: Option<String>,
    /// What the agent would probably pick if nothing named a model.
    pub fallback_model: Option<String>,
    /// Keys that the agent knows, to be masked.
    pub secrets: Vec<String>,
    /// What holds for a model that is not listed, if the agent takes any name.
    pub unlisted: Option<ModelInfo>,
    /// The agent reckons each call's cost, though it does not list its prices.
    pub prices_all: bool,
}

impl Catalog {
    pub fn model(&self, id: &str) -> Option<&ModelInfo> {
        self.models.iter().find(|model| model.id == id).or(self.unlisted.as_ref())
    }
}

#[derive(Clone, Default)]
pub struct ModelInfo {
    /// As `--model` takes it.
    pub id: String,
    pub variants: Vec<String>,
    /// What it reads besides text, such as `image` or `pdf`.
    pub inputs: Vec<String>,
    pub context_tokens: Option<u64>,
    /// US dollars per million input and output tokens.
    pub price: Option<(f64, f64)>,
    pub credentials: Credentials,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Credentials {
    #[default]
    Present,
    /// The agent has no key and no login.
    Missing,
    /// The config has a place for a key, and nothing in it.
    Empty,
    /// There is no key, but a local server may need none.
    Unknown,
    HostedFree,
}

pub struct McpServer {
    pub name: String,
    pub state: McpState,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum McpState {
    Connected,
    Pending,
    Disabled,
    NeedsAuth,
    Failed,
}

impl McpState {
    /// From the words that all agents use.
    pub fn named(state: &str) -> Self {
        match state {
            "connected" | "ready" => Self::Connected,
            "pending" | "starting" | "notStarted" => Self::Pending,
            "disabled" => Self::Disabled,
            _ if state.starts_with("needs") || state.starts_with("auth") => Self::NeedsAuth,
            _ => Self::Failed,
        }
    }
}

pub struct AgentInfo {
    pub name: String,
    pub model: Option<String>,
    /// It can be the default.
    pub primary: bool,
    /// Its denies by tool and pattern, from an agent that may drop one without a word.
    pub denies: Option<Vec<(String, String)>>,
}

/// Splits `model#variant`.
pub fn split_variant(model: &str) -> (&str, Option<&str>) {
    model.split_once('#').map_or((model, None), |(id, variant)| (id, Some(variant)))
}
