//! Follows one turn to its true end, through a dropped stream or a lost reply, on either generation.

use std::{convert::Infallible, path::PathBuf, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, future::OptionFuture};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    http::{Call, Reply, Server},
    ledger::Ledger,
    requests::Asked,
    session::Session,
    sse::{self, Events},
    wire::FileDiff,
};
use crate::{
    model::{Code, Error, Prompt, Result},
    provider::{self, Response, Signal, TurnLink},
};

/// How often an idle session with no finished turn is looked at before the turn counts as lost.
pub const PATIENCE: u8 = 10;
pub const READING: &str = "the reading of the turn";
const POLL_EVERY: Duration = Duration::from_millis(200);
/// How long a server may stay out of reach before the turn counts as lost.
const OUTAGE_LIMIT: Duration = Duration::from_secs(8);
const LAST_WORD_LIMIT: Duration = Duration::from_secs(2);

pub enum Progress {
    Going,
    /// Only the stored state can say.
    Unsure,
    /// The agent gave up too early and needs this message to go on.
    Stalled(&'static str),
    Ended(Result<()>),
}

/// One generation's way to send a prompt and to tell what became of it.
#[async_trait]
pub trait Turn: Send + Sync + 'static {
    const EVENTS_PATH: &str;
    const LOSES_CUT_OFF_DIFFS: bool = false;

    fn interrupt(server: &Server, session: &str) -> Call;
    fn prompt(&mut self, prompt: Prompt) -> Call;
    fn respond(&mut self, asked: &Asked, response: Response) -> Call;
    fn on_reply(&mut self, reply: Result<Reply>);
    fn on_event(&mut self, data: &str, ledger: &mut Ledger) -> serde_json::Result<()>;
    fn progress(&self) -> Progress;

    /// Reads the turn's stored state into the ledger.
    async fn reconcile(&mut self, ledger: &mut Ledger) -> Result<()>;

    /// Ends whatever the turn left running in the agent.
    async fn settle(&mut self, ledger: &mut Ledger) -> Result<()>;
    async fn diffs(&self, ledger: &Ledger) -> Result<Vec<FileDiff>>;
}

pub struct Conversation<T> {
    pub turn: T,
    pub server: Server,
    pub session: Session,
    pub workspace: PathBuf,
    pub events: Option<Events>,
}

#[async_trait]
impl<T: Turn> provider::Conversation for Conversation<T> {
    fn session_id(&self) -> &str {
        &self.session.id
    }

    async fn run(mut self: Box<Self>, prompt: Prompt, link: TurnLink) -> Result<()> {
        let TurnLink { signals, responses, stop } = link;
        let (server, session) = (self.server.clone(), self.session.id.clone());
        let mut ledger =
            Ledger::new(&session, &self.workspace, signals, std::mem::take(&mut self.session.interception));
        for name in &ledger.requests.interception.forbidden {
            ledger.send(Signal::Notice(format!(
                "The subagent {name} is off, since its commands cannot be guarded here."
            )));
        }
        let followed = tokio::select! {
            followed = self.follow(prompt, &mut ledger, responses, &stop) => followed,
            never = interrupt_on::<T>(&stop, &server, &session) => match never {},
        };
        ledger.mute();
        let outcome = match followed {
            Ok(outcome) => outcome,
            Err(error) => {
                let _ = timeout(LAST_WORD_LIMIT, T::interrupt(&server, &session).done()).await;
                return Err(error);
            }
        };
        self.turn.settle(&mut ledger).await?;
        if let Err(error) = self.session.restore_rules().await {
            ledger.send(Signal::Notice(format!(
                "The session will go on asking about each command. {}",
                error.message
            )));
        }
        if ledger.changes.has_snapshot() {
            ledger.send(match self.turn.diffs(&ledger).await {
                Ok(diffs) => Signal::Files(
                    ledger.changes.with_diffs(&diffs, T::LOSES_CUT_OFF_DIFFS && outcome.is_err()),
                ),
                Err(error) => {
                    Signal::Notice(format!("The list of changed files may be incomplete. {}", error.message))
                }
            });
        }
        outcome
    }
}

