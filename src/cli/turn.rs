//! `run` and `sessions resume`.

use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;

use super::{
    args::{SessionRef, TurnArgs},
    context::{Context, Host},
    input,
    signals::Signals,
    view::View,
};
use crate::{
    config::Config,
    host::{Call, StopReason},
    model::{Code, Error, Limits, Result, Session, Stop, TurnResult},
    provider::Capability,
    service::turn::{TurnRequest, timed_out},
};

/// After a signal, how long a reader that has stopped reading is waited for.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub async fn run(
    context: &Context<'_>,
    resume: Option<&SessionRef>,
    argument: Option<String>,
    args: TurnArgs,
) -> Result<u8> {
    let (session, config) = match resume {
        Some(reference) => context.enter(reference).map(|(session, config)| (Some(session), config))?,
        None => (None, context.config()?),
    };
    session.iter().try_for_each(|session| require_workspace(session, &config))?;
    let model = args.model.as_deref().or(session.as_ref().and_then(|session| session.model.as_deref()));
    let setup = context.setup(&config, &args.launch, model)?;
    let needs = [
        (session.is_some(), Capability::Resume, "resuming"),
        (args.agent.is_some(), Capability::Agents, "--agent"),
        (!args.file.is_empty(), Capability::Attachments, "--file"),
    ];
    needs
        .into_iter()
        .filter(|(is_used, ..)| *is_used)
        .try_for_each(|(_, capability, what)| setup.require(capability, what))?;
    if args.fresh && setup.is_attached() {
        return Err(Error::new(
            Code::Unsupported,
            "--fresh cannot replace an attached server.",
            "Leave it out, or use the managed mode.",
        ));
    }

    let mut signals = Signals::catch()?;
    let mut target = signals.unless(context.target(&setup, &args.launch)).await?;
    if args.fresh {
        target.keep_alive = Duration::ZERO;
    }
    let limit = |limit: Duration| Some(limit).filter(|limit| !limit.is_zero());
    let (timeout, silence) =
        (limit(args.timeout.unwrap_or(config.turn.timeout)), limit(config.turn.silence_limit));
    let began = Instant::now();
    let (prompt, left_out) = tokio::select! {
        read = signals.unless(input::read(context, argument, &args, silence)) => read?,
        Some(()) = OptionFuture::from(timeout.map(tokio::time::sleep)) => return Err(timed_out(timeout.unwrap_or_default())),
    };
    let mut request = TurnRequest {
        target,
        session_id: session.map(|session| session.id),
        prompt,
        model: args.model,
        agent: args.agent,
        name: args.name,
        limits: Limits { timeout, elapsed: began.elapsed(), retry_budget: config.turn.retry_budget, silence },
    };

    let mut host =
        signals.unless(context.host(&config, if args.fresh { Host::Private } else { Host::Usual })).await?;
    if host.is_private() {
        setup.for_one_turn(&mut request.target);
    }
    let output_failed = Stop::default();
    let mut known = TurnResult::new(setup.provider.id());
    let view =
        View::start(context.ui.clone(), context.global.verbose, setup.provider.name(), output_failed.clone());
    let mut was_signalled = false;
    let stop = async {
        tokio::select! {
            reason = signals.next() => {
                was_signalled = true;
                view.stopping();
                reason
            }
            Some(()) = OptionFuture::from(left_out.map(input::Stdin::late_bytes)) => StopReason::LateStdin,
            _ = output_failed.requested() => StopReason::ClientGone,
        }
    };
    let on_event = |event| {
        tracing::debug!("{event:?}");
        known.learn(&event);
        view.show(event);
    };
    let followed = host.follow(Call::Run(request.into()), on_event, stop).await;
    let result = followed
        .unwrap_or_else(|error| known.ended(Some(error.clean(&context.ui.cleaner())), began.elapsed()));
    let exit = result.error.as_ref().map_or(0, |error| error.code.exit());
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
    if session.workspace_path.canonicalize().is_ok_and(|real| real == config.workspace_path) {
        return Ok(());
    }
    let message = format!("The session's workspace {} no longer exists.", session.workspace_path.display());
    Err(Error::new(Code::Usage, message, "Restore that folder, or start a new run."))
}
