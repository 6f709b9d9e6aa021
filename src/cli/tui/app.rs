//! What is on the screen, and how it follows what the host and the commands say. It does no I/O.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use super::{
    compose::Compose,
    dialog::{Dialog, Pager},
    list::{List, PAGE},
    page::{Page, Tab},
    stream::Stream,
};
use crate::{
    cli::{
        context::Context,
        format::{self, BAD, DIM, paint},
        ui::VIA_HOST,
    },
    config::Config,
    host::{
        Call,
        types::{AwaitChange, Changed, ListSessions, Sessions, Subscribe, TurnEvent, TurnRef, Unsubscribe},
    },
    model::{Code, Error, Event, Result, Status},
};

pub enum Effect {
    Call(Call, Purpose),
    /// One of our own commands.
    Run(Vec<String>, Job),
    Chat(String),
    Quit,
}

pub enum Purpose {
    Changed,
    /// The running and waiting sessions, wherever they are in the order of time.
    Active,
    Page {
        filter: String,
        is_first: bool,
    },
    Followed(String),
    Providers,
    /// The form comes back if the turn does not start.
    Started(Box<Compose>),
    /// Only a failure is of interest.
    Done,
}

pub enum Job {
    Page(Tab),
    /// Its output fills the pager with this title.
    Read(String),
    /// Its output is one line for the footer. The form comes back if it fails.
    Act(Option<Dialog>),
    Quiet,
}

pub struct Printed {
    pub is_ok: bool,
    pub out: String,
    pub err: String,
}

#[derive(Default)]
pub struct App {
    /// Where a new run works.
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub provider: String,
    pub machine: Option<String>,
    pub has_colour: bool,
    pub list: List,
    pub stream: Stream,
    /// `None` for the sessions.
    pub page: Option<Page>,
    /// The last is in front.
    pub dialogs: Vec<Dialog>,
    /// The latest form that was left with Esc.
    pub draft: Option<Dialog>,
    /// It takes the footer's place until the next key.
    pub message: Option<String>,
    pub effects: Vec<Effect>,
}

fn read<T: DeserializeOwned>(reply: Result<Box<RawValue>>) -> Result<T> {
    serde_json::from_str(reply?.get())
        .map_err(|error| Error::new(Code::HostFailed, error, "Start the TUI again."))
}

impl App {
    pub fn new(context: &Context, config: &Config) -> Self {
        let mut app = Self {
            workspace: config.workspace_path.clone(),
            home: context.env.home.clone(),
            provider: config.default_provider.clone(),
            machine: context.env.var(VIA_HOST).map(format::one_line),
            has_colour: context.env.var("NO_COLOR").is_none(),
            ..Self::default()
        };
        app.connected();
        app
    }

    pub fn call(&mut self, call: impl Into<Call>, purpose: Purpose) {
        self.effects.push(Effect::Call(call.into(), purpose));
    }

    pub fn run(&mut self, args: &[&str], job: Job) {
        self.effects.push(Effect::Run(args.iter().map(|arg| arg.to_string()).collect(), job));
    }

    pub fn connected(&mut self) {
        (self.stream, self.list.is_loading) = (Stream::default(), false);
        self.refresh();
        self.call(AwaitChange { version: None }, Purpose::Changed);
    }

    pub fn refresh(&mut self) {
        let active = vec![Status::Waiting, Status::Running];
        self.call(
            ListSessions { status: active, limit: Some(1000), ..ListSessions::default() },
            Purpose::Active,
        );
        self.load(None);
    }

    fn query(&self, cursor: Option<String>) -> ListSessions {
        let search = Some(self.list.filter.clone()).filter(|text| !text.is_empty());
        ListSessions { search, limit: Some(PAGE), cursor, ..ListSessions::default() }
    }

    fn load(&mut self, cursor: Option<String>) {
        let purpose = Purpose::Page { filter: self.list.filter.clone(), is_first: cursor.is_none() };
        self.list.is_loading = true;
        self.call(self.query(cursor), purpose);
    }

    /// Brings the stream and the loaded rows in line with the selection.
    pub fn follow(&mut self) {
        if let Some(cursor) = self.list.wanted_page() {
            self.load(Some(cursor));
        }
        let selected = self.list.selected();
        if self.stream.shows(selected) {
            return;
        }
        let next = self.stream.replaced_by(selected);
        if let Some(turn_id) = std::mem::replace(&mut self.stream, next).turn_id {
            self.call(Unsubscribe { turn_id }, Purpose::Done);
        }
        if let Some(id) = self.list.selected().map(|session| session.id.clone()) {
            let subscribe = Subscribe { session_id: Some(id.clone()), brief: true, ..Subscribe::default() };
            self.call(subscribe, Purpose::Followed(id));
        }
    }

