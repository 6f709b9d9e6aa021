//! `runtime list`, `start` and `stop`.

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{
    args::LaunchArgs,
    context::{Context, Host},
    format,
};
use crate::{
    host::types::{AgentTask, StopRuntime},
    model::{Code, Error, Result, RuntimeMode, RuntimeRecord},
    provider::Capability,
    service::Task,
};

pub fn list(context: &Context) -> Result<()> {
    let runtimes = context.index(&context.index_config()?)?.runtimes()?;
    context.ui.report(json!({ "runtimes": runtimes }), || {
        if runtimes.is_empty() {
            return "No runtime is running. A run starts one when it needs it.".into();
        }
        let rows = runtimes.iter().map(|runtime| {
            vec![
                runtime.id.clone(),
                format!("{} {}", runtime.provider_id, runtime.version),
                format::name_of(runtime.mode) + if runtime.pinned { ", pinned" } else { "" },
                runtime.running_turns.to_string(),
                format::age(runtime.started_at),
                runtime.pid.map_or("-".into(), |pid| pid.to_string()),
                runtime.url.clone(),
            ]
        });
        format::table(&["ID", "PROVIDER", "MODE", "TURNS", "STARTED", "PID", "URL"], rows)
    })
}

pub async fn start(context: &Context<'_>, launch: &LaunchArgs) -> Result<()> {
    let config = context.config()?;
    let setup = context.setup(&config, launch, &[])?;
    setup.provider.require(Capability::Warm)?;
    let target = context.target(&setup, launch).await?;
    let runtime: RuntimeRecord =
        context.host(&config, Host::Shared).await?.call(AgentTask { target, task: Task::Pin }).await?;
    context.ui.report(json!({ "runtime": runtime }), || {
        let RuntimeRecord { id, provider_id, version, url, .. } = &runtime;
        format!("{provider_id} {version} is ready at {url}.\nStop it with `agentproxy runtime stop {id}`.")
    })
}

/// Stops the runtime that `prefix` names, or all.
pub async fn stop(context: &Context<'_>, prefix: Option<&str>) -> Result<()> {
    let config = context.index_config()?;
    let mut runtimes = context.index(&config)?.runtimes()?;
    if let Some(prefix) = prefix {
        let start = format!("rt_{}", prefix.trim_start_matches("rt_"));
        runtimes.retain(|runtime| runtime.id.starts_with(&start));
        if runtimes.len() != 1 {
            let (code, count) = if runtimes.is_empty() {
                (Code::RuntimeNotFound, "No")
            } else {
                (Code::Usage, "More than one")
            };
            return Err(Error::new(
                code,
                format!("{count} runtime's id starts with `{prefix}`."),
                "See `agentproxy runtime list`.",
            ));
        }
    }
    let launcher = &context.launcher(&config);
    // Asking every host also reaches a runtime that is still starting, and so has no row yet.
    let hosts = match prefix {
        Some(_) => runtimes.iter().map(|runtime| runtime.host_id.clone()).collect(),
        None => context.index(&config)?.hosts.live(),
    };
    let id = prefix.and(runtimes.first()).map(|runtime| &runtime.id);
    let stops = hosts.iter().map(|host| async move {
        match launcher.connect(host).await? {
            Some(mut client) => client.call::<Value>(StopRuntime { id: id.cloned() }).await.map(drop),
            None => Ok(()),
        }
    });
    try_join_all(stops).await?;
    context.ui.report(json!({ "runtimes": runtimes }), || {
        let lines = runtimes.iter().map(|runtime| match runtime.mode {
            RuntimeMode::Managed => format!("Stopped {}.", runtime.id),
            RuntimeMode::Attached => {
                format!("Let go of {}. The server at {} still runs.", runtime.id, runtime.url)
            }
        });
        lines.reduce(|all, line| all + "\n" + &line).unwrap_or("No runtime was running.".into())
    })
}
