//! What commands share: the config behind its trust gate, the index, the agent and a host.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::{
    args::{Global, LaunchArgs, SessionRef},
    format::{DIM, WARN, one_line, paint},
    providers,
    ui::Ui,
};
use crate::{
    config::{
        self, Config, Environment, Flags, Variables,
        trust::{self, Risk, TrustStore},
    },
    host::{Call, Client, Launcher},
    model::{Code, Error, Result, Session},
    runtime::Target,
    service::{Task, target::Setup},
    store::Index,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    /// The shared one; in CI only if `runtime start` left it running.
    Usual,
    Shared,
    Private,
}

pub struct Context<'a> {
    pub env: Environment,
    pub global: Global,
    pub ui: &'a Ui,
    index: OnceCell<Index>,
}

impl<'a> Context<'a> {
    pub fn new(env: Environment, global: Global, ui: &'a Ui) -> Self {
        Self { env, global, ui, index: OnceCell::new() }
    }

    pub fn flags(&self) -> Flags {
        let Global { provider, workspace, config, .. } = self.global.clone();
        Flags { provider, workspace, config }
    }

    pub fn config(&self) -> Result<Config> {
        self.config_with(&self.flags())
    }

    /// For a command that only reads the index or stops things, and so uses nothing else of a project's file.
    pub fn index_config(&self) -> Result<Config> {
        let require_trust = |risks: &[Risk]| {
            let moves_index = |risk: &&Risk| risk.key == "storage.path" || risk.key == "workspacePath";
            self.require_trust(&risks.iter().filter(moves_index).cloned().collect::<Vec<_>>())
        };
        Ok(config::resolve(&self.env, &self.flags(), require_trust)?.config)
    }

    /// The workspace that the caller names, found without reading any config.
    pub fn named_workspace(&self) -> Result<PathBuf> {
        let named = self.global.workspace.clone().or(self.env.var("AGENTPROXY_WORKSPACE").map(Into::into));
        Ok(fs_err::canonicalize(self.env.absolute(named.unwrap_or_default(), &self.env.cwd))?)
    }

    pub fn config_with(&self, flags: &Flags) -> Result<Config> {
        let config = config::resolve(&self.env, flags, |risks| self.require_trust(risks))?.config;
        tracing::debug!(
            "workspace {}, index {}",
            config.workspace_path.display(),
            config.storage.path.display()
        );
        Ok(config)
    }

    pub fn require_trust(&self, risks: &[Risk]) -> Result<()> {
        let store = TrustStore::new(&self.env);
        let untrusted = store.untrusted(risks);
        if untrusted.is_empty() || self.global.trust {
            return Ok(());
        }
        if self.ui.is_interactive() && !self.env.in_ci() {
            self.ui.note(paint(WARN, "This workspace's config needs your trust:"));
            untrusted.iter().for_each(|risk| self.ui.note(format!("  {}", one_line(&risk.to_string()))));
            if self.ui.confirm("Trust it until it changes?")? {
                return store.remember(risks);
            }
        }
        Err(trust::refusal(&untrusted))
    }

    pub fn index(&self, config: &Config) -> Result<&Index> {
        match self.index.get() {
            Some(index) => Ok(index),
            None => Index::open(&config.storage.path).map(|index| self.index.get_or_init(|| index)),
        }
    }

    pub fn session(&self, config: &Config, session: &SessionRef) -> Result<Session> {
        self.index(config)?.find_session(&session.reference, &config.workspace_path)
    }

    /// A session, with the config of its own provider and workspace, or of this one if that is gone.
    pub fn enter(&self, reference: &SessionRef) -> Result<(Session, Config)> {
        let here = self.index_config()?;
        let session = self.session(&here, reference)?;
        if self.global.provider.as_ref().is_some_and(|given| *given != session.provider_id) {
            let message =
                format!("The session {} belongs to the provider {}.", session.id, session.provider_id);
            return Err(Error::new(Code::Usage, message, "Leave out --provider."));
        }
        let workspace =
            Some(&session.workspace_path).filter(|path| path.is_dir()).unwrap_or(&here.workspace_path);
        let flags = Flags {
            provider: Some(session.provider_id.clone()),
            workspace: Some(workspace.clone()),
            ..self.flags()
        };
        let mut config = Config { storage: here.storage, ..self.config_with(&flags)? };
        if let Some(worktree) = session.worktree.as_ref().filter(|worktree| worktree.workspace.is_dir()) {
            config.workspace_path = worktree.workspace.clone();
        }
        Ok((session, config))
    }

