//! OpenCode 1's messages and events, as far as they are used.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    model::{self, Choice, Code, Error, Result},
    provider::opencode::{
        requests::{About, Asked},
        tools,
        wire::{self, Spend},
    },
};

#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub properties: &'a RawValue,
}

#[derive(Deserialize)]
pub struct WithInfo<T> {
    pub info: T,
}

#[derive(Deserialize)]
pub struct SessionInfo {
    pub id: String,
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
}

#[derive(Deserialize)]
pub struct Message {
    pub info: Info,
    pub parts: Vec<Part>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Info {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub role: String,
    #[serde(rename = "parentID")]
    pub parent: String,
    #[serde(rename = "providerID")]
    pub provider: String,
    #[serde(rename = "modelID")]
    pub model: String,
    /// `compaction` for the message that sums up a long session.
    pub agent: String,
    pub time: Time,
    pub finish: Option<String>,
    pub error: Option<Failure>,
    #[serde(flatten)]
    pub spend: Spend,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Time {
    pub created: f64,
    pub completed: Option<f64>,
    pub end: Option<f64>,
}

impl Info {
    /// What this message says of the turn, given that it is the last.
    pub fn outcome(&self) -> Result<()> {
        match (&self.error, self.finish.as_deref()) {
            (Some(failure), _) => Err(failure.to_error()),
            (None, Some("length")) => Err(wire::model_error(Code::OutputLimit, None, "")),
            (None, Some("content-filter")) => {
                Err(wire::model_error(Code::ModelFailed, None, "content filter"))
            }
            // An abort during a retry's wait, or a refusal without a message, leaves no error.
            (None, None | Some("tool-calls")) => Err(wire::stopped_elsewhere()),
            (None, Some(_)) => Ok(()),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Failure {
    name: String,
    data: FailureData,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailureData {
    message: String,
    status_code: Option<u16>,
    is_retryable: bool,
}

impl Failure {
    pub fn to_error(&self) -> Error {
        let code = match self.name.as_str() {
            "MessageAbortedError" => return wire::stopped_elsewhere(),
            "MessageOutputLengthError" => Code::OutputLimit,
            "ProviderAuthError" => Code::ModelAuth,
            _ if self.data.is_retryable => Code::ModelUnavailable,
            _ => Code::ModelFailed,
        };
        let message = if self.data.message.is_empty() { &self.name } else { &self.data.message };
        wire::model_error(code, self.data.status_code, message)
    }
}

#[derive(Deserialize)]
pub struct SessionError {
    #[serde(rename = "sessionID")]
    pub session: String,
    pub error: Failure,
}

#[derive(Deserialize)]
pub struct PartUpdate {
    pub part: Part,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Part {
    pub id: String,
    #[serde(rename = "messageID")]
    pub message: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub text: String,
    pub time: Time,
    pub tool: String,
    #[serde(rename = "callID")]
    pub call: String,
    pub state: ToolState,
    pub files: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ToolState {
    pub status: String,
    pub input: Value,
    pub metadata: Value,
    pub error: String,
}

#[derive(Deserialize)]
pub struct Delta {
    #[serde(rename = "sessionID")]
    pub session: String,
    #[serde(rename = "messageID")]
    pub message: String,
    #[serde(rename = "partID")]
    pub part: String,
    pub delta: String,
}

#[derive(Deserialize)]
pub struct StatusUpdate {
    #[serde(rename = "sessionID")]
    pub session: String,
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Status {
    Idle,
    Retry {
        attempt: u32,
        message: String,
        next: f64,
    },
    #[serde(other)]
    Busy,
}

#[derive(Deserialize)]
pub struct Permission {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub permission: String,
    pub patterns: Vec<String>,
    #[serde(default)]
    pub metadata: Value,
    #[serde(default)]
    pub tool: Source,
}

#[derive(Deserialize)]
pub struct Questions {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub questions: Vec<Question>,
    #[serde(default)]
    pub tool: Source,
}

#[derive(Deserialize)]
pub struct Question {
    question: String,
    #[serde(default)]
    options: Vec<Choice<String>>,
    multiple: Option<bool>,
    custom: Option<bool>,
}

#[derive(Deserialize)]
pub struct Replied {
    #[serde(rename = "requestID")]
    pub request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    #[serde(rename = "messageID")]
    message: String,
    #[serde(rename = "callID")]
    call: String,
}

impl From<Permission> for Asked {
    fn from(Permission { id, session, permission, patterns, metadata, tool }: Permission) -> Self {
        let name = tools::common_name(&permission).into();
        let about =
            About::Permission { tool: name, resources: patterns, metadata, is_from_our_plugin: false };
        Self { id, session, step: tool.message, call: tool.call, about }
    }
}

impl From<Questions> for Asked {
    fn from(Questions { id, session, questions, tool }: Questions) -> Self {
        let questions = questions.into_iter().map(|asked| model::Question {
            text: asked.question,
            choices: asked.options,
            multiple: asked.multiple == Some(true),
            free_text: asked.custom != Some(false),
        });
        let about = About::Questions { questions: questions.collect(), fields: Value::Null };
        Self { id, session, step: tool.message, call: tool.call, about }
    }
}
