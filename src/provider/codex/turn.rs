//! The app-server's messages during a turn. Each subagent is a thread of its own.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    CODEX,
    asides::{self, Asides, steer, text_input},
    hook::{self, Hook},
    requests, usage,
};
use crate::{
    model::{Code, Error, Prompt, Result, Usage},
    provider::{
        Catalog, Credentials, McpServer, McpState, Open, RequestKind, Response, Signal, failure,
        patch::{Edit, relative},
        piped::{DEFAULT, Dialect, Ledger, Loose, PLAN, Part, Pipe, any_model, parts, profiles, refusal},
        tools::{EDIT, SHELL, SUBAGENT, summary},
    },
};

const COUNTS: [&str; 4] = ["inputTokens", "cachedInputTokens", "outputTokens", "reasoningOutputTokens"];

#[derive(Default)]
pub struct Turn {
    hook: Option<Hook>,
    /// The config that makes the thread trust the hook.
    overrides: Value,
    thread: String,
    model: String,
    /// A change of mode would reset it.
    effort: Value,
    /// `None` leaves the thread in its default mode.
    mode: Option<&'static str>,
    /// The id of the `turn/start` that has not been answered.
    starting: Option<u64>,
    /// The threads that are working, each with its turn once that has started.
    working: HashMap<String, Option<String>>,
    totals: HashMap<String, Usage>,
    edits: HashMap<String, Vec<Edit>>,
    /// By call, the thread of each command that only its hook has shown. One that the sandbox stops shows no more.
    hooked: HashMap<String, String>,
    streamed: HashSet<String>,
    asides: Asides,
    plan: Option<String>,
    used_tools: bool,
    retries: u64,
    is_stopping: bool,
}

impl Turn {
    pub fn new(hook: Option<Hook>, overrides: Value) -> Self {
        Self { hook, overrides, ..Self::default() }
    }

    fn start(&mut self, pipe: &mut Pipe, input: Value) {
        let mut params = json!({ "threadId": self.thread, "model": self.model });
        params["input"] = input;
        if let Some(mode) = self.mode {
            params["collaborationMode"] =
                json!({ "mode": mode, "settings": { "model": self.model, "reasoning_effort": self.effort } });
        }
        self.working.insert(self.thread.clone(), None);
        self.starting = Some(pipe.request("turn/start", params));
    }

    fn item(&mut self, ledger: &mut Ledger, item: &Value, is_root: bool, has_ended: bool) {
        let (id, kind) = (item["id"].text(), item["type"].text());
        if is_root && !has_ended && matches!(kind, "agentMessage" | "reasoning") {
            ledger.step(&self.model);
        }
        let (tool, summary) = match kind {
            "agentMessage" if is_root && has_ended && !item["questions"].items().is_empty() => {
                self.calls_tool(ledger, is_root);
                return self.asides.ask(ledger, item);
            }
            // Such a subagent runs until its thread's turn ends.
            "subAgentActivity" if has_ended && item["kind"] == "started" => {
                let thread = item["agentThreadId"].text();
                self.calls_tool(ledger, is_root);
                if !self.totals.contains_key(thread) {
                    self.working.entry(thread.into()).or_default();
                }
                return ledger.tool_started(thread, SUBAGENT, item["agentPath"].text().into(), !is_root);
            }
            "agentMessage" if is_root && has_ended => {
                if !self.streamed.remove(id) {
                    ledger.text(item["text"].text());
                }
                return ledger.end_block();
            }
            "reasoning" if is_root && has_ended => return ledger.send(Signal::ReasoningEnd),
            "plan" if is_root && has_ended => return self.plan = item["text"].as_str().map(String::from),
            "commandExecution" => (SHELL, requests::command(item["command"].text())),
            "fileChange" => {
                let edit = |it: &Value| {
                    requests::edit(it["path"].text(), it["kind"]["type"].text(), it["diff"].text())
                };
                let edits: Vec<_> = item["changes"].items().iter().map(edit).collect();
                let paths: Vec<_> =
                    edits.iter().map(|edit| relative(&edit.path, &ledger.workspace)).collect();
                edits.iter().filter(|_| item["status"] == "completed").for_each(|edit| ledger.edited(edit));
                self.edits.insert(id.into(), edits);
                (EDIT, paths.join(", "))
            }
            "collabAgentToolCall" => {
                let spawned =
                    item["receiverThreadIds"].items().iter().filter(|_| item["tool"] == "spawnAgent");
                for thread in spawned.filter(|thread| !self.totals.contains_key(thread.text())) {
                    self.working.entry(thread.text().into()).or_default();
                }
                (SUBAGENT, item["prompt"].as_str().unwrap_or(item["tool"].text()).into())
            }
            "mcpToolCall" | "dynamicToolCall" => {
                (item["tool"].text(), summary(&item["arguments"], &ledger.workspace))
            }
            "webSearch" => ("websearch", summary(item, &ledger.workspace)),
            "imageView" => ("read", summary(item, &ledger.workspace)),
            _ => return ledger.send(Signal::Working),
        };
        self.hooked.remove(id);
        if !has_ended {
            self.calls_tool(ledger, is_root);
            return ledger.tool_started(id, tool, summary, !is_root);
        }
        self.edits.remove(id);
        let error = match (item["status"].text(), item["exitCode"].as_i64()) {
            ("failed", Some(exit)) => Some(format!("exit {exit}")),
            (status @ ("failed" | "declined"), _) => {
                Some(item["error"]["message"].as_str().unwrap_or(status).into())
            }
            _ => None,
        };
        ledger.tool_finished(id, error);
    }

