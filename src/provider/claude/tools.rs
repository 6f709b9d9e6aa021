//! Claude Code's tools and counts, as they are in its stream and in its history.

use serde_json::Value;

use crate::{
    model::{Change, Usage},
    provider::{
        patch::Edit,
        piped::Loose,
        tools::{SHELL, SUBAGENT},
    },
};

/// Those that run a command.
pub const SHELLS: &str = "Bash|Monitor|PowerShell";

pub fn common_name(tool: &str) -> String {
    match tool {
        "Agent" | "Task" => SUBAGENT.into(),
        "AskUserQuestion" => "question".into(),
        "ExitPlanMode" => "plan".into(),
        _ if SHELLS.split('|').any(|shell| shell == tool) => SHELL.into(),
        _ if tool.starts_with("mcp__") => tool.into(),
        _ => tool.to_lowercase(),
    }
}

/// What a call would do to a file as it is now.
pub fn proposed_edit(tool: &str, input: &Value) -> Option<Edit> {
    let path = input["file_path"].as_str()?;
    let old = || crate::config::files::read_text(path.as_ref()).unwrap_or(Some(String::new()));
    let (from, to) = (input["old_string"].text(), input["new_string"].text());
    match tool {
        "Write" => Some(Edit::between(path, old().as_deref(), input["content"].as_str())),
        "Edit" => {
            let old = old().filter(|old| !from.is_empty() && old.contains(from)).unwrap_or(from.into());
            let times = if input["replace_all"] == true { usize::MAX } else { 1 };
            Some(Edit::between(path, Some(&old), Some(&old.replacen(from, to, times))))
        }
        _ => None,
    }
}

/// What a call did, from the details beside its result.
pub fn made_edit(details: &Value) -> Option<Edit> {
    let (path, hunks) = (details["filePath"].as_str()?, details["structuredPatch"].as_array()?);
    if details["type"] == "create" {
        return Some(Edit::between(path, None, Some(details["content"].text())));
    }
    let hunks = hunks.iter().map(|hunk| {
        let [a, b, c, d] = ["oldStart", "oldLines", "newStart", "newLines"].map(|key| hunk[key].count());
        let lines: String = hunk["lines"].items().iter().map(|line| format!("{}\n", line.text())).collect();
        format!("@@ -{a},{b} +{c},{d} @@\n{lines}")
    });
    Some(Edit { path: path.into(), change: Change::Modified, hunks: hunks.collect() })
}

/// Of one model call.
pub fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: usage["input_tokens"].count(),
        output_tokens: usage["output_tokens"].count(),
        cache_read_tokens: usage["cache_read_input_tokens"].count(),
        cache_write_tokens: usage["cache_creation_input_tokens"].count(),
        ..Usage::default()
    }
}

/// The sum over all models, subagents' calls included.
pub fn total_usage(by_model: &Value) -> Usage {
    let mut total = Usage::default();
    for usage in by_model.as_object().into_iter().flat_map(|models| models.values()) {
        total += Usage {
            input_tokens: usage["inputTokens"].count(),
            output_tokens: usage["outputTokens"].count(),
            reasoning_tokens: 0,
            cache_read_tokens: usage["cacheReadInputTokens"].count(),
            cache_write_tokens: usage["cacheCreationInputTokens"].count(),
            cost_usd: usage["costUSD"].as_f64().unwrap_or_default(),
        };
    }
    total
}
