//! What becomes of a turn's changes: the patch file, and whether its worktree is kept.

use std::path::{Path, PathBuf};

use super::report::Report;
use crate::{
    config::files,
    model::{Code, Error, Result},
    service::git::{
        Git,
        snapshot::{Difference, Snapshot},
        worktree::Isolation,
    },
};

pub struct Changes {
    pub git: Git,
    /// An absolute path.
    pub patch: Option<PathBuf>,
    pub isolation: Option<Isolation>,
}

impl Changes {
    /// To be taken once the agent has loaded the workspace, which can itself write files there.
    pub async fn before(&self, workspace: &Path, folder: &Path) -> Result<Option<Snapshot>> {
        // An earlier patch must not pass for this turn's.
        self.patch.iter().filter(|file| file.exists()).try_for_each(fs_err::remove_file)?;
        match self.patch.is_some() || self.isolation.as_ref().is_some_and(|it| it.is_new) {
            true => Snapshot::take(&self.git, workspace, folder).await.map(Some),
            false => Ok(None),
        }
    }

    /// However the turn ended, its work is kept.
    pub async fn after(&self, before: Option<Snapshot>, report: &mut Report<'_>) -> Result<()> {
        report.result.worktree = self.isolation.as_ref().map(|isolation| isolation.worktree.clone());
        let difference = match before.filter(|_| report.has_started()) {
            Some(before) => Some(before.difference(&report.shown).await?),
            None => None,
        };
        let is_unchanged = report.result.files.is_empty()
            && difference
                .as_ref()
                .is_none_or(|it| it.patch.is_empty() && !it.head_moved && !it.in_submodules);
        if let Some(isolation) = self.isolation.as_ref().filter(|isolation| isolation.is_new && is_unchanged)
        {
            match isolation.remove(&self.git).await {
                Ok(()) => report.result.worktree = None,
                Err(error) => {
                    report.notice(&format!("The unchanged worktree was not removed. {}", error.message))
                }
            }
        }
        if let Some(worktree) = &mut report.result.worktree {
            worktree.branch = self.git.branch(&worktree.path).await.unwrap_or(worktree.branch.clone());
        }
        let Some((file, Difference { patch, in_submodules, reveals_secret, .. })) =
            self.patch.as_ref().zip(difference)
        else {
            return Ok(());
        };
        // Masking would break it, so a patch with a secret in it is not written at all.
        if reveals_secret {
            let message = format!(
                "{} was not written: it would show the value of one of your secrets.",
                file.display()
            );
            return Err(Error::new(
                Code::SecretFound,
                message,
                "The changes are still in place. Take the secret out, and use `git diff`.",
            ));
        }
        if in_submodules {
            report.notice("The turn changed a submodule, whose files are not in the patch.");
        }
        files::replace(file, &patch).map_err(|error| {
            Error::new(
                Code::Io,
                format!("Cannot write {}: {error}", file.display()),
                "The changes are still in place: use `git diff`.",
            )
        })?;
        report.result.patch = Some(file.clone());
        Ok(())
    }
}
