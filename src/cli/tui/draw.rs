//! Lays the screen out. The parts are styled text, as the other commands print it.

use ansi_to_tui::IntoText;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style},
    text::{Line, Text},
    widgets::{Block, BorderType, Clear, Padding},
};
use ratatui_textarea::TextArea;

use super::{
    app::App,
    compose::{Compose, Focus},
    dialog::{Dialog, Pager},
    list::{self, spread},
    page::Tab,
};
use crate::{
    cli::{
        format::{self, BOLD, DIM, WARN, paint},
        view::prompt,
    },
    model::{Session, Status},
};

type Keys<'a> = &'a [(&'a str, &'a str)];

const SMALLEST: (u16, u16) = (40, 10);
/// Below this, there is room for the list alone.
const BOTH_PANES: u16 = 70;
const FILES_SHOWN: usize = 5;

pub fn all(frame: &mut Frame, app: &mut App) {
    let area = frame.area();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        return put(frame, area, &["Too small. q quits.".into()]);
    }
    let [top, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    put(frame, top, &[header(app, area.width.into())]);
    match &mut app.page {
        Some(page) => {
            let inner = pane(frame, body, page.tab.name(), "", 0);
            put(frame, inner, &page.lines(inner.width.into(), inner.height.into()));
        }
        None => sessions(frame, body, app),
    }
    let workspace = format::short_path(&app.home, &app.workspace);
    let is_filtering = matches!(app.dialogs.last(), Some(Dialog::Filter(_)));
    if !app.dialogs.is_empty() && !is_filtering {
        frame.buffer_mut().set_style(body, Style::new().fg(Color::Reset).not_bold().dim());
    }
    let keys = app.dialogs.last_mut().map(|front| dialog(frame, (body, bottom), front, &workspace));
    let footer = keys.or(app.message.clone()).unwrap_or_else(|| hints(view_keys(app), area.width.into()));
    if !is_filtering {
        put(frame, bottom, &[format!(" {footer}")]);
    }
    for cell in &mut frame.buffer_mut().content {
        cell.fg = match cell.fg {
            _ if !app.has_colour => Color::Reset,
            // What waits for a person must stand out, and yellow does not on white.
            Color::Yellow => Color::Magenta,
            other => other,
        };
    }
}

fn text(lines: &[String]) -> Text<'static> {
    lines.join("\n").replace('\t', "    ").into_text().unwrap_or_default()
}

fn line(styled: &str) -> Line<'static> {
    text(&[styled.into()]).lines.pop().unwrap_or_default()
}

fn put(frame: &mut Frame, area: Rect, lines: &[String]) {
    let fitted: Vec<_> =
        lines.iter().take(area.height.into()).map(|line| format::fit(line, area.width.into())).collect();
    frame.render_widget(text(&fitted), area);
}

/// Draws a border, and returns what is inside it.
fn pane(frame: &mut Frame, area: Rect, title: &str, note: &str, padding: u16) -> Rect {
    let room = usize::from(area.width).saturating_sub(6);
    let title = format::fit(title, room);
    let mut block = Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim());
    block = block
        .title(line(&format!(" {} ", paint(BOLD, title))).style(Style::new().not_dim()))
        .padding(Padding::horizontal(padding));
    if !note.is_empty() {
        block = block.title_bottom(line(&format!(" {} ", format::fit(note, room))).right_aligned());
    }
    let inner = block.inner(area);
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    inner
}

/// Those that do not fit are left out from the end, but the last stays.
fn hints(keys: Keys, width: usize) -> String {
    let mut shown: Vec<_> =
        keys.iter().map(|(key, what)| format!("{} {}", paint(BOLD, key), paint(DIM, what))).collect();
    while shown.len() > 1 && console::measure_text_width(&shown.join("  ")) >= width {
        shown.remove(shown.len() - 2);
    }
    shown.join("  ")
}

