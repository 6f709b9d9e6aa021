use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, Decider, Denial, Resolution, RunningTool, RuntimeRef, Snapshot, TurnResult, Usage};
use crate::text::Clean;

/// What a turn reports as it goes, the same for every provider.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Event {
    /// The session is in the index and the prompt is about to be sent.
    #[serde(rename = "turn.started")]
    Started {
        turn_id: String,
        session_id: String,
        provider_session_id: Clean,
        agent: Clean,
        runtime: RuntimeRef,
        /// The answer must fit a schema.
        wants_output: bool,
    },
    /// The model that answers, whenever it is first known or changes.
    #[serde(rename = "model")]
    Model { model: Clean },
    #[serde(rename = "text")]
    Text { text: Clean },
    /// The block of text is complete. The last block is the answer.
    #[serde(rename = "text.end")]
    TextEnd,
    /// The model starts the block over: drop what came since the last `text.end`.
    #[serde(rename = "text.reset")]
    TextReset,
    #[serde(rename = "reasoning")]
    Reasoning { text: Clean },
    #[serde(rename = "tool.started")]
    ToolStarted(RunningTool),
    #[serde(rename = "tool.finished")]
    ToolFinished {
        id: u32,
        tool: Clean,
        duration_ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Clean>,
    },
    /// The turn's running total.
    #[serde(rename = "usage")]
    Usage { usage: Usage },
    #[serde(rename = "retry")]
    Retry { attempt: u32, wait_ms: u64, message: Clean },
    #[serde(rename = "approval.requested")]
    ApprovalRequested(Box<Approval>),
    #[serde(rename = "approval.resolved")]
    ApprovalResolved { id: String, decision: Resolution, by: Option<Decider> },
    #[serde(rename = "denied")]
    Denied(Denial),
    /// The model asked, and was told that nobody is there.
    #[serde(rename = "question")]
    Question { text: Clean },
    #[serde(rename = "notice")]
    Notice { message: Clean },
    /// Earlier events cannot be replayed: forget them, and go on from this state.
    #[serde(rename = "reset")]
    Reset { snapshot: Box<Snapshot> },
    /// The last event.
    #[serde(rename = "result")]
    Result(Box<TurnResult>),
}

impl Event {
    /// Whether it says that the answer must fit a schema.
    pub fn wants_output(&self) -> bool {
        match self {
            Self::Started { wants_output, .. } => *wants_output,
            Self::Reset { snapshot } => snapshot.wants_output,
            _ => false,
        }
    }
}
