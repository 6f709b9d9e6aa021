//! What a turn changed in a work tree, found without touching the repository's index or objects.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Git;
use crate::{
    config::files,
    model::{Change, FileChange, Result},
    provider::patch::relative,
    text::Cleaner,
};

/// A work tree as it was before a turn.
pub struct Snapshot {
    git: Git,
    top: PathBuf,
    workspace: PathBuf,
    scratch: TempDir,
    before: State,
    after: Option<State>,
}

#[derive(Default)]
struct State {
    /// Or a commit that has it.
    tree: String,
    head: Option<String>,
    /// Sorted as paths.
    ignored: Vec<String>,
    /// The submodules with changes of their own.
    dirty: String,
}

pub struct Difference {
    pub patch: Vec<u8>,
    /// A commit was made or checked out.
    pub head_moved: bool,
    /// Changes that no patch can hold.
    pub in_submodules: bool,
    /// The patch would show a secret that the last commit does not.
    pub reveals_secret: bool,
}

/// The repository's index and objects. Only a linked one, such as a worktree, needs git to say where.
async fn own_files(git: &Git, top: &Path) -> Result<(PathBuf, PathBuf)> {
    if top.join(".git/objects").is_dir() {
        return Ok((top.join(".git/index"), top.join(".git/objects")));
    }
    let printed = git.run(top, &["rev-parse", "--git-path", "index", "--git-path", "objects"]).await?;
    let (beside_index, objects) = printed.split_once("index\n").unwrap_or_default();
    Ok((top.join(beside_index).join("index"), top.join(objects)))
}

