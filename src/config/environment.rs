//! What the calling process knows: its variables, its directory and the user's folders.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    model::{Code, Error, Result},
    text::secrets,
};

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Environment {
    pub vars: Variables,
    pub cwd: PathBuf,
    pub home: PathBuf,
    pub umask: u32,
}

impl Environment {
    pub fn capture() -> Result<Self> {
        let mut vars: Variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let cwd = std::env::current_dir().map_err(|error| {
            Error::new(
                Code::Usage,
                format!("The current directory is unusable: {error}"),
                "Change to another.",
            )
        })?;
        let folders = directories::BaseDirs::new()
            .ok_or_else(|| Error::new(Code::ConfigInvalid, "This user has no home folder.", "Set HOME."))?;
        // The mask can only be read by setting it.
        let umask = rustix::process::umask(rustix::fs::Mode::RWXO);
        rustix::process::umask(umask);
        let home = cwd.join(folders.home_dir());
        vars.insert("HOME".into(), home.display().to_string());
        Ok(Self { vars, home, cwd, umask: umask.bits() as _ })
    }

    /// An empty variable counts as unset.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.vars.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn in_ci(&self) -> bool {
        self.var("CI").is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn secrets(&self) -> Vec<String> {
        secrets::in_variables(&self.vars)
    }

    /// XDG rules hold on macOS too, as they do for the agents.
    pub fn config_home(&self) -> PathBuf {
        self.xdg("XDG_CONFIG_HOME", ".config")
    }

    pub fn data_home(&self) -> PathBuf {
        self.xdg("XDG_DATA_HOME", ".local/share")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.data_home().join("agentproxy")
    }

    pub fn worktrees_dir(&self) -> PathBuf {
        self.data_dir().join("worktrees")
    }

    /// Names the checkout that one of our worktrees was made from.
    pub fn origin_file(worktree: &Path) -> PathBuf {
        worktree.with_added_extension("origin")
    }

    /// For a path in one of our worktrees, the same path in its checkout, whose trust it shares.
    pub fn in_checkout(&self, path: &Path) -> PathBuf {
        let mapped = || {
            let worktrees = self.worktrees_dir().canonicalize().ok()?;
            let worktree = path.ancestors().find(|dir| dir.parent() == Some(&worktrees))?;
            let origin = std::fs::read_to_string(Self::origin_file(worktree)).ok()?;
            Some(Path::new(&origin).join(path.strip_prefix(worktree).ok()?).components().collect())
        };
        mapped().unwrap_or(path.into())
    }

    pub fn global_config(&self) -> PathBuf {
        self.config_home().join("agentproxy/config.json")
    }

    fn xdg(&self, name: &str, default: &str) -> PathBuf {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute()).unwrap_or(self.home.join(default))
    }

    /// `path` made absolute, with `~` for the home folder.
    pub fn absolute(&self, path: impl AsRef<Path>, base: &Path) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~")
            .map_or_else(|_| base.join(path), |rest| self.home.join(rest))
            .components()
            .collect()
    }

    /// An agent runs in another folder than its caller.
    pub fn make_absolute(&self, vars: &mut Variables, names: &[&str]) {
        for (_, path) in
            vars.iter_mut().filter(|(name, path)| names.contains(&name.as_str()) && !path.is_empty())
        {
            *path = self.absolute(&path, &self.cwd).display().to_string();
        }
    }

    /// Relative entries of `PATH` are passed over: they would name a repository's own files.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let dirs =
            std::env::split_paths(self.var("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute());
        dirs.map(|dir| dir.join(name)).find(|path| super::files::is_program(path))
    }
}
