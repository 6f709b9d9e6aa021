//! A turn on a terminal: finished lines scroll up, and a few below them are redrawn in place.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::Instant,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{FRAME, Options, Screen, markdown::Markdown, remark, waiting, write_result, write_summary};
use crate::{
    cli::{
        format::{self, ACCENT, BAD, BOLD, DIM, GOOD, paint, terminal_size},
        ui::Ui,
    },
    model::{Event, Result, RunningTool, Snapshot, TurnResult, dollars},
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const TEXT_WIDTH: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Text,
    Reasoning,
    Progress,
    Prompt,
}

struct Running {
    indent: &'static str,
    label: String,
    began: Instant,
}

pub struct Live {
    ui: Ui,
    verbose: bool,
    /// Requests are put to the person here.
    prompts: bool,
    /// Stdout is the terminal, so the answer streams there.
    streams_answer: bool,
    /// Since the last reset, so the answer has been among it.
    has_shown_text: bool,
    footer: ProgressBar,
    text: Markdown,
    reasoning: String,
    /// Finished lines that wait for the next frame, each for stdout or for stderr.
    finished: Vec<(Block, String)>,
    last_block: Option<Block>,
    tools: BTreeMap<u32, Running>,
    activity: String,
    is_stopping: bool,
    agent: String,
    cost: f64,
    began: Instant,
}

impl Live {
    pub fn new(ui: Ui, options: &Options) -> Self {
        let footer = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(100));
        footer.set_style(
            ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        let width = terminal_size(io::stdout()).map_or(TEXT_WIDTH, |(columns, _)| columns.min(TEXT_WIDTH));
        Self {
            streams_answer: io::stdout().is_terminal() && !ui.is_json(),
            ui,
            verbose: options.verbose,
            prompts: options.terminal.is_some(),
            has_shown_text: false,
            footer,
            text: Markdown::new(width),
            reasoning: String::new(),
            finished: Vec::new(),
            last_block: None,
            tools: BTreeMap::new(),
            activity: "Starting".into(),
            is_stopping: false,
            agent: String::new(),
            cost: 0.0,
            began: Instant::now(),
        }
    }

    /// An empty line sets each kind of block off from the one before.
    fn add(&mut self, block: Block, lines: String) {
        if !lines.is_empty() {
            let gap =
                if self.last_block.replace(block).is_some_and(|last| last != block) { "\n" } else { "" };
            self.finished.push((block, format!("{gap}{lines}")));
        }
    }

    fn add_progress(&mut self, line: &str) {
        self.end_reasoning();
        self.add(Block::Progress, format!("{line}\n"));
    }

    fn end_reasoning(&mut self) {
        let reasoning = std::mem::take(&mut self.reasoning);
        if reasoning.is_empty() {
            return;
        }
        let wrapped = textwrap::wrap(reasoning.trim(), columns().min(TEXT_WIDTH));
        let lines =
            wrapped.iter().filter(|line| !line.is_empty()).map(|line| paint(DIM.italic(), line) + "\n");
        self.add(Block::Reasoning, lines.collect());
    }

    fn end_text(&mut self) {
        let rest = self.text.finish();
        self.add(Block::Text, rest);
    }

    fn write_finished(&mut self) {
        let (finished, ui) = (std::mem::take(&mut self.finished), &self.ui);
        if finished.is_empty() {
            return;
        }
        self.footer.set_message("");
        self.footer.suspend(|| {
            for (block, lines) in finished {
                match block {
                    Block::Text => drop(ui.print(&lines)),
                    _ => ui.note(lines.strip_suffix('\n').unwrap_or(&lines)),
                }
            }
        });
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.end_text();
        if self.last_block.is_some() {
            self.add_progress(&paint(DIM, "· Some of the turn was missed. It goes on from here."));
        }
        (self.tools, self.has_shown_text) = Default::default();
        (self.agent, self.cost) = (snapshot.agent.to_string(), snapshot.turn.usage.cost_usd);
        let text =
            Some(snapshot.text.clone()).filter(|text| !text.is_empty()).map(|text| Event::Text { text });
        text.into_iter()
            .chain(snapshot.tools.iter().cloned().map(Event::ToolStarted))
            .try_for_each(|event| self.event(&event))?;
        self.activity = if snapshot.approvals.is_empty() { "Working" } else { "Waiting for a person" }.into();
        Ok(())
    }

    fn tool_finished(&mut self, tool: Running, duration_ms: u64, error: Option<&str>) {
        let mark = if error.is_some() { paint(BAD, "✗") } else { paint(GOOD, "✓") };
        let note = match error {
            Some(error) => paint(BAD, format!("· {}", format::fit(error, columns() / 3))),
            None if duration_ms >= 1000 => paint(DIM, format!("· {}", format::duration(duration_ms))),
            None => String::new(),
        };
        let room = columns().saturating_sub(console::measure_text_width(&note) + 2);
        self.add_progress(
            format!("{} {note}", format::fit(&format!("{}{mark} {}", tool.indent, tool.label), room))
                .trim_end(),
        );
    }
}