impl Snapshot {
    /// `folder` is a private one of ours: the copies can hold secrets.
    pub async fn take(git: &Git, workspace: &Path, folder: &Path) -> Result<Self> {
        let top = files::git_root(workspace).unwrap_or(workspace).to_owned();
        let scratch = tempfile::Builder::new().prefix("snapshot-").tempdir_in(folder)?;
        let (index, objects) = own_files(git, &top).await?;
        let copy = scratch.path().join("index");
        // The copy spares hashing unchanged files. Its time tells git which entries it may believe.
        if let Ok(modified) = index.metadata().and_then(|index| index.modified()) {
            fs_err::copy(&index, &copy)?;
            std::fs::File::options().write(true).open(&copy)?.set_modified(modified)?;
        }
        fs_err::create_dir(scratch.path().join("info"))?;
        fs_err::write(scratch.path().join("info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        let [index, objects] = [&copy, scratch.path()].map(|path| path.display().to_string());
        let variables = [
            ("GIT_INDEX_FILE", index),
            ("GIT_OBJECT_DIRECTORY", objects),
            ("GIT_LITERAL_PATHSPECS", "1".into()),
        ];
        let mut snapshot = Self {
            git: git.clone().with_env(variables),
            top,
            workspace: workspace.into(),
            scratch,
            before: State::default(),
            after: None,
        };
        snapshot.before = snapshot.now().await?;
        Ok(snapshot)
    }

    async fn run(&self, args: &[&str]) -> Result<String> {
        self.git.run(&self.top, args).await
    }

    /// Puts `content` in a scratch file, and returns its path.
    fn scratch_file(&self, content: &str) -> Result<String> {
        let file = self.scratch.path().join("argument");
        Ok(fs_err::write(&file, content).map(|()| file.display().to_string())?)
    }

    async fn now(&self) -> Result<State> {
        let status = [
            "status",
            "--porcelain=2",
            "-z",
            "--no-renames",
            "--branch",
            "--no-ahead-behind",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=none",
        ];
        let status = self.run(&status).await?;
        let listed = |mark| status.split('\0').filter_map(move |entry| entry.strip_prefix(mark));
        let head = listed("# branch.oid ").find(|id| *id != "(initial)").map(String::from);
        let mut ignored: Vec<_> = listed("! ").map(String::from).collect();
        ignored.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
        let is_clean = status.split_terminator('\0').all(|entry| entry.starts_with(['#', '!']));
        if let Some(commit) = head.clone().filter(|_| is_clean && self.before.tree.is_empty()) {
            return Ok(State { tree: commit, head, ignored, dirty: String::new() });
        }
        // An untracked folder is listed only if it is a repository. With an entry under it, git adds its files.
        for nested in listed("? ").filter(|path| path.ends_with('/')) {
            let blob = self.run(&["hash-object", "-w", "/dev/null"]).await?;
            self.run(&[
                "update-index",
                "--add",
                "--cacheinfo",
                "100644",
                &blob,
                &format!("{nested}.placeholder"),
            ])
            .await?;
        }
        self.run(&["add", "--all"]).await?;
        // What was ignored before is the user's own, even if the turn has edited `.gitignore`.
        if self.before.ignored != ignored && !self.before.ignored.is_empty() {
            let paths =
                format!("--pathspec-from-file={}", self.scratch_file(&self.before.ignored.join("\0"))?);
            self.run(&["rm", "--cached", "-rfq", "--ignore-unmatch", "--pathspec-file-nul", &paths]).await?;
        }
        let dirty = listed("1 ")
            .filter(|entry| entry.get(3..7).is_some_and(|flags| flags.starts_with('S') && flags != "S..."));
        Ok(State { tree: self.run(&["write-tree"]).await?, head, ignored, dirty: dirty.collect() })
    }

    /// What has changed, with paths from the workspace where they are in it.
    pub async fn files(&mut self) -> Result<Vec<FileChange<String>>> {
        let now = self.now().await?;
        let listed = match now.tree == self.before.tree {
            true => String::new(),
            false => {
                self.run(&["diff-tree", "-r", "-z", "--raw", "--numstat", &self.before.tree, &now.tree])
                    .await?
            }
        };
        self.after = Some(now);
        // Each file has two fields of the first form, and then each has one of the second.
        let fields: Vec<_> = listed.split_terminator('\0').collect();
        let (raw, counts) = fields.split_at(fields.len() / 3 * 2);
        let files = raw.as_chunks().0.iter().zip(counts).map(|([status, path], counts)| {
            let mut counts = counts.split('\t').map(|count| count.parse().unwrap_or(0));
            FileChange {
                path: relative(self.top.join(path), &self.workspace),
                change: match status.chars().last() {
                    Some('A') => Change::Added,
                    Some('D') => Change::Deleted,
                    _ => Change::Modified,
                },
                additions: counts.next().unwrap_or(0),
                deletions: counts.next().unwrap_or(0),
            }
        });
        Ok(files.collect())
    }

    /// Whether git ignores this file of the workspace, or it is outside the repository.
    pub fn overlooks(&self, path: &str) -> bool {
        let is_ignored = |path: &Path| {
            let mut states = self.after.iter().chain([&self.before]);
            states.any(|state| state.ignored.binary_search_by(|it| Path::new(it).cmp(path)).is_ok())
        };
        self.workspace
            .join(path)
            .strip_prefix(&self.top)
            .map_or(true, |path| path.ancestors().any(is_ignored))
    }

    pub async fn difference(mut self, secrets: &Cleaner) -> Result<Difference> {
        let now = match self.after.take() {
            Some(now) => now,
            None => self.now().await?,
        };
        let diff = async |form| {
            let file = self.scratch.path().join("patch");
            if now.tree == self.before.tree {
                return Ok(Vec::new());
            }
            let output = format!("--output={}", file.display());
            self.run(&["diff-tree", "-r", "-p", form, "--full-index", &output, &self.before.tree, &now.tree])
                .await?;
            Result::<_>::Ok(fs_err::read(file)?)
        };
        let mut reveals_secret = false;
        // As text, since a patch packs its binary files.
        for secret in secrets.known_in(&String::from_utf8_lossy(&diff("--text").await?)) {
            let (file, commit) = (self.scratch_file(&secret)?, self.before.head.as_deref().unwrap_or("HEAD"));
            reveals_secret |= self.run(&["grep", "-qF", "-f", &file, commit, "--"]).await.is_err();
        }
        let (head_moved, in_submodules) = (now.head != self.before.head, now.dirty != self.before.dirty);
        Ok(Difference { patch: diff("--binary").await?, head_moved, in_submodules, reveals_secret })
    }
}
