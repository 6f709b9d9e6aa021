//! Puts an agent's requests to the person at the terminal, one at a time.
//!
//! It reads whole lines and leaves the terminal's mode alone, so there is nothing to restore.

use std::{collections::VecDeque, fs::File, io::Read};

use anstyle::Style;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    termios::{self, QueueSelector},
};

use crate::{
    cli::{
        format::{self, ACCENT, BOLD, DIM, WARN, paint, terminal_size},
        ui::Ui,
    },
    model::{Approval, Decider, Event, Question, Reply, Subject},
};

/// The terminal, if this command is in its foreground and shows its progress there.
pub fn terminal() -> Option<File> {
    let is_in_front = termios::tcgetpgrp(std::io::stderr()).ok()? == rustix::process::getpgrp();
    File::open("/dev/tty").ok().filter(|_| is_in_front)
}

enum Stage {
    Choosing,
    Reason,
    /// The answers so far.
    Questions(Vec<Vec<String>>),
}

pub struct Prompter {
    ui: Ui,
    terminal: File,
    queue: VecDeque<Approval>,
    /// For the first in the queue, once it is shown, with the lock that keeps other commands' prompts off.
    shown: Option<(Stage, Option<File>)>,
}

impl Prompter {
    pub fn new(ui: Ui, terminal: File) -> Self {
        Self { ui, terminal, queue: VecDeque::new(), shown: None }
    }

    pub fn is_busy(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_showing(&self) -> bool {
        self.shown.is_some()
    }

    pub fn event(&mut self, event: &Event) {
        match event {
            Event::ApprovalRequested(approval) => self.queue.push_back((**approval).clone()),
            Event::Reset { snapshot } => {
                let is_open = |id: &String| snapshot.approvals.iter().any(|open| open.id == *id);
                let gone: Vec<_> =
                    self.queue.iter().map(|it| it.id.clone()).filter(|id| !is_open(id)).collect();
                gone.iter().for_each(|id| self.close(id, None));
                let new =
                    snapshot.approvals.iter().filter(|open| self.queue.iter().all(|it| it.id != open.id));
                self.queue.extend(new.cloned().collect::<Vec<_>>());
            }
            Event::ApprovalResolved { id, by, .. } => self.close(id, *by),
            _ => {}
        }
    }

    /// What the screen would only show once the prompt has been answered.
    pub fn interject(&self, notice: &str) {
        self.ui.note(paint(DIM, format!("\n· {notice}")));
        self.invite();
    }

    fn close(&mut self, id: &str, by: Option<Decider>) {
        if self.queue.front().is_some_and(|first| first.id == *id) && self.shown.take().is_some() {
            let why = match by {
                Some(Decider::Timeout) => "No answer came in time.",
                Some(_) => "It was answered elsewhere.",
                None => "The agent no longer waits for it.",
            };
            self.discard_typing();
            self.ui.note(paint(DIM, format!("\n  {why}")));
        }
        self.queue.retain(|approval| approval.id != *id);
    }

    /// Shows the next request or reads what was typed, without waiting. Gives the reply once it is whole.
    pub fn step(&mut self) -> Option<(String, Reply)> {
        if self.shown.is_none() {
            self.show();
        }
        let line = self.typed_line()?;
        let reply = self.read(line.trim())?;
        self.shown = None;
        self.queue.pop_front().map(|approval| (approval.id, reply))
    }

    fn show(&mut self) {
        let Some(approval) = self.queue.front() else { return };
        let name = termios::ttyname(std::io::stderr(), Vec::new()).ok();
        let lock = name.and_then(|name| File::open(name.to_str().ok()?).ok());
        if lock.as_ref().is_some_and(|lock| matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
        {
            return;
        }
        // What was typed before the request was shown is no answer to it.
        self.discard_typing();
        let text = describe(approval, columns());
        self.ui.note(format!("\n{text}"));
        let height = text.lines().count();
        if terminal_size(std::io::stderr()).is_some_and(|(_, rows)| height + 4 > rows) {
            self.ui.note(paint(WARN, format!("  It is {height} lines long: scroll up to read all of it.")));
        }
        let stage = match &approval.subject {
            Subject::Permission { .. } | Subject::Plan { .. } => Stage::Choosing,
            Subject::Question { .. } => Stage::Questions(Vec::new()),
        };
        self.shown = Some((stage, lock));
        self.invite();
    }

    fn discard_typing(&self) {
        let _ = termios::tcflush(&self.terminal, QueueSelector::IFlush);
    }

    fn typed_line(&mut self) -> Option<String> {
        self.shown.as_ref()?;
        poll(&mut [PollFd::new(&self.terminal, PollFlags::IN)], Some(&Timespec::default()))
            .ok()
            .filter(|ready| *ready > 0)?;
        let mut line = [0; 4096];
        let length = self.terminal.read(&mut line).ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&line[..length]).into())
    }

