//! Remembers which of a repository's powerful settings the user has approved, by their content.

use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::Value;

use super::{Environment, files};
use crate::model::{Code, Digest, Error, Result};

pub const STARTS: &str = "start a program";
pub const REDIRECTS: &str = "redirect traffic or data";

/// One setting, or one folder of code, that must not load before it is trusted.
#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    /// The folder whose config this is.
    #[serde(skip)]
    pub root: PathBuf,
    pub file: PathBuf,
    pub key: String,
    pub could: &'static str,
    #[serde(skip)]
    pub digest: String,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: `{}` could {}", self.file.display(), self.key, self.could)
    }
}

/// Kept outside the index, whose place a repository's config could choose.
pub struct TrustStore<'e>(&'e Environment);

impl<'e> TrustStore<'e> {
    pub fn new(env: &'e Environment) -> Self {
        Self(env)
    }

    pub fn untrusted<'a>(&self, risks: &'a [Risk]) -> Vec<&'a Risk> {
        let is_trusted =
            |risk: &Risk| std::fs::read_to_string(self.entry(risk)).is_ok_and(|digest| digest == risk.digest);
        let in_checkout = |risk: &Risk| Risk {
            root: self.0.in_checkout(&risk.root),
            file: self.0.in_checkout(&risk.file),
            ..risk.clone()
        };
        risks.iter().filter(|risk| !is_trusted(risk) && !is_trusted(&in_checkout(risk))).collect()
    }

    pub fn remember(&self, risks: &[Risk]) -> Result<()> {
        Ok(risks.iter().try_for_each(|risk| files::replace(&self.entry(risk), risk.digest.as_bytes()))?)
    }

    /// Forgets all config that applies in `workspace`, and says whether there was any.
    pub fn revoke(&self, workspace: &Path) -> Result<bool> {
        let known: Vec<_> =
            workspace.ancestors().map(|root| self.folder(root)).filter(|dir| dir.exists()).collect();
        known.iter().try_for_each(fs_err::remove_dir_all)?;
        Ok(!known.is_empty())
    }

    fn folder(&self, root: &Path) -> PathBuf {
        self.0.data_dir().join("trust").join(Digest::of(root.as_os_str().as_encoded_bytes()))
    }

    fn entry(&self, risk: &Risk) -> PathBuf {
        let name = Digest::default().add(risk.file.as_os_str().as_encoded_bytes()).add(&risk.key).finish();
        self.folder(&risk.root).join(name)
    }
}

pub fn refusal(risks: &[&Risk]) -> Error {
    let listed: Vec<_> = risks.iter().map(ToString::to_string).collect();
    Error::new(
        Code::ConfigUntrusted,
        format!("This workspace's config is not trusted. {}.", listed.join("; ")),
        "Read it, then run `agentproxy trust` to remember it, or pass --trust for one command.",
    )
}

/// Adds `value` and each script under `root` that it names: a trusted command is only as safe as its script.
pub fn add_with_named_files(digest: &mut Digest, value: &Value, bases: &[&Path], root: &Path) {
    digest.add(value.to_string());
    let mut seen = HashSet::new();
    for text in strings(value) {
        let words = text.split(|c: char| c.is_whitespace() || "\"';&|()=".contains(c)).chain([text]);
        let words =
            words.filter(|word| word.contains(['/', '.'])).map(|word| word.trim_start_matches("file://"));
        // A hook names its script from a variable that holds the project's folder: `"$DIR"/run.sh`.
        let words = words.map(|word| match word.split_once('/') {
            Some((start, rest))
                if start.starts_with('$') || (start.is_empty() && !Path::new(word).exists()) =>
            {
                rest
            }
            _ => word,
        });
        let named = words
            .flat_map(|word| bases.iter().map(move |base| base.join(word)))
            .filter(|path| path.starts_with(root) && seen.insert(path.clone()));
        // A data file, such as a server's database, changes without changing what runs.
        named
            .filter(|path| is_script(path) || files::is_program(path))
            .for_each(|path| add_file(digest, &path));
    }
}

pub fn is_script(path: &Path) -> bool {
    const EXTENSIONS: &str = "js jsx mjs cjs ts tsx mts cts sh bash zsh py rb pl php lua jar";
    path.extension().is_some_and(|extension| EXTENSIONS.split(' ').any(|known| extension == known))
}

pub fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

/// Adds a regular file's content, or its stamp where reading it would slow every run.
pub fn add_file(digest: &mut Digest, path: &Path) {
    match path.metadata() {
        Ok(file) if file.is_file() && file.len() > 1 << 20 => digest.add_stamp(&file),
        Ok(file) if file.is_file() => digest.add(std::fs::read(path).unwrap_or_default()),
        _ => digest,
    };
}
