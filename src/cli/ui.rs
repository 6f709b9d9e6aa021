//! What commands print: results on stdout, and the rest on stderr.

use std::{
    borrow::Cow,
    ffi::OsString,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{Arc, Mutex, PoisonError},
};

use anstream::{AutoStream, ColorChoice};
use serde::Serialize;
use serde_json::json;

use super::{
    format::{BAD, DIM, paint},
    github,
};
use crate::{
    model::{Code, Error, Failure, Result},
    text::Cleaner,
};

/// Tells a command that `--host` has passed on what its machine was called.
pub const VIA_HOST: &str = "AGENTPROXY_VIA_HOST";

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Human,
    Json,
    Stream,
}

impl Format {
    /// Read before parsing, so that a mistake in the arguments is reported in the wanted format too.
    pub fn from_arguments(arguments: impl Iterator<Item = OsString>) -> Self {
        let flags: Vec<_> = arguments.take_while(|argument| argument != "--").collect();
        let has = |flag: &str| flags.iter().any(|argument| argument == flag);
        match (has("--stream"), has("--json")) {
            (true, _) => Self::Stream,
            (_, true) => Self::Json,
            _ => Self::Human,
        }
    }
}

#[derive(Clone)]
pub struct Ui {
    pub format: Format,
    /// A runner reads both streams for commands.
    pub is_on_github: bool,
    /// How a suggested command starts.
    pub program: String,
    secrets: Arc<Mutex<Vec<String>>>,
}

impl Ui {
    pub fn new(format: Format) -> Self {
        let is_on_github = std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
        Self { format, is_on_github, program: "agentproxy".into(), secrets: Arc::default() }
    }

    /// For a person who reaches the machine with `--host`.
    pub fn via(&self, host: Option<&str>) -> Self {
        let flag = host.map(|host| format!(" --host {}", super::format::one_line(host))).unwrap_or_default();
        Self { program: format!("agentproxy{flag}"), ..self.clone() }
    }

    pub fn is_json(&self) -> bool {
        self.format != Format::Human
    }

    pub fn mask(&self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).extend(secrets);
    }

    pub fn cleaner(&self) -> Cleaner {
        Cleaner::new(self.secrets.lock().unwrap_or_else(PoisonError::into_inner).iter())
    }

    /// Whether a person is there to answer a question.
    pub fn is_interactive(&self) -> bool {
        !self.is_json() && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    fn defused<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.is_on_github { github::defuse(text).into() } else { text.into() }
    }

    /// Writes JSON text to stdout.
    pub fn write_json(&self, json: &str) -> Result<()> {
        if self.is_on_github { self.write(&github::defuse_json(json)) } else { self.write(json) }
    }

    /// Writes text to stdout, without styling it.
    pub fn write(&self, text: &str) -> Result<()> {
        let text = self.defused(text);
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Error::new(Code::ClientGone, "", ""),
            _ => Error::new(
                Code::Io,
                format!("Cannot write to stdout: {error}"),
                "Check where the output goes.",
            ),
        })
    }

    /// Writes styled text to stdout, without the styles where they do not belong.
    pub fn print(&self, styled: &str) -> Result<()> {
        self.write(&for_stream(AutoStream::choice(&io::stdout()), styled))
    }

    pub fn for_stderr(&self, styled: &str) -> String {
        for_stream(AutoStream::choice(&io::stderr()), styled)
    }

    /// Writes a styled line to stderr.
    pub fn note(&self, styled: impl Display) {
        self.ask(&format!("{styled}\n"));
    }

    /// Writes styled text to stderr, and leaves the cursor after it.
    pub fn ask(&self, styled: &str) {
        let _ = io::stderr().write_all(self.defused(&self.for_stderr(styled)).as_bytes());
    }

    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        self.write_json(&(serde_json::to_string(value).map_err(io::Error::other)? + "\n"))
    }

    /// A command's one JSON object. Under `--stream` it is the last line.
    pub fn result(&self, value: &impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Tagged<'a, T> {
            #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
            kind: Option<&'static str>,
            #[serde(flatten)]
            value: &'a T,
        }
        self.json(&Tagged { kind: (self.format == Format::Stream).then_some("result"), value })
    }

    /// Reports success: `fields` with `ok` for a program, or `human` for a person.
    pub fn report(&self, fields: impl Serialize, human: impl FnOnce() -> String) -> Result<()> {
        #[derive(Serialize)]
        struct Success<T> {
            ok: bool,
            #[serde(flatten)]
            fields: T,
        }
        if self.is_json() {
            self.result(&Success { ok: true, fields })
        } else {
            self.print(&(human() + "\n"))
        }
    }

    /// Reports the error and gives the exit code. A closed pipe is left quietly.
    pub fn fail(&self, error: &Error) -> u8 {
        if error.code != Code::ClientGone {
            let failure = error.clean(&self.cleaner());
            let next = self.cleaner().clean(&self.advice(&failure.next));
            let report = json!({ "ok": false, "error": Failure { next, ..failure.clone() } });
            if !self.is_json() || self.result(&report).is_err() {
                self.explain(&failure);
            }
        }
        error.code.exit()
    }

    pub fn explain(&self, failure: &Failure) {
        let code = paint(DIM, format!("[{}]", super::format::name_of(failure.code)));
        self.note(format!(
            "{} {} {code}\n  {}",
            paint(BAD.bold(), "error:"),
            failure.message,
            self.advice(&failure.next)
        ));
    }

    /// Makes the commands in it act on the machine that this one did.
    pub fn advice(&self, next: &str) -> String {
        match next.contains("remote install") {
            true => next.into(),
            false => next.replace("`agentproxy ", &format!("`{} ", self.program)),
        }
    }

    pub fn confirm(&self, question: &str) -> Result<bool> {
        io::stderr().write_all(format!("{question} [y/N] ").as_bytes())?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

fn for_stream(choice: ColorChoice, styled: &str) -> String {
    if choice == ColorChoice::Never {
        anstream::adapter::strip_str(styled).to_string()
    } else {
        styled.into()
    }
}
