//! `sessions/<folder>/<time>_<id>.jsonl`: a header, then a tree of entries.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{PI, common_name, made_edit, usage};
use crate::{
    config::Variables,
    provider::{
        NativeSession,
        piped::{Ends, Loose, Reader, Records, document, folder, native, time},
    },
};

pub struct Sessions;

/// The entries that lead to the last one. The others are branches that were left.
fn branch(rows: &[Value]) -> Vec<&Value> {
    let mut unseen: HashMap<_, _> = rows.iter().map(|row| (row["id"].text(), row)).collect();
    let mut branch: Vec<_> =
        std::iter::successors(rows.last(), |row| unseen.remove(row["parentId"].as_str()?)).collect();
    branch.reverse();
    branch
}

impl Records for Sessions {
    fn roots(&self, env: &Variables, workspace: &Path) -> Vec<(PathBuf, usize)> {
        let home = (PI.layout.home)(env);
        let set_in = |dir: &Path| {
            let named = document(&dir.join("settings.json")).ok()??["sessionDir"].as_str()?.to_owned();
            Some(named.strip_prefix("~/").map_or(workspace.join(&named), |rest| folder(env, "", rest)))
        };
        let chosen = env.get("PI_CODING_AGENT_SESSION_DIR").map(PathBuf::from);
        let chosen = chosen.or_else(|| set_in(&workspace.join(".pi"))).or_else(|| set_in(&home));
        [(home.join("sessions"), 2)].into_iter().chain(chosen.map(|dir| (dir, 1))).collect()
    }

    fn describe(&self, file: &mut Ends) -> Option<NativeSession> {
        let header = file.next_with(r#""type":"session""#)?;
        let text = file.next_with(r#""role":"user""#)?["message"]["content"].joined();
        let last = file.last_with(r#""role":"assistant""#).next().unwrap_or_default();
        let mut session = native(
            &header["id"],
            header["cwd"].text(),
            &text,
            &header["timestamp"],
            time(&last["timestamp"]),
        )?;
        let model = last["message"]["provider"].as_str().zip(last["message"]["model"].as_str());
        session.model = model.map(|(provider, id)| format!("{provider}/{id}"));
        if let Some(name) =
            file.last_with(r#""session_info""#).find_map(|row| row["name"].as_str().map(String::from))
        {
            (session.title, session.is_untitled) = (name, false);
        }
        Some(session)
    }

    fn read(&self, rows: &[Value], reader: &mut Reader) {
        rows.iter()
            .flat_map(|row| [&row["usage"], &row["message"]["usage"]])
            .for_each(|it| reader.usage += usage(it));
        let mut inputs = HashMap::new();
        for message in branch(rows).into_iter().map(|row| &row["message"]) {
            let (call, has_failed) = (message["toolCallId"].text(), message["isError"] == true);
            match message["role"].text() {
                "user" => reader.user(&message["content"].joined()),
                "toolResult" => {
                    reader.result(call, &message["content"].joined(), has_failed);
                    let edit = inputs
                        .remove(call)
                        .and_then(|input| made_edit(message["toolName"].text(), input, message));
                    edit.iter().filter(|_| !has_failed).for_each(|edit| reader.edited(call, edit));
                }
                "assistant" => {
                    for block in message["content"].items() {
                        reader.reasoning(block["thinking"].text());
                        reader.assistant(block["text"].text());
                        if block["type"] == "toolCall" {
                            reader.call(
                                block["id"].text(),
                                common_name(block["name"].text()),
                                &block["arguments"],
                            );
                            inputs.insert(block["id"].text(), &block["arguments"]);
                        }
                    }
                    reader.error(message["errorMessage"].text());
                }
                _ => {}
            }
        }
    }
}
