//! The denies that a config asks for, so that they can be looked for in what OpenCode 2 has loaded.
//! It skips a whole agent over one wrong field, and says so only in its log.

use std::path::Path;

use serde_json::Value;

use super::risks::owners;
use crate::provider::{Deny, opencode::tools};

/// The tools whose rules reach OpenCode 2 unchanged but for the name.
const CHECKED: [&str; 5] = ["shell", "edit", "read", "webfetch", tools::SUBAGENT];

pub fn of(config: &Value, file: &Path) -> Vec<Deny> {
    let mut denies = Vec::new();
    for (agent, owner) in owners(config) {
        let mut add = |tool: &str, pattern: &str, effect: &Value| {
            let tool = tools::common_name(tool);
            if effect == "deny" && CHECKED.contains(&tool) && !pattern.contains(['~', '$']) {
                denies.push(Deny {
                    agent: agent.map(String::from),
                    tool: tool.into(),
                    pattern: pattern.into(),
                    file: file.into(),
                });
            }
        };
        for (tool, rules) in owner["permission"].as_object().into_iter().flatten() {
            add(tool, "*", rules);
            rules.as_object().into_iter().flatten().for_each(|(pattern, effect)| add(tool, pattern, effect));
        }
        for rule in owner["permissions"].as_array().into_iter().flatten() {
            add(
                rule["action"].as_str().unwrap_or_default(),
                rule["resource"].as_str().unwrap_or("*"),
                &rule["effect"],
            );
        }
    }
    denies
}

/// Each setting that asks or denies, as text that can be compared.
pub fn restrictions(config: &Value) -> impl Iterator<Item = String> {
    let settings = owners(config).flat_map(|(agent, owner)| {
        ["permission", "permissions", "policies", "tools"]
            .map(|key| format!("{agent:?} {key} {}", owner[key]))
    });
    settings.filter(|text| ["\"deny\"", "\"ask\"", "false"].iter().any(|word| text.contains(word)))
}
