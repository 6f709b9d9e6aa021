//! Reads all the config that OpenCode would load for a workspace: for trust, variables, secrets and reuse.

mod document;
mod folders;
mod risks;

use std::path::{Path, PathBuf};

pub use folders::Folders;
use serde_json::{Map, Value};
use walkdir::WalkDir;

use self::document::Document;
use crate::{
    config::{
        Environment, allowlist, files,
        trust::{self, Risk},
    },
    model::{Digest, Result},
    provider::Survey,
    text::secrets,
};

const VARIABLES: &str = include_str!("../../../../assets/opencode/variables.txt");
const CLOUD_VARIABLES: &str = include_str!("../../../../assets/opencode/cloud-variables.txt");
const PATH_VARIABLES: &[&str] =
    &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_TUI_CONFIG", "OPENCODE_MODELS_PATH"];
const SYSTEM_CONFIG: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/opencode" } else { "/etc/opencode" };
const CONFIG_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const INTERFACE_FILES: [&str; 4] = ["tui.json", "tui.jsonc", "cli.json", "cli.jsonc"];
const CODE_FOLDERS: [&str; 4] = ["plugin", "plugins", "tool", "tools"];
const MAX_ENTRIES: usize = 20_000;

pub fn survey(env: &Environment, workspace: &Path, model: Option<&str>) -> Result<Survey> {
    let mut reader = Reader { env, found: Found::default(), root: None };
    reader.user()?;
    let user_digest = std::mem::take(&mut reader.found.digest).finish();
    // OpenCode 2 looks in every folder up to the file system's root.
    for dir in workspace.ancestors() {
        reader.root = Some(dir).filter(|dir| !is_same_dir(dir, &env.home));
        reader.project(dir)?;
    }
    let Found { risks, mut variables, secrets, digest, user, project } = reader.found;
    let documents: Vec<_> = user.iter().chain(&project).collect();
    let providers = documents.iter().flat_map(|config| ["provider", "providers"].map(|key| &config[key]));
    let declared =
        providers.filter_map(Value::as_object).flat_map(Map::values).filter_map(|it| it["env"].as_array());
    variables.extend(declared.flatten().filter_map(Value::as_str).map(String::from));
    variables.extend(allowlist::listed(VARIABLES).map(String::from));
    for line in CLOUD_VARIABLES.lines().filter(|line| !line.starts_with('#')) {
        let Some((id, names)) = line.split_once(' ') else { continue };
        // The repository's choice of a model alone, which needs no trust, unlocks no account.
        if is_model_of(model, id)
            || user.iter().any(|config| chooses(config, id))
            || documents.iter().any(|config| defines(config, id))
        {
            variables.extend(names.split(' ').map(String::from));
        }
    }
    Ok(Survey {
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
    let agents =
        ["agent", "agents"].into_iter().filter_map(|key| config[key].as_object()).flat_map(Map::values);
    let mut models = agents.chain([config]).flat_map(|owner| [&owner["model"], &owner["small_model"]]);
    models.any(|model| is_model_of(model.as_str(), provider) || model["providerID"] == provider)
}

fn defines(config: &Value, provider: &str) -> bool {
    let is_enabled =
        config["enabled_providers"].as_array().is_some_and(|ids| ids.iter().any(|id| id == provider));
    is_enabled || config["provider"].get(provider).or(config["providers"].get(provider)).is_some()
}

#[derive(Default)]
struct Found {
    risks: Vec<Risk>,
    variables: Vec<String>,
    secrets: Vec<String>,
    digest: Digest,
    user: Vec<Value>,
    project: Vec<Value>,
}

struct Reader<'a> {
    env: &'a Environment,
    found: Found,
    /// The repository folder being read; `None` while reading the user's own files.
    root: Option<&'a Path>,
}

impl Reader<'_> {
    fn user(&mut self) -> Result<()> {
        let env = self.env;
        let folders = Folders::new(&env.vars, &env.home);
        let named = |name| env.var(name).map(|path| env.absolute(path, &env.cwd));
        self.config_file(&folders.config.join("config.json"))?;
        let dirs = [folders.config.clone(), env.home.join(".opencode"), SYSTEM_CONFIG.into()];
        dirs.into_iter().chain(named("OPENCODE_CONFIG_DIR")).try_for_each(|dir| self.config_dir(&dir))?;
        named("OPENCODE_CONFIG").iter().try_for_each(|file| self.config_file(file))?;
        if let Some(text) = env.var("OPENCODE_CONFIG_CONTENT") {
            self.config(text, Path::new("OPENCODE_CONFIG_CONTENT"), &env.cwd)?;
        }
        self.instructions(&env.home)?;
        self.stamp(&env.home.join(".claude/CLAUDE.md"));
        named("OPENCODE_MODELS_PATH").iter().for_each(|catalog| self.stamp(catalog));
        let stored =
            ["auth.json", "mcp-auth.json"].map(|name| std::fs::read_to_string(folders.data.join(name)).ok());
        let given = env.var("OPENCODE_AUTH_CONTENT").map(String::from);
        for login in stored.into_iter().flatten().chain(given).chain(folders.stored_credentials()) {
            self.found.digest.add(&login);
            secrets::in_json(&serde_json::from_str(&login).unwrap_or_default(), &mut self.found.secrets);
        }
        Ok(())
    }

    fn project(&mut self, dir: &Path) -> Result<()> {
        CONFIG_FILES
            .iter()
            .chain(&INTERFACE_FILES[..2])
            .try_for_each(|name| self.config_file(&dir.join(name)))?;
        if self.root.is_some() {
            self.config_dir(&dir.join(".opencode"))?;
            self.instructions(dir)?;
        }
        Ok(())
    }

    /// Text that a running server may have cached.
    fn instructions(&mut self, dir: &Path) -> Result<()> {
        ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"].iter().for_each(|name| self.stamp(&dir.join(name)));
        [".claude/skills", ".agents/skills"]
            .iter()
            .try_for_each(|skills| self.stamp_all(&dir.join(skills), 2))
    }

    fn config_dir(&mut self, dir: &Path) -> Result<()> {
        if !dir.is_dir() {
            return Ok(());
        }
        CONFIG_FILES.iter().chain(&INTERFACE_FILES).try_for_each(|name| self.config_file(&dir.join(name)))?;
        self.stamp(&dir.join("AGENTS.md"));
        ["skill", "skills"].iter().try_for_each(|skills| self.stamp_all(&dir.join(skills), 2))?;
        for folder in ["agent", "agents", "mode", "modes", "command", "commands"] {
            let files = walk(&dir.join(folder), usize::MAX)?;
            files
                .iter()
                .filter(|file| file.extension().is_some_and(|it| it == "md"))
                .try_for_each(|file| self.markdown(file))?;
        }
        self.packages(dir)?;
        self.code(dir)
    }

    fn config_file(&mut self, file: &Path) -> Result<()> {
        let Some(text) = files::read_text(file)? else { return Ok(()) };
        self.config(&text, file, file.parent().unwrap_or(file))
    }

    fn config(&mut self, text: &str, file: &Path, dir: &Path) -> Result<()> {
        let document = Document::parse(text, &file.display().to_string(), dir, self.env)?;
        if document.literal.is_empty() && document.references.is_empty() {
            return Ok(());
        }
        let whole =
            Value::from(vec![document.literal.clone().into(), Value::from(document.references.clone())]);
        self.found.digest.add(file.as_os_str().as_encoded_bytes());
        trust::add_with_named_files(&mut self.found.digest, &whole, &[dir], dir);
        document.included.iter().for_each(|included| self.stamp(included));
        self.settings(file, &document.literal, &document.references);
        if let Some(reference) = document.references.first() {
            self.risk(file, reference, risks::PASSES, &whole);
        }
        secrets::in_json(&document.resolved, &mut self.found.secrets);
        self.found.variables.extend(document.variables);
        if self.root.is_some() { &mut self.found.project } else { &mut self.found.user }
            .push(document.resolved);
        Ok(())
    }

    fn settings(&mut self, file: &Path, settings: &Map<String, Value>, references: &[String]) {
        for (key, value, could) in risks::of(settings, &self.found.user) {
            self.risk(file, &key, could, &Value::from(vec![value.clone(), references.into()]));
        }
    }

    /// An agent or a command: settings in the front matter, then a prompt that can hold shell commands.
    fn markdown(&mut self, file: &Path) -> Result<()> {
        self.stamp(file);
        let text = files::read_text(file)?.unwrap_or_default().replace("\r\n", "\n");
        if text.contains("!`") {
            self.risk(file, "!`…`", risks::STARTS, &text.as_str().into());
        }
        let Some(rest) = text.strip_prefix("---") else { return Ok(()) };
        let front = rest.split_once("\n---").map_or(rest, |(front, _)| front);
        // A word right after the dashes names another language, and `js` is evaluated.
        let is_yaml = front.lines().next().is_none_or(|first| first.trim().is_empty());
        match serde_saphyr::from_str::<Option<Map<String, Value>>>(front).ok().filter(|_| is_yaml) {
            Some(Some(settings)) if self.root.is_none() => self.found.user.push(settings.into()),
            Some(Some(mut settings)) => {
                settings.retain(|key, _| !matches!(key.as_str(), "agent" | "subtask" | "argument-hint"));
                self.settings(file, &settings, &[]);
            }
            Some(None) => {}
            None => self.risk(file, "front matter", risks::UNKNOWN, &front.into()),
        }
        Ok(())
    }

    /// OpenCode 1 installs a config folder's dependencies, and adds its own plugin library to them.
    fn packages(&mut self, dir: &Path) -> Result<()> {
        let (manifest, npmrc) = (dir.join("package.json"), dir.join(".npmrc"));
        if let Some(text) = files::read_text(&npmrc)? {
            self.risk(&npmrc, "registry", risks::REDIRECTS, &text.into());
        }
        let mut fields =
            files::parse_object(&files::read_text(&manifest)?.unwrap_or_default(), manifest.display())?;
        if let Some(Value::Object(dependencies)) = fields.get_mut("dependencies") {
            let is_release =
                |version: &Value| semver::VersionReq::parse(version.as_str().unwrap_or_default()).is_ok();
            dependencies.retain(|name, version| name != "@opencode-ai/plugin" || !is_release(version));
        }
        fields.retain(|_, value| value.as_object().is_none_or(|fields| !fields.is_empty()));
        if !fields.is_empty() {
            let fields = Value::Object(fields);
            self.found.digest.add(fields.to_string());
            self.risk(&manifest, "dependencies", risks::STARTS, &fields);
        }
        Ok(())
    }

    /// Plugins and tools, with the other scripts in the folder, which they may import.
    fn code(&mut self, dir: &Path) -> Result<()> {
        for name in CODE_FOLDERS {
            let Some(first) = walk(&dir.join(name), usize::MAX)?.into_iter().next() else { continue };
            let mut content = Digest::default();
            for file in walk(dir, 6)? {
                let extension = file.extension().and_then(|it| it.to_str()).unwrap_or_default();
                if file.starts_with(dir.join(name))
                    || ["js", "ts", "mjs", "cjs", "jsx", "tsx"].contains(&extension)
                {
                    trust::add_file(content.add(file.as_os_str().as_encoded_bytes()), &file);
                }
            }
            self.found.digest.add(content.finish());
            self.risk(&first, name, risks::STARTS, &content.finish().into());
        }
        Ok(())
    }

    fn risk(&mut self, file: &Path, key: &str, could: &'static str, value: &Value) {
        let Some(root) = self.root else { return };
        let mut content = Digest::default();
        trust::add_with_named_files(&mut content, value, &[root, file.parent().unwrap_or(root)], root);
        let digest = content.finish();
        self.found.digest.add(&digest);
        self.found.risks.push(Risk { root: root.into(), file: file.into(), key: key.into(), could, digest });
    }

    fn stamp(&mut self, file: &Path) {
        if let Ok(metadata) = file.metadata() {
            self.found.digest.add(file.as_os_str().as_encoded_bytes()).add_stamp(&metadata);
        }
    }

    fn stamp_all(&mut self, dir: &Path, depth: usize) -> Result<()> {
        walk(dir, depth)?.iter().for_each(|file| self.stamp(file));
        Ok(())
    }
}

/// The files under `dir`, links followed as OpenCode follows them, in a stable order.
fn walk(dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(dir).follow_links(true).max_depth(depth).into_iter();
    let entries =
        entries.filter_entry(|entry| entry.file_name() != "node_modules" && entry.file_name() != ".git");
    let entries: Vec<_> = entries.flatten().take(MAX_ENTRIES + 1).collect();
    if entries.len() > MAX_ENTRIES {
        let problem = format!("holds more than {MAX_ENTRIES} files, too many to check");
        return Err(files::invalid(dir.display(), problem, "Move what is not config out of it."));
    }
    let mut files: Vec<_> =
        entries.into_iter().filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect();
    files.sort();
    Ok(files)
}
