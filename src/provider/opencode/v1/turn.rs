//! A turn on OpenCode 1.
//!
//! Neither `session.idle` nor `session.error` marks its end: the return of the blocking prompt does.
//! If that reply is lost, the stored messages decide.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::wire::*;
use crate::{
    model::{Code, Error, Prompt, Result},
    provider::{
        Open, Response,
        opencode::{
            driver::{self, PATIENCE, Progress, READING},
            http::{Call, Reply, Server, segment},
            ledger::{self, Ledger, ToolCall, Voice},
            requests::{About, Asked},
            wire::{self, FileDiff, Identified},
        },
    },
};

/// Refusing one of several parallel calls refuses the rest without a message, which ends the agent's loop.
const GO_ON: &str = "The refused tool calls were not run. Go on without them.";

enum Prompted {
    Waiting,
    Returned(Box<Info>),
    Rejected(Error),
    Lost { must_look: bool, idle_looks: u8 },
    Ended(Result<()>),
}

pub struct Turn {
    server: Server,
    root: String,
    settings: Value,
    state: Prompted,
    first_prompt: Option<String>,
    latest_prompt: String,
    /// The root's latest message in answer to the latest prompt.
    last: Option<Info>,
    /// The cause behind a bare 500.
    reported: Option<Failure>,
    /// Diffs are kept per user message, and compaction adds some of its own.
    user_messages: BTreeSet<String>,
    refused_steps: HashSet<String>,
    begun_steps: HashSet<String>,
}

impl Turn {
    pub fn new(server: Server, root: &str, open: Open) -> Self {
        Self {
            server,
            root: root.into(),
            settings: super::settings(open),
            state: Prompted::Waiting,
            first_prompt: None,
            latest_prompt: String::new(),
            last: None,
            reported: None,
            user_messages: BTreeSet::new(),
            refused_steps: HashSet::new(),
            begun_steps: HashSet::new(),
        }
    }

    fn apply(&mut self, event: Event, ledger: &mut Ledger) -> serde_json::Result<()> {
        let data = event.properties.get();
        match event.kind {
            "session.created" => {
                let WithInfo::<SessionInfo> { info } = serde_json::from_str(data)?;
                if info.parent.is_some_and(|parent| ledger.owns(&parent)) {
                    ledger.adopt(&info.id);
                }
            }
            "message.updated" => {
                self.message(serde_json::from_str::<WithInfo<_>>(data)?.info, Vec::new(), ledger)
            }
            "message.part.updated" => self.part(serde_json::from_str::<PartUpdate>(data)?.part, true, ledger),
            "message.part.delta" => {
                let Delta { session, message, part, delta } = serde_json::from_str(data)?;
                if ledger.owns(&session) {
                    ledger.part_grew(&message, &part, delta);
                }
            }
            "session.status" => {
                let StatusUpdate { session, status } = serde_json::from_str(data)?;
                self.status(&session, &status, ledger);
            }
            "session.error" => {
                let SessionError { session, error } = serde_json::from_str(data)?;
                if session == self.root {
                    self.reported.get_or_insert(error);
                }
            }
            "permission.asked" => ledger.request(serde_json::from_str::<Permission>(data)?.into()),
            "question.asked" => ledger.request(serde_json::from_str::<Questions>(data)?.into()),
            "permission.replied" | "question.replied" | "question.rejected" => {
                let Replied { request } = serde_json::from_str(data)?;
                ledger.close_requests(|id| id == request);
            }
            _ => {}
        }
        Ok(())
    }

    fn message(&mut self, info: Info, parts: Vec<Part>, ledger: &mut Ledger) {
        if info.role != "assistant" || !ledger.owns(&info.session) {
            return;
        }
        let is_first_sight = !ledger.knows_step(&info.id);
        ledger.step_started(
            &info.session,
            &info.id,
            format!("{}/{}", info.provider, info.model),
            &info.agent,
        );
        parts.into_iter().for_each(|part| self.part(part, false, ledger));
        let is_completed = info.time.completed.is_some();
        if is_completed {
            ledger.step_ended(&info.session, &info.id, info.spend.into(), info.error.is_some());
        }
        let updates_last = is_completed && self.last.as_ref().is_some_and(|last| last.id == info.id);
        if info.session == self.root && (is_first_sight || updates_last) {
            self.user_messages.insert(info.parent.clone());
            self.last = Some(info);
        }
    }

