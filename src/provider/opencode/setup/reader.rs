//! Visits each file that OpenCode would load.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};

use super::{Folders, denies, document::Document, globs, risks};
use crate::{
    config::{
        Environment, files,
        trust::{self, Risk},
    },
    model::{Digest, Result},
    provider::Deny,
    text::secrets,
};

const SYSTEM_CONFIG: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/opencode" } else { "/etc/opencode" };
const CONFIG_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const INTERFACE_FILES: [&str; 4] = ["tui.json", "tui.jsonc", "cli.json", "cli.jsonc"];
const CODE_FOLDERS: [&str; 4] = ["plugin", "plugins", "tool", "tools"];

#[derive(Default)]
pub struct Found {
    pub risks: Vec<Risk>,
    pub variables: Vec<String>,
    pub secrets: Vec<String>,
    pub denies: Vec<Deny>,
    pub restrictions: Vec<(PathBuf, String)>,
    pub digest: Digest,
    pub user: Vec<Value>,
    pub project: Vec<Value>,
    pub has_login: bool,
    pub has_code: bool,
}

pub struct Reader<'a> {
    pub env: &'a Environment,
    pub workspace: &'a Path,
    pub found: Found,
    /// The repository folder being read; `None` while reading the user's own files.
    pub root: Option<&'a Path>,
    /// How many files the patterns have been tried on.
    pub visits: usize,
}

