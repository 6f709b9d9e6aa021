//! OpenCode 2's messages and events, as far as they are used.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    model::{Choice, Code, Error, Question},
    provider::{
        json::Loose,
        opencode::{
            requests::{About, Asked},
            setup::interception::PLUGIN_ID,
            tools,
            wire::{self, Spend},
        },
    },
};

#[derive(Deserialize)]
pub struct Data<T> {
    pub data: T,
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub data: Vec<T>,
    pub cursor: Cursor,
}

#[derive(Deserialize)]
pub struct Cursor {
    /// Set on the last page too.
    pub next: Option<String>,
}

#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub data: &'a RawValue,
}

/// The fields of all `session.*` events; each uses a few.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SessionEvent {
    #[serde(rename = "sessionID")]
    pub session: String,
    #[serde(rename = "parentID")]
    pub parent: String,
    #[serde(rename = "inboxID")]
    pub prompt: String,
    #[serde(rename = "assistantMessageID")]
    pub step: String,
    pub model: ModelRef,
    pub agent: String,
    pub ordinal: usize,
    pub delta: String,
    pub text: String,
    /// A tool call's.
    pub id: String,
    pub name: Option<String>,
    pub input: Option<Value>,
    pub content: Value,
    pub metadata: Value,
    pub finish: String,
    pub files: Vec<String>,
    pub error: Option<Failure>,
    pub reason: String,
    pub attempt: u32,
    pub at: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ModelRef {
    #[serde(rename = "providerID")]
    provider: String,
    id: String,
}

impl ModelRef {
    pub fn name(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub time: Time,
    pub model: ModelRef,
    pub agent: String,
    pub content: Vec<Content>,
    pub snapshot: Snapshot,
    pub finish: String,
    pub outcome: String,
    pub error: Option<Failure>,
    pub retry: Option<Retry>,
    #[serde(flatten)]
    pub spend: Spend,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Time {
    pub created: f64,
    pub completed: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub files: Vec<String>,
}

#[derive(Deserialize)]
pub struct Retry {
    pub attempt: u32,
    pub at: f64,
    pub error: Failure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    #[serde(rename = "type")]
    pub kind: String,
    pub text: String,
    pub id: String,
    pub name: String,
    pub state: ToolState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ToolState {
    pub status: String,
    pub input: Value,
    pub content: Value,
    pub metadata: Value,
    pub error: Failure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Failure {
    #[serde(rename = "type")]
    kind: String,
    pub message: String,
    pub status: Option<u16>,
}

impl Failure {
    pub fn to_error(&self) -> Error {
        let code = match self.kind.trim_start_matches("provider.") {
            "output-limit" => Code::OutputLimit,
            "auth" => Code::ModelAuth,
            "no-route" => Code::ModelUnknown,
            "transport" | "internal" | "timeout" => Code::ModelUnavailable,
            kind if kind == "quota" || kind.ends_with("-limit") => Code::ModelRateLimit,
            kind if kind != self.kind || kind.starts_with("compaction") => Code::ModelFailed,
            _ => Code::AgentFailed,
        };
        wire::model_error(code, self.status, &self.message)
    }
}

#[derive(Deserialize)]
pub struct Permission {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub action: String,
    pub resources: Vec<String>,
    #[serde(default)]
    pub source: Source,
    #[serde(default)]
    pub metadata: Value,
    pub message: Option<String>,
}

impl From<Permission> for Asked {
    fn from(Permission { id, session, action, resources, source, metadata, message }: Permission) -> Self {
        let (tool, is_from_our_plugin) =
            (tools::common_name(&action).into(), message.as_deref() == Some(PLUGIN_ID));
        let about = About::Permission { tool, resources, metadata, is_from_our_plugin };
        Self { id, session, step: source.step, call: source.id, about }
    }
}

#[derive(Deserialize)]
pub struct Replied {
    #[serde(rename = "requestID", alias = "id")]
    pub request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    #[serde(rename = "messageID")]
    pub step: String,
    pub id: String,
}

#[derive(Deserialize)]
pub struct FormCreated {
    pub form: Form,
}

#[derive(Deserialize)]
pub struct Form {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub fields: Value,
}

impl From<Form> for Asked {
    fn from(Form { id, session, fields }: Form) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let choice = |option: &Value| Choice {
            label: text(&option["label"]),
            description: text(&option["description"]),
        };
        let question = |field: &Value| Question {
            text: text(field.get("description").unwrap_or(&field["title"])),
            choices: field["options"].items().iter().map(choice).collect(),
            multiple: field["type"] == "multiselect",
            free_text: field["custom"] == true || field["options"].items().is_empty(),
        };
        let about = About::Questions { questions: fields.items().iter().map(question).collect(), fields };
        Self { id, session, step: String::new(), call: String::new(), about }
    }
}

/// The answers in the keys, values and types of a form's fields.
pub fn filled(fields: &Value, answers: Vec<Vec<String>>) -> Value {
    let fill = |(field, labels): (&Value, Vec<String>)| {
        let mut values = labels.into_iter().map(|label| {
            let option = field["options"].items().iter().find(|option| option["label"] == *label);
            match (option, field["type"].as_str()) {
                (Some(option), _) => option["value"].clone(),
                (None, Some("number" | "integer" | "boolean")) => {
                    serde_json::from_str(&label).unwrap_or(label.into())
                }
                (None, _) => label.into(),
            }
        });
        let value =
            if field["type"] == "multiselect" { values.collect() } else { values.next().unwrap_or_default() };
        (field["key"].as_str().unwrap_or_default().to_owned(), value)
    };
    fields.items().iter().zip(answers).map(fill).collect()
}

#[derive(Deserialize)]
pub struct Shell {
    pub id: String,
    #[serde(default)]
    pub metadata: Value,
}
