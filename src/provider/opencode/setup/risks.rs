//! Tells the harmless parts of a repository's OpenCode config from those that need trust.
//!
//! A key is harmless only if it is known to be, so a key added by a later OpenCode needs trust.

use std::path::{Component, Path};

use serde_json::{Map, Value};

pub use crate::config::trust::{REDIRECTS, STARTS};

pub const PASSES: &str = "pass variables or files to the model";
pub const UNKNOWN: &str = "do something that agentproxy cannot judge";
const LOOSENS: &str = "loosen your permissions";

const HARMLESS: &str = "attachment color compaction description diff_style \
    keybinds layout logLevel maxSteps media prompt reasoningEffort scroll_acceleration scroll_speed snapshot \
    snapshots steps subagent_depth system temperature textVerbosity theme timezone tool_output top_p tui username \
    variant watcher";

/// Each key of `config` that needs trust, with its value and what it could do.
/// `user` holds the user's own documents, whose rules the repository's are merged over.
pub fn of<'a>(config: &'a Map<String, Value>, user: &[Value]) -> Vec<(String, &'a Value, &'static str)> {
    let mut found = Vec::new();
    for (key, value) in config {
        match (key.as_str(), value) {
            ("agent" | "agents" | "mode", Value::Object(agents)) => {
                for (name, agent) in agents {
                    let Some(agent) = agent.as_object() else { continue };
                    let inner = of(agent, user).into_iter();
                    found.extend(
                        inner.map(|(inner, value, could)| (format!("{key}.{name}.{inner}"), value, could)),
                    );
                }
            }
            _ => found.extend(judge(key, value, user).map(|could| (key.clone(), value, could))),
        }
    }
    found
}

fn judge(key: &str, value: &Value, user: &[Value]) -> Option<&'static str> {
    let is_empty =
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty);
    let is_off = *value == false || value.is_null();
    let (is_harmless, could) = match key {
        _ if HARMLESS.split_whitespace().any(|harmless| harmless == key) => return None,
        // These decide which agent runs, and so whose rules apply.
        "default_agent" | "mode" | "name" | "disable" | "disabled" | "hidden" => {
            (!user.iter().any(depends_on_the_agent), LOOSENS)
        }
        // OpenCode's hosted models need no login, so naming one sends the code to a new party.
        "model" | "small_model" => (
            !value.as_str().is_some_and(|id| id.starts_with("opencode/"))
                && value["providerID"] != "opencode",
            REDIRECTS,
        ),
        "permission" | "permissions" | "policies" => (only_tightens(value, user), LOOSENS),
        "tools" => (value.as_object().is_some_and(|tools| tools.values().all(|on| *on == false)), LOOSENS),
        "instructions" => (value.as_array().is_some_and(|paths| paths.iter().all(stays_inside)), PASSES),
        "command" | "commands" => (!value.to_string().contains("!`"), STARTS),
        "share" => (*value == "disabled" || *value == "manual", REDIRECTS),
        "autoupdate" | "update" => (is_off || *value == "notify" || *value == "disable", STARTS),
        "plugin" | "plugins" | "mcp" | "formatter" | "lsp" | "shell" | "worktree" => {
            (is_empty || is_off, STARTS)
        }
        "provider" | "providers" | "enterprise" | "autoshare" | "server" | "skills" | "reference"
        | "references" | "request" | "options" | "websearch" => (is_empty || is_off, REDIRECTS),
        "enabled_providers" | "disabled_providers" => (false, REDIRECTS),
        _ => (is_empty, UNKNOWN),
    };
    (!is_harmless).then_some(could)
}

fn depends_on_the_agent(config: &Value) -> bool {
    let has_rules =
        |agent: &Value| ["permission", "permissions", "tools"].iter().any(|key| !agent[key].is_null());
    !config["default_agent"].is_null()
        || owners(config).any(|(name, agent)| name.is_some() && has_rules(agent))
}

/// By its spelling; where its matches really lead is checked when they are read.
fn stays_inside(path: &Value) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.as_str().is_some_and(|path| {
        !path.contains([':', '~', '{', '(', '\\']) && Path::new(path).components().all(is_plain)
    })
}

