//! OpenCode 2's API.

mod turn;
mod wire;

use std::{collections::HashMap, time::Duration};

use reqwest::StatusCode;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

pub use self::turn::Turn;
use self::wire::{Data, Page};
use super::{
    http::{Server, segment},
    rules::Profiles,
    setup::interception::PLUGIN_ID,
    wire::{
        Identified, credentials, mcp_server, model_name, model_parts, price, require_idle_here, without_nulls,
    },
};
use crate::{
    model::Result,
    provider::{AgentInfo, Catalog, McpServer, McpState, ModelInfo, Open, json::Loose},
    text::secrets,
};

pub const HEALTH_PATH: &str = "/api/info";

pub async fn catalog(server: &Server) -> Result<(Catalog, Profiles)> {
    let get = |path| get_once_loaded(server, path);
    let (configs, models, agents) =
        tokio::try_join!(get("/api/config"), get("/api/model"), get("/api/agent"))?;
    // The documents are listed weakest first. The server's own default hides a missing model.
    let setting = |key| configs.as_array()?.iter().rev().find_map(|entry| entry["info"].get(key));
    let mut catalog = Catalog {
        configured_model: setting("model").and_then(model_name),
        configured_agent: setting("default_agent").and_then(Value::as_str).map(String::from),
        ..Catalog::default()
    };
    secrets::in_json(&configs, &mut catalog.secrets);
    secrets::in_json(&models, &mut catalog.secrets);
    for model in models["data"].items().iter().filter(|model| model["enabled"] != false) {
        let provider = model["providerID"].as_str().unwrap_or_default();
        let is_custom =
            configs.items().iter().any(|entry| entry["info"]["providers"][provider]["package"].is_string());
        let credentials = credentials(&model["settings"]["apiKey"], !is_custom);
        catalog.models.push(ModelInfo {
            id: model_name(model).unwrap_or_default(),
            variants: model["variants"]
                .items()
                .iter()
                .filter_map(|variant| variant["id"].as_str().map(String::from))
                .collect(),
            inputs: model["capabilities"]["input"]
                .items()
                .iter()
                .filter_map(|kind| kind.as_str().map(String::from))
                .collect(),
            context_tokens: model["limit"]["context"].as_u64().filter(|tokens| *tokens > 0),
            price: price(&model["cost"][0], credentials),
            credentials,
        });
    }
    if catalog.configured_model.is_none() {
        catalog.fallback_model = model_name(&get("/api/model/default").await?["data"]);
    }
    for agent in agents["data"].items().iter().filter(|agent| agent["hidden"] != true) {
        let denies = agent["permissions"].items().iter().filter(|rule| rule["effect"] == "deny");
        catalog.agents.push(AgentInfo {
            name: agent["id"].as_str().unwrap_or_default().into(),
            model: model_name(&agent["model"]),
            primary: agent["mode"] != "subagent",
            denies: Some(
                denies
                    .filter_map(|rule| {
                        Some((rule["action"].as_str()?.into(), rule["resource"].as_str()?.into()))
                    })
                    .collect(),
            ),
        });
    }
    let is_ours = |plugin: &Value| plugin["id"] == PLUGIN_ID && plugin["state"]["status"] == "active";
    // Listed only once the workspace has loaded.
    let names_plugins = configs.items().iter().any(|entry| !entry["info"]["plugins"].is_null());
    let has_plugin = names_plugins && get("/api/plugin").await?["data"].items().iter().any(is_ours);
    Ok((catalog, Profiles::new(&agents["data"], "id", "permissions", has_plugin)))
}

/// They start in the background, so a new workspace's get a moment.
pub async fn mcp_servers(server: &Server) -> Result<Vec<McpServer>> {
    let mut servers = Vec::new();
    for _ in 0..50 {
        let listed = server.get("the MCP check", "/api/mcp").json::<Data<Vec<Value>>>().await?.data;
        servers = listed
            .iter()
            .map(|it| mcp_server(it["name"].as_str().unwrap_or_default(), &it["status"]))
            .collect();
        if !servers.iter().any(|server: &McpServer| server.state == McpState::Pending) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(servers)
}

/// A workspace that is still loading can answer 503.
async fn get_once_loaded(server: &Server, path: &str) -> Result<Value> {
    let mut tries_left = 50;
    loop {
        let reply = server.get("the loading of the workspace", path).unlimited().send().await?;
        if reply.status != StatusCode::SERVICE_UNAVAILABLE || tries_left == 0 {
            return reply.json();
        }
        tries_left -= 1;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A listing from its newest item back to the first for which `is_start` holds, oldest first.
pub async fn newest<T: DeserializeOwned>(
    server: &Server,
    path: &str,
    page: usize,
    is_start: impl Fn(&T) -> bool,
) -> Result<Vec<T>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let call = server.get("the reading of a list", path).query("limit", Some(page));
        let call = call.query("order", cursor.is_none().then_some("desc")).query("cursor", cursor);
        let Page { data, cursor: next } = call.json::<Page<T>>().await?;
        let (is_last_page, start) = (data.len() < page, data.iter().position(&is_start));
        items.extend(data.into_iter().take(start.map_or(page, |start| start + 1)));
        cursor = next.next;
        if start.is_some() || is_last_page || cursor.is_none() {
            items.reverse();
            return Ok(items);
        }
    }
}

fn model(request: Open) -> Option<Value> {
    let (provider, id, variant) = model_parts(request.model?);
    Some(without_nulls(json!({ "providerID": provider, "id": id, "variant": variant })))
}

pub async fn create(server: &Server, request: Open<'_>, rules: Option<Value>) -> Result<String> {
    // A title spares the model call that would invent one.
    let body = without_nulls(json!({
        "title": request.title, "agent": request.agent, "model": model(request),
        "location": { "directory": request.workspace }, "permissions": rules,
    }));
    Ok(server
        .post("the creation of the session", "/api/session", &body)
        .json::<Data<Identified>>()
        .await?
        .data
        .id)
}

pub async fn set_rules(server: &Server, id: &str, rules: Value) -> Result<()> {
    let path = format!("/api/session/{}", segment(id));
    server
        .patch("the setting of the session's rules", &path, &json!({ "permissions": rules }))
        .send()
        .await?
        .check()
}

/// Readies the session for a turn, and returns its rules.
pub async fn resume(server: &Server, id: &str, request: Open<'_>) -> Result<Value> {
    let path = format!("/api/session/{}", segment(id));
    let (found, active) =
        tokio::try_join!(server.get("the session lookup", &path).optional::<Data<Value>>(), active(server))?;
    require_idle_here(
        found.as_ref().map(|found| &found.data),
        id,
        request.workspace,
        active.contains_key(id),
    )?;
    let session = found.map(|found| found.data).unwrap_or_default();
    let switch = |what: &str, to: Value| {
        server.post("the resumption", &format!("{path}/{what}"), &json!({ what: to })).send()
    };
    if session["agent"] != request.agent {
        switch("agent", request.agent.into()).await?.check()?;
    }
    if let Some(model) = model(request).filter(|_| model_name(&session["model"]).as_deref() != request.model)
    {
        switch("model", model).await?.check()?;
    }
    Ok(session["permissions"].clone())
}

pub async fn active(server: &Server) -> Result<HashMap<String, IgnoredAny>> {
    Ok(server.get("the status check", "/api/session/active").json::<Data<_>>().await?.data)
}