impl Reader<'_> {
    pub fn user(&mut self) -> Result<()> {
        let env = self.env;
        let folders = Folders::new(&env.vars);
        let named = |name| env.var(name).map(|path| env.absolute(path, &env.cwd));
        self.config_file(&folders.config.join("config.json"))?;
        // OpenCode 2 does not read that one.
        self.found.denies.clear();
        let dirs = [folders.config.clone(), env.home.join(".opencode"), SYSTEM_CONFIG.into()];
        dirs.iter().try_for_each(|dir| self.config_dir(dir))?;
        if let Some(dir) = named("OPENCODE_CONFIG_DIR") {
            // For OpenCode 2 it takes the place of the usual folder.
            self.found.denies.clear();
            self.config_dir(&dir)?;
        }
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
            self.found.has_login |= login.contains(':');
            self.found.digest.add(&login);
            secrets::in_json(&serde_json::from_str(&login).unwrap_or_default(), &mut self.found.secrets);
        }
        Ok(())
    }

    pub fn project(&mut self, dir: &Path) -> Result<()> {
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
            let files = files::under(&dir.join(folder), usize::MAX)?;
            files
                .iter()
                .filter(|file| file.extension().is_some_and(|it| it == "md"))
                .try_for_each(|file| self.markdown(file, dir))?;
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
        self.settings(file, &document.literal, &document.references)?;
        if let Some(reference) = document.references.first() {
            self.risk(file, reference, risks::PASSES, &whole);
        }
        for pattern in trust::strings(&document.resolved["instructions"]) {
            self.matches(pattern, file, dir)?.iter().for_each(|instructions| self.stamp(instructions));
        }
        secrets::in_json(&document.resolved, &mut self.found.secrets);
        self.found.variables.extend(document.variables);
        self.keep(document.resolved, file);
        Ok(())
    }

    fn keep(&mut self, config: Value, file: &Path) {
        let (workspace, home) = (self.workspace, &self.env.home);
        let is_loaded = match self.root {
            Some(_) => self.env.var("OPENCODE_DISABLE_PROJECT_CONFIG").is_none(),
            None => !file.starts_with(home.join(".opencode")) || workspace.starts_with(home),
        };
        self.found.denies.extend(if is_loaded { denies::of(&config, file) } else { Vec::new() });
        if self.root.is_some() {
            self.found.restrictions.extend(denies::restrictions(&config).map(|rules| (file.into(), rules)));
        }
        if self.root.is_some() { &mut self.found.project } else { &mut self.found.user }.push(config);
    }

    /// The files that an `instructions` pattern names, from each folder that OpenCode could start at.
    fn matches(&mut self, pattern: &str, file: &Path, config_dir: &Path) -> Result<Vec<PathBuf>> {
        let bases: BTreeSet<_> = files::up_to_git_root(self.workspace).chain([config_dir]).collect();
        let (pattern, visits) = (self.env.absolute(pattern, Path::new("")), &mut self.visits);
        let found: Option<Vec<_>> = bases.iter().map(|base| globs::matches(base, &pattern, visits)).collect();
        found.map(|found| found.concat()).ok_or_else(|| {
            let problem = format!("`instructions` search more than {} files", globs::MAX_VISITS);
            files::invalid(file.display(), problem, "Name the folders that hold them.")
        })
    }

    fn settings(&mut self, file: &Path, settings: &Map<String, Value>, references: &[String]) -> Result<()> {
        let references = Digest::of(json!(references).to_string());
        for (key, value, could) in risks::of(settings, &self.found.user) {
            // A plugin can be a whole folder.
            let named = trust::strings(value)
                .into_iter()
                .filter(|name| key.starts_with("plugin") && name.contains('/'));
            let named =
                named.filter_map(|name| Some(file.parent()?.join(name.trim_start_matches("file://"))));
            let mut code = Digest::default();
            for folder in named.filter(|folder| folder.is_dir() && self.root.is_some()) {
                let inside = files::under(&folder, usize::MAX)?
                    .into_iter()
                    .filter(|it| trust::is_script(it) || it.ends_with("package.json"));
                inside.for_each(|script| {
                    trust::add_file(
                        code.add(self.env.in_checkout(&script).as_os_str().as_encoded_bytes()),
                        &script,
                    )
                });
            }
            self.risk(file, &key, could, &json!([value, references, code.finish()]));
        }
        Ok(())
    }

    /// An agent or a command: settings in the front matter, then a prompt that can hold shell commands.
    fn markdown(&mut self, file: &Path, dir: &Path) -> Result<()> {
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
            Some(Some(mut settings)) => {
                settings.retain(|key, _| !matches!(key.as_str(), "agent" | "subtask" | "argument-hint"));
                self.settings(file, &settings, &[])?;
                let inside: PathBuf = file.strip_prefix(dir).unwrap_or(file).iter().skip(1).collect();
                let name = inside.with_extension("").display().to_string();
                let name = settings.get("name").and_then(Value::as_str).map_or(name, String::from);
                self.keep(json!({ "agent": { name: settings } }), file);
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
            let Some(first) = files::under(&dir.join(name), usize::MAX)?.into_iter().next() else { continue };
            self.found.has_code = true;
            let mut content = Digest::default();
            for file in files::under(dir, 6)? {
                if file.starts_with(dir.join(name)) || trust::is_script(&file) {
                    trust::add_file(
                        content.add(self.env.in_checkout(&file).as_os_str().as_encoded_bytes()),
                        &file,
                    );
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

    /// Notes a file whose text goes to the model.
    fn stamp(&mut self, file: &Path) {
        let Ok(metadata) = file.metadata() else { return };
        self.found.digest.add(file.as_os_str().as_encoded_bytes()).add_stamp(&metadata);
        let Some((root, real)) = self.root.zip(file.canonicalize().ok()) else { return };
        let is_private = |inside: &Path| {
            inside.iter().any(|part| part == ".git" || part.as_encoded_bytes().starts_with(b".env"))
        };
        if real.strip_prefix(files::git_root(root).unwrap_or(root)).ok().is_none_or(is_private) {
            self.risk(file, &real.to_string_lossy(), risks::PASSES, &Value::Null);
        }
    }

    fn stamp_all(&mut self, dir: &Path, depth: usize) -> Result<()> {
        files::under(dir, depth)?.iter().for_each(|file| self.stamp(file));
        Ok(())
    }
}
