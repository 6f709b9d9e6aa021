//! Reads each layer, checks it against the key table, and merges them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use figment::{
    Figment, Metadata, Profile, Provider,
    providers::Serialized,
    value::{Dict, Map as FigmentMap},
};
use serde_json::{Map, Value};

use super::{
    Config, Environment, ProviderConfig,
    files::{self, invalid},
    keys::{self, KEYS, Key, Kind, Untrusted},
    trust::Risk,
};
use crate::model::{Code, Digest, Error, Result};

const PROJECT_FILE: &str = ".agentproxy/config.json";
const MODE: &str = "providers.opencode.runtime.mode";
const BASE_URL: &str = "providers.opencode.runtime.baseUrl";

/// The global flags that are settings.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Flags {
    pub provider: Option<String>,
    pub workspace: Option<PathBuf>,
    pub config: Option<PathBuf>,
}

pub struct Resolved {
    pub config: Config,
    figment: Figment,
}

impl Resolved {
    /// A key's value and the layer that it came from, or `None` if it is unset.
    pub fn setting(&self, key: &Key) -> Option<(Value, &str)> {
        Some((self.figment.extract_inner(key.name).ok()?, &self.figment.find_metadata(key.name)?.name))
    }
}

/// The project's file for `workspace`: the nearest in its repository, or where a new one belongs.
pub fn project_file(workspace: &Path) -> (&Path, PathBuf) {
    let dirs = files::up_to_git_root(workspace);
    let root = dirs.clone().find(|dir| dir.join(PROJECT_FILE).exists()).or(dirs.last()).unwrap_or(workspace);
    (root, root.join(PROJECT_FILE))
}

struct Layer {
    origin: String,
    values: BTreeMap<&'static str, Value>,
}

/// `require_trust` sees what the project's file could do, before any of it takes effect.
pub fn resolve(
    env: &Environment,
    flags: &Flags,
    require_trust: impl FnOnce(&[Risk]) -> Result<()>,
) -> Result<Resolved> {
    let mut lower = vec![Layer::built_in(env)?];
    lower.extend(Layer::file(env, &env.global_config(), None)?);
    let mut upper = Vec::new();
    if let Some(path) = &flags.config {
        let path = env.absolute(path, &env.cwd);
        let missing = || invalid(path.display(), "no such file", "Check the path given to --config.");
        upper.push(Layer::file(env, &path, None)?.ok_or_else(missing)?);
    }
    upper.extend(Layer::variables(env)?);
    upper.push(Layer::flags(env, flags));

    let mut figment = merge(lower.iter().chain(&upper));
    let start = workspace(&figment)?;
    let (root, file) = project_file(&start);
    if let Some(mut project) = Layer::file(env, &file, Some(root))? {
        // "." is the default, and must not pull a run in a subfolder up to the root.
        project.values.retain(|&name, value| name != "workspacePath" || value.as_str() != root.to_str());
        require_trust(&project.risks(root, &merge(&lower)))?;
        figment = merge(lower.iter().chain([&project]).chain(&upper));
    }
    let workspace = workspace(&figment)?;
    let mut config: Config =
        figment.extract().map_err(|error| invalid("config", error, "Correct that key."))?;
    config.providers.extend(config.acp_agents.iter().filter_map(|(id, command)| {
        let (binary, args) = command.split_first()?;
        Some((
            id.clone(),
            ProviderConfig { enabled: true, binary: binary.clone(), args: args.into(), ..Default::default() },
        ))
    }));
    Ok(Resolved { config: Config { workspace_path: workspace, ..config }, figment })
}

fn merge<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Figment {
    layers.into_iter().fold(Figment::new(), |figment, layer| {
        // Rules add up, so that no layer can drop another's denies.
        let is_rules = |name: &str| keys::find(name).is_some_and(|key| key.kind == Kind::Rules);
        let (rules, rest) = layer.values.clone().into_iter().partition(|(name, _)| is_rules(name));
        let part = |values| Layer { origin: layer.origin.clone(), values };
        figment.merge(&part(rest)).admerge(&part(rules))
    })
}

fn workspace(figment: &Figment) -> Result<PathBuf> {
    let path: PathBuf = figment.extract_inner("workspacePath").unwrap_or_default();
    let problem = match path.canonicalize() {
        Ok(real) if real.to_str().is_none() => "its name is not UTF-8".into(),
        Ok(real) if real.is_dir() => return Ok(real),
        Ok(_) => "it is not a folder".into(),
        Err(error) => error.to_string(),
    };
    let message = format!("Cannot use the workspace {}: {problem}", path.display());
    Err(Error::new(Code::Usage, message, "Give an existing folder with --workspace."))
}

