//! Colours, figures and tables for people.

use std::{fmt::Display, path::Path};

use anstyle::{AnsiColor, Style};
use comfy_table::{ContentArrangement, Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use textwrap::core::display_width;

use crate::{
    model::{Approval, Change, FileChange, Status, Subject, Usage, Worktree},
    text::sanitise,
};

// The terminal's own palette, which is readable on light and dark backgrounds alike.
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// The name that a plain enum value has in JSON.
pub fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

pub fn path(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

pub fn short_path(home: &Path, whole: &Path) -> String {
    path(&whole.strip_prefix(home).map_or(whole.into(), |rest| Path::new("~").join(rest)))
}

pub fn one_line(text: &str) -> String {
    sanitise(text).replace(['\n', '\t'], " ")
}

pub fn status_style(status: Status) -> Style {
    match status {
        Status::Completed => GOOD,
        Status::Running => ACCENT,
        Status::Idle | Status::Lost => DIM,
        Status::Waiting | Status::Aborted | Status::Interrupted => WARN,
        Status::Failed => BAD,
    }
}

pub fn status(status: Status) -> String {
    paint(status_style(status), name_of(status))
}

pub fn usage(usage: &Usage) -> String {
    // Not every agent knows a price, and none is not the same as free.
    let cost = usage.cost().map(|cost| format!(" · {cost}")).unwrap_or_default();
    format!("tokens {}{cost}", usage.tokens())
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds}ms"),
        1000..60_000 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => format!("{}m {:02}s", milliseconds / 60_000, milliseconds / 1000 % 60),
    }
}

pub fn age(then: Timestamp) -> String {
    match Timestamp::now().duration_since(then).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s ago"),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..86_400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

pub fn time(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

pub fn reply_hint(program: &str, approval: &Approval) -> String {
    let (verb, rest) = if matches!(approval.subject, Subject::Question { .. }) {
        ("answer", " TEXT")
    } else {
        ("allow", "")
    };
    format!(
        "{} {}",
        paint(ACCENT, format!("{program} approvals {verb} {}{rest}", approval.id)),
        paint(DIM, "(or deny)")
    )
}

pub fn resume_hint(program: &str, session: &str) -> String {
    format!(
        "  {} {}",
        paint(DIM, "resume:"),
        paint(ACCENT, format!("{program} sessions resume {session} --prompt \"…\""))
    )
}

pub fn worktree(worktree: &Worktree) -> String {
    let state = if worktree.path.exists() { "" } else { ", removed" };
    format!("{} {}", path(&worktree.path), paint(DIM, format!("(branch {}{state})", worktree.branch)))
}

pub fn file(file: &FileChange) -> String {
    let mark = match file.change {
        Change::Added => paint(GOOD, "A"),
        Change::Modified => paint(WARN, "M"),
        Change::Deleted => paint(BAD, "D"),
    };
    let (added, removed) =
        (paint(GOOD, format!("+{}", file.additions)), paint(BAD, format!("-{}", file.deletions)));
    format!("{mark} {} {added} {removed}", one_line(&file.path))
}

/// Columns and rows, if the stream is a terminal.
pub fn terminal_size(stream: impl std::os::fd::AsFd) -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(stream).ok()?;
    Some(if size.ws_col == 0 || size.ws_row == 0 {
        (80, 24)
    } else {
        (size.ws_col.into(), size.ws_row.into())
    })
}

/// Styled text cut to `width` columns.
pub fn fit(styled: &str, width: usize) -> String {
    console::truncate_str(styled, width, "…").into_owned()
}

/// Aligned columns of styled cells, one row a line. On a terminal a row is cut to its width.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header =
        Some(header.iter().map(|title| paint(DIM, title)).collect::<Vec<_>>()).filter(|it| !it.is_empty());
    let rows: Vec<_> = header.into_iter().chain(rows).collect();
    let used: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| display_width(cell)).collect()).collect();
    let widths: Vec<_> = (0..used.first().map_or(0, Vec::len))
        .map(|at| used.iter().map(|row| row[at]).max().unwrap_or(0))
        .collect();
    let (limit, mut lines) = (terminal_size(std::io::stdout()), Vec::new());
    for (row, used) in rows.iter().zip(used) {
        let mut line = String::with_capacity(256);
        for (at, cell) in row.iter().enumerate() {
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', widths[at] + 2 - used[at]));
        }
        line.truncate(line.trim_end().len());
        lines.push(if let Some((columns, _)) = limit { fit(&line, columns) } else { line });
    }
    lines.join("\n")
}

/// Labelled values, one a line and never cut.
pub fn fields(fields: &[(&str, String)]) -> String {
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let lines = fields.iter().filter(|(_, value)| !value.is_empty());
    lines
        .map(|(label, value)| format!("{}  {value}", paint(DIM, format!("{label:width$}"))))
        .collect::<Vec<_>>()
        .join("\n")
}

/// A ruled table of plain cells, wrapped to `width`.
pub fn grid(mut rows: Vec<Vec<String>>, width: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(width.try_into().unwrap_or(u16::MAX));
    if !rows.is_empty() {
        table.set_header(rows.remove(0)).add_rows(rows);
    }
    table.to_string()
}

/// A unified diff in colour.
pub fn patch(patch: &str) -> String {
    let mut in_hunk = false;
    let lines = patch.lines().map(|line| {
        in_hunk |= line.starts_with("@@");
        paint(if in_hunk { patch_line(line) } else { BOLD }, line) + "\n"
    });
    lines.collect()
}

pub fn patch_line(line: &str) -> Style {
    match line.as_bytes().first() {
        Some(b'@') => ACCENT,
        Some(b'+') => GOOD,
        Some(b'-') => BAD,
        _ => Style::new(),
    }
}
