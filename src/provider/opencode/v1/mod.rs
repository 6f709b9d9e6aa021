//! OpenCode 1's API.

mod turn;
mod wire;

use std::{collections::HashMap, path::Path};

use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use semver::Version;
use serde_json::{Value, json};

use super::{
    driver::{Conversation, Turn as _},
    http::{Server, segment},
    sse,
    wire::{Identified, session_busy, session_lost},
};
use crate::{
    model::{Code, Error, Result},
    provider::{self, AgentInfo, Catalog, ModelInfo, Open},
    text::secrets,
};

pub const HEALTH_PATH: &str = "/global/health";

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
        // It decodes a session's folder a second time, and would work in the folder of that other name.
        let name = workspace.to_string_lossy();
        let has_stray_percent = name
            .split('%')
            .skip(1)
            .any(|rest| !rest.get(..2).is_some_and(|pair| pair.chars().all(|c| c.is_ascii_hexdigit())));
        if !has_stray_percent && percent_decode_str(&name).decode_utf8().is_ok_and(|decoded| decoded != name)
        {
            let message = format!(
                "OpenCode 1 cannot work in {name}, because it reads the %-sequence in the path as an escape."
            );
            return Err(Error::new(Code::Unsupported, message, "Rename the folder, or use OpenCode 2."));
        }
        let server = self.server.in_workspace(workspace);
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
        for provider in providers["providers"].as_array().into_iter().flatten() {
            let id = provider["id"].as_str().unwrap_or_default();
            let models = provider["models"].as_object().into_iter().flatten();
            catalog.models.extend(models.map(|(model, _)| ModelInfo { id: format!("{id}/{model}") }));
        }
        for agent in agents.as_array().into_iter().flatten().filter(|agent| agent["hidden"] != true) {
            let model = agent["model"]["providerID"].as_str().zip(agent["model"]["modelID"].as_str());
            catalog.agents.push(AgentInfo {
                name: agent["name"].as_str().unwrap_or_default().into(),
                model: model.map(|(provider, model)| format!("{provider}/{model}")),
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
        let turn = turn::Turn::new(server.clone(), &session, request);
        Ok(Box::new(Conversation {
            turn,
            server,
            session,
            workspace: request.workspace.into(),
            events: Some(events),
        }))
    }
}

async fn find_or_create(server: &Server, request: Open<'_>) -> Result<String> {
    let Some(id) = request.existing else {
        // A title spares the model call that would invent one.
        let body = json!({ "title": request.title });
        return Ok(server
            .post("the creation of the session", "/session", &body)
            .json::<Identified>()
            .await?
            .id);
    };
    let found =
        server.get("the session lookup", &format!("/session/{}", segment(id))).optional::<Identified>();
    match tokio::try_join!(found, statuses(server))? {
        (None, _) => Err(session_lost(id)),
        (_, statuses) if statuses.contains_key(id) => Err(session_busy(id)),
        _ => Ok(id.into()),
    }
}

/// The sessions that are not idle.
async fn statuses(server: &Server) -> Result<HashMap<String, wire::Status>> {
    server.get("the status check", "/session/status").json().await
}
