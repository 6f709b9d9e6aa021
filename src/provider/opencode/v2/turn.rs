//! A turn on OpenCode 2.
//!
//! End events name no prompt, so the turn ends at the first one after its own prompt was taken in.
//! Background shells and subagents outlive that event, and wake the session when they end.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::wire::*;
use crate::{
    model::{Code, Error, Prompt, Result},
    provider::{
        Response, Signal,
        opencode::{
            driver::{self, PATIENCE, Progress, READING},
            http::{Call, Reply, Server, segment},
            ledger::{self, Ledger, ToolCall, Voice},
            requests::{About, Asked},
            wire::{self, FileDiff, Identified, Spend},
        },
    },
};

const PAGE: usize = 20;
const CLEANING: &str = "the ending of background work";

#[derive(PartialEq, PartialOrd)]
enum Stage {
    Sending,
    Queued,
    Delivered,
}

pub struct Turn {
    server: Server,
    root: String,
    prompt: String,
    stage: Stage,
    replied: bool,
    /// Counted while the session looks idle with no end in sight.
    idle_looks: Option<u8>,
    outcome: Option<Result<()>>,
    has_run_tools: bool,
    has_background_work: bool,
    /// Per session. A compaction's event names no message, so it is known by its number.
    compactions: HashMap<String, usize>,
}

impl Turn {
    pub fn new(server: Server, root: &str) -> Self {
        Self {
            server,
            root: root.into(),
            prompt: wire::new_message_id(),
            stage: Stage::Sending,
            replied: false,
            idle_looks: None,
            outcome: None,
            has_run_tools: false,
            has_background_work: false,
            compactions: HashMap::new(),
        }
    }