fn columns() -> usize {
    terminal_size(io::stderr()).map_or(TEXT_WIDTH, |(columns, _)| columns)
}

impl Screen for Live {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.streams_answer &= !event.wants_output();
        waiting(&self.ui, event).filter(|_| !self.prompts).iter().for_each(|lines| self.add_progress(lines));
        match event {
            Event::Reset { snapshot } => self.restore(snapshot)?,
            Event::ApprovalRequested(_) => self.activity = "Waiting for a person".into(),
            Event::ApprovalResolved { .. } if self.prompts => self.activity = "Working".into(),
            Event::Started { agent, .. } => {
                (self.agent, self.activity) = (agent.to_string(), "Waiting for the model".into())
            }
            Event::Model { model } => {
                self.add_progress(&format!(
                    "{} {} {}",
                    paint(ACCENT, "◆"),
                    paint(BOLD, model),
                    paint(DIM, format!("· {}", self.agent))
                ));
                self.last_block = Some(Block::Reasoning);
            }
            Event::Reasoning { text } => {
                self.activity = "Thinking".into();
                self.reasoning.push_str(if self.verbose { text } else { "" });
            }
            Event::Text { text } => {
                self.activity = "Writing".into();
                self.has_shown_text |= !text.is_empty();
                self.end_reasoning();
                let lines = if self.streams_answer { self.text.push(text) } else { String::new() };
                self.add(Block::Text, lines);
            }
            Event::TextEnd => {
                self.activity = "Working".into();
                self.end_text();
            }
            Event::TextReset if self.streams_answer => {
                self.text.finish();
                self.add_progress(&paint(DIM, "· The model starts its answer over."));
            }
            Event::ToolStarted(RunningTool { id, tool, summary, subagent }) => {
                self.activity = "Working".into();
                let (indent, label) =
                    (if *subagent { "  " } else { "" }, format!("{} {summary}", paint(BOLD, tool)));
                self.tools.insert(*id, Running { indent, label, began: Instant::now() });
            }
            Event::ToolFinished { id, duration_ms, error, .. } => {
                self.tools
                    .remove(id)
                    .into_iter()
                    .for_each(|tool| self.tool_finished(tool, *duration_ms, error.as_deref()));
            }
            Event::Usage { usage } => self.cost = usage.cost_usd,
            other => remark(other).iter().for_each(|line| self.add_progress(line)),
        }
        Ok(())
    }

    fn stopping(&mut self) {
        self.is_stopping = true;
    }

    fn make_room(&mut self) {
        self.end_reasoning();
        self.write_finished();
        self.footer.set_message("");
        self.footer.force_draw();
        self.last_block = Some(Block::Prompt);
    }

    fn frame(&mut self) {
        self.write_finished();
        let Some((columns, rows)) = terminal_size(io::stderr()).filter(|_| !self.footer.is_finished()) else {
            return;
        };
        let elapsed = self.began.elapsed();
        let spinner =
            paint(ACCENT, SPINNER[(elapsed.as_millis() / FRAME.as_millis()) as usize % SPINNER.len()]);
        let mut lines: Vec<_> = self.text.preview().lines().map(String::from).collect();
        let next_block = if lines.is_empty() { Block::Progress } else { Block::Text };
        if (!lines.is_empty() || !self.tools.is_empty())
            && self.last_block.is_some_and(|last| last != next_block)
        {
            lines.insert(0, " ".into());
        }
        lines.extend(self.tools.values().map(|tool| {
            let seconds = tool.began.elapsed().as_secs();
            let time = if seconds > 0 { paint(DIM, format!(" {seconds}s")) } else { String::new() };
            format::fit(
                &format!("{}{} {}", tool.indent, paint(ACCENT, "→"), tool.label),
                columns.saturating_sub(8),
            ) + &time
        }));
        let activity = if self.is_stopping { "Stopping" } else { &self.activity };
        let clock = humantime::format_duration(std::time::Duration::from_secs(elapsed.as_secs()));
        let figures = paint(DIM, format!("· {clock} · {}", dollars(self.cost)));
        lines.extend([" ".into(), format!("{spinner} {activity} {figures}")]);
        let visible = &lines[lines.len().saturating_sub(rows.saturating_sub(2).max(1))..];
        let visible: Vec<_> =
            visible.iter().map(|line| format::fit(&line.replace('\t', "    "), columns)).collect();
        self.footer.set_message(self.ui.for_stderr(&visible.join("\n")));
    }

    fn finish(&mut self, result: &TurnResult, wants_output: bool) -> Result<()> {
        if !self.has_shown_text {
            self.event(&Event::Text { text: result.answer.clone() })?;
        }
        self.end_reasoning();
        self.end_text();
        self.write_finished();
        self.footer.finish_and_clear();
        let written = if self.streams_answer { Ok(()) } else { write_result(&self.ui, result, wants_output) };
        if self.last_block.is_some() {
            self.ui.note("");
        }
        write_summary(&self.ui, result);
        written
    }
}
