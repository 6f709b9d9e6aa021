//! Shows a turn, on a thread of its own so that a blocked pipe never delays a signal.

mod live;
mod markdown;
mod plain;
pub mod prompt;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use tokio::sync::{mpsc::UnboundedSender, oneshot};

pub use self::markdown::Markdown;
use self::prompt::Prompter;
use super::{
    format::{self, BAD, BOLD, DIM, GOOD, WARN, paint},
    ui::{Format, Ui},
};
use crate::model::{Decider, Event, Reply, Result, Status, Stop, TurnResult, Usage};

const FRAME: Duration = Duration::from_millis(60);
const FILES_SHOWN: usize = 20;

enum Update {
    Event(Event),
    Stopping,
    Result(Box<TurnResult>),
}

trait Screen {
    fn event(&mut self, event: &Event) -> Result<()>;
    fn stopping(&mut self) {}
    fn frame(&mut self) {}
    /// Leaves the end of the screen to a prompt until the next frame.
    fn make_room(&mut self) {}
    /// With `wants_output`, stdout gets the JSON that fits a schema, and no other text.
    fn finish(&mut self, result: &TurnResult, wants_output: bool) -> Result<()>;
}

pub struct Options {
    pub verbose: bool,
    /// Where a person answers requests.
    pub terminal: Option<std::fs::File>,
}

pub struct View {
    updates: mpsc::Sender<Update>,
    done: oneshot::Receiver<()>,
}

impl View {
    /// `failed` is requested if stdout cannot be written.
    pub fn start(ui: Ui, options: Options, replies: UnboundedSender<(String, Reply)>, failed: Stop) -> Self {
        let ((updates, pending), (finished, done)) = (mpsc::channel(), oneshot::channel());
        std::thread::spawn(move || {
            let has_terminal = io::stdout().is_terminal() || io::stderr().is_terminal();
            let own = ui.clone();
            let mut screen: Box<dyn Screen> = match ui.format {
                Format::Stream => Box::new(Lines(ui)),
                _ if has_terminal => Box::new(live::Live::new(ui, &options)),
                _ => Box::new(plain::Plain::new(ui, &options)),
            };
            let mut prompter = options.terminal.map(|terminal| Prompter::new(own, terminal));
            let mut wants_output = false;
            let mut next_frame = Instant::now() + FRAME;
            loop {
                let written = match pending.recv_timeout(next_frame.saturating_duration_since(Instant::now()))
                {
                    Ok(Update::Event(Event::Notice { message }))
                        if prompter.as_ref().is_some_and(Prompter::is_showing) =>
                    {
                        prompter.iter().for_each(|prompter| prompter.interject(&message));
                        Ok(())
                    }
                    Ok(Update::Event(event)) => {
                        prompter.iter_mut().for_each(|prompter| prompter.event(&event));
                        wants_output |= event.wants_output();
                        screen.event(&event)
                    }
                    Ok(Update::Result(result)) => {
                        prompter = None;
                        screen.finish(&result, wants_output)
                    }
                    Ok(Update::Stopping) => {
                        screen.stopping();
                        Ok(())
                    }
                    Err(RecvTimeoutError::Timeout) => Ok(()),
                    Err(RecvTimeoutError::Disconnected) => break,
                };
                written.unwrap_or_else(|error| failed.request(error));
                if Instant::now() >= next_frame {
                    match prompter.as_mut().filter(|prompter| prompter.is_busy()) {
                        Some(prompter) => {
                            if !prompter.is_showing() {
                                screen.make_room();
                            }
                            prompter.step().into_iter().for_each(|reply| drop(replies.send(reply)));
                        }
                        None => screen.frame(),
                    }
                    next_frame = Instant::now() + FRAME;
                }
            }
            drop((prompter, screen));
            let _ = finished.send(());
        });
        Self { updates, done }
    }

    pub fn show(&self, event: Event) {
        let _ = self.updates.send(Update::Event(event));
    }

    pub fn stopping(&self) {
        let _ = self.updates.send(Update::Stopping);
    }

