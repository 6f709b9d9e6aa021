//! The command guard: works out what a shell command would do, and judges that by rules. It runs nothing.

mod arguments;
mod own;
mod paths;
mod programs;
mod rules;
mod shell;
mod syntax;
mod words;

use serde::Serialize;

use self::{
    arguments::Arguments,
    own::Own,
    shell::{Kind, Shell},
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
#[derive(Clone, Debug)]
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
        let for_line = own.iter().find(|own| own.names_line(line));
        let mut strictest = for_line.filter(|own| own.verdict > Verdict::Allow).map(|own| own.finding(line));
        Shell::follow(command, directory, place, &mut |act| {
            let named = own.iter().find(|own| act.kind == Kind::Run && own.names(act.words)).or(for_line);
            let stopped_by = rules::first_match(act, &Arguments::of(act.words), place);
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

#[cfg(test)]
mod tests;
