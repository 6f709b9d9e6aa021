//! What becomes of a turn's changes: the patch file, and whether its worktree is kept.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::{
    config::files,
    model::{Code, Error, Result},
    service::git::{Git, snapshot::Snapshot, worktree::Isolation},
};

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub git: Git,
    /// An absolute path.
    pub patch: Option<PathBuf>,
    pub isolation: Option<Isolation>,
}

impl Changes {
    /// To be taken once the agent has loaded the workspace, which can itself write files there.
    pub async fn before(&self, workspace: &Path, folder: &Path) -> Result<Option<Snapshot>> {
        match self.patch.is_some() || self.isolation.as_ref().is_some_and(|it| it.is_new) {
            true => Snapshot::take(&self.git, workspace, folder).await.map(Some),
            false => Ok(None),
        }
    }

    /// However the turn ended, its work is kept.
    pub async fn after(&self, before: Option<Snapshot>, report: &mut Report<'_>) -> Result<()> {
        report.result.worktree = self.isolation.as_ref().map(|isolation| isolation.worktree.clone());
        let (patch, has_commits) = match before.filter(|_| report.has_started()) {
            Some(before) => before.changes().await.map(|(patch, moved)| (Some(patch), moved))?,
            None => (None, false),
        };
        let is_unchanged =
            patch.as_ref().is_none_or(Vec::is_empty) && !has_commits && report.result.files.is_empty();
        if let Some(isolation) = self.isolation.as_ref().filter(|isolation| isolation.is_new && is_unchanged)
        {
            match isolation.remove(&self.git).await {
                Ok(()) => report.result.worktree = None,
                Err(error) => {
                    report.notice(&format!("The unchanged worktree was not removed. {}", error.message))
                }
            }
        }
        let Some((file, patch)) = self.patch.as_ref().zip(patch) else { return Ok(()) };
        // Masking would break it, so a patch with a secret in it is not written at all.
        let text = String::from_utf8_lossy(&patch);
        if text.lines().any(|line| line.starts_with('+') && report.shown.knows_secret_in(line)) {
            let message = format!(
                "{} was not written: the turn put the value of one of your secrets in a file.",
                file.display()
            );
            return Err(Error::new(
                Code::SecretFound,
                message,
                "The changes are still in place. Take the secret out, and use `git diff`.",
            ));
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