fn view_keys(app: &App) -> Keys<'static> {
    const END: (&str, &str) = ("?", "help");
    match (app.page.as_ref().map(|page| page.tab), app.list.selected().map(|session| session.status)) {
        (Some(Tab::Runtimes), _) => &[("x", "stop"), ("Esc", "sessions"), ("q", "quit"), END],
        (Some(Tab::Providers), _) => &[("Enter", "models"), ("Esc", "sessions"), ("q", "quit"), END],
        (Some(_), _) => &[("Enter", "whole row"), ("Esc", "sessions"), ("q", "quit"), END],
        (None, None) => &[("n", "new run"), ("S", "sync"), ("d", "doctor"), ("q", "quit"), END],
        (None, Some(Status::Waiting)) => {
            &[("a", "answer"), ("x", "abort"), ("n", "new run"), ("/", "filter"), ("q", "quit"), END]
        }
        (None, Some(Status::Running)) => {
            &[("x", "abort"), ("n", "new run"), ("/", "filter"), ("q", "quit"), END]
        }
        (None, Some(_)) => &[
            ("n", "new run"),
            ("p", "follow up"),
            ("Enter", "open"),
            ("/", "filter"),
            ("q", "quit"),
            ("t", "read"),
            ("c", "diff"),
            ("e", "export"),
            ("s", "share"),
            ("D", "delete"),
            END,
        ],
    }
}

fn header(app: &App, width: usize) -> String {
    let current = app.page.as_ref().map(|page| page.tab.name()).unwrap_or("Sessions");
    let counts = [Status::Waiting, Status::Running].map(|status| match app.list.count(status) {
        0 => None,
        count => Some(paint(format::status_style(status), format!("{count} {}", format::name_of(status)))),
    });
    let machine = app.machine.as_ref().map(|machine| paint(DIM, format::fit(machine, 24)));
    let right = counts.into_iter().chain([machine]).flatten().collect::<Vec<_>>().join("  ") + " ";
    let tabs = |is_short: bool| {
        let names = ["Sessions"].into_iter().chain(Tab::ALL.map(Tab::name)).zip(1..);
        let tabs = names.map(|(name, number)| match (name == current, is_short) {
            (true, _) => paint(BOLD.invert(), format!(" {number} {name} ")),
            (false, true) => paint(DIM, format!(" {number} ")),
            (false, false) => paint(DIM, format!(" {number} {name} ")),
        });
        tabs.collect::<String>()
    };
    spread(&tabs(console::measure_text_width(&(tabs(false) + &right)) >= width), &right, width)
}

fn sessions(frame: &mut Frame, area: Rect, app: &mut App) {
    let title = if app.list.filter.is_empty() {
        "Sessions".into()
    } else {
        format!("Sessions with \"{}\"", app.list.filter)
    };
    let Some(session) = app.list.selected().cloned() else {
        let inner = pane(frame, area, &title, "", 2);
        return put(frame, inner, &empty(app));
    };
    let width = if area.width < BOTH_PANES { area.width } else { (area.width * 2 / 5).clamp(36, 56) };
    let [left, right] = Layout::horizontal([Constraint::Length(width), Constraint::Fill(1)]).areas(area);
    let inner = pane(frame, left, &title, &app.list.position(), 0);
    put(frame, inner, &app.list.lines(inner.width.into(), inner.height.into()));
    if !right.is_empty() {
        detail(frame, right, app, &session);
    }
}

fn empty(app: &App) -> Vec<String> {
    let step = |key: &str, what: &str| format!("{}  {what}", paint(BOLD, key));
    match (app.list.has_loaded, app.list.filter.is_empty()) {
        (false, _) => Vec::new(),
        (true, false) => vec![String::new(), "No session matches. Esc clears the filter.".into()],
        (true, true) => vec![
            String::new(),
            paint(BOLD, "No sessions yet."),
            String::new(),
            step("n", &format!("Start a run in {}", format::short_path(&app.home, &app.workspace))),
            step("S", "Index the sessions that your agents already have"),
            step("d", "Check that an agent is ready"),
        ],
    }
}

