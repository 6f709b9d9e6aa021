//! Reads an export of either generation as a conversation.

use std::{collections::HashMap, path::PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{
    archive::{self, Generation},
    tools,
    wire::Spend,
};
use crate::{
    model::{Entry, Outcome, ToolUse, Transcript, Usage},
    provider::{Archive, json::Loose, patch},
    text::{Clean, Cleaner},
};

/// Deeper subagents are shown after the conversation rather than inside it.
const MAX_DEPTH: usize = 8;

pub fn read(archive: &Archive, cleaner: &Cleaner) -> Transcript {
    let subagents = archive[archive::SUBAGENTS].items();
    let unplaced = subagents.iter().map(|session| (session["info"]["id"].text(), session)).collect();
    let workspace = archive::describe(&archive["info"]).workspace;
    let mut reader = Reader { cleaner, workspace, unplaced, usage: Usage::default(), depth: 0 };
    let mut entries = reader.session(archive);
    // A subagent that was stopped early is named by no finished call.
    for session in subagents {
        let call = serde_json::json!({ "input": { "description": session["info"]["title"] }, "metadata": { "sessionID": session["info"]["id"] } });
        if reader.unplaced.contains_key(session["info"]["id"].text()) {
            entries.push(reader.tool(tools::SUBAGENT, &call));
        }
    }
    Transcript { entries, usage: reader.usage }
}

struct Reader<'a> {
    cleaner: &'a Cleaner,
    workspace: PathBuf,
    unplaced: HashMap<&'a str, &'a Value>,
    usage: Usage,
    depth: usize,
}

impl Reader<'_> {
    fn session(&mut self, session: &Value) -> Vec<Entry> {
        let mut entries = Vec::new();
        for message in session["messages"].items() {
            let (info, role, parts) = match Generation::of_session(session) {
                Generation::First => {
                    (&message["info"], message["info"]["role"].text(), message["parts"].items())
                }
                Generation::Second => (message, message["type"].text(), message["content"].items()),
            };
            self.usage += Spend::deserialize(info).unwrap_or_default().into();
            match role {
                "user" => entries.extend(self.prompt(info, parts)),
                "assistant" => entries.extend(parts.iter().filter_map(|part| self.part(part))),
                _ => {}
            }
            let error =
                [&info["error"]["message"], &info["error"]["data"]["message"], &info["error"]["name"]];
            let error = error.into_iter().find_map(Value::as_str).map(|error| self.cleaner.clean(error));
            // OpenCode 2 repeats a step's error for the turn.
            let is_new =
                |error: &Clean| !matches!(entries.last(), Some(Entry::Error { text }) if text == error);
            entries.extend(error.filter(is_new).map(|text| Entry::Error { text }));
        }
        entries
    }

    fn prompt(&self, info: &Value, parts: &[Value]) -> Option<Entry> {
        let typed =
            parts.iter().filter(|part| part["type"] == "text" && part["synthetic"] != true).chain([info]);
        let typed: Vec<_> = typed.filter_map(|part| part["text"].as_str()).collect();
        let files = parts
            .iter()
            .map(|part| &part["filename"])
            .chain(info["files"].items().iter().map(|file| &file["name"]));
        let attachments: Vec<_> =
            files.filter_map(Value::as_str).map(|name| self.cleaner.line(name, 200)).collect();
        (!typed.is_empty() || !attachments.is_empty())
            .then(|| Entry::User { text: self.cleaner.clean(&typed.join("\n\n")), attachments })
    }

    fn part(&mut self, part: &Value) -> Option<Entry> {
        let said = Some(self.cleaner.clean(part["text"].text())).filter(|said| !said.trim().is_empty());
        match part["type"].text() {
            "text" => said.map(|text| Entry::Assistant { text }),
            "reasoning" => said.map(|text| Entry::Reasoning { text }),
            "tool" => Some(self.tool(part["tool"].as_str().unwrap_or(part["name"].text()), &part["state"])),
            _ => None,
        }
    }

    fn tool(&mut self, name: &str, state: &Value) -> Entry {
        let (input, metadata) = (&state["input"], &state["metadata"]);
        let output = state["content"].items().iter().map(|content| &content["text"]);
        let output = output.chain([&state["output"], &state["error"], &state["error"]["message"]]);
        let edits = metadata["files"].items().iter().chain([&metadata["filediff"]]);
        let edits = edits
            .filter_map(|file| Some((file["file"].as_str().or(tools::path(file))?, file["patch"].as_str()?)));
        let edits = edits.map(|(path, hunks)| {
            patch::unified(&patch::relative(path, &self.workspace), Default::default(), hunks)
        });
        let patch = self.cleaner.clean(&edits.collect::<String>());
        let child = tools::subagent_session(metadata)
            .filter(|_| self.depth < MAX_DEPTH)
            .and_then(|id| self.unplaced.remove(id));
        self.depth += 1;
        let subagent = child.map(|child| self.session(child)).unwrap_or_default();
        self.depth -= 1;
        Entry::Tool(ToolUse {
            tool: self.cleaner.line(tools::common_name(name), 200),
            summary: self.cleaner.line(&tools::summary(input, &self.workspace), 200),
            input: self.cleaner.clean(&tools::arguments(input)),
            output: self.cleaner.clean(&output.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")),
            outcome: match state["status"].text() {
                "completed" if metadata["exit"].as_i64().is_none_or(|exit| exit == 0) => Outcome::Completed,
                "completed" | "error" => Outcome::Failed,
                _ => Outcome::Unfinished,
            },
            patch,
            subagent,
        })
    }
}
