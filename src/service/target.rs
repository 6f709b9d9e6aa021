//! Works out which agent a command gets and with what environment.

use std::{path::PathBuf, time::Duration};

use crate::{
    config::{Config, Environment, ProviderConfig, Variables, allowlist, files, trust::Risk},
    model::{Code, Digest, Error, Result, RuntimeMode, new_id},
    provider::{self, Capability, Provider, Survey, Transport, install},
    runtime::{Managed, Source, Target},
};

/// A provider with its config read. Nothing has been run yet, so trust can still be refused.
pub struct Setup<'a> {
    pub provider: &'static dyn Provider,
    pub config: &'a Config,
    settings: &'a ProviderConfig,
    /// The caller's, with `passthroughEnv` beneath it and `--env` on top.
    pub env: Environment,
    given: Variables,
    survey: Survey,
}

impl<'a> Setup<'a> {
    pub fn read(config: &'a Config, caller: &Environment, given: Variables, models: &[&str]) -> Result<Self> {
        let provider = provider::find(config, &config.default_provider)?;
        let settings =
            config.providers.get(provider.id()).filter(|settings| settings.enabled).ok_or_else(|| {
                let next = format!("Set `providers.{}.enabled` to true.", provider.id());
                Error::new(
                    Code::ProviderDisabled,
                    format!("{} is disabled in the config.", provider.name()),
                    next,
                )
            })?;
        let vars = [&settings.passthrough_env, &caller.vars, &given]
            .into_iter()
            .flat_map(Variables::clone)
            .collect();
        let home = given.get("HOME").map_or(caller.home.clone(), |home| caller.cwd.join(home));
        let env = Environment { vars, home, cwd: caller.cwd.clone(), umask: caller.umask };
        let survey = provider.survey(&env, &config.workspace_path, models)?;
        Ok(Self { provider, config, settings, env, given, survey })
    }

    pub fn risks(&self) -> &[Risk] {
        &self.survey.risks
    }

    /// A turn is refused rather than run with commands that would pass the guard unseen.
    pub fn require_guardable(&self) -> Result<()> {
        let Some((file, key)) = self.survey.blind_spots.first().filter(|_| self.config.policy.guard) else {
            return Ok(());
        };
        let cause = format!(
            "`{key}` in {} lets {} run commands without asking",
            file.display(),
            self.provider.name()
        );
        Err(provider::unguarded(cause, "Remove it and use --on-ask allow"))
    }

    pub fn restrictions(&self) -> &[(PathBuf, String)] {
        &self.survey.restrictions
    }

    pub fn has_model_setup(&self) -> bool {
        self.survey.has_model_setup
    }

    pub fn secrets(&self) -> Vec<String> {
        [self.env.secrets(), self.survey.secrets.clone()].concat()
    }

    pub fn is_attached(&self) -> bool {
        self.settings.runtime.mode == RuntimeMode::Attached
    }

    pub async fn binary(&self, caller: &Environment) -> Result<PathBuf> {
        install::locate(self.provider, &self.settings.binary, caller).await
    }

    /// Whether installing the tested release would give a run the agent that it lacks.
    pub async fn needs_install(&self, caller: &Environment) -> bool {
        let is_ours_to_supply =
            self.provider.is_built_in() && !self.is_attached() && self.settings.binary == self.provider.id();
        is_ours_to_supply
            && match self.binary(caller).await {
                Ok(binary) => !install::is_supported(self.provider, &binary, caller).await,
                Err(_) => true,
            }
    }

    pub async fn install_if_needed(&self, caller: &Environment, progress: impl Fn(&str)) -> Result<()> {
        if self.needs_install(caller).await {
            install::tested(self.provider, None, caller, progress).await?;
        }
        Ok(())
    }

    pub fn agent_env(&self) -> Variables {
        let wanted = self.survey.variables.iter().chain(&self.config.env.pass).chain(self.given.keys());
        let mut vars = allowlist::select(&self.env.vars, wanted.map(String::as_str));
        self.env.make_absolute(&mut vars, self.survey.path_variables);
        vars
    }

    pub async fn target(&self, caller: &Environment) -> Result<Target> {
        if self.is_attached() && !self.given.is_empty() {
            let message = "--env cannot change the environment of an attached server.";
            return Err(Error::new(
                Code::Unsupported,
                message,
                "Set the variable where that server is started.",
            ));
        }
        Ok(self.target_from(self.source(caller).await?, caller))
    }

    /// `None` if its history can only be read from a running agent.
    pub fn files_target(&self, caller: &Environment) -> Option<Target> {
        matches!(self.provider.transport(), Transport::Child(_))
            .then(|| self.target_from(Source::Files, caller))
    }

    fn target_from(&self, source: Source, caller: &Environment) -> Target {
        let (runtime, env) = (&self.config.runtime, self.agent_env());
        let is_kept = !caller.in_ci() && self.provider.can(Capability::Warm);
        tracing::debug!("the agent gets: {}", env.keys().cloned().collect::<Vec<_>>().join(" "));
        Target {
            provider_id: self.provider.id().into(),
            workspace: self.config.workspace_path.clone(),
            source,
            env,
            secrets: self.secrets(),
            denies: if self.is_attached() { Vec::new() } else { self.survey.denies.clone() },
            redact: self.config.logging.redact,
            keep_alive: if is_kept { runtime.keep_alive } else { Duration::ZERO },
            max_idle: runtime.max_idle,
            start_timeout: if runtime.start_timeout.is_zero() {
                Duration::from_secs(u32::MAX.into())
            } else {
                runtime.start_timeout
            },
        }
    }

    async fn source(&self, caller: &Environment) -> Result<Source> {
        let (id, runtime) = (self.provider.id(), &self.settings.runtime);
        if self.is_attached() {
            let key = format!("providers.{id}.runtime.baseUrl");
            let missing = || {
                files::invalid(
                    "config",
                    format!("the mode is `attached` but `{key}` is not set"),
                    "Set it to the server's URL.",
                )
            };
            return Ok(Source::Attached { url: runtime.base_url.clone().ok_or_else(missing)? });
        }
        let binary = self.binary(caller).await?;
        Ok(Source::Managed(Box::new(Managed {
            binary_stamp: Digest::default().add_stamp(&fs_err::metadata(&binary)?).finish(),
            binary,
            hostname: runtime.hostname.clone(),
            port: runtime.port,
            umask: caller.umask,
            args: self.settings.args.clone(),
            only_for: (!self.provider.can(Capability::Warm)).then(|| new_id("use")),
            intent: None,
            catalog_needs: self.survey.catalog_needs.clone(),
            interception: self.config.policy.guard.then(|| self.survey.interception.clone()),
            user_digest: self.survey.user_digest.clone(),
            workspace_digest: self.survey.workspace_digest.clone(),
            first_start_lock: caller.data_dir().join(format!("{id}-first-start.lock")),
        })))
    }
}
