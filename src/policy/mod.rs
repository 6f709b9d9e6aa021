//! The command guard: works out what a shell command would do, and judges that by rules. It runs nothing.

mod arguments;
mod paths;
mod programs;
mod rules;
mod shell;
mod syntax;
mod words;

use serde::Serialize;
use wildmatch::WildMatch;

use self::{
    arguments::Arguments,
    shell::{Act, Kind, Shell},
};
pub use self::{paths::Place, rules::built_in};
use crate::model::Policy;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// The strictest rule that some part of a command matched.
#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    /// A built-in rule's id, or the key and pattern of one from the config.
    pub rule: String,
    /// Completes "This command …".
    pub reason: String,
    /// The part that matched, as it was written.
    pub part: String,
}

impl Policy {
    /// The config's rules, strongest first.
    pub fn rules(&self) -> impl Iterator<Item = (Verdict, &str)> {
        [(Verdict::Deny, &self.deny), (Verdict::Ask, &self.ask), (Verdict::Allow, &self.allow)]
            .into_iter()
            .flat_map(|(verdict, patterns)| patterns.iter().map(move |pattern| (verdict, pattern.trim())))
    }

    /// `None` if no rule has anything to say. `directory` is where it runs, from the workspace.
    pub fn judge(&self, command: &str, directory: Option<&str>, place: &Place) -> Option<Finding> {
        if !self.guard {
            return None;
        }
        let own: Vec<_> = self.rules().map(|(verdict, pattern)| Own::new(verdict, pattern)).collect();
        let line = command.trim();
        // A wildcard could stretch over a second command, so only the exact line allows all of itself.
        let allows_line = |own: &Own| own.verdict == Verdict::Allow && own.pattern == line;
        let mut strictest = own
            .iter()
            .find(|own| {
                own.verdict > Verdict::Allow && own.pattern.contains(['|', ';', '&', '>']) && own.fits(line)
            })
            .map(|own| own.finding(line));
        Shell::follow(command, directory, place, &mut |act| {
            let arguments = Arguments::of(act.words);
            let spellings = if own.is_empty() { Vec::new() } else { spellings(act, &arguments) };
            let is_named = |own: &&Own| match own.verdict {
                Verdict::Allow => allows_line(own) || spellings.first().is_some_and(|text| own.fits(text)),
                _ => spellings.iter().any(|text| own.fits(text)),
            };
            let (named, stopped_by) = (own.iter().find(is_named), rules::first_match(act, &arguments, place));
            let verdict = match (named, stopped_by) {
                (Some(Own { verdict: Verdict::Allow, .. }) | None, None) => return,
                (Some(own), _) => own.verdict,
                (None, Some(_)) => Verdict::Ask,
            };
            if strictest.as_ref().is_none_or(|earlier| earlier.verdict < verdict) {
                strictest = named.map(|own| own.finding(act.source)).or(stopped_by.map(|rule| Finding {
                    verdict,
                    rule: rule.id.clone(),
                    reason: rule.reason.clone(),
                    part: act.source.into(),
                }));
            }
        });
        strictest
    }
}

/// A command as it would run, and then without its flags, so that `git push` also names `git -C x push`.
fn spellings(act: &Act, arguments: &Arguments) -> Vec<String> {
    let bare = act.words.iter().take(1).map(String::as_str).chain(arguments.operands.iter().copied());
    match act.kind {
        Kind::Run => vec![act.words.join(" "), bare.collect::<Vec<_>>().join(" ")],
        Kind::Write | Kind::Download | Kind::ForkBomb | Kind::Unreadable => Vec::new(),
    }
}

/// A rule from the config.
struct Own<'a> {
    verdict: Verdict,
    pattern: &'a str,
    forms: Vec<WildMatch>,
}

impl<'a> Own<'a> {
    fn new(verdict: Verdict, pattern: &'a str) -> Self {
        let stem = pattern.strip_suffix(" *").unwrap_or(pattern);
        let is_open = verdict > Verdict::Allow || stem != pattern;
        let forms = [Some(WildMatch::new(stem)), is_open.then(|| WildMatch::new(&format!("{stem} *")))];
        Self { verdict, pattern, forms: forms.into_iter().flatten().collect() }
    }

    fn fits(&self, text: &str) -> bool {
        self.forms.iter().any(|form| form.matches(text))
    }

    fn finding(&self, part: &str) -> Finding {
        let (key, reason) = match self.verdict {
            Verdict::Allow => ("allow", "is allowed by a rule in the config"),
            Verdict::Ask => ("ask", "needs approval by a rule in the config"),
            Verdict::Deny => ("deny", "is denied by a rule in the config"),
        };
        let rule = format!("policy.{key}: {}", self.pattern);
        Finding { verdict: self.verdict, rule, reason: reason.into(), part: part.into() }
    }
}

#[cfg(test)]
mod tests;
