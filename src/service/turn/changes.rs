//! What becomes of a turn's changes: the patch file, and whether its worktree is kept.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::timeout;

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

/// How long a snapshot may hold up a turn that needs it only to list its files.
const LISTING_LIMIT: Duration = Duration::from_secs(3);

pub struct Changes {
    pub git: Git,
    /// An absolute path.
    pub patch: Option<PathBuf>,
    pub isolation: Option<Isolation>,
    /// The result's list of files comes from the snapshot.
    pub lists_files: bool,
}

impl Changes {
    fn is_required(&self) -> bool {
        self.patch.is_some() || self.isolation.as_ref().is_some_and(|it| it.is_new)
    }

    pub async fn before(&self, workspace: &Path, folder: &Path) -> Result<Option<Snapshot>> {
        // An earlier patch must not pass for this turn's.
        self.patch.iter().filter(|file| file.exists()).try_for_each(fs_err::remove_file)?;
        let snapshot = Snapshot::take(&self.git, workspace, folder);
        match (self.is_required(), self.lists_files) {
            (true, _) => snapshot.await.map(Some),
            (_, true) => Ok(timeout(LISTING_LIMIT, snapshot).await.ok().and_then(Result::ok)),
            _ => Ok(None),
        }
    }

    /// However the turn ended, its work is kept.
    pub async fn after(&self, before: Option<Snapshot>, report: &mut Report<'_>) -> Result<()> {
        report.result.worktree = self.isolation.as_ref().map(|isolation| isolation.worktree.clone());
        let mut before = before.filter(|_| report.has_started());
        if self.lists_files && report.used_tools {
            list_files(before.as_mut(), report).await;
        }
        let difference = match before.filter(|_| self.is_required()) {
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

/// Without a snapshot, the list stays as the agent's edit tools gave it.
async fn list_files(snapshot: Option<&mut Snapshot>, report: &mut Report<'_>) {
    let listed = match snapshot {
        Some(snapshot) => timeout(LISTING_LIMIT, snapshot.files())
            .await
            .ok()
            .and_then(Result::ok)
            .map(|files| (files, snapshot)),
        None => None,
    };
    let Some((files, snapshot)) = listed else {
        return report
            .notice("git gave no list of changes in time, so those made by commands are not listed.");
    };
    let listed = &mut report.result.files;
    listed.retain(|file| snapshot.overlooks(&file.path));
    listed.extend(files.into_iter().map(|file| file.clean(&report.shown)));
    listed.sort_by(|a, b| a.path.cmp(&b.path));
}
