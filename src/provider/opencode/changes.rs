//! The files that a turn changed: from OpenCode's git snapshots, and from its edit tools where those miss a file.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::wire::FileDiff;
use crate::{
    config::files::git_root,
    model::{Change, FileChange},
    provider::{patch::Tally, tools},
};

pub struct Changes {
    workspace: PathBuf,
    top: PathBuf,
    edited: Tally,
    /// Every file that a snapshot saw change, even if it changed back.
    snapshotted: BTreeSet<PathBuf>,
}

impl Changes {
    pub fn new(workspace: &Path) -> Self {
        let top = git_root(workspace).unwrap_or(workspace).into();
        Self { workspace: workspace.into(), top, edited: Tally::default(), snapshotted: BTreeSet::new() }
    }

    pub fn saw_in_snapshot(&mut self, files: &[String]) {
        self.snapshotted.extend(files.iter().map(|file| self.top.join(file)));
    }

    pub fn has_snapshot(&self) -> bool {
        !self.snapshotted.is_empty()
    }

    pub fn is_covered_by(&self, diffs: &[FileDiff]) -> bool {
        self.snapshotted.is_subset(&diffs.iter().map(|diff| self.top.join(&diff.file)).collect())
    }

    /// Notes a tool call that succeeded, and returns its edits.
    pub fn record_tool(
        &mut self,
        tool: &str,
        input: &Value,
        metadata: &Value,
        output: &str,
    ) -> Vec<FileChange<String>> {
        let mut edits = Vec::new();
        match (tool, tools::path(input)) {
            ("write", Some(path)) => {
                let is_new = metadata["exists"] == false || output.starts_with("Created");
                let lines = input["content"].as_str().unwrap_or_default().lines().count() as u64;
                let change = if is_new { Change::Added } else { Change::Modified };
                edits.push(self.edited.add(&self.workspace, path.as_ref(), change, [lines, 0]));
            }
            ("edit" | "patch", _) => {
                for file in metadata["files"].as_array().into_iter().flatten().chain([&metadata["filediff"]])
                {
                    let Some(path) = file["file"].as_str().or(tools::path(file)) else { continue };
                    let change = match file["status"].as_str().or(file["type"].as_str()) {
                        Some("added" | "add") => Change::Added,
                        Some("deleted" | "delete") => Change::Deleted,
                        _ => Change::Modified,
                    };
                    let counts = ["additions", "deletions"].map(|key| file[key].as_u64().unwrap_or(0));
                    edits.push(self.edited.add(&self.workspace, path.as_ref(), change, counts));
                }
            }
            _ => {}
        }
        edits
    }

    /// OpenCode 1 has no diff for a step that was cut off, so with `is_cut_off` its files are listed without counts.
    pub fn with_diffs(&self, diffs: &[FileDiff], is_cut_off: bool) -> Vec<FileChange<String>> {
        let mut all = Tally::default();
        for diff in diffs {
            all.add(
                &self.workspace,
                &self.top.join(&diff.file),
                diff.status,
                [diff.additions, diff.deletions],
            );
        }
        for (path, change) in
            self.edited.0.iter().filter(|(path, _)| is_cut_off || !self.snapshotted.contains(*path))
        {
            all.0.entry(path.clone()).or_insert_with(|| change.clone());
        }
        for path in self.snapshotted.iter().filter(|_| is_cut_off) {
            let change = if path.symlink_metadata().is_ok() { Change::Modified } else { Change::Deleted };
            all.add(&self.workspace, path, change, [0, 0]);
        }
        all.files()
    }
}
