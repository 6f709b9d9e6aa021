//! OpenCode 1's API.

mod turn;
mod wire;

use std::{collections::HashMap, path::Path};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

pub use self::turn::Turn;
use super::{
    http::{Server, segment},
    rules::{MARK, Profiles},
    wire::{
        Identified, credentials, mcp_server, model_name, model_parts, price, require_idle_here, without_nulls,
    },
};
use crate::{
    model::{Code, Error, Result},
    provider::{AgentInfo, Catalog, McpServer, ModelInfo, Open, json::Loose},
    text::secrets,
};

pub const HEALTH_PATH: &str = "/global/health";

pub async fn catalog(server: &Server, workspace: &Path) -> Result<(Catalog, Profiles)> {
    // It decodes a session's folder a second time, and would work in the folder of that other name.
    let name = workspace.to_string_lossy();
    let has_stray_percent = name
        .split('%')
        .skip(1)
        .any(|rest| !rest.get(..2).is_some_and(|pair| pair.chars().all(|c| c.is_ascii_hexdigit())));
    if !has_stray_percent && percent_decode_str(&name).decode_utf8().is_ok_and(|decoded| decoded != name) {
        let message = format!(
            "OpenCode 1 cannot work in {name}, because it reads the %-sequence in the path as an escape."
        );
        return Err(Error::new(Code::Unsupported, message, "Rename the folder, or use OpenCode 2."));
    }
    let get = |path| server.get("the loading of the workspace", path).unlimited().json::<Value>();
    let (config, providers, agents) =
        tokio::try_join!(get("/config"), get("/config/providers"), get("/agent"))?;
    let mut catalog = Catalog {
        configured_model: config["model"].as_str().map(String::from),
        configured_agent: config["default_agent"].as_str().map(String::from),
        ..Catalog::default()
    };
    secrets::in_json(&config, &mut catalog.secrets);
    secrets::in_json(&providers, &mut catalog.secrets);
    for provider in providers["providers"].items() {
        let id = provider["id"].as_str().unwrap_or_default();
        let credentials = credentials(
            &provider["options"]["apiKey"],
            provider["key"].is_string() || provider["source"] != "config",
        );
        for (name, model) in provider["models"].as_object().into_iter().flatten() {
            let inputs = model["capabilities"]["input"].as_object().into_iter().flatten();
            catalog.models.push(ModelInfo {
                id: format!("{id}/{name}"),
                variants: model["variants"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| name.clone())
                    .collect(),
                inputs: inputs
                    .filter(|(_, is_read)| **is_read == true)
                    .map(|(kind, _)| kind.clone())
                    .collect(),
                context_tokens: model["limit"]["context"].as_u64().filter(|tokens| *tokens > 0),
                price: price(&model["cost"], credentials),
                credentials,
            });
        }
        // It takes the first provider, of those in the config if that names any.
        if config["provider"].as_object().is_none_or(|named| named.is_empty() || named.contains_key(id)) {
            let default = providers["default"][id].as_str().map(|model| format!("{id}/{model}"));
            catalog.fallback_model = catalog.fallback_model.or(default);
        }
    }
    for agent in agents.items().iter().filter(|agent| agent["hidden"] != true) {
        catalog.agents.push(AgentInfo {
            name: agent["name"].as_str().unwrap_or_default().into(),
            model: model_name(&agent["model"]),
            primary: agent["mode"] != "subagent",
            denies: None,
        });
    }
    Ok((catalog, Profiles::new(&agents, "name", "permission", false)))
}

pub async fn mcp_servers(server: &Server) -> Result<Vec<McpServer>> {
    let servers: serde_json::Map<_, _> = server.get("the MCP check", "/mcp").json().await?;
    Ok(servers.iter().map(|(name, status)| mcp_server(name, status)).collect())
}

pub async fn create(server: &Server, request: Open<'_>, rules: Option<Value>) -> Result<String> {
    // A title spares the model call that would invent one.
    let body = without_nulls(json!({ "title": request.title, "permission": rules }));
    Ok(server.post("the creation of the session", "/session", &body).json::<Identified>().await?.id)
}

/// Checks that the session can take a turn, and returns its rules.
pub async fn resume(server: &Server, id: &str, request: Open<'_>) -> Result<Value> {
    let found = server.get("the session lookup", &format!("/session/{}", segment(id))).optional::<Value>();
    let (found, statuses) = tokio::try_join!(found, statuses(server))?;
    require_idle_here(found.as_ref(), id, request.workspace, statuses.contains_key(id))?;
    Ok(found.unwrap_or_default()["permission"].take())
}

/// Rules can only be added, or replaced by a prompt's tool switches. So an empty prompt that calls no
/// model switches a tool that does not exist, and is then deleted.
pub async fn set_rules(server: &Server, id: &str, rules: Value, mut settings: Value) -> Result<()> {
    let (phase, path) = ("the setting of the session's rules", format!("/session/{}", segment(id)));
    (settings["parts"], settings["noReply"]) = (json!([]), true.into());
    settings["tools"] = json!({ format!("agentproxy{MARK}"): true });
    let prompt = server.post(phase, &format!("{path}/message"), &settings);
    let message = prompt.json::<wire::WithInfo<Identified>>().await?.info.id;
    server.delete(phase, &format!("{path}/message/{}", segment(&message))).done().await?;
    match rules.items().is_empty() {
        true => Ok(()),
        false => server.patch(phase, &path, &json!({ "permission": rules })).send().await?.check(),
    }
}

/// What each prompt must say, since the agent is not remembered from one to the next.
pub fn settings(open: Open) -> Value {
    let model = open.model.map(model_parts);
    without_nulls(json!({
        "agent": open.agent,
        "model": model.map(|(provider, model, _)| json!({ "providerID": provider, "modelID": model })),
        "variant": model.and_then(|(.., variant)| variant),
    }))
}

/// The sessions that are not idle.
pub async fn statuses(server: &Server) -> Result<HashMap<String, wire::Status>> {
    server.get("the status check", "/session/status").json().await
}
