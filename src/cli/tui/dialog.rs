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

impl Dialog {
    pub fn fill(&mut self, title: &str, text: &str) {
        if let Self::Pager(pager) = self
            && pager.title == title
        {
            *pager = Pager::new(title, text);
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
    lines: Vec<String>,
    pub scroll: usize,
}

impl Pager {
    pub fn new(title: &str, text: &str) -> Self {
        let lines = text.trim_end().lines().map(|line| line.replace('\t', "    ")).collect();
        Self { title: title.into(), lines, scroll: 0 }
    }

    pub fn loading(title: &str) -> Self {
        Self::new(title, &paint(DIM, "Loading…"))
    }

    /// The lines in view, and whether there are more below. Only those near the view are wrapped.
    pub fn view(&mut self, width: usize, height: usize) -> (Vec<String>, bool) {
        let wrap = |line: &String| {
            // The rest of a row goes on under its last column.
            let start = console::strip_ansi_codes(line).chars().take(width / 3).collect::<String>();
            let indent =
                " ".repeat(start.rfind("  ").map_or(0, |at| console::measure_text_width(&start[..at + 2])));
            let options = textwrap::Options::new(width.max(1))
                .subsequent_indent(&indent)
                .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
            textwrap::wrap(line, options).into_iter().map(String::from).collect::<Vec<_>>()
        };
        let mut used = 0;
        let fitting = self.lines.iter().rev().take_while(|line| {
            used += wrap(line).len();
            used <= height
        });
        self.scroll = self.scroll.min(self.lines.len().saturating_sub(fitting.count().max(1)));
        let mut shown: Vec<_> = self.lines[self.scroll..].iter().flat_map(wrap).take(height + 1).collect();
        let has_more = shown.len() > height;
        shown.truncate(height);
        (shown, has_more)
    }
}
