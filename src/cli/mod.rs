//! Arguments in, text out. Every command ends through the one exit path here.

mod args;
mod context;
mod format;
mod input;
mod logging;
mod providers;
mod runtimes;
mod sessions;
mod signals;
mod trust;
mod turn;
mod ui;
mod view;

use std::process::ExitCode;

use clap::Parser;

use self::{
    args::{Cli, Command, Global},
    context::Context,
    ui::{Format, Ui},
};
use crate::{
    config::Environment,
    host::server,
    model::{Code, Error, Result},
    runtime::supervisor,
};

pub fn main() -> ExitCode {
    let ui = Ui::new(Format::from_arguments(std::env::args_os()));
    let outcome = match Cli::try_parse() {
        Ok(Cli { command, global }) => start(command, global, &ui),
        Err(error) => usage(&error, &ui),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| ui.fail(&error)))
}

fn usage(error: &clap::Error, ui: &Ui) -> Result<u8> {
    let text = error.render();
    let is_help = error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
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
    Err(Error::new(
        Code::Usage,
        parts.collect::<Vec<_>>().join(";"),
        "Add --help to see the options and examples.",
    ))
}

fn start(command: Command, global: Global, ui: &Ui) -> Result<u8> {
    if let Command::Supervise { umask, program, args } = command {
        return Ok(supervisor::run(umask, program, args)?);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        if let Command::Host { index, id, log_level, private } = command {
            logging::start(&log_level, &[]);
            return server::run(server::Options { index, id, private }).await.map(|()| 0);
        }
        let env = Environment::capture()?;
        ui.mask(env.secrets());
        if global.debug {
            logging::start("debug", &env.secrets());
        }
        dispatch(command, &Context::new(env, global, ui)).await
    });
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command, context: &Context<'_>) -> Result<u8> {
    use args::{Providers, Runtime, Sessions};
    match command {
        Command::Run { prompt, turn } => return turn::run(context, None, prompt, turn).await,
        Command::Sessions(Sessions::Resume { session, prompt, turn }) => {
            return turn::run(context, Some(&session), prompt, turn).await;
        }
        Command::Sessions(Sessions::List(args)) => sessions::list(context, &args),
        Command::Sessions(Sessions::Show(session)) => sessions::show(context, &session),
        Command::Providers(Providers::Install { id, major }) => providers::install(context, &id, major).await,
        Command::Runtime(Runtime::List) => runtimes::list(context),
        Command::Runtime(Runtime::Start(launch)) => runtimes::start(context, &launch).await,
        Command::Runtime(Runtime::Stop { id, .. }) => runtimes::stop(context, id.as_deref()).await,
        Command::Trust { revoke } => trust::run(context, revoke),
        Command::Host { .. } | Command::Supervise { .. } => Ok(()),
    }
    .map(|()| 0)
}