/// An interrupt that arrives before the turn has begun is ignored, so it is repeated.
async fn interrupt_on<T: Turn>(stop: &CancellationToken, server: &Server, session: &str) -> Infallible {
    stop.cancelled().await;
    loop {
        let _ = timeout(LAST_WORD_LIMIT, T::interrupt(server, session).done()).await;
        sleep(POLL_EVERY).await;
    }
}

impl<T: Turn> Conversation<T> {
    /// The turn's own outcome, or an error if it could not be followed to its end.
    async fn follow(
        &mut self,
        prompt: Prompt,
        ledger: &mut Ledger,
        mut responses: UnboundedReceiver<(String, Response)>,
        stop: &CancellationToken,
    ) -> Result<Result<()>> {
        let mut reply = self.turn.prompt(prompt).send().boxed().fuse();
        let (mut missed_events, mut next_poll, mut outage_start) = (false, None, None);
        loop {
            ledger.pass_on_requests(false);
            let progress = if missed_events { Progress::Unsure } else { self.turn.progress() };
            let must_poll =
                matches!(progress, Progress::Unsure) || self.events.is_none() || ledger.requests.has_early();
            let response_due =
                ledger.requests.next_response().filter(|_| !missed_events).map(|(from, ..)| from);
            // A timer would round a response that is due up to the next millisecond.
            let response_due = response_due.map(async |from| {
                if from > Instant::now() {
                    sleep_until(from).await
                }
            });
            match progress {
                Progress::Ended(outcome) => return Ok(outcome),
                Progress::Stalled(_) if stop.is_cancelled() => return Ok(Ok(())),
                Progress::Stalled(text) => {
                    reply = self
                        .turn
                        .prompt(Prompt { text: text.into(), files: Vec::new() })
                        .send()
                        .boxed()
                        .fuse();
                }
                Progress::Going | Progress::Unsure => {}
            }
            next_poll = must_poll.then(|| next_poll.unwrap_or_else(|| Instant::now() + POLL_EVERY));
            tokio::select! {
                Some(event) = OptionFuture::from(self.events.as_mut().map(StreamExt::next)) => match event {
                    Some(data) => self.turn.on_event(&data, ledger).unwrap_or_else(|error| {
                        tracing::debug!("skipped an event that cannot be read at column {}", error.column());
                    }),
                    None => (self.events, missed_events) = (None, true),
                },
                reply = &mut reply => self.turn.on_reply(reply),
                Some((id, response)) = responses.recv() => ledger.requests.decide(&id, response),
                Some(()) = OptionFuture::from(response_due) => match self.respond(ledger).await {
                    Err(error) if error.code == Code::RuntimeUnreachable => missed_events = true,
                    sent => sent?,
                },
                Some(()) = OptionFuture::from(next_poll.map(sleep_until)) => {
                    let began = Instant::now();
                    match self.recover(ledger).await {
                        Ok(()) => (missed_events, outage_start) = (false, None),
                        Err(error) if error.code != Code::RuntimeUnreachable => return Err(error),
                        Err(error) if outage_start.get_or_insert(began).elapsed() > OUTAGE_LIMIT => {
                            let message = format!("The runtime was lost during the turn. {}", error.message);
                            return Err(Error::new(Code::RuntimeLost, message, "Resume the session once it is back."));
                        }
                        Err(_) => missed_events = true,
                    }
                    next_poll = None;
                }
            }
        }
    }

    async fn respond(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Some((_, asked, response)) = ledger.requests.next_response() else { return Ok(()) };
        let answered = asked.id.clone();
        self.turn.respond(asked, response).done().await?;
        ledger.close_requests(|id| id == answered);
        Ok(())
    }

    /// Subscribes first and reads afterwards, so that nothing falls between the two.
    async fn recover(&mut self, ledger: &mut Ledger) -> Result<()> {
        if self.events.is_none() {
            self.events = sse::subscribe(&self.server, T::EVENTS_PATH).await.ok();
            ledger.gap();
        }
        // The calls of requests that came before this reading are in it, if they exist at all.
        let had_early = ledger.requests.has_early();
        self.turn.reconcile(ledger).await?;
        ledger.pass_on_requests(had_early);
        Ok(())
    }
}
