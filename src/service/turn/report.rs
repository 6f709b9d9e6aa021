//! Cleans a provider's signals and turns them into events, index rows and the turn's result.

use std::{collections::HashMap, time::Instant};

use crate::{
    model::{Code, Denial, Error, Event, Result, RuntimeRef, Session, TurnResult},
    provider::{RequestKind, Signal},
    runtime::Target,
    store::{Index, Moment},
    text::{Clean, CleanStream, Cleaner},
};

const NAME_CHARS: usize = 200;
const LINE_CHARS: usize = 500;
const DENIAL_REASON: &str = "needs approval, and the run is unattended";

pub struct Report<'a> {
    index: &'a Index,
    emit: &'a (dyn Fn(Event) + Sync),
    secrets: Vec<String>,
    redact: bool,
    /// For the index, which is redacted whatever the config says.
    pub stored: Cleaner,
    shown: Cleaner,
    text: CleanStream,
    reasoning: CleanStream,
    /// The text since the last block ended.
    block: Clean,
    running_tools: HashMap<u32, (String, Instant)>,
    used_tools: bool,
    began: Instant,
    result: TurnResult,
}

impl<'a> Report<'a> {
    pub fn new(index: &'a Index, target: &Target, emit: &'a (dyn Fn(Event) + Sync)) -> Self {
        let stored = target.cleaner();
        let shown = stored.for_output(target.redact);
        Self {
            index,
            emit,
            secrets: target.secrets.clone(),
            redact: target.redact,
            text: shown.stream(),
            reasoning: shown.stream(),
            stored,
            shown,
            block: Clean::default(),
            running_tools: HashMap::new(),
            used_tools: false,
            began: Instant::now(),
            result: TurnResult::new(&target.provider_id),
        }
    }

