//! `projects/<folder>/<id>.jsonl`, with its subagents in `<id>/subagents/`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{CLAUDE, tools};
use crate::{
    config::Variables,
    provider::{
        NativeSession,
        piped::{Ends, Loose, Reader, Records, Subagent, document, native, time},
    },
};

/// What Claude Code writes as if the user had.
const INJECTED: &[&str] =
    &["<local-command-", "<task-notification>", "<system-reminder>", "[Request interrupted"];

pub struct Projects;

fn prompt(row: &Value) -> Option<String> {
    let is_own = ["isMeta", "isSynthetic", "isCompactSummary"].iter().any(|flag| row[flag] == true);
    let text = (row["type"] == "user" && !is_own).then(|| row["message"]["content"].joined())?;
    Some(text).filter(|text| !text.trim().is_empty() && !INJECTED.iter().any(|start| text.starts_with(start)))
}

impl Records for Projects {
    fn roots(&self, env: &Variables, _workspace: &Path) -> Vec<(PathBuf, usize)> {
        vec![((CLAUDE.layout.home)(env).join("projects"), 2)]
    }

    fn describe(&self, file: &mut Ends) -> Option<NativeSession> {
        let mut rows = std::iter::from_fn(|| file.next_with(r#""type":"user""#));
        let (text, first) =
            rows.find_map(|row| Some((prompt(&row)?, row))).filter(|(_, row)| row["isSidechain"] != true)?;
        let last =
            file.last_with(r#""type":"assistant""#).find(|row| row["message"]["model"] != "<synthetic>");
        let last = last.unwrap_or_default();
        // A fork's first rows keep the id of the session that it came from.
        let id = file.path.file_stem()?.to_str()?.into();
        let mut session =
            native(&id, first["cwd"].text(), &text, &first["timestamp"], time(&last["timestamp"]))?;
        session.model = last["message"]["model"].as_str().map(String::from);
        let titled = |mark, key| file.last_with(mark).find_map(|row| row[key].as_str().map(String::from));
        if let Some(title) =
            titled(r#""custom-title""#, "customTitle").or_else(|| titled(r#""ai-title""#, "aiTitle"))
        {
            (session.title, session.is_untitled) = (title, false);
        }
        Some(session)
    }

    fn subagents(&self, file: &Path, _rows: &[Value]) -> Vec<Subagent> {
        let files =
            std::fs::read_dir(file.with_extension("").join("subagents")).into_iter().flatten().flatten();
        let subagent = |path: PathBuf| {
            let about = document(&path.with_extension("meta.json")).ok()??;
            Some(Subagent::At(about["toolUseId"].as_str()?.into(), path))
        };
        files.map(|file| file.path()).filter_map(subagent).collect()
    }

    fn companions(&self, file: &Path, _id: &str) -> Option<PathBuf> {
        Some(file.with_extension(""))
    }

    fn read(&self, rows: &[Value], reader: &mut Reader) {
        // Each block of a message is a row, with the whole message's usage.
        let mut calls = HashMap::new();
        let before = reader.usage;
        for row in rows {
            let message = &row["message"];
            if row["isApiErrorMessage"] == true {
                reader.error(&message["content"].joined());
                continue;
            }
            prompt(row).iter().for_each(|text| reader.user(text));
            let is_said = row["type"] == "assistant" && message["model"] != "<synthetic>";
            calls.extend(is_said.then(|| (message["id"].text(), tools::usage(&message["usage"]))));
            for block in message["content"].items().iter().filter(|_| is_said || row["type"] == "user") {
                let id = block["id"].as_str().unwrap_or(block["tool_use_id"].text());
                match block["type"].text() {
                    "text" if is_said => reader.assistant(block["text"].text()),
                    "thinking" => reader.reasoning(block["thinking"].text()),
                    "tool_use" => {
                        reader.call(id, &tools::common_name(block["name"].text()), &block["input"]);
                        reader.subagent(id, id);
                    }
                    "tool_result" => {
                        reader.result(id, &block["content"].joined(), block["is_error"] == true);
                        tools::made_edit(&row["toolUseResult"])
                            .iter()
                            .for_each(|edit| reader.edited(id, edit));
                    }
                    _ => {}
                }
            }
        }
        calls.into_values().for_each(|usage| reader.usage += usage);
        if let Some(cost) = rows.iter().rev().find_map(|row| row["totalCostUSD"].as_f64()) {
            reader.usage.cost_usd = before.cost_usd + cost;
        }
    }
}
