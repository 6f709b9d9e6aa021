//! A client of `agentproxy connect`. Each message that it reads is checked against the published schema.

use std::{
    collections::{HashMap, VecDeque},
    io::Write,
    process::{Command, Stdio},
    sync::LazyLock,
};

use jsonschema::Validator;
use serde_json::{Value, json};

use super::Running;

/// By method, by notification, and under `error`.
static VALIDATORS: LazyLock<HashMap<String, Validator>> = LazyLock::new(|| {
    let schema: Value = serde_json::from_str(include_str!("../../docs/protocol.schema.json")).expect("JSON");
    let entries = |key: &str| schema[key].as_object().expect("an object").clone().into_iter();
    let results = entries("methods").map(|(name, method)| (name, method["result"].clone()));
    let all = results.chain(entries("notifications")).chain([("error".into(), schema["error"].clone())]);
    let validator = |part| {
        jsonschema::validator_for(&json!({ "allOf": [part], "$defs": schema["$defs"] })).expect("a schema")
    };
    all.map(|(name, part)| (name, validator(part))).collect()
});

#[track_caller]
fn check(name: &str, value: &Value) {
    let fault = VALIDATORS[name].validate(value).err();
    assert!(fault.is_none(), "{name} is not as the schema says: {fault:?}");
}

pub struct Rpc {
    pub process: Running,
    events: VecDeque<Value>,
    last_id: u64,
}

impl Rpc {
    pub fn start(connect: &mut Command) -> Self {
        Self { process: Running::start(connect.stdin(Stdio::piped())), events: VecDeque::new(), last_id: 0 }
    }

    pub fn write(&mut self, line: impl AsRef<[u8]>) {
        let stdin = self.process.stdin.as_mut().expect("piped");
        stdin.write_all(&[line.as_ref(), b"\n"].concat()).expect("write a line");
    }

    pub fn write_in_chunks(&mut self, mut request: &str) {
        while !request.is_empty() {
            let (text, rest) = request.split_at(request.floor_char_boundary(2 << 20));
            let params = json!({ "text": text, "last": rest.is_empty() });
            self.write(json!({ "jsonrpc": "2.0", "method": "system.chunk", "params": params }).to_string());
            request = rest;
        }
    }

    /// The next message, unless it is an event, which is kept.
    #[track_caller]
    fn read(&mut self) -> Option<Value> {
        let mut message: Value = serde_json::from_str(&self.process.line_with("jsonrpc")).expect("JSON");
        message.get("error").inspect(|error| check("error", error));
        let Some(method) = message["method"].as_str() else { return Some(message) };
        check(method, &message["params"]);
        self.events.push_back(message["params"].take());
        None
    }

    #[track_caller]
    pub fn next_reply(&mut self) -> Value {
        loop {
            if let Some(reply) = self.read() {
                return reply;
            }
        }
    }

    /// The whole reply.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.write(
            json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }).to_string(),
        );
        let reply = self.next_reply();
        assert_eq!(reply["id"], self.last_id);
        reply.get("result").inspect(|result| check(method, result));
        reply
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let reply = self.request(method, params);
        reply.get("result").unwrap_or_else(|| panic!("{method} failed: {reply}")).clone()
    }

    /// The notifications up to the next whose event has this type.
    #[track_caller]
    pub fn events_until(&mut self, kind: &str) -> Vec<Value> {
        let mut read = Vec::new();
        while read.last().is_none_or(|last: &Value| last["event"]["type"] != kind) {
            match self.events.pop_front() {
                Some(event) => read.push(event),
                None => assert_eq!(self.read(), None, "a reply that nobody waits for"),
            }
        }
        read
    }

    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        self.events_until(kind).pop().expect("just read")["event"].take()
    }
}
