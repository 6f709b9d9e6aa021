//! What only a running agent can say about itself. It spends no tokens.

use serde::{Deserialize, Serialize};

use super::turn::choice::{self, Wanted};
use crate::{
    model::{Failure, Result, RuntimeRef},
    provider::{self, Capability, Credentials, McpState},
    runtime::{Lease, Target},
    text::Clean,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub runtime: RuntimeRef,
    pub version: String,
    pub capabilities: Vec<Capability>,
    pub models: Vec<Model>,
    pub agents: Vec<Clean>,
    /// What a run with no flags would use.
    pub default_model: Result<DefaultModel, Failure>,
    pub events: Result<(), Failure>,
    pub mcp: Result<Vec<Mcp>, Failure>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub id: Clean,
    pub context_tokens: Option<u64>,
    /// US dollars per million tokens.
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct DefaultModel {
    pub id: Clean,
    /// The config names it; otherwise it is the agent's likely pick.
    pub configured: bool,
    pub credentials: Credentials,
}

#[derive(Serialize, Deserialize)]
pub struct Mcp {
    pub name: Clean,
    pub state: McpState,
    pub error: Option<Clean>,
}

/// What our config adds to a run with no flags.
#[derive(Default, Serialize, Deserialize)]
pub struct Defaults {
    pub fallback_model: Option<String>,
    pub has_cost_limit: bool,
}

pub async fn inspect(lease: &Lease, target: &Target, defaults: Defaults) -> Result<Inspection> {
    let (agent, workspace) = (lease.agent(), &target.workspace);
    let (catalog, history) = (lease.load_catalog().await?, agent.history(workspace));
    let (events, mcp, can_share) =
        tokio::join!(agent.check_events(workspace), agent.mcp_servers(workspace), history.can_share());
    let cleaner = lease.cleaner(target, &catalog, &[]);
    let line = |text: &str| cleaner.line(text, 300);
    let Defaults { fallback_model, has_cost_limit } = defaults;
    let wanted = Wanted { fallback_model, has_cost_limit, denies: &target.denies, ..Wanted::default() };
    let default_model = choice::from_catalog(&catalog, &wanted).map(|choice| {
        let id = choice.model_id().or(catalog.fallback_model.as_deref()).unwrap_or_default();
        let credentials = catalog.model(id).map_or(Credentials::Unknown, |model| model.credentials);
        DefaultModel { id: line(id), configured: choice.model.is_some(), credentials }
    });
    let models = catalog.models.iter().map(|model| Model {
        id: line(&model.id),
        context_tokens: model.context_tokens,
        input_price: model.price.map(|(input, _)| input),
        output_price: model.price.map(|(_, output)| output),
    });
    let mut models: Vec<_> = models.collect();
    models.sort_by(|a, b| a.id.cmp(&b.id));
    let mcp = mcp.map(|servers| {
        servers
            .iter()
            .map(|server| Mcp {
                name: line(&server.name),
                state: server.state,
                error: server.error.as_deref().map(line),
            })
            .collect()
    });
    Ok(Inspection {
        runtime: lease.reference(),
        version: agent.version().to_string(),
        capabilities: provider::of(&target.provider_id)
            .capabilities()
            .iter()
            .copied()
            .chain(can_share?.then_some(Capability::Share))
            .collect(),
        models,
        agents: catalog.agents.iter().map(|agent| line(&agent.name)).collect(),
        default_model: default_model.map_err(|error| error.clean(&cleaner)),
        events: events.map_err(|error| error.clean(&cleaner)),
        mcp: mcp.map_err(|error| error.clean(&cleaner)),
    })
}
