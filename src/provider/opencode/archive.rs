//! OpenCode's export format, `{ info, messages }`, with the subagents' sessions added beside it.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use semver::Version;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::wire::{Spend, model_name};
use crate::{
    model::{Code, Error, Result},
    provider::{Archive, NativeSession, json::Loose},
    text::{Cleaner, MASK, secrets},
};

/// Parents come before their children.
pub const SUBAGENTS: &str = "subagents";

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    First = 1,
    Second = 2,
}

impl Generation {
    pub fn of(version: &Version) -> Self {
        if version.major < 2 { Self::First } else { Self::Second }
    }

    pub fn of_session(session: &Value) -> Self {
        if session["info"]["location"].is_object() { Self::Second } else { Self::First }
    }
}

pub fn describe(info: &Value) -> NativeSession {
    let text = |value: &Value| value.as_str().map(String::from);
    let time = |key: &str| {
        Timestamp::from_millisecond(info["time"][key].as_f64().unwrap_or_default() as i64).unwrap_or_default()
    };
    NativeSession {
        is_untitled: false,
        id: text(&info["id"]).unwrap_or_default(),
        workspace: text(&info["directory"])
            .or(text(&info["location"]["directory"]))
            .unwrap_or_default()
            .into(),
        title: text(&info["title"]).unwrap_or_default(),
        model: model_name(&info["model"]),
        agent: text(&info["agent"]),
        usage: Spend::deserialize(info).unwrap_or_default().into(),
        created_at: time("created"),
        updated_at: time("updated"),
    }
}

/// The root with its subagents' usage, if every session in `archive` has the shape of an export.
pub fn root(archive: &Archive) -> Option<NativeSession> {
    let is_session = |session: &Value| {
        let id = session["info"]["id"].as_str().unwrap_or_default();
        id.starts_with("ses")
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            && session["messages"].is_array()
    };
    let (mut root, subagents) = (describe(&archive["info"]), archive[SUBAGENTS].items());
    subagents.iter().for_each(|subagent| root.usage += describe(&subagent["info"]).usage);
    (is_session(archive) && subagents.iter().all(is_session)).then_some(root)
}

/// Each session alone, root first, without what would let a file act on this machine.
pub fn for_import(mut archive: Archive, version: &Version) -> Result<Vec<Value>> {
    let theirs = Generation::of_session(&archive);
    if theirs != Generation::of(version) {
        let major = theirs as u8;
        let message =
            format!("This is an export from OpenCode {major}, which OpenCode {version} cannot import.");
        return Err(Error::new(
            Code::Usage,
            message,
            format!("Import it with OpenCode {major}, or export it there as Markdown to read it."),
        ));
    }
    let subagents =
        if let Value::Array(subagents) = archive[SUBAGENTS].take() { subagents } else { Vec::new() };
    let (mut root, mut known) = (None, HashSet::new());
    let sessions = std::iter::once(archive).chain(subagents).map(|mut session| {
        let mut info = if let Value::Object(info) = session["info"].take() { info } else { Map::new() };
        info.retain(|key, _| !matches!(key.as_str(), "share" | "revert" | "fork" | "workspaceID"));
        match &root {
            None => drop(info.shift_remove("parentID")),
            Some(root) if !info.get("parentID").is_some_and(|parent| known.contains(parent)) => {
                drop(info.insert("parentID".into(), Value::clone(root)))
            }
            Some(_) => {}
        }
        known.extend(info.get("id").cloned());
        root.get_or_insert_with(|| info.get("id").cloned().unwrap_or_default());
        // A session's own rules outrank the user's denies.
        for (_, rules) in info.iter_mut().filter(|(key, _)| key.starts_with("permission")) {
            *rules = rules
                .items()
                .iter()
                .filter(|rule| rule["action"] == "deny" || rule["effect"] == "deny")
                .cloned()
                .collect();
        }
        // OpenCode 2's service would take up a turn that looks unfinished.
        info.get_mut("time").and_then(Value::as_object_mut).map(|time| time.shift_remove("busy"));
        Value::Object(Map::from_iter([
            ("info".into(), info.into()),
            ("messages".into(), session["messages"].take()),
        ]))
    });
    Ok(sessions.collect())
}

/// Masks every secret, attached text included, and says whether there was one.
pub fn redact(archive: &mut Archive, cleaner: &Cleaner) -> bool {
    let mut redactor = Redactor { cleaner, found: false };
    redactor.value(archive);
    redactor.found
}

struct Redactor<'a> {
    cleaner: &'a Cleaner,
    found: bool,
}

impl Redactor<'_> {
    fn text(&mut self, text: &mut String) {
        let clean = self.cleaner.clean(text);
        // Carriage returns alone are no reason to alter what a model will read again.
        if *clean != *text && *clean != text.replace('\r', "") {
            self.found |= clean.matches(MASK).count() != text.matches(MASK).count();
            *text = clean.into();
        }
    }

    fn value(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(values) => values.iter_mut().for_each(|value| self.value(value)),
            Value::Object(fields) => self.object(fields),
            _ => {}
        }
    }

    fn object(&mut self, fields: &mut Map<String, Value>) {
        let is_file = fields.contains_key("mime");
        let is_error = fields.get("message").is_some_and(Value::is_string);
        let is_session = fields.contains_key("projectID");
        let redacted = std::mem::take(fields).into_iter().filter_map(|(mut key, mut value)| {
            match &mut value {
                Value::String(content) if is_file && (key == "data" || content.starts_with("data:")) => {
                    self.attachment(content)
                }
                Value::String(text)
                    if key != "key"
                        && text != MASK
                        && secrets::in_value(&key, text).is_some_and(|secret| text.ends_with(&secret)) =>
                {
                    (*text, self.found) = (MASK.into(), true);
                }
                other => self.value(other),
            }
            self.text(&mut key);
            // A model provider's raw reply can name accounts, and a share's URL opens the session.
            let is_private = (is_error && key.starts_with("response")) || (is_session && key == "share");
            (!is_private).then_some((key, value))
        });
        *fields = redacted.collect();
    }

    /// Base64, bare or in a `data:` URL. Only text can be searched.
    fn attachment(&mut self, content: &mut String) {
        let start = content.find(";base64,").map_or(0, |at| at + ";base64,".len());
        match STANDARD.decode(&content[start..]).map(String::from_utf8) {
            Ok(Ok(mut text)) => {
                self.text(&mut text);
                content.replace_range(start.., &STANDARD.encode(text));
            }
            Ok(Err(_)) => {}
            Err(_) => self.text(content),
        }
    }
}
