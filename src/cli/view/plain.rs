//! A turn as lines for a log: progress on stderr, and the answer once on stdout.

use super::{Options, Screen, remark, waiting, write_result, write_summary};
use crate::{
    cli::{format, ui::Ui},
    model::{Event, Result, RunningTool, TurnResult},
};

pub struct Plain {
    ui: Ui,
    verbose: bool,
    /// Text and reasoning so far, which `--verbose` shows unless it turns out to be the answer.
    said: String,
}

impl Plain {
    pub fn new(ui: Ui, options: &Options) -> Self {
        Self { ui, verbose: options.verbose, said: String::new() }
    }

    fn flush(&mut self) {
        let said = std::mem::take(&mut self.said);
        // The margin keeps a model's line from being read as a CI runner's command.
        said.trim().lines().for_each(|line| self.ui.note(format!("│ {line}")));
    }
}

impl Screen for Plain {
    fn event(&mut self, event: &Event) -> Result<()> {
        let line = match event {
            Event::Started { session_id, agent, runtime, .. } => {
                let state = if runtime.warm { "warm" } else { "cold" };
                Some(format!(
                    "session {session_id} · agent {agent} · {state} {} runtime",
                    format::name_of(runtime.mode)
                ))
            }
            Event::Model { model } => Some(format!("model {model}")),
            Event::Text { text } | Event::Reasoning { text } => {
                self.said.push_str(if self.verbose { text } else { "" });
                None
            }
            Event::ToolStarted(RunningTool { tool, summary, subagent, .. }) => {
                Some(format!("{}→ {tool} {summary}", if *subagent { "  " } else { "" }))
            }
            Event::ToolFinished { tool, error: Some(error), .. } => Some(format!("✗ {tool}: {error}")),
            other => remark(other).or_else(|| waiting(&self.ui, other)),
        };
        if let Some(line) = line {
            self.flush();
            self.ui.note(line.trim_end());
        }
        Ok(())
    }

    fn finish(&mut self, result: &TurnResult, wants_output: bool) -> Result<()> {
        self.said.truncate(self.said.strip_suffix(&*result.answer).map_or(usize::MAX, str::len));
        self.flush();
        let written = write_result(&self.ui, result, wants_output);
        write_summary(&self.ui, result);
        written
    }
}
