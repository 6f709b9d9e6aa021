//! From a client's order and config to what the turn function gets. All that can be refused early is refused here.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Audience, Order, journal::Journal, notify::Notifier};
use crate::{
    config::{Config, files, keys::is_loopback},
    model::{Asking, Code, Error, Event, Limits, OnAsk, Prompt, Result, Session, Stop, new_id},
    provider::{self, Capability, Intent},
    runtime::{Source, Target},
    service::{
        Services,
        caller::Caller,
        git::{Git, worktree::Isolation},
        sessions::workspace_gone,
        target::Setup,
        turn::{Changes, Schema, TurnRequest, timed_out},
    },
};

pub async fn resolve(
    services: &Services,
    caller: &Caller,
    mut order: Order,
    journal: &Journal,
) -> Result<(TurnRequest, Option<Notifier>)> {
    let began = Instant::now();
    let caller = &caller.with(order.provider.take(), order.workspace.take());
    let (session, config) = match &order.session_id {
        None => (None, caller.config()?),
        Some(reference) => {
            let here = caller.index_config()?;
            let session = services.pool.index.find_session(reference, &here.workspace_path)?;
            // A worktree is entered further down, since it may have to be made again.
            let workspace_path =
                session.workspace_path.canonicalize().map_err(|_| workspace_gone(&session))?;
            let config = Config { workspace_path, ..caller.config_of(&session, here)? };
            (Some(session), config)
        }
    };
    let (session, timer) = (session.as_ref(), timer(&order, &config, began, journal.stop.clone()));
    let fallback_model = order.fallback_model.take().or(config.turn.fallback_model.clone());
    let model = order.model.as_deref().or(session.and_then(|session| session.model.as_deref()));
    let models = [model, fallback_model.as_deref()].map(Option::unwrap_or_default);
    let setup = caller.setup(&config, order.env.clone(), &models)?;
    require_support(&setup, &order)?;
    let schema = order.schema.take().map(|document| Schema { document, repairs: config.turn.schema_repairs });
    schema.iter().try_for_each(|schema| schema.validator().map(drop))?;
    if order.install {
        let progress =
            |message: &str| journal.add(&Event::Notice { message: caller.cleaner().line(message, 200) });
        journal.stop.unless(setup.install_if_needed(&caller.env, progress)).await?;
    }
    let mut target = journal.stop.unless(setup.target(&caller.env)).await?;
    let mut changes = changes(caller, &order, session, &target)?;

    let earlier = session.and_then(|it| it.worktree.as_ref());
    if let Some(changes) = changes.as_mut().filter(|_| order.worktree || earlier.is_some()) {
        let isolation =
            Isolation::prepare(&changes.git, &caller.env, &config.workspace_path, earlier, &journal.stop)
                .await?;
        let entered = target_in(caller, &isolation, &setup, &order, &models).await;
        if entered.is_err() && isolation.is_new {
            let _ = isolation.remove(&changes.git).await;
        }
        target = entered?;
        changes.isolation = Some(isolation);
    }
    if let Source::Managed(managed) = &mut target.source {
        let (model, agent) = (order.model.as_deref(), order.agent.as_deref());
        managed.intent = Some(Intent {
            session: session.map(|session| session.provider_session_id.clone()),
            model: model.or(session.and_then(|session| session.model.as_deref())).map(String::from),
            agent: agent.or(session.and_then(|session| session.agent.as_deref())).map(String::from),
        });
        if order.fresh || services.is_private {
            (managed.only_for, target.keep_alive) = (Some(new_id("turn")), Duration::ZERO);
        }
    }
    let notifier =
        config.notify.command.clone().map(|command| Notifier::new(command, caller, &target, &config));
    let (limits, asking) = (limits(&order, &config), asking(&order, &config));
    let Order { turn_id, prompt, files, model, agent, name, .. } = order;
    let request = TurnRequest {
        turn_id,
        digest: journal.request_digest.clone(),
        target,
        session_id: session.map(|session| session.id.clone()),
        prompt: Prompt { text: prompt, files },
        model,
        fallback_model,
        agent,
        name,
        limits,
        timer,
        asking,
        policy: config.policy.clone(),
        schema,
        changes,
        unapplied: journal.unapplied.clone(),
    };
    Ok((request, notifier))
}

fn require_support(setup: &Setup, order: &Order) -> Result<()> {
    let needs = [
        (order.session_id.is_some(), Capability::Resume),
        (order.agent.is_some(), Capability::Agents),
        (!order.files.is_empty(), Capability::Attachments),
        (limits(order, setup.config).cost.is_some(), Capability::Cost),
    ];
    let mut used = needs.into_iter().filter(|(is_used, _)| *is_used);
    used.try_for_each(|(_, capability)| setup.provider.require(capability))?;
    setup.require_guardable()?;
    match order.fresh && setup.is_attached() {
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

fn timer(order: &Order, config: &Config, began: Instant, stop: Stop) -> Option<AbortOnDropHandle<()>> {
    let limit = limit(order.timeout().unwrap_or(config.turn.timeout))?;
    let left = limit.saturating_sub(Duration::from_millis(order.elapsed_ms)).saturating_sub(began.elapsed());
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(left).await;
        stop.request(timed_out(limit));
    })))
}

