//! JSON lines to and from an agent, and JSON-RPC on top of them.

use std::collections::VecDeque;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::mpsc::{self, Receiver, Sender, UnboundedSender, WeakSender},
};
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead},
    task::AbortOnDropHandle,
};

use super::Loose;
use crate::model::{Code, Error, Result};

const MAX_LINE_BYTES: usize = 64 << 20;

pub struct Pipe {
    outgoing: UnboundedSender<Vec<u8>>,
    incoming: Receiver<Result<Value>>,
    side_door: WeakSender<Result<Value>>,
    /// What came while a reply was awaited.
    backlog: VecDeque<Value>,
    calls: u64,
}

impl Pipe {
    /// The task holds `input` open until it is dropped, whatever becomes of the pipe.
    pub fn new(input: Option<ChildStdin>, output: Option<ChildStdout>) -> (Self, AbortOnDropHandle<()>) {
        let ((outgoing, mut queued), (sender, incoming)) =
            (mpsc::unbounded_channel::<Vec<u8>>(), mpsc::channel(64));
        // Both directions run on their own, since an agent may not read until it has written.
        let writer = tokio::spawn(async move {
            let Some(mut input) = input else { return };
            while let Some(line) = queued.recv().await {
                let _ = input.write_all(&line).await;
            }
            std::future::pending().await
        });
        let side_door = sender.downgrade();
        if let Some(output) = output {
            tokio::spawn(read(output, sender));
        }
        (
            Self { outgoing, incoming, side_door, backlog: VecDeque::new(), calls: 0 },
            AbortOnDropHandle::new(writer),
        )
    }

    /// For messages that reach us another way, and are to be read among the agent's.
    pub fn side_door(&self) -> WeakSender<Result<Value>> {
        self.side_door.clone()
    }

    pub fn send(&self, message: &Value) {
        let _ = self.outgoing.send(format!("{message}\n").into_bytes());
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<Value> {
        match self.backlog.pop_front() {
            Some(message) => Ok(message),
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Result<Value> {
        let ended = || {
            Error::new(Code::RuntimeLost, "The agent ended during the turn.", "Resume the session to go on.")
        };
        self.incoming.recv().await.ok_or_else(ended)?
    }

    /// The first message that `is_reply`. The others are kept for `next`.
    pub async fn reply(&mut self, is_reply: impl Fn(&Value) -> bool) -> Result<Value> {
        if let Some(reply) = self.backlog.iter().position(&is_reply).and_then(|at| self.backlog.remove(at)) {
            return Ok(reply);
        }
        loop {
            match self.receive().await? {
                message if is_reply(&message) => return Ok(message),
                other => self.backlog.push_back(other),
            }
        }
    }

    /// Drops what is known to precede a prompt, such as a replayed conversation. A request still needs its answer.
    pub fn forget_past(&mut self) {
        self.backlog.retain(|message| !message["id"].is_null() && !message["method"].is_null());
    }

    pub fn new_id(&mut self) -> u64 {
        self.calls += 1;
        self.calls
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    /// Returns the id that its reply will have.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        let id = self.new_id();
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        id
    }

    /// The result, or the error object that the agent gave instead.
    pub async fn outcome(&mut self, id: u64) -> Result<Result<Value, Value>> {
        let mut reply = self.reply(|message| message["id"] == id && message["method"].is_null()).await?;
        Ok(if reply["error"].is_null() { Ok(reply["result"].take()) } else { Err(reply["error"].take()) })
    }

    pub async fn result(&mut self, id: u64) -> Result<Value> {
        self.outcome(id).await?.map_err(|error| refusal(error["message"].text()))
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = self.request(method, params);
        self.result(id).await
    }

    pub fn answer(&self, id: &Value, result: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "result": result }));
    }

    /// So that the agent does not wait for what we cannot give.
    pub fn decline(&self, id: &Value) {
        self.send(
            &json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "Not supported." } }),
        );
    }
}

pub fn refusal(said: &str) -> Error {
    let next = "Try the agent by hand, with `agentproxy provider exec`.";
    Error::new(Code::AgentFailed, format!("The agent refused a call: {}", said.trim()), next)
}

/// Reads on when nobody listens, since a full pipe would keep the agent from ending.
async fn read(output: ChildStdout, messages: Sender<Result<Value>>) {
    let splitter = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_LINE_BYTES);
    let mut lines = FramedRead::with_capacity(output, splitter, 64 << 10);
    while let Some(line) = lines.next().await {
        let message = match line {
            Ok(line) => match parse(&line) {
                Some(message) => Ok(message),
                // A plugin can print a banner among the messages.
                None => continue,
            },
            Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => Err(Error::new(
                Code::EventTooLarge,
                format!("The agent sent a message of more than {} MiB.", MAX_LINE_BYTES >> 20),
                "Ask for less.",
            )),
            Err(AnyDelimiterCodecError::Io(error)) => Err(error.into()),
        };
        let _ = messages.send(message).await;
    }
}

/// One JSON object. JavaScript cuts text in the middle of an emoji, and writes the half that is left.
pub fn parse(line: &[u8]) -> Option<Value> {
    let whole =
        serde_json::from_slice(line).or_else(|_| serde_json::from_str(&without_lone_surrogates(line)));
    whole.ok().filter(Value::is_object)
}

fn without_lone_surrogates(line: &[u8]) -> String {
    let (text, mut mended) = (String::from_utf8_lossy(line), String::new());
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut rest = &*text;
    while let Some(at) = rest.find('\\') {
        mended += &rest[..at];
        rest = &rest[at..];
        let (length, is_lone) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (if rest.starts_with("\\\\") { 2 } else { 1 }, false),
        };
        mended += if is_lone { "\u{fffd}" } else { &rest[..length] };
        rest = &rest[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn any_javascript_string_is_read(units in prop::collection::vec(prop_oneof![0xd7f0..0xe010u16, Just(0x5c), Just(0x75)], 0..8)) {
            let escaped: String = units.iter().map(|unit| if *unit == 0x5c { "\\\\".into() } else { format!("\\u{unit:04x}") }).collect();
            let message = parse(format!("{{\"text\":\"{escaped}\"}}\r").as_bytes()).unwrap();
            prop_assert_eq!(message["text"].text(), String::from_utf16_lossy(&units));
        }

        #[test]
        fn what_is_no_object_is_passed_over(line in "[^{]{0,12}(\\\\u.{0,5}){0,2}") {
            prop_assert!(parse(line.as_bytes()).is_none());
        }
    }
}
