//! Reads an agent's config from a description of where it is: for trust, variables and secrets.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{
    config::{
        Environment, Variables, allowlist, files,
        trust::{self, Risk},
    },
    model::{Digest, Result},
    provider::Survey,
    text::secrets,
};

const COULD: &str = "start a program, redirect traffic or loosen a permission";
/// The keys whose values are the names of variables.
const NAMING_KEYS: &[&str] = &["env_key", "env_vars", "env_http_headers", "bearer_token_env_var"];
/// In one of a repository's config folders.
const MOST_FILES: usize = 20_000;

pub struct Layout {
    /// The names and patterns of the variables that it always gets.
    pub variables: &'static [&'static str],
    /// Each variable that chooses a cloud, with that cloud's variables.
    pub clouds: &'static [(&'static str, &'static str)],
    pub path_variables: &'static [&'static str],
    /// The user's own folder for it.
    pub home: fn(&Variables) -> PathBuf,
    /// The files there that must be valid, and those that are only searched for secrets.
    pub settings: &'static [&'static str],
    pub logins: &'static [&'static str],
    /// What it loads from the workspace and the folders above.
    pub project: &'static [Project],
    /// The keys in a settings file that hide commands from the guard.
    pub blind_spots: fn(&Value) -> Vec<String>,
    /// A folder of more such files, in `home` and in a project.
    pub policies: Option<(&'static str, &'static str)>,
}

