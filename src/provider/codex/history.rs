//! `sessions/<year>/<month>/<day>/rollout-<time>-<id>.jsonl`. A subagent has a file like any session's.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{CODEX, requests, usage};
use crate::{
    config::Variables,
    provider::{
        NativeSession,
        piped::{Ends, Loose, Reader, Records, Subagent, native, time},
        tools::{EDIT, SHELL, SUBAGENT},
    },
};

const COUNTS: [&str; 4] = ["input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens"];

pub struct Rollouts;

/// Older releases wrote events where newer ones write items.
fn prompt(payload: &Value) -> Option<String> {
    match payload["item"]["type"] == "UserMessage" {
        true => Some(payload["item"]["content"].joined()),
        false => (payload["type"] == "user_message").then(|| payload["message"].joined()),
    }
}

fn spawned(item: &Value) -> impl Iterator<Item = &str> {
    item["receiver_thread_ids"].items().iter().chain([&item["agent_thread_id"]]).filter_map(Value::as_str)
}

impl Records for Rollouts {
    fn roots(&self, env: &Variables, _workspace: &Path) -> Vec<(PathBuf, usize)> {
        let home = (CODEX.layout.home)(env);
        vec![(home.join("sessions"), 4), (home.join("archived_sessions"), 4)]
    }

    fn describe(&self, file: &mut Ends) -> Option<NativeSession> {
        let header = file.next_with("session_meta")?;
        let header = Some(&header["payload"]).filter(|header| header["source"]["subagent"].is_null())?;
        let text = std::iter::from_fn(|| file.next_with(r#""event_msg""#))
            .find_map(|row| prompt(&row["payload"]))?;
        let last = file.last_with(r#""task_complete""#).find_map(|row| time(&row["timestamp"]));
        native(&header["id"], header["cwd"].text(), &text, &header["timestamp"], last)
    }

    fn titles(&self, roots: &[(PathBuf, usize)]) -> HashMap<String, String> {
        let names = roots
            .first()
            .and_then(|(root, _)| std::fs::read_to_string(root.with_file_name("session_index.jsonl")).ok());
        let rows = names
            .iter()
            .flat_map(|names| names.lines())
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.filter_map(|row| Some((row["id"].as_str()?.into(), row["thread_name"].as_str()?.into())))
            .collect()
    }

    fn subagents(&self, _file: &Path, rows: &[Value]) -> Vec<Subagent> {
        rows.iter()
            .flat_map(|row| spawned(&row["payload"]["item"]))
            .map(|id| Subagent::Named(id.into()))
            .collect()
    }

    fn read(&self, rows: &[Value], reader: &mut Reader) {
        let (mut total, mut script) = (&Value::Null, "");
        // A subagent's file starts with a copy of its parent's.
        let own = rows.iter().filter(|row| row["metadata"]["inherited_user_message"] != true);
        for payload in own.map(|row| &row["payload"]) {
            prompt(payload).iter().for_each(|text| reader.user(text));
            let call = payload["call_id"].text();
            match payload["type"].text() {
                "item_completed" => item(&payload["item"], reader),
                "agent_message" => reader.assistant(payload["message"].text()),
                "agent_reasoning" => reader.reasoning(payload["text"].text()),
                "task_complete" => reader.error(payload["error"]["message"].text()),
                "token_count" if payload["info"].is_object() => total = &payload["info"]["total_token_usage"],
                // A call that was refused, or that the sandbox stopped, has no item.
                "function_call" => {
                    let input: Value = serde_json::from_str(payload["arguments"].text()).unwrap_or_default();
                    match payload["name"].text() {
                        "exec_command" => reader.call(call, SHELL, &json!({ "command": input["cmd"] })),
                        "spawn_agent" => {
                            reader.call(call, SUBAGENT, &json!({ "description": input["message"] }))
                        }
                        other => reader.call(call, other, &input),
                    }
                }
                "custom_tool_call" => script = payload["input"].text(),
                "custom_tool_call_output" if payload["output"].joined().starts_with("Script failed") => {
                    reader.call(call, "script", &json!({ "command": script }));
                    reader.result(call, &payload["output"].joined(), true);
                }
                "function_call_output" => {
                    let output = payload["output"].joined();
                    let has_failed = match output.split_once("Process exited with code ") {
                        Some((_, code)) => !code.starts_with('0'),
                        None => output.starts_with("Command blocked") || output.contains("rejected by user"),
                    };
                    reader.result(call, &output, has_failed);
                }
                _ => {}
            }
        }
        reader.usage += usage(total, COUNTS);
    }
}

fn item(item: &Value, reader: &mut Reader) {
    let id = item["id"].text();
    match item["type"].text() {
        "AgentMessage" => reader.assistant(&item["content"].joined()),
        "Plan" => reader.assistant(item["text"].text()),
        "Reasoning" => item["summary_text"].items().iter().for_each(|text| reader.reasoning(text.text())),
        "CommandExecution" => {
            let words: Vec<_> = item["command"].items().iter().map(|word| word.text().to_owned()).collect();
            reader.call(
                id,
                SHELL,
                &json!({ "command": requests::script(&words).cloned().unwrap_or(words.join(" ")) }),
            );
            reader.result(id, item["aggregated_output"].text(), item["status"] != "completed");
        }
        "FileChange" => {
            let changes = item["changes"].as_object().into_iter().flatten();
            reader.call(id, EDIT, &json!({ "path": changes.clone().next().map(|(path, _)| path) }));
            reader.result(id, item["stdout"].text(), item["status"] != "completed");
            for (path, change) in changes {
                let text = change["content"].as_str().unwrap_or(change["unified_diff"].text());
                reader.edited(id, &requests::edit(path, change["type"].text(), text));
            }
        }
        _ => spawned(item).for_each(|thread| reader.subagent(id, thread)),
    }
}
