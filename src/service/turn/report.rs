//! Cleans a provider's signals and turns them into events, index rows and the turn's result.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

use super::{TurnRequest, Unapplied};
use crate::{
    model::{
        Code, Decider, Decision, Denial, Digest, Error, Event, FileChange, Resolution, Result, RunningTool,
        RuntimeRef, Session, Status, TurnResult, Usage,
    },
    policy::Finding,
    provider::{Permission, Signal},
    store::{Index, Moment, TurnRecord},
    text::{Clean, CleanStream, Cleaner, sanitise},
};

const NAME_CHARS: usize = 200;
const LINE_CHARS: usize = 500;

/// What was decided about a permission request.
pub struct Ruling {
    pub is_allowed: bool,
    pub by: Decider,
    pub reason: String,
    pub finding: Option<Finding>,
}

/// What came of one prompt.
#[derive(Default)]
pub struct Round {
    /// Its last block of text, not cleaned.
    pub answer: String,
    pub called_model: bool,
    used_tools: bool,
    block: String,
    files: BTreeMap<Clean, FileChange>,
}

impl Round {
    /// An agent calls this a success.
    pub fn require_content(&self) -> Result<()> {
        if self.answer.is_empty() && !self.used_tools {
            let next = "Try again, or choose another model with --model.";
            return Err(Error::new(Code::ModelEmpty, "The model returned nothing and did nothing.", next));
        }
        Ok(())
    }
}

pub struct Report<'a> {
    index: &'a Index,
    emit: &'a (dyn Fn(Event) + Sync),
    redact: bool,
    /// For the index, which is redacted whatever the config says.
    pub stored: Cleaner,
    pub shown: Cleaner,
    unapplied: Unapplied,
    text: CleanStream,
    reasoning: CleanStream,
    /// The text since the last block ended.
    block: Clean,
    running_tools: HashMap<u32, (String, Instant)>,
    round: Round,
    pub used_tools: bool,
    request_digest: String,
    answer_digest: Option<String>,
    wants_output: bool,
    began: Instant,
    pub result: TurnResult,
}

impl<'a> Report<'a> {
    pub fn new(index: &'a Index, request: &TurnRequest, emit: &'a (dyn Fn(Event) + Sync)) -> Self {
        let target = &request.target;
        let stored = target.cleaner();
        let shown = stored.for_output(target.redact);
        request.unapplied.send_replace((!target.redact).then(|| stored.clone()));
        Self {
            index,
            emit,
            redact: target.redact,
            text: shown.stream(),
            reasoning: shown.stream(),
            stored,
            shown,
            unapplied: request.unapplied.clone(),
            block: Clean::default(),
            running_tools: HashMap::new(),
            round: Round::default(),
            used_tools: false,
            began: Instant::now(),
            result: TurnResult::new(&request.turn_id, &target.provider_id),
            request_digest: request.digest.clone(),
            answer_digest: None,
            wants_output: request.schema.is_some(),
        }
    }

    /// Adds the secrets that only the runtime knows. No text has streamed yet.
    pub fn also_mask(&mut self, cleaner: Cleaner) {
        self.stored = cleaner;
        self.shown = self.stored.for_output(self.redact);
        self.unapplied.send_replace((!self.redact).then(|| self.stored.clone()));
        (self.text, self.reasoning) = (self.shown.stream(), self.shown.stream());
    }

    pub fn runs_on(&mut self, runtime: RuntimeRef) {
        self.result.runtime = Some(runtime);
    }

    /// From here on, the outcome is written to this session.
    pub fn start(&mut self, session: &Session, agent: &str, runtime: RuntimeRef) -> Result<()> {
        let (provider_session_id, agent) = (self.name(&session.provider_session_id), self.name(agent));
        let (session_id, runtime_id, wants_output) =
            (session.id.clone(), runtime.runtime_id.clone(), self.wants_output);
        let event = Event::Started {
            turn_id: self.result.turn_id.clone(),
            session_id,
            provider_session_id,
            agent,
            runtime,
            wants_output,
        };
        let mut started = self.result.clone();
        started.learn(&event);
        self.index.begin_turn(session, &runtime_id, &self.record(&started))?;
        self.result = started;
        (self.emit)(event);
        Ok(())
    }

    /// What the index keeps of `result`: no answer, and nothing unmasked.
    fn record(&self, result: &TurnResult) -> TurnRecord {
        let duration_ms = self.began.elapsed().as_millis() as u64;
        let mut kept = TurnResult { answer: Clean::default(), output: None, duration_ms, ..result.clone() };
        if !self.redact {
            let masked = serde_json::from_value(self.stored.json(&serde_json::json!(kept)));
            kept =
                masked.unwrap_or(TurnResult { files: Vec::new(), denials: Vec::new(), error: None, ..kept });
        }
        TurnRecord {
            request_digest: self.request_digest.clone(),
            result: kept,
            answer_digest: self.answer_digest.clone(),
            wants_output: self.wants_output,
            has_output: result.output.is_some(),
        }
    }

