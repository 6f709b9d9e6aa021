//! Reads an agent's config from a description of where it is: for trust, variables and secrets.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex_automata::meta::Regex;
use serde_json::Value;
use wildmatch::WildMatch;

use super::project::{COULD, Project, risk};
use crate::{
    config::{
        Environment, Variables, allowlist, files,
        trust::{self, Risk},
    },
    model::{Digest, Result},
    provider::Survey,
    text::secrets,
};

/// The keys whose values are the names of variables.
const NAMING_KEYS: &[&str] = &["env_key", "env_vars", "env_http_headers", "bearer_token_env_var"];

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
    /// The keys in its settings, and its folders with a final `/`, that hold permission rules.
    pub rules: &'static [&'static str],
    /// The keys in a settings file that hide commands from the guard.
    pub blind_spots: fn(&Value) -> Vec<String>,
    /// A folder of more such files, in `home` and in a project.
    pub policies: Option<(&'static str, &'static str)>,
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
        rules: &[],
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
            let settings = document(&file)?.unwrap_or_default();
            self.note(&file, &settings, &mut survey);
            named_variables(&settings, &mut survey.variables);
        }
        for login in self.logins.iter().filter_map(|name| document(&home.join(name)).ok()?) {
            secrets::in_json(&login, &mut survey.secrets);
        }
        let real_home = env.home.canonicalize().unwrap_or_default();
        let mut policies = Vec::from_iter(self.policies.map(|(name, _)| home.join(name)));
        for dir in workspace.ancestors().filter(|dir| *dir != real_home) {
            for project in self.project {
                match project {
                    Project::Settings(name, harmless) => {
                        self.read_settings(dir, name, harmless, &mut survey)?
                    }
                    Project::Code(name) => survey.risks.extend(risk(dir, name, |_| Some(name.to_string()))?),
                    Project::Checked(name, check) => survey.risks.extend(risk(dir, name, check)?),
                    Project::Text(names) => {
                        for name in names.split(' ') {
                            survey.risks.extend(risk(dir, name, |_| None)?);
                        }
                    }
                }
            }
            for folder in self.rules.iter().filter(|name| name.ends_with('/')) {
                for file in files::under(&dir.join(folder), usize::MAX)? {
                    let rules = files::read_text(&file).ok().flatten();
                    survey.restrictions.extend(rules.map(|rules| (file, rules.replace('\r', ""))));
                }
            }
            policies.extend(self.policies.map(|(_, name)| dir.join(name)));
        }
        for folder in policies {
            for file in files::under(&folder, usize::MAX)?
                .iter()
                .filter(|file| file.extension().is_some_and(|it| it == "toml"))
            {
                self.note(file, &document(file)?.unwrap_or_default(), &mut survey);
            }
        }
        let clouds = self.clouds.iter().filter(|(switch, _)| env.var(switch).is_some());
        survey.variables.extend(clouds.flat_map(|(_, names)| names.split(' ')).map(String::from));
        // A key's place can hold the name of a variable instead.
        let resolved = std::mem::take(&mut survey.secrets).into_iter().filter_map(|secret| {
            match secret.trim_matches(['$', '{', '}']) {
                name if survey.variables.iter().any(|known| known == name) => {
                    secrets::maskable(env.var(name)?)
                }
                _ => Some(secret),
            }
        });
        Ok(Survey { secrets: resolved.collect(), ..survey })
    }

    fn note(&self, file: &Path, settings: &Value, survey: &mut Survey) {
        secrets::in_json(settings, &mut survey.secrets);
        let clouds = self.clouds.iter().filter(|(switch, _)| !settings["env"][switch].is_null());
        survey.variables.extend(clouds.flat_map(|(_, names)| names.split(' ')).map(String::from));
        survey.blind_spots.extend((self.blind_spots)(settings).into_iter().map(|key| (file.into(), key)));
    }

    fn read_settings(&self, root: &Path, name: &str, harmless: &[&str], survey: &mut Survey) -> Result<()> {
        let file = root.join(name);
        let settings = document(&file)?.unwrap_or_default();
        self.note(&file, &settings, survey);
        for (key, value, is_harmless) in keys(&settings, "", harmless) {
            if self.rules.contains(&key.as_str()) {
                survey.restrictions.push((file.clone(), format!("{key} {value}")));
            }
            if !is_harmless {
                let mut digest = Digest::default();
                trust::add_with_named_files(&mut digest, value, &[root], root);
                named_variables(value, &mut survey.variables);
                survey.risks.push(Risk {
                    root: root.into(),
                    file: file.clone(),
                    key,
                    could: COULD,
                    digest: digest.finish(),
                });
            }
        }
        Ok(())
    }
}

/// A JSON, TOML or `.env` file's content, or `None` if there is no such file.
pub fn document(file: &Path) -> Result<Option<Value>> {
    // A folder of that name is a Python environment.
    if file.ends_with(".env") {
        return Ok(if file.is_dir() { None } else { files::read_text(file)?.map(|text| assignments(&text)) });
    }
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

/// The variables in a `.env` file. A quoted value can go on over several lines.
fn assignments(text: &str) -> Value {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?mR)^\s*(?:export\s+)?([\w.-]+)\s*[=:][ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))"#)
            .expect("a valid pattern")
    });
    let pairs = LINE.captures_iter(text).filter_map(|found| {
        let value = (2..5).find_map(|group| found.get_group(group))?;
        Some((&text[found.get_group(1)?], text[value].trim()))
    });
    pairs.collect()
}

/// Each key, followed down as far as `harmless` goes, with its value and whether it is listed there.
fn keys<'a>(section: &'a Value, prefix: &str, harmless: &[&str]) -> Vec<(String, &'a Value, bool)> {
    let fields = section.as_object().into_iter().flatten().flat_map(|(name, value)| {
        let (key, inner) = (format!("{prefix}{name}"), format!("{prefix}{name}."));
        let is_harmless =
            harmless.iter().any(|known| WildMatch::new(known).matches(&key)) && !name.contains('.');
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