    fn invite(&self) {
        let Some(((stage, _), approval)) = self.shown.as_ref().zip(self.queue.front()) else { return };
        let key = |key| paint(BOLD, format!("[{key}]"));
        let lead = match (stage, &approval.subject) {
            (Stage::Questions(answers), Subject::Question { questions }) => {
                questions.get(answers.len()).map(|it| question(it, columns())).unwrap_or_default()
            }
            (Stage::Reason, Subject::Plan { .. }) => {
                format!("  What to change {}", paint(DIM, "(Enter to drop the plan)"))
            }
            (_, Subject::Plan { .. }) => format!("  {} approve  {} request changes", key("y"), key("n")),
            (Stage::Reason, _) => format!("  Reason for the model {}", paint(DIM, "(Enter for none)")),
            _ => format!("  {} allow once  {} allow for this session  {} deny", key("y"), key("s"), key("n")),
        };
        self.ui.ask(&format!("{lead} {} ", paint(ACCENT, "›")));
    }

    fn read(&mut self, typed: &str) -> Option<Reply> {
        let ((stage, _), approval) = self.shown.as_mut().zip(self.queue.front())?;
        let (first, rest) = typed.split_once([' ', ',', ':']).unwrap_or((typed, ""));
        let deny = |reason: &str| {
            Some(Reply::Deny { reason: Some(reason.trim().to_owned()).filter(|it| !it.is_empty()) })
        };
        match (&mut *stage, &approval.subject) {
            (Stage::Questions(answers), Subject::Question { questions }) => {
                match questions.get(answers.len()).map(|question| question.read(typed)) {
                    Some(Ok(answer)) => answers.push(answer),
                    Some(Err(problem)) => self.ui.note(paint(WARN, format!("  {problem}"))),
                    None => {}
                }
                if answers.len() == questions.len() {
                    return Some(Reply::Answer { answers: std::mem::take(answers) });
                }
            }
            (Stage::Reason, _) => return deny(typed),
            _ => match (first.to_lowercase().as_str(), rest) {
                ("y" | "yes" | "once", "") => return Some(Reply::Allow { for_session: false }),
                ("s" | "session", "") => return Some(Reply::Allow { for_session: true }),
                ("n" | "no" | "deny", "") => *stage = Stage::Reason,
                ("n" | "no" | "deny", reason) => return deny(reason),
                _ => self.ui.note(paint(WARN, "  Type y, s or n, and press Enter.")),
            },
        }
        self.invite();
        None
    }
}

impl Drop for Prompter {
    fn drop(&mut self) {
        if self.is_showing() {
            self.ui.note("");
        }
    }
}

/// Each line behind a margin, so that none can pass for one of ours.
fn quoted(text: &str, columns: usize, style: impl Fn(&str) -> Style) -> String {
    let width = columns.saturating_sub(4).max(8);
    let mut rows = String::new();
    for line in text.lines() {
        let (shown, style) = (line.replace('\t', "    "), style(line));
        let (mut start, mut used) = (0, 0);
        for (at, c) in shown.char_indices() {
            let columns = console::measure_text_width(c.encode_utf8(&mut [0; 4]));
            if used + columns > width {
                rows += &row(start, &shown[start..at], style);
                (start, used) = (at, 0);
            }
            used += columns;
        }
        rows += &row(start, &shown[start..], style);
    }
    rows
}