    pub fn waits(&self, is_waiting: bool) {
        self.save(|index, id| index.set_waiting(id, is_waiting));
    }

    pub fn has_started(&self) -> bool {
        self.result.session_id.is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if let Some(event) = self.translate(signal) {
            (self.emit)(event);
        }
    }

    pub fn emit(&self, event: Event) {
        (self.emit)(event);
    }

    pub fn notice(&self, message: &str) {
        self.emit(Event::Notice { message: self.line(message) });
    }

    fn translate(&mut self, signal: Signal) -> Option<Event> {
        let text_event = |text: Clean, event: fn(Clean) -> Event| (!text.is_empty()).then(|| event(text));
        Some(match signal {
            Signal::Working | Signal::Request(_) | Signal::Unasked(_) | Signal::Withdrawn(_) => return None,
            Signal::Step(_) => {
                self.round.called_model = true;
                return None;
            }
            Signal::Model(model) => {
                let model =
                    Some(self.name(&model)).filter(|model| self.result.model.as_ref() != Some(model))?;
                self.save(|index, id| index.note_model(id, &model));
                self.result.model = Some(model.clone());
                Event::Model { model }
            }
            Signal::Text(text) => {
                self.round.block.push_str(&text);
                let text = self.text.push(&text);
                self.block.push(&text);
                text_event(text, |text| Event::Text { text })?
            }
            Signal::TextEnd => {
                let text = self.text.finish();
                self.block.push(&text);
                text_event(text, |text| Event::Text { text }).into_iter().for_each(self.emit);
                let said = std::mem::take(&mut self.round.block);
                let block = Some(std::mem::take(&mut self.block)).filter(|block| !block.is_empty())?;
                if !block.trim().is_empty() {
                    (self.result.answer, self.round.answer) = (block, said);
                }
                Event::TextEnd
            }
            Signal::TextReset if self.round.block.is_empty() => return None,
            Signal::TextReset => {
                self.text.finish();
                (self.block, self.round.block) = Default::default();
                Event::TextReset
            }
            Signal::Reasoning(text) => {
                text_event(self.reasoning.push(&text), |text| Event::Reasoning { text })?
            }
            Signal::ReasoningEnd => text_event(self.reasoning.finish(), |text| Event::Reasoning { text })?,
            Signal::ToolStarted { id, tool, summary, subagent, .. } => {
                (self.round.used_tools, self.used_tools) = (true, true);
                let event = Event::ToolStarted(RunningTool {
                    id,
                    tool: self.name(&tool),
                    summary: self.line(&summary),
                    subagent,
                });
                self.running_tools.insert(id, (tool, Instant::now()));
                event
            }
            Signal::ToolFinished { id, error } => {
                let (tool, began) = self.running_tools.remove(&id)?;
                let (tool, duration_ms) = (self.name(&tool), began.elapsed().as_millis() as u64);
                self.remember(Moment::Tool { tool: tool.clone(), ok: error.is_none(), duration_ms });
                Event::ToolFinished { id, tool, duration_ms, error: error.map(|error| self.line(&error)) }
            }
            Signal::Spent { usage, .. } if usage == Usage::default() => return None,
            Signal::Spent { usage, goes_on, .. } => {
                self.save(|index, id| index.add_usage(id, &usage));
                self.result.usage += usage;
                if goes_on {
                    self.save(|index, _| index.update_turn(&self.record(&self.result)));
                }
                Event::Usage { usage: self.result.usage }
            }
            Signal::Retry { attempt, wait, message, .. } => {
                self.remember(Moment::Retry { attempt });
                Event::Retry { attempt, wait_ms: wait.as_millis() as u64, message: self.line(&message) }
            }
            Signal::Edited(file) => {
                merge(&mut self.round.files, file.clean(&self.shown));
                return None;
            }
            Signal::Files(files) => {
                self.round.files.clear();
                files.into_iter().for_each(|file| merge(&mut self.round.files, file.clean(&self.shown)));
                return None;
            }
            Signal::Notice(message) => Event::Notice { message: self.line(&message) },
        })
    }

    pub fn unanswered(&self, question: &str) {
        self.remember(Moment::Question);
        self.emit(Event::Question { text: self.line(question) });
    }

    pub fn ruled(&mut self, permission: &Permission, ruling: Ruling) {
        let Ruling { is_allowed, by, reason, finding } = ruling;
        let (tool, rule) = (self.name(&permission.tool), finding.map(|finding| self.name(&finding.rule)));
        self.save(|index, id| {
            index.add_decision(&Decision {
                at: jiff::Timestamp::now(),
                session_id: id.into(),
                tool: tool.clone(),
                summary: marked(&self.stored, &permission.detail, NAME_CHARS),
                decision: if is_allowed { Resolution::Allowed } else { Resolution::Denied },
                by,
                rule: rule.clone(),
                reason: self.name(&reason),
            })
        });
        if !is_allowed {
            self.remember(Moment::Denied {
                tool: tool.clone(),
                summary: marked(&self.stored, &permission.detail, NAME_CHARS),
            });
            let denial = Denial {
                tool,
                summary: marked(&self.shown, &permission.detail, LINE_CHARS),
                reason: self.line(&reason),
                by,
                rule,
            };
            self.result.denials.push(denial.clone());
            self.emit(Event::Denied(denial));
        }
    }

