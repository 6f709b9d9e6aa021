use std::{ops::AddAssign, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Denial, Event, Failure, RuntimeRef, Status, Worktree};
use crate::text::{Clean, Cleaner};

/// The limit for a prompt and its attachments together.
pub const MAX_PROMPT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Prompt {
    pub text: String,
    pub files: Vec<Attachment>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub name: String,
    pub mime: String,
    pub base64: String,
}

impl Attachment {
    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime, self.base64)
    }
}

/// `None` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub retry_budget: Duration,
    pub silence: Option<Duration>,
    /// In US dollars.
    pub cost: Option<f64>,
    /// Model calls.
    pub steps: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub cost_usd: f64,
}

impl Usage {
    pub fn exceeds(&self, other: &Self) -> bool {
        self.input_tokens.saturating_add(self.output_tokens)
            > other.input_tokens.saturating_add(other.output_tokens)
    }

    pub fn without(self, part: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(part.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(part.output_tokens),
            reasoning_tokens: self.reasoning_tokens.saturating_sub(part.reasoning_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(part.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(part.cache_write_tokens),
            cost_usd: rounded(self.cost_usd - part.cost_usd).max(0.0),
        }
    }

    /// `None` where the agent knows no price.
    pub fn cost(&self) -> Option<String> {
        (self.cost_usd > 0.0).then(|| dollars(self.cost_usd))
    }

    pub fn tokens(&self) -> String {
        let count = indicatif::HumanCount;
        let cached = self.cache_read_tokens.saturating_add(self.cache_write_tokens);
        let cached = if cached > 0 { format!(" (+{} cached)", count(cached)) } else { String::new() };
        format!(
            "{} in{cached}, {} out",
            count(self.input_tokens),
            count(self.output_tokens.saturating_add(self.reasoning_tokens))
        )
    }
}

/// So that three steps of 0.0045 read 0.0135.
fn rounded(amount: f64) -> f64 {
    (amount * 1e9).round() / 1e9
}

pub fn dollars(amount: f64) -> String {
    if amount < 1.0 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(more.reasoning_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.cost_usd = rounded(self.cost_usd + more.cost_usd);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Deleted,
    #[default]
    #[serde(other)]
    Modified,
}

// `Path` is a plain string as a provider reports it, and `Clean` from the border on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange<Path = Clean> {
    pub path: Path,
    pub change: Change,
    pub additions: u64,
    pub deletions: u64,
}

impl<T> FileChange<T> {
    /// Adds a later change of the same file.
    pub fn add(&mut self, later: &Self) {
        self.additions = self.additions.saturating_add(later.additions);
        self.deletions = self.deletions.saturating_add(later.deletions);
        if later.change == Change::Deleted {
            self.change = later.change;
        }
    }
}

impl FileChange<String> {
    pub fn clean(self, cleaner: &Cleaner) -> FileChange {
        let Self { path, change, additions, deletions } = self;
        FileChange { path: cleaner.clean(&path), change, additions, deletions }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnResult {
    pub ok: bool,
    pub session_id: Option<String>,
    pub turn_id: String,
    pub provider_id: String,
    pub provider_session_id: Option<Clean>,
    pub status: Status,
    pub answer: Clean,
    pub model: Option<Clean>,
    pub duration_ms: u64,
    pub usage: Usage,
    pub files: Vec<FileChange>,
    pub denials: Vec<Denial>,
    pub runtime: Option<RuntimeRef>,
    /// The answer as JSON, if it fits the schema that was asked for.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// Where the turn's changes are, if in a worktree of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Worktree>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

/// `null` is an answer too.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl TurnResult {
    pub fn new(turn_id: &str, provider_id: &str) -> Self {
        Self {
            ok: false,
            session_id: None,
            turn_id: turn_id.into(),
            provider_id: provider_id.into(),
            provider_session_id: None,
            status: Status::Running,
            answer: Clean::default(),
            model: None,
            duration_ms: 0,
            usage: Usage::default(),
            files: Vec::new(),
            denials: Vec::new(),
            runtime: None,
            output: None,
            worktree: None,
            patch: None,
            error: None,
        }
    }

    /// Keeps what an event says about the result, so that a client that loses its host still knows it.
    pub fn learn(&mut self, event: &Event) {
        match event {
            Event::Started { turn_id, session_id, provider_session_id, runtime, .. } => {
                self.turn_id.clone_from(turn_id);
                self.session_id = Some(session_id.clone());
                self.provider_session_id = Some(provider_session_id.clone());
                self.runtime = Some(runtime.clone());
            }
            Event::Reset { snapshot } => *self = snapshot.turn.clone(),
            Event::Model { model } => self.model = Some(model.clone()),
            Event::Usage { usage } => self.usage = *usage,
            Event::Denied(denial) => self.denials.push(denial.clone()),
            _ => {}
        }
    }

    pub fn ended(self, error: Option<Failure>, duration: Duration) -> Self {
        let status = error.as_ref().map_or(Status::Completed, |error| error.code.status());
        Self { ok: error.is_none(), status, duration_ms: duration.as_millis() as u64, error, ..self }
    }
}
