//! The four model APIs that the agents speak. Each call uses 1,000 tokens and gives 100.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

#[derive(Clone)]
pub enum Output {
    Text(String),
    Thought(String),
    Call(&'static str, Value),
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Api {
    pub fn of(path: &str) -> Option<Self> {
        let endings = [
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            ("/messages", Self::Anthropic),
            ("Content", Self::Gemini),
        ];
        endings.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }

    /// Gives the request `model` and `messages` as the chat API has them, one message for each part.
    pub fn normalise(self, path: &str, request: &mut Value) {
        let message = |role: &Value, content: &Value| json!({ "role": role.as_str().map(|role| role.replace("model", "assistant")), "content": content });
        let result = |content: &Value| message(&json!("tool"), content);
        let parts = |list: &str, key: &'static str| {
            items(&request[list]).iter().flat_map(move |it| {
                it[key]
                    .as_array()
                    .map_or(std::slice::from_ref(it), Vec::as_slice)
                    .iter()
                    .map(move |part| (it, part))
            })
        };
        let said =
            |it: &Value, part: &Value| message(&it["role"], part.get("text").unwrap_or(&part["content"]));
        let messages: Vec<_> =
            match self {
                Self::Chat => return,
                Self::Responses => parts("input", "content")
                    .map(|(it, part)| it.get("output").map_or_else(|| said(it, part), result))
                    .collect(),
                Self::Anthropic => parts("messages", "content")
                    .map(|(it, part)| {
                        if part["type"] == "tool_result" { result(&part["content"]) } else { said(it, part) }
                    })
                    .collect(),
                Self::Gemini => parts("contents", "parts")
                    .map(|(it, part)| {
                        part.get("functionResponse")
                            .map_or_else(|| said(it, part), |given| result(&given.to_string().into()))
                    })
                    .collect(),
            };
        request["sent"] = std::mem::replace(&mut request["messages"], messages.into());
        if self == Self::Gemini {
            request["model"] = path.split(['/', ':']).nth_back(1).into();
        }
    }

    /// For a call that wants no stream.
    pub fn whole(self, text: &str, model: &Value) -> Value {
        match self {
            Self::Gemini => gemini(json!([{ "text": text }]), Some("STOP")),
            _ => json!({
                "id": "msg_whole", "type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn",
                "content": [{ "type": "text", "text": text }], "usage": { "input_tokens": 1000, "output_tokens": 100 },
            }),
        }
    }
}

fn gemini(parts: Value, finish: Option<&str>) -> Value {
    let usage = finish
        .map(|_| json!({ "promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100 }));
    json!({ "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": finish }], "usageMetadata": usage })
}

fn chat(delta: Value, finish: Option<&str>) -> Value {
    let usage =
        finish.map(|_| json!({ "prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100 }));
    json!({ "id": "chat", "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }], "usage": usage })
}

/// Turns one reply into events.
pub struct Stream {
    api: Api,
    /// Makes its ids unique.
    number: usize,
    blocks: usize,
    calls: usize,
    /// The block that has not been closed, with all its text.
    open: Option<Output>,
}

impl Stream {
    pub fn begin(api: Api, number: usize, model: &Value) -> (Self, Option<Value>) {
        let usage = json!({ "input_tokens": 1000, "output_tokens": 1 });
        let message = json!({ "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage });
        let first = match api {
            Api::Anthropic => Some(json!({ "type": "message_start", "message": message })),
            Api::Responses => {
                Some(json!({ "type": "response.created", "response": { "id": format!("resp_{number}") } }))
            }
            _ => None,
        };
        (Self { api, number, blocks: 0, calls: 0, open: None }, first)
    }

    fn id(&self) -> String {
        format!("call_{}_{}", self.number, self.blocks)
    }

    fn item(&self, output: &Output) -> Value {
        let id = self.id();
        match (self.api, output) {
            (Api::Anthropic, Output::Text(_)) => json!({ "type": "text", "text": "" }),
            (Api::Anthropic, Output::Thought(_)) => {
                json!({ "type": "thinking", "thinking": "", "signature": "signed" })
            }
            (Api::Anthropic, Output::Call(name, _)) => {
                json!({ "type": "tool_use", "id": id, "name": name, "input": {} })
            }
            (_, Output::Text(text)) => {
                json!({ "type": "message", "id": id, "role": "assistant", "content": [{ "type": "output_text", "text": text }] })
            }
            (_, Output::Thought(text)) => {
                json!({ "type": "reasoning", "id": id, "summary": [{ "type": "summary_text", "text": text }] })
            }
            (_, Output::Call(name, input)) => {
                let (namespace, name) =
                    name.split_once('.').map_or((None, *name), |(namespace, name)| (Some(namespace), name));
                json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input.to_string() })
            }
        }
    }

    fn close(&mut self) -> Option<Value> {
        let item = self.open.take().map(|open| self.item(&open))?;
        self.blocks += 1;
        match self.api {
            Api::Anthropic => Some(json!({ "type": "content_block_stop", "index": self.blocks - 1 })),
            Api::Responses => Some(json!({ "type": "response.output_item.done", "item": item })),
            _ => None,
        }
    }

    pub fn add(&mut self, output: Output) -> Vec<Value> {
        let mut events = Vec::new();
        match (&mut self.open, &output) {
            (Some(Output::Text(all)), Output::Text(more))
            | (Some(Output::Thought(all)), Output::Thought(more)) => *all += more,
            _ => {
                events.extend(self.close());
                let empty = match &output {
                    Output::Text(_) => Some(Output::Text(String::new())),
                    Output::Thought(_) => Some(Output::Thought(String::new())),
                    Output::Call(..) => None,
                };
                events.extend(match self.api {
                    Api::Anthropic => Some(json!({ "type": "content_block_start", "index": self.blocks, "content_block": self.item(&output) })),
                    Api::Responses => empty.map(|empty| json!({ "type": "response.output_item.added", "item": self.item(&empty) })),
                    _ => None,
                });
                self.open = Some(output.clone());
            }
        }
        let block = |delta| json!({ "type": "content_block_delta", "index": self.blocks, "delta": delta });
        events.extend(match (self.api, &output) {
            (Api::Chat, Output::Text(text)) => Some(chat(json!({ "content": text }), None)),
            (Api::Chat, Output::Thought(text)) => Some(chat(json!({ "reasoning_content": text }), None)),
            (Api::Chat, Output::Call(name, input)) => {
                let function = json!({ "name": name, "arguments": input.to_string() });
                Some(chat(json!({ "tool_calls": [{ "index": self.calls, "id": self.id(), "type": "function", "function": function }] }), None))
            }
            (Api::Responses, Output::Text(text)) => Some(json!({ "type": "response.output_text.delta", "delta": text })),
            (Api::Responses, Output::Thought(text)) => Some(json!({ "type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": text })),
            (Api::Responses, Output::Call(..)) => None,
            (Api::Anthropic, Output::Text(text)) => Some(block(json!({ "type": "text_delta", "text": text }))),
            (Api::Anthropic, Output::Thought(text)) => Some(block(json!({ "type": "thinking_delta", "thinking": text }))),
            (Api::Anthropic, Output::Call(_, input)) => Some(block(json!({ "type": "input_json_delta", "partial_json": input.to_string() }))),
            (Api::Gemini, Output::Text(text)) => Some(gemini(json!([{ "text": text }]), None)),
            (Api::Gemini, Output::Thought(text)) => Some(gemini(json!([{ "text": text, "thought": true }]), None)),
            (Api::Gemini, Output::Call(name, input)) => Some(gemini(json!([{ "functionCall": { "name": name, "args": input } }]), None)),
        });
        self.calls += usize::from(matches!(output, Output::Call(..)));
        events
    }

    /// `reason` is in the chat API's words.
    pub fn end(mut self, reason: Option<&str>) -> Vec<Value> {
        let (mut events, is_cut) = (Vec::from_iter(self.close()), reason == Some("length"));
        match self.api {
            Api::Chat => events
                .push(chat(json!({}), reason.or(Some(if self.calls > 0 { "tool_calls" } else { "stop" })))),
            Api::Gemini => events.push(gemini(json!([]), Some(if is_cut { "MAX_TOKENS" } else { "STOP" }))),
            Api::Anthropic => {
                let whole = if self.calls > 0 { "tool_use" } else { "end_turn" };
                let delta = json!({ "stop_reason": if is_cut { "max_tokens" } else { whole } });
                events.push(
                    json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": 100 } }),
                );
                events.push(json!({ "type": "message_stop" }));
            }
            Api::Responses => {
                let usage = json!({ "input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100 });
                let details = is_cut.then(|| json!({ "reason": "max_output_tokens" }));
                let response = json!({ "id": format!("resp_{}", self.number), "usage": usage, "incomplete_details": details });
                events.push(json!({ "type": if is_cut { "response.incomplete" } else { "response.completed" }, "response": response }));
            }
        }
        events
    }
}