    fn calls_tool(&mut self, ledger: &mut Ledger, is_root: bool) {
        if is_root {
            ledger.step(&self.model);
            self.used_tools = true;
        }
    }

    /// It comes after a model call's tools have run, and is repeated with other news.
    fn count(&mut self, ledger: &mut Ledger, thread: &str, counts: &Value) {
        let [total, last] = ["total", "last"].map(|key| usage(&counts[key], COUNTS));
        let more = total.without(self.totals.insert(thread.into(), total).unwrap_or(total.without(last)));
        for (call, _) in self.hooked.extract_if(|_, theirs| theirs == thread) {
            ledger.tool_finished(&call, Some("Codex's rules, hooks or sandbox stopped it".into()));
        }
        if more == Usage::default() {
            return;
        }
        if thread == self.thread {
            ledger.step(&self.model);
            ledger.spent(more, std::mem::take(&mut self.used_tools));
        } else {
            ledger.send(Signal::Step(self.model.clone()));
            ledger.spent_besides(thread, more);
        }
    }

    fn completed(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, thread: &str, turn: &Value) {
        ledger.tool_finished(thread, (turn["status"] != "completed").then(|| turn["status"].text().into()));
        self.working.remove(thread);
        self.totals.entry(thread.into()).or_default();
        if thread == self.thread && turn["status"] != "completed" && !self.is_stopping {
            let (status, message) = failure_of(&turn["error"]);
            let code = match turn["error"]["codexErrorInfo"].as_str().unwrap_or("connection") {
                _ if message.contains("max_output_tokens") => Code::OutputLimit,
                _ if message.contains("Missing environment variable") => Code::ModelAuth,
                "unauthorized" => Code::ModelAuth,
                "modelNotFound" => Code::ModelUnknown,
                kind if kind.ends_with("LimitExceeded") => Code::ModelRateLimit,
                "connection" | "serverOverloaded" | "internalServerError" => Code::ModelUnavailable,
                _ => Code::ModelFailed,
            };
            ledger.model_failed(code, status, message);
            return ledger.end();
        }
        self.go_on(pipe, ledger);
    }

    /// Ends the prompt once nothing is left of it.
    fn go_on(&mut self, pipe: &mut Pipe, ledger: &mut Ledger) {
        if !self.working.is_empty() || !(self.asides.is_settled() || self.is_stopping) {
            return;
        }
        if let Some(answers) = self.asides.next_prompt().filter(|_| !self.is_stopping) {
            return self.start(pipe, text_input(&answers));
        }
        // Codex only proposes a plan, and leaves the next turn to its client.
        match self.plan.take().filter(|_| !self.is_stopping) {
            Some(plan) => {
                ledger.text(&plan);
                ledger.end_block();
                ledger.ask(PLAN, json!({ "method": PLAN }), false, RequestKind::Plan(plan));
            }
            None => ledger.end(),
        }
    }

