//! What is known of each provider without starting its server.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    config::{Config, allowlist},
    model::{Result, RuntimeMode},
    provider::{self, Capability, Provider, install},
    store::Index,
};

#[derive(Serialize, JsonSchema)]
pub struct Description {
    pub id: &'static str,
    pub name: &'static str,
    pub enabled: bool,
    pub mode: Option<RuntimeMode>,
    pub binary: Option<PathBuf>,
    pub version: Option<String>,
    pub capabilities: &'static [Capability],
    pub health: Health,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// `disabled`, `unavailable`, `untried`, `healthy` or `failed`.
    pub status: &'static str,
    pub message: String,
    /// When it was last started or reached.
    #[schemars(with = "Option<String>")]
    pub checked_at: Option<Timestamp>,
}

pub async fn list(caller: &Caller, config: &Config, index: &Index) -> Result<Vec<Description>> {
    futures_util::future::try_join_all(provider::all(config).map(|it| describe(caller, config, index, it)))
        .await
}

async fn describe(
    caller: &Caller,
    config: &Config,
    index: &Index,
    provider: &dyn Provider,
) -> Result<Description> {
    let settings = config.providers.get(provider.id()).filter(|settings| settings.enabled);
    let last = index.health(provider.id())?;
    let (mut binary, mut version) = (None, last.as_ref().and_then(|last| last.version.clone()));
    let mut problem = None;
    if let Some(settings) = settings.filter(|settings| settings.runtime.mode == RuntimeMode::Managed) {
        version = None;
        let usable = async {
            let path = binary.insert(install::locate(provider, &settings.binary, &caller.env).await?);
            let found = install::version(provider, path, &allowlist::select(&caller.env.vars, [])).await?;
            let last_named = last.as_ref().and_then(|last| last.version.clone());
            version = if provider.is_built_in() { Some(found.to_string()) } else { last_named };
            provider.require_supported(&found)
        };
        problem = usable.await.err().map(|error| error.clean(&caller.cleaner()));
    }
    let (status, message) = match (settings, problem, last.as_ref().map(|last| &last.error)) {
        (None, ..) => ("disabled", "It is turned off in the config.".into()),
        (_, Some(problem), _) => ("unavailable", format!("{} {}", problem.message, problem.next)),
        (_, None, None) => ("untried", "It has not been started yet.".into()),
        (_, None, Some(None)) => ("healthy", "It came up when it was last used.".into()),
        (_, None, Some(Some(error))) => ("failed", error.message.to_string()),
    };
    Ok(Description {
        id: provider.id(),
        name: provider.name(),
        enabled: settings.is_some(),
        mode: settings.map(|settings| settings.runtime.mode),
        binary,
        version,
        capabilities: provider.capabilities(),
        health: Health { status, message, checked_at: last.map(|last| last.checked_at) },
    })
}