/// The file is named above its diff.
fn is_file_header(line: &str) -> bool {
    let line = console::strip_ansi_codes(line);
    let line = line.trim_start_matches([' ', '│']);
    ["diff --git ", "new file mode ", "--- a/", "--- /", "+++ b/"].iter().any(|start| line.starts_with(start))
}

fn detail(frame: &mut Frame, area: Rect, app: &mut App, session: &Session) {
    let (width, height) = (usize::from(area.width).saturating_sub(4), usize::from(area.height));
    let request = app.stream.approvals().first().map(|approval| prompt::preview(approval, width));
    let files = app.stream.result().map_or(&[][..], |result| &result.files);
    let (title, note, lines): (_, _, Vec<_>) = match request {
        Some(text) => (
            paint(WARN, "Waits for you"),
            hints(&[("a", "see all and answer")], width),
            text.lines().filter(|line| !is_file_header(line)).map(String::from).collect(),
        ),
        None => {
            let more = files.len().checked_sub(FILES_SHOWN + 1).map(|more| format!("and {} more", more + 1));
            (
                "Changed files".into(),
                more.unwrap_or_default(),
                files.iter().take(FILES_SHOWN).map(format::file).collect(),
            )
        }
    };
    let lower = if lines.is_empty() { 0 } else { (lines.len() + 2).min(height * 3 / 5) as u16 };
    let [above, below] = Layout::vertical([Constraint::Fill(1), Constraint::Length(lower)]).areas(area);
    let scrolled = if app.stream.scroll > 0 { "PgDn for the latest" } else { "" };
    let inner = pane(frame, above, &list::title(session), scrolled, 1);
    let [about, stream] = Layout::vertical([Constraint::Length(2), Constraint::Fill(1)]).areas(inner);
    let place = format::short_path(&app.home, session.directory());
    put(frame, about, &[paint(DIM, format!("{} · {place}", session.id.get(..10).unwrap_or(&session.id)))]);
    put(frame, stream, &app.stream.lines(width, stream.height.into()));
    if lower > 0 {
        let inner = pane(frame, below, &title, &note, 1);
        put(frame, inner, &lines);
    }
}

fn centred(area: Rect, width: u16, height: usize) -> Rect {
    area.centered(
        Constraint::Length(width.min(area.width)),
        Constraint::Length(height.min(area.height.into()) as u16),
    )
}

