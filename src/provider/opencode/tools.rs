//! OpenCode's tools, under the names that agentproxy reports.

use serde_json::Value;

use super::archive::Generation;
pub use crate::provider::tools::{SHELL, SUBAGENT, arguments, path, summary};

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

pub fn subagent_session(metadata: &Value) -> Option<&str> {
    metadata["sessionId"].as_str().or(metadata["sessionID"].as_str())
}
