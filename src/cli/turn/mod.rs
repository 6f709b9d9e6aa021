//! `run`, and `sessions resume`, `watch` and `wait`.

pub mod args;
mod follow;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use serde_json::{Value, json};

use self::{
    args::TurnArgs,
    follow::{Followed, Follower, Role},
};
use super::{
    args::SessionRef,
    context::{Context, Host},
    format::{ACCENT, DIM, paint},
    github, input,
    signals::Signals,
    view::{Options, prompt},
};
use crate::{
    config::files,
    host::{Feed, types::Subscribe},
    model::{Code, Error, OnAsk, Result, TurnResult, new_id},
    service::{
        turn::{Schema, timed_out},
        turns::{Audience, Cursor, Order},
    },
};

pub async fn run(
    context: &Context<'_>,
    resume: Option<&SessionRef>,
    argument: Option<String>,
    args: TurnArgs,
) -> Result<u8> {
    let followed = async { start(context, resume, argument, args).await?.run(context).await };
    let followed = followed.await.inspect_err(|error| {
        let failure = error.clean(&context.ui.cleaner());
        github::add_summary(context, &TurnResult::new("", "").ended(Some(failure), Duration::ZERO));
    });
    let started = match followed? {
        Followed::Exit(code) => return Ok(code),
        Followed::Started(started) => started,
    };
    let TurnResult { turn_id, session_id, provider_id, provider_session_id, status, runtime, .. } = *started;
    let id = session_id.unwrap_or_default();
    let fields = json!({
        "sessionId": id, "turnId": turn_id, "providerId": provider_id, "providerSessionId": provider_session_id,
        "status": status, "runtime": runtime,
    });
    context.ui.report(fields, || id.clone())?;
    context.ui.note(format!(
        "{} {}",
        paint(DIM, "follow:"),
        paint(ACCENT, format!("{} sessions watch {id}", context.ui.program))
    ));
    Ok(0)
}

async fn start(
    context: &Context<'_>,
    resume: Option<&SessionRef>,
    argument: Option<String>,
    args: TurnArgs,
) -> Result<Follower> {
    let config = context.local_config()?;
    let is_remote = context.global.host.is_some();
    // The host reads the same config. Reading it here too lets a person be asked for trust, and shows what to mask.
    if !is_remote && (context.ask_trust.is_some() || context.ui.is_on_github) {
        let own = resume.map_or_else(|| context.config(), |reference| Ok(context.enter(reference)?.1))?;
        context.ui.mask(context.setup(&own, &args.launch, &[])?.secrets());
    }
    let terminal = prompt::terminal().filter(|_| !args.detach);
    let audience = audience(context, &args, terminal.is_some())?;
    let (schema, env) =
        (args.schema.as_deref().map(read_schema).transpose()?, context.given_variables(&args.launch)?);

    let mut signals = Signals::catch()?;
    let limit = |time: Duration| Some(time).filter(|time| !time.is_zero());
    let (timeout, began) = (limit(args.timeout.unwrap_or(config.turn.timeout)), Instant::now());
    let (prompt, left_out) = tokio::select! {
        read = signals.unless(input::read(context, argument, &args, limit(config.turn.silence_limit))) => read?,
        Some(()) = OptionFuture::from(timeout.map(tokio::time::sleep)) => return Err(timed_out(timeout.unwrap_or_default())),
    };
    let wanted = match (args.detach, args.fresh) {
        (true, _) => Host::Shared,
        (false, true) => Host::Private,
        (false, false) => Host::Usual,
    };
    let (client, remote) = signals.unless(context.link(&config, wanted)).await?;
    let order = Order {
        turn_id: new_id("turn"),
        prompt: prompt.text,
        session_id: resume.map(|session| session.reference.clone()),
        workspace: None,
        provider: None,
        files: prompt.files,
        model: args.model,
        fallback_model: args.fallback_model,
        agent: args.agent,
        name: args.name,
        env,
        install: args.launch.install,
        fresh: args.fresh,
        timeout_ms: args.timeout.map(|time| time.as_micros().div_ceil(1000) as u64),
        elapsed_ms: began.elapsed().as_millis() as u64,
        max_cost: args.max_cost,
        max_steps: args.max_steps,
        on_ask: args.on_ask,
        audience,
        schema,
        patch: args.patch,
        worktree: args.worktree,
        subscribe: true,
        // A remote client that has gone cannot be told from a link that has dropped.
        stop_on_disconnect: !args.detach && !is_remote,
    };
    Ok(Follower {
        known: TurnResult::new(&order.turn_id, &config.default_provider),
        feed: Feed::open(client, remote, order.into())?,
        role: if args.detach { Role::Detacher } else { Role::Owner },
        signals,
        view: Options {
            verbose: context.global.verbose,
            terminal: terminal.filter(|_| audience == Audience::Present),
        },
        left_out,
        deadline: None,
    })
}

