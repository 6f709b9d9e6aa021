//! What Codex asks, and the answers that it takes.

use serde_json::{Value, json};

use super::hook;
use crate::{
    model::{Change, Choice, Question},
    provider::{
        Permission, RequestKind, Response,
        patch::Edit,
        piped::{Ledger, Loose},
    },
};

const COMMAND: &str = "item/commandExecution/requestApproval";
const FILES: &str = "item/fileChange/requestApproval";
const PERMISSIONS: &str = "item/permissions/requestApproval";
const QUESTIONS: &str = "item/tool/requestUserInput";
const MCP: &str = "mcpServer/elicitation/request";

/// The script in `bash -lc SCRIPT`.
pub fn script(words: &[String]) -> Option<&String> {
    match words {
        [_, flag, script] if flag == "-lc" || flag == "-c" => Some(script),
        _ => None,
    }
}

pub fn command(wrapped: &str) -> String {
    shlex::split(wrapped).as_deref().and_then(script).cloned().unwrap_or(wrapped.into())
}

/// `text` is the whole file where it is added or deleted, and else a diff.
pub fn edit(path: &str, kind: &str, text: &str) -> Edit {
    match kind {
        "add" => Edit::between(path, None, Some(text)),
        "delete" => Edit::between(path, Some(text), None),
        _ => Edit { path: path.into(), change: Change::Modified, hunks: text.into() },
    }
}

/// `None` for what we cannot put to a person. `edits` are those of the item that it is about.
pub fn read(method: &str, params: &Value, edits: &[Edit], ledger: &Ledger) -> Option<RequestKind> {
    let other =
        |tool: &str, detail: String| Permission { tool: tool.into(), detail, ..Permission::default() };
    let directory = params["cwd"].as_str();
    Some(RequestKind::Permission(match method {
        hook::METHOD => Permission {
            is_for_guard: true,
            ..ledger.to_run(params["tool_input"]["command"].as_str()?, directory)
        },
        COMMAND if params["networkApprovalContext"].is_object() => {
            other("network", params["networkApprovalContext"]["host"].text().into())
        }
        COMMAND => Permission {
            caution: Some("can run outside Codex's sandbox".into()),
            ..ledger.to_run(&command(params["command"].as_str()?), directory)
        },
        FILES => Permission {
            caution: params["grantRoot"]
                .as_str()
                .map(|root| format!("also asks to write anywhere under {root}")),
            ..ledger.to_edit(edits)
        },
        PERMISSIONS => other("permissions", params["permissions"].to_string()),
        // With nothing to fill in, it is the approval of an MCP tool.
        MCP if params["mode"] == "form" && params["requestedSchema"]["required"].items().is_empty() => {
            other(params["serverName"].text(), params["message"].text().into())
        }
        QUESTIONS => {
            return Some(RequestKind::Questions(params["questions"].items().iter().map(question).collect()));
        }
        _ => return None,
    }))
}

fn question(asked: &Value) -> Question<String> {
    let choice = |it: &Value| Choice {
        label: it["label"].text().into(),
        description: it["description"].text().into(),
    };
    let choices: Vec<_> = asked["options"].items().iter().map(choice).collect();
    let free_text = asked["isOther"] == true || choices.is_empty();
    Question { text: asked["question"].text().into(), choices, multiple: false, free_text }
}

pub fn result(method: &str, params: &Value, response: &Response) -> Value {
    let is_allowed = matches!(response, Response::Allow);
    let decision = if is_allowed { "accept" } else { "decline" };
    match method {
        QUESTIONS => {
            let answers = params["questions"].items().iter().enumerate().map(|(at, asked)| {
                let given = match response {
                    Response::Answers(answers) => json!(answers.get(at)),
                    Response::Refuse(message) | Response::Skip(message) => json!([message]),
                    Response::Allow => json!([]),
                };
                (asked["id"].text(), json!({ "answers": given }))
            });
            json!({ "answers": answers.collect::<Value>() })
        }
        PERMISSIONS => {
            json!({ "permissions": if is_allowed { params["permissions"].clone() } else { json!({}) }, "scope": "turn" })
        }
        MCP => json!({ "action": decision, "content": is_allowed.then(|| json!({})) }),
        _ => json!({ "decision": decision }),
    }
}

/// Whether its answer has no room for a reason.
pub fn is_bare(method: &str) -> bool {
    method != QUESTIONS
}
