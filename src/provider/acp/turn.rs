//! An ACP session's messages during a turn.

use async_trait::async_trait;
use semver::Version;
use serde_json::{Value, json};

use super::{Acp, NEEDS_LOGIN, NO_COMMAND, calls::Calls, said};
use crate::{
    model::{Code, Error, Prompt, Result, Usage},
    provider::{
        Catalog, Credentials, Open, RequestKind, Response, Signal, failure,
        piped::{DEFAULT, Dialect, Ledger, Loose, PLAN, Part, Pipe, any_model, parts, profiles},
    },
};

pub struct Turn {
    acp: Acp,
    hello: Value,
    session: String,
    models: Vec<String>,
    model: String,
    /// The config option that sets the model, where the agent has one.
    model_option: Option<Value>,
    /// No mode but `plan` is offered: most of them approve tools unasked.
    can_plan: bool,
    is_planning: bool,
    calls: Calls,
    prompt: u64,
    /// What a person wants changed in a plan. A refusal has no room for it, so it is the next prompt.
    changes: Option<String>,
    /// The tokens of this prompt's calls, in and out together.
    counted: u64,
    /// Text has come since the last call was counted.
    is_mid_call: bool,
    /// The prompt's blocks, and whether the agent is still working on it though it counts as stopped.
    sent: Value,
    is_left_running: bool,
    is_stopping: bool,
}

impl Turn {
    pub fn new(acp: Acp, hello: Value, session: String, opened: &Value) -> Self {
        let option = opened["configOptions"].items().iter().find(|option| option["category"] == "model");
        let (listed, key, current) = match option {
            Some(option) => (&option["options"], "value", &option["currentValue"]),
            None => (&opened["models"]["availableModels"], "modelId", &opened["models"]["currentModelId"]),
        };
        Self {
            acp,
            hello,
            session,
            models: listed.items().iter().filter_map(|model| model[key].as_str().map(String::from)).collect(),
            model: current.text().into(),
            model_option: option.map(|option| option["id"].clone()),
            can_plan: opened["modes"]["availableModes"].items().iter().any(|mode| mode["id"] == PLAN),
            is_planning: false,
            calls: Calls::default(),
            prompt: 0,
            changes: None,
            counted: 0,
            is_mid_call: false,
            sent: Value::Null,
            is_left_running: false,
            is_stopping: false,
        }
    }

    fn send(&mut self, pipe: &mut Pipe, blocks: Value) {
        let mut params = json!({ "sessionId": self.session });
        (params["prompt"], self.sent) = (blocks.clone(), blocks);
        (self.counted, self.is_mid_call) = (0, false);
        self.prompt = pipe.request("session/prompt", params);
    }

    fn update(&mut self, ledger: &mut Ledger, update: &Value) {
        if (self.acp.reads_update)(update, ledger) {
            return;
        }
        let kind = update["sessionUpdate"].text();
        if kind.starts_with("agent_") || kind == "tool_call" {
            ledger.step(&self.model);
        }
        match kind {
            "agent_message_chunk" => {
                self.is_mid_call = true;
                ledger.send(Signal::ReasoningEnd);
                ledger.text(update["content"]["text"].text());
            }
            "agent_thought_chunk" => ledger.reasoning(update["content"]["text"].text()),
            "tool_call" | "tool_call_update" => {
                ledger.end_block();
                // The protocol does not show model calls. One follows when the last tool has ended.
                if self.calls.update(ledger, update, self.acp.refine) && !ledger.runs_tools() {
                    ledger.spent(Usage::default(), false);
                    ledger.step(&self.model);
                }
            }
            "usage_update" if self.acp.counts_calls => {
                (self.counted, self.is_mid_call) = (self.counted + update["used"].count(), false);
            }
            _ => ledger.send(Signal::Working),
        }
    }

