//! Finds the files that a pattern names. A glob library would follow a repository's looping links without end.

use std::{
    collections::HashSet,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use glob::Pattern;

/// For all the patterns of one workspace together.
pub const MAX_VISITS: usize = 5_000_000;

/// `None` once `visits` has passed the limit. Each folder is read once for each part of the pattern.
pub fn matches(base: &Path, pattern: &Path, visits: &mut usize) -> Option<Vec<PathBuf>> {
    let parts: Vec<_> = pattern.iter().filter_map(|part| part.to_str()).collect();
    let (mut pending, mut seen, mut found) = (vec![(base.to_owned(), 0)], HashSet::new(), Vec::new());
    while let Some((path, at)) = pending.pop() {
        *visits = Some(*visits + 1).filter(|visits| *visits <= MAX_VISITS)?;
        let Some(&part) = parts.get(at) else {
            found.push(path);
            continue;
        };
        if !part.contains(['*', '?', '[']) {
            pending.push((path.join(part), at + 1));
            continue;
        }
        if !path.metadata().is_ok_and(|it| it.is_dir() && seen.insert((it.dev(), it.ino(), at))) {
            continue;
        }
        let Ok(wanted) = Pattern::new(part) else { continue };
        let (is_deep, is_last) = (part == "**", at + 1 == parts.len());
        pending.extend((is_deep && !is_last).then(|| (path.clone(), at + 1)));
        for entry in path.read_dir().into_iter().flatten().flatten() {
            *visits += 1;
            if is_deep && !entry.file_type().is_ok_and(|it| it.is_file()) {
                pending.push((entry.path(), at));
            }
            if (is_last || !is_deep) && wanted.matches(&entry.file_name().to_string_lossy()) {
                pending.push((entry.path(), at + 1));
            }
        }
    }
    found.retain(|path| path.is_file());
    found.sort();
    Some(found)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn each_file_is_found_once_however_links_loop() {
        let root = tempfile::tempdir().expect("a folder");
        let root = root.path();
        fs::create_dir_all(root.join("docs/deep")).expect("folders");
        for file in ["top.md", "docs/a.md", "docs/b.txt", "docs/deep/c.md"] {
            fs::write(root.join(file), "").expect("a file");
        }
        for link in ["one", "two", "three"] {
            symlink(".", root.join("docs/deep").join(link)).expect("a link");
        }
        for (pattern, files) in [
            ("top.md", "top.md"),
            ("absent.md", ""),
            ("docs/*.md", "docs/a.md"),
            ("d?cs/[b-z].*", "docs/b.txt"),
            ("**/*.md", "docs/a.md docs/deep/c.md top.md"),
            ("docs/**", "docs/a.md docs/b.txt docs/deep/c.md"),
        ] {
            let files: Vec<_> = files.split_whitespace().map(|file| root.join(file)).collect();
            assert_eq!(matches(root, Path::new(pattern), &mut 0), Some(files), "{pattern}");
        }
        assert_eq!(matches(root, Path::new("**/*.md"), &mut (MAX_VISITS - 3)), None);
    }
}
