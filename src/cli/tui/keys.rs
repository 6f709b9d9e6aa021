//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{
    app::{App, Effect, Job, Purpose},
    compose::Compose,
    dialog::{Choice, Dialog, Pager, field, scroll_by, typed},
    list,
    page::{Page, Tab},
    request::Request,
};
use crate::{
    cli::format::{self, BOLD, DIM, paint},
    host::types::{ListProviders, ReplyTo},
    model::{Session, Status},
    text::sanitise,
};

const HELP: &[(&str, &str)] = &[
    ("↑ ↓  j k  g G", "Select"),
    ("PgUp PgDn", "Scroll the selected session's stream"),
    ("1 to 5  Tab", "Sessions, runtimes, providers, policy log, config"),
    ("n", "Start a new run in this workspace"),
    ("p", "Send a follow-up"),
    ("a", "Answer a request; from elsewhere, go to one"),
    ("Enter", "Open the agent's own interface, and come back"),
    ("/", "Filter by title, name, provider or folder"),
    ("t  c", "Read the conversation, or the changes as a diff"),
    ("e  s", "Export to a file, or share"),
    ("x", "Abort the turn, or stop the runtime"),
    ("D", "Delete the session"),
    ("S", "Index the sessions that the agents made themselves"),
    ("d", "Run doctor"),
    ("q", "Quit. Turns go on"),
];

fn choice(key: &'static str, label: &'static str, command: &[&str]) -> Choice {
    Choice { key, label, command: command.iter().map(|word| word.to_string()).collect() }
}

