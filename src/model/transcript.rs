//! A conversation as it is read from the agent for showing. It is never stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileChange, Usage};
use crate::text::Clean;

#[derive(Debug, Serialize, Deserialize)]
pub struct Transcript {
    pub entries: Vec<Entry>,
    /// Subagents included.
    pub usage: Usage,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Entry {
    User { text: Clean, attachments: Vec<Clean> },
    Assistant { text: Clean },
    Reasoning { text: Clean },
    Tool(ToolUse),
    Error { text: Clean },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolUse {
    pub tool: Clean,
    pub summary: Clean,
    pub input: Clean,
    pub output: Clean,
    pub outcome: Outcome,
    /// What an edit changed, as a unified diff.
    pub patch: Clean,
    /// The conversation of the subagent that this call started.
    pub subagent: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Completed,
    Failed,
    Unfinished,
}

impl Outcome {
    /// The word for a call that did not complete.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Self::Completed => None,
            Self::Failed => Some("failed"),
            Self::Unfinished => Some("unfinished"),
        }
    }
}

/// One turn's change to one file. The path is from the top of the git work tree.
#[derive(Debug, Serialize, Deserialize)]
pub struct Patch<Text = Clean> {
    #[serde(flatten)]
    pub file: FileChange<Text>,
    pub patch: Text,
}
