//! Cuts OpenCode 1's model catalog, whose loading is much of a cold start, down to what one turn can use.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Folders, risks::owners};
use crate::{
    config::{Variables, allowlist},
    provider::{CatalogNeeds, opencode::wire::model_parts},
};

const CATALOG_PROVIDERS: &str = include_str!("../../../../assets/opencode/catalog-providers.txt");
/// It needs no key, and lends its small models to the others.
const HOSTED: &str = "opencode";

/// `None` if OpenCode or a plugin may pick a model. `chosen` starts with the turn's own, which is empty if it has none.
pub fn needs(configs: &[&Value], chosen: &[&str]) -> Option<CatalogNeeds> {
    let has_choice = chosen.first().is_some_and(|model| !model.is_empty())
        || configs.iter().any(|config| config["model"].is_string());
    if !has_choice || configs.iter().any(|config| !config["plugin"].is_null()) {
        return None;
    }
    let in_config = configs.iter().flat_map(|config| owners(config));
    let in_config = in_config.flat_map(|(_, owner)| [&owner["model"], &owner["small_model"]]);
    let mut models: Vec<_> =
        in_config.filter(|name| !name.is_null()).map(Value::as_str).collect::<Option<_>>()?;
    models.extend(chosen.iter().filter(|model| !model.is_empty()));
    let is_own = |name: &&str| {
        let (provider, model, _) = model_parts(name);
        let describes = |config: &&Value| {
            let entry = &config["provider"][provider];
            entry["npm"].is_string()
                && entry["options"]["baseURL"].is_string()
                && entry["models"][model].is_object()
        };
        configs.iter().any(describes) && allowlist::listed(CATALOG_PROVIDERS).all(|known| known != provider)
    };
    let defined =
        configs.iter().filter_map(|config| config["provider"].as_object()).flat_map(|it| it.keys().cloned());
    Some(CatalogNeeds {
        providers: models.iter().map(|name| model_parts(name).0.into()).chain(defined).collect(),
        is_config_enough: models.iter().all(is_own),
    })
}

/// From the copy that OpenCode has downloaded and would load. The one in its binary can only be taken whole or left.
pub fn narrowed(needs: &CatalogNeeds, env: &Variables) -> Option<String> {
    #[derive(Deserialize)]
    struct Keys {
        env: Vec<String>,
    }
    let Ok(downloaded) = std::fs::read_to_string(Folders::new(env).cache.join("models.json")) else {
        return needs.is_config_enough.then(|| "{}".into());
    };
    let mut providers: BTreeMap<String, &RawValue> = serde_json::from_str(&downloaded).ok()?;
    providers.retain(|id, provider| {
        let has_no_key = |Keys { env: names }| names.iter().all(|name| !env.contains_key(name));
        id == HOSTED
            || needs.providers.contains(id)
            || !serde_json::from_str(provider.get()).is_ok_and(has_no_key)
    });
    serde_json::to_string(&providers).ok()
}
