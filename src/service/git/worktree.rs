//! A worktree and a branch for one session, in our data folder.

use std::path::{Path, PathBuf};

use super::Git;
use crate::{
    config::{Environment, files},
    model::{Code, Error, Result, Stop, Worktree, new_id},
};

/// The worktree that a turn runs in.
#[derive(Clone)]
pub struct Isolation {
    pub worktree: Worktree,
    /// The workspace that it stands in for.
    pub checkout: PathBuf,
    /// It and its branch were made for this turn, so they hold nothing else.
    pub is_new: bool,
}

impl Isolation {
    /// Makes a worktree from the checkout's last commit, or makes `earlier` again if it is gone.
    pub async fn prepare(
        git: &Git,
        env: &Environment,
        checkout: &Path,
        earlier: Option<&Worktree>,
        stop: &Stop,
    ) -> Result<Self> {
        let top = files::git_root(checkout).unwrap_or(checkout);
        let worktree = match earlier {
            Some(worktree) => worktree.clone(),
            None => {
                files::create_private_dir(&env.worktrees_dir())?;
                let (id, name) =
                    (new_id("")[1..9].to_owned(), top.file_name().unwrap_or_default().to_string_lossy());
                let path = fs_err::canonicalize(env.worktrees_dir())?.join(format!("{name}-{id}"));
                let workspace =
                    path.join(checkout.strip_prefix(top).unwrap_or(checkout)).components().collect();
                Worktree { path, branch: format!("agentproxy/{id}"), workspace }
            }
        };
        let mut isolation = Self { worktree, checkout: checkout.into(), is_new: false };
        if !isolation.worktree.path.exists() {
            isolation.create(git, top, stop).await?;
        }
        // Git keeps no empty folder.
        fs_err::create_dir_all(&isolation.worktree.workspace)?;
        Ok(isolation)
    }

    async fn create(&mut self, git: &Git, top: &Path, stop: &Stop) -> Result<()> {
        let Worktree { path, branch, .. } = &self.worktree;
        let exists = async |name| git.run(top, &["rev-parse", "--verify", "--quiet", name]).await.is_ok();
        if !exists("HEAD").await {
            git.run(top, &["rev-parse", "--git-dir"]).await?;
            return Err(Error::new(
                Code::Usage,
                "--worktree needs a commit to start from.",
                "Make a first commit.",
            ));
        }
        let full_name = format!("refs/heads/{branch}");
        self.is_new = !exists(&full_name).await;
        let place = path.to_string_lossy();
        let start: &[&str] = if self.is_new { &["-b", branch, &place, "HEAD"] } else { &[&place, branch] };
        let only_writer = stop.unless(self.lock()).await?;
        git.run(top, &[&["worktree", "add", "--force", "--no-checkout"], start].concat()).await?;
        drop(only_writer);
        files::replace(&Environment::origin_file(path), top.as_os_str().as_encoded_bytes())?;
        let filled =
            stop.unless(git.run(path, &["reset", "--hard", "--quiet", "--no-recurse-submodules"])).await;
        if filled.is_err() {
            let _ = self.remove(git).await;
        }
        filled.map(drop)
    }

    /// Git can fail on a worktree that another git is still adding or removing.
    async fn lock(&self) -> Result<std::fs::File> {
        Ok(files::lock(&self.worktree.path.with_file_name(".lock")).await?)
    }

    /// Removes it, and its branch if that is new.
    pub async fn remove(&self, git: &Git) -> Result<()> {
        let Worktree { path, branch, .. } = &self.worktree;
        let _only_writer = self.lock().await?;
        git.run(&self.checkout, &["worktree", "remove", "--force", &path.to_string_lossy()]).await?;
        let _ = std::fs::remove_file(Environment::origin_file(path));
        match self.is_new {
            true => git.run(&self.checkout, &["branch", "-D", branch]).await.map(drop),
            false => Ok(()),
        }
    }
}
