//! Starts an agent, and waits until it answers.

use std::{net::TcpListener, path::Path, sync::Arc};

use semver::Version;
use tempfile::TempPath;

use super::{Managed, Target, process::Process, tree::Tree};
use crate::{
    config::files,
    model::{Code, Error, Result},
    provider::{Agent, Child, Endpoint, Listen, Provider, Server, Start, Transport},
};

/// A runtime that answers.
#[derive(Clone)]
pub struct Live {
    pub agent: Arc<dyn Agent>,
    pub url: Option<String>,
    pub password: Option<String>,
    pub tree: Option<Tree>,
    /// Removed once the agent has read it, so that an agent started by a tool does not.
    pub small_catalog: Option<Arc<TempPath>>,
}

pub struct Plan<'a> {
    pub marker: &'a str,
    pub provider: &'static dyn Provider,
    pub version: &'a Version,
    pub target: &'a Target,
    pub managed: &'a Managed,
    /// This program, and an empty folder to run a server in: it loads config from its own directory.
    pub executable: &'a Path,
    pub directory: &'a Path,
    pub socket: &'a Path,
}

/// Leaves the process in `slot` from its start, so that a caller that gives up can still stop it.
pub async fn start(plan: Plan<'_>, slot: &mut Option<Process>) -> Result<Live> {
    match plan.provider.transport() {
        Transport::Server(server) => start_server(server, plan, slot).await,
        Transport::Child(child) => start_child(child, plan, slot).await,
    }
}

async fn start_child(child: &'static dyn Child, plan: Plan<'_>, slot: &mut Option<Process>) -> Result<Live> {
    let start = Start {
        binary: &plan.managed.binary,
        version: plan.version,
        env: &plan.target.env,
        workspace: &plan.target.workspace,
        intent: plan.managed.intent.as_ref(),
        new_session: &uuid::Uuid::new_v4().to_string(),
        is_guarded: plan.managed.interception.is_some(),
        executable: plan.executable,
        folder: plan.directory,
        socket: plan.socket,
    };
    let (process, pipe) = Process::spawn(&child.launch(start)?, &plan)?;
    let process = slot.insert(process);
    let error = match tokio::join!(child.connect(pipe, start), process.started(false)) {
        (Ok(agent), started) => {
            return Ok(Live {
                agent,
                url: None,
                password: None,
                tree: started.map(|(tree, _)| tree),
                small_catalog: None,
            });
        }
        (Err(error), _) => error,
    };
    let (name, id) = (plan.provider.name(), plan.provider.id());
    let message = match error.code {
        Code::RuntimeLost => {
            format!("{name} {} before it was ready. {}", process.stop().await, process.last_words().await)
        }
        Code::AgentFailed => error.message,
        _ => return Err(error),
    };
    let next = format!("Try it by hand, with `agentproxy provider exec {id}`.");
    Err(child.blame(start, &message).unwrap_or(Error::new(Code::RuntimeStartFailed, message, next)))
}

async fn start_server(server: &dyn Server, plan: Plan<'_>, slot: &mut Option<Process>) -> Result<Live> {
    let Plan { provider, managed, .. } = plan;
    let password = uuid::Uuid::new_v4().simple().to_string();
    let needs = managed.catalog_needs.as_ref().filter(|_| managed.only_for.is_some());
    let small_catalog = needs.and_then(|needs| server.small_catalog(plan.version, &plan.target.env, needs));
    // Without room for the file, the agent is only slower.
    let small_catalog = small_catalog.and_then(|text| files::temporary(plan.directory, text.as_bytes()).ok());
    let small_catalog = small_catalog.map(|file| Arc::new(file.into_temp_path()));
    let mut may_retry = managed.port == 0;
    loop {
        let port = free_port(managed)?;
        let launch = server.launch(
            plan.version,
            &plan.target.env,
            Listen {
                hostname: &managed.hostname,
                port,
                password: &password,
                small_catalog: small_catalog.as_deref().map(AsRef::as_ref),
                interception: managed.interception.as_ref(),
                folder: plan.directory,
            },
        )?;
        let _first_start = match &launch.creates {
            Some(file) => Some(files::lock(&managed.first_start_lock).await?).filter(|_| !file.exists()),
            None => None,
        };
        let process = slot.insert(Process::spawn(&launch, &plan)?.0);
        if let Some((tree, Some(url))) = process.started(true).await {
            let agent = server.connect(Endpoint { url: &url, env: &launch.env }, Some(plan.version)).await;
            let agent = agent.map_err(|error| match error.code {
                Code::ProviderTooOld => error,
                _ => Error { code: Code::RuntimeStartFailed, ..error },
            })?;
            return Ok(Live {
                agent,
                url: Some(url),
                password: Some(password),
                tree: Some(tree),
                small_catalog,
            });
        }
        let ending = process.ended().await;
        // Another program may have taken the port since it was found free.
        if std::mem::take(&mut may_retry) && TcpListener::bind((managed.hostname.as_str(), port)).is_err() {
            continue;
        }
        let said = process.last_words().await.replace(&password, crate::text::MASK);
        let message = format!("{} {ending} before it was ready. {said}", provider.name());
        return Err(match server.blames_config(&said) {
            true => Error::new(Code::ConfigInvalid, message, "Correct that file."),
            false => Error::new(
                Code::RuntimeStartFailed,
                message,
                format!("Try `{} serve` by hand.", managed.binary.display()),
            ),
        });
    }
}

fn free_port(managed: &Managed) -> Result<u16> {
    let Managed { hostname, port, .. } = managed;
    let bound = TcpListener::bind((hostname.trim_matches(['[', ']']), *port))
        .and_then(|listener| listener.local_addr());
    bound.map(|address| address.port()).map_err(|error| {
        let next = "Set `runtime.port` of the provider to 0 for any free port, or its `runtime.baseUrl` to use the server there.";
        Error::new(Code::RuntimeStartFailed, format!("Cannot listen on {hostname}:{port}: {error}"), next)
    })
}
