//! Tells a command's flags from its operands.

use std::{collections::HashMap, sync::LazyLock};

use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runs {
    Command,
    Script,
    Shell,
    Other,
}

/// An entry of `programs.yaml`, which explains the fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    names: Vec<String>,
    valued: Vec<String>,
    pub runs: Option<Runs>,
    skip: usize,
    pub code: Vec<String>,
    pub chdir: Vec<String>,
    pub inert: Vec<String>,
}

static PROGRAMS: LazyLock<HashMap<String, Program>> = LazyLock::new(|| {
    let listed: Vec<Program> = serde_saphyr::from_str(include_str!("../../assets/guard/programs.yaml"))
        .expect("the tests read this built-in file");
    listed
        .iter()
        .flat_map(|program| program.names.iter().map(|name| (name.clone(), program.clone())))
        .collect()
});
static UNLISTED: LazyLock<Program> = LazyLock::new(Program::default);

pub struct Arguments<'a> {
    pub program: &'static Program,
    /// One for each letter of `-rf`. `--` counts as one if operands follow it.
    flags: Vec<(String, Option<&'a str>)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// For a program that runs something else, the operands are all that belongs to that.
    pub fn of(words: &'a [String]) -> Self {
        let named = |length| Some((length, PROGRAMS.get(&words.get(..length)?.join(" "))?));
        let is_short = |length: &usize| words.iter().take(*length).all(|word| word.len() < 16);
        let (length, program) = (1..=3).rev().filter(is_short).find_map(named).unwrap_or((1, &UNLISTED));
        let takes_value = |flag: &String| {
            [&program.valued, &program.code, &program.chdir].iter().any(|it| it.contains(flag))
        };
        let (mut flags, mut operands, mut skip) = (Vec::new(), Vec::new(), program.skip);
        let mut rest = words.iter().skip(length).map(String::as_str).peekable();
        while let Some(word) = rest.next() {
            if word == "--" {
                flags.extend(rest.peek().map(|_| (word.into(), None)));
                operands.extend(rest.by_ref().skip(skip));
            } else if word.starts_with("--") {
                let (flag, value) =
                    word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
                let flag = flag.to_owned();
                let value = value.or_else(|| rest.next_if(|_| takes_value(&flag)));
                flags.push((flag, value));
            } else if let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                for (at, letter) in letters.char_indices() {
                    let (flag, attached) = (format!("-{letter}"), &letters[at + letter.len_utf8()..]);
                    if takes_value(&flag) {
                        flags
                            .push((flag, Some(attached).filter(|it| !it.is_empty()).or_else(|| rest.next())));
                        break;
                    }
                    flags.push((flag, None));
                }
            } else if program.runs.is_none() {
                operands.push(word);
            } else if skip > 0 {
                skip -= usize::from(word != "-");
            } else {
                operands.push(word);
                operands.extend(rest.by_ref());
            }
        }
        Self { program, flags, operands }
    }

    /// A long flag may be shortened, as in `--rec`.
    pub fn has(&self, wanted: &[impl AsRef<str>]) -> bool {
        let is = |given: &str, flag: &str| given == flag || (given.len() > 4 && flag.starts_with(given));
        self.flags.iter().any(|(given, _)| wanted.iter().any(|flag| is(given, flag.as_ref())))
    }

    pub fn value(&self, wanted: &[impl AsRef<str>]) -> Option<&'a str> {
        self.flags.iter().rev().find(|(given, _)| wanted.iter().any(|flag| flag.as_ref() == given))?.1
    }
}
