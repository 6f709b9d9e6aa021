//! What Claude Code asks on its control channel: for the guard's hook, and for itself.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::tools;
use crate::{
    model::{Choice, Question},
    provider::{
        Permission, RequestKind, Response,
        piped::{Ledger, Loose, Pipe},
        tools::{SHELL, arguments},
    },
};

fn answer(pipe: &Pipe, message: &Value, response: Value) {
    let response = json!({ "subtype": "success", "request_id": message["request_id"], "response": response });
    pipe.send(&json!({ "type": "control_response", "response": response }));
}

pub fn ask(pipe: &Pipe, ledger: &mut Ledger, message: Value, directories: &mut HashMap<String, Value>) {
    let (request, call) = (&message["request"], message["request"]["tool_use_id"].text());
    let (tool, input) = (request["tool_name"].text(), &request["input"]);
    let to_run = |command: &str, directory: &Value, is_for_guard| Permission {
        is_for_guard,
        call: Some(call.into()),
        ..ledger.to_run(command, directory.as_str())
    };
    let kind = match (request["subtype"].text(), tool) {
        ("hook_callback", _) => {
            let Some(command) = input["tool_input"]["command"].as_str() else {
                return answer(pipe, &message, json!({}));
            };
            directories.insert(call.into(), input["cwd"].clone());
            RequestKind::Permission(to_run(command, &input["cwd"], true))
        }
        ("can_use_tool", "AskUserQuestion") => {
            RequestKind::Questions(input["questions"].items().iter().map(question).collect())
        }
        ("can_use_tool", "ExitPlanMode") => RequestKind::Plan(input["plan"].text().into()),
        ("can_use_tool", _) => {
            RequestKind::Permission(match (tools::proposed_edit(tool, input), input["command"].as_str()) {
                (Some(edit), _) => ledger.to_edit(&[edit]),
                (_, Some(command)) if tools::common_name(tool) == SHELL => {
                    let permission = to_run(command, &directories.remove(call).unwrap_or_default(), false);
                    match input["dangerouslyDisableSandbox"] == true {
                        true => Permission {
                            call: None,
                            caution: Some("would run outside the sandbox".into()),
                            ..permission
                        },
                        false => permission,
                    }
                }
                _ => Permission {
                    tool: tools::common_name(tool),
                    detail: arguments(input),
                    ..Permission::default()
                },
            })
        }
        ("elicitation", _) => return answer(pipe, &message, json!({ "action": "decline" })),
        _ => {
            let refusal =
                json!({ "subtype": "error", "request_id": message["request_id"], "error": "Not supported." });
            return pipe.send(&json!({ "type": "control_response", "response": refusal }));
        }
    };
    let (id, subagent) = (
        message["request_id"].text().to_owned(),
        request["agent_id"].is_string() || input["agent_id"].is_string(),
    );
    ledger.ask(&id, message, subagent, kind);
}

fn question(asked: &Value) -> Question<String> {
    let choice = |it: &Value| Choice {
        label: it["label"].text().into(),
        description: it["description"].text().into(),
    };
    Question {
        text: asked["question"].text().into(),
        choices: asked["options"].items().iter().map(choice).collect(),
        multiple: asked["multiSelect"] == true,
        free_text: true,
    }
}

pub fn respond(pipe: &Pipe, mut message: Value, response: Response) {
    let (is_hook, mut input) =
        (message["request"]["subtype"] == "hook_callback", message["request"]["input"].take());
    let response = match response {
        Response::Refuse(reason) | Response::Skip(reason) if is_hook => json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason,
        } }),
        // No opinion, so that the user's own rules still decide.
        _ if is_hook => json!({}),
        Response::Refuse(reason) | Response::Skip(reason) => json!({ "behavior": "deny", "message": reason }),
        Response::Allow => json!({ "behavior": "allow", "updatedInput": input }),
        Response::Answers(answers) => {
            let asked = input["questions"].items().iter().map(|it| it["question"].text().to_owned());
            input["answers"] = asked.zip(answers.iter().map(|answer| answer.join(", "))).collect();
            json!({ "behavior": "allow", "updatedInput": input })
        }
    };
    answer(pipe, &message, response);
}
