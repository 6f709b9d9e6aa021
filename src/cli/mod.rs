//! Arguments in, text out. Every command ends through the one exit path here.

mod approvals;
mod args;
mod config;
mod connect;
mod context;
mod doctor;
mod format;
mod github;
mod handoff;
mod input;
mod logging;
#[cfg(test)]
mod manual;
mod policy;
mod providers;
mod remote;
mod runtimes;
mod sessions;
mod signals;
mod trust;
mod tui;
mod turn;
mod ui;
mod view;

use std::process::ExitCode;

use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ErrorKind},
};

use self::{
    args::{Cli, Command, Global, Internal},
    context::Context,
    ui::{Format, Ui},
};
use crate::{
    config::Environment,
    host::server,
    model::{Code, Error, Result},
    provider::hook,
    runtime::supervisor,
};

pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let ui = Ui::new(Format::from_arguments(std::env::args_os()));
    let is_internal = std::env::args_os().nth(1).is_some_and(|name| {
        [server::COMMAND, supervisor::COMMAND, hook::COMMAND].iter().any(|it| name == *it)
    });
    let outcome = match is_internal {
        true => internal(Internal::parse()),
        false => Cli::try_parse()
            .map_or_else(|error| usage(&error, &ui), |Cli { command, global }| start(command, global, &ui)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| ui.fail(&error)))
}

fn usage(error: &clap::Error, ui: &Ui) -> Result<u8> {
    let text = error.render();
    let is_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !error.use_stderr() {
        return ui.print(&text.ansi().to_string()).map(|()| 0);
    }
    if is_help && !ui.is_json() {
        ui.note(text.ansi());
        return Ok(Code::Usage.exit());
    }
    // The message repeats an argument, so it goes through the cleaner like any other.
    let text = if is_help { "a subcommand is required".into() } else { text.to_string() };
    let parts = text.trim_start_matches("error: ").split("\n\n");
    let parts = parts.filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"));
    let given = |kind| error.get(kind).map(ToString::to_string);
    let next = match (error.kind(), given(ContextKind::InvalidArg), given(ContextKind::InvalidSubcommand)) {
        (ErrorKind::UnknownArgument, Some(word), _) if word.starts_with('-') && word.contains(' ') => {
            let message = "A text that starts with a dash was taken for an option.";
            return Err(Error::new(Code::Usage, message, "Put -- before it, after all options."));
        }
        (ErrorKind::UnknownArgument, Some(word), _) if !word.starts_with('-') => {
            "Put a prompt of several words in quotes, or add --help."
        }
        (ErrorKind::InvalidSubcommand, _, Some(word)) if let Some(next) = nested(&word) => {
            return Err(Error::new(Code::Usage, format!("`{word}` is not a command here."), next));
        }
        _ => "Add --help to see the options and examples.",
    };
    Err(Error::new(Code::Usage, parts.collect::<Vec<_>>().join(";"), next))
}

/// The advice for a command that was given without its group, such as `resume`.
fn nested(word: &str) -> Option<String> {
    let all = command();
    let groups = all.get_subcommands().filter(|group| group.find_subcommand(word).is_some());
    let found: Vec<_> = groups.map(|group| format!("`agentproxy {} {word}`", group.get_name())).collect();
    (!found.is_empty()).then(|| format!("Use {}.", found.join(" or ")))
}

fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn internal(command: Internal) -> Result<u8> {
    match command {
        Internal::Supervise { umask, program, args } => Ok(supervisor::run(umask, program, args)?),
        Internal::Hook { socket } => Ok(hook::run(&socket)),
        Internal::Host { index, id, log_level, private } => {
            logging::start(&log_level, &[]);
            // A task that died alone would leave its client waiting. A dead host is noticed and cleaned up after.
            std::panic::set_hook(Box::new(|panic| {
                tracing::error!("the host failed at {:?}", panic.location());
                std::process::exit(1);
            }));
            block_on(async { server::run(server::Options { index, id, private }).await.map(|()| 0) })
        }
    }
}

fn start(command: Command, global: Global, ui: &Ui) -> Result<u8> {
    let env = Environment::capture()?;
    ui.mask(env.secrets());
    if global.debug {
        logging::start("debug", &env.secrets());
    }
    let ui = &ui.via(global.host.as_deref().or(env.var(ui::VIA_HOST)));
    Ok(block_on(dispatch(command, &Context::new(env, global, ui))).unwrap_or_else(|error| ui.fail(&error)))
}

async fn dispatch(command: Command, context: &Context<'_>) -> Result<u8> {
    use args::{ProviderCommand, Providers, Runtime};
    if let Some(remote) = context.remote()? {
        use sessions::args::Sessions::{Import, Resume, Wait, Watch};
        match &command {
            // These follow a turn through the protocol, which outlasts a dropped link.
            Command::Run { .. } | Command::Sessions(Resume { .. } | Watch { .. } | Wait { .. }) => {}
            Command::Connect { .. } => return remote::pass_on(context, &remote, true, true).await,
            Command::Sessions(Import { .. }) | Command::Provider(_) => {
                return remote::pass_on(context, &remote, true, false).await;
            }
            Command::Remote(_) => {
                return Err(Error::new(
                    Code::Usage,
                    "`remote install` takes its machine without --host.",
                    "Leave it out.",
                ));
            }
            _ => return remote::pass_on(context, &remote, false, false).await,
        }
    }
    match command {
        Command::Run { prompt, turn } => return turn::run(context, None, prompt, *turn).await,
        Command::Connect { schema, until_eof } => return connect::run(context, schema, until_eof).await,
        Command::Sessions(command) => return sessions::run(context, command).await,
        Command::Tui => return tui::run(context).await,
        Command::Doctor(args) => return doctor::run(context, &args).await,
        Command::Chat { session, launch } => handoff::chat(context, session, &launch).await,
        Command::Provider(ProviderCommand::Exec { id, launch, args }) => {
            handoff::exec(context, id, &launch, &args).await
        }
        Command::Providers(Providers::List) => providers::list(context).await,
        Command::Providers(Providers::Inspect { id }) => providers::inspect(context, id).await,
        Command::Providers(Providers::Install { id, major }) => providers::install(context, &id, major).await,
        Command::Runtime(Runtime::List) => runtimes::list(context),
        Command::Runtime(Runtime::Start(launch)) => runtimes::start(context, &launch).await,
        Command::Runtime(Runtime::Stop { id, .. }) => runtimes::stop(context, id.as_deref()).await,
        Command::Approvals(command) => approvals::run(context, command).await,
        Command::Remote(command) => remote::run(context, command).await,
        Command::Policy(command) => policy::run(context, command),
        Command::Config(command) => config::run(context, command),
        Command::Trust { revoke } => trust::run(context, revoke),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "agentproxy", &mut script);
            let script = String::from_utf8_lossy(&script);
            context.ui.report(serde_json::json!({ "script": script }), || script.trim_end().into())
        }
    }
    .map(|()| 0)
}
