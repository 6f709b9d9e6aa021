//! Pi's messages during a turn.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{common_name, made_edit, usage};
use crate::{
    model::{Change, Choice, Code, Prompt, Question, Result},
    provider::{
        Catalog, ModelInfo, Open, Permission, RequestKind, Response, Signal, failure,
        piped::{DEFAULT, Dialect, Ledger, Loose, Part, Pipe, parts, profiles, refusal},
        tools::summary,
    },
};

/// The title of the guard extension's dialog, and the answer that it waits for.
const GUARD: &str = "agentproxy-guard";
const ALLOWED: &str = "allowed";

pub async fn call(pipe: &mut Pipe, mut command: Value) -> Result<Value> {
    let id = pipe.new_id().to_string();
    command["id"] = id.clone().into();
    pipe.send(&command);
    let mut reply = pipe.reply(|message| message["type"] == "response" && message["id"] == id).await?;
    if reply["success"] == true { Ok(reply["data"].take()) } else { Err(refusal(reply["error"].text())) }
}

fn model_name(model: &Value) -> Option<String> {
    Some(format!("{}/{}", model["provider"].as_str()?, model["id"].as_str()?))
}

pub struct Turn {
    session: String,
    model: Option<String>,
    /// What the user's settings name. Pi takes another without a word if it does not exist.
    default_model: Option<String>,
    inputs: HashMap<String, Value>,
    /// The latest of the model's messages, which alone tells how the turn ended.
    last: Value,
    began: SystemTime,
    is_stopping: bool,
}

impl Turn {
    pub fn new(state: &Value, default_model: Option<String>) -> Self {
        Self {
            session: state["sessionId"].text().into(),
            model: model_name(&state["model"]),
            default_model,
            inputs: HashMap::new(),
            last: Value::Null,
            began: SystemTime::now(),
            is_stopping: false,
        }
    }

    fn tool_ended(&mut self, ledger: &mut Ledger, event: &Value) {
        let (call, result) = (event["toolCallId"].text(), &event["result"]);
        let (input, has_failed) = (self.inputs.remove(call).unwrap_or_default(), event["isError"] == true);
        if let Some(mut edit) = made_edit(event["toolName"].text(), &input, result).filter(|_| !has_failed) {
            let created = ledger.workspace.join(&edit.path).metadata().and_then(|file| file.created());
            if created.is_ok_and(|created| created > self.began) {
                edit.change = Change::Added;
            }
            ledger.edited(&edit);
        }
        ledger.tool_finished(call, has_failed.then(|| result["content"].joined()));
    }

    fn settled(&mut self, ledger: &mut Ledger) {
        let said = self.last["errorMessage"].text();
        match self.last["stopReason"].text() {
            _ if self.is_stopping => {}
            "error" => ledger.model_failed(failure::code_in(said), failure::status_in(said), said),
            "length" => ledger.model_failed(Code::OutputLimit, None, ""),
            "aborted" => {
                ledger.model_failed(Code::AgentFailed, None, "one of its extensions stopped the turn.")
            }
            _ => {}
        }
        ledger.end();
    }
}

/// What the guard's extension, or one of the user's, asks. `None` for what needs no answer.
fn dialog(ledger: &Ledger, request: &Value) -> Option<RequestKind> {
    let title = request["title"].text();
    let question = |choices: Vec<_>| {
        let free_text = choices.is_empty();
        let text = format!("{title}\n{}", request["prefill"].text()).trim().into();
        RequestKind::Questions(vec![Question { text, choices, multiple: false, free_text }])
    };
    let choice = |label: &Value| Choice { label: label.text().into(), description: String::new() };
    Some(match request["method"].text() {
        "input" if title == GUARD => RequestKind::Permission(Permission {
            is_for_guard: true,
            ..ledger.to_run(request["placeholder"].text(), None)
        }),
        "confirm" => RequestKind::Permission(Permission {
            tool: "extension".into(),
            detail: format!("{title}\n{}", request["message"].text()).trim().into(),
            ..Permission::default()
        }),
        "select" => question(request["options"].items().iter().map(choice).collect()),
        "input" | "editor" => question(Vec::new()),
        _ => return None,
    })
}

#[async_trait]
impl Dialect for Turn {
    async fn catalog(&mut self, pipe: &mut Pipe, _is_whole: bool) -> Result<Catalog> {
        let listed = call(pipe, json!({ "type": "get_available_models" })).await?;
        let model = |model: &Value| {
            let price = model["cost"]["input"].as_f64().zip(model["cost"]["output"].as_f64());
            Some(ModelInfo {
                id: model_name(model)?,
                inputs: model["input"].items().iter().map(|input| input.text().into()).collect(),
                context_tokens: model["contextWindow"].as_u64(),
                price: price.filter(|price| *price != (0.0, 0.0)),
                ..ModelInfo::default()
            })
        };
        let mut catalog = Catalog {
            models: listed["models"].items().iter().filter_map(model).collect(),
            agents: profiles([DEFAULT]),
            ..Catalog::default()
        };
        let missing = self.default_model.clone().filter(|id| catalog.model(id).is_none());
        catalog.configured_model = missing.or(self.model.clone().filter(|id| catalog.model(id).is_some()));
        Ok(catalog)
    }