    /// Adds the secrets that only the runtime knows. No text has streamed yet.
    pub fn also_mask<'s>(&mut self, secrets: impl Iterator<Item = &'s String>) {
        self.secrets.extend(secrets.cloned());
        self.stored = Cleaner::new(&self.secrets);
        self.shown = self.stored.for_output(self.redact);
        (self.text, self.reasoning) = (self.shown.stream(), self.shown.stream());
    }

    pub fn runs_on(&mut self, runtime: RuntimeRef) {
        self.result.runtime = Some(runtime);
    }

    /// From here on, the outcome is written to this session.
    pub fn started(&mut self, session: &Session, agent: &str, runtime: RuntimeRef) {
        let (provider_session_id, agent) = (self.name(&session.provider_session_id), self.name(agent));
        let event = Event::Started { session_id: session.id.clone(), provider_session_id, agent, runtime };
        self.result.learn(&event);
        (self.emit)(event);
    }

    pub fn has_started(&self) -> bool {
        self.result.session_id.is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if let Some(event) = self.translate(signal) {
            (self.emit)(event);
        }
    }

    fn translate(&mut self, signal: Signal) -> Option<Event> {
        let text_event = |text: Clean, event: fn(Clean) -> Event| (!text.is_empty()).then(|| event(text));
        Some(match signal {
            Signal::Working => return None,
            Signal::Model(model) => {
                let model =
                    Some(self.name(&model)).filter(|model| self.result.model.as_ref() != Some(model))?;
                self.save(|index, id| index.note_model(id, &model));
                self.result.model = Some(model.clone());
                Event::Model { model }
            }
            Signal::Text(text) => {
                let text = self.text.push(&text);
                self.block.push(&text);
                text_event(text, |text| Event::Text { text })?
            }
            Signal::TextEnd => {
                let text = self.text.finish();
                self.block.push(&text);
                text_event(text, |text| Event::Text { text }).into_iter().for_each(self.emit);
                let block = Some(std::mem::take(&mut self.block)).filter(|block| !block.is_empty())?;
                if !block.trim().is_empty() {
                    self.result.answer = block;
                }
                Event::TextEnd
            }
            Signal::TextReset => {
                self.text.finish();
                self.block = Clean::default();
                Event::TextReset
            }
            Signal::Reasoning(text) => {
                text_event(self.reasoning.push(&text), |text| Event::Reasoning { text })?
            }
            Signal::ReasoningEnd => text_event(self.reasoning.finish(), |text| Event::Reasoning { text })?,
            Signal::ToolStarted { id, tool, summary, subagent, .. } => {
                self.used_tools = true;
                let event =
                    Event::ToolStarted { id, tool: self.name(&tool), summary: self.line(&summary), subagent };
                self.running_tools.insert(id, (tool, Instant::now()));
                event
            }
            Signal::ToolFinished { id, error } => {
                let (tool, began) = self.running_tools.remove(&id)?;
                let (tool, duration_ms) = (self.name(&tool), began.elapsed().as_millis() as u64);
                self.remember(Moment::Tool { tool: tool.clone(), ok: error.is_none(), duration_ms });
                Event::ToolFinished { id, tool, duration_ms, error: error.map(|error| self.line(&error)) }
            }
            Signal::Spent { usage, .. } => {
                self.save(|index, id| index.add_usage(id, &usage));
                self.result.usage += usage;
                Event::Usage { usage: self.result.usage }
            }
            Signal::Retry { attempt, wait, message, .. } => {
                self.remember(Moment::Retry { attempt });
                Event::Retry { attempt, wait_ms: wait.as_millis() as u64, message: self.line(&message) }
            }
            Signal::Request(request) => self.refused(request.kind),
            Signal::Files(files) => {
                self.result.files = files.into_iter().map(|file| file.clean(&self.shown)).collect();
                return None;
            }
            Signal::Notice(message) => Event::Notice { message: self.line(&message) },
        })
    }

    fn refused(&mut self, request: RequestKind) -> Event {
        match request {
            RequestKind::Questions(questions) => {
                self.remember(Moment::Question);
                Event::Question { text: self.line(&questions.join(" ")) }
            }
            RequestKind::Permission { tool, summary } => {
                self.remember(Moment::Denied { tool: self.name(&tool), summary: self.name(&summary) });
                let denial = Denial {
                    tool: self.name(&tool),
                    summary: self.line(&summary),
                    reason: self.line(DENIAL_REASON),
                };
                self.result.denials.push(denial.clone());
                Event::Denied(denial)
            }
        }
    }

    pub fn finish(mut self, outcome: Result<()>) -> TurnResult {
        self.signal(Signal::ReasoningEnd);
        self.signal(Signal::TextEnd);
        let mut unfinished: Vec<_> = self.running_tools.keys().copied().collect();
        unfinished.sort_unstable();
        unfinished
            .into_iter()
            .for_each(|id| self.signal(Signal::ToolFinished { id, error: Some("stopped".into()) }));
        let mut error = outcome.and_then(|()| self.judge()).err();
        if let Some(id) = &self.result.session_id {
            let failure = error.as_ref().map(|error| error.clean(&self.stored));
            let saved = self.index.end_turn(id, failure.as_ref(), self.result.usage, self.result.files.len());
            error = error.or(saved.err());
        }
        let session = self.result.session_id.as_deref().unwrap_or("no session");
        tracing::info!(
            "turn of {session} ended with exit {}",
            error.as_ref().map_or(0, |error| error.code.exit())
        );
        self.result.ended(error.map(|error| error.clean(&self.shown)), self.began.elapsed())
    }

    /// What agents call success and a caller would not.
    fn judge(&self) -> Result<()> {
        if let Some(first) = self.result.denials.first() {
            let others = match self.result.denials.len() - 1 {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            let message = format!(
                "A request was refused because nobody could approve it: {} `{}`{others}.",
                first.tool, first.summary
            );
            return Err(Error::new(
                Code::RequestDenied,
                message,
                "Allow it in the agent's permission config, or do that step yourself.",
            ));
        }
        if self.result.answer.is_empty() && !self.used_tools {
            let next = "Try again, or choose another model with --model.";
            return Err(Error::new(Code::ModelEmpty, "The model returned nothing and did nothing.", next));
        }
        Ok(())
    }

    fn name(&self, text: &str) -> Clean {
        self.stored.line(text, NAME_CHARS)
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