    pub fn event(&mut self, TurnEvent { turn_id, event, .. }: TurnEvent) {
        if self.stream.turn_id.as_ref() != Some(&turn_id) {
            return;
        }
        let has_ended = matches!(event, Event::Result(_));
        self.stream.learn(event);
        let is_open = |dialog: &Dialog| match dialog {
            Dialog::Request(request) => {
                self.stream.approvals().iter().any(|open| open.id == request.approval.id)
            }
            Dialog::Confirm { choices, .. } => {
                !(has_ended && choices.iter().any(|choice| choice.does("abort")))
            }
            _ => true,
        };
        if !self.dialogs.iter().all(is_open) {
            let what =
                if has_ended { "The turn has ended." } else { "It was answered elsewhere, or withdrawn." };
            let mut gone = Pager::new("Too late", what);
            gone.needs_escape = true;
            self.dialogs = vec![Dialog::Pager(gone)];
        }
        if has_ended {
            self.follow();
        }
    }

    pub fn replied(&mut self, purpose: Purpose, reply: Result<Box<RawValue>>) {
        if let Err(error) = self.take(purpose, reply) {
            self.fail(&error);
        }
        self.follow();
    }

    /// The host ended before it replied.
    pub fn unanswered(&mut self, purpose: Purpose, error: &Error) {
        if matches!(purpose, Purpose::Started(_)) {
            self.replied(purpose, Err(error.clone()));
        }
    }

    fn take(&mut self, purpose: Purpose, reply: Result<Box<RawValue>>) -> Result<()> {
        match purpose {
            Purpose::Changed => {
                let Changed { version } = read(reply)?;
                self.refresh();
                self.call(AwaitChange { version: Some(version) }, Purpose::Changed);
                self.reload_page(|tab| matches!(tab, Tab::Runtimes | Tab::Policy));
            }
            Purpose::Active => self.list.set_active(read::<Sessions>(reply)?.sessions),
            Purpose::Page { filter, is_first } => {
                self.list.is_loading = false;
                let page = read(reply)?;
                match filter == self.list.filter {
                    true => self.list.add_page(page, is_first),
                    // More was typed meanwhile.
                    false => self.refresh(),
                }
            }
            Purpose::Followed(session) => match (read::<TurnRef>(reply), self.stream.is_awaiting(&session)) {
                (Ok(turn), true) => self.stream.begin(Some(turn.turn_id)),
                (Err(_), true) => self.stream.begin(None),
                (Ok(TurnRef { turn_id, .. }), false) if self.stream.turn_id.as_ref() != Some(&turn_id) => {
                    self.call(Unsubscribe { turn_id }, Purpose::Done);
                }
                _ => {}
            },
            Purpose::Providers => {
                let listed: Value = read(reply)?;
                if let Some(Dialog::Compose(compose)) = self.dialogs.last_mut() {
                    compose.offer(&listed["providers"]);
                }
            }
            Purpose::Started(form) => {
                self.message = None;
                let started =
                    read::<TurnRef>(reply).inspect_err(|_| self.dialogs.push(Dialog::Compose(form)))?;
                // Not from under a dialog that is about the session selected now.
                if self.dialogs.is_empty() {
                    self.list.wanted = started.session_id;
                    self.refresh();
                }
            }
            Purpose::Done => drop(reply?),
        }
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        let text =
            format!("{}\n\n{}", format::one_line(&error.message), paint(DIM, format::one_line(&error.next)));
        self.dialogs.push(Dialog::Pager(Pager::new(&paint(BAD, "Error"), &text)));
    }

    pub fn reload_page(&mut self, is_due: fn(Tab) -> bool) {
        if let Some(page) = self.page.as_mut().filter(|page| is_due(page.tab)) {
            // One command at a time, however fast the index changes.
            page.is_outdated = std::mem::replace(&mut page.is_loading, true);
            if !page.is_outdated {
                let tab = page.tab;
                self.run(tab.command(), Job::Page(tab));
            }
        }
    }

    pub fn finished(&mut self, job: Job, Printed { is_ok, out, err }: Printed) {
        let all = if out.trim().is_empty() || !is_ok { format!("{out}{err}") } else { out };
        match job {
            Job::Page(tab) => {
                if self.page.as_mut().filter(|page| page.tab == tab).is_some_and(|page| page.fill(&all)) {
                    self.reload_page(|_| true);
                }
            }
            Job::Read(title) => self.dialogs.iter_mut().for_each(|dialog| dialog.fill(&title, &all)),
            Job::Act(_)
                if is_ok && all.trim().lines().count() == 1 && console::measure_text_width(&all) < 78 =>
            {
                self.message = Some(all.trim().into());
            }
            Job::Act(form) => {
                self.dialogs.extend(form.filter(|_| !is_ok));
                self.message = None;
                let title = if is_ok { "Done".into() } else { paint(BAD, "Error") };
                self.dialogs.push(Dialog::Pager(Pager::new(&title, &all)));
            }
            Job::Quiet => {}
        }
    }
}
