//! `tui`: one screen for every session. It follows turns through the host, and has the other commands do the rest.

mod app;
mod compose;
mod dialog;
mod draw;
mod keys;
mod list;
mod page;
mod request;
mod screen;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use self::{
    app::{App, Effect, Job, Printed, Purpose},
    screen::Screen,
};
use super::{
    context::{Context, Host},
    signals::Signals,
};
use crate::{
    config::Config,
    host::{Client, Message},
    model::{Code, Error, Result},
};

/// Events that come faster than this share a frame.
const FRAME: Duration = Duration::from_millis(33);
/// Ages are shown in minutes.
const AGEING: Duration = Duration::from_secs(60);
const HANGUP_EXIT: u8 = 129;

pub async fn run(context: &Context<'_>) -> Result<u8> {
    let is_dumb = context.env.var("TERM") == Some("dumb");
    if context.ui.is_json() || is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let message = "`tui` is interactive: it needs a terminal and has no JSON.";
        return Err(Error::new(Code::Usage, message, "Use `agentproxy sessions list` in a script."));
    }
    let config = context.config()?;
    let mut link = Link {
        client: context.host(&config, Host::Shared).await?,
        executable: std::env::current_exe()?,
        pending: HashMap::new(),
        jobs: JoinSet::new(),
        context,
        config: &config,
    };
    let mut app = App::new(context, &config);
    let (mut signals, mut hangup) = (Signals::catch()?, signal(SignalKind::hangup())?);
    let mut screen = Screen::enter()?;
    let (mut drawn_at, mut is_stale) = (Instant::now(), false);
    loop {
        for effect in std::mem::take(&mut app.effects) {
            match effect {
                Effect::Call(call, purpose) => drop(link.pending.insert(link.client.send(&call)?, purpose)),
                Effect::Run(args, job) => link.run(&args, job),
                Effect::Chat(session) => {
                    drop(screen);
                    link.chat(&session).await?;
                    // What was pressed there was meant for the agent.
                    signals = Signals::catch()?;
                    (screen, is_stale) = (Screen::enter()?, true);
                }
                Effect::Quit => return Ok(0),
            }
        }
        let mut is_urgent = false;
        tokio::select! {
            biased;
            reason = signals.next() => return Ok(Error::from(reason).code.exit()),
            _ = hangup.recv() => return Ok(HANGUP_EXIT),
            input = screen.input.next() => {
                let Some(input) = input else { return Ok(HANGUP_EXIT) };
                app.input(input?);
                is_urgent = true;
            }
            () = sleep_until(drawn_at + if is_stale { FRAME } else { AGEING }) => is_urgent = true,
            Some(Ok((job, printed))) = link.jobs.join_next() => app.finished(job, printed),
            message = link.client.next() => is_urgent = link.hear(message, &mut app).await?,
        }
        is_stale = !is_urgent;
        if is_urgent {
            screen.terminal.draw(|frame| draw::all(frame, &mut app))?;
            drawn_at = Instant::now();
        }
    }
}

struct Link<'a> {
    context: &'a Context<'a>,
    config: &'a Config,
    client: Client,
    executable: PathBuf,
    pending: HashMap<u64, Purpose>,
    jobs: JoinSet<(Job, Printed)>,
}

impl Link<'_> {
    /// Says whether someone is waiting to see it.
    async fn hear(&mut self, message: Result<Message>, app: &mut App) -> Result<bool> {
        match message {
            Ok(Message::Event(event)) => app.event(event),
            Ok(Message::Reply(id, reply)) => {
                let Some(purpose) = self.pending.remove(&id) else { return Ok(false) };
                let is_list = matches!(purpose, Purpose::Page { .. });
                app.replied(purpose, reply);
                return Ok(is_list);
            }
            Err(error) if error.code == Code::RuntimeLost => {
                self.client = self.context.host(self.config, Host::Shared).await?;
                self.pending.drain().for_each(|(_, purpose)| app.unanswered(purpose, &error));
                app.connected();
            }
            Err(error) => return Err(error),
        }
        Ok(false)
    }

    fn command(&self, args: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        let (mut command, global) = (Command::new(&self.executable), &self.context.global);
        for (flag, path) in [("--config", &global.config), ("--workspace", &global.workspace)] {
            command.args(path.iter().flat_map(|path| [std::ffi::OsStr::new(flag), path.as_os_str()]));
        }
        command.args(global.trust.then_some("--trust")).args(args);
        command
    }

    fn run(&mut self, args: &[String], job: Job) {
        let mut command = self.command(args);
        command.env("CLICOLOR_FORCE", "1").stdin(Stdio::null()).process_group(0);
        let printed = command.output().map(|output| match output {
            Ok(output) => {
                let [out, err] =
                    [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
                Printed { is_ok: output.status.success(), out, err }
            }
            Err(error) => Printed { is_ok: false, out: String::new(), err: error.to_string() },
        });
        self.jobs.spawn(async move { (job, printed.await) });
    }

    async fn chat(&self, session: &str) -> Result<()> {
        let status = self.command(&["chat", "--session", session]).status().await?;
        // Its last words would vanish behind our screen.
        if status.code().is_some_and(|code| code != 0 && code != i32::from(Code::Sigint.exit())) {
            self.context.ui.ask("Press Enter to go back. ");
            io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    }
}
