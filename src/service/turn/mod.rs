//! The one turn function. Every way to send a prompt, to any agent, comes through here.

mod choice;
mod report;
mod watchdog;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, time::sleep};

use self::{report::Report, watchdog::Watchdog};
use crate::{
    model::{Code, Error, Event, Limits, Prompt, Result, Session, Status, Stop, TurnResult, Usage, new_id},
    provider::{Conversation, Open, Refusal, RequestKind, Signal, TurnLink},
    runtime::{Lease, Pool, Target},
};

/// How long an agent gets to confirm that it has stopped a turn.
const STOP_GRACE: Duration = Duration::from_secs(8);
const TITLE_CHARS: usize = 80;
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

/// Always ends, and always with a result that agrees with the index.
pub async fn run(
    pool: &Arc<Pool>,
    request: TurnRequest,
    stop: &Stop,
    emit: impl Fn(Event) + Send + Sync,
) -> TurnResult {
    let mut report = Report::new(&pool.index, &request.target, &emit);
    let timer = request.limits.timeout.map(|limit| {
        let (stop, left) = (stop.clone(), limit.saturating_sub(request.limits.elapsed));
        tokio::spawn(async move {
            sleep(left).await;
            stop.request(timed_out(limit));
        })
    });
    let mut lease = None;
    let outcome = attempt(pool, request, stop, &mut report, &mut lease).await;
    timer.inspect(|timer| timer.abort());
    if let Some(lease) = &lease {
        let strays = lease.end_strays().await;
        if strays > 0 {
            report.signal(Signal::Notice(format!(
                "Processes that the turn left running were stopped: {strays}."
            )));
        }
        if outcome
            .as_ref()
            .is_err_and(|error| matches!(error.code, Code::RuntimeUnreachable | Code::RuntimeLost))
        {
            lease.retire();
        }
    }
    let result = report.finish(outcome);
    OptionFuture::from(lease.map(Lease::release)).await;
    result
}

pub fn timed_out(limit: Duration) -> Error {
    let message = format!("The time limit of {} was reached.", humantime::format_duration(limit));
    Error::new(Code::Timeout, message, "Allow more time with --timeout.")
}

async fn attempt(
    pool: &Arc<Pool>,
    request: TurnRequest,
    stop: &Stop,
    report: &mut Report<'_>,
    lease: &mut Option<Lease>,
) -> Result<()> {
    let TurnRequest { target, session_id, prompt, model, agent, name, limits } = request;
    let earlier = session_id.map(|id| pool.index.claim_session(&id, &pool.host_id)).transpose()?;
    earlier.iter().for_each(|session| report.belongs_to(session));
    let lease = &*lease.insert(stop.unless(pool.acquire(&target)).await?);
    report.runs_on(lease.reference());

    let wanted = choice::Wanted { model, agent, earlier: earlier.as_ref() };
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
    let conversation = stop.unless(lease.closing().unless(lease.agent().open(open))).await?;

    // Saved before the prompt, so that no work is ever done in a session that cannot be found again.
    let session = match earlier {
        Some(session) => session,
        None => {
            let session = Session {
                id: new_id("apx"),
                provider_id: target.provider_id.clone(),
                provider_session_id: conversation.session_id().into(),
                workspace_path: target.workspace.clone(),
                name: None,
                title,
                status: Status::Running,
                model: None,
                agent: None,
                usage: Usage::default(),
                error: None,
                created_at: Timestamp::now(),
                updated_at: Timestamp::now(),
            };
            pool.index.add_session(&session, Some(&pool.host_id))?;
            report.belongs_to(&session);
            session
        }
    };
    let (name, model) =
        (name.map(|name| stored.clean(&name)), choice.model.as_deref().map(|model| stored.clean(model)));
    let runtime = lease.reference();
    pool.index.begin_turn(
        &session.id,
        &runtime.runtime_id,
        name.as_ref(),
        model.as_ref(),
        &stored.clean(&choice.agent),
    )?;
    report.started(&session, &choice.agent, runtime);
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