    fn part(&mut self, part: Part, live: bool, ledger: &mut Ledger) {
        if !ledger.knows_step(&part.message) {
            return;
        }
        let voice = if part.kind == "text" { Voice::Text } else { Voice::Reasoning };
        match part.kind.as_str() {
            // A retry starts a second step in the same message.
            "step-start" if ledger.is_new(&part.id) && !self.begun_steps.insert(part.message.clone()) => {
                ledger.step_restarted(&part.message);
            }
            "text" | "reasoning" if part.time.end.is_some() => {
                ledger.part_closed(&part.message, &part.id, voice, &part.text)
            }
            "text" | "reasoning" if live => ledger.part_opened(&part.message, &part.id, voice),
            "patch" => ledger.changes.saw_in_snapshot(&part.files),
            "tool" => ledger.tool(ToolCall {
                step: &part.message,
                id: &part.id,
                call: &part.call,
                name: Some(&part.tool),
                input: Some(&part.state.input),
                metadata: &part.state.metadata,
                is_marked: false,
                state: match part.state.status.as_str() {
                    "running" => ledger::ToolState::Running,
                    "completed" => ledger::ToolState::Succeeded { output: "" },
                    "error" => ledger::ToolState::Failed(&part.state.error),
                    _ => ledger::ToolState::Announced,
                },
            }),
            _ => {}
        }
    }

    fn status(&mut self, session: &str, status: &Status, ledger: &mut Ledger) {
        match (status, &mut self.state) {
            (Status::Retry { attempt, message, next }, _) => {
                ledger.retry(session, *attempt, *next, message, None)
            }
            (Status::Idle, Prompted::Lost { must_look, .. }) if session == self.root => *must_look = true,
            _ => {}
        }
    }

    /// A session's messages from the newest back to the first for which `is_start` holds, oldest first.
    async fn messages(&self, session: &str, is_start: impl Fn(&Info) -> bool) -> Result<Vec<Message>> {
        let (mut messages, mut before) = (Vec::new(), None);
        loop {
            let call = self.server.get(READING, &format!("/session/{}/message?limit=20", segment(session)));
            let reply = call.query("before", before).send().await?;
            for message in reply.json::<Vec<Message>>()?.into_iter().rev() {
                let is_done = is_start(&message.info);
                messages.push(message);
                if is_done {
                    messages.reverse();
                    return Ok(messages);
                }
            }
            before = reply.cursor;
            if before.is_none() {
                messages.reverse();
                return Ok(messages);
            }
        }
    }

    fn finished_message(&self) -> Option<&Info> {
        self.last.as_ref().filter(|last| last.time.completed.is_some())
    }

    fn verdict(&self, last: &Info) -> Progress {
        match last.error.is_none() && self.refused_steps.contains(&last.id) {
            true => Progress::Stalled(GO_ON),
            false => Progress::Ended(last.outcome()),
        }
    }
}

#[async_trait]
impl driver::Turn for Turn {
    const EVENTS_PATH: &str = "/event";
    const LOSES_CUT_OFF_DIFFS: bool = true;

    fn interrupt(server: &Server, session: &str) -> Call {
        server.post("the abort", &format!("/session/{}/abort", segment(session)), &json!({}))
    }

    fn prompt(&mut self, prompt: Prompt) -> Call {
        (self.state, self.last, self.latest_prompt) = (Prompted::Waiting, None, wire::new_message_id());
        self.first_prompt.get_or_insert_with(|| self.latest_prompt.clone());
        let mut parts = vec![json!({ "type": "text" })];
        parts[0]["text"] = prompt.text.into();
        let files = prompt.files.iter();
        parts.extend(files.map(|file| json!({ "type": "file", "mime": file.mime, "filename": file.name, "url": file.data_url() })));
        let mut body = self.settings.clone();
        (body["messageID"], body["parts"]) = (self.latest_prompt.as_str().into(), parts.into());
        self.server
            .post("the prompt", &format!("/session/{}/message", segment(&self.root)), &body)
            .unlimited()
    }

    fn respond(&mut self, asked: &Asked, response: Response) -> Call {
        let (route, body) = match (&asked.about, response) {
            (_, Response::Allow) => ("permission", json!({ "reply": "once" })),
            (_, Response::Answers(answers)) => ("question", json!({ "answers": answers })),
            (About::Permission { .. }, Response::Refuse(message) | Response::Skip(message)) => {
                self.refused_steps.insert(asked.step.clone());
                ("permission", json!({ "reply": "reject", "message": message }))
            }
            // Rejecting a question would end the turn.
            (About::Questions { questions, .. }, Response::Refuse(message) | Response::Skip(message)) => {
                ("question", json!({ "answers": vec![[message]; questions.len()] }))
            }
        };
        self.server.post("the reply to a request", &format!("/{route}/{}/reply", segment(&asked.id)), &body)
    }

