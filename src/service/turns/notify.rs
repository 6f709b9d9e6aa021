//! Tells `notify.command` when a turn waits for a person, and when it ends.

use std::{path::PathBuf, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, sync::mpsc::UnboundedReceiver, time::timeout};

use crate::{
    config::{
        Config, Environment,
        program::{Group, said_in},
    },
    model::Event,
    runtime::Target,
    service::caller::Caller,
    text::Cleaner,
};

const TIME_LIMIT: Duration = Duration::from_secs(15);
const ANSWER_CHARS: usize = 2000;

pub struct Notifier {
    command: String,
    env: Environment,
    workspace: PathBuf,
    cleaner: Cleaner,
}

impl Notifier {
    pub fn new(command: String, caller: &Caller, target: &Target, config: &Config) -> Self {
        Self {
            command,
            env: caller.env.clone(),
            workspace: config.workspace_path.clone(),
            cleaner: target.cleaner(),
        }
    }

    pub fn is_told_of(event: &Event) -> bool {
        matches!(event, Event::ApprovalRequested(_) | Event::Result(_))
    }

    /// One run after another, so that the end is never told before a wait. `warn` gets each failure.
    pub async fn run(self, mut events: UnboundedReceiver<Event>, warn: impl Fn(Event)) {
        while let Some(event) = events.recv().await {
            if let Err(problem) = self.tell(&self.cleaner.json(&self.describe(event))).await {
                let message = self.cleaner.line(&format!("`notify.command` {problem}."), 500);
                tracing::warn!("{message}");
                warn(Event::Notice { message });
            }
        }
    }

    fn describe(&self, event: Event) -> Value {
        let (kind, session, message, field, detail) = match event {
            Event::ApprovalRequested(approval) => {
                let message = format!("A turn waits for you: {}", approval.summary);
                ("waiting", Some(approval.session_id.clone()), message, "approval", json!(approval))
            }
            Event::Result(mut result) => {
                (result.answer, result.output) = (self.cleaner.line(&result.answer, ANSWER_CHARS), None);
                let message = result
                    .error
                    .as_ref()
                    .map_or("A turn completed.".into(), |error| error.message.to_string());
                ("ended", result.session_id.clone(), message, "result", json!(result))
            }
            _ => return Value::Null,
        };
        json!({ "type": kind, "sessionId": session, "workspacePath": self.workspace, "message": message, field: detail })
    }

    /// It runs at home, so that no command of the user's loads a repository's code by accident.
    async fn tell(&self, event: &Value) -> Result<(), String> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &self.command]).env_clear().envs(&self.env.vars).current_dir(&self.env.home);
        let said = tempfile::tempfile().map_err(|error| format!("did not start: {error}"))?;
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(said.try_clone().map_or(Stdio::null(), Stdio::from))
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| format!("did not start: {error}"))?;
        let (group, input) = (Group::of(&child), child.stdin.take());
        let finished = timeout(TIME_LIMIT, async {
            if let Some(mut input) = input {
                let _ = input.write_all(format!("{event}\n").as_bytes()).await;
            }
            child.wait().await
        });
        let status = finished
            .await
            .map_err(|_| format!("was stopped after {}", humantime::format_duration(TIME_LIMIT)))?
            .map_err(|error| format!("was lost: {error}"))?;
        group.has_ended();
        match status.success() {
            true => Ok(()),
            false => Err(format!("failed ({status}) {}", said_in(said)).trim().into()),
        }
    }
}
