//! OpenCode's tools, under the names that agentproxy reports.

use std::path::Path;

use serde_json::Value;

use super::archive::Generation;

pub const SHELL: &str = "shell";
pub const SUBAGENT: &str = "subagent";

pub fn common_name(tool: &str) -> &str {
    match tool {
        "bash" => SHELL,
        "task" => SUBAGENT,
        "apply_patch" => "patch",
        other => other,
    }
}

pub fn native_name(tool: &str, generation: Generation) -> &str {
    match (tool, generation) {
        (SHELL, Generation::First) => "bash",
        (SUBAGENT, Generation::First) => "task",
        _ => tool,
    }
}

pub fn path(input: &Value) -> Option<&str> {
    input["filePath"].as_str().or(input["path"].as_str())
}

/// The argument that best says what a call does.
pub fn summary(input: &Value, workspace: &Path) -> String {
    let text = |key: &str| input[key].as_str().filter(|text| !text.is_empty());
    let first = ["command", "pattern", "url", "query"].into_iter().find_map(text);
    let file = path(input)
        .map(|path| Path::new(path).strip_prefix(workspace).ok().and_then(Path::to_str).unwrap_or(path));
    first.or(file).or_else(|| ["description", "name"].into_iter().find_map(text)).unwrap_or_default().into()
}

pub fn subagent_session(metadata: &Value) -> Option<&str> {
    metadata["sessionId"].as_str().or(metadata["sessionID"].as_str())
}