impl App {
    pub fn input(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.message = None;
                let is_interrupt = (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL);
                match self.dialogs.pop() {
                    None if is_interrupt => self.effects.push(Effect::Quit),
                    None if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
                    None => self.in_view(key),
                    Some(Dialog::Filter(_)) if is_interrupt || key.code == KeyCode::Esc => {
                        self.filter(String::new())
                    }
                    Some(dialog) if is_interrupt || key.code == KeyCode::Esc => {
                        if dialog.draft_for().is_some() {
                            self.draft = Some(dialog);
                        }
                    }
                    Some(dialog) => {
                        let kept = self.in_dialog(dialog, key);
                        self.dialogs.extend(kept);
                    }
                }
            }
            // Pasted text is never taken for keys.
            Event::Paste(text) => {
                let text = sanitise(&text.replace("\r\n", "\n").replace('\r', "\n"));
                self.dialogs.last_mut().and_then(Dialog::field).map(|field| field.insert_str(text));
                if let Some(Dialog::Filter(text)) = self.dialogs.last() {
                    self.filter(typed(text));
                }
            }
            _ => {}
        }
        self.follow();
    }

    fn filter(&mut self, text: String) {
        if text != self.list.filter {
            self.list.set_filter(text);
            // Else the page that is on its way asks again.
            if !self.list.is_loading {
                self.refresh();
            }
        }
    }

    /// Gives the dialog back if it stays.
    fn in_dialog(&mut self, mut dialog: Dialog, key: KeyEvent) -> Option<Dialog> {
        let is_enter = key.code == KeyCode::Enter;
        match &mut dialog {
            Dialog::Pager(pager) if !pager.needs_escape && (is_enter || key.code == KeyCode::Char('q')) => {
                return None;
            }
            Dialog::Pager(pager) => pager.scroll = pager.scroll.saturating_add_signed(scroll_by(key)),
            Dialog::Confirm { .. } if key.code == KeyCode::Char('n') => return None,
            Dialog::Confirm { choices, .. } => {
                let chosen = choices.iter().find(|choice| key.code.as_char() == choice.key.chars().next());
                if let Some(chosen) = chosen.filter(|_| key.modifiers.is_empty()) {
                    if chosen.does("delete") {
                        self.list.forget(&chosen.command[2]);
                    }
                    self.act(chosen.command.clone(), None);
                    return None;
                }
            }
            Dialog::Export { session, path } if is_enter && !typed(path).is_empty() => {
                let command =
                    ["sessions", "export", session, &format!("--output={}", typed(path))].map(String::from);
                self.act(command.into(), Some(dialog));
                return None;
            }
            Dialog::Export { .. } if is_enter => {}
            Dialog::Export { path, .. } => drop(path.input(key)),
            Dialog::Filter(_) if is_enter => return None,
            Dialog::Filter(_) if matches!(key.code, KeyCode::Up | KeyCode::Down) => {
                self.list.step(scroll_by(key))
            }
            Dialog::Filter(text) => {
                text.input(key);
                self.filter(typed(text));
            }
            Dialog::Request(request) => {
                if let Some(reply) = request.key(key) {
                    self.call(ReplyTo { id: request.approval.id.clone(), reply }, Purpose::Done);
                    return None;
                }
            }
            Dialog::Compose(compose) => {
                if let Some(order) = compose.key(key) {
                    let Dialog::Compose(form) = dialog else { return None };
                    self.message = Some(paint(DIM, "Starting the agent…"));
                    self.call(order, Purpose::Started(form));
                    return None;
                }
            }
        }
        Some(dialog)
    }

    fn act(&mut self, command: Vec<String>, form: Option<Dialog>) {
        self.message = Some(paint(DIM, "Working…"));
        self.effects.push(Effect::Run(command, Job::Act(form)));
    }

    fn read(&mut self, title: String, command: &[&str]) {
        self.dialogs.push(Dialog::Pager(Pager::loading(&title)));
        self.run(command, Job::Read(title));
    }

    fn open(&mut self, form: Dialog) {
        let draft = self.draft.take_if(|draft| draft.draft_for() == form.draft_for());
        self.dialogs.push(draft.unwrap_or(form));
    }

    fn confirm(&mut self, question: String, choices: impl Into<Vec<Choice>>) {
        self.dialogs.push(Dialog::Confirm { question, choices: choices.into() });
    }

    /// Counted from 0, the sessions.
    fn show(&mut self, view: usize) {
        self.page = (view % (Tab::ALL.len() + 1)).checked_sub(1).map(|at| Page::new(Tab::ALL[at]));
        self.reload_page(|_| true);
    }

    fn in_view(&mut self, key: KeyEvent) {
        let view = self.page.as_ref().map_or(0, |page| page.tab as usize + 1);
        match key.code {
            KeyCode::Char('q') => self.effects.push(Effect::Quit),
            KeyCode::Char(digit @ '1'..='5') => self.show(digit as usize - '1' as usize),
            KeyCode::Tab => self.show(view + 1),
            KeyCode::BackTab => self.show(view + Tab::ALL.len()),
            KeyCode::Esc if view > 0 => self.show(0),
            KeyCode::Esc => self.filter(String::new()),
            KeyCode::Char('?') => {
                let lines: Vec<_> = HELP
                    .iter()
                    .map(|(keys, what)| format!("{} {what}", paint(BOLD, format!("{keys:14}"))))
                    .collect();
                self.dialogs.push(Dialog::Pager(Pager::new("Keys", &lines.join("\n"))));
            }
            KeyCode::Char('d') => {
                let provider = format!("--provider={}", self.provider);
                self.read("Doctor".into(), &["doctor", &provider]);
            }
            KeyCode::Char('S') => self.act(vec!["sessions".into(), "sync".into()], None),
            KeyCode::Char('n') => {
                self.show(0);
                self.open(Dialog::Compose(Compose::new(&self.provider, None).into()));
                self.call(ListProviders {}, Purpose::Providers);
            }
            KeyCode::Char('a') => match self.stream.approvals().first().filter(|_| view == 0) {
                Some(approval) => self.open(Dialog::Request(Request::new(approval.clone()).into())),
                None if self.list.count(Status::Waiting) == 0 => {
                    self.message = Some("No request is waiting.".into())
                }
                None => {
                    self.show(0);
                    self.list.go_to_waiting();
                    self.filter(String::new());
                }
            },
            _ if view > 0 => self.in_page(key),
            KeyCode::Char('/') => {
                let mut text = field("");
                text.insert_str(&self.list.filter);
                self.dialogs.push(Dialog::Filter(text.into()));
            }
            KeyCode::PageUp | KeyCode::PageDown => {
                self.stream.scroll = self.stream.scroll.saturating_add_signed(-scroll_by(key))
            }
            _ => {
                self.list.step(scroll_by(key));
                self.list.selected().cloned().into_iter().for_each(|session| self.on_session(key, &session));
            }
        }
    }

    fn in_page(&mut self, key: KeyEvent) {
        let Some(page) = &mut self.page else { return };
        page.step(scroll_by(key));
        let Some((id, row)) = page.selected_id().zip(page.selected().cloned()) else { return };
        match (page.tab, key.code) {
            (Tab::Runtimes, KeyCode::Char('x')) => self.confirm(
                format!("Stop the runtime {id}? Its turns are interrupted, and can be resumed."),
                [choice("y", "stop it", &["runtime", "stop", &id])],
            ),
            (Tab::Providers, KeyCode::Enter) => {
                self.read(format!("Models of {id}"), &["providers", "inspect", &id])
            }
            (tab, KeyCode::Enter) => self.dialogs.push(Dialog::Pager(Pager::new(tab.name(), &row))),
            _ => {}
        }
    }

    fn on_session(&mut self, key: KeyEvent, session: &Session) {
        let (id, title) = (session.id.as_str(), format::fit(&list::title(session), 50));
        let is_busy = matches!(session.status, Status::Running | Status::Waiting);
        match key.code {
            KeyCode::Enter | KeyCode::Char('p') if is_busy => {
                self.message = Some("A turn is running in it. Wait for that, or abort it with x.".into());
            }
            KeyCode::Enter => {
                self.effects.push(Effect::Chat(id.into()));
                self.run(&["sessions", "sync", &format!("--provider={}", session.provider_id)], Job::Quiet);
            }
            KeyCode::Char('p') => {
                self.open(Dialog::Compose(Compose::new(&self.provider, Some(session)).into()))
            }
            KeyCode::Char('t') => self.read(title, &["sessions", "show", id, "--transcript"]),
            KeyCode::Char('c') => self.read(format!("Changes of {title}"), &["sessions", "diff", id]),
            KeyCode::Char('e') => {
                let mut path = field("A file ending in .md, .html or .json");
                path.insert_str(format!("{id}.md"));
                self.dialogs.push(Dialog::Export { session: id.into(), path: path.into() });
            }
            KeyCode::Char('s') => self.confirm(
                format!("Share a redacted copy of \"{title}\"? Anyone with a gist's link can read it."),
                [
                    choice("f", "as a local page", &["sessions", "share", id, "--to=file"]),
                    choice("g", "as a gist", &["sessions", "share", id, "--to=gist"]),
                    choice("u", "unshare", &["sessions", "unshare", id]),
                ],
            ),
            KeyCode::Char('x') if is_busy => {
                self.confirm(
                    format!("Abort the turn in \"{title}\"?"),
                    [choice("y", "abort it", &["sessions", "abort", id])],
                );
            }
            KeyCode::Char('x') => self.message = Some("No turn is running in it.".into()),
            KeyCode::Char('D') | KeyCode::Delete => self.confirm(
                format!("Delete \"{title}\" from the agent, for good?"),
                [choice("y", "delete it", &["sessions", "delete", id, "--yes"])],
            ),
            _ => {}
        }
    }
}
