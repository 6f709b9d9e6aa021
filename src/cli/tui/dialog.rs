//! What can stand in front of a view, and take the keys.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui::style::Style;
use ratatui_textarea::{TextArea, WrapMode};

use super::{compose::Compose, request::Request};
use crate::cli::format::{DIM, paint};

const PAGE_LINES: isize = 10;

pub enum Dialog {
    Compose(Box<Compose>),
    Request(Box<Request>),
    Pager(Pager),
    Confirm { question: String, choices: Vec<Choice> },
    Export { session: String, path: Box<TextArea<'static>> },
    Filter(Box<TextArea<'static>>),
}

/// A key, what it does, and the command that does it.
pub struct Choice {
    pub key: &'static str,
    pub label: &'static str,
    pub command: Vec<String>,
}

impl Choice {
    pub fn does(&self, verb: &str) -> bool {
        self.command.get(1).is_some_and(|it| it == verb)
    }
}

impl Dialog {
    pub fn fill(&mut self, title: &str, text: &str) {
        if let Self::Pager(pager) = self
            && pager.title == title
        {
            *pager = Pager::new(title, text);
        }
    }

    /// What it is a draft for: a request, a session's follow-up, or with no id a new run.
    pub fn draft_for(&self) -> Option<&str> {
        match self {
            Self::Compose(compose) => Some(compose.session.as_ref().map_or("", |(id, _)| id)),
            Self::Request(request) if request.is_question() => Some(&request.approval.id),
            _ => None,
        }
    }

    pub fn field(&mut self) -> Option<&mut TextArea<'static>> {
        match self {
            Self::Compose(compose) => compose.field(),
            Self::Request(request) => request.typing.as_mut(),
            Self::Export { path: field, .. } | Self::Filter(field) => Some(field),
            Self::Pager(_) | Self::Confirm { .. } => None,
        }
    }
}

pub fn field(placeholder: &str) -> TextArea<'static> {
    let mut field = TextArea::default();
    field.set_cursor_line_style(Style::new());
    field.set_placeholder_text(placeholder);
    field.set_placeholder_style(Style::new().dim());
    field.set_wrap_mode(WrapMode::WordOrGlyph);
    field
}

/// A field that holds one line.
pub fn typed(field: &TextArea) -> String {
    field.lines().join(" ").trim().into()
}

/// How far a key moves through a list or a text.
pub fn scroll_by(key: KeyEvent) -> isize {
    match key.code {
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::PageDown | KeyCode::Char(' ') => PAGE_LINES,
        KeyCode::PageUp => -PAGE_LINES,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        KeyCode::Home | KeyCode::Char('g') => isize::MIN,
        _ => 0,
    }
}

pub struct Pager {
    pub title: String,
    text: String,
    /// The text, wrapped to this width.
    rows: (usize, Vec<String>),
    pub scroll: usize,
    /// It took another dialog's place, so no key that was meant for that one closes it.
    pub needs_escape: bool,
}

impl Pager {
    pub fn new(title: &str, text: &str) -> Self {
        let text = text.trim_end().replace('\t', "    ");
        Self { title: title.into(), text, rows: Default::default(), scroll: 0, needs_escape: false }
    }

    pub fn loading(title: &str) -> Self {
        Self::new(title, &paint(DIM, "Loading…"))
    }

    /// The rows in view, and whether there are more below.
    pub fn view(&mut self, width: usize, height: usize) -> (Vec<String>, bool) {
        if self.rows.0 != width {
            self.rows = (width, self.text.lines().flat_map(|line| wrap(line, width)).collect());
        }
        let rows = &self.rows.1;
        self.scroll = self.scroll.min(rows.len().saturating_sub(height));
        (rows.iter().skip(self.scroll).take(height).cloned().collect(), self.scroll + height < rows.len())
    }
}

fn wrap(line: &str, width: usize) -> Vec<String> {
    if line.len() <= width {
        return vec![line.into()];
    }
    // The rest of a table's row goes on under its last column.
    let start: String = console::strip_ansi_codes(line).chars().take(width / 3).collect();
    let indent = " ".repeat(start.rfind("  ").map_or(0, |at| console::measure_text_width(&start[..at + 2])));
    let options = textwrap::Options::new(width).subsequent_indent(&indent);
    textwrap::wrap(line, options.wrap_algorithm(textwrap::WrapAlgorithm::FirstFit))
        .into_iter()
        .map(String::from)
        .collect()
}
