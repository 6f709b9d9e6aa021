//! The Agent Client Protocol: for Gemini CLI, and for any agent that the config declares.

mod calls;
mod turn;

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use async_trait::async_trait;
use serde_json::{Value, json};

use self::turn::Turn;
use super::{
    Capability::*,
    Launch, RequestKind, Start,
    piped::{Dialect, Layout, Ledger, Loose, Pipe, Piped, Protocol, refusal},
};
use crate::{
    config::allowlist::MODEL_KEYS,
    model::{Code, Error, Result},
};

/// ACP's code for a missing login.
const NEEDS_LOGIN: i64 = -32000;
/// An invisible block before a prompt that the agent would take for one of its own commands.
pub const NO_COMMAND: char = '\u{2060}';

/// One agent's way of speaking it.
#[derive(Clone, Copy)]
pub struct Acp {
    pub args: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// It sends a `usage_update` with the tokens of each model call that has ended well.
    pub counts_calls: bool,
    /// A prompt that is cancelled during a model call is taken out of the session, with all its steps.
    pub forgets_cancelled: bool,
    /// Takes an update that means more than the protocol says, and tells whether it has.
    pub reads_update: fn(&Value, &mut Ledger) -> bool,
    /// Corrects what a tool call is taken to ask.
    pub refine: fn(&Value, &mut RequestKind),
}

const PLAIN: Acp = Acp {
    args: &[],
    env: &[],
    counts_calls: false,
    forgets_cancelled: false,
    reads_update: |_, _| false,
    refine: |_, _| {},
};

/// The provider for an id in `acpAgents`. Each is made once, and lives as long as the built-in ones.
pub fn declared(id: &str) -> &'static Piped {
    static MADE: Mutex<BTreeMap<String, &'static Piped>> = Mutex::new(BTreeMap::new());
    MADE.lock().unwrap_or_else(PoisonError::into_inner).entry(id.into()).or_insert_with(|| {
        let id = id.to_owned().leak();
        Box::leak(Box::new(Piped {
            id,
            name: id,
            capabilities: &[Run, Resume, Attachments, Agents],
            package: None,
            login: "agentproxy provider exec",
            resume: "",
            layout: Layout { variables: &[MODEL_KEYS], ..Layout::NONE },
            protocol: &PLAIN,
            records: None,
        }))
    })
}

#[async_trait]
impl Protocol for Acp {
    fn launch(&self, start: Start) -> Result<Launch> {
        let mut env = start.env.clone();
        env.extend(self.env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        Ok(Launch { args: self.args.iter().map(|arg| arg.to_string()).collect(), env, ..Launch::default() })
    }

    async fn greet(&self, pipe: &mut Pipe, start: Start<'_>) -> Result<Box<dyn Dialect>> {
        let client = json!({ "name": "agentproxy", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client });
        let hello = pipe.call("initialize", hello).await?;
        let mut params = json!({ "cwd": start.workspace.to_string_lossy(), "mcpServers": [] });
        if let Some(id) = start.session() {
            if hello["agentCapabilities"]["loadSession"] != true {
                return Err(Resume.lacking_in("This agent"));
            }
            params["sessionId"] = id.into();
        }
        let id = pipe.request(if start.session().is_some() { "session/load" } else { "session/new" }, params);
        let opened = pipe.outcome(id).await?.map_err(|error| match error["code"].as_i64() {
            Some(NEEDS_LOGIN) => Error::new(
                Code::ModelAuth,
                format!("The agent has no login: {}", error["message"].text()),
                "Export its API key, or log in with `agentproxy provider exec`.",
            ),
            _ => refusal(&said(&error)),
        })?;
        let session = start.session().unwrap_or(opened["sessionId"].text()).to_owned();
        Ok(Box::new(Turn::new(*self, hello, session, &opened)))
    }
}

fn said(error: &Value) -> String {
    format!("{} {}", error["message"].text(), error["data"]["details"].text()).trim().into()
}
