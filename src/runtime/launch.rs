//! Starts an agent's server under a supervisor, and waits until it answers.

use std::{net::TcpListener, path::Path, process::Stdio, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use semver::Version;
use tempfile::{NamedTempFile, TempPath};
use tokio::{
    io::AsyncRead,
    process::{Child, ChildStdin, Command},
    sync::watch,
};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::{
    Managed, Target, supervisor,
    tree::{MARKER, Tree},
};
use crate::{
    config::files,
    model::{Code, Error, Result},
    provider::{Agent, Endpoint, Listen, Provider},
};

const TAIL_LINES: usize = 8;

/// A runtime that answers.
#[derive(Clone)]
pub struct Live {
    pub agent: Arc<dyn Agent>,
    pub url: String,
    pub password: Option<String>,
    pub tree: Option<Tree>,
    /// Removed once the agent has read it, so that an agent started by a tool does not.
    pub empty_catalog: Option<Arc<TempPath>>,
}

#[derive(Clone, Default)]
struct Output {
    url: Option<String>,
    pid: Option<u32>,
    tail: Vec<String>,
}

pub struct Process {
    supervisor: Child,
    lifeline: Option<ChildStdin>,
    output: watch::Receiver<Output>,
    marker: String,
}

pub struct Plan<'a> {
    pub marker: &'a str,
    pub provider: &'static dyn Provider,
    pub version: &'a Version,
    pub target: &'a Target,
    pub managed: &'a Managed,
    /// This program, and an empty folder to run in: the agent loads config from its own directory.
    pub executable: &'a Path,
    pub directory: &'a Path,
}

/// Leaves the process in `slot` from its start, so that a caller that gives up can still stop it.
pub async fn start(plan: Plan<'_>, slot: &mut Option<Process>) -> Result<Live> {
    let Plan { provider, managed, .. } = plan;
    let password = uuid::Uuid::new_v4().simple().to_string();
    let empty_catalog = managed.skips_catalog.then(|| NamedTempFile::new_in(plan.directory)).transpose()?;
    let empty_catalog = empty_catalog.map(|file| Arc::new(file.into_temp_path()));
    empty_catalog.iter().try_for_each(|file| fs_err::write(&**file, "{}"))?;
    let mut may_retry = managed.port == 0;
    loop {
        let port = free_port(managed)?;
        let launch = provider.launch(
            plan.version,
            &plan.target.env,
            Listen {
                hostname: &managed.hostname,
                port,
                password: &password,
                empty_catalog: empty_catalog.as_deref().map(AsRef::as_ref),
                interception: managed.interception.as_ref(),
                folder: plan.directory,
            },
        )?;
        let _first_start = match &launch.creates {
            Some(file) => Some(files::lock(&managed.first_start_lock).await?).filter(|_| !file.exists()),
            None => None,
        };
        let mut command = Command::new(plan.executable);
        command
            .args([supervisor::COMMAND, &managed.umask.to_string(), "--"])
            .arg(&managed.binary)
            .args(&launch.args);
        command.env_clear().envs(&launch.env).env(MARKER, plan.marker).current_dir(plan.directory);
        let process = slot.insert(Process::spawn(command, &plan)?);
        let (mut output, supervisor) = (process.output.clone(), process.supervisor.id());
        let ready = async {
            output.wait_for(|output| output.url.is_some() && output.pid.is_some()).await.map(|it| it.clone())
        };
        let ending = tokio::select! {
            Ok(Output { url: Some(url), pid, .. }) = ready => {
                let agent = provider.connect(Endpoint { url: &url, env: &launch.env }, Some(plan.version)).await;
                let agent = agent.map_err(|error| match error.code {
                    Code::ProviderTooOld => error,
                    _ => Error { code: Code::RuntimeStartFailed, ..error },
                })?;
                let tree = Tree { marker: plan.marker.into(), supervisor, agent: pid };
                return Ok(Live { agent, url, password: Some(password), tree: Some(tree), empty_catalog });
            }
            ending = process.ended() => ending,
        };
        // Another program may have taken the port since it was found free.
        if std::mem::take(&mut may_retry) && TcpListener::bind((managed.hostname.as_str(), port)).is_err() {
            continue;
        }
        let said = process.last_words().await.replace(&password, crate::text::MASK);
        let message = format!("{} {ending} before it was ready. {said}", provider.name());
        return Err(match provider.blames_config(&said) {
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

impl Process {
    fn spawn(mut command: Command, plan: &Plan) -> Result<Self> {
        let mut supervisor =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(
                |error| {
                    Error::new(
                        Code::RuntimeStartFailed,
                        format!("Cannot start {}: {error}", plan.executable.display()),
                        "Try again.",
                    )
                },
            )?;
        let (sender, output) = watch::channel(Output::default());
        let mut lines = stream::select(lines(supervisor.stdout.take()), lines(supervisor.stderr.take()));
        let provider = plan.provider;
        tokio::spawn(async move {
            while let Some(line) = lines.next().await {
                sender.send_modify(|output| output.note(line, provider));
            }
        });
        Ok(Self { lifeline: supervisor.stdin.take(), supervisor, output, marker: plan.marker.into() })
    }

    /// Waits until the agent and its tools are gone, and says how it ended.
    pub async fn ended(&mut self) -> String {
        match self.supervisor.wait().await.ok().and_then(|status| status.code()) {
            Some(code @ 129..) => format!("was ended by signal {}", code - 128),
            Some(code) => format!("exited with code {code}"),
            None => {
                let tree = Tree { marker: self.marker.clone(), supervisor: None, agent: None };
                let _ = tokio::task::spawn_blocking(move || tree.end_strays(|_| false)).await;
                "lost its supervisor".into()
            }
        }
    }

    pub async fn stop(mut self) {
        self.lifeline = None;
        self.ended().await;
    }

    async fn last_words(&mut self) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(500), self.output.wait_for(|_| false)).await;
        self.output.borrow().tail.join(" ")
    }
}

impl Output {
    fn note(&mut self, line: String, provider: &dyn Provider) {
        if let Some(pid) = line.strip_prefix(supervisor::PID_LINE) {
            self.pid = self.pid.or(pid.parse().ok());
        } else if self.url.is_none() && !line.trim().is_empty() && !line.trim().starts_with("at ") {
            self.url = provider.ready_url(&line);
            self.tail.push(line);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
        }
    }
}

/// Reads on past an overlong line, since a full pipe would block the agent.
fn lines(pipe: Option<impl AsyncRead + Send + 'static>) -> stream::BoxStream<'static, String> {
    let splitter = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), 64 << 10);
    let frames = pipe.map(|pipe| Box::pin(FramedRead::new(pipe, splitter)));
    let lines = stream::unfold(frames, |frames| async {
        let mut frames = frames?;
        let line = match frames.next().await? {
            Ok(line) => String::from_utf8_lossy(&line).into_owned(),
            // The stream pauses once after an error.
            Err(_) => frames.next().await.map(|_| String::new()).unwrap_or_default(),
        };
        Some((line, Some(frames)))
    });
    lines.boxed()
}
