//! Builds a conversation from the rows that a translator reads.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use serde_json::Value;

use super::{Loose, Records};
use crate::{
    model::{Entry, Outcome, ToolUse, Transcript, Usage},
    provider::{Archive, patch::Edit, tools},
    text::{Clean, Cleaner},
};

const MAX_DEPTH: usize = 8;

pub struct Reader<'a> {
    records: &'a dyn Records,
    archive: &'a Archive,
    cleaner: &'a Cleaner,
    entries: Vec<Entry>,
    /// Each call's place in `entries`.
    calls: HashMap<String, usize>,
    shown_subagents: HashSet<String>,
    depth: usize,
    pub usage: Usage,
}

pub fn read(records: Option<&dyn Records>, archive: &Archive, cleaner: &Cleaner) -> Transcript {
    let (entries, calls, shown_subagents, usage) = Default::default();
    let Some(records) = records else { return Transcript { entries, usage } };
    let mut reader = Reader { records, archive, cleaner, entries, calls, shown_subagents, depth: 0, usage };
    records.read(archive["rows"].items(), &mut reader);
    Transcript { entries: reader.entries, usage: reader.usage }
}

impl Reader<'_> {
    fn say(&mut self, text: &str, entry: impl FnOnce(Clean) -> Entry) {
        self.entries.extend(Some(self.cleaner.clean(text)).filter(|text| !text.trim().is_empty()).map(entry));
    }

    pub fn user(&mut self, text: &str) {
        self.say(text, |text| Entry::User { text, attachments: Vec::new() });
    }

    pub fn assistant(&mut self, text: &str) {
        self.say(text, |text| Entry::Assistant { text });
    }

    pub fn reasoning(&mut self, text: &str) {
        self.say(text, |text| Entry::Reasoning { text });
    }

    pub fn error(&mut self, text: &str) {
        self.say(text, |text| Entry::Error { text });
    }

    /// A call that is already shown stays as it is.
    pub fn call(&mut self, id: &str, tool: &str, input: &Value) {
        if self.calls.contains_key(id) {
            return;
        }
        self.calls.insert(id.into(), self.entries.len());
        self.entries.push(Entry::Tool(ToolUse {
            tool: self.cleaner.line(tool, 200),
            summary: self.cleaner.line(&tools::summary(input, self.workspace()), 200),
            input: self.cleaner.clean(&tools::arguments(input)),
            output: Clean::default(),
            outcome: Outcome::Unfinished,
            patch: Clean::default(),
            subagent: Vec::new(),
        }));
    }

    /// The first result that a call gets counts.
    pub fn result(&mut self, id: &str, output: &str, has_failed: bool) {
        let output = self.cleaner.clean(output);
        if let Some(call) = self.tool(id).filter(|call| matches!(call.outcome, Outcome::Unfinished)) {
            (call.output, call.outcome) =
                (output, if has_failed { Outcome::Failed } else { Outcome::Completed });
        }
    }

    pub fn edited(&mut self, id: &str, edit: &Edit) {
        let patch = self.cleaner.clean(&edit.patch(self.workspace()));
        self.tool(id).into_iter().for_each(|call| call.patch.push(&patch));
    }

    /// Puts the archive's subagent `key`, if it has one, under the call `id`.
    pub fn subagent(&mut self, id: &str, key: &str) {
        let (records, rows) = (self.records, self.archive["subagents"][key].items());
        if rows.is_empty() || self.depth == MAX_DEPTH || !self.shown_subagents.insert(key.into()) {
            return;
        }
        let (entries, calls) = (std::mem::take(&mut self.entries), std::mem::take(&mut self.calls));
        self.depth += 1;
        records.read(rows, self);
        self.depth -= 1;
        self.calls = calls;
        let theirs = std::mem::replace(&mut self.entries, entries);
        if let Some(call) = self.tool(id) {
            call.subagent = theirs;
        }
    }

    fn workspace(&self) -> &Path {
        Path::new(self.archive["workspace"].text())
    }

    fn tool(&mut self, id: &str) -> Option<&mut ToolUse> {
        if let Entry::Tool(call) = self.entries.get_mut(*self.calls.get(id)?)? { Some(call) } else { None }
    }
}