    fn apply(&mut self, event: Event, ledger: &mut Ledger) -> serde_json::Result<()> {
        let data = event.data.get();
        match event.kind.split_once('.') {
            Some(("permission", "asked")) => ledger.request(serde_json::from_str::<Permission>(data)?.into()),
            Some(("form", "created")) => {
                ledger.request(serde_json::from_str::<FormCreated>(data)?.form.into())
            }
            Some(("permission" | "form", "replied" | "cancelled")) => {
                let Replied { request } = serde_json::from_str(data)?;
                ledger.close_requests(|id| id == request);
            }
            Some(("session", kind)) => {
                let event: SessionEvent = serde_json::from_str(data)?;
                if kind == "created" && ledger.owns(&event.parent) {
                    ledger.adopt(&event.session);
                } else if ledger.owns(&event.session) {
                    let is_paid = kind.starts_with("step.") || kind.starts_with("compaction.");
                    let spend = if is_paid { serde_json::from_str(data)? } else { Spend::default() };
                    self.session_event(kind, event, spend, ledger);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn session_event(&mut self, kind: &str, event: SessionEvent, spend: Spend, ledger: &mut Ledger) {
        let (topic, stage) = kind.split_once('.').unwrap_or((kind, ""));
        let voice = if topic == "text" { Voice::Text } else { Voice::Reasoning };
        let part = format!("{topic} {}", event.ordinal);
        // A turn can fail before its prompt is delivered, but not succeed.
        let taken_in = if stage == "succeeded" { Stage::Delivered } else { Stage::Queued };
        match (topic, stage) {
            ("inbox", "enqueued") if event.prompt == self.prompt && self.stage == Stage::Sending => {
                self.stage = Stage::Queued
            }
            ("inbox", "delivered") if event.prompt == self.prompt => self.stage = Stage::Delivered,
            ("execution", "succeeded" | "failed" | "interrupted")
                if event.session == self.root && self.stage >= taken_in =>
            {
                self.outcome.get_or_insert(outcome(stage, event.error.as_ref(), &event.reason));
            }
            ("step", "started") => {
                ledger.step_started(&event.session, &event.step, event.model.name(), &event.agent)
            }
            ("step", "ended" | "failed") => {
                ledger.changes.saw_in_snapshot(&event.files);
                ledger.step_ended(
                    &event.session,
                    &event.step,
                    spend.into(),
                    stage == "failed" || event.finish == "length",
                );
            }
            ("text" | "reasoning", "started") => ledger.part_opened(&event.step, &part, voice),
            ("text" | "reasoning", "delta") => ledger.part_grew(&event.step, &part, event.delta),
            ("text" | "reasoning", "ended") => ledger.part_closed(&event.step, &part, voice, &event.text),
            ("tool", _) => {
                let error = event.error.unwrap_or_default();
                let state = match stage {
                    "called" | "progress" => ledger::ToolState::Running,
                    "success" => succeeded(&event.content),
                    "failed" => ledger::ToolState::Failed(&error.message),
                    _ => ledger::ToolState::Announced,
                };
                let (name, input) = (event.name.as_deref(), event.input.as_ref());
                self.tool(
                    ToolCall {
                        step: &event.step,
                        id: &event.id,
                        call: &event.id,
                        name,
                        input,
                        metadata: &event.metadata,
                        state,
                        is_marked: true,
                    },
                    ledger,
                );
            }
            ("retry", "scheduled") => {
                retry(
                    &event.session,
                    &Retry { attempt: event.attempt, at: event.at, error: event.error.unwrap_or_default() },
                    ledger,
                );
            }
            ("compaction", "ended" | "failed") => {
                let count = self.compactions.entry(event.session.clone()).or_default();
                *count += 1;
                ledger.spent(&event.session, &format!("{} {count}", event.session), spend.into());
            }
            ("compaction", _) => ledger.send(Signal::Working),
            _ => {}
        }
    }

    fn tool(&mut self, call: ToolCall, ledger: &mut Ledger) {
        self.has_run_tools = true;
        self.has_background_work |=
            matches!(call.state, ledger::ToolState::Succeeded { .. }) && call.metadata["status"] == "running";
        ledger.tool(call);
    }

    fn stored_step(&mut self, session: &str, message: &Message, ledger: &mut Ledger) {
        let is_completed = message.time.completed.is_some();
        ledger.step_started(session, &message.id, message.model.name(), &message.agent);
        let mut ordinals = HashMap::<&str, usize>::new();
        for Content { kind, text, id, name, state } in &message.content {
            let ordinal = *ordinals.entry(kind).and_modify(|ordinal| *ordinal += 1).or_default();
            let voice = if kind == "text" { Voice::Text } else { Voice::Reasoning };
            if kind == "tool" {
                let (input, metadata) = (Some(&state.input), &state.metadata);
                let state = match state.status.as_str() {
                    "running" => ledger::ToolState::Running,
                    "completed" => succeeded(&state.content),
                    "error" => ledger::ToolState::Failed(&state.error.message),
                    _ => ledger::ToolState::Announced,
                };
                self.tool(
                    ToolCall {
                        step: &message.id,
                        id,
                        call: id,
                        name: Some(name),
                        input,
                        metadata,
                        state,
                        is_marked: true,
                    },
                    ledger,
                );
            } else if !text.is_empty() {
                // Text is stored only once it is whole.
                ledger.part_closed(&message.id, &format!("{kind} {ordinal}"), voice, text);
            }
        }
        message.retry.iter().for_each(|scheduled| retry(session, scheduled, ledger));
        if is_completed {
            ledger.changes.saw_in_snapshot(&message.snapshot.files);
            ledger.step_ended(
                session,
                &message.id,
                message.spend.into(),
                message.error.is_some() || message.finish == "length",
            );
        }
    }

    async fn newest<T: DeserializeOwned>(&self, path: &str, is_start: impl Fn(&T) -> bool) -> Result<Vec<T>> {
        super::newest(&self.server, path, PAGE, is_start).await
    }

    async fn list<T: DeserializeOwned>(&self, phase: &'static str, path: &str) -> Result<Vec<T>> {
        Ok(self.server.get(phase, path).json::<Data<_>>().await?.data)
    }

    /// Ends the turn's shells and executions once, and says how many shells and subagents there were.
    async fn end_background_work(&self, ledger: &Ledger) -> Result<(usize, bool)> {
        let mut shells: Vec<Shell> = self.list(CLEANING, "/api/shell").await?;
        shells
            .retain(|shell| shell.metadata["sessionID"].as_str().is_some_and(|session| ledger.owns(session)));
        for shell in &shells {
            self.server.delete(CLEANING, &format!("/api/shell/{}", segment(&shell.id))).done().await?;
        }
        let active = super::active(&self.server).await?;
        // Children first: ending one wakes its parent.
        let running: Vec<_> =
            ledger.sessions.iter().rev().filter(|session| active.contains_key(*session)).collect();
        for session in &running {
            <Self as driver::Turn>::interrupt(&self.server, session).done().await?;
        }
        let jobs = shells.len() + running.iter().filter(|session| ***session != self.root).count();
        Ok((jobs, jobs == 0 && running.is_empty()))
    }
}

fn session_path(session: &str, rest: &str) -> String {
    format!("/api/session/{}/{rest}", segment(session))
}

fn succeeded(content: &Value) -> ledger::ToolState<'_> {
    ledger::ToolState::Succeeded { output: content[0]["text"].as_str().unwrap_or_default() }
}

fn outcome(kind: &str, failure: Option<&Failure>, reason: &str) -> Result<()> {
    match (kind, failure) {
        ("succeeded", _) => Ok(()),
        ("interrupted", _) if reason == "shutdown" => Err(wire::turn_lost()),
        ("interrupted", _) => Err(wire::stopped_elsewhere()),
        (_, failure) => Err(failure.unwrap_or(&Failure::default()).to_error()),
    }
}

/// The server numbers the attempt to come; the retry's own number is one less.
fn retry(session: &str, retry: &Retry, ledger: &mut Ledger) {
    ledger.retry(
        session,
        retry.attempt.saturating_sub(1),
        retry.at,
        &retry.error.message,
        retry.error.status,
    );
}

#[async_trait]
impl driver::Turn for Turn {
    const EVENTS_PATH: &str = "/api/event";

    fn interrupt(server: &Server, session: &str) -> Call {
        server.post("the abort", &session_path(session, "interrupt"), &json!({}))
    }

    fn prompt(&mut self, prompt: Prompt) -> Call {
        let files: Vec<_> =
            prompt.files.iter().map(|file| json!({ "name": file.name, "uri": file.data_url() })).collect();
        let mut body =
            wire::without_nulls(json!({ "id": self.prompt, "files": (!files.is_empty()).then_some(files) }));
        body["text"] = prompt.text.into();
        self.server.post("the prompt", &session_path(&self.root, "prompt"), &body).unlimited()
    }

    /// Without a message, either refusal would interrupt the turn and leave it to be resumed later.
    fn respond(&mut self, asked: &Asked, response: Response) -> Call {
        let (phase, id) = ("the reply to a request", segment(&asked.id));
        let path = |route: String| session_path(&asked.session, &route);
        let decide = |body: Value| self.server.post(phase, &path(format!("permission/{id}/reply")), &body);
        match (&asked.about, response) {
            (About::Questions { fields, .. }, Response::Answers(answers)) => self.server.post(
                phase,
                &path(format!("form/{id}/reply")),
                &json!({ "answer": filled(fields, answers) }),
            ),
            (About::Questions { .. }, Response::Refuse(message) | Response::Skip(message)) => {
                self.server.delete(phase, &path(format!("form/{id}"))).query("message", Some(message))
            }
            (_, Response::Refuse(message) | Response::Skip(message)) => {
                decide(json!({ "decision": "reject", "message": message }))
            }
            (_, Response::Allow | Response::Answers(_)) => decide(json!({ "decision": "once" })),
        }
    }

    fn on_reply(&mut self, reply: Result<Reply>) {
        self.replied = true;
        match reply.and_then(|reply| reply.check()) {
            Ok(()) => {}
            // Sending it again could mark an unfinished turn as succeeded.
            Err(error) if error.code == Code::RuntimeUnreachable => self.idle_looks = Some(0),
            Err(error) => self.outcome = Some(Err(error)),
        }
    }

    fn on_event(&mut self, data: &str, ledger: &mut Ledger) -> serde_json::Result<()> {
        self.apply(serde_json::from_str(data)?, ledger)
    }

    fn progress(&self) -> Progress {
        match (&self.outcome, self.idle_looks) {
            (Some(outcome), _) => Progress::Ended(outcome.clone()),
            (None, Some(PATIENCE..)) => Progress::Ended(Err(wire::turn_lost())),
            (None, Some(_)) => Progress::Unsure,
            (None, None) => Progress::Going,
        }
    }

    async fn reconcile(&mut self, ledger: &mut Ledger) -> Result<()> {
        let is_active = super::active(&self.server).await?.contains_key(&self.root);
        let mut messages = self
            .newest(&session_path(&self.root, "message"), |message: &Message| message.id == self.prompt)
            .await?;
        let since = messages
            .first()
            .filter(|start| start.id == self.prompt)
            .map_or(f64::MAX, |start| start.time.created);
        if since < f64::MAX {
            self.stage = Stage::Delivered;
        }
        for next in 0.. {
            let Some(session) = ledger.sessions.get(next).cloned() else { break };
            if next > 0 {
                messages = self
                    .newest(&session_path(&session, "message"), |message: &Message| {
                        message.time.created < since
                    })
                    .await?;
            }
            let mut compactions = 0;
            for message in messages.drain(..).filter(|message| message.time.created >= since) {
                match message.kind.as_str() {
                    "assistant" => self.stored_step(&session, &message, ledger),
                    "compaction" if crate::model::Usage::from(message.spend) != Default::default() => {
                        compactions += 1;
                        ledger.spent(&session, &format!("{session} {compactions}"), message.spend.into());
                        self.compactions.insert(session.clone(), compactions);
                    }
                    "idle" if next == 0 && self.outcome.is_none() => {
                        self.outcome = Some(outcome(&message.outcome, message.error.as_ref(), ""));
                        ledger.mute();
                    }
                    _ => {}
                }
            }
            let children = self
                .newest(&format!("/api/session?parentID={}", segment(&session)), |_: &Identified| false)
                .await?;
            children.iter().for_each(|child| ledger.adopt(&child.id));
        }
        let permissions = self.list::<Permission>(READING, "/api/permission/request").await?;
        let forms = self.list::<Form>(READING, "/api/form").await?;
        ledger.reconcile_requests(
            permissions.into_iter().map(Asked::from).chain(forms.into_iter().map(Asked::from)).collect(),
        );
        self.idle_looks = (self.replied && !is_active).then(|| self.idle_looks.map_or(0, |looks| looks + 1));
        Ok(())
    }

    async fn settle(&mut self, ledger: &mut Ledger) -> Result<()> {
        if self.has_background_work {
            let (mut ended, mut quiet_looks) = (0, 0);
            for _ in 0..50 {
                let (jobs, is_quiet) = self.end_background_work(ledger).await?;
                (ended, quiet_looks) = (ended.max(jobs), if is_quiet { quiet_looks + 1 } else { 0 });
                if quiet_looks == 3 {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            if quiet_looks < 3 {
                return Err(Error::new(
                    Code::RuntimeLost,
                    "OpenCode did not stop the turn's background work.",
                    wire::SEE_LOG,
                ));
            }
            if ended > 0 {
                ledger.send(Signal::Notice(format!("Background jobs stopped with the turn: {ended}.")));
            }
            self.reconcile(ledger).await?;
        } else if self.has_run_tools && !matches!(self.outcome, Some(Ok(()))) {
            // An interrupt misses a shell that is just starting.
            self.end_background_work(ledger).await?;
        }
        // What stays in the inbox would be sent with the session's next prompt.
        if self.has_background_work || (self.stage == Stage::Queued) {
            for item in self.list::<Identified>(CLEANING, &session_path(&self.root, "inbox")).await? {
                self.server
                    .delete(CLEANING, &session_path(&self.root, &format!("inbox/{}", segment(&item.id))))
                    .done()
                    .await?;
            }
        }
        Ok(())
    }

    async fn diffs(&self, _: &Ledger) -> Result<Vec<FileDiff>> {
        self.list("the diff", &session_path(&self.root, &format!("diff?context=0&from={}", self.prompt)))
            .await
    }
}
