//! The one turn function. Every way to send a prompt, to any agent, comes through here.

pub mod choice;
mod report;
mod running;
mod watchdog;

use std::time::Duration;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::sleep};

pub use self::running::Running;
use self::{report::Report, watchdog::Watchdog};
use crate::{
    model::{Code, Error, Event, Limits, Prompt, Result, Session, Status, Stop, TurnResult},
    provider::{Conversation, Open, Refusal, RequestKind, Signal, TurnLink},
    runtime::{Lease, Target},
    service::{Services, sessions},
};

/// How long an agent gets to confirm that it has stopped a turn.
const STOP_GRACE: Duration = Duration::from_secs(8);
pub const TITLE_CHARS: usize = 80;
const NO_APPROVER: &str = "Refused: this run is unattended, so nobody can approve this. \
    Do not try to get around it. Go on without it, and say what was left undone.";
const NO_ANSWERER: &str = "Nobody is there to answer: this run is unattended. \
    Make the most reasonable choice, say which one you made, and go on.";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnRequest {
    pub target: Target,
    /// The `apx_` id of the session to resume.
    pub session_id: Option<String>,
    pub prompt: Prompt,
    pub model: Option<String>,
    pub agent: Option<String>,
    pub name: Option<String>,
    pub limits: Limits,
}

/// What a turn holds until its end, however it ends.
#[derive(Default)]
struct Held {
    lease: Option<Lease>,
    /// The session as it was before this turn.
    session: Option<Session>,
}

/// Always ends, and always with a result that agrees with the index.
pub async fn run(
    services: &Services,
    request: TurnRequest,
    stop: &Stop,
    emit: impl Fn(Event) + Send + Sync,
) -> TurnResult {
    let index = &services.pool.index;
    let mut report = Report::new(index, &request.target, &emit);
    let timer = request.limits.timeout.map(|limit| {
        let (stop, left) = (stop.clone(), limit.saturating_sub(request.limits.elapsed));
        tokio::spawn(async move {
            sleep(left).await;
            stop.request(timed_out(limit));
        })
    });
    let mut held = Held::default();
    let outcome = attempt(services, request, stop, &mut report, &mut held).await;
    let failure = outcome.as_ref().err().map(|error| error.code);
    timer.inspect(|timer| timer.abort());
    if let Some(lease) = &held.lease {
        let strays = lease.end_strays().await;
        if strays > 0 {
            report.signal(Signal::Notice(format!(
                "Processes that the turn left running were stopped: {strays}."
            )));
        }
        if matches!(failure, Some(Code::RuntimeUnreachable | Code::RuntimeLost)) {
            lease.retire();
        }
    }
    // Nothing was sent, so the session keeps the outcome of its last real turn.
    if let Some(session) = held.session.clone().filter(|_| !report.has_started()) {
        let status = if failure == Some(Code::SessionNotFound) { Status::Lost } else { session.status };
        let _ = index.release_session(&Session { status, ..session });
    }
    let result = report.finish(outcome);
    held.session.inspect(|session| services.turns.leave(&session.id));
    OptionFuture::from(held.lease.map(Lease::release)).await;
    result
}

pub fn timed_out(limit: Duration) -> Error {
    let message = format!("The time limit of {} was reached.", humantime::format_duration(limit));
    Error::new(Code::Timeout, message, "Allow more time with --timeout.")
}

