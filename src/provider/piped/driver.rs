//! Runs prompts on a piped agent, whatever its dialect.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::OptionFuture;
use semver::Version;
use serde_json::Value;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep_until, timeout},
};

use super::{Ledger, Pipe, Piped, records::Stored};
use crate::{
    model::{Attachment, Code, Error, Prompt, Result},
    provider::{
        Agent, AgentInfo, Catalog, Conversation, Credentials, History, McpServer, ModelInfo, Open, Response,
        Start, TurnLink,
    },
};

/// The profiles that `--agent` takes wherever the agent can plan.
pub const DEFAULT: &str = "default";
pub const PLAN: &str = "plan";
/// The process ends with its turn, so there is no reason to wait long for it to confirm a stop.
const STOP_LIMIT: Duration = Duration::from_secs(3);
const CALL_LIMIT: Duration = Duration::from_secs(60);

/// One agent's messages, translated.
#[async_trait]
pub trait Dialect: Send {
    /// The version that the agent named, where it cannot be found out before.
    fn version(&self) -> Option<Version> {
        None
    }

    /// Unless `is_whole`, models that no turn needs listed may be left out.
    async fn catalog(&mut self, pipe: &mut Pipe, is_whole: bool) -> Result<Catalog>;

    async fn mcp_servers(&mut self, _pipe: &mut Pipe) -> Result<Vec<McpServer>> {
        Ok(Vec::new())
    }

    /// Readies the session for a prompt, and returns its id.
    async fn open(&mut self, pipe: &mut Pipe, request: Open<'_>) -> Result<String>;
    fn prompt(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, prompt: &Prompt);
    fn read(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: Value);
    fn respond(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, request: Value, response: Response);
    fn cancel(&mut self, pipe: &mut Pipe, ledger: &mut Ledger);
}

/// The first is the default.
pub fn profiles<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<AgentInfo> {
    let profile = |(name, at): (&str, u32)| AgentInfo {
        name: name.into(),
        model: None,
        primary: at == 0,
        denies: None,
    };
    names.into_iter().zip(0..).map(profile).collect()
}

/// A model that reads text and these other kinds of input.
pub fn any_model(id: &str, inputs: &[&str], credentials: Credentials) -> ModelInfo {
    let inputs = inputs.iter().map(|input| input.to_string()).collect();
    ModelInfo { id: id.into(), inputs, credentials, ..ModelInfo::default() }
}

pub enum Part<'a> {
    Text(String),
    File(&'a Attachment),
}

/// The prompt, then its attachments. A text file goes in as text, which every agent takes.
pub fn parts(prompt: &Prompt) -> impl Iterator<Item = Part<'_>> {
    let files = prompt.files.iter().map(|file| {
        let Some(Ok(text)) = file.mime.starts_with("text/").then(|| STANDARD.decode(&file.base64)) else {
            return Part::File(file);
        };
        Part::Text(format!("<file name={:?}>\n{}\n</file>", file.name, String::from_utf8_lossy(&text)))
    });
    [Part::Text(prompt.text.clone())].into_iter().chain(files)
}

struct Line {
    pipe: Pipe,
    dialect: Box<dyn Dialect>,
    started_tools: u32,
    /// It may still be working on a prompt that it was told to stop.
    is_unsettled: bool,
}

pub struct Running {
    history: Stored,
    version: Version,
    is_for_turn: bool,
    line: Arc<Mutex<Line>>,
}

impl Running {
    pub fn new(provider: &'static Piped, start: Start, pipe: Pipe, dialect: Box<dyn Dialect>) -> Self {
        Self {
            history: provider.history(start.env, start.workspace),
            version: dialect.version().unwrap_or(start.version.clone()),
            is_for_turn: start.intent.is_some(),
            line: Arc::new(Mutex::new(Line { pipe, dialect, started_tools: 0, is_unsettled: false })),
        }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CALL_LIMIT, call).await.map_err(|_| unresponsive())?
}