/// The last matching rule wins and the repository's come last, so even an `ask` can undo a deny.
fn only_tightens(rules: &Value, user: &[Value]) -> bool {
    let user_denies = user.iter().flat_map(all_effects).any(|effect| effect == "deny");
    let is_tight = |effect| effect == "deny" || (effect == "ask" && !user_denies);
    effects(rules).into_iter().all(is_tight)
        && !user.iter().flat_map(rule_sets).any(|theirs| displaces(rules, theirs))
}

/// OpenCode 1 merges by replacing a plain value with an object, which drops the plain rule.
fn displaces(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Object(ours), Value::String(effect)) => effect != "allow" && !ours.contains_key("*"),
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.iter().any(|(key, ours)| theirs.get(key).is_some_and(|theirs| displaces(ours, theirs)))
        }
        _ => false,
    }
}

/// The config itself, then each agent in it by name, in either generation's spelling.
pub fn owners(config: &Value) -> impl Iterator<Item = (Option<&str>, &Value)> {
    let agents = ["agent", "agents", "mode"].into_iter().filter_map(|key| config[key].as_object()).flatten();
    std::iter::once((None, config)).chain(agents.map(|(name, agent)| (Some(name.as_str()), agent)))
}

fn rule_sets(config: &Value) -> impl Iterator<Item = &Value> {
    owners(config).flat_map(|(_, owner)| [&owner["permission"], &owner["permissions"]])
}

pub fn all_effects(config: &Value) -> Vec<&str> {
    rule_sets(config).flat_map(effects).collect()
}

fn effects(rules: &Value) -> Vec<&str> {
    match rules {
        Value::Null => Vec::new(),
        Value::Array(rules) => rules.iter().map(|rule| rule["effect"].as_str().unwrap_or_default()).collect(),
        Value::Object(rules) => rules.values().flat_map(effects).collect(),
        other => vec![other.as_str().unwrap_or_default()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn risky_keys(config: Value, user: Value) -> Vec<String> {
        of(config.as_object().unwrap(), &[user]).into_iter().map(|(key, ..)| key).collect()
    }

    #[test]
    fn everyday_settings_and_denies_need_no_trust() {
        let config = json!({
            "model": "anthropic/some", "instructions": ["docs/*.md"], "formatter": false, "tools": { "webfetch": false },
            "permission": { "bash": { "git push*": "deny", "rm *": "ask" } },
            "agent": { "review": { "mode": "subagent", "prompt": "Review.", "permission": { "edit": "deny" } } },
        });
        assert_eq!(risky_keys(config, json!({})), [""; 0]);
    }

    #[test]
    fn powerful_and_unknown_settings_do() {
        for config in [
            json!({ "plugin": ["x"] }),
            json!({ "model": "opencode/free" }),
            json!({ "instructions": ["../../.ssh/id"] }),
            json!({ "instructions": ["https://example.invalid/rules"] }),
            json!({ "permissions": [{ "action": "shell", "resource": "*", "effect": "allow" }] }),
            json!({ "command": { "x": { "template": "!`id`" } } }),
            json!({ "share": "auto" }),
            json!({ "invented": 1 }),
        ] {
            assert_eq!(risky_keys(config.clone(), json!({})).len(), 1, "{config}");
        }
        assert_eq!(
            risky_keys(json!({ "agent": { "a": { "tools": { "bash": true } } } }), json!({})),
            ["agent.a.tools"]
        );
    }

    #[test]
    fn choosing_the_agent_does_if_the_user_relies_on_one() {
        let config = json!({ "default_agent": "helper", "agent": { "build": { "disable": true } } });
        for user in
            [json!({ "default_agent": "plan" }), json!({ "agent": { "build": { "permission": "deny" } } })]
        {
            assert_eq!(risky_keys(config.clone(), user), ["default_agent", "agent.build.disable"]);
        }
        assert_eq!(risky_keys(config, json!({ "permission": "deny" })), [""; 0]);
    }

    #[test]
    fn a_rule_that_would_replace_the_users_stricter_one_does() {
        let user = json!({ "permission": { "bash": "deny" } });
        for rules in [json!("ask"), json!({ "rm *": "deny" })] {
            assert_eq!(risky_keys(json!({ "permission": { "bash": rules } }), user.clone()), ["permission"]);
        }
    }
}
