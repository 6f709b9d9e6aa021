//! What agentproxy needs from a coding agent. A provider translates, and decides nothing.

mod acp;
mod capability;
mod catalog;
mod claude;
mod codex;
mod failure;
mod gemini;
mod history;
pub mod install;
mod json;
mod opencode;
pub mod patch;
mod pi;
mod piped;
mod signal;
mod start;
#[cfg(test)]
mod tests;
mod tools;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
pub use capability::Capability;
pub use catalog::{AgentInfo, Catalog, Credentials, McpServer, McpState, ModelInfo, split_variant};
pub use codex::hook;
pub use failure::unguarded;
pub use history::{
    Archive, History, Listing, MAX_ARCHIVE_BYTES, NativeSession, Program, SessionFile, SessionFiles,
};
pub use piped::{PLAN, Pipe};
use semver::Version;
use serde::{Deserialize, Serialize};
pub use signal::{Permission, Request, RequestKind, Response, Signal, TurnLink};
pub use start::{CatalogNeeds, Child, Endpoint, Intent, Launch, Listen, Server, Start, Transport};

use crate::{
    config::{Config, Environment, Variables, trust::Risk},
    model::{Code, Error, Prompt, Result, Transcript},
    text::Cleaner,
};

const BUILT_IN: &[&dyn Provider] =
    &[&opencode::OpenCode, &claude::CLAUDE, &codex::CODEX, &gemini::GEMINI, &pi::PI];

/// The built-in providers, then the agents that the config declares.
pub fn all(config: &Config) -> impl Iterator<Item = &'static dyn Provider> {
    BUILT_IN.iter().copied().chain(config.acp_agents.keys().map(|id| of(id)))
}

pub fn find(config: &Config, id: &str) -> Result<&'static dyn Provider> {
    all(config).find(|provider| provider.id() == id).ok_or_else(|| {
        let next = Error::choices(id, all(config).map(|provider| provider.id()));
        Error::new(Code::ProviderUnknown, format!("There is no provider `{id}`."), next)
    })
}

/// For an id that `find` has accepted.
pub fn of(id: &str) -> &'static dyn Provider {
    BUILT_IN.iter().copied().find(|provider| provider.id() == id).unwrap_or_else(|| acp::declared(id))
}

pub trait Provider: Sync {
    fn id(&self) -> &'static str;
    fn name(&self) -> &'static str;
    fn capabilities(&self) -> &'static [Capability];
    fn transport(&'static self) -> Transport;

    /// Reads the agent's own config, without running anything.
    fn survey(&self, env: &Environment, workspace: &Path, models: &[&str]) -> Result<Survey>;

    /// The tested releases, best first for this user's existing data. None for a declared agent.
    fn packages(&self, env: &Variables) -> Vec<Package>;

    /// The version, where it can be told without running the binary.
    fn version_on_disk(&self, binary: &Path) -> Option<Version>;
    fn require_supported(&self, version: &Version) -> Result<()>;

    /// Fails if this version cannot open the data that another one left.
    fn require_readable_data(&self, _version: &Version, _env: &Variables) -> Result<()> {
        Ok(())
    }

    /// Where the agent puts the ripgrep that it downloads. `None` if it needs none of the user's.
    fn download_dir(&self, _env: &Environment) -> Option<PathBuf> {
        None
    }

    /// The arguments for the agent's own terminal interface. It may add to `env`.
    fn chat(&self, version: &Version, chat: Chat, env: &mut Variables) -> Vec<String>;

    /// Its sessions, if they are read without starting it.
    fn stored_history(&'static self, _env: &Variables, _workspace: &Path) -> Option<Box<dyn History>> {
        None
    }

    /// The session in `archive`, if it is an export that this agent can import.
    fn describe(&self, _archive: &Archive) -> Option<NativeSession> {
        None
    }

    /// Masks the archive's secrets, and says whether it had any.
    fn redact(&self, archive: &mut Archive, cleaner: &Cleaner) -> bool;
    fn transcript(&self, archive: &Archive, cleaner: &Cleaner) -> Transcript;

    fn server(&'static self) -> Result<&'static dyn Server> {
        match self.transport() {
            Transport::Server(server) => Ok(server),
            Transport::Child(_) => Err(Capability::Attach.lacking_in(self.name())),
        }
    }

    fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|provider| provider.id() == self.id())
    }

    fn can(&self, capability: Capability) -> bool {
        self.capabilities().contains(&capability)
    }

    fn require(&self, capability: Capability) -> Result<()> {
        if self.can(capability) { Ok(()) } else { Err(capability.lacking_in(self.name())) }
    }
}

#[derive(Clone, Copy)]
pub struct Chat<'a> {
    pub workspace: &'a Path,
    pub session: Option<&'a str>,
    pub server: Option<&'a str>,
}

#[derive(Default)]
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
    /// Each setting, with its file, that lets commands run where the guard cannot see them first.
    pub blind_spots: Vec<(PathBuf, String)>,
    pub interception: Interception,
    /// `None` if a turn could use any model.
    pub catalog_needs: Option<CatalogNeeds>,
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
    /// The cost is needed after each model call, not only at the end.
    pub has_cost_limit: bool,
}

#[async_trait]
pub trait Conversation: Send {
    fn session_id(&self) -> &str;

    /// Sends the prompt, and returns once the turn and its subagents have really ended.
    async fn run(self: Box<Self>, prompt: Prompt, link: TurnLink) -> Result<()>;
}