    /// The provider with its config read and trusted.
    pub fn setup<'c>(&self, config: &'c Config, launch: &LaunchArgs, models: &[&str]) -> Result<Setup<'c>> {
        let setup = Setup::read(config, &self.env, self.given_variables(launch)?, models)?;
        self.require_trust(setup.risks())?;
        Ok(setup)
    }

    fn given_variables(&self, launch: &LaunchArgs) -> Result<Variables> {
        let given = launch.env.iter().map(|entry| {
            let (name, value) =
                entry.split_once('=').map_or((entry.as_str(), None), |(name, value)| (name, Some(value)));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(Error::new(
                    Code::Usage,
                    "--env needs a variable's name.",
                    "Write --env NAME or --env NAME=VALUE.",
                ));
            }
            let unset = || {
                Error::new(
                    Code::Usage,
                    format!("--env names {name}, which is not set."),
                    format!("Export it, or write --env {name}=VALUE."),
                )
            };
            Ok((
                name.to_owned(),
                value.or(self.env.vars.get(name).map(String::as_str)).ok_or_else(unset)?.to_owned(),
            ))
        });
        given.collect()
    }

    pub async fn install_if_asked(&self, setup: &Setup<'_>, launch: &LaunchArgs) -> Result<()> {
        if launch.install && setup.needs_install(&self.env).await {
            providers::install_tested(self, setup.provider, None).await?;
        }
        Ok(())
    }

    /// Has a host do `task` with the config's agent.
    pub async fn perform<T: DeserializeOwned>(&self, config: &Config, task: Task) -> Result<T> {
        let launch = LaunchArgs::default();
        let target = self.target(&self.setup(config, &launch, &[])?, &launch).await?;
        let mut host = self.host(config, Host::Usual).await?;
        let done = host.call(Call::Task { target: target.into(), task }).await;
        host.close().await;
        done
    }

    pub async fn target(&self, setup: &Setup<'_>, launch: &LaunchArgs) -> Result<Target> {
        if setup.is_attached() && !launch.env.is_empty() {
            let message = "--env cannot change the environment of an attached server.";
            return Err(Error::new(
                Code::Unsupported,
                message,
                "Set the variable where that server is started.",
            ));
        }
        self.install_if_asked(setup, launch).await?;
        let target = setup.target(&self.env).await?;
        self.ui.mask(target.secrets.clone());
        tracing::debug!("the agent gets: {}", target.env.keys().cloned().collect::<Vec<_>>().join(" "));
        Ok(target)
    }

    pub fn launcher(&self, config: &Config) -> Launcher {
        Launcher::new(&config.storage.path, if self.global.debug { "debug" } else { &config.logging.level })
    }

    pub async fn host(&self, config: &Config, wanted: Host) -> Result<Client> {
        if self.index.get().is_none() {
            Index::check_file(&config.storage.path)?;
        }
        let launcher = self.launcher(config);
        if wanted != Host::Private
            && let Some(client) = launcher.running_shared().await?
        {
            return Ok(client);
        }
        let started = match wanted {
            Host::Usual if self.env.in_ci() => launcher.private().await,
            Host::Private => launcher.private().await,
            Host::Usual | Host::Shared => launcher.shared().await,
        };
        // The usual cause is an index that cannot be opened, which has the better message.
        started.map_err(|error| self.index(config).err().unwrap_or(error))
    }

    /// Reports an error that the user chose to go past.
    pub fn warn(&self, error: &Error, consequence: &str) {
        self.ui.note(format!(
            "{} {} {consequence}",
            paint(WARN, "warning:"),
            error.clean(&self.ui.cleaner()).message
        ));
    }

    pub fn progress(&self, text: &str) {
        self.ui.note(paint(DIM, text));
    }

    /// A path as short as it can be said from here.
    pub fn short_path(&self, path: &Path) -> String {
        super::format::path(
            &path.strip_prefix(&self.env.home).map_or(path.into(), |rest| Path::new("~").join(rest)),
        )
    }
}
