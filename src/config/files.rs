//! Reading and writing the small files that settings live in.

use std::{
    fs::DirBuilder,
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use jsonc_parser::ParseOptions;
use serde_json::{Map, Value};

use crate::model::{Code, Error, Result};

const MAX_BYTES: u64 = 8 << 20;
/// In one config folder.
pub const MAX_ENTRIES: usize = 20_000;

/// JSON with comments and trailing commas, and nothing looser: what the agents accept.
pub const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub fn invalid(
    origin: impl std::fmt::Display,
    problem: impl std::fmt::Display,
    next: impl std::fmt::Display,
) -> Error {
    Error::new(Code::ConfigInvalid, format!("{origin}: {problem}"), next)
}

/// The file's text without a byte order mark, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let unreadable = |problem: &dyn std::fmt::Display, next| invalid(path.display(), problem, next);
    match path.metadata() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        // A repository can link a config file to a device, which would never end.
        Ok(file) if !file.is_file() => return Err(unreadable(&"not a regular file", "Replace it with one.")),
        Ok(file) if file.len() > MAX_BYTES => return Err(unreadable(&"larger than 8 MiB", "Shorten it.")),
        _ => {}
    }
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text))
        .map_err(|error| unreadable(&error, "Make it readable, and save it as UTF-8."))?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// The error names the place and never quotes the text, which may hold a key.
pub fn parse_object(text: &str, origin: impl std::fmt::Display) -> Result<Map<String, Value>> {
    match jsonc_parser::parse_to_serde_value(text, &JSONC) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err(invalid(origin, "not a JSON object", "Put the settings between { and }.")),
        Err(error) => {
            Err(invalid(origin, format!("not valid JSON: {error}"), "Fix the syntax at that place."))
        }
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created
        .map_err(|error| io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display())))
}

/// Replaces the file whole or not at all. A new file gets mode 0600.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // Writing through a link keeps it in place.
    let path = path.canonicalize().unwrap_or(path.to_owned());
    create_private_dir(path.parent().unwrap_or(Path::new(".")))?;
    let file = staged(&path, content)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    Ok(file.persist(&path).map(drop)?)
}

/// Like `replace`, but writes nothing if the file has that content.
pub fn ensure(path: &Path, content: &[u8]) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|held| held == content) { Ok(()) } else { replace(path, content) }
}

/// Creates the file whole or not at all, with mode 0600, and never in the place of another.
pub fn create_new(path: &Path, content: &[u8]) -> io::Result<()> {
    Ok(staged(path, content)?.persist_noclobber(path).map(drop)?)
}

/// A file in `folder` that is removed when it is dropped.
pub fn temporary(folder: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content).map(|()| file)
}

fn staged(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let file = temporary(path.parent().unwrap_or(Path::new(".")), content)?;
    file.as_file().sync_all().map(|()| file)
}

/// Opens a file that exists only to be locked.
pub fn lock_file(path: &Path) -> io::Result<std::fs::File> {
    use fs_err::os::unix::fs::OpenOptionsExt;
    create_private_dir(path.parent().unwrap_or(Path::new(".")))?;
    Ok(fs_err::OpenOptions::new().append(true).create(true).mode(0o600).open(path)?.into_file())
}

/// Waits for the lock without blocking other tasks. It is held until the file is dropped.
pub async fn lock(path: &Path) -> io::Result<std::fs::File> {
    let file = lock_file(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(std::fs::TryLockError::Error(error)) => return Err(error),
            Err(std::fs::TryLockError::WouldBlock) => {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await
            }
        }
    }
}

/// The files under `dir`, links followed as the agents follow them, in a stable order.
pub fn under(dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(dir).follow_links(true).max_depth(depth).into_iter();
    let entries =
        entries.filter_entry(|entry| entry.file_name() != "node_modules" && entry.file_name() != ".git");
    let entries: Vec<_> = entries.take(MAX_ENTRIES + 1).collect();
    if entries.len() > MAX_ENTRIES {
        let problem = format!("holds more than {MAX_ENTRIES} files, too many to check");
        return Err(invalid(dir.display(), problem, "Move what is not config out of it."));
    }
    let mut files: Vec<_> = entries
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
        .map(|it| it.into_path())
        .collect();
    files.sort();
    Ok(files)
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// The top of the git work tree that holds `dir`.
pub fn git_root(dir: &Path) -> Option<&Path> {
    // An empty folder of that name is none: a sandbox leaves them where it mounted something.
    dir.ancestors().find(|dir| dir.join(".git/HEAD").exists() || dir.join(".git").is_file())
}

/// `dir` and the folders above it in the same repository, nearest first.
pub fn up_to_git_root(dir: &Path) -> impl Iterator<Item = &Path> + Clone {
    let top = git_root(dir).unwrap_or(dir);
    dir.ancestors().take_while(move |dir| dir.starts_with(top))
}
