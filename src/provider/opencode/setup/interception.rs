//! What a managed server is started with so that it asks about every shell command, subagents' included.
//!
//! This reads the config as OpenCode probably will. Each turn then checks what was really loaded.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Map, Value, json};

use crate::{
    config::{Variables, files},
    model::{Digest, Result},
    provider::opencode::{
        archive::Generation,
        rules::{MARK, Rule, ShellRules},
    },
};

pub const PLUGIN_ID: &str = "agentproxy.guard";
const PLUGIN: &str = include_str!("../../../../assets/opencode/guard-plugin.js");
const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSION: &str = "OPENCODE_PERMISSION";

/// The places in OpenCode 1's config that need a rule of ours: `permission`, or one such as
/// `agent.NAME.permission`, whose own allows come later. `configs` are weakest first.
pub fn places<'a>(configs: impl Iterator<Item = &'a Value>, env: &Variables) -> Vec<Vec<String>> {
    let mut merged = BTreeMap::<Vec<String>, (Value, Value)>::new();
    let given = json!({ "permission": env.get(PERMISSION).and_then(|text| serde_json::from_str::<Value>(text).ok()) });
    let mut add = |place: Vec<String>, owner: &Value| {
        let (tools, permission) = merged.entry(place).or_default();
        merge(tools, &owner["tools"]);
        let rules = &owner["permission"];
        merge(permission, &if rules.is_string() { json!({ "*": rules }) } else { rules.clone() });
    };
    for config in configs {
        add(Vec::new(), config);
        for section in ["agent", "mode"] {
            let agents = config[section].as_object().into_iter().flatten();
            agents.for_each(|(name, agent)| add(vec![section.into(), name.clone()], agent));
        }
    }
    add(Vec::new(), &given);
    let rules: BTreeMap<_, _> =
        merged.into_iter().map(|(place, (tools, permission))| (place, listed(&tools, &permission))).collect();
    let is_top_open = rules.get(&Vec::new()).is_none_or(|top| !top.hide_the_tool());
    let needs_rule = |(place, rules): &(Vec<String>, ShellRules)| match place.is_empty() {
        true => is_top_open,
        false => !rules.since_first_allow().is_empty(),
    };
    rules.into_iter().filter(needs_rule).map(|(place, _)| place).collect()
}

/// As OpenCode merges: a key keeps its first position and takes its last value.
fn merge(base: &mut Value, more: &Value) {
    match (base.as_object_mut(), more) {
        (_, Value::Null) => {}
        (Some(base), Value::Object(fields)) => {
            fields.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value))
        }
        _ => *base = more.clone(),
    }
}

fn listed(tools: &Value, permission: &Value) -> ShellRules {
    let switches = tools.as_object().into_iter().flatten();
    let mut all: Value =
        switches.map(|(tool, is_on)| (tool.clone(), if is_on == true { "allow" } else { "deny" })).collect();
    merge(&mut all, permission);
    let mut rules = Vec::new();
    for (tool, value) in all.as_object().into_iter().flatten() {
        rules.extend(value.as_str().map(|effect| Rule::new(tool, "*", effect)));
        let patterns = value.as_object().into_iter().flatten();
        rules.extend(
            patterns.map(|(pattern, effect)| Rule::new(tool, pattern, effect.as_str().unwrap_or_default())),
        );
    }
    ShellRules::among(&rules, Generation::First)
}

/// Adds to the variables that hold config. `folder` is ours, for the plugin.
pub fn install(
    env: &mut Variables,
    generation: Generation,
    places: &[Vec<String>],
    folder: &Path,
) -> Result<()> {
    if generation == Generation::Second {
        let plugin = folder.join(format!("guard-{}", &Digest::of(PLUGIN)[..12]));
        files::ensure(&plugin.join("index.js"), PLUGIN.as_bytes())?;
        return change(env, CONTENT, |config| {
            let earlier =
                config["plugins"].as_array().into_iter().flatten().filter(|other| **other != json!(plugin));
            config["plugins"] = earlier.cloned().chain([json!(plugin)]).collect();
        });
    }
    let ask = json!({ format!("bash{MARK}"): { "*": "ask" } });
    places.iter().try_for_each(|place| match place.as_slice() {
        [section, name] => {
            change(env, CONTENT, |config| merge(config, &json!({ section: { name: { "permission": ask } } })))
        }
        _ => change(env, PERMISSION, |permission| merge(permission, &ask)),
    })
}

fn change(env: &mut Variables, name: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
    let mut config =
        Value::Object(env.get(name).map_or(Ok(Map::new()), |text| files::parse_object(text, name))?);
    spell_out(&mut config);
    edit(&mut config);
    env.insert(name.into(), config.to_string());
    Ok(())
}

/// `"permission": "deny"` as the object that it stands for, so that merging cannot replace it.
fn spell_out(config: &mut Value) {
    let agents = config
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(section, _)| matches!(section.as_str(), "agent" | "mode"));
    for agent in agents.filter_map(|(_, agents)| agents.as_object_mut()).flat_map(Map::values_mut) {
        if let Some(rules) = agent.get_mut("permission").filter(|rules| rules.is_string()) {
            *rules = json!({ "*": rules });
        }
    }
}
