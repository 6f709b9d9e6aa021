//! A running OpenCode server of either generation.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use semver::Version;
use tokio::sync::Mutex;

use super::{
    archive::Generation,
    driver::{Conversation, Turn},
    history::History,
    http::Server,
    rules::Profiles,
    session::Session,
    sse, v1, v2,
};
use crate::{
    model::Result,
    provider::{self, Catalog, McpServer, Open},
};

pub struct Agent {
    server: Server,
    version: Version,
    /// From each workspace's latest catalog.
    profiles: Mutex<HashMap<PathBuf, Arc<Profiles>>>,
}

impl Agent {
    pub fn new(server: Server, version: Version) -> Self {
        Self { server, version, profiles: Mutex::default() }
    }

    async fn load(&self, workspace: &Path) -> Result<(Catalog, Arc<Profiles>)> {
        let server = self.server.in_workspace(workspace);
        let (catalog, profiles) = match Generation::of(&self.version) {
            Generation::First => v1::catalog(&server, workspace).await?,
            Generation::Second => v2::catalog(&server).await?,
        };
        let profiles = Arc::new(profiles);
        self.profiles.lock().await.insert(workspace.into(), profiles.clone());
        Ok((catalog, profiles))
    }

    async fn converse<T: Turn>(
        &self,
        request: Open<'_>,
        turn: impl FnOnce(Server, &str) -> T,
    ) -> Result<Box<dyn provider::Conversation>> {
        let (server, workspace) = (self.server.in_workspace(request.workspace), request.workspace.to_owned());
        let known = self.profiles.lock().await.get(&workspace).cloned();
        let profiles = match known {
            Some(profiles) => profiles,
            None => self.load(&workspace).await?.1,
        };
        let session = Session::open(&server, Generation::of(&self.version), request, &profiles);
        let (events, session) = tokio::try_join!(sse::subscribe(&server, T::EVENTS_PATH), session)?;
        let turn = turn(server.clone(), &session.id);
        Ok(Box::new(Conversation { turn, server, session, workspace, events: Some(events) }))
    }
}

#[async_trait]
impl provider::Agent for Agent {
    fn version(&self) -> &Version {
        &self.version
    }

    async fn catalog(&self, workspace: &Path) -> Result<Catalog> {
        Ok(self.load(workspace).await?.0)
    }

    async fn check_events(&self, workspace: &Path) -> Result<()> {
        let path = match Generation::of(&self.version) {
            Generation::First => v1::Turn::EVENTS_PATH,
            Generation::Second => v2::Turn::EVENTS_PATH,
        };
        sse::subscribe(&self.server.in_workspace(workspace), path).await.map(drop)
    }

    async fn mcp_servers(&self, workspace: &Path) -> Result<Vec<McpServer>> {
        let server = self.server.in_workspace(workspace);
        match Generation::of(&self.version) {
            Generation::First => v1::mcp_servers(&server).await,
            Generation::Second => v2::mcp_servers(&server).await,
        }
    }

    fn history(&self, workspace: &Path) -> Box<dyn provider::History> {
        Box::new(History {
            server: self.server.in_workspace(workspace),
            version: self.version.clone(),
            workspace: workspace.into(),
        })
    }

    async fn open(&self, request: Open<'_>) -> Result<Box<dyn provider::Conversation>> {
        match Generation::of(&self.version) {
            Generation::First => {
                self.converse(request, |server, id| v1::Turn::new(server, id, request)).await
            }
            Generation::Second => self.converse(request, v2::Turn::new).await,
        }
    }
}
