//! From flags and config to the request that a host gets. All that can be refused early is refused here.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::args::TurnArgs;
use crate::{
    cli::context::Context,
    config::{Config, files, keys::is_loopback},
    model::{Asking, Code, Error, Limits, OnAsk, Result, Session},
    provider::Capability,
    runtime::Target,
    service::{
        git::{Git, worktree::Isolation},
        target::Setup,
        turn::{Changes, Schema},
    },
};

pub fn require_support(setup: &Setup, args: &TurnArgs, is_resumed: bool) -> Result<()> {
    let needs = [
        (is_resumed, Capability::Resume, "resuming"),
        (args.agent.is_some(), Capability::Agents, "--agent"),
        (!args.file.is_empty(), Capability::Attachments, "--file"),
    ];
    let mut used = needs.into_iter().filter(|(is_used, ..)| *is_used);
    used.try_for_each(|(_, capability, what)| setup.require(capability, what))?;
    match args.fresh && setup.is_attached() {
        true => Err(Error::new(
            Code::Unsupported,
            "--fresh cannot replace an attached server.",
            "Leave it out, or use the managed mode.",
        )),
        false => Ok(()),
    }
}

fn limit(time: Duration) -> Option<Duration> {
    Some(time).filter(|time| !time.is_zero())
}

pub fn limits(args: &TurnArgs, config: &Config) -> Limits {
    Limits {
        timeout: limit(args.timeout.unwrap_or(config.turn.timeout)),
        elapsed: Duration::ZERO,
        retry_budget: config.turn.retry_budget,
        silence: limit(config.turn.silence_limit),
        cost: args.max_cost.or(config.turn.max_cost),
        steps: args.max_steps.or(config.turn.max_steps),
    }
}

pub fn asking(context: &Context, args: &TurnArgs, config: &Config, has_terminal: bool) -> Result<Asking> {
    let is_insisted = args.on_ask == Some(OnAsk::Prompt);
    if is_insisted && !has_terminal {
        let message = "--on-ask prompt needs a terminal, with this command in its foreground.";
        return Err(Error::new(Code::Usage, message, "Use --on-ask deny or --on-ask allow."));
    }
    // Some CI runners give a job a terminal that nobody watches.
    let has_person = is_insisted || (has_terminal && !context.env.in_ci());
    let on_ask = args.on_ask.or(config.approvals.on_ask).unwrap_or(OnAsk::Prompt);
    Ok(Asking {
        on_ask,
        attended: has_person && on_ask != OnAsk::Deny,
        patience: limit(config.approvals.timeout),
    })
}

pub fn schema(file: &Path, config: &Config) -> Result<Schema> {
    let unusable = |problem: String| {
        Error::new(Code::Usage, format!("{}: {problem}", file.display()), "Give --schema a JSON Schema file.")
    };
    let text = files::read_text(file).map_err(|error| Error { code: Code::Usage, ..error })?;
    let text = text.ok_or_else(|| unusable("no such file".into()))?;
    let document =
        serde_json::from_str(&text).map_err(|error| unusable(format!("not valid JSON: {error}")))?;
    let schema = Schema { document, repairs: config.turn.schema_repairs };
    schema.validator().map(|_| schema)
}

/// `None` if the turn needs no git. Its worktree is not made yet.
pub fn changes(
    context: &Context,
    args: &TurnArgs,
    session: Option<&Session>,
    checkout: &Path,
    target: &Target,
) -> Result<Option<Changes>> {
    if args.worktree && session.is_some_and(|session| session.worktree.is_none()) {
        let message = "--worktree cannot move a session that has been working in the checkout.";
        return Err(Error::new(Code::Unsupported, message, "Leave it out, or start a new run."));
    }
    let flag = match &args.patch {
        _ if args.worktree || session.is_some_and(|session| session.worktree.is_some()) => "--worktree",
        Some(_) => "--patch",
        None => return Ok(None),
    };
    let server = target.server().and_then(|url| url::Url::parse(url).ok());
    if server.is_some_and(|url| !is_loopback(url.host_str().unwrap_or_default())) {
        let message =
            format!("{flag} needs the agent's files, and the attached server is on another machine.");
        return Err(Error::new(Code::Unsupported, message, "Run agentproxy there."));
    }
    let patch = args.patch.as_ref().map(|path| patch_path(context, path)).transpose()?;
    Ok(Some(Changes { git: Git::find(&context.env, checkout, flag)?, patch, isolation: None }))
}

fn patch_path(context: &Context, given: &Path) -> Result<PathBuf> {
    let path = context.env.absolute(given, &context.env.cwd);
    let is_stream = given == Path::new("-")
        || path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
    let problem = match path.parent().map(tempfile::tempfile_in) {
        _ if is_stream || path.metadata().is_ok_and(|file| !file.is_file()) => {
            "it is not a regular file".into()
        }
        Some(Err(error)) => error.kind().to_string(),
        _ => return Ok(path),
    };
    let message = format!("Cannot write the patch to {}: {problem}.", given.display());
    Err(Error::new(Code::Usage, message, "Give --patch a file in an existing folder."))
}

/// The agent for a worktree, whose config is the last commit's and can differ from the checkout's.
pub async fn target_in(
    context: &Context<'_>,
    isolation: &Isolation,
    checkout: &Setup<'_>,
    args: &TurnArgs,
    models: &[&str],
) -> Result<(Target, bool)> {
    let config = Config { workspace_path: isolation.worktree.workspace.clone(), ..checkout.config.clone() };
    let setup = context.setup(&config, &args.launch, models)?;
    let is_lost =
        |(_, rules): &&(PathBuf, String)| setup.restrictions().iter().all(|(_, kept)| kept != rules);
    if let Some((file, _)) = checkout.restrictions().iter().find(is_lost) {
        let problem = "its permission rules would not hold in the worktree, which has only what is committed";
        return Err(files::invalid(
            file.display(),
            problem,
            "Commit them, or move them to the agent's global config.",
        ));
    }
    Ok((context.target(&setup, &args.launch).await?, setup.is_self_contained()))
}
