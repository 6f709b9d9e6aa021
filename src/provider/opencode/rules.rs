//! OpenCode's permission rules, and how to make it ask about every shell command without loosening a deny.
//!
//! The last matching rule wins, so a rule that asks also outranks the denies before it. Our rules are
//! therefore marked, and each request is checked against the rules without them.

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{archive::Generation, tools};
use crate::provider::json::Loose;

/// A tool's name is a pattern, so `bash**` means `bash` and is still told from the user's rules.
pub const MARK: &str = "**";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub tool: String,
    pub pattern: String,
    pub effect: Effect,
}

impl Rule {
    pub fn new(tool: &str, pattern: &str, effect: &str) -> Self {
        let effect = match effect {
            "allow" => Effect::Allow,
            "ask" => Effect::Ask,
            _ => Effect::Deny,
        };
        Self { tool: tool.into(), pattern: pattern.into(), effect }
    }

    /// A list of rules in either generation's words.
    pub fn list(rules: &Value) -> Vec<Self> {
        let read = |rule: &Value| {
            let [tool, pattern, effect] =
                fields(if rule["effect"].is_null() { Generation::First } else { Generation::Second });
            Some(Self::new(rule[tool].as_str()?, rule[pattern].as_str()?, rule[effect].as_str()?))
        };
        rules.items().iter().filter_map(read).collect()
    }

    pub fn to_json(rules: &[Self], generation: Generation) -> Value {
        let [tool, pattern, effect] = fields(generation);
        let name = |effect| ["allow", "ask", "deny"][effect as usize];
        rules
            .iter()
            .map(|rule| json!({ tool: rule.tool, pattern: rule.pattern, effect: name(rule.effect) }))
            .collect()
    }

    pub fn is_ours(&self) -> bool {
        self.tool.ends_with(MARK)
    }
}

fn fields(generation: Generation) -> [&'static str; 3] {
    match generation {
        Generation::First => ["permission", "pattern", "action"],
        Generation::Second => ["action", "resource", "effect"],
    }
}

/// OpenCode's own matching: `git *` also fits `git`, and both slashes are alike.
fn fits(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.replace('\\', "/"), text.replace('\\', "/"));
    std::iter::once(pattern.as_str())
        .chain(pattern.strip_suffix(" *"))
        .any(|form| WildMatch::new(form).matches(&text))
}

/// The rules for the shell tool, in order.
#[derive(Clone, Default)]
pub struct ShellRules(Vec<Rule>);

impl ShellRules {
    pub fn among<'a>(rules: impl IntoIterator<Item = &'a Rule>, generation: Generation) -> Self {
        let shell = tools::native_name(tools::SHELL, generation);
        Self(rules.into_iter().filter(|rule| fits(&rule.tool, shell)).cloned().collect())
    }

    fn without_ours(&self) -> Self {
        Self(self.0.iter().filter(|rule| !rule.is_ours()).cloned().collect())
    }

    /// The strictest effect on any of a command line's simple commands.
    fn effect(&self, commands: &[String]) -> Effect {
        let on = |command: &String| {
            self.0.iter().rfind(|rule| fits(&rule.pattern, command)).map_or(Effect::Ask, |rule| rule.effect)
        };
        commands.iter().map(on).max().unwrap_or(Effect::Ask)
    }

    /// Such rules take the tool away. With it back, a line that has no command, like `> file`, would run.
    pub fn hide_the_tool(&self) -> bool {
        self.0.last().is_some_and(|rule| rule.pattern == "*" && rule.effect == Effect::Deny)
    }

    /// The rules in force from the first that lets a command run unasked.
    pub fn since_first_allow(&self) -> &[Rule] {
        let in_force = &self.0[self.0.iter().rposition(|rule| rule.pattern == "*").unwrap_or(0)..];
        &in_force[in_force.iter().position(|rule| rule.effect == Effect::Allow).unwrap_or(in_force.len())..]
    }
}

/// One of the agent's profiles, hidden ones included.
pub struct Profile {
    pub name: String,
    pub is_subagent: bool,
    pub rules: Vec<Rule>,
}

/// What a workspace has loaded.
pub struct Profiles {
    pub all: Vec<Profile>,
    /// Our plugin is active, which needs no rules.
    pub has_plugin: bool,
}

impl Profiles {
    /// From the server's list of agents, whose generations differ in these two keys.
    pub fn new(agents: &Value, name: &str, rules: &str, has_plugin: bool) -> Self {
        let profile = |agent: &Value| Profile {
            name: agent[name].as_str().unwrap_or_default().into(),
            is_subagent: agent["mode"] != "primary",
            rules: Rule::list(&agent[rules]),
        };
        Self { all: agents.items().iter().map(profile).collect(), has_plugin }
    }
}

