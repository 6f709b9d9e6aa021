//! The one turn function. Every way to send a prompt, to any agent, comes through here.

mod approvals;
mod budget;
mod changes;
pub mod choice;
mod desk;
mod report;
mod rounds;
mod schema;
mod subject;
mod watchdog;

use std::{sync::atomic::AtomicBool, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{budget::Budget, report::Report, rounds::Rounds};
pub use self::{
    changes::Changes,
    desk::Desk,
    report::answer_digest,
    schema::{Schema, parse_output},
};
use crate::{
    model::{Asking, Code, Error, Event, Limits, Policy, Prompt, Result, Session, Status, Stop, TurnResult},
    provider::{self, Capability, Open, Signal},
    runtime::{Lease, Target},
    service::{
        Services,
        git::snapshot::Snapshot,
        past_secrets::{self, Forgotten},
        sessions,
    },
    text::Cleaner,
};

/// The masking that a turn with `logging.redact` off leaves out. Those who join it may still want it.
pub type Unapplied = watch::Sender<Option<Cleaner>>;

pub struct TurnRequest {
    pub turn_id: String,
    /// Of the order that it was made from.
    pub digest: String,
    pub target: Target,
    /// The `apx_` id of the session to resume.
    pub session_id: Option<String>,
    pub prompt: Prompt,
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub agent: Option<String>,
    pub name: Option<String>,
    pub limits: Limits,
    /// Requests the stop when the time is up.
    pub timer: Option<AbortOnDropHandle<()>>,
    pub asking: Asking,
    pub policy: Policy,
    pub schema: Option<Schema>,
    pub changes: Option<Changes>,
    pub unapplied: Unapplied,
}

/// What the parts of a running turn share.
struct Turn<'a> {
    services: &'a Services,
    target: &'a Target,
    lease: &'a Lease,
    stop: &'a Stop,
    session_id: &'a str,
    limits: Limits,
    asking: Asking,
    policy: Policy,
    /// The agent will put a plan forward, and none is approved yet.
    is_planning: AtomicBool,
}

/// What a turn holds until its end, however it ends.
#[derive(Default)]
struct Held {
    lease: Option<Lease>,
    /// The session as it was before this turn.
    session: Option<Session>,
    changes: Option<Changes>,
    before: Option<Snapshot>,
}