    fn ended(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, reply: &Value) {
        let (result, error) = (&reply["result"], &reply["error"]);
        let count = |key: &str| result["usage"][key].count();
        let usage = Usage {
            input_tokens: count("inputTokens"),
            output_tokens: count("outputTokens"),
            reasoning_tokens: count("thoughtTokens"),
            cache_read_tokens: count("cachedReadTokens"),
            cache_write_tokens: count("cachedWriteTokens"),
            cost_usd: 0.0,
        };
        // A prompt that was stopped or has failed comes with no usage.
        let usage =
            if result["usage"].is_null() { Usage { input_tokens: self.counted, ..usage } } else { usage };
        match error.is_null() {
            true => ledger.spent(usage, false),
            false => ledger.spent_besides("failed", usage),
        }
        match (error["code"].as_i64(), result["stopReason"].text()) {
            _ if self.is_stopping => {}
            (Some(NEEDS_LOGIN), _) => ledger.model_failed(Code::ModelAuth, None, &said(error)),
            // An agent passes on the model's HTTP status, and says 500 where it knows none.
            (Some(code), _) => {
                let status = u16::try_from(code).ok().filter(|status| *status != 500);
                let said = said(error);
                let is_unknown = said.contains("not found") && !self.models.contains(&self.model);
                let code = if is_unknown { Code::ModelUnknown } else { failure::code_in(&said) };
                ledger.model_failed(code, status.or(failure::status_in(&said)), &said);
            }
            (_, "end_turn")
                if self.is_mid_call
                    && (self.counted > 0 || (self.acp.counts_calls && ledger.has_retried)) =>
            {
                ledger.model_failed(Code::ModelUnavailable, None, "its answer broke off.");
            }
            (_, "end_turn") => {
                if let Some(changes) = self.changes.take() {
                    ledger.end_block();
                    return self.send(pipe, json!([{ "type": "text", "text": changes }]));
                }
            }
            (_, "max_tokens") => ledger.model_failed(Code::OutputLimit, None, ""),
            (_, "max_turn_requests") => ledger.fail(Error::new(
                Code::StepLimit,
                "The agent stopped the turn at its own limit of model calls, or saw it loop.",
                "Resume the session to go on.",
            )),
            (_, "refusal") => ledger.model_failed(Code::ModelFailed, None, "it refused to go on."),
            (_, other) => {
                ledger.model_failed(Code::AgentFailed, None, &format!("it ended the turn as `{other}`."))
            }
        }
        ledger.end();
    }
}

#[async_trait]
impl Dialect for Turn {
    fn version(&self) -> Option<Version> {
        self.hello["agentInfo"]["version"].text().parse().ok()
    }

    async fn catalog(&mut self, _pipe: &mut Pipe, _is_whole: bool) -> Result<Catalog> {
        let takes = &self.hello["agentCapabilities"]["promptCapabilities"];
        let inputs = [("image", "image"), ("embeddedContext", "pdf")];
        let inputs: Vec<_> =
            inputs.into_iter().filter(|(key, _)| takes[key] == true).map(|(_, input)| input).collect();
        let model = |id: &str| any_model(id, &inputs, Credentials::Present);
        Ok(Catalog {
            models: self.models.iter().map(|id| model(id)).collect(),
            agents: profiles([DEFAULT].into_iter().chain(self.can_plan.then_some(PLAN))),
            configured_model: Some(self.model.clone()).filter(|model| !model.is_empty()),
            unlisted: Some(model("")),
            ..Catalog::default()
        })
    }

