//! What a translator has seen of one prompt so far. It signals each fact once.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::Piped;
use crate::{
    model::{Code, Error, Result, Usage},
    provider::{
        Permission, Request, RequestKind, Signal, failure,
        patch::{Edit, relative},
        tools,
    },
};

pub struct Ledger {
    provider: &'static Piped,
    signals: UnboundedSender<Signal>,
    pub workspace: PathBuf,
    running_tools: HashMap<String, u32>,
    started_tools: u32,
    is_in_step: bool,
    pub has_retried: bool,
    /// Each unanswered request, with what its translator needs to answer it.
    pub(super) requests: HashMap<String, Value>,
    pub(super) failure: Option<Error>,
    pub(super) has_ended: bool,
}

impl Ledger {
    pub(super) fn new(
        provider: &'static Piped,
        workspace: PathBuf,
        signals: UnboundedSender<Signal>,
        started_tools: u32,
    ) -> Self {
        let (running_tools, requests) = Default::default();
        Self {
            provider,
            signals,
            workspace,
            running_tools,
            started_tools,
            is_in_step: false,
            has_retried: false,
            requests,
            failure: None,
            has_ended: false,
        }
    }

    pub fn send(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    pub fn text(&self, text: &str) {
        self.send(Signal::Text(text.into()));
    }

    pub fn reasoning(&self, text: &str) {
        self.send(Signal::Reasoning(text.into()));
    }

    pub fn end_block(&self) {
        self.send(Signal::ReasoningEnd);
        self.send(Signal::TextEnd);
    }

    /// A call to the root session's model is under way. It may be said again until the call is paid for.
    pub fn step(&mut self, model: &str) {
        if !std::mem::replace(&mut self.is_in_step, true) {
            self.send(Signal::Step(model.into()));
        }
    }

    /// Ends the root session's call.
    pub fn spent(&mut self, usage: Usage, goes_on: bool) {
        self.is_in_step = false;
        self.send(Signal::Spent { session: String::new(), usage, goes_on });
    }

    /// For a subagent's call, or for what the agent reports of earlier ones.
    pub fn spent_besides(&self, session: &str, usage: Usage) {
        if usage != Usage::default() {
            self.send(Signal::Spent { session: session.into(), usage, goes_on: false });
        }
    }

    pub fn tool_started(&mut self, call: &str, tool: &str, summary: String, subagent: bool) {
        if !self.running_tools.contains_key(call) {
            self.started_tools += 1;
            self.running_tools.insert(call.into(), self.started_tools);
            let (id, delegates) = (self.started_tools, tool == tools::SUBAGENT);
            self.send(Signal::ToolStarted {
                id,
                tool: tool.into(),
                summary,
                subagent,
                delegates,
                mark: None,
            });
        }
    }

    pub fn tool_finished(&mut self, call: &str, error: Option<String>) {
        if let Some(id) = self.running_tools.remove(call) {
            self.send(Signal::ToolFinished { id, error });
        }
    }

    pub fn runs_tools(&self) -> bool {
        !self.running_tools.is_empty()
    }

    pub fn edited(&self, edit: &Edit) {
        self.send(Signal::Edited(edit.counted(&self.workspace)));
    }

    /// `context` comes back with the response.
    pub fn ask(&mut self, id: &str, context: Value, subagent: bool, kind: RequestKind) {
        self.requests.insert(id.into(), context);
        self.send(Signal::Request(Request { id: id.into(), subagent, kind }));
    }

    pub fn withdrawn(&mut self, id: &str) {
        if self.requests.remove(id).is_some() {
            self.send(Signal::Withdrawn(id.into()));
        }
    }

    pub fn to_run(&self, command: &str, directory: Option<&str>) -> Permission {
        Permission {
            tool: tools::SHELL.into(),
            detail: command.into(),
            is_command: true,
            directory: directory.filter(|directory| self.workspace != **directory).map(String::from),
            ..Permission::default()
        }
    }

    pub fn to_edit(&self, edits: &[Edit]) -> Permission {
        let paths: Vec<_> = edits.iter().map(|edit| relative(&edit.path, &self.workspace)).collect();
        Permission {
            tool: tools::EDIT.into(),
            detail: paths.join(", "),
            diff: Some(edits.iter().map(|edit| edit.patch(&self.workspace)).collect()),
            ..Permission::default()
        }
    }

    /// The agent will call the model again. A wrong key or model is no better the next time.
    pub fn retry(&mut self, status: Option<u16>, attempt: u64, wait: Duration, message: &str) {
        self.has_retried = true;
        self.send(Signal::TextReset);
        if matches!(status, Some(401 | 403 | 404)) {
            return self.model_failed(Code::ModelFailed, status, message);
        }
        let (attempt, rate_limited) = (attempt as u32, status == Some(429));
        self.send(Signal::Retry {
            session: String::new(),
            attempt,
            wait,
            message: match status.filter(|status| !message.contains(&status.to_string())) {
                Some(status) => format!("HTTP {status}, {message}"),
                None => message.into(),
            },
            rate_limited,
        });
    }

    pub fn model_failed(&mut self, code: Code, status: Option<u16>, message: &str) {
        let code = if status == Some(404) { Code::ModelUnknown } else { code };
        self.fail(failure::of_model(self.provider.name, self.provider.login, code, status, message));
    }

    /// The first failure counts. The agent is told to stop unless it has ended too.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// The agent has no more to do for this prompt.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn outcome(self) -> (Result<()>, u32) {
        (self.failure.map_or(Ok(()), Err), self.started_tools)
    }
}
