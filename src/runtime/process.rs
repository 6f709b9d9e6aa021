//! An agent's process under its supervisor, and what it prints.

use std::{process::Stdio, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{
    io::AsyncRead,
    process::{Child, Command},
    sync::watch,
};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    task::AbortOnDropHandle,
};

use super::{
    launch::Plan,
    supervisor,
    tree::{MARKER, Tree},
};
use crate::{
    model::{Code, Error, Result},
    provider::{Launch, Pipe, Server, Transport},
};

const TAIL_LINES: usize = 8;

#[derive(Clone, Default)]
struct Output {
    url: Option<String>,
    pid: Option<u32>,
    tail: Vec<String>,
}

pub struct Process {
    supervisor: Child,
    /// The task that holds the supervisor's stdin, whose end stops the agent.
    lifeline: Option<AbortOnDropHandle<()>>,
    output: watch::Receiver<Output>,
    marker: String,
}

impl Process {
    /// The pipe has the agent's stdout, unless that is a server's.
    pub fn spawn(launch: &Launch, plan: &Plan) -> Result<(Self, Pipe)> {
        let (server, directory) = match plan.provider.transport() {
            Transport::Server(server) => (Some(server), plan.directory),
            Transport::Child(_) => (None, &*plan.target.workspace),
        };
        let mut command = Command::new(plan.executable);
        command.args([supervisor::COMMAND, &plan.managed.umask.to_string(), "--"]);
        command.arg(launch.program.as_ref().unwrap_or(&plan.managed.binary));
        command.args(&plan.managed.args).args(&launch.args).env_clear().envs(&launch.env);
        command
            .env(MARKER, plan.marker)
            .envs(server.is_none().then_some(("PWD", directory)))
            .current_dir(directory);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut supervisor = spawned.map_err(|error| {
            let message = format!("Cannot start {}: {error}", plan.executable.display());
            Error::new(Code::RuntimeStartFailed, message, "Try again.")
        })?;
        let (sender, output) = watch::channel(Output::default());
        let mut lines = stream::select(
            lines(supervisor.stdout.take_if(|_| server.is_some())),
            lines(supervisor.stderr.take()),
        );
        tokio::spawn(async move {
            while let Some(line) = lines.next().await {
                sender.send_modify(|output| output.note(line, server));
            }
        });
        let (pipe, lifeline) = Pipe::new(supervisor.stdin.take(), supervisor.stdout.take());
        Ok((Self { lifeline: Some(lifeline), supervisor, output, marker: plan.marker.into() }, pipe))
    }

    /// Waits until the agent has started and, with `wants_url`, has said where it listens. `None` if it ends first.
    pub async fn started(&mut self, wants_url: bool) -> Option<(Tree, Option<String>)> {
        let (mut output, supervisor) = (self.output.clone(), self.supervisor.id());
        let is_ready = |output: &Output| output.pid.is_some() && (output.url.is_some() || !wants_url);
        let Output { url, pid, .. } = tokio::select! {
            biased;
            Ok(output) = async { output.wait_for(is_ready).await.map(|output| output.clone()) } => output,
            _ = self.supervisor.wait() => return None,
        };
        Some((Tree { marker: self.marker.clone(), supervisor, agent: pid }, url))
    }

    /// Waits until the agent and its tools are gone, and says how it ended.
    pub async fn ended(&mut self) -> String {
        match self.supervisor.wait().await.ok().and_then(|status| status.code()) {
            Some(code @ 129..) => format!("was ended by signal {}", code - 128),
            Some(code) => format!("exited with code {code}"),
            None => {
                let tree = Tree { marker: self.marker.clone(), supervisor: None, agent: None };
                let _ = tokio::task::spawn_blocking(move || tree.end()).await;
                "lost its supervisor".into()
            }
        }
    }

    pub async fn stop(&mut self) -> String {
        self.lifeline = None;
        self.ended().await
    }

    pub async fn last_words(&mut self) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(500), self.output.wait_for(|_| false)).await;
        self.output.borrow().tail.join(" ")
    }
}

impl Output {
    fn note(&mut self, line: String, server: Option<&dyn Server>) {
        if let Some(pid) = line.strip_prefix(supervisor::PID_LINE) {
            self.pid = self.pid.or(pid.parse().ok());
        } else if self.url.is_none() && !line.trim().is_empty() && !line.trim().starts_with("at ") {
            self.url = server.and_then(|server| server.ready_url(&line));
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
