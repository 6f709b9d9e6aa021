//! A session's changes and conversation, for a terminal.

use serde_json::json;

use super::Entered;
use crate::{
    cli::{
        args::SessionRef,
        context::Context,
        format::{self, ACCENT, BAD, BOLD, DIM, GOOD, paint},
        view::Markdown,
    },
    model::{Entry, Outcome, Patch, Result},
    service::sessions::Action,
};

pub async fn diff(context: &Context<'_>, reference: &SessionRef) -> Result<()> {
    let entered = Entered::new(context, reference)?;
    let files: Vec<Patch> = entered.act(Action::Diff).await?;
    if context.ui.is_json() {
        return context.ui.report(json!({ "files": files }), String::new);
    }
    if files.is_empty() {
        context.progress(match crate::config::files::git_root(&entered.session.workspace_path) {
            Some(_) => "No changes are recorded for this session.",
            None => "No changes are recorded: the agent records them only in a git repository.",
        });
    }
    context.ui.print(&files.iter().map(|file| format::patch(&file.patch)).collect::<String>())
}

/// `verbose` adds reasoning and what tools returned.
pub fn conversation(entries: &[Entry], verbose: bool) -> String {
    let width = format::terminal_size(std::io::stdout()).map(|(columns, _)| columns.min(100));
    let (mut out, mut after_tool) = (String::new(), false);
    for entry in entries {
        let margin = |mark: &str, text: &str| textwrap::indent(text.trim_end(), mark) + "\n";
        let block = match entry {
            Entry::User { text, attachments } => {
                let files: String =
                    attachments.iter().map(|name| paint(DIM, format!("  attached: {name}")) + "\n").collect();
                margin(&paint(ACCENT, "> "), text) + &files
            }
            Entry::Assistant { text } => {
                width.map_or_else(|| margin("", text), |width| Markdown::render(text, width))
            }
            Entry::Reasoning { text } if verbose => margin(&paint(DIM, "│ "), text),
            Entry::Reasoning { .. } => continue,
            Entry::Error { text } => format!("{} {text}\n", paint(BAD, "error:")),
            Entry::Tool(call) => {
                let mark = match call.outcome {
                    Outcome::Completed => paint(GOOD, "✓"),
                    Outcome::Failed => paint(BAD, "✗"),
                    Outcome::Unfinished => paint(DIM, "…"),
                };
                let below = match (call.subagent.is_empty(), verbose) {
                    (false, _) => conversation(&call.subagent, verbose),
                    (true, true) => call.output.to_string(),
                    (true, false) => String::new(),
                };
                let below = if below.is_empty() { below } else { margin("    ", &below) };
                format!("{mark} {} {}\n{below}", paint(BOLD, &call.tool), call.summary)
            }
        };
        let is_tool = matches!(entry, Entry::Tool(_));
        let stays_together = std::mem::replace(&mut after_tool, is_tool) && is_tool;
        out.extend([if out.is_empty() || stays_together { "" } else { "\n" }, &block]);
    }
    out
}
