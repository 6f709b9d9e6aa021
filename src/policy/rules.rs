//! The built-in rules, which `assets/guard/rules.yaml` lists and explains.

use std::sync::{LazyLock, OnceLock};

use regex_automata::meta::Regex;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    Place,
    arguments::Arguments,
    paths::PathKind,
    shell::{Act, Kind},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    pub reason: String,
    when: Vec<Condition>,
    pub stops: Vec<String>,
    pub passes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Condition {
    act: Kind,
    run: Vec<Patterns>,
    with: Vec<String>,
    without: Vec<String>,
    operand: Vec<Patterns>,
    path: Vec<PathKind>,
    text: Option<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// One pattern for each word.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Patterns(Vec<WildMatch>);

impl From<String> for Patterns {
    fn from(words: String) -> Self {
        Self(words.split(' ').map(WildMatch::new).collect())
    }
}

pub fn built_in() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
        serde_saphyr::from_str(include_str!("../../assets/guard/rules.yaml"))
            .expect("the tests read this built-in file")
    });
    &RULES
}

pub fn first_match(act: &Act, arguments: &Arguments, place: &Place) -> Option<&'static Rule> {
    built_in().iter().find(|rule| rule.when.iter().any(|condition| condition.holds(act, arguments, place)))
}

impl Condition {
    fn holds(&self, act: &Act, arguments: &Arguments, place: &Place) -> bool {
        let Some(operands) = self.later_operands(act, arguments) else { return false };
        let any_operand = |fits: &dyn Fn(&str) -> bool| operands.iter().any(|operand| fits(operand));
        !(operands.is_empty() && arguments.has(&["--help", "--version"]))
            && (self.with.is_empty() || arguments.has(&self.with))
            && !arguments.has(&self.without)
            && (self.operand.is_empty()
                || any_operand(&|word| self.operand.iter().any(|it| it.0[0].matches(word))))
            && (self.path.is_empty()
                || any_operand(&|word| self.path.iter().any(|kind| place.is(*kind, word, act.cwd))))
            && self.text.as_ref().is_none_or(|pattern| {
                let compile = || Regex::new(pattern).expect("the tests compile each built-in pattern");
                self.compiled.get_or_init(compile).is_match(&format!(
                    "{}\n{}",
                    act.words.join(" "),
                    act.input
                ))
            })
    }

    /// The operands after those that `run` names, if this condition is about such an act.
    fn later_operands<'a>(&self, act: &Act, arguments: &'a Arguments) -> Option<&'a [&'a str]> {
        if act.kind != self.act {
            return None;
        }
        let after = |Patterns(patterns): &Patterns| {
            let (program, wanted) = patterns.split_first()?;
            let (first, later) = arguments.operands.split_at_checked(wanted.len())?;
            let fits = program.matches(act.words.first()?)
                && wanted.iter().zip(first).all(|(it, word)| it.matches(word));
            fits.then_some(later)
        };
        if self.run.is_empty() { Some(&arguments.operands) } else { self.run.iter().find_map(after) }
    }
}
