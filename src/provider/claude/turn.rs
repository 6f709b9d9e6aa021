//! Claude Code's messages during a turn.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{requests, tools};
use crate::{
    model::{Code, Error, Prompt, Result, Usage},
    provider::{
        Catalog, Credentials, McpServer, McpState, Open, Response, Signal, Start,
        piped::{DEFAULT, Dialect, Ledger, Loose, PLAN, Part, Pipe, any_model, parts, profiles, refusal},
        tools::{SHELL, summary},
    },
};

const SYNTHETIC: &str = "<synthetic>";

/// Returns the id that its reply will have.
pub fn control(pipe: &mut Pipe, request: Value) -> String {
    let id = pipe.new_id().to_string();
    pipe.send(&json!({ "type": "control_request", "request_id": id, "request": request }));
    id
}

pub async fn reply(pipe: &mut Pipe, id: &str) -> Result<Value> {
    let mut reply = pipe.reply(|message| message["response"]["request_id"] == id).await?;
    match reply["response"]["error"].as_str() {
        Some(error) => Err(refusal(error)),
        None => Ok(reply["response"]["response"].take()),
    }
}

async fn call(pipe: &mut Pipe, request: Value) -> Result<Value> {
    let id = control(pipe, request);
    reply(pipe, &id).await
}

#[derive(Default)]
pub struct Turn {
    hello: Value,
    session: String,
    /// The model as it was asked for, and as Claude Code names it.
    chosen: String,
    model: String,
    /// The session's cost when it was last asked for, if a limit needs that after each call.
    known_cost: Option<f64>,
    /// What has been signalled since the last result, which gives the true sum.
    counted: Usage,
    call_usage: Value,
    seen_messages: HashSet<String>,
    /// Where each shell call runs, which only its hook says.
    directories: HashMap<String, Value>,
    /// With the guard on, each command that its hook has yet to show.
    unhooked: Option<HashMap<String, String>>,
    is_planning: bool,
    /// The kind of error that it has reported as a message of its own.
    error: String,
    has_result: bool,
    is_stopping: bool,
}

impl Turn {
    pub fn new(hello: Value, start: Start, model: &str) -> Self {
        Self {
            is_planning: hello["current_permission_mode"] == PLAN,
            hello,
            session: start.session().unwrap_or(start.new_session).into(),
            chosen: start.model().unwrap_or(model).into(),
            model: model.into(),
            unhooked: start.is_guarded.then(HashMap::new),
            ..Self::default()
        }
    }

    fn system(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: &Value) {
        match message["subtype"].text() {
            "init" => {
                self.model = message["model"].text().into();
                ledger.send(Signal::Model(self.model.clone()));
                // A stop that came before the prompt was taken up stopped nothing.
                if self.is_stopping {
                    self.cancel(pipe, ledger);
                }
            }
            "status" if message["status"] == "requesting" => ledger.step(&self.model),
            "session_state_changed" if message["state"] == "idle" && self.has_result => ledger.end(),
            "api_retry" => {
                let status = message["error_status"].as_u64().map(|status| status as u16);
                let said = message["error"].text();
                let wait =
                    Duration::from_millis(message["retry_delay_ms"].as_f64().unwrap_or_default() as u64);
                ledger.retry(status, message["attempt"].count(), wait, &said.replace('_', " "));
            }
            "informational" if message["prompt_submit_outcome"]["kind"] == "blocked_by_hook" => {
                let said = format!(
                    "A hook blocked the prompt: {}",
                    message["prompt_submit_outcome"]["reason"].text()
                );
                ledger.fail(Error::new(
                    Code::AgentFailed,
                    said,
                    "Change the prompt, or Claude Code's hooks.",
                ));
            }
            _ => ledger.send(Signal::Working),
        }
    }

    fn tools_ended(&mut self, ledger: &mut Ledger, message: &Value) {
        for about in message["tool_result_meta"].items() {
            let unseen = self.unhooked.as_mut().and_then(|calls| calls.remove(about["id"].text()));
            if let Some(command) = unseen.filter(|_| about["permission_decision"]["decision"] == "accept") {
                ledger.send(Signal::Unasked(ledger.to_run(&command, None)));
            }
        }
        for block in message["message"]["content"].items() {
            let error = (block["is_error"] == true).then(|| block["content"].joined());
            ledger.tool_finished(block["tool_use_id"].text(), error);
        }
        tools::made_edit(&message["tool_use_result"]).iter().for_each(|edit| ledger.edited(edit));
    }

