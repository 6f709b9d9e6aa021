//! `doctor`: will `run` work here, and if not, what to type.

use serde_json::json;
use tokio::task::spawn_blocking;

use super::{
    args::DoctorArgs,
    context::{Context, Host},
    format::{self, BAD, DIM, GOOD, WARN, paint},
};
use crate::{
    config::{
        self, Config, Variables,
        trust::{self, Risk, TrustStore},
    },
    host::types::AgentTask,
    model::{Code, Result},
    provider::{Capability, install},
    service::{
        Task,
        doctor::{self, CHECKS, Check, Verdict},
        inspect::{Defaults, Inspection},
        providers,
        target::Setup,
    },
    store::Hosts,
};

pub async fn run(context: &Context<'_>, args: &DoctorArgs) -> Result<u8> {
    let mut risk_count = 0;
    // It only reports, so it never asks.
    let mut require_trust = |risks: &[Risk]| {
        risk_count += risks.len();
        let untrusted = TrustStore::new(&context.env).untrusted(risks);
        if untrusted.is_empty() || context.global.trust { Ok(()) } else { Err(trust::refusal(&untrusted)) }
    };
    let config =
        config::resolve(&context.env, &context.flags, &mut require_trust).map(|resolved| resolved.config);
    let setup = config.as_ref().map_err(Clone::clone).and_then(|config| read(context, config));
    let is_read = setup.is_ok();
    let setup = setup.and_then(|setup| require_trust(setup.risks()).map(|()| setup));

    let mut checks =
        Vec::from_iter(is_read.then(|| Check::passed("config", "Ours and the agent's are valid.")));
    checks.push(match &setup {
        Ok(_) if risk_count == 0 => Check::passed("trust", "Nothing in this workspace needs trust."),
        Ok(_) => Check::passed("trust", "This workspace's config is trusted."),
        Err(error) => {
            Check::failed(if error.code == Code::ConfigUntrusted { "trust" } else { "config" }, error.clone())
        }
    });
    let (config, setup) = (config.as_ref().ok(), setup.ok());
    checks.push(doctor::git(&context.env, config.map(|config| config.workspace_path.as_path())));
    checks.push(doctor::ripgrep(&context.env, setup.as_ref()));
    if let Some(config) = config {
        checks.extend(with_config(context, config, setup.as_ref(), args).await);
    }
    report(context, checks)
}

fn read<'a>(context: &Context, config: &'a Config) -> Result<Setup<'a>> {
    let setup = Setup::read(
        config,
        &context.env,
        Variables::new(),
        config.turn.fallback_model.as_deref().as_slice(),
    )?;
    config.turn.max_cost.iter().try_for_each(|_| setup.provider.require(Capability::Cost))?;
    Ok(setup)
}

async fn with_config(
    context: &Context<'_>,
    config: &Config,
    setup: Option<&Setup<'_>>,
    args: &DoctorArgs,
) -> Vec<Check> {
    let (hosts_dir, fix) = (Hosts::beside(&config.storage.path).dir, args.fix);
    let leftovers = spawn_blocking(move || doctor::leftovers(&hosts_dir, fix));
    let index = context.index(config);
    // Before any host starts, since a host clears its predecessor's rows.
    let mut checks = Vec::from_iter(index.iter().map(|index| doctor::stale_rows(index, fix)));
    let agent = async {
        let Some(setup) = setup else { return Vec::new() };
        context.ui.mask(setup.secrets());
        let others = async { providers::list(context, config, index.clone()?).await };
        let (binary, inspection, others) =
            tokio::join!(binary(context, setup), inspect(context, config, setup, args.managed_smoke), others);
        let is_blocked = binary.verdict == Verdict::Failed || index.is_err();
        let mut checks = if is_blocked { Vec::new() } else { doctor::runtime(setup, inspection) };
        checks.push(binary);
        checks.extend(others.iter().map(|others| doctor::others(others, setup.provider.id())));
        checks
    };
    let verified = async {
        tokio::task::yield_now().await;
        Check::of(
            "index",
            index.clone().and_then(|index| index.verify()).map(|()| context.short_path(&config.storage.path)),
        )
    };
    let (agent, verified, leftovers) = tokio::join!(agent, verified, leftovers);
    checks.extend(agent.into_iter().chain([verified]).chain(leftovers));
    checks
}

