//! Shows a turn's events until its result, and passes on what the person types and signals.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::OptionFuture};
use tokio::{
    sync::mpsc,
    time::{sleep, sleep_until},
};

use crate::{
    cli::{
        context::Context,
        github, input,
        signals::Signals,
        view::{Options, View},
    },
    host::{
        Feed, StopReason, Update,
        types::{Cancel, ReplyTo},
    },
    model::{Code, Error, Event, Result, Status, Stop, TurnResult},
};

/// After a signal, how long a reader that has stopped reading is waited for.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Wrappers such as `timeout` and npm pass a signal on twice. Only a later one means that nobody will wait.
const SAME_SIGNAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its end is the turn's end.
    Owner,
    /// It owns the turn until that has started.
    Detacher,
    Watcher,
    /// It shows only what waits for a person, and the result.
    Waiter,
}

pub struct Follower {
    pub feed: Feed,
    pub role: Role,
    pub known: TurnResult,
    pub signals: Signals,
    pub view: Options,
    /// Stdin, if it was left out for its silence.
    pub left_out: Option<input::Stdin>,
    /// When to leave a turn that is not its own.
    pub deadline: Option<tokio::time::Instant>,
}

pub enum Followed {
    Exit(u8),
    Started(Box<TurnResult>),
}

impl Follower {
    pub async fn run(self, context: &Context<'_>) -> Result<Followed> {
        let Self { mut feed, role, mut known, mut signals, view, left_out, deadline } = self;
        let (began, output_failed) = (Instant::now(), Stop::default());
        let (reply_to, mut replies) = mpsc::unbounded_channel();
        let view = View::start(context.ui.clone(), view, reply_to, output_failed.clone());
        let notice =
            |message: &str| view.show(Event::Notice { message: context.ui.cleaner().line(message, 500) });
        let mut late_bytes = OptionFuture::from(left_out.map(input::Stdin::late_bytes)).boxed_local().fuse();
        let mut time_is_up = OptionFuture::from(deadline.map(sleep_until)).boxed_local().fuse();
        let (mut is_stopping, mut signalled_at, mut is_abandoned) = (false, None::<Instant>, false);
        let ended = loop {
            let reason = tokio::select! {
                update = feed.next() => {
                    match update {
                        Ok(Update::Event(Event::Result(result))) => break Ok(Some(*result)),
                        Ok(Update::Event(event)) => {
                            tracing::debug!("{event:?}");
                            known.learn(&event);
                            if role == Role::Detacher && known.session_id.is_some() && !is_stopping {
                                break Ok(None);
                            }
                            role.filter(event).into_iter().for_each(|event| view.show(event));
                        }
                        Ok(Update::Refused(error)) => notice(&error.message),
                        Ok(Update::Dropped) => notice("The link dropped. The turn goes on; reconnecting."),
                        Ok(Update::Reconnected) => notice("Reconnected."),
                        Err(error) => break Err(error),
                    }
                    continue;
                }
                Some((id, reply)) = replies.recv() => {
                    feed.send(ReplyTo { id, reply }.into())?;
                    continue;
                }
                Some(()) = &mut time_is_up => break Err(left(Code::Timeout, "The time is up, and the turn goes on.", &known)),
                reason = signals.next() => {
                    if signalled_at.get_or_insert_with(Instant::now).elapsed() > SAME_SIGNAL {
                        is_abandoned = true;
                        break Err(left(Error::from(reason).code, "Left the turn, which is still stopping.", &known));
                    }
                    if is_stopping {
                        continue;
                    }
                    reason
                }
                Some(()) = &mut late_bytes, if !is_stopping => StopReason::LateStdin,
                _ = output_failed.requested(), if !is_stopping => StopReason::ClientGone,
            };
            if matches!(role, Role::Watcher | Role::Waiter) {
                break Err(left(Error::from(reason).code, "Left the turn, which goes on.", &known));
            }
            is_stopping = true;
            view.stopping();
            feed.send(Cancel { turn_id: Some(known.turn_id.clone()), session_id: None, reason }.into())?;
        };
        let has_left =
            |code| matches!(code, Code::Timeout | Code::Sigint | Code::Sigterm) && context.ui.is_json();
        let goes_on = |code| known.session_id.is_some() && (code == Code::LinkLost || has_left(code));
        let result = match ended {
            Err(error) if error.code == Code::RuntimeLost || goes_on(error.code) => {
                let lost = known.clone().ended(Some(error.clean(&context.ui.cleaner())), began.elapsed());
                Ok(Some(TurnResult {
                    status: if goes_on(error.code) { Status::Running } else { lost.status },
                    ..lost
                }))
            }
            ended => ended,
        };
        let exit = result.iter().flatten().next().map(|result| {
            github::add_summary(context, result);
            result.error.as_ref().map_or(0, |error| error.code.exit())
        });
        let (result, error) = result.map_or_else(|error| (None, Some(error)), |result| (result, None));
        let shown = view.finish(result);
        if !is_abandoned {
            feed.close().await;
        }
        tokio::select! {
            _ = shown => {}
            reason = signals.next() => return Ok(Followed::Exit(Error::from(reason).code.exit())),
            () = sleep(FLUSH_LIMIT), if signalled_at.is_some() => {}
        }
        // A reader that left after the turn's end, as `head` does, changes nothing about the turn.
        match output_failed.reason().filter(|error| error.code != Code::ClientGone).or(error) {
            // Ctrl-C is the way to stop watching.
            Some(error) if role == Role::Watcher && error.code == Code::Sigint && !context.ui.is_json() => {
                context.progress(&format!("{} {}", error.message, context.ui.advice(&error.next)));
                Ok(Followed::Exit(error.code.exit()))
            }
            Some(error) => Err(error),
            None => Ok(exit.map_or(Followed::Started(known.into()), Followed::Exit)),
        }
    }
}

fn left(code: Code, message: &str, turn: &TurnResult) -> Error {
    let id = turn.session_id.as_deref().unwrap_or("ID");
    let next = format!(
        "Follow it with `agentproxy sessions watch {id}`, or stop it with `agentproxy sessions abort {id}`."
    );
    Error::new(code, message, next)
}

impl Role {
    fn filter(self, event: Event) -> Option<Event> {
        match (self, event) {
            (Self::Waiter, Event::Reset { mut snapshot }) => {
                (snapshot.text, snapshot.tools) = Default::default();
                Some(Event::Reset { snapshot })
            }
            (
                Self::Waiter,
                event
                @ (Event::Started { .. } | Event::ApprovalRequested(_) | Event::ApprovalResolved { .. }),
            ) => Some(event),
            (Self::Waiter, _) => None,
            (_, event) => Some(event),
        }
    }
}
