//! The sessions: those that wait, those that run, then the others from the newest. Only what is looked at is loaded.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::{
    cli::format::{self, BOLD, DIM, paint},
    host::types::Sessions,
    model::{Session, Status},
};

pub const PAGE: u32 = 100;

#[derive(Default)]
pub struct List {
    /// Whatever the filter is.
    active: Vec<Session>,
    /// In the host's order, with the active ones among them.
    loaded: Vec<Session>,
    next_page: Option<String>,
    /// Both together, as they are shown.
    rows: Vec<Session>,
    at: usize,
    top: usize,
    /// A session to select as soon as it is listed.
    pub wanted: Option<String>,
    pub filter: String,
    pub is_loading: bool,
    pub has_loaded: bool,
}

impl List {
    pub fn selected(&self) -> Option<&Session> {
        self.rows.get(self.at)
    }

    pub fn count(&self, status: Status) -> usize {
        self.active.iter().filter(|session| session.status == status).count()
    }

    /// As in `3/100+`.
    pub fn position(&self) -> String {
        let more = if self.next_page.is_some() { "+" } else { "" };
        format!("{}/{}{more}", (self.at + 1).min(self.rows.len()), self.rows.len())
    }

    pub fn step(&mut self, by: isize) {
        self.at = self.at.saturating_add_signed(by).min(self.rows.len().saturating_sub(1));
    }

    /// Selects the first session that waits, unless the selected one does.
    pub fn go_to_waiting(&mut self) {
        if self.selected().is_none_or(|it| it.status != Status::Waiting) {
            self.wanted = self.active.first().map(|session| session.id.clone());
            self.arrange();
        }
    }

    pub fn wanted_page(&self) -> Option<String> {
        self.next_page.clone().filter(|_| !self.is_loading && self.at + PAGE as usize / 2 > self.rows.len())
    }

    pub fn set_filter(&mut self, filter: String) {
        (self.filter, self.next_page) = (filter, None);
        self.loaded.clear();
    }

    /// It shows with the page that is asked for beside it.
    pub fn set_active(&mut self, mut active: Vec<Session>) {
        active.sort_by_key(|session| session.status != Status::Waiting);
        self.active = active;
    }

    pub fn add_page(&mut self, Sessions { sessions, next_cursor }: Sessions, is_first: bool) {
        let order = |session: &Session| (session.updated_at, session.id.clone());
        if !is_first {
            self.loaded.extend(sessions);
            self.next_page = next_cursor;
        } else if let Some(last) =
            sessions.last().map(order).filter(|_| next_cursor.is_some() && self.loaded.len() > sessions.len())
        {
            // Later pages stay as they were, since a session that changes moves to the first.
            self.loaded.retain(|session| order(session) < last);
            self.loaded.splice(..0, sessions);
        } else {
            (self.loaded, self.next_page) = (sessions, next_cursor);
        }
        self.has_loaded = true;
        self.arrange();
    }

    pub fn forget(&mut self, id: &str) {
        self.loaded.retain(|session| session.id != id);
    }

    fn arrange(&mut self) {
        let (before, mut seen) = (self.selected().map(|session| session.id.clone()), HashSet::new());
        let matches =
            |session: &&Session| self.filter.is_empty() || self.loaded.iter().any(|it| it.id == session.id);
        let all = self.active.iter().filter(matches).chain(&self.loaded);
        self.rows = all.filter(|session| seen.insert(session.id.as_str())).cloned().collect();
        let place =
            |id: &Option<String>| self.rows.iter().position(|session| Some(&session.id) == id.as_ref());
        let (wanted, before) = (place(&self.wanted), place(&before));
        self.wanted.take_if(|_| wanted.is_some());
        self.at = wanted.or(before).unwrap_or(self.at);
        self.step(0);
    }

    /// Two lines for each session in view.
    pub fn lines(&mut self, width: usize, height: usize) -> Vec<String> {
        let room = (height / 2).max(1);
        self.top = self
            .top
            .clamp((self.at + 1).saturating_sub(room), self.at)
            .min(self.rows.len().saturating_sub(room));
        let shown = self.rows.iter().enumerate().skip(self.top).take(room);
        shown.flat_map(|(at, session)| row(session, at == self.at, width)).collect()
    }
}

pub fn title(session: &Session) -> String {
    let title = format::one_line(session.name.as_ref().unwrap_or(&session.title));
    if title.trim().is_empty() { "(untitled)".into() } else { title }
}

/// A mark of its own for each, since colour may be off.
pub fn status(status: Status) -> String {
    let mark = match status {
        Status::Waiting => "?",
        Status::Running => "●",
        Status::Completed => "✓",
        Status::Failed => "✗",
        Status::Aborted | Status::Interrupted => "!",
        Status::Idle | Status::Lost => "·",
    };
    paint(format::status_style(status), format!("{mark} {}", format::name_of(status)))
}

fn age(then: Timestamp) -> String {
    let is_recent = Timestamp::now().duration_since(then).as_secs() < 60;
    if is_recent { "now".into() } else { format::age(then).replace(" ago", "") }
}

/// `left` gives way to `right`.
pub fn spread(left: &str, right: &str, width: usize) -> String {
    let room = width.saturating_sub(console::measure_text_width(right) + 1);
    let left = format::fit(left, room);
    format!("{left}{}{right}", " ".repeat(room + 1 - console::measure_text_width(&left).min(room)))
}

fn row(session: &Session, is_selected: bool, width: usize) -> [String; 2] {
    let (edge, title) = match is_selected {
        true => (paint(format::ACCENT, "▌"), paint(BOLD, title(session))),
        false => (" ".into(), title(session)),
    };
    let cost = session.usage.cost().map(|cost| cost + " ");
    // The model's own name, without its provider's.
    let model =
        session.model.as_deref().and_then(|model| model.rsplit('/').next()).map(|model| format!(" {model}"));
    let about =
        paint(DIM, format::one_line(&format!("{}{}", session.provider_id, model.unwrap_or_default())));
    let figures = paint(DIM, format!("{}{:>3}", cost.unwrap_or_default(), age(session.updated_at)));
    let width = width.saturating_sub(2);
    [spread(&title, &status(session.status), width), spread(&about, &figures, width)]
        .map(|line| format!("{edge}{line}"))
}