/// What one turn does so that the guard sees its commands.
#[derive(Default)]
pub struct Interception {
    /// To be set on the session for this turn.
    pub session_rules: Vec<Rule>,
    /// The subagents that those rules forbid, and the ones whose commands can pass unseen.
    pub forbidden: Vec<String>,
    pub unseen: Vec<String>,
    /// Each profile's rules without ours; `None` where no rule of ours is in force.
    users_rules: Option<Vec<(String, ShellRules)>>,
}

impl Interception {
    /// `own` are the rules that the user has set on the session.
    pub fn plan(
        profiles: &Profiles,
        root: &str,
        own: &[Rule],
        generation: Generation,
        is_managed: bool,
    ) -> Self {
        if profiles.has_plugin {
            return Self::default();
        }
        let marked = |tool, pattern: &str, effect| Rule {
            tool: format!("{}{MARK}", tools::native_name(tool, generation)),
            pattern: pattern.into(),
            effect,
        };
        // A subagent gets all of its parent session's rules on OpenCode 2, and the denies on 1.
        let is_inherited = |rule: &&Rule| generation == Generation::Second || rule.effect == Effect::Deny;
        let rules_of = |profile: &Profile| {
            let own = own.iter().filter(|rule| is_inherited(rule) || profile.name == root);
            ShellRules::among(profile.rules.iter().chain(own), generation)
        };
        let is_unhidden = |rules: &ShellRules| rules.without_ours().hide_the_tool() && !rules.hide_the_tool();
        let root_rules =
            profiles.all.iter().find(|profile| profile.name == root).map(rules_of).unwrap_or_default();
        let session_rules = match is_unhidden(&root_rules) {
            true => vec![marked(tools::SHELL, "*", Effect::Deny)],
            false => (root_rules.since_first_allow().iter())
                .map(|rule| marked(tools::SHELL, &rule.pattern, rule.effect.max(Effect::Ask)))
                .collect(),
        };
        let mut plan = Self { session_rules, ..Self::default() };
        for profile in profiles.all.iter().filter(|profile| profile.is_subagent) {
            let inherited = own.iter().chain(&plan.session_rules).filter(is_inherited);
            let rules = ShellRules::among(profile.rules.iter().chain(inherited), generation);
            let is_unseen = !rules.since_first_allow().is_empty();
            if is_unhidden(&rules) || (is_unseen && is_managed) {
                plan.forbidden.push(profile.name.clone());
            } else if is_unseen {
                plan.unseen.push(profile.name.clone());
            }
        }
        plan.session_rules
            .extend(plan.forbidden.iter().map(|name| marked(tools::SUBAGENT, name, Effect::Deny)));
        plan.users_rules =
            Some(profiles.all.iter().map(|it| (it.name.clone(), rules_of(it).without_ours())).collect());
        plan
    }

    /// What would have become of these commands without us. `None` if no rule of ours had a part in it.
    pub fn users_effect(&self, agent: &str, commands: &[String]) -> Option<Effect> {
        let rules = self.users_rules.as_ref()?.iter().find(|(name, _)| name == agent);
        Some(rules.map_or(Effect::Deny, |(_, rules)| rules.effect(commands)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rules() -> impl Strategy<Value = Vec<Rule>> {
        let rule = ("bash|\\*|edit", "\\*|git \\*|git push \\*|ls", "allow|ask|deny");
        prop::collection::vec(
            rule.prop_map(|(tool, pattern, effect)| Rule::new(&tool, &pattern, &effect)),
            0..6,
        )
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn session_rules_turn_allows_into_asks_and_change_nothing_else(rules in rules()) {
            let all = vec![Profile { name: "build".into(), is_subagent: false, rules: rules.clone() }];
            let plan = Interception::plan(&Profiles { all, has_plugin: false }, "build", &[], Generation::First, false);
            let before = ShellRules::among(&rules, Generation::First);
            let after = ShellRules::among(rules.iter().chain(&plan.session_rules), Generation::First);
            prop_assert_eq!(after.hide_the_tool(), before.hide_the_tool());
            for command in ["git", "git push x", "git status", "ls", "make"].map(|command| [command.to_owned()]) {
                prop_assert_eq!(after.effect(&command), before.effect(&command).max(Effect::Ask));
                prop_assert_eq!(plan.users_effect("build", &command), Some(before.effect(&command)));
            }
        }
    }
}