    fn on_reply(&mut self, reply: Result<Reply>) {
        self.state = match reply.and_then(|reply| reply.json::<WithInfo<_>>()) {
            Ok(WithInfo { info }) => Prompted::Returned(info),
            Err(error) if error.code == Code::RuntimeUnreachable => {
                Prompted::Lost { must_look: true, idle_looks: 0 }
            }
            Err(error) => Prompted::Rejected(error),
        };
    }

    fn on_event(&mut self, data: &str, ledger: &mut Ledger) -> serde_json::Result<()> {
        self.apply(serde_json::from_str(data)?, ledger)
    }

    fn progress(&self) -> Progress {
        match (&self.state, self.finished_message()) {
            (Prompted::Ended(outcome), _) => Progress::Ended(outcome.clone()),
            // The reply can overtake the events, so the turn ends when they have caught up.
            (Prompted::Returned(returned), Some(last)) if returned.id == last.id => self.verdict(last),
            (Prompted::Waiting | Prompted::Lost { must_look: false, .. }, _) => Progress::Going,
            _ => Progress::Unsure,
        }
    }

    async fn reconcile(&mut self, ledger: &mut Ledger) -> Result<()> {
        let statuses = super::statuses(&self.server).await?;
        let first = self.first_prompt.clone().unwrap_or_default();
        let mut messages = self.messages(&self.root, |info| info.id == first).await?;
        let since = messages
            .first()
            .filter(|start| start.info.id == first)
            .map_or(f64::MAX, |start| start.info.time.created);
        for next in 0.. {
            let Some(session) = ledger.sessions.get(next).cloned() else { break };
            if next > 0 {
                messages = self.messages(&session, |info| info.time.created < since).await?;
            }
            for Message { info, parts } in
                messages.drain(..).filter(|message| message.info.time.created >= since)
            {
                self.message(info, parts, ledger);
            }
            let children = self.server.get(READING, &format!("/session/{}/children", segment(&session)));
            children.json::<Vec<Identified>>().await?.iter().for_each(|child| ledger.adopt(&child.id));
        }
        statuses.iter().for_each(|(session, status)| self.status(session, status, ledger));
        // Requests of an aborted turn stay listed, so only those of this turn's steps count.
        let permissions = self.server.get(READING, "/permission").json::<Vec<Permission>>().await?;
        let questions = self.server.get(READING, "/question").json::<Vec<Questions>>().await?;
        let open = permissions.into_iter().map(Asked::from).chain(questions.into_iter().map(Asked::from));
        let open = open.filter(|asked| asked.step.is_empty() || ledger.knows_step(&asked.step)).collect();
        ledger.reconcile_requests(open);
        let finished = self.finished_message().cloned();
        self.state = match (std::mem::replace(&mut self.state, Prompted::Waiting), finished) {
            (Prompted::Rejected(error), _) if error.code == Code::AgentFailed => {
                Prompted::Ended(Err(self.reported.as_ref().map_or(error, Failure::to_error)))
            }
            (Prompted::Rejected(error), _) => Prompted::Ended(Err(error)),
            (Prompted::Lost { .. }, _) if statuses.contains_key(&self.root) => {
                Prompted::Lost { must_look: false, idle_looks: 0 }
            }
            (Prompted::Lost { .. } | Prompted::Returned(_), Some(last)) => Prompted::Returned(last.into()),
            (Prompted::Returned(_), None) => Prompted::Ended(Err(wire::stopped_elsewhere())),
            (Prompted::Lost { idle_looks: PATIENCE.., .. }, None) => Prompted::Ended(Err(wire::turn_lost())),
            (Prompted::Lost { idle_looks, .. }, None) => {
                Prompted::Lost { must_look: true, idle_looks: idle_looks + 1 }
            }
            (state, _) => state,
        };
        Ok(())
    }

    async fn settle(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }

    /// The server works diffs out in the background, so a file may be missing at first. One that was
    /// changed back never appears, which bounds the wait.
    async fn diffs(&self, ledger: &Ledger) -> Result<Vec<FileDiff>> {
        let mut diffs = Vec::new();
        for pause in [10, 30, 60, 150, 250, 500, 0] {
            diffs.clear();
            for message in &self.user_messages {
                let call = self.server.get("the diff", &format!("/session/{}/diff", segment(&self.root)));
                diffs.extend(call.query("messageID", Some(message)).json::<Vec<FileDiff>>().await?);
            }
            if ledger.changes.is_covered_by(&diffs) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        Ok(diffs)
    }
}
