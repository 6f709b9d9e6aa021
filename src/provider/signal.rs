//! What passes between a provider and the turn function. The text in it is not yet cleaned.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::model::{FileChange, Usage};

pub struct TurnLink {
    pub signals: UnboundedSender<Signal>,
    pub refusals: UnboundedReceiver<Refusal>,
    pub stop: CancellationToken,
}

/// Each fact is signalled once, however often the agent repeats it.
#[derive(Debug, PartialEq)]
pub enum Signal {
    /// The model made progress that has nothing to show.
    Working,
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
    },
    ToolFinished {
        id: u32,
        error: Option<String>,
    },
    /// A model call in this session, the root or a subagent's, was paid for.
    Spent {
        session: String,
        usage: Usage,
    },
    Retry {
        session: String,
        attempt: u32,
        wait: Duration,
        message: String,
        rate_limited: bool,
    },
    Request(Request),
    /// All that the turn is known to have changed, replacing any earlier list.
    Files(Vec<FileChange<String>>),
    Notice(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: String,
    pub session: String,
    pub kind: RequestKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestKind {
    Permission { tool: String, summary: String },
    Questions(Vec<String>),
}

/// The model is given `message` and goes on.
#[derive(Debug)]
pub struct Refusal {
    pub request: Request,
    pub message: &'static str,
}