fn unresponsive() -> Error {
    Error::new(Code::RuntimeUnreachable, "The agent has stopped answering.", "Try again.")
}

#[async_trait]
impl Agent for Running {
    fn version(&self) -> &Version {
        &self.version
    }

    async fn catalog(&self, _workspace: &Path) -> Result<Catalog> {
        let Line { pipe, dialect, .. } = &mut *self.line.lock().await;
        dialect.catalog(pipe, !self.is_for_turn).await
    }

    /// Its events come on the pipe that has already answered.
    async fn check_events(&self, _workspace: &Path) -> Result<()> {
        Ok(())
    }

    async fn mcp_servers(&self, _workspace: &Path) -> Result<Vec<McpServer>> {
        let Line { pipe, dialect, .. } = &mut *self.line.lock().await;
        in_time(dialect.mcp_servers(pipe)).await
    }

    fn history(&self, _workspace: &Path) -> Box<dyn History> {
        Box::new(self.history.clone())
    }

    async fn open(&self, request: Open<'_>) -> Result<Box<dyn Conversation>> {
        let mut line = self.line.clone().lock_owned().await;
        let Line { pipe, dialect, is_unsettled: false, .. } = &mut *line else { return Err(unresponsive()) };
        let session = in_time(dialect.open(pipe, request)).await?;
        Ok(Box::new(Opened {
            provider: self.history.provider,
            workspace: request.workspace.into(),
            session,
            line,
        }))
    }
}

struct Opened {
    provider: &'static Piped,
    workspace: PathBuf,
    session: String,
    line: OwnedMutexGuard<Line>,
}

#[async_trait]
impl Conversation for Opened {
    fn session_id(&self) -> &str {
        &self.session
    }

    async fn run(mut self: Box<Self>, prompt: Prompt, mut link: TurnLink) -> Result<()> {
        if link.stop.is_cancelled() {
            return Ok(());
        }
        let Line { pipe, dialect, started_tools, is_unsettled } = &mut *self.line;
        let mut ledger = Ledger::new(self.provider, self.workspace, link.signals, *started_tools);
        *is_unsettled = true;
        pipe.forget_past();
        dialect.prompt(pipe, &mut ledger, &prompt);
        drop(prompt);
        let mut deadline = None;
        while !ledger.has_ended {
            if deadline.is_none() && (ledger.failure.is_some() || link.stop.is_cancelled()) {
                deadline = Some(Instant::now() + STOP_LIMIT);
                dialect.cancel(pipe, &mut ledger);
                continue;
            }
            if deadline.is_some() {
                for request in std::mem::take(&mut ledger.requests).into_values() {
                    dialect.respond(
                        pipe,
                        &mut ledger,
                        request,
                        Response::Skip("The turn was stopped.".into()),
                    );
                }
            }
            tokio::select! {
                biased;
                () = link.stop.cancelled(), if deadline.is_none() => {}
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => break,
                Some((id, response)) = link.responses.recv() => {
                    if let Some(request) = ledger.requests.remove(&id) {
                        dialect.respond(pipe, &mut ledger, request, response);
                    }
                }
                message = pipe.next() => match message {
                    Ok(message) => dialect.read(pipe, &mut ledger, message),
                    Err(error) => {
                        ledger.fail(error);
                        break;
                    }
                },
            }
        }
        *is_unsettled = !ledger.has_ended;
        let outcome;
        (outcome, *started_tools) = ledger.outcome();
        match outcome {
            Err(error) if error.code == Code::ModelUnknown && !*is_unsettled => {
                let models = in_time(dialect.catalog(pipe, true)).await.unwrap_or_default().models;
                let choices = Error::choices("", models.iter().map(|model| model.id.as_str()));
                Err(if models.is_empty() { error } else { Error { next: choices, ..error } })
            }
            other => other,
        }
    }
}
