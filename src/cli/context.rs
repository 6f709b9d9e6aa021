//! What commands share: the config behind its trust gate, the index, the agent and a host.

use std::{
    cell::OnceCell,
    ops::Deref,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use super::{
    args::{Global, LaunchArgs, SessionRef},
    format::{DIM, WARN, one_line, paint},
    ui::{Format, Ui},
    view::prompt,
};
use crate::{
    config::{Config, Environment, Flags, Variables, trust::Risk},
    host::{Client, Launcher, Remote, types::AgentTask},
    model::{Code, Error, Result, Session},
    runtime::{Leftovers, Target},
    service::{
        Task,
        caller::{Caller, TrustQuestion},
        target::Setup,
        turns::is_variable_name,
    },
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
    caller: Caller,
    pub global: Global,
    pub ui: &'a Ui,
    index: OnceCell<Index>,
}

impl Deref for Context<'_> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

fn ask_trust(untrusted: &[&Risk]) -> Result<bool> {
    let ui = Ui::new(Format::Human);
    ui.note(paint(WARN, "This workspace's config needs your trust:"));
    untrusted.iter().for_each(|risk| ui.note(format!("  {}", one_line(&risk.to_string()))));
    ui.confirm("Trust it until it changes?")
}

impl<'a> Context<'a> {
    pub fn new(env: Environment, global: Global, ui: &'a Ui) -> Self {
        let Global { provider, workspace, config, trust, .. } = global.clone();
        let ask_trust = (ui.is_interactive() && !env.in_ci()).then_some(ask_trust as TrustQuestion);
        let caller = Caller { env, flags: Flags { provider, workspace, config }, trusts: trust, ask_trust };
        Self { caller, global, ui, index: OnceCell::new() }
    }

    /// The settings for this side of a connection. With `--host`, the flags that name files are the other side's.
    pub fn local_config(&self) -> Result<Config> {
        match self.global.host {
            Some(_) => Caller { flags: Flags::default(), trusts: true, ..self.caller.clone() }.index_config(),
            None => self.index_config(),
        }
    }

    pub fn remote(&self) -> Result<Option<Remote>> {
        let Global { host, provider, workspace, config, trust, .. } = &self.global;
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let valued =
            [("provider", provider.clone()), ("workspace", path(workspace)), ("config", path(config))];
        let flags = valued.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let flags = flags.chain(trust.then(|| "--trust".into())).collect();
        host.as_deref().map(|host| Remote::new(host, &self.env, flags)).transpose()
    }

    /// The host on the machine that `--host` names, or on this one.
    pub async fn link(&self, config: &Config, wanted: Host) -> Result<(Client, Option<Remote>)> {
        match self.remote()? {
            Some(remote) => Ok((remote.connect(prompt::terminal().is_some()).await?, Some(remote))),
            None => Ok((self.host(config, wanted).await?, None)),
        }
    }

    /// The workspace that the caller names, found without reading any config.
    pub fn named_workspace(&self) -> Result<PathBuf> {
        let named = self.global.workspace.clone().or(self.env.var("AGENTPROXY_WORKSPACE").map(Into::into));
        Ok(fs_err::canonicalize(self.env.absolute(named.unwrap_or_default(), &self.env.cwd))?)
    }

    pub fn index(&self, config: &Config) -> Result<&Index> {
        match self.index.get() {
            Some(index) => Ok(index),
            None => Index::open(&config.storage.path, Leftovers::end_all)
                .map(|index| self.index.get_or_init(|| index)),
        }
    }

    pub fn session(&self, config: &Config, session: &SessionRef) -> Result<Session> {
        self.index(config)?.find_session(&session.reference, &config.workspace_path)
    }

    /// A session, with the config of its own provider and workspace, or of this one if that is gone.
    pub fn enter(&self, reference: &SessionRef) -> Result<(Session, Config)> {
        let here = self.index_config()?;
        let session = self.session(&here, reference)?;
        self.config_of(&session, here).map(|config| (session, config))
    }

    /// The provider with its config read and trusted.
    pub fn setup<'c>(&self, config: &'c Config, launch: &LaunchArgs, models: &[&str]) -> Result<Setup<'c>> {
        self.caller.setup(config, self.given_variables(launch)?, models)
    }

    pub fn given_variables(&self, launch: &LaunchArgs) -> Result<Variables> {
        let given = launch.env.iter().map(|entry| {
            let (name, value) =
                entry.split_once('=').map_or((entry.as_str(), None), |(name, value)| (name, Some(value)));
            if !is_variable_name(name) {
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
        match launch.install {
            true => setup.install_if_needed(&self.env, |text| self.progress(text)).await,
            false => Ok(()),
        }
    }

    /// Has a host do `task` with the config's agent.
    pub async fn perform<T: DeserializeOwned>(&self, config: &Config, task: Task) -> Result<T> {
        let target = self.target_for(config, &task).await?;
        let mut host = self.host(config, Host::Usual).await?;
        let done = host.call(AgentTask { target, task }).await;
        host.close().await;
        done
    }

    pub async fn target_for(&self, config: &Config, task: &Task) -> Result<Target> {
        let target = match task {
            Task::History(_) => self.history_target(config).await?,
            _ => self.caller.setup(config, Variables::new(), &[])?.target(&self.env).await?,
        };
        self.ui.mask(target.secrets.clone());
        Ok(target)
    }

    pub async fn target(&self, setup: &Setup<'_>, launch: &LaunchArgs) -> Result<Target> {
        self.install_if_asked(setup, launch).await?;
        let target = setup.target(&self.env).await?;
        self.ui.mask(target.secrets.clone());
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
        let running = if wanted == Host::Private { None } else { launcher.running_shared().await? };
        let client = match (running, wanted) {
            (Some(client), _) => client,
            (None, Host::Usual) if self.env.in_ci() => launcher.private().await?,
            (None, Host::Private) => launcher.private().await?,
            (None, Host::Usual | Host::Shared) => launcher.shared().await?,
        };
        client.tell(self.caller.clone()).map(|()| client)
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
        super::format::short_path(&self.env.home, path)
    }
}
