//! A running OpenCode server of either generation.

use std::path::Path;

use async_trait::async_trait;
use semver::Version;

use super::{
    archive::Generation,
    driver::{Conversation, Turn},
    history::History,
    http::Server,
    sse, v1, v2,
};
use crate::{
    model::Result,
    provider::{self, Catalog, McpServer, Open},
};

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
        match Generation::of(&self.version) {
            Generation::First => v1::catalog(&server, workspace).await,
            Generation::Second => v2::catalog(&server).await,
        }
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
        let server = self.server.in_workspace(request.workspace);
        match Generation::of(&self.version) {
            Generation::First => {
                let turn = |session: &str| v1::Turn::new(server.clone(), session, request);
                converse(&server, request, v1::find_or_create(&server, request), turn).await
            }
            Generation::Second => {
                let turn = |session: &str| v2::Turn::new(server.clone(), session);
                converse(&server, request, v2::find_or_create(&server, request), turn).await
            }
        }
    }
}

async fn converse<T: Turn>(
    server: &Server,
    request: Open<'_>,
    session: impl Future<Output = Result<String>>,
    turn: impl FnOnce(&str) -> T,
) -> Result<Box<dyn provider::Conversation>> {
    let (events, session) = tokio::try_join!(sse::subscribe(server, T::EVENTS_PATH), session)?;
    let (server, workspace) = (server.clone(), request.workspace.into());
    Ok(Box::new(Conversation { turn: turn(&session), server, session, workspace, events: Some(events) }))
}
