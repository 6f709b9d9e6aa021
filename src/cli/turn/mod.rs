//! `run` and `sessions resume`.

pub mod args;
mod request;

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::OptionFuture, stream};
use tokio::sync::mpsc;

use self::args::TurnArgs;
use super::{
    args::SessionRef,
    context::{Context, Host},
    github, input,
    signals::Signals,
    view::{Options, View, prompt},
};
use crate::{
    config::Config,
    host::{Call, Client, StopReason},
    model::{Code, Error, Result, Session, Stop, TurnResult},
    runtime::Source,
    service::{
        git::worktree::Isolation,
        turn::{TurnRequest, timed_out},
    },
};

/// After a signal, how long a reader that has stopped reading is waited for.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// A turn that only has to be sent.
struct Prepared {
    request: TurnRequest,
    host: Client,
    signals: Signals,
    /// Stdin, if it was left out for its silence.
    left_out: Option<input::Stdin>,
    view: Options,
}

pub async fn run(
    context: &Context<'_>,
    resume: Option<&SessionRef>,
    argument: Option<String>,
    args: TurnArgs,
) -> Result<u8> {
    let prepared = prepare(context, resume, argument, args).await.inspect_err(|error| {
        let failure = error.clean(&context.ui.cleaner());
        github::add_summary(context, &TurnResult::new("").ended(Some(failure), Duration::ZERO));
    });
    follow(context, prepared?).await
}

async fn prepare(
    context: &Context<'_>,
    resume: Option<&SessionRef>,
    argument: Option<String>,
    args: TurnArgs,
) -> Result<Prepared> {
    let (session, mut config) = match resume {
        Some(reference) => context.enter(reference).map(|(session, config)| (Some(session), config))?,
        None => (None, context.config()?),
    };
    if let Some(session) = &session {
        // A worktree is entered further down, since it may have to be made again.
        config.workspace_path = session.workspace_path.canonicalize().map_err(|_| workspace_gone(session))?;
    }
    let session = session.as_ref();
    let fallback_model = args.fallback_model.clone().or(config.turn.fallback_model.clone());
    let model = args.model.as_deref().or(session.and_then(|session| session.model.as_deref()));
    let models = [model, fallback_model.as_deref()].map(Option::unwrap_or_default);
    let setup = context.setup(&config, &args.launch, &models)?;
    request::require_support(&setup, &args, session.is_some())?;
    let terminal = prompt::terminal();
    let asking = request::asking(context, &args, &config, terminal.is_some())?;
    let schema = args.schema.as_deref().map(|file| request::schema(file, &config)).transpose()?;

    let mut signals = Signals::catch()?;
    let mut target = signals.unless(context.target(&setup, &args.launch)).await?;
    let mut changes = request::changes(context, &args, session, &config.workspace_path, &target)?;
    let (mut limits, began) = (request::limits(&args, &config), Instant::now());
    let (prompt, left_out) = tokio::select! {
        read = signals.unless(input::read(context, argument, &args, limits.silence)) => read?,
        Some(()) = OptionFuture::from(limits.timeout.map(tokio::time::sleep)) => {
            return Err(timed_out(limits.timeout.unwrap_or_default()));
        }
    };
    let host =
        signals.unless(context.host(&config, if args.fresh { Host::Private } else { Host::Usual })).await?;

    let (earlier, mut is_self_contained) =
        (session.and_then(|session| session.worktree.as_ref()), setup.is_self_contained());
    if let Some(changes) = changes.as_mut().filter(|_| args.worktree || earlier.is_some()) {
        let isolation =
            Isolation::prepare(&changes.git, &context.env, &config.workspace_path, earlier).await?;
        let entered = request::target_in(context, &isolation, &setup, &args, &models).await;
        if entered.is_err() && isolation.is_new {
            let _ = isolation.remove(&changes.git).await;
        }
        (target, is_self_contained) = entered?;
        changes.isolation = Some(isolation);
    }
    if args.fresh {
        target.keep_alive = Duration::ZERO;
    }
    // A runtime that will run only this turn is spared what the turn cannot need.
    if let Source::Managed(managed) = &mut target.source {
        managed.skips_catalog = host.is_private() && is_self_contained;
    }
    limits.elapsed = began.elapsed();
    let view = Options {
        verbose: context.global.verbose,
        agent: setup.provider.name(),
        wants_output: schema.is_some(),
        terminal: terminal.filter(|_| asking.attended),
    };
    let TurnArgs { model, agent, name, .. } = args;
    let (session_id, policy) = (session.map(|session| session.id.clone()), config.policy.clone());
    let request = TurnRequest {
        target,
        session_id,
        prompt,
        model,
        fallback_model,
        agent,
        name,
        limits,
        asking,
        policy,
        schema,
        changes,
    };
    Ok(Prepared { request, host, signals, left_out, view })
}

async fn follow(context: &Context<'_>, prepared: Prepared) -> Result<u8> {
    let Prepared { request, mut host, mut signals, left_out, view } = prepared;
    let (began, output_failed) = (Instant::now(), Stop::default());
    let mut known = TurnResult::new(&request.target.provider_id);
    let (reply_to, mut replies) = mpsc::unbounded_channel();
    let view = View::start(context.ui.clone(), view, reply_to, output_failed.clone());
    let mut was_signalled = false;
    let stop = async {
        let reason = tokio::select! {
            reason = signals.next() => {
                was_signalled = true;
                view.stopping();
                reason
            }
            Some(()) = OptionFuture::from(left_out.map(input::Stdin::late_bytes)) => StopReason::LateStdin,
            _ = output_failed.requested() => StopReason::ClientGone,
        };
        Call::Stop { reason }
    };
    let replies =
        stream::poll_fn(|waker| replies.poll_recv(waker)).map(|(id, reply)| Call::Reply { id, reply });
    let on_event = |event| {
        tracing::debug!("{event:?}");
        known.learn(&event);
        view.show(event);
    };
    let followed =
        host.follow(Call::Run(request.into()), on_event, stream::select(stream::once(stop), replies)).await;
    let result = followed
        .unwrap_or_else(|error| known.ended(Some(error.clean(&context.ui.cleaner())), began.elapsed()));
    let exit = result.error.as_ref().map_or(0, |error| error.code.exit());
    github::add_summary(context, &result);
    let shown = view.finish(result);
    host.close().await;
    tokio::select! {
        _ = shown => {}
        reason = signals.next() => return Ok(Error::from(reason).code.exit()),
        () = tokio::time::sleep(FLUSH_LIMIT), if was_signalled => {}
    }
    // A reader that left after the turn's end, as `head` does, changes nothing about the turn.
    output_failed.reason().filter(|error| error.code != Code::ClientGone).map_or(Ok(exit), Err)
}

/// A session goes on only in the folder that it was made in.
pub fn require_workspace(session: &Session, config: &Config) -> Result<()> {
    match session.directory().canonicalize().is_ok_and(|real| real == config.workspace_path) {
        true => Ok(()),
        false if session.worktree.is_some() && session.workspace_path.is_dir() => Err(Error::new(
            Code::Usage,
            "The session's worktree has been removed.",
            "Resume the session, which makes it again.",
        )),
        false => Err(workspace_gone(session)),
    }
}

fn workspace_gone(session: &Session) -> Error {
    let message = format!("The session's workspace {} no longer exists.", session.workspace_path.display());
    Error::new(Code::Usage, message, "Restore that folder, or start a new run.")
}
