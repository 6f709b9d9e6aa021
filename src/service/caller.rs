//! Whoever gave a command: their environment and flags, and the config and agent that follow from those.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::target::Setup;
use crate::{
    config::{
        self, Config, Environment, Flags, Variables,
        trust::{self, Risk, TrustStore},
    },
    model::{Code, Error, Result, Session},
    runtime::Target,
    text::Cleaner,
};

/// Asks a person whether to trust these.
pub type TrustQuestion = fn(&[&Risk]) -> Result<bool>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub env: Environment,
    pub flags: Flags,
    /// `--trust`
    pub trusts: bool,
    #[serde(skip)]
    pub ask_trust: Option<TrustQuestion>,
}

impl Caller {
    pub fn cleaner(&self) -> Cleaner {
        Cleaner::new(&self.env.secrets())
    }

    /// The same caller, with whichever of these flags are given replaced.
    pub fn with(&self, provider: Option<String>, workspace: Option<PathBuf>) -> Self {
        let Flags { provider: own_provider, workspace: own_workspace, config } = self.flags.clone();
        let flags =
            Flags { provider: provider.or(own_provider), workspace: workspace.or(own_workspace), config };
        Self { flags, ..self.clone() }
    }

    pub fn config(&self) -> Result<Config> {
        let config = config::resolve(&self.env, &self.flags, |risks| self.require_trust(risks))?.config;
        tracing::debug!(
            "workspace {}, index {}",
            config.workspace_path.display(),
            config.storage.path.display()
        );
        Ok(config)
    }

    /// For a command that only reads the index or reaches a host, and so uses nothing else of a project's file.
    pub fn index_config(&self) -> Result<Config> {
        let require_trust = |risks: &[Risk]| {
            let moves_index = |risk: &&Risk| risk.key == "storage.path" || risk.key == "workspacePath";
            self.require_trust(&risks.iter().filter(moves_index).cloned().collect::<Vec<_>>())
        };
        Ok(config::resolve(&self.env, &self.flags, require_trust)?.config)
    }

    /// The config of a session's own provider and workspace, or of `here` if that folder is gone.
    pub fn config_of(&self, session: &Session, here: Config) -> Result<Config> {
        if self.flags.provider.as_ref().is_some_and(|given| *given != session.provider_id) {
            let message =
                format!("The session {} belongs to the provider {}.", session.id, session.provider_id);
            return Err(Error::new(Code::Usage, message, "Leave out --provider."));
        }
        let workspace =
            Some(&session.workspace_path).filter(|path| path.is_dir()).unwrap_or(&here.workspace_path);
        let own = self.with(Some(session.provider_id.clone()), Some(workspace.clone())).config()?;
        let worktree = session.worktree.as_ref().map(|it| it.workspace.clone()).filter(|path| path.is_dir());
        Ok(Config { storage: here.storage, workspace_path: worktree.unwrap_or(own.workspace_path), ..own })
    }

    pub fn require_trust(&self, risks: &[Risk]) -> Result<()> {
        let store = TrustStore::new(&self.env);
        let untrusted = store.untrusted(risks);
        match self.ask_trust {
            _ if untrusted.is_empty() || self.trusts => Ok(()),
            Some(ask) if ask(&untrusted)? => store.remember(risks),
            _ => Err(trust::refusal(&untrusted)),
        }
    }

    /// The provider with its config read and trusted. `given` are variables for the agent.
    pub fn setup<'c>(&self, config: &'c Config, given: Variables, models: &[&str]) -> Result<Setup<'c>> {
        let setup = Setup::read(config, &self.env, given, models)?;
        self.require_trust(setup.risks())?;
        Ok(setup)
    }

    /// For work on the agent's sessions. Reading its files loads none of a repository's config, and so needs no trust.
    pub async fn history_target(&self, config: &Config) -> Result<Target> {
        let setup = Setup::read(config, &self.env, Variables::new(), &[])?;
        if let Some(target) = setup.files_target(&self.env) {
            return Ok(target);
        }
        self.require_trust(setup.risks())?;
        setup.target(&self.env).await
    }
}