pub enum Project {
    /// A file in which only these keys need no trust.
    Settings(&'static str, &'static [&'static str]),
    /// A file or folder that always needs trust.
    Code(&'static str),
    /// A file or folder that needs trust where it holds one of these.
    Marked(&'static str, &'static [&'static str]),
}

/// The folder that `variable` names, or `default` in the home folder.
pub fn folder(env: &Variables, variable: &str, default: &str) -> PathBuf {
    let home = Path::new(env.get("HOME").map_or("/", String::as_str));
    let named = env.get(variable).filter(|path| !path.is_empty());
    home.join(named.map_or(default, |path| path.strip_prefix("~/").unwrap_or(path)))
}

impl Layout {
    pub const NONE: Self = Self {
        variables: &[],
        clouds: &[],
        path_variables: &[],
        home: |_| PathBuf::new(),
        settings: &[],
        logins: &[],
        project: &[],
        blind_spots: |_| Vec::new(),
        policies: None,
    };

    pub(super) fn survey(&self, env: &Environment, workspace: &Path) -> Result<Survey> {
        let mut survey =
            Survey { path_variables: self.path_variables, has_model_setup: true, ..Survey::default() };
        survey
            .variables
            .extend(self.variables.iter().flat_map(|list| allowlist::listed(list)).map(String::from));
        let mut vars = env.vars.clone();
        env.make_absolute(&mut vars, self.path_variables);
        let home = (self.home)(&vars);
        for file in self.settings.iter().map(|name| home.join(name)) {
            document(&file)?.iter().for_each(|settings| self.note(&file, settings, &mut survey));
        }
        for login in self.logins.iter().filter_map(|name| document(&home.join(name)).ok()?) {
            secrets::in_json(&login, &mut survey.secrets);
        }
        let real_home = env.home.canonicalize().unwrap_or_default();
        let mut policies = Vec::from_iter(self.policies.map(|(name, _)| home.join(name)));
        for dir in workspace.ancestors().filter(|dir| *dir != real_home) {
            self.project.iter().try_for_each(|project| self.read(project, dir, &mut survey))?;
            policies.extend(self.policies.map(|(_, name)| dir.join(name)));
        }
        for folder in policies {
            for file in
                files_in(&folder)?.iter().filter(|file| file.extension().is_some_and(|it| it == "toml"))
            {
                document(file)?.iter().for_each(|policy| self.note(file, policy, &mut survey));
            }
        }
        let is_chosen =
            |switch: &str| env.var(switch).is_some() || survey.variables.iter().any(|it| it == switch);
        let clouds: Vec<_> = self.clouds.iter().filter(|(switch, _)| is_chosen(switch)).collect();
        survey.variables.extend(clouds.iter().flat_map(|(_, names)| names.split(' ')).map(String::from));
        // A key's place can hold a variable's name or a command instead.
        survey.secrets.retain(|secret| !secret.starts_with(['$', '!']) && !survey.variables.contains(secret));
        Ok(survey)
    }

    fn note(&self, file: &Path, settings: &Value, survey: &mut Survey) {
        secrets::in_json(settings, &mut survey.secrets);
        named_variables(settings, &mut survey.variables);
        let set_here = settings["env"].as_object().into_iter().flatten().map(|(name, _)| name);
        survey
            .variables
            .extend(set_here.filter(|name| self.clouds.iter().any(|(switch, _)| switch == name)).cloned());
        survey.blind_spots.extend((self.blind_spots)(settings).into_iter().map(|key| (file.into(), key)));
    }

    fn read(&self, project: &Project, root: &Path, survey: &mut Survey) -> Result<()> {
        let risk = |file: &Path, key: &str, digest: &Digest| Risk {
            root: root.into(),
            file: file.into(),
            key: key.into(),
            could: COULD,
            digest: digest.finish(),
        };
        let (name, marks) = match project {
            Project::Code(name) => (name, None),
            Project::Marked(name, marks) => (name, Some(marks)),
            Project::Settings(name, harmless) => {
                let file = root.join(name);
                let Some(settings) = document(&file)? else { return Ok(()) };
                self.note(&file, &settings, survey);
                for (key, value, is_harmless) in keys(&settings, "", harmless) {
                    if !is_harmless {
                        let mut digest = Digest::default();
                        trust::add_with_named_files(&mut digest, value, &[root], root);
                        survey.risks.push(risk(&file, &key, &digest));
                    } else if key.starts_with("permissions.") {
                        survey.restrictions.push((file.clone(), format!("{key} {value}")));
                    }
                }
                return Ok(());
            }
        };
        let path = root.join(name);
        let found = files_in(&path)?;
        let is_marked = |file: &PathBuf| {
            let text = files::read_text(file).ok().flatten().unwrap_or_default();
            let holds = |mark: &&str| text.contains(mark) || file.ends_with(mark);
            marks.is_none_or(|marks| marks.iter().any(holds))
        };
        if found.iter().any(is_marked) {
            let mut digest = Digest::default();
            for file in &found {
                digest.add(file.strip_prefix(root).unwrap_or(file).as_os_str().as_encoded_bytes());
                trust::add_file(&mut digest, file);
            }
            survey.risks.push(risk(&path, name, &digest));
        }
        Ok(())
    }
}

/// A JSON or TOML file's content, or `None` if there is no such file.
pub fn document(file: &Path) -> Result<Option<Value>> {
    let parse = |text: String| match file.extension().is_some_and(|extension| extension == "toml") {
        false => files::parse_object(&text, file.display()).map(Value::Object),
        // The error's own text would quote the line, which may hold a key.
        true => toml::from_str(&text).map_err(|error| {
            let line = 1 + text
                .bytes()
                .take(error.span().unwrap_or_default().start)
                .filter(|it| *it == b'\n')
                .count();
            files::invalid(
                file.display(),
                format!("not valid TOML on line {line}"),
                "Fix the syntax at that place.",
            )
        }),
    };
    files::read_text(file)?.map(parse).transpose()
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let entries: Vec<_> =
        walk.filter_entry(|it| it.file_name() != "node_modules").take(MOST_FILES + 1).flatten().collect();
    if entries.len() > MOST_FILES {
        return Err(files::invalid(
            path.display(),
            format!("more than {MOST_FILES} files"),
            "Move some out.",
        ));
    }
    Ok(entries
        .into_iter()
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| entry.into_path())
        .collect())
}

/// Each key, followed down as far as `harmless` goes, with its value and whether it is listed there.
fn keys<'a>(section: &'a Value, prefix: &str, harmless: &[&str]) -> Vec<(String, &'a Value, bool)> {
    let fields = section.as_object().into_iter().flatten().flat_map(|(name, value)| {
        let (key, inner) = (format!("{prefix}{name}"), format!("{prefix}{name}."));
        let is_harmless = harmless.contains(&key.as_str()) && !name.contains('.');
        match value.is_object() && harmless.iter().any(|known| known.starts_with(&inner)) {
            true => keys(value, &inner, harmless),
            false => vec![(key, value, is_harmless)],
        }
    });
    fields.collect()
}

/// Those written as `$NAME` or `${NAME}` in a value, and those under the keys that take names.
fn named_variables(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            let names = text.split('$').skip(1).filter_map(|rest| {
                rest.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
            });
            found.extend(names.filter(|name| !name.is_empty()).map(String::from));
        }
        Value::Array(items) => items.iter().for_each(|item| named_variables(item, found)),
        Value::Object(fields) => {
            for (key, value) in fields {
                match key.as_str() {
                    // A rule about a command that mentions a variable gives no reason to pass it.
                    "permissions" => {}
                    key if NAMING_KEYS.contains(&key) => {
                        let names =
                            trust::strings(value).into_iter().filter(|name| !name.contains(['*', '?']));
                        found.extend(names.map(String::from));
                    }
                    _ => named_variables(value, found),
                }
            }
        }
        _ => {}
    }
}