fn limits(order: &Order, config: &Config) -> Limits {
    Limits {
        retry_budget: config.turn.retry_budget,
        silence: limit(config.turn.silence_limit),
        cost: order.max_cost.or(config.turn.max_cost),
        steps: order.max_steps.or(config.turn.max_steps),
    }
}

fn asking(order: &Order, config: &Config) -> Asking {
    let on_ask = match (order.on_ask.or(config.approvals.on_ask).unwrap_or(OnAsk::Prompt), order.audience) {
        (OnAsk::Prompt, Audience::Reachable) => OnAsk::Wait,
        (OnAsk::Prompt, Audience::Nobody) => OnAsk::Deny,
        (on_ask, _) => on_ask,
    };
    let is_waited_for = on_ask == OnAsk::Wait;
    // The person at a prompt can close the laptop, and the turn is meant to outlive that.
    let is_patient = is_waited_for || !order.stop_on_disconnect;
    Asking {
        approves: on_ask == OnAsk::Allow,
        attended: is_waited_for || (order.audience == Audience::Present && on_ask != OnAsk::Deny),
        patience: limit(if is_patient { config.approvals.wait_timeout } else { config.approvals.timeout }),
    }
}

/// `None` if the turn needs no git. Its worktree is not made yet.
fn changes(
    caller: &Caller,
    order: &Order,
    session: Option<&Session>,
    target: &Target,
) -> Result<Option<Changes>> {
    if order.worktree && session.is_some_and(|session| session.worktree.is_none()) {
        let message = "--worktree cannot move a session that has been working in the checkout.";
        return Err(Error::new(Code::Unsupported, message, "Leave it out, or start a new run."));
    }
    // An agent that keeps no record of what its commands changed.
    let lists_files = !provider::of(&target.provider_id).can(Capability::Diff);
    let flag = match &order.patch {
        _ if order.worktree || session.is_some_and(|session| session.worktree.is_some()) => "--worktree",
        Some(_) => "--patch",
        None if lists_files => {
            let git = Git::find(&caller.env, &target.workspace, "").ok();
            return Ok(git.map(|git| Changes { git, patch: None, isolation: None, lists_files }));
        }
        None => return Ok(None),
    };
    let server = target.server().and_then(|url| url::Url::parse(url).ok());
    if server.is_some_and(|url| !is_loopback(url.host_str().unwrap_or_default())) {
        let message =
            format!("{flag} needs the agent's files, and the attached server is on another machine.");
        return Err(Error::new(Code::Unsupported, message, "Run agentproxy there."));
    }
    let patch = order.patch.as_ref().map(|path| patch_path(caller, path)).transpose()?;
    Ok(Some(Changes {
        git: Git::find(&caller.env, &target.workspace, flag)?,
        patch,
        isolation: None,
        lists_files,
    }))
}

fn patch_path(caller: &Caller, given: &Path) -> Result<PathBuf> {
    let path = caller.env.absolute(given, &caller.env.cwd);
    let is_stream = given == Path::new("-")
        || path.parent().is_some_and(|folder| folder == "/dev" || folder == "/dev/fd");
    let problem = match path.parent().map(tempfile::tempfile_in) {
        _ if is_stream || path.metadata().is_ok_and(|file| !file.is_file()) => {
            "it is not a regular file".into()
        }
        _ if is_other_file(&path) => "it holds something that is no patch, which would be lost".into(),
        Some(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => {
            "its folder does not exist".into()
        }
        Some(Err(error)) => error.kind().to_string(),
        _ => {
            return Ok(fs_err::canonicalize(path.parent().unwrap_or(&path))?
                .join(path.file_name().unwrap_or_default()));
        }
    };
    let message = format!("Cannot write the patch to {}: {problem}.", given.display());
    Err(Error::new(Code::Usage, message, "Give --patch a new file in an existing folder."))
}

fn is_other_file(path: &Path) -> bool {
    const PATCH_START: &[u8] = b"diff --git ";
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(PATCH_START.len() as u64).read_to_end(&mut start));
    !start.is_empty() && start != PATCH_START
}

/// The agent for a worktree, whose config is the last commit's and can differ from the checkout's.
async fn target_in(
    caller: &Caller,
    isolation: &Isolation,
    checkout: &Setup<'_>,
    order: &Order,
    models: &[&str],
) -> Result<Target> {
    let config = Config { workspace_path: isolation.worktree.workspace.clone(), ..checkout.config.clone() };
    let setup = caller.setup(&config, order.env.clone(), models)?;
    setup.require_guardable()?;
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
    setup.target(&caller.env).await
}
