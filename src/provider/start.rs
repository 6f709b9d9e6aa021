//! The two ways to start and reach an agent.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{Agent, Interception, Pipe};
use crate::{config::Variables, model::Result};

#[derive(Clone, Copy)]
pub enum Transport {
    Server(&'static dyn Server),
    Child(&'static dyn Child),
}

#[derive(Default)]
pub struct Launch {
    /// What to run in the place of the agent's command, if that is only a launcher.
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    pub env: Variables,
    /// A file that the first start creates, which two starts must not do at once.
    pub creates: Option<PathBuf>,
}

/// An agent that listens on a port, and serves any number of workspaces and turns.
#[async_trait]
pub trait Server: Sync {
    fn launch(&self, version: &Version, env: &Variables, listen: Listen) -> Result<Launch>;

    /// A model catalog that loads faster than the agent's own, and is as good for a server that runs one turn.
    fn small_catalog(&self, version: &Version, env: &Variables, needs: &CatalogNeeds) -> Option<String>;

    /// The server's URL, if this line of its output says that it is ready.
    fn ready_url(&self, line: &str) -> Option<String>;

    /// Whether the last words of a server that did not start blame its config.
    fn blames_config(&self, output: &str) -> bool;

    /// Checks that the agent answers. `expected` only decides what is tried first.
    async fn connect(&self, endpoint: Endpoint<'_>, expected: Option<&Version>) -> Result<Arc<dyn Agent>>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CatalogNeeds {
    /// The model providers that the config or the turn names.
    pub providers: Vec<String>,
    /// The config alone describes every model that is named.
    pub is_config_enough: bool,
}

#[derive(Clone, Copy)]
pub struct Listen<'a> {
    pub hostname: &'a str,
    pub port: u16,
    pub password: &'a str,
    /// The file with what `small_catalog` gave.
    pub small_catalog: Option<&'a Path>,
    /// `None` with the guard off.
    pub interception: Option<&'a Interception>,
    /// A private folder for files that the server must be given.
    pub folder: &'a Path,
}

#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub url: &'a str,
    /// Supplies the credentials, and the proxy and TLS settings for another machine.
    pub env: &'a Variables,
}

/// An agent that speaks JSON lines on its stdin and stdout. It runs in the workspace, for one turn.
#[async_trait]
pub trait Child: Sync {
    fn launch(&self, start: Start) -> Result<Launch>;
    async fn connect(&'static self, pipe: Pipe, start: Start<'_>) -> Result<Arc<dyn Agent>>;

    /// Names the cause of a failed start, if it can be told.
    fn blame(&'static self, start: Start, last_words: &str) -> Option<crate::model::Error>;
}

#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub binary: &'a Path,
    pub version: &'a Version,
    pub env: &'a Variables,
    pub workspace: &'a Path,
    /// `None` if it is only to be inspected.
    pub intent: Option<&'a Intent>,
    /// For a new session, where the agent lets us choose.
    pub new_session: &'a str,
    pub is_guarded: bool,
    /// This program, a private folder and a free socket path, for what shows commands to the guard.
    pub executable: &'a Path,
    pub folder: &'a Path,
    pub socket: &'a Path,
}

/// What a turn will ask for. Some agents must be told when they start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Intent {
    pub session: Option<String>,
    pub model: Option<String>,
    pub agent: Option<String>,
}

impl<'a> Start<'a> {
    pub fn session(&self) -> Option<&'a str> {
        self.intent?.session.as_deref()
    }

    pub fn model(&self) -> Option<&'a str> {
        self.intent?.model.as_deref()
    }

    pub fn agent(&self) -> Option<&'a str> {
        self.intent?.agent.as_deref()
    }
}