/// Draws it, and returns the footer that goes with it.
fn dialog(frame: &mut Frame, (area, footer): (Rect, Rect), dialog: &mut Dialog, workspace: &str) -> String {
    const CANCEL: (&str, &str) = ("Esc", "cancel");
    let hints = |keys: Keys| hints(keys, area.width.into());
    let (widest, tallest) = (usize::from(area.width) - 4, usize::from(area.height) - 2);
    match dialog {
        Dialog::Filter(text) => {
            let [label, rest] =
                Layout::horizontal([Constraint::Length(3), Constraint::Fill(1)]).areas(footer);
            put(frame, label, &[paint(BOLD, " / ")]);
            frame.render_widget(&**text, rest);
            String::new()
        }
        Dialog::Pager(pager) => {
            let (lines, has_more) = pager.view(widest, tallest);
            let used = lines.iter().chain([&pager.title]).map(|line| console::measure_text_width(line)).max();
            let fitted = centred(area, used.unwrap_or_default().max(30) as u16 + 4, lines.len() + 2);
            let place =
                if has_more || pager.scroll > 0 || fitted.height + 4 > area.height { area } else { fitted };
            let inner = pane(frame, place, &pager.title, if has_more { "↓ more" } else { "" }, 1);
            put(frame, inner, &lines);
            hints(&[("↑↓", "scroll"), ("Esc", "close")][usize::from(!has_more && pager.scroll == 0)..])
        }
        Dialog::Confirm { question, choices } => {
            let keys: Vec<_> =
                choices.iter().map(|choice| (choice.key, choice.label)).chain([CANCEL]).collect();
            let text = format!("{question}\n\n{}", self::hints(&keys, usize::MAX));
            let (lines, _) = Pager::new("", &text).view(widest.min(60), tallest);
            let inner = pane(frame, centred(area, 64, lines.len() + 2), "Confirm", "", 1);
            put(frame, inner, &lines);
            String::new()
        }
        Dialog::Export { path, .. } => {
            let inner =
                pane(frame, centred(area, 64, 3), "Export a redacted copy to", ".md, .html or .json", 1);
            frame.render_widget(&**path, inner);
            hints(&[("Enter", "export"), CANCEL])
        }
        Dialog::Request(request) => {
            let lines: Vec<_> = request.text(widest).lines().map(String::from).collect();
            let rows = |field: &TextArea| textwrap::wrap(&field.lines().join("\n"), widest - 1).len().min(4);
            let lower = request.typing.as_ref().map_or(0, |field| rows(field) as u16 + 2);
            let place = centred(area, area.width, lines.len() + 2 + usize::from(lower));
            let [above, below] =
                Layout::vertical([Constraint::Fill(1), Constraint::Length(lower)]).areas(place);
            let more = request.show(lines.len(), usize::from(above.height).saturating_sub(2));
            let more = Some(more).filter(|more| *more > 0);
            let note =
                more.map(|more| paint(WARN.bold(), format!("↓ {} below", format::plural(more, "more line"))));
            let inner = pane(frame, above, "Request", &note.unwrap_or_default(), 1);
            put(frame, inner, &lines[request.scroll..]);
            if let Some(typing) = &request.typing {
                let problem = request.problem.as_ref().map(|problem| paint(WARN, problem));
                let inner = pane(frame, below, "Your reply", &problem.unwrap_or_default(), 1);
                frame.render_widget(typing, inner);
            }
            hints(request.keys())
        }
        Dialog::Compose(form) => {
            compose(frame, centred(area, 76, 12), form, workspace);
            hints(&[("Enter", "send"), ("Ctrl-J", "new line"), ("Tab", "next field"), CANCEL])
        }
    }
}

fn compose(frame: &mut Frame, area: Rect, form: &mut Compose, workspace: &str) {
    let title = form
        .session
        .as_ref()
        .map_or(format!("New run in {workspace}"), |(_, title)| format!("Follow up on {title}"));
    let inner = pane(frame, area, &title, "", 1);
    let rows = Layout::vertical([Constraint::Fill(1), Constraint::Length(1), Constraint::Length(1)])
        .areas::<3>(inner);
    let focus = form.focus;
    let mut labelled = |row: Rect, label: &str, own: Focus| {
        let [left, right] = Layout::horizontal([Constraint::Length(11), Constraint::Fill(1)]).areas(row);
        let label =
            if own == focus { paint(BOLD, format!("▌{label}")) } else { paint(DIM, format!(" {label}")) };
        put(frame, left, &[label]);
        right
    };
    let [prompt, provider, model] = [
        labelled(rows[0], "Prompt", Focus::Prompt),
        labelled(rows[1], "Provider", Focus::Provider),
        labelled(rows[2], "Model", Focus::Model),
    ];
    let mut show = |field: &mut TextArea, area: Rect, own: Focus| {
        field.set_cursor_style(if own == focus { Style::new().reversed() } else { Style::new() });
        frame.render_widget(&*field, area);
    };
    show(&mut form.prompt, prompt, Focus::Prompt);
    show(&mut form.model, model, Focus::Model);
    let names = form.providers.iter().enumerate().map(|(at, name)| match at == form.chosen {
        true => paint(BOLD, format!("◉ {name}")),
        false => paint(DIM, format!("○ {name}")),
    });
    let names: Vec<_> = names.collect();
    let fits = console::measure_text_width(&names.join("  ")) <= provider.width.into();
    put(frame, provider, &[names[if fits { 0 } else { form.chosen }..].join("  ")]);
}