    async fn open(&mut self, pipe: &mut Pipe, request: Open<'_>) -> Result<String> {
        if self.is_left_running {
            pipe.notify("session/cancel", json!({ "sessionId": self.session }));
            drop(pipe.outcome(self.prompt).await?);
        }
        if let Some(model) = request.model.filter(|model| *model != self.model) {
            let (method, params) = match &self.model_option {
                Some(id) => (
                    "session/set_config_option",
                    json!({ "sessionId": self.session, "configId": id, "value": model }),
                ),
                None => ("session/set_model", json!({ "sessionId": self.session, "modelId": model })),
            };
            let id = pipe.request(method, params);
            pipe.outcome(id).await?.map_err(|error| match self.models.is_empty() {
                true => Error::new(
                    Code::Unsupported,
                    "This agent offers no choice of model.",
                    "Leave out --model.",
                ),
                false => Error::new(
                    Code::ModelUnknown,
                    format!("The agent does not take the model `{model}`: {}", said(&error)),
                    Error::choices(model, self.models.iter().map(String::as_str)),
                ),
            })?;
            self.model = model.into();
        }
        if request.agent == PLAN && !std::mem::replace(&mut self.is_planning, true) {
            pipe.call("session/set_mode", json!({ "sessionId": self.session, "modeId": PLAN })).await?;
        }
        Ok(self.session.clone())
    }

    fn prompt(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, prompt: &Prompt) {
        self.is_stopping = false;
        if !self.model.is_empty() {
            ledger.send(Signal::Model(self.model.clone()));
        }
        let blocks = parts(prompt).map(|part| match part {
            Part::Text(text) => json!({ "type": "text", "text": text }),
            Part::File(file) if file.mime.starts_with("image/") => {
                json!({ "type": "image", "mimeType": file.mime, "data": file.base64 })
            }
            Part::File(file) => json!({ "type": "resource", "resource": {
                "uri": format!("attachment:{}", file.name), "mimeType": file.mime, "blob": file.base64,
            } }),
        });
        let is_like_command = prompt.text.trim_start().starts_with(['/', '$']);
        let lead = is_like_command.then(|| json!({ "type": "text", "text": NO_COMMAND }));
        let blocks: Vec<_> = lead.into_iter().chain(blocks).collect();
        let was_taken_back = std::mem::take(&mut self.is_left_running) && self.sent.items() != blocks;
        let earlier = if was_taken_back { self.sent.items() } else { &[] };
        self.send(pipe, [earlier, &blocks].concat().into());
    }

    fn read(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, message: Value) {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].text() {
            "" if *id == self.prompt => self.ended(pipe, ledger, &message),
            "session/update" => self.update(ledger, &params["update"]),
            "session/request_permission" => {
                ledger.end_block();
                let kind = self.calls.asked(ledger, &params["toolCall"], self.acp.refine);
                let context = json!({ "id": id, "options": params["options"], "isPlan": matches!(kind, RequestKind::Plan(_)) });
                ledger.ask(&id.to_string(), context, false, kind);
            }
            "" => {}
            _ if id.is_null() => {}
            _ => pipe.decline(id),
        }
    }

    fn respond(&mut self, pipe: &mut Pipe, _ledger: &mut Ledger, request: Value, response: Response) {
        // Never `allow_always`, which the agent would remember.
        let kind = if matches!(response, Response::Allow) { "allow_once" } else { "reject_once" };
        let option =
            request["options"].items().iter().find(|option| option["kind"] == kind && !self.is_stopping);
        let outcome = option.map_or(
            json!({ "outcome": "cancelled" }),
            |option| json!({ "outcome": "selected", "optionId": option["optionId"] }),
        );
        if request["isPlan"] == true {
            self.changes = if let Response::Refuse(changes) = response { Some(changes) } else { None };
        }
        pipe.answer(&request["id"], json!({ "outcome": outcome }));
    }

    fn cancel(&mut self, pipe: &mut Pipe, ledger: &mut Ledger) {
        self.is_stopping = true;
        // The end of the process stops a model call as well, and leaves the work so far in the session.
        if self.acp.forgets_cancelled && !ledger.runs_tools() {
            self.is_left_running = true;
            ledger.spent_besides("stopped", Usage { input_tokens: self.counted, ..Usage::default() });
            return ledger.end();
        }
        pipe.notify("session/cancel", json!({ "sessionId": self.session }));
    }
}
