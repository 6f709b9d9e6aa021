//! `tmp/<project>/chats/session-<time>-<start of the id>.jsonl`: a header, then messages and corrections to them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::GEMINI;
use crate::{
    config::Variables,
    model::{Change, Usage},
    provider::{
        NativeSession,
        acp::NO_COMMAND,
        patch::Edit,
        piped::{Ends, Loose, Reader, Records, native, time},
        tools::{EDIT, SHELL, SUBAGENT},
    },
};

pub struct Chats;

fn prompt(row: &Value) -> Option<String> {
    let text = (row["type"] == "user").then(|| row["content"].joined())?;
    Some(text.trim_start_matches([NO_COMMAND, '\n']).to_owned())
        .filter(|text| !text.trim().is_empty() && !text.starts_with("<session_context>"))
}

fn common_name(tool: &str) -> &str {
    match tool {
        "run_shell_command" => SHELL,
        "replace" => EDIT,
        "write_file" => "write",
        "read_file" => "read",
        "invoke_agent" => SUBAGENT,
        other => other,
    }
}

/// Each message as it last stood, without those that were taken back.
fn messages(rows: &[Value]) -> impl Iterator<Item = &Value> {
    let (mut messages, mut places) = (Vec::new(), HashMap::new());
    for row in rows {
        if let Some(id) = row["$rewindTo"].as_str() {
            messages.drain(places.get(id).copied().unwrap_or_default()..).flatten().for_each(
                |gone: &Value| {
                    places.remove(gone["id"].text());
                },
            );
        }
        for at in row["$patch"]["removeIds"].items().iter().filter_map(|id| places.remove(id.text())) {
            messages[at] = None;
        }
        for message in row["$set"]["messages"].items().iter().chain([row]).filter(|it| it["id"].is_string()) {
            let at = *places.entry(message["id"].text()).or_insert(messages.len());
            messages.resize(messages.len().max(at + 1), None);
            messages[at] = Some(message);
        }
    }
    messages.into_iter().flatten()
}

impl Records for Chats {
    fn roots(&self, env: &Variables, _workspace: &Path) -> Vec<(PathBuf, usize)> {
        vec![((GEMINI.layout.home)(env).join("tmp"), 3)]
    }

    fn describe(&self, file: &mut Ends) -> Option<NativeSession> {
        let chats = file.path.parent().filter(|folder| folder.ends_with("chats"))?;
        let header = file.next_with("sessionId").filter(|header| header["kind"] != "subagent")?;
        // Each start leaves a file with no prompt.
        let text = std::iter::from_fn(|| file.next_with(r#""type":"user""#)).find_map(|row| prompt(&row))?;
        let workspace = std::fs::read_to_string(chats.with_file_name(".project_root")).ok()?;
        let last = file.last_with(r#""type":"gemini""#).next().unwrap_or_default();
        let mut session = native(
            &header["sessionId"],
            workspace.trim(),
            &text,
            &header["startTime"],
            time(&last["timestamp"]),
        )?;
        if let Some(summary) =
            file.last_with(r#""summary":"#).find_map(|row| row["$set"]["summary"].as_str().map(String::from))
        {
            (session.title, session.is_untitled) = (summary, false);
        }
        Some(NativeSession { model: last["model"].as_str().map(String::from), ..session })
    }

    fn companions(&self, file: &Path, id: &str) -> Option<PathBuf> {
        Some(file.with_file_name(id))
    }

    fn read(&self, rows: &[Value], reader: &mut Reader) {
        for message in messages(rows) {
            prompt(message).iter().for_each(|text| reader.user(text));
            message["thoughts"]
                .items()
                .iter()
                .for_each(|thought| reader.reasoning(thought["description"].text()));
            match message["type"].text() {
                "gemini" => reader.assistant(&message["content"].joined()),
                "error" => reader.error(&message["content"].joined()),
                _ => {}
            }
            let [input, output, cached, thoughts] =
                ["input", "output", "cached", "thoughts"].map(|key| message["tokens"][key].count());
            reader.usage += Usage {
                input_tokens: input.saturating_sub(cached),
                output_tokens: output,
                reasoning_tokens: thoughts,
                cache_read_tokens: cached,
                ..Usage::default()
            };
            for call in message["toolCalls"].items() {
                let (id, response) = (call["id"].text(), &call["result"][0]["functionResponse"]["response"]);
                reader.call(id, common_name(call["name"].text()), &call["args"]);
                if let Some(output) = response["output"].as_str().or(response["error"].as_str()) {
                    let bare = output
                        .trim_start_matches("<untrusted_context>\n")
                        .trim_end_matches("\n</untrusted_context>");
                    reader.result(id, bare, call["status"] != "success" || bare.contains("\nExit Code: "));
                }
                let shown = &call["resultDisplay"];
                if let Some((path, hunks)) = shown["filePath"].as_str().zip(shown["fileDiff"].as_str()) {
                    let change = if shown["isNewFile"] == true { Change::Added } else { Change::Modified };
                    reader.edited(id, &Edit { path: path.into(), change, hunks: hunks.into() });
                }
            }
        }
    }
}
