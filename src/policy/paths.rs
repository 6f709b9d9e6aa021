//! What kind of place a path in a command names.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Component, Path, PathBuf},
};

use glob::{MatchOptions, Pattern};
use serde::Deserialize;

use super::words::is_unknown;
use crate::config::{Variables, files::git_root};

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const SYSTEM: [&str; 9] =
    ["/etc", "/bin", "/sbin", "/boot", "/lib", "/usr/bin", "/usr/sbin", "/usr/lib", "/System"];
const HARMLESS_DEVICES: &str = "null zero full random urandom stdin stdout stderr tty pts fd shm tcp udp";
/// No system takes a longer path.
const LONGEST_PATH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PathKind {
    /// Neither in the workspace nor in a temporary folder.
    Outside,
    /// Its start is known only when the command runs.
    Unknown,
    /// The workspace itself, or its `.git`.
    Repository,
    System,
    Device,
    /// It is there now, or is a pattern.
    Existing,
}

/// Where a command runs.
pub struct Place<'a> {
    pub workspace: &'a Path,
    pub env: &'a Variables,
    home: PathBuf,
    temporary: Vec<PathBuf>,
    real_folders: RefCell<HashMap<PathBuf, PathBuf>>,
}

impl<'a> Place<'a> {
    /// `workspace` has its links resolved, and `env` is the agent's.
    pub fn new(workspace: &'a Path, env: &'a Variables) -> Self {
        let real = |path: &str| Path::new(path).canonicalize().unwrap_or(path.into());
        let own_temporary = env.get("TMPDIR").map(String::as_str).filter(|path| path.len() > 1);
        Self {
            workspace,
            env,
            home: real(env.get("HOME").map_or("/", String::as_str)),
            temporary: TEMPORARY.into_iter().chain(own_temporary).map(real).collect(),
            real_folders: RefCell::default(),
        }
    }

    pub fn repository(&self) -> &Path {
        git_root(self.workspace).unwrap_or(self.workspace)
    }

    pub fn is(&self, kind: PathKind, word: &str, cwd: &str) -> bool {
        if word.is_empty() || word.len() > LONGEST_PATH {
            return false;
        }
        let Some(path) = absolute(word, cwd) else { return kind == PathKind::Unknown };
        match kind {
            PathKind::Unknown => false,
            PathKind::Existing => {
                word.contains('*') || word.starts_with("./") || word == "." || word == ":/" || path.exists()
            }
            PathKind::Device => {
                let name = path.strip_prefix("/dev").ok().and_then(|rest| rest.iter().next());
                name.is_some_and(|name| HARMLESS_DEVICES.split(' ').all(|harmless| name != harmless))
            }
            PathKind::System => {
                let is_system =
                    path.components().count() <= 2 || SYSTEM.iter().any(|dir| path.starts_with(dir));
                is_system && self.is(PathKind::Outside, word, cwd)
            }
            PathKind::Repository => {
                let path = self.real(word, cwd);
                ["", ".git", ".git/objects", ".git/refs"]
                    .iter()
                    .any(|part| names(&path, &normal(&self.workspace.join(part))))
            }
            PathKind::Outside => self.is_outside(&self.real(word, cwd)),
        }
    }

    fn is_outside(&self, path: &Path) -> bool {
        let holds_what_matters =
            self.home.ancestors().chain(self.workspace.ancestors().skip(1)).any(|dir| names(path, dir));
        if holds_what_matters || path == self.home.join("*") {
            return true;
        }
        // The innermost folder decides, since a home can lie in /tmp and a workspace in the home.
        let open =
            self.temporary.iter().map(PathBuf::as_path).filter(|dir| *dir != path).chain([self.workspace]);
        let innermost = open
            .filter(|dir| dir.parent().is_some() && path.starts_with(dir))
            .max_by_key(|dir| dir.as_os_str().len());
        innermost.is_none_or(|dir| path.starts_with(&self.home) && !dir.starts_with(&self.home))
    }

    /// Follows links in all but the last part, as `rm` does.
    fn real(&self, word: &str, cwd: &str) -> PathBuf {
        let path = Path::new(cwd).join(word);
        let (folder, name) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !word.ends_with('/') && !word.ends_with("/.") => (folder, name),
            _ => (path.as_path(), Default::default()),
        };
        let mut known = self.real_folders.borrow_mut();
        let real = known.entry(folder.into()).or_insert_with(|| {
            let existing = |dir: &Path| Some(dir.canonicalize().ok()?.join(folder.strip_prefix(dir).ok()?));
            folder.ancestors().find_map(existing).unwrap_or(folder.into())
        });
        normal(&real.join(name))
    }
}

/// Whether the shell would expand `pattern` to `path`.
fn names(pattern: &Path, path: &Path) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        require_literal_leading_dot: true,
        case_sensitive: true,
    };
    let text = pattern.to_string_lossy();
    let is_glob = text.contains(['*', '?', '[']) && pattern.components().count() == path.components().count();
    pattern == path
        || (is_glob && Pattern::new(&text).is_ok_and(|glob| glob.matches_path_with(path, options)))
}

/// `None` if its start is unknown.
pub fn absolute(word: &str, cwd: &str) -> Option<PathBuf> {
    let path = Path::new(cwd).join(word);
    (path.is_absolute() && !word.starts_with(is_unknown)).then(|| normal(&path))
}

fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
        normal
    })
}