fn audience(context: &Context, args: &TurnArgs, has_terminal: bool) -> Result<Audience> {
    let refuse = |message| Err(Error::new(Code::Usage, message, "Use --on-ask wait, deny or allow."));
    match args.on_ask == Some(OnAsk::Prompt) {
        true if args.detach => refuse("--on-ask prompt needs a terminal, and --detach leaves it."),
        true if !has_terminal => {
            refuse("--on-ask prompt needs a terminal, with this command in its foreground.")
        }
        true => Ok(Audience::Present),
        false if args.detach => Ok(Audience::Reachable),
        // Some CI runners give a job a terminal that nobody watches.
        false if has_terminal && !context.env.in_ci() => Ok(Audience::Present),
        false => Ok(Audience::Nobody),
    }
}

fn read_schema(file: &Path) -> Result<Value> {
    let unusable = |problem: String| {
        Error::new(Code::Usage, format!("{}: {problem}", file.display()), "Give --schema a JSON Schema file.")
    };
    let text = files::read_text(file).map_err(|error| Error { code: Code::Usage, ..error })?;
    let text = text.ok_or_else(|| unusable("no such file".into()))?;
    let document =
        serde_json::from_str(&text).map_err(|error| unusable(format!("not valid JSON: {error}")))?;
    let schema = Schema { document, repairs: 0 };
    schema.validator().map(|_| schema.document)
}

pub async fn watch(context: &Context<'_>, session: SessionRef) -> Result<u8> {
    join(context, session, Role::Watcher, None).await
}

pub async fn wait(context: &Context<'_>, session: SessionRef, patience: Option<Duration>) -> Result<u8> {
    join(context, session, Role::Waiter, patience.filter(|time| !time.is_zero())).await
}

async fn join(
    context: &Context<'_>,
    session: SessionRef,
    role: Role,
    patience: Option<Duration>,
) -> Result<u8> {
    let (config, mut signals) = (context.local_config()?, Signals::catch()?);
    let deadline = patience.map(|patience| tokio::time::Instant::now() + patience);
    let (client, remote) = tokio::select! {
        linked = signals.unless(context.link(&config, Host::Usual)) => linked?,
        Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {
            return Err(Error::new(Code::Timeout, "The host did not answer in that time.", "Wait again."));
        }
    };
    // A cursor that no host knows gives the state now, without the replay.
    let subscribe = Subscribe {
        turn_id: None,
        session_id: Some(session.reference),
        after: (role == Role::Waiter).then(Cursor::default),
        brief: false,
    };
    let follower = Follower {
        known: TurnResult::new("", &config.default_provider),
        feed: Feed::open(client, remote, subscribe.into())?,
        role,
        signals,
        view: Options {
            verbose: context.global.verbose,
            terminal: prompt::terminal().filter(|_| role == Role::Watcher),
        },
        left_out: None,
        deadline,
    };
    Ok(if let Followed::Exit(code) = follower.run(context).await? { code } else { 0 })
}
