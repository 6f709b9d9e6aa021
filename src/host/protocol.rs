//! JSON-RPC 2.0, one message a line: the methods, and how a line is read.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::types::*;
use crate::{
    model::{Code, Error, Failure},
    provider::MAX_ARCHIVE_BYTES,
    service::{caller::Caller, turns::Order},
    text::Cleaner,
};

/// Raised only by a change that would break a client.
pub const VERSION: u32 = 1;
pub const MAX_LINE_BYTES: usize = 8 << 20;
/// For a request sent in chunks. An import is the largest, and quoting can double its size.
pub const MAX_CHUNKED_BYTES: usize = 3 * MAX_ARCHIVE_BYTES;
/// Sent first by the host. A client that does not get it has sent nothing, and can safely try again.
pub const GREETING: &str = r#"{"jsonrpc":"2.0","method":"hello"}"#;
pub const EVENT: &str = "turn.event";

macro_rules! methods {
    (
        public { $($(#[doc = $doc:literal])+ $name:literal $variant:ident($params:ty) -> $result:ty;)* }
        internal { $($(#[doc = $own_doc:literal])* $own_name:literal $own:ident($own_params:ty);)* }
    ) => {
        #[derive(Serialize)]
        #[serde(tag = "method", content = "params")]
        pub enum Call {
            $($(#[doc = $doc])+ #[serde(rename = $name)] $variant(Box<$params>),)*
            $($(#[doc = $own_doc])* #[serde(rename = $own_name)] $own(Box<$own_params>),)*
        }

        impl Call {
            pub const PUBLIC: &[&str] = &[$($name),*];

            fn read(method: &str, params: &str) -> Option<serde_json::Result<Self>> {
                match method {
                    $($name => Some(serde_json::from_str(params).map(Self::$variant)),)*
                    $($own_name => Some(serde_json::from_str(params).map(Self::$own)),)*
                    _ => None,
                }
            }
        }

        $(impl From<$params> for Call {
            fn from(params: $params) -> Self {
                Self::$variant(params.into())
            }
        })*
        $(impl From<$own_params> for Call {
            fn from(params: $own_params) -> Self {
                Self::$own(params.into())
            }
        })*

        /// Each method's parameters and result, the event and the error, under `$defs` and `methods`.
        pub fn schema() -> Value {
            let mut types = SchemaSettings::draft2020_12().into_generator();
            let methods = json!({ $($name: {
                "description": concat!($($doc),+).trim(),
                "params": types.subschema_for::<$params>(),
                "result": types.subschema_for::<$result>(),
            }),* });
            json!({
                "$schema": "https://json-schema.org/draft/2020-12/schema",
                "title": format!("agentproxy protocol {VERSION}"),
                "methods": methods,
                "notifications": { EVENT: types.subschema_for::<TurnEvent>() },
                "error": types.subschema_for::<RpcError>(),
                "$defs": types.take_definitions(true),
            })
        }
    };
}

methods! {
    public {
        /// Versions, methods and limits.
        "system.hello" Hello(Hello) -> About;
        /// A piece of a request's JSON text, for one that is too long for a line.
        "system.chunk" Chunk(Chunk) -> Done;
        /// The providers, without starting any.
        "providers.list" ListProviders(ListProviders) -> Providers;
        /// The index's sessions, newest first.
        "sessions.list" ListSessions(ListSessions) -> Sessions;
        /// Returns once the index may have changed, by any process.
        "sessions.changed" AwaitChange(AwaitChange) -> Changed;
        /// One session.
        "sessions.get" GetSession(GetSession) -> OneSession;
        /// A session's conversation, read from the agent, its latest page first.
        "sessions.history" History(GetHistory) -> History;
        /// Sends a prompt. It returns once the turn has started, and the turn outlives the connection.
        "turn.start" Start(Order) -> TurnRef;
        /// Stops a turn, and returns once it has ended.
        "turn.cancel" Cancel(Cancel) -> Cancelled;
        /// Sends a turn's events as `turn.event`, up to its `result`.
        "turn.subscribe" Subscribe(Subscribe) -> TurnRef;
        /// Ends a subscription. The turn goes on.
        "turn.unsubscribe" Unsubscribe(Unsubscribe) -> Done;
        /// The requests that wait for a person, in all turns.
        "approvals.list" ListApprovals(ListApprovals) -> Approvals;
        /// Answers a request. Any reply after the first is an error.
        "approvals.reply" Reply(ReplyTo) -> Done;
    }
    internal {
        /// Whose environment and flags this connection's calls use. Another host sends none.
        "internal.caller" Caller(Caller);
        "internal.task" Task(AgentTask);
        "runtime.stop" StopRuntime(StopRuntime);
        /// Another build has taken over: exit once idle.
        "host.retire" Retire(Retire);
    }
}

#[derive(Serialize)]
pub struct Request<'a> {
    pub jsonrpc: &'static str,
    /// Absent where no reply is wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(flatten)]
    pub call: &'a Call,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RpcError {
    /// One of JSON-RPC's own, or the exit code that the CLI would give.
    pub code: i32,
    pub message: String,
    pub data: Failure,
}

impl From<Failure> for RpcError {
    fn from(data: Failure) -> Self {
        Self { code: data.code.exit().into(), message: data.message.to_string(), data }
    }
}

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

fn refusal(
    number: i32,
    code: Code,
    message: impl std::fmt::Display,
    next: impl std::fmt::Display,
) -> RpcError {
    RpcError { code: number, ..Error::new(code, message, next).clean(&Cleaner::new([])).into() }
}

pub fn too_large(limit: usize) -> RpcError {
    let message = format!("The request is larger than {} MiB.", limit >> 20);
    refusal(
        INVALID_REQUEST,
        Code::InputTooLarge,
        message,
        "Send less, or send a long line in pieces with `system.chunk`.",
    )
}

/// The id to reply to, if a reply is due, and the call.
pub fn read(line: &[u8]) -> (Option<Value>, Result<Call, RpcError>) {
    const SHAPE: &str =
        r#"Send one object a line, such as {"jsonrpc":"2.0","id":1,"method":"system.hello"}."#;
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let fields = match serde_json::from_slice::<std::collections::HashMap<String, &RawValue>>(line) {
        Ok(fields) => fields,
        Err(error) if error.is_data() => {
            return (
                Some(Value::Null),
                Err(refusal(INVALID_REQUEST, Code::Usage, "The line is not a JSON object.", SHAPE)),
            );
        }
        Err(error) => {
            return (
                Some(Value::Null),
                Err(refusal(PARSE_ERROR, Code::Usage, format!("The line is not JSON: {error}."), SHAPE)),
            );
        }
    };
    let field = |name: &str| fields.get(name).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok());
    let (id, method) = (field("id"), field("method"));
    let Some(method) =
        method.as_ref().and_then(Value::as_str).filter(|_| field("jsonrpc") == Some("2.0".into()))
    else {
        let error =
            refusal(INVALID_REQUEST, Code::Usage, r#"A request needs "jsonrpc":"2.0" and a method."#, SHAPE);
        return (id.or(Some(Value::Null)), Err(error));
    };
    let params = fields.get("params").map(|raw| raw.get()).filter(|raw| *raw != "null").unwrap_or("{}");
    let call = match Call::read(method, params) {
        Some(Ok(call)) if params.starts_with('{') => Ok(call),
        Some(read) => {
            let problem = read.err().map_or("they are not an object".into(), |error| error.to_string());
            Err(refusal(
                INVALID_PARAMS,
                Code::Usage,
                format!("Wrong params for {method}: {problem}."),
                "See `agentproxy connect --schema`.",
            ))
        }
        None => {
            let method: String = method.chars().take(100).collect();
            let next = Error::choices(&method, Call::PUBLIC.iter().copied());
            Err(refusal(METHOD_NOT_FOUND, Code::Usage, format!("There is no method `{method}`."), next))
        }
    };
    (id, call)
}

pub fn reply(id: &Value, outcome: Result<Value, RpcError>) -> String {
    let mut reply = json!({ "jsonrpc": "2.0", "id": id });
    match outcome {
        Ok(result) => reply["result"] = result,
        Err(error) => reply["error"] = json!(error),
    }
    reply.to_string() + "\n"
}

/// Writes a turn's events as [`TurnEvent`] lines. Their JSON is made once, however many subscribe.
pub struct EventLines(String);

impl EventLines {
    pub fn new(turn_id: &str, epoch: &str) -> Self {
        let (turn_id, epoch) = (json!(turn_id), json!(epoch));
        Self(format!(
            r#"{{"jsonrpc":"2.0","method":"{EVENT}","params":{{"turnId":{turn_id},"epoch":{epoch},"seq":"#
        ))
    }

    pub fn write(&self, to: &mut String, seq: u64, event: &str) {
        to.extend([&self.0, &seq.to_string(), r#","event":"#, event, "}}\n"]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(1000))]

        #[test]
        fn a_damaged_request_with_an_id_is_still_replied_to(at in 0..90usize, removed in 0..4usize, added in prop::collection::vec(any::<u8>(), 0..3)) {
            let mut line = br#"{"id":7,"jsonrpc":"2.0","method":"sessions.list","params":{"limit":2,"status":["failed"]}}"#.to_vec();
            line.splice(at..(at + removed).min(line.len()), added);
            let (id, call) = read(&line);
            prop_assert!(at < 8 || id == Some(7.into()) || (id == Some(Value::Null) && call.is_err()));
        }
    }
}