    fn request(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: Value) {
        let (method, params) = (message["method"].text(), &message["params"]);
        let edits = self.edits.get(params["itemId"].text()).map_or(&[][..], Vec::as_slice);
        let Some(kind) = requests::read(method, params, edits, ledger) else {
            return match self.hook.as_ref().filter(|_| method == hook::METHOD) {
                Some(hook) => hook.answer(message["id"].text(), Some("The command cannot be read.".into())),
                None => pipe.decline(&message["id"]),
            };
        };
        let thread =
            params["threadId"].as_str().or(params["agent_id"].as_str()).unwrap_or(&self.thread).to_owned();
        let is_root = thread == self.thread;
        if method == hook::METHOD {
            let (call, command) = (params["tool_use_id"].text(), params["tool_input"]["command"].text());
            self.calls_tool(ledger, is_root);
            self.hooked.insert(call.into(), thread);
            ledger.tool_started(call, SHELL, command.into(), !is_root);
        }
        ledger.ask(&message["id"].to_string(), message, !is_root, kind);
    }
}

fn failure_of(error: &Value) -> (Option<u16>, &str) {
    let message = error["additionalDetails"].as_str().unwrap_or(error["message"].text());
    let details = error["codexErrorInfo"].as_object().and_then(|info| info.values().next());
    let status = details.and_then(|details| details["httpStatusCode"].as_u64()).map(|status| status as u16);
    (status.or_else(|| failure::status_in(message)), message)
}

#[async_trait]
impl Dialect for Turn {
    async fn catalog(&mut self, pipe: &mut Pipe, is_whole: bool) -> Result<Catalog> {
        let mut catalog = Catalog { agents: profiles([DEFAULT, PLAN]), ..Catalog::default() };
        let mut credentials = Credentials::Present;
        if is_whole {
            let [config, models, account] =
                ["config/read", "model/list", "account/read"].map(|it| pipe.request(it, json!({})));
            let (config, models, account) =
                (pipe.result(config).await?, pipe.result(models).await?, pipe.result(account).await?);
            if account["requiresOpenaiAuth"] == true && account["account"].is_null() {
                credentials = Credentials::Missing;
            }
            let models = models["data"].items();
            catalog.models =
                models.iter().map(|it| any_model(it["model"].text(), &["image"], credentials)).collect();
            let default = models.iter().find(|model| model["isDefault"] == true).map(|model| &model["model"]);
            catalog.configured_model =
                config["config"]["model"].as_str().or(default.and_then(Value::as_str)).map(String::from);
        }
        Ok(Catalog { unlisted: Some(any_model("", &["image"], credentials)), ..catalog })
    }

    async fn mcp_servers(&mut self, pipe: &mut Pipe) -> Result<Vec<McpServer>> {
        let listed = pipe.call("mcpServerStatus/list", json!({})).await?;
        let server = |server: &Value| {
            let state = match server["runtimeStatus"].as_str() {
                Some(state) => McpState::named(state),
                None if server["authStatus"] == "notLoggedIn" => McpState::NeedsAuth,
                None if server["serverInfo"].is_object() => McpState::Connected,
                None if server["toolsError"].is_null() => McpState::Disabled,
                None => McpState::Failed,
            };
            McpServer {
                name: server["name"].text().into(),
                state,
                error: server["toolsError"].as_str().map(String::from),
            }
        };
        Ok(listed["data"].items().iter().map(server).collect())
    }

    async fn open(&mut self, pipe: &mut Pipe, request: Open<'_>) -> Result<String> {
        if !self.thread.is_empty() {
            self.model = request.model.unwrap_or(&self.model).into();
            return Ok(self.thread.clone());
        }
        // With `cwd`, it would mark the folder as trusted in the user's config.
        let mut params = json!({ "model": request.model, "config": self.overrides });
        if let Some(id) = request.existing {
            (params["threadId"], params["excludeTurns"]) = (id.into(), true.into());
        }
        let id =
            pipe.request(if request.existing.is_some() { "thread/resume" } else { "thread/start" }, params);
        let opened = pipe.outcome(id).await?.map_err(|error| match error["message"].text() {
            said if said.contains("no rollout found") => {
                failure::session_lost(CODEX.name, request.existing.unwrap_or_default())
            }
            said if said.contains("writer") => {
                Error::new(Code::SessionBusy, "The session is open in another Codex.", "Close it there.")
            }
            said if said.contains("config") => {
                Error::new(Code::ConfigInvalid, format!("Codex: {said}"), "Correct its config.")
            }
            said => refusal(said),
        })?;
        (self.thread, self.model) = (opened["thread"]["id"].text().into(), opened["model"].text().into());
        self.effort = opened["reasoningEffort"].clone();
        let is_planning = opened["collaborationMode"]["mode"] == PLAN;
        self.mode = if request.agent == PLAN { Some(PLAN) } else { is_planning.then_some(DEFAULT) };
        Ok(self.thread.clone())
    }

