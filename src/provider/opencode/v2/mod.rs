//! OpenCode 2's API.

mod turn;
mod wire;

use std::{collections::HashMap, path::Path, time::Duration};

use async_trait::async_trait;
use reqwest::StatusCode;
use semver::Version;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::wire::Data;
use super::{
    driver::{Conversation, Turn as _},
    http::{Server, segment},
    sse,
    wire::{Identified, model_parts, session_busy, session_lost, without_nulls},
};
use crate::{
    model::Result,
    provider::{self, AgentInfo, Catalog, ModelInfo, Open},
    text::secrets,
};

pub const HEALTH_PATH: &str = "/api/info";

pub struct Agent {
    pub server: Server,
    pub version: Version,
}

#[async_trait]
impl provider::Agent for Agent {
    fn version(&self) -> &Version {
        &self.version
    }

    async fn catalog(&self, workspace: &Path) -> Result<Catalog> {
        let server = self.server.in_workspace(workspace);
        let get = |path| get_once_loaded(&server, path);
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
        let usable =
            models["data"].as_array().into_iter().flatten().filter(|model| model["enabled"] != false);
        catalog.models.extend(usable.filter_map(model_name).map(|id| ModelInfo { id }));
        for agent in agents["data"].as_array().into_iter().flatten().filter(|agent| agent["hidden"] != true) {
            catalog.agents.push(AgentInfo {
                name: agent["id"].as_str().unwrap_or_default().into(),
                model: model_name(&agent["model"]),
                primary: agent["mode"] != "subagent",
            });
        }
        Ok(catalog)
    }

    async fn open(&self, request: Open<'_>) -> Result<Box<dyn provider::Conversation>> {
        let server = self.server.in_workspace(request.workspace);
        let (events, session) = tokio::try_join!(
            sse::subscribe(&server, turn::Turn::EVENTS_PATH),
            find_or_create(&server, request)
        )?;
        let turn = turn::Turn::new(server.clone(), &session);
        Ok(Box::new(Conversation {
            turn,
            server,
            session,
            workspace: request.workspace.into(),
            events: Some(events),
        }))
    }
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

fn model_name(model: &Value) -> Option<String> {
    let from_parts = || {
        let id = format!(
            "{}/{}",
            model["providerID"].as_str()?,
            model["model"].as_str().or(model["id"].as_str())?
        );
        Some(
            model["variant"]
                .as_str()
                .filter(|it| *it != "default")
                .map_or(id.clone(), |variant| format!("{id}#{variant}")),
        )
    };
    model.as_str().map(String::from).or_else(from_parts)
}

async fn find_or_create(server: &Server, request: Open<'_>) -> Result<String> {
    let model = request.model.map(model_parts);
    let model = model.map(|(provider, id, variant)| {
        without_nulls(json!({ "providerID": provider, "id": id, "variant": variant }))
    });
    let Some(id) = request.existing else {
        // A title spares the model call that would invent one.
        let body = without_nulls(json!({
            "title": request.title, "agent": request.agent, "model": model, "location": { "directory": request.workspace },
        }));
        return Ok(server
            .post("the creation of the session", "/api/session", &body)
            .json::<Data<Identified>>()
            .await?
            .data
            .id);
    };
    let path = format!("/api/session/{}", segment(id));
    let (found, active) =
        tokio::try_join!(server.get("the session lookup", &path).optional::<Data<Value>>(), active(server))?;
    let session = found.ok_or_else(|| session_lost(id))?.data;
    if active.contains_key(id) {
        return Err(session_busy(id));
    }
    let switch = |what: &str, to: Value| {
        server.post("the resumption", &format!("{path}/{what}"), &json!({ what: to })).send()
    };
    if session["agent"] != request.agent {
        switch("agent", request.agent.into()).await?.check()?;
    }
    if let Some(model) = model.filter(|_| model_name(&session["model"]).as_deref() != request.model) {
        switch("model", model).await?.check()?;
    }
    Ok(id.into())
}

async fn active(server: &Server) -> Result<HashMap<String, IgnoredAny>> {
    Ok(server.get("the status check", "/api/session/active").json::<Data<_>>().await?.data)
}
