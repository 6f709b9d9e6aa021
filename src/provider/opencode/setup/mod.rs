//! Reads all the config that OpenCode would load for a workspace: for trust, variables, secrets and reuse.

pub mod catalog;
mod denies;
mod document;
mod folders;
mod globs;
pub mod interception;
mod reader;
mod risks;

use std::path::Path;

pub use folders::Folders;
use serde_json::{Map, Value};

use self::reader::{Found, Reader};
use crate::{
    config::{
        Environment,
        allowlist::{self, MODEL_KEYS},
        files,
    },
    model::Result,
    provider::Survey,
    text::secrets,
};

const CLOUD_VARIABLES: &str = include_str!("../../../../assets/opencode/cloud-variables.txt");
const PATH_VARIABLES: &[&str] =
    &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_TUI_CONFIG", "OPENCODE_MODELS_PATH"];

pub fn survey(env: &Environment, workspace: &Path, models: &[&str]) -> Result<Survey> {
    let mut reader = Reader { env, workspace, found: Found::default(), root: None, visits: 0 };
    reader.user()?;
    let user_digest = std::mem::take(&mut reader.found.digest).finish();
    // OpenCode decides once whether a folder is in a repository.
    reader.found.digest.add(format!("{:?}", files::git_root(workspace)));
    // OpenCode 2 looks in every folder up to the file system's root.
    let mut by_folder = Vec::new();
    for dir in workspace.ancestors() {
        let known = reader.found.project.len();
        reader.root = Some(dir).filter(|dir| !is_same_dir(dir, &env.home));
        reader.project(dir)?;
        by_folder.push(known..reader.found.project.len());
    }
    let Found {
        risks,
        mut variables,
        secrets,
        digest,
        user,
        project,
        has_login,
        has_code,
        denies,
        restrictions,
    } = reader.found;
    let documents: Vec<_> = user.iter().chain(&project).collect();
    let providers = documents.iter().flat_map(|config| ["provider", "providers"].map(|key| &config[key]));
    let declared =
        providers.filter_map(Value::as_object).flat_map(Map::values).filter_map(|it| it["env"].as_array());
    variables.extend(declared.flatten().filter_map(Value::as_str).map(String::from));
    variables.extend(allowlist::listed(MODEL_KEYS).chain(["OPENCODE_*"]).map(String::from));
    for line in CLOUD_VARIABLES.lines().filter(|line| !line.starts_with('#')) {
        let Some((id, names)) = line.split_once(' ') else { continue };
        // The repository's choice of a model alone, which needs no trust, unlocks no account.
        if models.iter().any(|model| is_model_of(Some(model), id))
            || user.iter().any(|config| chooses(config, id))
            || documents.iter().any(|config| defines(config, id))
        {
            variables.extend(names.split(' ').map(String::from));
        }
    }
    let is_key = |name: &str| secrets::is_secret_name(name) && env.var(name).is_some();
    let names_model =
        |config: &&Value| ["model", "provider", "providers"].iter().any(|key| !config[key].is_null());
    let has_model_setup =
        has_login || documents.iter().any(names_model) || allowlist::listed(MODEL_KEYS).any(is_key);
    // Plugins can use any model, and a login can bring config of its own.
    let has_own_catalog = env.vars.keys().any(|name| name.starts_with("OPENCODE_MODELS_"));
    let catalog_needs =
        catalog::needs(&documents, models).filter(|_| !has_code && !has_login && !has_own_catalog);
    // OpenCode 1 reads no further up than the repository's top.
    by_folder.truncate(
        files::git_root(workspace).map_or(usize::MAX, |_| files::up_to_git_root(workspace).count()),
    );
    let nearest_last = by_folder.into_iter().rev().flat_map(|found| &project[found]);
    let is_read = env.var("OPENCODE_DISABLE_PROJECT_CONFIG").is_none();
    Ok(Survey {
        interception: interception::places(user.iter().chain(nearest_last.filter(|_| is_read)), &env.vars),
        restrictions,
        blind_spots: Vec::new(),
        catalog_needs,
        has_model_setup,
        denies,
        risks,
        variables,
        path_variables: PATH_VARIABLES,
        secrets,
        user_digest,
        workspace_digest: digest.finish(),
    })
}

fn is_same_dir(real: &Path, other: &Path) -> bool {
    real == other
        || (real.file_name() == other.file_name() && other.canonicalize().is_ok_and(|other| other == real))
}

fn is_model_of(model: Option<&str>, provider: &str) -> bool {
    model.and_then(|model| model.split_once('/')).is_some_and(|(id, _)| id == provider)
}

fn chooses(config: &Value, provider: &str) -> bool {
    let mut models = risks::owners(config).flat_map(|(_, owner)| [&owner["model"], &owner["small_model"]]);
    models.any(|model| is_model_of(model.as_str(), provider) || model["providerID"] == provider)
}

fn defines(config: &Value, provider: &str) -> bool {
    let is_enabled =
        config["enabled_providers"].as_array().is_some_and(|ids| ids.iter().any(|id| id == provider));
    is_enabled || config["provider"].get(provider).or(config["providers"].get(provider)).is_some()
}
