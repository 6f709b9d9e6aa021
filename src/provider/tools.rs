//! The names under which all agents' tools are reported, and what is shown of their arguments.

use std::path::Path;

use serde_json::Value;

use super::patch;

pub const SHELL: &str = "shell";
pub const EDIT: &str = "edit";
pub const SUBAGENT: &str = "subagent";

pub fn path(input: &Value) -> Option<&str> {
    ["filePath", "file_path", "path", "notebook_path"].into_iter().find_map(|key| input[key].as_str())
}

/// The argument that best says what a call does.
pub fn summary(input: &Value, workspace: &Path) -> String {
    let text = |key: &str| input[key].as_str().filter(|text| !text.is_empty()).map(String::from);
    let first = ["command", "pattern", "url", "query"].into_iter().find_map(text);
    let file = || path(input).map(|path| patch::relative(path, workspace));
    first
        .or_else(file)
        .or_else(|| ["description", "name", "skill"].into_iter().find_map(text))
        .unwrap_or_default()
}

/// One `name: value` a line, with text left as it was written.
pub fn arguments(input: &Value) -> String {
    let lines = input.as_object().into_iter().flatten().map(|(name, value)| match value.as_str() {
        Some(text) if text.contains('\n') => format!("{name}:\n{}", text.trim_end()),
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    });
    lines.collect::<Vec<_>>().join("\n")
}