async fn attempt(
    services: &Services,
    request: TurnRequest,
    stop: &Stop,
    report: &mut Report<'_>,
    held: &mut Held,
) -> Result<()> {
    let Services { pool, turns } = services;
    let TurnRequest { target, session_id, prompt, model, agent, name, limits } = request;
    held.session = session_id.map(|id| pool.index.claim_session(&id, &pool.host_id)).transpose()?;
    let earlier = held.session.clone();
    earlier.iter().for_each(|session| turns.enter(&session.id, stop));
    let lease = &*held.lease.insert(stop.unless(pool.acquire(&target)).await?);
    report.runs_on(lease.reference());

    if let Some(session) = &earlier {
        stop.unless(sessions::require_private(&*lease.agent().history(&target.workspace), session)).await?;
    }
    let wanted = choice::Wanted {
        model,
        agent,
        earlier: earlier.as_ref(),
        files: &prompt.files,
        denies: &target.denies,
    };
    let (choice, catalog) = stop.unless(lease.closing().unless(choice::choose(lease, &wanted))).await?;
    report.also_mask(catalog.secrets.iter().chain(lease.password()));
    let stored = report.stored.clone();
    let title = stored
        .line(prompt.text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default(), TITLE_CHARS);
    let open = Open {
        workspace: &target.workspace,
        existing: earlier.as_ref().map(|session| session.provider_session_id.as_str()),
        title: &title,
        model: choice.model.as_deref(),
        agent: &choice.agent,
    };
    let conversation = stop.unless(lease.closing().unless(lease.agent().open(open))).await;
    let conversation = conversation.map_err(|error| {
        earlier.iter().fold(error, |error, session| sessions::elsewhere(error, session, &target))
    })?;

    let before = match earlier {
        // Read again, since it can be renamed or shared while its runtime starts.
        Some(session) => Session { status: session.status, ..pool.index.session(&session.id)? },
        None => Session { title, ..target.new_session(conversation.session_id()) },
    };
    turns.enter(&before.id, stop);
    held.session = Some(before.clone());
    let session = Session {
        status: Status::Running,
        name: name.map(|name| stored.clean(&name)).or(before.name),
        model: choice.model.as_deref().map(|model| stored.clean(model)),
        agent: Some(stored.clean(&choice.agent)),
        error: None,
        server: target.server().map(String::from),
        host_id: Some(pool.host_id.clone()),
        updated_at: Timestamp::now(),
        ..before
    };
    // Saved before the prompt, so that no work is ever done in a session that cannot be found again.
    pool.index.begin_turn(&session, &lease.reference().runtime_id)?;
    report.started(&session, &choice.agent, lease.reference());
    choice.model_id().into_iter().for_each(|model| report.signal(Signal::Model(model.into())));
    converse(conversation, prompt, lease, limits, stop, report).await
}

async fn converse(
    conversation: Box<dyn Conversation>,
    prompt: Prompt,
    lease: &Lease,
    limits: Limits,
    stop: &Stop,
    report: &mut Report<'_>,
) -> Result<()> {
    let session = conversation.session_id().to_owned();
    let ((signals, mut signalled), (refuse, refusals)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let mut turn = conversation.run(prompt, TurnLink { signals, refusals, stop: stop.token() });
    let mut watchdog = Watchdog::new(limits);
    let overdue = async {
        stop.requested().await;
        sleep(STOP_GRACE).await;
    };
    tokio::pin!(overdue);
    let mut pass_on = |signal: Signal| {
        match &signal {
            Signal::ToolStarted { .. } => lease.runs_tools_in(&session),
            Signal::Request(request) => {
                let message =
                    if matches!(request.kind, RequestKind::Questions(_)) { NO_ANSWERER } else { NO_APPROVER };
                let _ = refuse.send(Refusal { request: request.clone(), message });
            }
            _ => {}
        }
        report.signal(signal);
    };
    let outcome = loop {
        tokio::select! {
            biased;
            reason = lease.closing().requested(), if stop.reason().is_none() => stop.request(reason),
            Some(signal) = signalled.recv() => {
                if let Err(reason) = watchdog.observe(&signal) {
                    stop.request(reason);
                }
                pass_on(signal);
            }
            outcome = &mut turn => break outcome,
            () = lease.gone() => break Ok(()),
            () = &mut overdue => {
                lease.retire();
                pass_on(Signal::Notice("The agent did not confirm that the turn has stopped.".into()));
                break Ok(());
            }
            reason = watchdog.silence(), if stop.reason().is_none() => stop.request(reason),
        }
    };
    std::iter::from_fn(|| signalled.try_recv().ok()).for_each(pass_on);
    stop.reason().map_or(outcome, Err)
}
