//! What agentproxy needs from a coding agent. A provider translates, and decides nothing.

mod history;
pub mod install;
mod opencode;
mod signal;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
pub use history::{Archive, History, MAX_ARCHIVE_BYTES, NativeSession, Program};
use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};
pub use signal::{Permission, Request, RequestKind, Response, Signal, TurnLink};

use crate::{
    config::{Environment, Variables, trust::Risk},
    model::{Code, Error, Prompt, Result, Transcript},
    text::Cleaner,
};

pub const ALL: &[&dyn Provider] = &[&opencode::OpenCode];

pub fn find(id: &str) -> Result<&'static dyn Provider> {
    ALL.iter().copied().find(|provider| provider.id() == id).ok_or_else(|| {
        let next = Error::choices(id, ALL.iter().map(|provider| provider.id()));
        Error::new(Code::ProviderUnknown, format!("There is no provider `{id}`."), next)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Capability {
    Run,
    Resume,
    Attach,
    Agents,
    Attachments,
    Chat,
    /// Export, import, fork, rename, diff, delete and sync.
    History,
    /// A sharing service of its own, which depends on the running version.
    Share,
}

#[async_trait]
pub trait Provider: Sync {
    fn id(&self) -> &'static str;
    fn name(&self) -> &'static str;
    fn capabilities(&self) -> &'static [Capability];

    /// Reads the agent's own config, without running anything.
    fn survey(&self, env: &Environment, workspace: &Path, models: &[&str]) -> Result<Survey>;

    /// The tested releases, best first for this user's existing data.
    fn packages(&self, env: &Environment) -> Vec<Package>;

    /// The version, where it can be told without running the binary.
    fn version_on_disk(&self, binary: &Path) -> Option<Version>;
    fn require_supported(&self, version: &Version) -> Result<()>;

    /// Fails if this version cannot open the data that another one left.
    fn require_readable_data(&self, version: &Version, env: &Variables) -> Result<()>;

    fn launch(&self, version: &Version, env: &Variables, listen: Listen) -> Result<Launch>;

    /// The server's URL, if this line of its output says that it is ready.
    fn ready_url(&self, line: &str) -> Option<String>;

    /// Whether the last words of a server that did not start blame its config.
    fn blames_config(&self, output: &str) -> bool;

    /// Where the agent puts the helper programs that it downloads.
    fn download_dir(&self, env: &Environment) -> PathBuf;

    /// The arguments for the agent's own terminal interface. It may add to `env`.
    fn chat(&self, version: &Version, chat: Chat, env: &mut Variables) -> Vec<String>;

    /// The session in `archive`, if it is an export of this agent's.
    fn describe(&self, archive: &Archive) -> Option<NativeSession>;

    /// Masks the archive's secrets so that it can still be imported, and says whether it had any.
    fn redact(&self, archive: &mut Archive, cleaner: &Cleaner) -> bool;
    fn transcript(&self, archive: &Archive, cleaner: &Cleaner) -> Transcript;

    /// Checks that the agent answers. `expected` only decides what is tried first.
    async fn connect(&self, endpoint: Endpoint<'_>, expected: Option<&Version>) -> Result<Arc<dyn Agent>>;
}

#[derive(Clone, Copy)]
pub struct Chat<'a> {
    pub workspace: &'a Path,
    pub session: Option<&'a str>,
    pub server: Option<&'a str>,
}

pub struct Survey {
    /// What the workspace's agent config could do.
    pub risks: Vec<Risk>,
    /// The names and patterns of the variables that the agent needs.
    pub variables: Vec<String>,
    /// Those of them that hold paths, which must not depend on the agent's directory.
    pub path_variables: &'static [&'static str],
    pub secrets: Vec<String>,
    pub denies: Vec<Deny>,
    /// Each part of the workspace's config that asks or denies, with its file.
    pub restrictions: Vec<(PathBuf, String)>,
    pub interception: Interception,
    /// The config alone describes every model that a turn could use.
    pub is_self_contained: bool,
    /// A model, a key or a login is there.
    pub has_model_setup: bool,
    /// Changes with the user's config and logins.
    pub user_digest: String,
    /// Changes with the workspace's config.
    pub workspace_digest: String,
}

/// What a provider needs at launch to make its agent ask about every command, in its own terms.
pub type Interception = Vec<Vec<String>>;

/// A rule that the agent's config has, and that must not get lost on its way into the agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deny {
    /// `None` for every agent profile.
    pub agent: Option<String>,
    pub tool: String,
    pub pattern: String,
    pub file: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    pub command: &'static str,
}

#[derive(Clone, Copy)]
pub struct Listen<'a> {
    pub hostname: &'a str,
    pub port: u16,
    pub password: &'a str,
    /// A file holding `{}`, for a server that will run one turn and needs no model catalog for it.
    pub empty_catalog: Option<&'a Path>,
    /// `None` with the guard off.
    pub interception: Option<&'a Interception>,
    /// A private folder for files that the server must be given.
    pub folder: &'a Path,
}

pub struct Launch {
    pub args: Vec<String>,
    pub env: Variables,
    /// A file that the first start creates, which two starts must not do at once.
    pub creates: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub url: &'a str,
    /// Supplies the credentials, and the proxy and TLS settings for another machine.
    pub env: &'a Variables,
}

/// A running agent.
#[async_trait]
pub trait Agent: Send + Sync {
    fn version(&self) -> &Version;

    /// Loads the workspace if need be, which can take as long as starting the agent.
    async fn catalog(&self, workspace: &Path) -> Result<Catalog>;

    async fn check_events(&self, workspace: &Path) -> Result<()>;
    async fn mcp_servers(&self, workspace: &Path) -> Result<Vec<McpServer>>;
    fn history(&self, workspace: &Path) -> Box<dyn History>;

    /// Creates the session, or checks that it exists and is idle, and starts listening to it.
    async fn open(&self, request: Open<'_>) -> Result<Box<dyn Conversation>>;
}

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
}

pub struct ModelInfo {
    /// `provider/model`
    pub id: String,
    pub variants: Vec<String>,
    /// What it reads besides text, such as `image` or `pdf`.
    pub inputs: Vec<String>,
    pub context_tokens: Option<u64>,
    /// US dollars per million input and output tokens.
    pub price: Option<(f64, f64)>,
    pub credentials: Credentials,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Credentials {
    Present,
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

pub struct AgentInfo {
    pub name: String,
    pub model: Option<String>,
    /// It can be the default.
    pub primary: bool,
    /// Its denies by tool and pattern, from an agent that may drop one without a word.
    pub denies: Option<Vec<(String, String)>>,
}

#[derive(Clone, Copy)]
pub struct Open<'a> {
    pub workspace: &'a Path,
    pub existing: Option<&'a str>,
    pub title: &'a str,
    /// `provider/model`, with an optional `#variant`. `None` leaves the choice to the agent.
    pub model: Option<&'a str>,
    pub agent: &'a str,
    /// Each shell command must come as a request before it runs.
    pub is_guarded: bool,
    /// We started the agent, so nothing excuses a command that passes unseen.
    pub is_managed: bool,
}

#[async_trait]
pub trait Conversation: Send {
    fn session_id(&self) -> &str;

    /// Sends the prompt, and returns once the turn and its subagents have really ended.
    async fn run(self: Box<Self>, prompt: Prompt, link: TurnLink) -> Result<()>;
}
