//! ACP's tool calls, whose fields arrive over several messages.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::provider::{
    Permission, RequestKind, Signal,
    patch::Edit,
    piped::{Ledger, Loose},
    tools::{EDIT, SHELL, arguments},
};

type Refine = fn(&Value, &mut RequestKind);

#[derive(Default)]
pub struct Calls {
    fields: HashMap<String, Value>,
    /// Those that the turn has judged, before or after they began.
    judged: HashSet<String>,
}

impl Calls {
    fn merge(&mut self, update: &Value) -> &Value {
        let call = self.fields.entry(update["toolCallId"].text().into()).or_default();
        let given = update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        given.for_each(|(key, value)| call[key] = value.clone());
        call
    }

    pub fn asked(&mut self, ledger: &mut Ledger, update: &Value, refine: Refine) -> RequestKind {
        self.judged.insert(update["toolCallId"].text().into());
        let call = self.merge(update);
        start(ledger, call);
        request(ledger, call, refine)
    }

    /// Says whether the call has ended.
    pub fn update(&mut self, ledger: &mut Ledger, update: &Value, refine: Refine) -> bool {
        let (id, call) = (update["toolCallId"].text(), self.merge(update).clone());
        let status = call["status"].text();
        start(ledger, &call);
        if call["kind"] == "execute"
            && matches!(status, "in_progress" | "completed")
            && self.judged.insert(id.into())
            && let RequestKind::Permission(command) = request(ledger, &call, refine)
        {
            ledger.send(Signal::Unasked(command));
        }
        let error = match status {
            "completed" => None,
            "failed" => Some(call["content"][0]["content"]["text"].as_str().unwrap_or(status).into()),
            _ => return false,
        };
        edits(&call).iter().filter(|_| error.is_none()).for_each(|edit| ledger.edited(edit));
        ledger.tool_finished(id, error);
        self.fields.remove(id);
        true
    }
}

fn name(call: &Value) -> &str {
    match call["kind"].as_str() {
        Some("execute") => SHELL,
        Some("edit" | "delete" | "move") => EDIT,
        Some("fetch") => "webfetch",
        Some("other") | None => "tool",
        Some(kind) => kind,
    }
}

/// Where an agent gives no input, the title is the whole command.
fn command(call: &Value) -> String {
    let given = &call["rawInput"]["command"];
    let words = given.as_array().and_then(|words| shlex::try_join(words.iter().map(Loose::text)).ok());
    words.unwrap_or_else(|| given.as_str().unwrap_or(call["title"].text()).into())
}

fn start(ledger: &mut Ledger, call: &Value) {
    let summary = if call["kind"] == "execute" { command(call) } else { call["title"].text().into() };
    ledger.tool_started(call["toolCallId"].text(), name(call), summary, false);
}

fn edits(call: &Value) -> Vec<Edit> {
    let edit = |diff: &Value| {
        let old = diff["oldText"].as_str().filter(|_| diff["_meta"]["kind"] != "add");
        Edit::between(diff["path"].text(), old, Some(diff["newText"].text()))
    };
    call["content"].items().iter().filter(|part| part["type"] == "diff").map(edit).collect()
}

fn request(ledger: &Ledger, call: &Value, refine: Refine) -> RequestKind {
    let edits = edits(call);
    let mut kind = RequestKind::Permission(match name(call) {
        SHELL => ledger.to_run(&command(call), call["rawInput"]["cwd"].as_str()),
        _ if !edits.is_empty() => ledger.to_edit(&edits),
        tool => {
            let detail = format!("{}\n{}", call["title"].text(), arguments(&call["rawInput"]));
            Permission { tool: tool.into(), detail: detail.trim().into(), ..Permission::default() }
        }
    });
    refine(call, &mut kind);
    kind
}
