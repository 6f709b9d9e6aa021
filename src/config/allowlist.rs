//! The variables that any agent gets. Each provider adds its own.

use wildmatch::WildMatch;

use super::Variables;
use crate::text::secrets;

const COMMON: &str = include_str!("../../assets/common-variables.txt");
pub const MODEL_KEYS: &str = include_str!("../../assets/model-variables.txt");
const TERMINAL: &str = include_str!("../../assets/terminal-variables.txt");

/// The words of a list in `assets/`, without its comments.
pub fn listed(asset: &str) -> impl Iterator<Item = &str> {
    asset.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// The common variables, and those that `wanted` names or matches.
pub fn select<'a>(vars: &Variables, wanted: impl IntoIterator<Item = &'a str>) -> Variables {
    let (common, wanted) = (Names::new(listed(COMMON)), Names::new(wanted));
    // A toolchain's prefix also covers its publishing token, such as CARGO_REGISTRY_TOKEN.
    let allowed =
        |name: &str| wanted.contains(name) || (common.contains(name) && !secrets::is_secret_name(name));
    vars.iter().filter(|(name, _)| allowed(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The common variables, and those that a program on the user's terminal needs.
pub fn for_terminal(vars: &Variables) -> Variables {
    select(vars, listed(TERMINAL))
}

struct Names<'a> {
    exact: Vec<&'a str>,
    patterns: Vec<WildMatch>,
}

impl<'a> Names<'a> {
    fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        let (patterns, exact): (Vec<_>, _) = names.into_iter().partition(|name| name.contains(['*', '?']));
        Self { exact, patterns: patterns.into_iter().map(WildMatch::new).collect() }
    }

    fn contains(&self, name: &str) -> bool {
        self.exact.contains(&name) || self.patterns.iter().any(|pattern| pattern.matches(name))
    }
}