/// Always ends, and always with a result that agrees with the index.
pub async fn run(
    services: &Services,
    request: TurnRequest,
    stop: &Stop,
    emit: impl Fn(Event) + Send + Sync,
) -> TurnResult {
    let index = &services.pool.index;
    let mut report = Report::new(index, &request, &emit);
    let mut held = Held::default();
    let mut outcome = attempt(services, request, stop, &mut report, &mut held).await;
    let failure = outcome.as_ref().err().map(|error| error.code);
    if let Some(lease) = &held.lease {
        let strays = lease.end_strays(failure.is_some()).await;
        if strays > 0 {
            report.notice(&format!("Processes that the turn left running were stopped: {strays}."));
        }
        if matches!(failure, Some(Code::RuntimeUnreachable | Code::RuntimeLost)) {
            lease.retire();
        }
    }
    if let Some(changes) = &held.changes
        && let Err(error) = changes.after(held.before, &mut report).await
    {
        match outcome {
            Ok(()) => outcome = Err(error),
            Err(_) => report.notice(&error.message),
        }
    }
    // Nothing was sent, so the session keeps the outcome of its last real turn.
    if let Some(session) = held.session.filter(|_| !report.has_started()) {
        let status = if failure == Some(Code::SessionNotFound) { Status::Lost } else { session.status };
        let _ = index.release_session(&Session { status, ..session });
    }
    let result = report.finish(outcome);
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
    let pool = &services.pool;
    let TurnRequest {
        target,
        session_id,
        prompt,
        model,
        fallback_model,
        agent,
        name,
        limits,
        timer: _timer,
        asking,
        policy,
        schema,
        changes,
        ..
    } = request;
    held.changes = changes;
    held.session = session_id.map(|id| pool.index.claim_session(&id, &pool.host_id)).transpose()?;
    let earlier = held.session.clone();
    let snapshot = async |is_due: fn(&Changes) -> bool| match held.changes.as_ref().filter(|it| is_due(it)) {
        Some(changes) => stop.unless(changes.before(&target.workspace, &pool.index.hosts.dir)).await,
        None => Ok(None),
    };
    let is_cold = !pool.has_ready(&target);
    let meanwhile = async {
        if is_cold {
            // The agent is started first, since nothing else takes as long.
            tokio::task::yield_now().await;
            let index = pool.index.clone();
            tokio::task::spawn_blocking(move || {
                index.prepare();
                Cleaner::prepare();
            });
        }
        snapshot(|it| it.lists_files).await
    };
    let (lease, early) = tokio::join!(stop.unless(pool.acquire(&target)), meanwhile);
    let lease = &*held.lease.insert(lease?);
    report.runs_on(lease.reference());

    let mut past_secrets = Vec::new();
    if let Some(session) = &earlier {
        let history = lease.agent().history(&target.workspace);
        stop.unless(sessions::require_private(&*history, session)).await?;
        let forgotten = Forgotten::of(&pool.index, session, &target)?;
        past_secrets = stop.unless(forgotten.in_history(&*history, session).map(Ok)).await?;
    }
    let wanted = choice::Wanted {
        model,
        fallback_model,
        has_cost_limit: limits.cost.is_some(),
        agent,
        earlier: earlier.as_ref(),
        files: &prompt.files,
        denies: &target.denies,
    };
    let (choice, catalog) = stop.unless(lease.closing().unless(choice::choose(lease, &wanted))).await?;
    report.also_mask(lease.cleaner(&target, &catalog, &past_secrets));
    let budget = Budget::new(limits, &catalog);
    // An agent that takes snapshots of its own writes files when it loads the workspace.
    held.before = early?.or(snapshot(|it| !it.lists_files).await?);
    let stored = report.stored.clone();
    let title = stored.line(
        prompt.text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default(),
        Session::TITLE_CHARS,
    );
    let open = Open {
        workspace: &target.workspace,
        existing: earlier.as_ref().map(|session| session.provider_session_id.as_str()),
        title: &title,
        model: choice.model.as_deref(),
        agent: &choice.agent,
        is_guarded: policy.guard,
        is_managed: target.server().is_none(),
        has_cost_limit: limits.cost.is_some(),
    };
    let conversation = stop.unless(lease.closing().unless(lease.agent().open(open))).await;
    let conversation = conversation.map_err(|error| {
        earlier.iter().fold(error, |error, session| sessions::elsewhere(error, session, &target))
    })?;

    let before = match &earlier {
        // Read again, since it can be renamed or shared while its runtime starts.
        Some(session) => Session { status: session.status, ..pool.index.session(&session.id)? },
        None => {
            let isolation = held.changes.as_ref().and_then(|changes| changes.isolation.as_ref());
            Session {
                title: title.clone(),
                workspace_path: isolation.map_or(&target.workspace, |isolation| &isolation.checkout).clone(),
                worktree: isolation.map(|isolation| isolation.worktree.clone()),
                ..target.new_session(conversation.session_id())
            }
        }
    };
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
    past_secrets::remember(&pool.index, &session.id, &target)?;
    // Saved before the prompt, so that no work is ever done in a session that cannot be found again.
    report.start(&session, &choice.agent, lease.reference())?;
    choice.model_id().into_iter().for_each(|model| report.signal(Signal::Model(model.into())));
    let can_plan = provider::of(&target.provider_id).require(Capability::Plans).is_ok();
    let is_planning = (can_plan && choice.agent == provider::PLAN).into();
    let turn = Turn {
        services,
        target: &target,
        lease,
        stop,
        session_id: &session.id,
        limits,
        asking,
        policy,
        is_planning,
    };
    Rounds { turn, open, fallback: choice.fallback.as_deref(), schema, budget }
        .run(conversation, prompt, report)
        .await
}
