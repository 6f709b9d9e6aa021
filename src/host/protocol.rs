//! JSON-RPC 2.0 between the CLI and a host of the same build, one message a line.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    model::{Code, Error, Failure, Reply},
    provider::MAX_ARCHIVE_BYTES,
    runtime::Target,
    service::{Task, turn::TurnRequest},
};

/// An import is the largest request, and quoting can double its size.
pub const MAX_REQUEST_BYTES: usize = 3 * MAX_ARCHIVE_BYTES;
/// Sent first by the host. A client that does not get it has sent nothing, and can safely try again.
pub const HELLO: &str = "hello";
pub const EVENT: &str = "event";

#[derive(Serialize, Deserialize)]
#[serde(tag = "method", content = "params")]
pub enum Call {
    /// Sends events, then returns a `TurnResult`. The turn stops if the connection closes.
    #[serde(rename = "turn.run")]
    Run(Box<TurnRequest>),
    /// Stops the turns of this connection.
    #[serde(rename = "turn.stop")]
    Stop { reason: StopReason },
    #[serde(rename = "approval.reply")]
    Reply { id: String, reply: Reply },
    /// Returns whether this host was running a turn in the session.
    #[serde(rename = "session.abort")]
    Abort { id: String },
    #[serde(rename = "agent.task")]
    Task { target: Box<Target>, task: Task },
    #[serde(rename = "runtime.stop")]
    StopRuntime { id: Option<String> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    Sigint,
    Sigterm,
    LateStdin,
    ClientGone,
}

impl From<StopReason> for Error {
    fn from(reason: StopReason) -> Self {
        const NEXT: &str = "Resume the session, if there is one, or run the command again.";
        match reason {
            StopReason::Sigint => Error::new(Code::Sigint, "Stopped by SIGINT.", NEXT),
            StopReason::Sigterm => Error::new(Code::Sigterm, "Stopped by SIGTERM.", NEXT),
            StopReason::ClientGone => {
                Error::new(Code::ClientGone, "The command that ran the turn has ended.", NEXT)
            }
            StopReason::LateStdin => Error::new(
                Code::StdinLate,
                "Input arrived on stdin after the prompt had gone to the model without it.",
                "Pass --stdin to wait for it, or --no-stdin to ignore it.",
            ),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    jsonrpc: String,
    /// Absent where no reply is wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Value>,
    #[serde(flatten)]
    pub call: Call,
}

impl Request {
    pub fn new(id: Option<u64>, call: Call) -> Self {
        Self { jsonrpc: "2.0".into(), id: id.map(Value::from), call }
    }
}

/// A notification or a reply, as the client reads it.
#[derive(Deserialize)]
pub struct Incoming<'a> {
    pub method: Option<&'a str>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<RpcError>,
}

#[derive(Deserialize)]
pub struct RpcError {
    pub data: Failure,
}

pub fn notification(method: &str, params: impl Serialize) -> String {
    json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()
}

pub fn reply(id: &Value, outcome: Result<Value, Failure>) -> String {
    let mut reply = json!({ "jsonrpc": "2.0", "id": id });
    match outcome {
        Ok(result) => reply["result"] = result,
        Err(failure) => {
            reply["error"] =
                json!({ "code": failure.code.exit(), "message": failure.message, "data": failure })
        }
    }
    reply.to_string()
}