    /// The receiver ends when everything has been written.
    pub fn finish(self, result: Option<TurnResult>) -> oneshot::Receiver<()> {
        result.into_iter().for_each(|result| drop(self.updates.send(Update::Result(result.into()))));
        self.done
    }
}

/// `--stream`
struct Lines(Ui);

impl Screen for Lines {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.0.json(event)
    }

    fn finish(&mut self, result: &TurnResult, _: bool) -> Result<()> {
        self.0.result(result)
    }
}

/// The line for an event that reads the same with and without a terminal.
pub fn remark(event: &Event) -> Option<String> {
    Some(match event {
        Event::Retry { attempt, wait_ms, message } => {
            let when =
                if *wait_ms == 0 { String::new() } else { format!(" in {}", format::duration(*wait_ms)) };
            format!("{} {message}", paint(WARN, format!("↻ retry {attempt}{when}:")))
        }
        Event::Denied(denial) => {
            let why = match &denial.rule {
                Some(rule) if denial.by != Decider::Person => paint(DIM, format!(" · {rule}")),
                _ => String::new(),
            };
            format!("{} {} {}{why}", paint(WARN, "⊘ refused"), paint(BOLD, &denial.tool), denial.summary)
        }
        Event::Question { text } => {
            format!("{} {text} {}", paint(WARN, "? asked"), paint(DIM, "(told that nobody is there)"))
        }
        Event::ApprovalResolved { decision, by: Some(Decider::Person), .. } => {
            paint(DIM, format!("· {}", format::name_of(decision)))
        }
        Event::Notice { message } => paint(DIM, format!("· {message}")),
        _ => return None,
    })
}

/// For someone who is not asked here: the requests that an event says are waiting, and how to answer them.
fn waiting(ui: &Ui, event: &Event) -> Option<String> {
    let approvals = match event {
        Event::ApprovalRequested(approval) => std::slice::from_ref(&**approval),
        Event::Reset { snapshot } => &snapshot.approvals,
        _ => &[],
    };
    let lines = approvals.iter().map(|it| {
        format!("{} {}\n  {}", paint(WARN, "? waiting:"), it.summary, format::reply_hint(&ui.program, it))
    });
    lines.reduce(|all, line| all + "\n" + &line)
}

/// What stdout gets when it is not a terminal: the JSON object, or the answer alone.
fn write_result(ui: &Ui, result: &TurnResult, wants_output: bool) -> Result<()> {
    match &*result.answer {
        _ if ui.is_json() => ui.result(result),
        _ if wants_output => result.output.iter().try_for_each(|output| ui.json(output)),
        "" => Ok(()),
        answer if answer.ends_with('\n') => ui.write(answer),
        answer => ui.write(&format!("{answer}\n")),
    }
}

fn write_summary(ui: &Ui, result: &TurnResult) {
    let mut lines = Vec::new();
    if let Some(id) = result.session_id.as_ref().filter(|_| result.model.is_some()) {
        let mark = if result.ok { paint(GOOD, "✓") } else { paint(BAD, "✗") };
        let model = result.model.as_deref().unwrap_or_default();
        let facts = format!(
            "in {} · {model} · {}",
            format::duration(result.duration_ms),
            format::usage(&result.usage)
        );
        lines.push(format!("{mark} {} {}", format::status(result.status), paint(DIM, facts)));
        lines.extend(result.files.iter().take(FILES_SHOWN).map(|file| format!("  {}", format::file(file))));
        if result.files.len() > FILES_SHOWN {
            lines.push(paint(
                DIM,
                format!("  and {}", format::plural(result.files.len() - FILES_SHOWN, "more file")),
            ));
        }
        lines.extend(
            result
                .worktree
                .iter()
                .map(|it| format!("  {} {}", paint(DIM, "worktree:"), format::worktree(it))),
        );
        lines
            .extend(result.patch.iter().map(|it| format!("  {} {}", paint(DIM, "patch:"), format::path(it))));
        // Not every agent keeps a session in which the model has said nothing.
        let is_empty = result.status == Status::Failed && result.usage == Usage::default();
        lines.extend((!is_empty).then(|| format::resume_hint(&ui.program, id)));
        ui.note(lines.join("\n"));
    }
    result.error.iter().for_each(|failure| ui.explain(failure));
}
