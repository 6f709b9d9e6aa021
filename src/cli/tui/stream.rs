//! The selected session's running or latest turn.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::{
    cli::{
        format::{self, ACCENT, BAD, BOLD, DIM, GOOD, paint},
        view::{Markdown, remark},
    },
    model::{Approval, Event, RunningTool, Session, Snapshot, Status, TurnResult},
};

/// What is kept to scroll back through. The whole conversation is the agent's to give.
const MOST_BLOCKS: usize = 2000;
const MOST_TEXT: usize = 32 << 10;

enum Block {
    Text(String),
    /// With its error, once it has ended.
    Tool(RunningTool, Option<Option<String>>),
    Remark(String),
}

#[derive(Default)]
pub struct Stream {
    /// The session, and how it stood when it was subscribed to.
    session: Option<(String, Status, Timestamp)>,
    pub turn_id: Option<String>,
    is_awaiting: bool,
    is_over: bool,
    snapshot: Option<Snapshot>,
    blocks: VecDeque<Block>,
    is_in_text: bool,
    /// Lines from the end.
    pub scroll: usize,
}

impl Stream {
    /// Whether it needs no new subscription. A session that changes after its turn has ended may have another.
    pub fn shows(&self, selected: Option<&Session>) -> bool {
        match (&self.session, selected) {
            (Some((id, status, time)), Some(now)) => {
                *id == now.id
                    && (!self.is_over || self.is_awaiting || (*status, *time) == (now.status, now.updated_at))
            }
            (shown, now) => shown.is_none() && now.is_none(),
        }
    }

    /// What is shown of the same session stays until the new subscription begins.
    pub fn replaced_by(&mut self, selected: Option<&Session>) -> Self {
        let is_same = self.session.as_ref().map(|(id, ..)| id) == selected.map(|session| &session.id);
        let kept = if is_same { std::mem::take(self) } else { Self::default() };
        let session = selected.map(|it| (it.id.clone(), it.status, it.updated_at));
        Self { session, turn_id: None, is_awaiting: true, ..kept }
    }

    pub fn is_awaiting(&self, session: &str) -> bool {
        self.is_awaiting && self.session.as_ref().is_some_and(|(id, ..)| id == session)
    }

    /// `None` for a session that has had no turn here.
    pub fn begin(&mut self, turn_id: Option<String>) {
        let snapshot = turn_id.as_ref().map(|id| Snapshot::new(TurnResult::new(id, "")));
        *self = Self {
            session: self.session.take(),
            is_over: turn_id.is_none(),
            turn_id,
            snapshot,
            ..Self::default()
        };
    }

    pub fn approvals(&self) -> &[Approval] {
        self.snapshot.as_ref().filter(|_| !self.is_over).map_or(&[], |snapshot| &snapshot.approvals)
    }

    pub fn result(&self) -> Option<&TurnResult> {
        self.snapshot.as_ref().filter(|_| self.is_over).map(|snapshot| &snapshot.turn)
    }

    pub fn learn(&mut self, event: Event) {
        self.snapshot.iter_mut().for_each(|snapshot| snapshot.learn(&event));
        self.blocks.extend(remark(&event).map(Block::Remark));
        match event {
            Event::Text { text } => self.write(&text),
            Event::TextEnd => self.is_in_text = false,
            Event::TextReset if std::mem::take(&mut self.is_in_text) => {
                let open = self.blocks.iter().rposition(|block| matches!(block, Block::Text(_)));
                open.and_then(|at| self.blocks.remove(at));
            }
            Event::ToolStarted(tool) => self.blocks.push_back(Block::Tool(tool, None)),
            Event::ToolFinished { id, error, .. } => {
                let running = self.blocks.iter_mut().rev().find_map(|block| match block {
                    Block::Tool(tool, ending @ None) if tool.id == id => Some(ending),
                    _ => None,
                });
                running.into_iter().for_each(|ending| *ending = Some(error.as_deref().map(String::from)));
            }
            Event::Reset { snapshot } => {
                (self.blocks, self.is_in_text) = Default::default();
                self.write(if snapshot.text.is_empty() { &snapshot.turn.answer } else { &snapshot.text });
                self.is_in_text = !snapshot.text.is_empty();
                self.blocks.extend(snapshot.tools.iter().map(|tool| Block::Tool(tool.clone(), None)));
                self.snapshot = Some(*snapshot);
            }
            Event::Result(result) => {
                if !self.blocks.iter().any(|block| matches!(block, Block::Text(_))) {
                    self.write(&result.answer);
                }
                (self.snapshot, self.is_over) = (Some(Snapshot::new(*result)), true);
            }
            _ => {}
        }
        self.blocks.drain(..self.blocks.len().saturating_sub(MOST_BLOCKS));
    }