    fn stream(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, event: &Value) {
        let delta = &event["delta"];
        match (event["type"].text(), delta["type"].text()) {
            ("message_start", _) => {
                ledger.step(&self.model);
                self.seen_messages.insert(event["message"]["id"].text().into());
                self.call_usage = event["message"]["usage"].clone();
            }
            (_, "text_delta") => ledger.text(delta["text"].text()),
            (_, "thinking_delta") => ledger.reasoning(delta["thinking"].text()),
            ("content_block_stop", _) => ledger.send(Signal::ReasoningEnd),
            ("message_delta", _) => {
                // It has the model go on with a text that was cut off.
                if delta["stop_reason"] != "max_tokens" {
                    ledger.end_block();
                }
                let (first, last) = (tools::usage(&self.call_usage), tools::usage(&event["usage"]));
                let mut usage = first;
                usage += last.without(first);
                self.count(pipe, usage);
                ledger.spent(usage, false);
            }
            _ => ledger.send(Signal::Working),
        }
    }

    fn count(&mut self, pipe: &mut Pipe, usage: Usage) {
        self.counted += usage;
        if self.known_cost.is_some() {
            control(pipe, json!({ "subtype": "get_usage" }));
        }
    }

    fn priced(&mut self, ledger: &Ledger, total: &Value) {
        let Some((known, total)) =
            self.known_cost.as_mut().zip(total.as_f64()).filter(|(known, total)| total > known)
        else {
            return;
        };
        let more = Usage { cost_usd: total - std::mem::replace(known, total), ..Usage::default() };
        self.counted += more;
        ledger.spent_besides("", more);
    }

    fn assistant(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, row: &Value) {
        let (message, parent) = (&row["message"], row["parent_tool_use_id"].as_str());
        if message["model"] == SYNTHETIC {
            if parent.is_none() {
                self.error = row["error"].text().into();
            }
            return;
        }
        let was_streamed = self.seen_messages.contains(message["id"].text());
        if let Some(parent) = parent.filter(|_| self.seen_messages.insert(message["id"].text().into())) {
            let usage = tools::usage(&message["usage"]);
            ledger.send(Signal::Step(message["model"].text().into()));
            self.count(pipe, usage);
            ledger.spent_besides(parent, usage);
        }
        for block in message["content"].items() {
            match block["type"].text() {
                // After a broken stream, it asks for the answer in one piece.
                "text" if parent.is_none() && !was_streamed => {
                    ledger.send(Signal::TextReset);
                    ledger.text(block["text"].text());
                    ledger.end_block();
                }
                "tool_use" => {
                    if parent.is_none() {
                        ledger.end_block();
                    }
                    let (tool, summary) = (
                        tools::common_name(block["name"].text()),
                        summary(&block["input"], &ledger.workspace),
                    );
                    if let Some(calls) = self.unhooked.as_mut().filter(|_| tool == SHELL) {
                        calls.insert(block["id"].text().into(), block["input"]["command"].text().into());
                    }
                    ledger.tool_started(block["id"].text(), &tool, summary, parent.is_some());
                }
                _ => {}
            }
        }
    }

    fn result(&mut self, ledger: &mut Ledger, result: &Value) {
        // On a resume it first notes the tasks that ended with its last process, in a turn of its own.
        if result["origin"]["kind"] == "task-notification" && result["num_turns"] == 0 && !self.has_result {
            return;
        }
        let total = tools::total_usage(&result["model_usage_since_last_result"]);
        ledger.spent_besides("", total.without(std::mem::take(&mut self.counted)));
        self.known_cost = self.known_cost.and(result["total_cost_usd"].as_f64());
        self.has_result = true;
        let error = std::mem::take(&mut self.error);
        // Its `subtype` is `success` all the same.
        if result["is_error"] == true && !self.is_stopping {
            let code = match &*error {
                "authentication_failed" => Code::ModelAuth,
                "rate_limit" | "billing_error" => Code::ModelRateLimit,
                "server_error" | "unknown" => Code::ModelUnavailable,
                "model_not_found" => Code::ModelUnknown,
                "max_output_tokens" => Code::OutputLimit,
                "" => Code::AgentFailed,
                _ => Code::ModelFailed,
            };
            let said = result["errors"][0].as_str().unwrap_or(result["result"].text());
            ledger.model_failed(code, result["api_error_status"].as_u64().map(|status| status as u16), said);
        }
        if result["is_error"] == true || self.is_stopping {
            ledger.end();
        }
    }
}

