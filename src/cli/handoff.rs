//! `chat` and `provider exec`. The agent takes this process's place, so the terminal, signals and exit
//! code are its own.

use std::{
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};

use super::{
    args::{LaunchArgs, SessionRef},
    context::Context,
    sessions::Entered,
};
use crate::{
    config::{Config, Variables, allowlist},
    model::{Code, Error, Result},
    provider::{Capability, Chat, Endpoint, install},
    service::{
        sessions::{Action, require_directory},
        target::Setup,
    },
};

pub async fn exec(
    context: &Context<'_>,
    provider: String,
    launch: &LaunchArgs,
    args: &[OsString],
) -> Result<()> {
    let config = context.with(Some(provider), None).config()?;
    let setup = context.setup(&config, launch, &[])?;
    context.install_if_asked(&setup, launch).await?;
    Err(replace_process(&setup.binary(&context.env).await?, args, environment(&setup), &config))
}

pub async fn chat(context: &Context<'_>, session: Option<String>, launch: &LaunchArgs) -> Result<()> {
    if context.ui.is_json() || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::new(
            Code::Usage,
            "`chat` is interactive: it needs a terminal and has no JSON.",
            "Use `agentproxy run` in a script.",
        ));
    }
    let entered = session.map(|reference| Entered::new(context, &SessionRef { reference })).transpose()?;
    let config = entered.as_ref().map_or_else(|| context.config(), |entered| Ok(entered.config.clone()))?;
    let session = entered.as_ref().map(|entered| &entered.session);
    let setup =
        context.setup(&config, launch, session.and_then(|session| session.model.as_deref()).as_slice())?;
    setup.provider.require(Capability::Chat)?;
    let target = context.target(&setup, launch).await?;
    if let Some(entered) = &entered {
        require_directory(&entered.session, &config.workspace_path)?;
        // Two servers would run the same session at once.
        if entered.session.host_id.is_some() && !setup.is_attached() {
            let next = format!("Wait for it, or run `agentproxy sessions abort {}`.", entered.session.id);
            return Err(Error::new(Code::SessionBusy, "A turn is running in that session.", next));
        }
        // An agent may create a session that it does not have.
        entered.act::<()>(Action::Check).await?;
    }
    let (provider, binary) = (setup.provider, setup.binary(&context.env).await?);
    let version = install::version(provider, &binary, &target.env).await?;
    provider.require_supported(&version)?;
    if let Some(url) = target.server() {
        let server = provider
            .server()?
            .connect(Endpoint { url, env: &target.env }, Some(&version))
            .await?
            .version()
            .clone();
        if server.major != version.major {
            let message = format!(
                "The server runs {} {server}, which the local version {version} cannot open.",
                provider.name()
            );
            return Err(Error::new(
                Code::Unsupported,
                message,
                format!("Point `providers.{}.binary` at version {}.", provider.id(), server.major),
            ));
        }
    }
    if let Some(session) = session.filter(|_| !setup.is_attached()) {
        context.index(&config)?.hosts.hold_for_chat(&session.id)?;
    }
    let mut env = environment(&setup);
    let session = session.map(|session| session.provider_session_id.as_str());
    let args = provider.chat(
        &version,
        Chat { workspace: &config.workspace_path, session, server: target.server() },
        &mut env,
    );
    Err(replace_process(&binary, &args, env, &config))
}

fn environment(setup: &Setup) -> Variables {
    let mut env = allowlist::for_terminal(&setup.env.vars);
    env.extend(setup.agent_env());
    env
}

/// Returns only on failure.
fn replace_process(binary: &Path, args: &[impl AsRef<OsStr>], env: Variables, config: &Config) -> Error {
    let workspace = &config.workspace_path;
    let error = Command::new(binary)
        .args(args)
        .env_clear()
        .envs(env)
        .env("PWD", workspace)
        .current_dir(workspace)
        .exec();
    Error::new(
        Code::ProviderMissing,
        format!("Cannot run {}: {error}", binary.display()),
        "Reinstall the agent.",
    )
}
