//! Gives agents' edits one form: git's headers, and three lines of context.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::model::{Change, FileChange};

const CONTEXT: usize = 3;
/// After this, a diff is still right but no longer the shortest.
const DIFF_LIMIT: Duration = Duration::from_millis(200);

/// What one tool call does to one file.
#[derive(Clone)]
pub struct Edit {
    pub path: String,
    pub change: Change,
    pub hunks: String,
}

impl Edit {
    /// `None` is a file that does not exist.
    pub fn between(path: &str, old: Option<&str>, new: Option<&str>) -> Self {
        let change = match (old, new) {
            (None, _) => Change::Added,
            (_, None) => Change::Deleted,
            _ => Change::Modified,
        };
        let mut differ = similar::TextDiff::configure();
        let diff = differ.timeout(DIFF_LIMIT).diff_lines(old.unwrap_or_default(), new.unwrap_or_default());
        Self { path: path.into(), change, hunks: diff.unified_diff().to_string() }
    }

    pub fn counted(&self, workspace: &Path) -> FileChange<String> {
        let lines = self.hunks.lines().skip_while(|line| !line.starts_with("@@"));
        let counts =
            ['+', '-'].map(|mark| lines.clone().filter(|line| line.starts_with(mark)).count() as u64);
        Tally::default().add(workspace, self.path.as_ref(), self.change, counts)
    }

    pub fn patch(&self, workspace: &Path) -> String {
        unified(&relative(&self.path, workspace), self.change, &self.hunks)
    }
}

pub fn relative(path: impl AsRef<Path>, workspace: &Path) -> String {
    path.as_ref().strip_prefix(workspace).unwrap_or(path.as_ref()).display().to_string()
}

/// The sum of a turn's edits, by absolute path.
#[derive(Default)]
pub struct Tally(pub BTreeMap<PathBuf, FileChange<String>>);

impl Tally {
    /// Returns this edit alone.
    pub fn add(
        &mut self,
        workspace: &Path,
        path: &Path,
        change: Change,
        [additions, deletions]: [u64; 2],
    ) -> FileChange<String> {
        let path: PathBuf = workspace.join(path).components().collect();
        let edit = FileChange { path: relative(&path, workspace), change, additions, deletions };
        self.0.entry(path).and_modify(|file| file.add(&edit)).or_insert_with(|| edit.clone());
        edit
    }

    pub fn files(&self) -> Vec<FileChange<String>> {
        self.0.values().cloned().collect()
    }
}

pub fn unified(path: &str, change: Change, patch: &str) -> String {
    let [old, new] = ["a", "b"].map(|side| {
        let name = format!("{side}/{path}");
        if path.contains(['\n', '\t', '"', '\\']) { format!("{name:?}") } else { name }
    });
    let mut out = format!("diff --git {old} {new}\n");
    let (mode, old, new) = match change {
        Change::Added => ("new file mode 100644\n", "/dev/null", new.as_str()),
        Change::Deleted => ("deleted file mode 100644\n", old.as_str(), "/dev/null"),
        Change::Modified => ("", old.as_str(), new.as_str()),
    };
    let lines: Vec<_> = patch.split_terminator('\n').skip_while(|line| !line.starts_with("@@")).collect();
    out += mode;
    if !lines.is_empty() {
        out += &format!("--- {old}\n+++ {new}\n");
    }
    lines
        .chunk_by(|_, next| !next.starts_with("@@"))
        .for_each(|hunk| write_trimmed(hunk[0], &hunk[1..], &mut out));
    out
}

/// Writes one hunk as the smaller ones that surround its changes.
fn write_trimmed(header: &str, lines: &[&str], out: &mut String) {
    // A side with no lines is numbered by the line before it.
    let start = |mark| {
        header.split(' ').find_map(|range| range.strip_prefix(mark)).map_or(1, |range| {
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            start.parse::<u32>().unwrap_or(1) as usize + usize::from(count == "0")
        })
    };
    let mut is_kept = vec![false; lines.len()];
    for (at, line) in lines.iter().enumerate() {
        if line.starts_with(['+', '-']) {
            is_kept[at.saturating_sub(CONTEXT)..(at + CONTEXT + 1).min(lines.len())].fill(true);
        } else if line.starts_with('\\') && at > 0 {
            is_kept[at] = is_kept[at - 1];
        }
    }
    let (mut next, mut rest) = ([start('-'), start('+')], lines);
    for group in is_kept.chunk_by(|a, b| a == b) {
        let part;
        (part, rest) = rest.split_at(group.len());
        let counts =
            ['+', '-'].map(|other| part.iter().filter(|line| !line.starts_with([other, '\\'])).count());
        if group[0] {
            let [old, new] = [0, 1].map(|side| {
                format!("{},{}", next[side].saturating_sub(usize::from(counts[side] == 0)), counts[side])
            });
            let _ = writeln!(out, "@@ -{old} +{new} @@\n{}", part.join("\n"));
        }
        next = [next[0] + counts[0], next[1] + counts[1]];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_new_file_gets_gits_headers() {
        let theirs =
            "Index: a b\n===\n--- a b\t\n+++ a b\t\n@@ -0,0 +1,1 @@\n+x\n\\ No newline at end of file\n";
        let ours = "diff --git a/a b b/a b\nnew file mode 100644\n--- /dev/null\n+++ b/a b\n@@ -0,0 +1,1 @@\n+x\n\\ No newline at end of file\n";
        assert_eq!(unified("a b", Change::Added, theirs), ours);
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn each_hunk_names_its_own_lines_and_no_change_is_lost(marks in " [ +-]{0,3}( {0,9}[+-]{1,2}){0,5} {0,9}") {
            let lines: Vec<_> = marks.chars().enumerate().map(|(at, mark)| format!("{mark}{at}")).collect();
            let side = |lines: &[&str], other| lines.iter().filter(|line| !line.starts_with(other)).map(|line| line[1..].to_owned()).collect::<Vec<_>>();
            let whole: Vec<_> = lines.iter().map(String::as_str).collect();
            let patch = unified("f", Change::Modified, &format!("@@ -1,9 +1,9 @@\n{}\n", lines.join("\n")));
            let body: Vec<_> = patch.lines().skip(3).collect();
            for hunk in body.chunk_by(|_, next| !next.starts_with("@@")) {
                let numbers: Vec<usize> = hunk[0].split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect();
                for (other, range) in ['+', '-'].into_iter().zip(numbers.chunks(2)) {
                    prop_assert_eq!(&side(&whole, other)[range[0] - 1..][..range[1]], side(&hunk[1..], other));
                }
            }
            let changes = |lines: &[&str]| lines.iter().filter(|line| line.starts_with(['+', '-'])).count();
            prop_assert_eq!(changes(&body), changes(&whole));
        }
    }
}