    fn write(&mut self, more: &str) {
        if more.is_empty() {
            return;
        }
        if !std::mem::replace(&mut self.is_in_text, true) {
            self.blocks.push_back(Block::Text(String::new()));
        }
        let open = self
            .blocks
            .iter_mut()
            .rev()
            .find_map(|block| if let Block::Text(text) = block { Some(text) } else { None });
        if let Some(text) = open {
            text.push_str(more);
            if text.len() > MOST_TEXT {
                text.replace_range(..text.floor_char_boundary(text.len() - MOST_TEXT / 2), "…");
            }
        }
    }

    /// The lines in view. Blocks that are scrolled out above are never rendered.
    pub fn lines(&mut self, width: usize, height: usize) -> Vec<String> {
        let (mut lines, mut was_text) = (VecDeque::new(), None);
        let wrapped =
            |text: &str| textwrap::wrap(text, width.max(1)).into_iter().map(String::from).collect::<Vec<_>>();
        let ending = self.ending().map(|text| (true, wrapped(&text)));
        let blocks = self.blocks.iter().rev().map(|block| match block {
            Block::Text(text) => (true, Markdown::render(text, width).lines().map(String::from).collect()),
            Block::Remark(text) => (false, wrapped(text)),
            Block::Tool(tool, ending) => (false, vec![tool_line(tool, ending, width)]),
        });
        for (is_text, block) in ending.into_iter().chain(blocks) {
            if lines.len() >= height.saturating_add(self.scroll) {
                break;
            }
            if was_text.replace(is_text).is_some_and(|was_text| was_text || is_text) {
                lines.push_front(String::new());
            }
            block.into_iter().rev().for_each(|line| lines.push_front(line));
        }
        self.scroll = self.scroll.min(lines.len().saturating_sub(height));
        let end = lines.len() - self.scroll;
        lines.drain(end.saturating_sub(height)..end).collect()
    }

    fn ending(&self) -> Option<String> {
        let elsewhere = paint(DIM, "Press t to read the conversation.");
        let Some(result) = self.result() else {
            return match (self.is_over, self.blocks.is_empty() && self.turn_id.is_some()) {
                (true, _) => Some(format!("No turn of it has run through agentproxy.\n{elsewhere}")),
                (_, true) => Some(paint(DIM, "Waiting for the model…")),
                _ => None,
            };
        };
        let facts = paint(
            DIM,
            format!("in {} · {}", format::duration(result.duration_ms), format::usage(&result.usage)),
        );
        let error =
            result.error.as_ref().map(|error| format!("{}\n{}", error.message, paint(DIM, &error.next)));
        let lines = [
            Some(format!("{} {facts}", super::list::status(result.status))),
            error,
            self.blocks.is_empty().then_some(elsewhere),
        ];
        Some(lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    }
}

fn tool_line(tool: &RunningTool, ending: &Option<Option<String>>, width: usize) -> String {
    let (mark, note) = match ending {
        None => (paint(ACCENT, "●"), String::new()),
        Some(None) => (paint(GOOD, "✓"), String::new()),
        Some(Some(error)) => (paint(BAD, "✗"), paint(BAD, format!(" · {}", format::fit(error, width / 3)))),
    };
    let label = format!(
        "{}{mark} {} {}",
        if tool.subagent { "  " } else { "" },
        paint(BOLD, &tool.tool),
        tool.summary
    );
    format::fit(&label, width.saturating_sub(console::measure_text_width(&note))) + &note
}
