//! The user's own git, for patches, worktrees and lists of changed files. It runs no hook.

pub mod snapshot;
pub mod worktree;

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::process::Command;

use crate::{
    config::{Environment, Variables, allowlist, files, program},
    model::{Code, Error, Result},
};

const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    env: Variables,
}

impl Git {
    /// `flag` is what needs it.
    pub fn find(env: &Environment, workspace: &Path, flag: &str) -> Result<Self> {
        let lacks = |what: &str, next| Error::new(Code::Usage, format!("{flag} needs {what}."), next);
        files::git_root(workspace).ok_or_else(|| {
            lacks("a git repository, and the workspace is in none", "Run `git init` and commit.")
        })?;
        let program =
            env.find_program("git").ok_or_else(|| lacks("`git`, which is not on PATH", "Install it."))?;
        Ok(Self { program, env: allowlist::select(&env.vars, ["GIT_CONFIG_*"]) })
    }

    pub async fn branch(&self, dir: &Path) -> Result<String> {
        self.run(dir, &["symbolic-ref", "--short", "HEAD"]).await
    }

    fn with_env(mut self, variables: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        self
    }

    /// What it prints, without the last newline.
    async fn run(&self, dir: &Path, args: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.args([
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.splitIndex=false",
        ]);
        command.args(args).env_clear().envs(&self.env).current_dir(dir).process_group(0);
        let printed = program::output(command, Stdio::null(), TIME_LIMIT).await.map_err(|problem| {
            let message = format!("In {}, `git {}` {problem}", dir.display(), args.first().unwrap_or(&""));
            Error::new(Code::GitFailed, message, "Mend what git reports, then try again.")
        })?;
        Ok(printed.trim_end_matches('\n').into())
    }
}