impl Layer {
    fn new(origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), values: BTreeMap::new() }
    }

    fn built_in(env: &Environment) -> Result<Self> {
        let mut layer = Self::new("built-in");
        for key in KEYS.iter().filter(|key| !key.default.is_empty()) {
            layer.set(key, key.parse(key.default, "built-in")?, env, &env.cwd);
        }
        let index = env.data_dir().join("agentproxy.sqlite3");
        layer.values.insert("storage.path", index.to_string_lossy().into());
        Ok(layer)
    }

    /// Relative paths start at `project_root` in a project's file, and at the file in any other.
    fn file(env: &Environment, path: &Path, project_root: Option<&Path>) -> Result<Option<Self>> {
        let Some(text) = files::read_text(path)? else { return Ok(None) };
        let mut layer = Self::new(path.display().to_string());
        for (key, value) in checked(files::parse_object(&text, &layer.origin)?, &layer.origin)? {
            let beside_file = path.parent().filter(|_| key.name != "workspacePath");
            layer.set(key, value, env, project_root.or(beside_file).unwrap_or(&env.cwd));
        }
        Ok(Some(layer))
    }

    fn variables(env: &Environment) -> Result<Vec<Self>> {
        // Reversed, so that an explicit mode outranks the one that a base URL implies.
        let set = KEYS.iter().rev().filter_map(|key| Some((key, key.variable?, env.var(key.variable?)?)));
        set.map(|(key, name, text)| {
            let mut layer = Self::new(name);
            layer.set(key, key.parse(text, name)?, env, &env.cwd);
            Ok(layer)
        })
        .collect()
    }

    fn flags(env: &Environment, flags: &Flags) -> Self {
        let workspace =
            flags.workspace.as_ref().map(|path| env.absolute(path, &env.cwd).display().to_string());
        let given = [("defaultProvider", flags.provider.clone()), ("workspacePath", workspace)];
        let values = given.into_iter().filter_map(|(name, value)| Some((name, value?.into()))).collect();
        Self { origin: "flag".into(), values }
    }

    fn set(&mut self, key: &Key, value: Value, env: &Environment, base: &Path) {
        let path = value.as_str().filter(|text| key.is_path(text));
        let value = path.map_or(value.clone(), |path| env.absolute(path, base).to_string_lossy().into());
        self.values.insert(key.name, value);
        if key.name == BASE_URL {
            self.values.entry(MODE).or_insert("attached".into());
        }
    }

    fn risks(&self, root: &Path, lower: &Figment) -> Vec<Risk> {
        let file = root.join(PROJECT_FILE);
        let risks = KEYS.iter().rev().filter_map(|key| {
            let value = self.values.get(key.name)?;
            let before: Value = lower.extract_inner(key.name).unwrap_or_default();
            let limit = |value| keys::duration_of(value).ok().filter(|limit| !limit.is_zero());
            let could = match key.untrusted {
                _ if *value == before => return None,
                Untrusted::Always => return None,
                Untrusted::To(safe) if *value == safe => return None,
                Untrusted::ToWord(safe) if *value == safe => return None,
                _ if value.as_object().is_some_and(Map::is_empty) => return None,
                _ if key.kind == Kind::Rules && value.as_array().is_some_and(Vec::is_empty) => return None,
                Untrusted::Shorter
                    if limit(value).is_some_and(|new| limit(&before).is_none_or(|old| new <= old)) =>
                {
                    return None;
                }
                Untrusted::Less if keys::duration_of(value) <= keys::duration_of(&before) => return None,
                Untrusted::To(_) | Untrusted::ToWord(_) | Untrusted::Less | Untrusted::Shorter => {
                    "loosen a limit or a safeguard"
                }
                Untrusted::Never(could) => could,
            };
            let mut content = Digest::default();
            super::trust::add_with_named_files(&mut content, value, &[root], root);
            Some(Risk {
                root: root.into(),
                file: file.clone(),
                key: key.name.into(),
                could,
                digest: content.finish(),
            })
        });
        risks.collect()
    }
}

/// A file's settings, each checked. `null` leaves a key unset.
fn checked(fields: Map<String, Value>, origin: &str) -> Result<Vec<(&'static Key, Value)>> {
    let mut settings = Vec::new();
    let mut pending: Vec<_> = fields
        .into_iter()
        .filter(|(name, _)| name != "$schema")
        .map(|field| (String::new(), field))
        .collect();
    while let Some((section, (field, value))) = pending.pop() {
        let name = section + &field;
        if field.contains('.') {
            return Err(invalid(
                origin,
                format!("the key `{field}` has a dot in it"),
                "Write each part as an object of its own.",
            ));
        }
        match (keys::find(&name), value) {
            (Some(_), Value::Null) => {}
            (Some(key), value) => settings.push((key, key.check(value, origin)?)),
            (None, Value::Object(fields))
                if (!fields.is_empty() && name.len() < keys::LONGEST_NAME) || keys::is_section(&name) =>
            {
                pending.extend(fields.into_iter().map(|field| (format!("{name}."), field)));
            }
            (None, _) if keys::is_section(&name) => {
                return Err(invalid(origin, format!("`{name}` is not an object"), keys::suggestion(&name)));
            }
            (None, _) => {
                return Err(invalid(origin, format!("unknown key `{name}`"), keys::suggestion(&name)));
            }
        }
    }
    Ok(settings)
}

impl Provider for &Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.origin.clone())
    }

    fn data(&self) -> figment::Result<FigmentMap<Profile, Dict>> {
        let nested = keys::nested(self.values.iter().map(|(name, value)| (*name, value)));
        Serialized::defaults(nested).data()
    }
}