    fn prompt(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, prompt: &Prompt) {
        (self.is_stopping, self.retries, self.asides) = Default::default();
        ledger.send(Signal::Model(self.model.clone()));
        let input = parts(prompt).map(|part| match part {
            Part::Text(text) => json!({ "type": "text", "text": text }),
            Part::File(file) => json!({ "type": "image", "url": file.data_url() }),
        });
        self.start(pipe, input.collect());
    }

    fn read(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: Value) {
        let (method, params) = (message["method"].text(), &message["params"]);
        let thread = params["threadId"].text();
        let is_root = thread == self.thread;
        match method {
            "" if message["id"].as_u64() == self.starting && message["error"].is_object() => {
                ledger.fail(refusal(message["error"]["message"].text()));
                ledger.end();
            }
            "" if self.asides.replied(&message) => self.go_on(pipe, ledger),
            "" => {}
            _ if !message["id"].is_null() => self.request(pipe, ledger, message),
            "turn/started" => {
                self.working.insert(thread.into(), params["turn"]["id"].as_str().map(String::from));
                if self.is_stopping {
                    self.cancel(pipe, ledger);
                }
            }
            "turn/completed" => self.completed(pipe, ledger, thread, &params["turn"]),
            "item/started" | "item/completed" => {
                self.item(ledger, &params["item"], is_root, method == "item/completed")
            }
            "item/agentMessage/delta" if is_root => {
                if !self.streamed.contains(params["itemId"].text()) {
                    self.streamed.insert(params["itemId"].text().into());
                }
                ledger.text(params["delta"].text());
            }
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" if is_root => {
                ledger.reasoning(params["delta"].text());
            }
            // A resumed thread repeats its last turn's counts.
            "thread/tokenUsage/updated"
                if self
                    .working
                    .get(thread)
                    .is_some_and(|turn| params["turnId"].as_str() == turn.as_deref()) =>
            {
                self.count(ledger, thread, &params["tokenUsage"]);
            }
            "error" if params["willRetry"] == true && is_root => {
                self.retries += 1;
                let (status, said) = failure_of(&params["error"]);
                ledger.retry(status, self.retries, Duration::ZERO, said);
            }
            "serverRequest/resolved" => ledger.withdrawn(&params["requestId"].to_string()),
            "model/rerouted" if is_root => ledger.send(Signal::Model(params["toModel"].text().into())),
            _ if method.starts_with("item/") => ledger.send(Signal::Working),
            _ => {}
        }
    }

    fn respond(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, request: Value, response: Response) {
        let (method, params) = (request["method"].text(), &request["params"]);
        match (method, response, &self.hook) {
            (PLAN, Response::Allow, _) => {
                self.mode = Some(DEFAULT);
                self.start(pipe, text_input("Implement the plan."));
            }
            (PLAN, Response::Refuse(changes), _) => self.start(pipe, text_input(&changes)),
            (PLAN, ..) => ledger.end(),
            (asides::METHOD, response, _) => {
                let turn = self.working.get(&self.thread).and_then(Option::as_deref);
                self.asides.answer(pipe, turn.map(|turn| (&*self.thread, turn)), params, response);
                self.go_on(pipe, ledger);
            }
            (hook::METHOD, Response::Refuse(reason) | Response::Skip(reason), Some(hook)) => {
                ledger.tool_finished(params["tool_use_id"].text(), Some(reason.clone()));
                hook.answer(request["id"].text(), Some(reason));
            }
            (hook::METHOD, _, Some(hook)) => hook.answer(request["id"].text(), None),
            (_, response, _) => {
                if let (Response::Refuse(reason), true) = (&response, requests::is_bare(method)) {
                    steer(pipe, params["threadId"].text(), params["turnId"].text(), reason);
                }
                pipe.answer(&request["id"], requests::result(method, params, &response));
            }
        }
    }

    fn cancel(&mut self, pipe: &mut Pipe, ledger: &mut Ledger) {
        self.is_stopping = true;
        for (thread, turn) in self.working.iter().filter(|(_, turn)| turn.is_some()) {
            pipe.request("turn/interrupt", json!({ "threadId": thread, "turnId": turn }));
            // An interrupt leaves its commands running.
            pipe.request("thread/backgroundTerminals/clean", json!({ "threadId": thread }));
        }
        if self.working.is_empty() {
            ledger.end();
        }
    }
}
