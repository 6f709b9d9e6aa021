use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, Event, Status, TurnResult};
use crate::text::Clean;

/// A turn so far: what a client needs in place of the events that it missed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// Its `answer` is the last complete block of text.
    pub turn: TurnResult,
    pub agent: Clean,
    pub wants_output: bool,
    /// The block of text that is being written.
    pub text: Clean,
    pub tools: Vec<RunningTool>,
    pub approvals: Vec<Approval>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningTool {
    pub id: u32,
    pub tool: Clean,
    pub summary: Clean,
    /// A subagent made the call.
    pub subagent: bool,
}

impl Snapshot {
    pub fn new(turn: TurnResult) -> Self {
        let (agent, text, tools, approvals) = Default::default();
        Self { turn, agent, wants_output: false, text, tools, approvals }
    }

    pub fn learn(&mut self, event: &Event) {
        self.turn.learn(event);
        match event {
            Event::Started { agent, wants_output, .. } => {
                (self.agent, self.wants_output) = (agent.clone(), *wants_output)
            }
            Event::Text { text } => self.text.push(text),
            Event::TextEnd if !self.text.trim().is_empty() => {
                self.turn.answer = std::mem::take(&mut self.text)
            }
            Event::TextEnd | Event::TextReset => self.text = Clean::default(),
            Event::ToolStarted(tool) => self.tools.push(tool.clone()),
            Event::ToolFinished { id, .. } => self.tools.retain(|tool| tool.id != *id),
            Event::ApprovalRequested(approval) => {
                self.approvals.push((**approval).clone());
                self.turn.status = Status::Waiting;
            }
            Event::ApprovalResolved { id, .. } => {
                self.approvals.retain(|approval| approval.id != *id);
                self.turn.status = if self.approvals.is_empty() { Status::Running } else { Status::Waiting };
            }
            _ => {}
        }
    }
}
