//! What a turn changed in a work tree, found without touching the repository's index or objects.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Git;
use crate::{config::files, model::Result};

/// A work tree as it was before a turn.
pub struct Snapshot {
    git: Git,
    top: PathBuf,
    tree: String,
    head: Option<String>,
    scratch: TempDir,
}

impl Snapshot {
    /// `folder` is a private one of ours: the copies can hold secrets.
    pub async fn take(git: &Git, workspace: &Path, folder: &Path) -> Result<Self> {
        let top = files::git_root(workspace).unwrap_or(workspace).to_owned();
        let scratch = tempfile::Builder::new().prefix("snapshot-").tempdir_in(folder)?;
        let own =
            async |name| Result::<_>::Ok(top.join(git.run(&top, &["rev-parse", "--git-path", name]).await?));
        let (index, objects) = tokio::try_join!(own("index"), own("objects"))?;
        let copy = scratch.path().join("index");
        // The copy spares hashing unchanged files. Its time tells git which entries it may believe.
        if let Ok(modified) = index.metadata().and_then(|index| index.modified()) {
            fs_err::copy(&index, &copy)?;
            std::fs::File::options().write(true).open(&copy)?.set_modified(modified)?;
        }
        let alternates = scratch.path().join("info/alternates");
        files::replace(&alternates, objects.as_os_str().as_encoded_bytes())?;
        let paths = [("GIT_INDEX_FILE", &*copy), ("GIT_OBJECT_DIRECTORY", scratch.path())];
        let git = git.clone().with_env(paths.map(|(name, path)| (name, path.display().to_string())));
        let mut snapshot = Self { git, top, tree: String::new(), head: None, scratch };
        (snapshot.tree, snapshot.head) = snapshot.now().await?;
        Ok(snapshot)
    }

    async fn now(&self) -> Result<(String, Option<String>)> {
        self.git.run(&self.top, &["add", "--all"]).await?;
        let head = self.git.run(&self.top, &["rev-parse", "HEAD"]).await.ok();
        Ok((self.git.run(&self.top, &["write-tree"]).await?, head))
    }

    /// The patch from then to now, and whether a commit was made or checked out.
    pub async fn changes(self) -> Result<(Vec<u8>, bool)> {
        let (tree, head) = self.now().await?;
        let file = self.scratch.path().join("patch");
        let output = format!("--output={}", file.display());
        self.git
            .run(&self.top, &["diff-tree", "-r", "--binary", "--full-index", &output, &self.tree, &tree])
            .await?;
        Ok((fs_err::read(file)?, head != self.head))
    }
}