fn row(start: usize, text: &str, style: Style) -> String {
    format!("\n  {} {}", paint(DIM, if start == 0 { "│" } else { "┆" }), paint(style, text))
}

pub fn columns() -> usize {
    terminal_size(std::io::stderr()).map_or(usize::MAX, |(columns, _)| columns)
}

/// With its first question, for where there is no room to answer.
pub fn preview(approval: &Approval, columns: usize) -> String {
    let first =
        if let Subject::Question { questions } = &approval.subject { questions.first() } else { None };
    describe(approval, columns)
        + &first.map(|it| quoted(&it.text, columns, |_| Style::new())).unwrap_or_default()
}

/// The whole request, but for its questions.
pub fn describe(approval: &Approval, columns: usize) -> String {
    let who = if approval.subagent { "A subagent" } else { "The agent" };
    let left = approval
        .expires_at
        .map(|at| jiff::Timestamp::now().duration_until(at).as_secs_f64().round().max(0.0));
    let left = left.map(|left| {
        let rounded = match left / 60.0 {
            ..2.0 => format!("{left}s"),
            minutes @ ..120.0 => format!("{}m", minutes.round()),
            minutes => format!("{}h", (minutes / 60.0).round()),
        };
        format!(" · {rounded} to answer")
    });
    let heading = |what: &str| {
        format!(
            "{} {}{}",
            paint(WARN, "?"),
            paint(BOLD, format!("{who} {what}")),
            paint(DIM, left.as_deref().unwrap_or_default())
        )
    };
    if let Subject::Plan { plan } = &approval.subject {
        return heading("has a plan") + &quoted(plan, columns, |_| Style::new());
    }
    let Subject::Permission { tool, detail, directory, diff, caution, rule, reason } = &approval.subject
    else {
        return heading("has a question");
    };
    let mut text = match &**tool {
        "shell" => heading("wants to run a command"),
        "edit" => heading("wants to change a file"),
        other => heading(&format!("wants to use {}", format::one_line(other))),
    };
    text += &quoted(detail, columns, |_| Style::new());
    text += &quoted(diff.as_deref().unwrap_or_default(), columns, format::patch_line);
    let notes = [
        directory.as_ref().map(|directory| format!("In {}", format::one_line(directory))),
        caution.as_ref().map(|caution| format!("It {}", format::one_line(caution))),
        rule.as_ref().zip(reason.as_ref()).map(|(rule, reason)| format!("Guard: it {reason} ({rule})")),
    ];
    for note in notes.into_iter().flatten() {
        text.extend(indented(&note, columns).map(|line| format!("\n{}", paint(WARN, line))));
    }
    text
}

fn indented(text: &str, columns: usize) -> impl Iterator<Item = String> {
    let options =
        textwrap::Options::new(columns.clamp(12, 1000)).initial_indent("  ").subsequent_indent("    ");
    textwrap::wrap(text, options).into_iter().map(String::from)
}

pub fn question(question: &Question, columns: usize) -> String {
    let choices = question.choices.iter().zip(1..).map(|(choice, number)| {
        let (label, description) = (format::one_line(&choice.label), format::one_line(&choice.description));
        let whole = format!("{} {label}  {}", paint(BOLD, format!("[{number}]")), paint(DIM, description));
        indented(&whole, columns).map(|line| format!("\n{line}")).collect::<String>()
    });
    let how = match (question.choices.is_empty(), question.multiple, question.free_text) {
        (true, ..) => "Your answer",
        (_, true, true) => "Numbers, such as 1,2, or your own answer",
        (_, true, false) => "Numbers, such as 1,2",
        (_, false, true) => "A number, or your own answer",
        (_, false, false) => "A number",
    };
    format!(
        "{}{}\n  {how}",
        quoted(&question.text, columns, |_| Style::new()).trim_start_matches('\n'),
        choices.collect::<String>()
    )
}