    async fn open(&mut self, pipe: &mut Pipe, request: Open<'_>) -> Result<String> {
        if let Some((provider, id)) =
            request.model.filter(|_| request.model != self.model.as_deref()).and_then(|it| it.split_once('/'))
        {
            self.model = model_name(
                &call(pipe, json!({ "type": "set_model", "provider": provider, "modelId": id })).await?,
            );
        }
        Ok(self.session.clone())
    }

    fn prompt(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, prompt: &Prompt) {
        self.model.iter().for_each(|model| ledger.send(Signal::Model(model.clone())));
        (self.is_stopping, self.last) = (false, Value::Null);
        let (mut texts, mut images) = (Vec::new(), Vec::new());
        parts(prompt).for_each(|part| match part {
            Part::Text(text) => texts.push(text),
            Part::File(file) => {
                images.push(json!({ "type": "image", "mimeType": file.mime, "data": file.base64 }))
            }
        });
        pipe.send(&json!({ "type": "prompt", "message": texts.join("\n\n"), "images": images }));
    }

    fn read(&mut self, pipe: &mut Pipe, ledger: &mut Ledger, mut event: Value) {
        let update = &event["assistantMessageEvent"];
        match (event["type"].text(), update["type"].text()) {
            (_, "text_delta") => ledger.text(update["delta"].text()),
            (_, "thinking_delta") => ledger.reasoning(update["delta"].text()),
            (_, "thinking_end") => ledger.send(Signal::ReasoningEnd),
            // A stop that came before the run began stopped nothing.
            ("agent_start", _) if self.is_stopping => self.cancel(pipe, ledger),
            ("turn_start", _) => ledger.step(self.model.as_deref().unwrap_or_default()),
            ("message_end", _) if event["message"]["role"] == "assistant" => {
                self.last = event["message"].take();
                if self.last["stopReason"] == "error" {
                    return ledger.spent_besides("failed", usage(&self.last["usage"]));
                }
                ledger.end_block();
                ledger.spent(usage(&self.last["usage"]), false);
            }
            ("compaction_end", _) => ledger.spent_besides("compaction", usage(&event["result"]["usage"])),
            ("tool_execution_start", _) => {
                let (call, input) = (event["toolCallId"].text(), &event["args"]);
                ledger.tool_started(
                    call,
                    common_name(event["toolName"].text()),
                    summary(input, &ledger.workspace),
                    false,
                );
                self.inputs.insert(call.into(), input.clone());
            }
            ("tool_execution_end", _) => self.tool_ended(ledger, &event),
            ("auto_retry_start", _) => {
                let (said, wait) =
                    (event["errorMessage"].text(), Duration::from_millis(event["delayMs"].count()));
                ledger.retry(failure::status_in(said), event["attempt"].count(), wait, said);
            }
            ("extension_ui_request", _) => match dialog(ledger, &event) {
                Some(kind) => ledger.ask(event["id"].clone().text(), event, false, kind),
                None if event["method"] == "notify" => {
                    ledger.send(Signal::Notice(event["message"].text().into()))
                }
                None => {}
            },
            ("response", _) if event["command"] == "prompt" && event["data"]["disposition"] != "started" => {
                let said =
                    event["error"].as_str().unwrap_or("it took the prompt for one of its own commands.");
                let code = if said.contains("API key") { Code::ModelAuth } else { Code::AgentFailed };
                ledger.model_failed(code, None, said);
                ledger.end();
            }
            ("agent_settled", _) => self.settled(ledger),
            _ => ledger.send(Signal::Working),
        }
    }

    fn respond(&mut self, pipe: &mut Pipe, _ledger: &mut Ledger, request: Value, response: Response) {
        let is_guard = request["title"] == GUARD;
        let (key, value) = match response {
            Response::Allow if is_guard => ("value", json!(ALLOWED)),
            Response::Refuse(reason) | Response::Skip(reason) if is_guard => ("value", json!(reason)),
            Response::Allow => ("confirmed", json!(true)),
            Response::Answers(answers) => ("value", json!(answers.concat().concat())),
            Response::Refuse(_) | Response::Skip(_) => ("cancelled", json!(true)),
        };
        pipe.send(&json!({ "type": "extension_ui_response", "id": request["id"], key: value }));
    }

    fn cancel(&mut self, pipe: &mut Pipe, _ledger: &mut Ledger) {
        self.is_stopping = true;
        pipe.send(&json!({ "type": "abort" }));
    }
}