    /// With `is_void`, text that was cut off is dropped, since another model will say it.
    pub fn end_round(&mut self, is_void: bool) -> Round {
        self.signal(Signal::ReasoningEnd);
        self.signal(if is_void && !self.round.block.is_empty() {
            Signal::TextReset
        } else {
            Signal::TextEnd
        });
        let mut unfinished: Vec<_> = self.running_tools.keys().copied().collect();
        unfinished.sort_unstable();
        unfinished
            .into_iter()
            .for_each(|id| self.signal(Signal::ToolFinished { id, error: Some("stopped".into()) }));
        let mut files = self.result.files.drain(..).map(|file| (file.path.clone(), file)).collect();
        std::mem::take(&mut self.round.files).into_values().for_each(|file| merge(&mut files, file));
        self.result.files = files.into_values().collect();
        if !self.round.answer.is_empty() {
            self.answer_digest = Some(answer_digest(&self.result.turn_id, &sanitise(&self.round.answer)));
        }
        std::mem::take(&mut self.round)
    }

    pub fn finish(self, outcome: Result<()>) -> TurnResult {
        let end = |error: Option<Error>| {
            self.result.clone().ended(error.map(|error| error.clean(&self.shown)), self.began.elapsed())
        };
        let mut result = end(outcome.and_then(|()| self.require_no_refusal()).err());
        if let Some(Err(unsaved)) = self.has_started().then(|| self.index.end_turn(&self.record(&result))) {
            // That is also what the index will say if this host ends before it can write.
            result = TurnResult { status: Status::Interrupted, ..end(Some(unsaved)) };
            self.index.end_turn_later(self.record(&result));
        }
        let exit = result.error.as_ref().map_or(0, |error| error.code.exit());
        tracing::info!(
            "turn of {} ended with exit {exit}",
            result.session_id.as_deref().unwrap_or("no session")
        );
        result
    }

    /// A person's refusal is no failure: they know of it.
    fn require_no_refusal(&self) -> Result<()> {
        let mut refused = self.result.denials.iter().filter(|denial| denial.by != Decider::Person);
        let Some(Denial { tool, summary, reason, by, .. }) = refused.next() else { return Ok(()) };
        let others = match refused.count() {
            0 => String::new(),
            count => format!(" Other refusals: {count}."),
        };
        let next = match by {
            Decider::Guard => {
                "Approve it with --on-ask prompt or wait, name it in `policy.allow`, or do that step yourself."
            }
            Decider::Policy => "Do that step yourself, or change `policy.deny`.",
            Decider::Timeout => "Resume the session to be asked again.",
            _ => "Pass --on-ask allow, allow it in the agent's permission config, or do that step yourself.",
        };
        Err(Error::new(
            Code::RequestDenied,
            format!("The {tool} request `{summary}` was refused: {reason}.{others}"),
            next,
        ))
    }

    fn name(&self, text: &str) -> Clean {
        self.stored.line(text, NAME_CHARS)
    }

    pub fn masked_summary(&self, request: &str) -> Clean {
        marked(&self.stored, request, LINE_CHARS)
    }

    fn line(&self, text: &str) -> Clean {
        self.shown.line(text, LINE_CHARS)
    }

    fn remember(&self, moment: Moment) {
        self.save(|index, id| index.add_moment(id, &moment));
    }

    /// A row that cannot be written is no reason to stop paid work. The turn's last write reports it.
    fn save(&self, write: impl FnOnce(&Index, &str) -> Result<()>) {
        if let Some(Err(error)) = self.result.session_id.as_ref().map(|id| write(self.index, id)) {
            tracing::warn!("{}", error.message);
        }
    }
}

fn merge(all: &mut BTreeMap<Clean, FileChange>, file: FileChange) {
    all.entry(file.path.clone()).and_modify(|before| before.add(&file)).or_insert(file);
}

/// Of sanitised text. An agent's history can differ from its stream in whitespace.
pub fn answer_digest(turn_id: &str, answer: &str) -> String {
    Digest::default().add(turn_id).add(answer.split_whitespace().collect::<String>()).finish()
}

/// On one line, with its line ends marked, so that a comment does not seem to cover the next command.
fn marked(cleaner: &Cleaner, text: &str, limit: usize) -> Clean {
    cleaner.line(&cleaner.clean(text).trim().replace('\n', " ⏎ "), limit)
}
