//! The views besides the sessions. Each is a command's table, with a row selected.

use crate::cli::format::{ACCENT, DIM, paint};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Runtimes,
    Providers,
    Policy,
    Config,
}

impl Tab {
    pub const ALL: [Self; 4] = [Self::Runtimes, Self::Providers, Self::Policy, Self::Config];

    pub fn name(self) -> &'static str {
        match self {
            Self::Runtimes => "Runtimes",
            Self::Providers => "Providers",
            Self::Policy => "Policy",
            Self::Config => "Config",
        }
    }

    pub fn command(self) -> &'static [&'static str] {
        match self {
            Self::Runtimes => &["runtime", "list"],
            Self::Providers => &["providers", "list"],
            Self::Policy => &["policy", "log"],
            Self::Config => &["config", "get", "--verbose"],
        }
    }
}

pub struct Page {
    pub tab: Tab,
    /// A table's heading, or all that was printed instead of a table.
    heading: Vec<String>,
    rows: Vec<String>,
    at: usize,
    top: usize,
    pub is_loading: bool,
    pub is_outdated: bool,
}

impl Page {
    pub fn new(tab: Tab) -> Self {
        let heading = vec![paint(DIM, "Loading…")];
        Self { tab, heading, rows: Vec::new(), at: 0, top: 0, is_loading: false, is_outdated: false }
    }

    /// Says whether it has changed again meanwhile.
    pub fn fill(&mut self, printed: &str) -> bool {
        self.heading = printed.lines().map(String::from).collect();
        let first = console::strip_ansi_codes(self.heading.first().map_or("", String::as_str));
        let start = match self.tab {
            Tab::Config if first.contains(" = ") => 0,
            _ if !first.contains(char::is_lowercase) => 1,
            _ => usize::MAX,
        };
        self.rows = self.heading.split_off(start.min(self.heading.len()));
        self.step(0);
        self.is_loading = false;
        std::mem::take(&mut self.is_outdated)
    }

    pub fn step(&mut self, by: isize) {
        self.at = self.at.saturating_add_signed(by).min(self.rows.len().saturating_sub(1));
    }

    pub fn selected(&self) -> Option<&String> {
        self.rows.get(self.at)
    }

    /// The selected row's first column.
    pub fn selected_id(&self) -> Option<String> {
        console::strip_ansi_codes(self.selected()?).split_whitespace().next().map(String::from)
    }

    pub fn lines(&mut self, width: usize, height: usize) -> Vec<String> {
        if self.rows.is_empty() {
            let wrapped =
                self.heading.iter().flat_map(|line| textwrap::wrap(line, width.saturating_sub(2).max(1)));
            return wrapped.map(|line| format!(" {line}")).collect();
        }
        let room = height.saturating_sub(self.heading.len()).max(1);
        self.top = self
            .top
            .clamp((self.at + 1).saturating_sub(room), self.at)
            .min(self.rows.len().saturating_sub(room));
        let rows = self.rows.iter().enumerate().skip(self.top).take(room);
        let rows =
            rows.map(|(at, row)| if at == self.at { paint(ACCENT, "▌") + row } else { format!(" {row}") });
        self.heading.iter().map(|line| format!(" {line}")).chain(rows).collect()
    }
}
