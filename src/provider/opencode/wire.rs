//! The formats and meanings that both generations share.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Change, Code, Error, Result, Usage},
    provider::{Credentials, McpServer, McpState, failure},
};

pub const SEE_LOG: &str = "OpenCode's log has more: see the `log` folder in ~/.local/share/opencode.";

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Spend {
    cost: f64,
    tokens: Tokens,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input: f64,
    output: f64,
    reasoning: f64,
    cache: Cache,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Cache {
    read: f64,
    write: f64,
}

impl From<Spend> for Usage {
    fn from(Spend { cost, tokens }: Spend) -> Self {
        Self {
            input_tokens: tokens.input as u64,
            output_tokens: tokens.output as u64,
            reasoning_tokens: tokens.reasoning as u64,
            cache_read_tokens: tokens.cache.read as u64,
            cache_write_tokens: tokens.cache.write as u64,
            cost_usd: cost,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FileDiff {
    /// From the top of the git work tree.
    pub file: String,
    pub status: Change,
    pub additions: u64,
    pub deletions: u64,
    pub patch: String,
}

#[derive(Deserialize)]
pub struct Identified {
    pub id: String,
}

/// Splits `provider/model#variant`.
pub fn model_parts(model: &str) -> (&str, &str, Option<&str>) {
    let (id, variant) = crate::provider::split_variant(model);
    let (provider, model) = id.split_once('/').unwrap_or((id, ""));
    (provider, model, variant)
}

/// `provider/model#variant` from any of the shapes that OpenCode gives a model.
pub fn model_name(model: &Value) -> Option<String> {
    let from_parts = || {
        let id = ["model", "id", "modelID"].into_iter().find_map(|key| model[key].as_str())?;
        let variant = model["variant"].as_str().filter(|variant| *variant != "default");
        Some(format!(
            "{}/{id}{}",
            model["providerID"].as_str()?,
            variant.map(|variant| format!("#{variant}")).unwrap_or_default()
        ))
    };
    model.as_str().map(String::from).or_else(from_parts)
}

/// A price of zero is what OpenCode gives a model whose price it lacks.
pub fn price(cost: &Value, credentials: Credentials) -> Option<(f64, f64)> {
    let price = cost["input"].as_f64().zip(cost["output"].as_f64());
    price.filter(|price| *price != (0.0, 0.0) || matches!(credentials, Credentials::HostedFree))
}

/// `has_other_login` is whether anything but `key` could authorise the provider.
pub fn credentials(key: &Value, has_other_login: bool) -> Credentials {
    match key.as_str() {
        Some("public") => Credentials::HostedFree,
        Some("") => Credentials::Empty,
        None if !has_other_login => Credentials::Unknown,
        _ => Credentials::Present,
    }
}

pub fn mcp_server(name: &str, status: &Value) -> McpServer {
    let state = McpState::named(status["status"].as_str().unwrap_or_default());
    McpServer { name: name.into(), state, error: status["error"].as_str().map(String::from) }
}

/// OpenCode runs a turn in the session's own folder, whose config may not be trusted.
pub fn require_idle_here(
    info: Option<&Value>,
    id: &str,
    workspace: &std::path::Path,
    is_busy: bool,
) -> Result<()> {
    let folder = super::archive::describe(info.ok_or_else(|| session_lost(id))?).workspace;
    if folder.canonicalize().as_ref().unwrap_or(&folder) != workspace {
        let message = format!("OpenCode has moved the session {id} to {}.", folder.display());
        return Err(Error::new(Code::Usage, message, "Run `agentproxy sessions sync`, then try again."));
    }
    if is_busy { Err(session_busy(id)) } else { Ok(()) }
}

/// OpenCode takes a missing field, and rejects a null one.
pub fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
    }
    value
}

/// An id in the server's own form, so that it sorts among the server's.
pub fn new_message_id() -> String {
    let ticks = (jiff::Timestamp::now().as_millisecond() as u64).wrapping_mul(4096) & 0xffff_ffff_ffff;
    format!("msg_{ticks:012x}{}", &uuid::Uuid::new_v4().simple().to_string()[18..])
}

pub fn model_error(code: Code, status: Option<u16>, message: &str) -> Error {
    let error = failure::of_model("OpenCode", "opencode auth login", code, status, message);
    if error.code == Code::AgentFailed { Error { next: SEE_LOG.into(), ..error } } else { error }
}

pub fn stopped_elsewhere() -> Error {
    Error::new(
        Code::Aborted,
        "Another client of the OpenCode server stopped the turn.",
        "Resume the session to go on.",
    )
}

pub fn turn_lost() -> Error {
    Error::new(Code::RuntimeLost, "OpenCode is no longer running the turn.", "Resume the session to go on.")
}

pub fn session_lost(id: &str) -> Error {
    failure::session_lost("OpenCode", id)
}

pub fn session_busy(id: &str) -> Error {
    let message = format!("Another client of the OpenCode server is running a turn in {id}.");
    Error::new(Code::SessionBusy, message, "Wait for that turn to end.")
}