#[async_trait]
impl Dialect for Turn {
    async fn catalog(&mut self, _pipe: &mut Pipe, _is_whole: bool) -> Result<Catalog> {
        let account = &self.hello["account"];
        let has_none = account["apiProvider"] == "firstParty"
            && account["tokenSource"] == "none"
            && account["apiKeySource"].is_null();
        let model = |id: &str| {
            any_model(
                id,
                &["image", "pdf"],
                if has_none { Credentials::Missing } else { Credentials::Present },
            )
        };
        let listed = self.hello["models"].items().iter().flat_map(|it| [&it["value"], &it["resolvedModel"]]);
        let mut names: Vec<_> = listed.filter_map(Value::as_str).collect();
        names.sort_unstable();
        names.dedup();
        let agents = self.hello["agents"].items().iter().map(|agent| agent["name"].text());
        let modes = if self.is_planning { [PLAN, DEFAULT] } else { [DEFAULT, PLAN] };
        Ok(Catalog {
            models: names.into_iter().map(model).collect(),
            agents: profiles(modes.into_iter().chain(agents)),
            configured_model: Some(self.chosen.clone()),
            unlisted: Some(model("")),
            prices_all: true,
            ..Catalog::default()
        })
    }

    async fn mcp_servers(&mut self, pipe: &mut Pipe) -> Result<Vec<McpServer>> {
        let status = call(pipe, json!({ "subtype": "mcp_status" })).await?;
        let server = |server: &Value| McpServer {
            name: server["name"].text().into(),
            state: McpState::named(server["status"].text()),
            error: server["error"].as_str().map(String::from),
        };
        Ok(status["mcpServers"].items().iter().map(server).collect())
    }

    async fn open(&mut self, pipe: &mut Pipe, request: Open<'_>) -> Result<String> {
        if let Some(model) = request.model.filter(|model| *model != self.chosen) {
            let switched = call(pipe, json!({ "subtype": "set_model", "model": model })).await;
            switched
                .map_err(|error| Error::new(Code::ModelUnknown, error.message, "Choose another model."))?;
            self.chosen = model.into();
        }
        if request.agent == DEFAULT && std::mem::take(&mut self.is_planning) {
            call(pipe, json!({ "subtype": "set_permission_mode", "mode": DEFAULT })).await?;
        }
        if request.has_cost_limit && self.known_cost.is_none() {
            let usage = call(pipe, json!({ "subtype": "get_usage" })).await?;
            self.known_cost = Some(usage["session"]["total_cost_usd"].as_f64().unwrap_or_default());
        }
        Ok(self.session.clone())
    }

    fn prompt(&mut self, pipe: &mut Pipe, _ledger: &mut Ledger, prompt: &Prompt) {
        (self.has_result, self.is_stopping) = (false, false);
        let content = parts(prompt).map(|part| match part {
            Part::Text(text) => json!({ "type": "text", "text": text }),
            Part::File(file) => json!({
                "type": if file.mime.starts_with("image/") { "image" } else { "document" },
                "source": { "type": "base64", "media_type": file.mime, "data": file.base64 },
            }),
        });
        let mut message = json!({ "type": "user", "message": { "role": "user" } });
        message["message"]["content"] = content.collect();
        // Or it would take the prompt for one of its own commands.
        if prompt.text.trim_start().starts_with('/') {
            message["client_composed"] = true.into();
        }
        pipe.send(&message);
    }

    fn read(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: Value) {
        match message["type"].text() {
            "system" => self.system(pipe, ledger, &message),
            "stream_event" if message["parent_tool_use_id"].is_null() => {
                self.stream(pipe, ledger, &message["event"])
            }
            "assistant" => self.assistant(pipe, ledger, &message),
            "user" => self.tools_ended(ledger, &message),
            "control_request" => {
                self.unhooked
                    .as_mut()
                    .and_then(|calls| calls.remove(message["request"]["tool_use_id"].text()));
                requests::ask(pipe, ledger, message, &mut self.directories);
            }
            "control_cancel_request" => ledger.withdrawn(message["request_id"].text()),
            "control_response" => {
                self.priced(ledger, &message["response"]["response"]["session"]["total_cost_usd"])
            }
            "result" => self.result(ledger, &message),
            _ => ledger.send(Signal::Working),
        }
    }

    fn respond(&mut self, pipe: &mut Pipe, _ledger: &mut Ledger, request: Value, response: Response) {
        requests::respond(pipe, request, response);
    }

    fn cancel(&mut self, pipe: &mut Pipe, ledger: &mut Ledger) {
        self.is_stopping = true;
        control(pipe, json!({ "subtype": "interrupt" }));
        // Only work in the background is left, which ends with the process.
        if self.has_result {
            ledger.end();
        }
    }
}
