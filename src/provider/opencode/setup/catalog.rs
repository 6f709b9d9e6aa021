//! Tells when a turn can do without OpenCode's model catalog, whose loading is much of a cold start.

use serde_json::Value;

use super::risks::owners;
use crate::{config::allowlist, provider::opencode::wire::model_parts};

const CATALOG_PROVIDERS: &str = include_str!("../../../../assets/opencode/catalog-providers.txt");

/// True if a model is chosen, and every model that anything names is described by the config alone.
/// `chosen` starts with the turn's own model, which is empty if it has none.
pub fn is_unneeded(configs: &[&Value], chosen: &[&str]) -> bool {
    let is_own = |name: &str| {
        let (provider, model, _) = model_parts(name);
        let describes = |config: &&Value| {
            let entry = &config["provider"][provider];
            entry["npm"].is_string()
                && entry["options"]["baseURL"].is_string()
                && entry["models"][model].is_object()
        };
        configs.iter().any(describes) && allowlist::listed(CATALOG_PROVIDERS).all(|known| known != provider)
    };
    let named = configs
        .iter()
        .flat_map(|config| owners(config))
        .flat_map(|(_, owner)| [&owner["model"], &owner["small_model"]]);
    let has_choice = chosen.first().is_some_and(|model| !model.is_empty())
        || configs.iter().any(|config| config["model"].is_string());
    has_choice
        && chosen.iter().all(|model| model.is_empty() || is_own(model))
        && named.filter(|name| !name.is_null()).all(|name| name.as_str().is_some_and(is_own))
        && configs.iter().all(|config| config["plugin"].is_null())
}
