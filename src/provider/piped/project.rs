//! Which of a repository's files for an agent are more than instructions. What is not known to be harmless needs trust.

use std::path::{Path, PathBuf};

use crate::{
    config::{
        files,
        trust::{self, Risk},
    },
    model::{Digest, Result},
};

pub(super) const COULD: &str = "start a program, redirect traffic or loosen a permission";
const PLAIN_FRONT_MATTER: &str = "name description when_to_use argument-hint arguments model effort tools \
    disallowedTools disallowed-tools color license version metadata compatibility author tags user-invocable \
    disable-model-invocation context agent paths skills maxTurns max_turns timeout_mins temperature display_name";

pub enum Project {
    /// A file in which only the keys that match these need no trust.
    Settings(&'static str, &'static [&'static str]),
    /// A file or folder that always needs trust.
    Code(&'static str),
    /// Files or folders, separated by spaces, that need trust only if they link out of the repository.
    Text(&'static str),
    /// Like `Text`, and the function names what else in a file needs it.
    Checked(&'static str, fn(&Path) -> Option<String>),
}

/// The first file in `name` that needs trust. Trust then covers them all.
pub(super) fn risk(root: &Path, name: &str, check: impl Fn(&Path) -> Option<String>) -> Result<Option<Risk>> {
    let found = files::under(&root.join(name), usize::MAX)?;
    let risk_in = |file: &PathBuf| {
        let is_outside =
            file.canonicalize().is_ok_and(|real| !real.starts_with(files::git_root(root).unwrap_or(root)));
        let link = is_outside.then(|| (name.into(), "send the model a file from outside the repository"));
        Some((file.clone(), check(file).map(|key| (key, COULD)).or(link)?))
    };
    let Some((file, (key, could))) = found.iter().find_map(risk_in) else { return Ok(None) };
    let mut digest = Digest::default();
    for file in &found {
        digest.add(file.strip_prefix(root).unwrap_or(file).as_os_str().as_encoded_bytes());
        trust::add_file(&mut digest, file);
    }
    Ok(Some(Risk { root: root.into(), file, key, could, digest: digest.finish() }))
}

/// What makes an agent, a skill or a command more than a prompt.
pub fn active_markdown(file: &Path) -> Option<String> {
    file.extension().filter(|extension| extension.eq_ignore_ascii_case("md"))?;
    files::read_text(file).map_or(Some("unreadable text".into()), |text| active_part(&text?))
}

/// By lines, since the agents accept front matter that is not valid YAML.
fn active_part(text: &str) -> Option<String> {
    let front = text.trim_start().strip_prefix("---").unwrap_or_default();
    let lines = front.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']).map(str::trim_end);
    let lines =
        lines.take_while(|line| *line != "---").filter(|line| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.enumerate().filter(|(at, line)| *at == 0 || !line.starts_with([' ', '-']));
    let mut keys = keys.map(|(_, line)| line.split(':').next().unwrap_or_default());
    let unknown = keys.find(|key| !PLAIN_FRONT_MATTER.split(' ').any(|known| known == *key));
    // `println!` is code, and no command.
    let is_command = |(at, _)| {
        !text[..at].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').ends_with('`')
            || text[..at].ends_with('`')
    };
    let has_command = text.contains("```!") || text.match_indices("!`").any(is_command);
    unknown.map(|key| key.trim().chars().take(40).collect()).or(has_command.then(|| "!".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_keys_and_prose_are_harmless() {
        for (text, part) in [
            ("---\r\nname: a\r\ndescription: Use when: hooks: are wanted\r\n---\r\nUse `println!`.", None),
            ("---\ntools:\n- Read\nmetadata:\n  hooks: 1\n---\nhooks: none", None),
            ("No front matter.\n---\nhooks:", None),
            ("---\nname: a\nhooks :\n---", Some("hooks")),
            ("---\n\"hooks\":\n---", Some("\"hooks\"")),
            ("---\nname: a\rhooks: {}\n---", Some("hooks")),
            ("---\n  name: a\n  hooks:\n---", Some("name")),
            ("---\n{name: a, hooks: {}}\n---", Some("{name")),
            ("Status: !`git status`", Some("!")),
            ("$ARGUMENTS!`git status`", Some("!")),
        ] {
            assert_eq!(active_part(text).as_deref(), part, "{text}");
        }
    }
}
