//! What passes between a provider and the turn function. The text in it is not yet cleaned.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::model::{FileChange, Question, Usage};

pub struct TurnLink {
    pub signals: UnboundedSender<Signal>,
    /// Each with the id of its request.
    pub responses: UnboundedReceiver<(String, Response)>,
    pub stop: CancellationToken,
}

/// Each fact is signalled once, however often the agent repeats it.
#[derive(Debug, PartialEq)]
pub enum Signal {
    /// The model made progress that has nothing to show.
    Working,
    /// A call to this model began, in the root session or a subagent's.
    Step(String),
    /// The model that writes the answer.
    Model(String),
    Text(String),
    TextEnd,
    TextReset,
    Reasoning(String),
    ReasoningEnd,
    ToolStarted {
        id: u32,
        tool: String,
        summary: String,
        subagent: bool,
        /// It only waits for a subagent, so a model's silence still counts meanwhile.
        delegates: bool,
        /// An id that marks the processes of this session's tools, in their environment.
        mark: Option<String>,
    },
    ToolFinished {
        id: u32,
        error: Option<String>,
    },
    /// A model call in this session, the root or a subagent's, was paid for.
    Spent {
        session: String,
        usage: Usage,
        /// The turn needs another call.
        goes_on: bool,
    },
    Retry {
        session: String,
        attempt: u32,
        /// Zero if the agent does not say.
        wait: Duration,
        message: String,
        rate_limited: bool,
    },
    Request(Request),
    /// The agent has started this command without asking.
    Unasked(Permission),
    /// The request with this id was answered elsewhere, or dropped.
    Withdrawn(String),
    Edited(FileChange<String>),
    /// All that the prompt is known to have changed, in the place of its edits.
    Files(Vec<FileChange<String>>),
    Notice(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: String,
    pub subagent: bool,
    pub kind: RequestKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestKind {
    Permission(Permission),
    Questions(Vec<Question<String>>),
    /// The agent will carry this out if it is allowed, and rework it if it is refused.
    Plan(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Permission {
    pub tool: String,
    /// The whole command line, or the paths or addresses concerned.
    pub detail: String,
    /// It would run `detail` in a shell.
    pub is_command: bool,
    /// Where it would run, if not in the workspace.
    pub directory: Option<String>,
    pub diff: Option<String>,
    /// The agent's own config allows it: it asks only so that the guard can look.
    pub is_for_guard: bool,
    /// The tool call, where an agent can ask twice about the same one.
    pub call: Option<String>,
    /// What allowing it grants besides, as the rest of a sentence that starts with "It".
    pub caution: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Response {
    /// This once. An agent's own "always" would outlive the session.
    Allow,
    /// The model is given this message and goes on.
    Refuse(String),
    /// Nobody decided. The model is given this message and goes on.
    Skip(String),
    Answers(Vec<Vec<String>>),
}
