//! Turns facts about a turn into signals, each once.
//!
//! OpenCode has no replay, so after a gap the stored messages are read again. Live events and stored
//! ones both come here, in any overlap, and the ledger passes on only what is new.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    changes::Changes,
    requests::{Asked, Requests},
    rules::Interception,
    tools,
};
use crate::{model::Usage, provider::Signal};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Voice {
    Text,
    Reasoning,
}

pub struct ToolCall<'a> {
    pub step: &'a str,
    pub id: &'a str,
    /// The model's own id for it, which requests refer to.
    pub call: &'a str,
    pub name: Option<&'a str>,
    pub input: Option<&'a Value>,
    pub metadata: &'a Value,
    pub state: ToolState<'a>,
    /// Its processes have the session's id in their environment.
    pub is_marked: bool,
}

pub enum ToolState<'a> {
    Announced,
    Running,
    Succeeded { output: &'a str },
    Failed(&'a str),
}

/// One model call.
#[derive(Default)]
struct Step {
    session: String,
    in_subagent: bool,
    is_summary: bool,
    /// Its text is for the user: it is the root session's, and no summary.
    shown: bool,
    calls_tools: bool,
    ended: bool,
    parts: HashMap<String, Part>,
}

struct Part {
    voice: Voice,
    /// What was passed on, until the part closes.
    streamed: Option<String>,
    /// Deltas were missed, so the rest comes when it closes.
    gapped: bool,
}

#[derive(Default)]
struct Tool {
    number: u32,
    name: String,
    input: Value,
    started: bool,
    finished: bool,
}

pub struct Ledger {
    signals: UnboundedSender<Signal>,
    workspace: PathBuf,
    /// The root, then its subagents.
    pub sessions: Vec<String>,
    pub changes: Changes,
    pub requests: Requests,
    steps: HashMap<String, Step>,
    tools: HashMap<(String, String), Tool>,
    seen: HashSet<String>,
    /// The text since the last `TextEnd`.
    block: String,
    /// Tool starts that wait for the text before them to close.
    deferred: Vec<Signal>,
    muted: bool,
}

impl Ledger {
    pub fn new(
        root: &str,
        workspace: &Path,
        signals: UnboundedSender<Signal>,
        interception: Interception,
    ) -> Self {
        Self {
            requests: Requests::new(interception),
            signals,
            workspace: workspace.into(),
            sessions: vec![root.into()],
            changes: Changes::new(workspace),
            steps: HashMap::new(),
            tools: HashMap::new(),
            seen: HashSet::new(),
            block: String::new(),
            deferred: Vec::new(),
            muted: false,
        }
    }

    pub fn send(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    pub fn owns(&self, session: &str) -> bool {
        self.sessions.iter().any(|owned| owned == session)
    }

    pub fn adopt(&mut self, child: &str) {
        if !self.owns(child) {
            self.sessions.push(child.into());
        }
    }

    /// True the first time that it is given `fact`.
    pub fn is_new(&mut self, fact: impl Into<String>) -> bool {
        self.seen.insert(fact.into())
    }

    /// The answer is final: later steps are only counted.
    pub fn mute(&mut self) {
        self.release_tools();
        self.muted = true;
    }

    pub fn gap(&mut self) {
        self.steps.values_mut().flat_map(|step| step.parts.values_mut()).for_each(|part| part.gapped = true);
    }

    pub fn step_started(&mut self, session: &str, id: &str, model: String, agent: &str) {
        if self.steps.contains_key(id) {
            return;
        }
        let (in_subagent, is_summary) = (session != self.sessions[0], agent == "compaction");
        let shown = !in_subagent && !is_summary && !self.muted;
        self.steps.insert(
            id.into(),
            Step { session: session.into(), in_subagent, is_summary, shown, ..Step::default() },
        );
        self.requests.step_started(id, agent);
        if self.requests.interception.unseen.iter().any(|name| in_subagent && name == agent)
            && self.is_new(format!("unseen {agent}"))
        {
            self.send(Signal::Notice(format!(
                "On this server the guard cannot see the commands of the subagent {agent}."
            )));
        }
        if !self.muted {
            self.send(Signal::Step(model.clone()));
        }
        if shown {
            self.send(Signal::Model(model));
        }
    }

    pub fn knows_step(&self, id: &str) -> bool {
        self.steps.contains_key(id)
    }

    /// The model call is made again, and what it said so far is void.
    pub fn step_restarted(&mut self, id: &str) {
        let Some(step) = self.steps.get_mut(id).filter(|step| step.shown && !step.parts.is_empty()) else {
            return;
        };
        step.parts.values_mut().for_each(|part| part.streamed = None);
        if !std::mem::take(&mut self.block).is_empty() {
            self.send(Signal::TextReset);
        }
        self.release_tools();
    }

    /// `cut_short` means that the next step may go on with the same text.
    pub fn step_ended(&mut self, session: &str, id: &str, usage: Usage, cut_short: bool) {
        if let Some(step) = self.steps.get_mut(id).filter(|step| !step.ended && !cut_short) {
            step.ended = true;
            step.parts.values_mut().for_each(|part| part.streamed = None);
            self.end_block(id);
        }
        if usage != Usage::default() || !cut_short {
            self.spent(session, id, usage);
        }
    }

    pub fn spent(&mut self, session: &str, id: &str, usage: Usage) {
        if self.is_new(format!("spent {id}")) {
            let is_last = |step: &Step| !(step.in_subagent || step.is_summary || step.calls_tools);
            let goes_on = !self.muted && !self.steps.get(id).is_some_and(is_last);
            self.send(Signal::Spent { session: session.into(), usage, goes_on });
        }
    }

    pub fn part_opened(&mut self, step: &str, part: &str, voice: Voice) {
        if let Some(step) = self.steps.get_mut(step).filter(|step| step.shown && !step.ended) {
            step.parts.entry(part.into()).or_insert(Part {
                voice,
                streamed: Some(String::new()),
                gapped: false,
            });
        }
    }

    pub fn part_grew(&mut self, step: &str, part: &str, delta: String) {
        match self.steps.get_mut(step).and_then(|step| step.parts.get_mut(part)) {
            Some(Part { voice, streamed: Some(streamed), gapped: false }) => {
                streamed.push_str(&delta);
                let voice = *voice;
                self.say(voice, delta);
            }
            _ => self.send(Signal::Working),
        }
    }

    pub fn part_closed(&mut self, step_id: &str, part: &str, voice: Voice, whole: &str) {
        self.part_opened(step_id, part, voice);
        let Some(step) = self.steps.get_mut(step_id) else { return };
        let Some(streamed) = step.parts.get_mut(part).and_then(|part| part.streamed.take()) else { return };
        let is_first_text = step.parts.values().filter(|part| part.voice == Voice::Text).count() == 1;
        let rest = whole.strip_prefix(&streamed).or((streamed.trim_end() == whole.trim_end()).then_some(""));
        if voice == Voice::Reasoning {
            self.say(voice, rest.unwrap_or_default().into());
            return self.send(Signal::ReasoningEnd);
        }
        let earlier = self.block.strip_suffix(&streamed).unwrap_or_default();
        // Asked to continue after a cut, a model may begin again instead.
        let began_again =
            is_first_text && !earlier.trim().is_empty() && whole.starts_with(earlier.trim_end());
        match rest {
            Some(rest) if !began_again => self.say(voice, rest.into()),
            _ => {
                let corrected = if began_again { whole.into() } else { format!("{earlier}{whole}") };
                self.block.clear();
                self.send(Signal::TextReset);
                self.say(voice, corrected);
            }
        }
        self.end_block(step_id);
    }

    fn say(&mut self, voice: Voice, text: String) {
        match voice {
            _ if text.is_empty() => {}
            Voice::Reasoning => self.send(Signal::Reasoning(text)),
            Voice::Text => {
                self.block.push_str(&text);
                self.send(Signal::Text(text));
            }
        }
    }

    /// Ends the block once no more of it can come. Sooner would let a secret out in two halves.
    fn end_block(&mut self, step: &str) {
        let Some(step) = self.steps.get(step).filter(|step| step.shown) else { return self.release_tools() };
        if step.parts.values().any(|part| part.voice == Voice::Text && part.streamed.is_some()) {
            return;
        }
        if (step.calls_tools || step.ended) && !std::mem::take(&mut self.block).is_empty() {
            self.send(Signal::TextEnd);
        }
        self.release_tools();
    }

    fn release_tools(&mut self) {
        std::mem::take(&mut self.deferred).into_iter().for_each(|signal| self.send(signal));
    }

    pub fn tool(&mut self, call: ToolCall) {
        let Some(step) = self.steps.get_mut(call.step) else { return };
        let is_running = matches!(call.state, ToolState::Running);
        match call.input.filter(|input| is_running && input["command"].is_string()) {
            None if is_running || matches!(call.state, ToolState::Announced) => {}
            input => self.requests.shell_call(call.step, call.call, input),
        }
        let number = self.tools.len() as u32 + 1;
        let tool = self
            .tools
            .entry((call.step.into(), call.id.into()))
            .or_insert(Tool { number, ..Tool::default() });
        if tool.finished {
            return;
        }
        if let Some(name) = call.name {
            tool.name = tools::common_name(name).into();
        }
        if let Some(input) = call.input.filter(|_| !tool.started) {
            tool.input = input.clone();
        }
        let (error, output) = match call.state {
            ToolState::Announced => return self.send(Signal::Working),
            ToolState::Running => (None, None),
            // OpenCode would say that the user rejected it, whoever did.
            ToolState::Failed(_) if self.requests.has_refused(call.step, call.call) => {
                (Some("refused".into()), None)
            }
            ToolState::Failed(error) => (Some(error.into()), None),
            ToolState::Succeeded { output } => {
                let exit = call.metadata["exit"].as_i64().filter(|exit| *exit != 0);
                (exit.map(|exit| format!("exit {exit}")), Some(output))
            }
        };
        let (id, delegates) = (tool.number, tool.name == tools::SUBAGENT);
        let is_start = !std::mem::replace(&mut tool.started, true);
        if is_start {
            step.calls_tools = true;
            let summary = tools::summary(&tool.input, &self.workspace);
            let subagent = step.in_subagent;
            self.deferred.push(Signal::ToolStarted {
                id,
                tool: tool.name.clone(),
                summary,
                subagent,
                delegates,
                mark: call.is_marked.then(|| step.session.clone()),
            });
        }
        tool.finished = !is_running;
        let finished = tool.finished.then(|| std::mem::take(&mut tool.input));
        let edits = (finished.as_ref().zip(output))
            .map(|(input, output)| self.changes.record_tool(&tool.name, input, call.metadata, output));
        if let Some(child) = tools::subagent_session(call.metadata).filter(|_| delegates) {
            self.adopt(child);
        }
        if is_start {
            self.end_block(call.step);
        }
        if finished.is_some() {
            self.release_tools();
            self.send(Signal::ToolFinished { id, error });
        }
        edits.into_iter().flatten().for_each(|edit| self.send(Signal::Edited(edit)));
    }

    pub fn request(&mut self, asked: Asked) {
        if self.owns(&asked.session) {
            self.requests.add(asked);
        }
    }

    pub fn pass_on_requests(&mut self, is_all_read: bool) {
        for request in self.requests.take_ready(&self.sessions[0], is_all_read) {
            self.release_tools();
            self.send(Signal::Request(request));
        }
    }

    pub fn close_requests(&mut self, is_closed: impl Fn(&str) -> bool) {
        self.requests.close(is_closed).into_iter().for_each(|id| self.send(Signal::Withdrawn(id)));
    }

    /// `open` is all that the agent still waits for.
    pub fn reconcile_requests(&mut self, open: Vec<Asked>) {
        self.close_requests(|id| open.iter().all(|asked| asked.id != id));
        open.into_iter().for_each(|asked| self.request(asked));
    }

    pub fn retry(&mut self, session: &str, attempt: u32, at_ms: f64, message: &str, status: Option<u16>) {
        if self.owns(session) && self.is_new(format!("retry {session} {at_ms}")) {
            let wait = Duration::from_millis((at_ms - jiff::Timestamp::now().as_millisecond() as f64) as u64);
            // OpenCode 1 gives no status, but never waits this long unless the provider tells it to.
            let was_told_to_wait =
                wait > Duration::from_secs(60) || message.to_lowercase().contains("rate limit");
            let rate_limited = status.map_or(was_told_to_wait, |status| status == 429);
            self.send(Signal::Retry {
                session: session.into(),
                attempt,
                wait,
                message: message.into(),
                rate_limited,
            });
        }
    }
}