async fn binary(context: &Context<'_>, setup: &Setup<'_>) -> Check {
    if setup.is_attached() {
        return Check::skipped("binary", "A run on an attached server needs none.", "");
    }
    let found = async {
        let (provider, binary) = (setup.provider, setup.binary(&context.env).await?);
        let version = install::version(provider, &binary, &setup.agent_env()).await?;
        provider.require_supported(&version)?;
        provider.require_readable_data(&version, &setup.agent_env())?;
        setup.require_guardable()?;
        Result::<_>::Ok(format!("{} {version} at {}", provider.name(), context.short_path(&binary)))
    };
    Check::of("binary", found.await)
}

async fn inspect(
    context: &Context<'_>,
    config: &Config,
    setup: &Setup<'_>,
    smoke: bool,
) -> Result<Option<Inspection>> {
    let mut target = setup.target(&context.env).await?;
    let host = match (setup.is_attached(), smoke) {
        (false, false) => context.launcher(config).running_shared().await?,
        _ => {
            target.keep_alive = Default::default();
            Some(context.host(config, Host::Private).await?)
        }
    };
    let Some(mut host) = host else { return Ok(None) };
    let turn = &config.turn;
    let defaults =
        Defaults { fallback_model: turn.fallback_model.clone(), has_cost_limit: turn.max_cost.is_some() };
    let inspection = host.call(AgentTask { target, task: Task::Inspect { start: smoke, defaults } }).await;
    host.close().await;
    inspection
}

fn report(context: &Context, mut found: Vec<Check>) -> Result<u8> {
    let cleaner = context.ui.cleaner();
    let checks = CHECKS.map(|id| {
        let check = found.iter().position(|check| check.id == id).map(|at| found.swap_remove(at));
        let check = check.unwrap_or_else(|| Check::skipped(id, "Waits for a check that failed.", ""));
        (id, check.verdict, check.finding.clean(&cleaner))
    });
    let failure =
        checks.iter().find(|(_, verdict, _)| *verdict == Verdict::Failed).map(|(.., failure)| failure);
    if context.ui.is_json() {
        let listed = checks.iter().map(|(id, status, finding)| {
            json!({ "id": id, "status": status, "message": finding.message, "next": Some(&finding.next).filter(|next| !next.is_empty()) })
        });
        let mut fields = json!({ "ok": failure.is_none(), "checks": listed.collect::<Vec<_>>() });
        failure.into_iter().for_each(|failure| fields["error"] = json!(failure));
        context.ui.result(&fields)?;
    } else {
        let lines = checks.iter().map(|(id, verdict, finding)| {
            let (style, mark) = match verdict {
                Verdict::Passed => (GOOD, "✓"),
                Verdict::Warning => (WARN, "!"),
                Verdict::Failed => (BAD, "✗"),
                Verdict::Skipped => (DIM, "-"),
            };
            let next = if finding.next.is_empty() {
                String::new()
            } else {
                format!("{:22}→ {}\n", "", finding.next)
            };
            format!(
                "{} {id:10}  {}\n{next}",
                paint(style, format!("{mark} {:7}", format::name_of(verdict))),
                finding.message
            )
        });
        let was_tried = checks.iter().any(|(id, verdict, _)| *id == "runtime" && *verdict == Verdict::Passed);
        let summary = match (failure, was_tried) {
            (Some(_), _) => paint(BAD, "`agentproxy run` will not work here yet."),
            (None, true) => paint(GOOD, "`agentproxy run` should work here."),
            (None, false) => "No check failed, but no runtime was tried.".into(),
        };
        context.ui.print(&format!("{}\n{summary}\n", lines.collect::<String>()))?;
    }
    Ok(failure.map_or(0, |failure| failure.code.exit()))
}
