//! What not every agent can do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Code, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Capability {
    Run,
    Resume,
    Chat,
    Attachments,
    Agents,
    Cost,
    Guard,
    Reasons,
    Questions,
    Plans,
    History,
    Delete,
    Diff,
    Fork,
    Import,
    Warm,
    Attach,
    /// It depends on the running version.
    Share,
}

impl Capability {
    /// What it is, and what to do where it is missing.
    fn about(self) -> (&'static str, &'static str) {
        const LEAVE: &str = "Leave it out.";
        const OTHER: &str = "Choose another agent with --provider.";
        match self {
            Self::Run => ("`run`", OTHER),
            Self::Resume => ("`sessions resume`", "Start a new run."),
            Self::Chat => ("`chat`", "Start it with `agentproxy provider exec`."),
            Self::Attachments => ("`--file`", LEAVE),
            Self::Agents => ("`--agent`", LEAVE),
            Self::Cost => (
                "costs and cost limits",
                "Use --max-steps or --timeout in place of --max-cost, `turn.maxCost` and AGENTPROXY_MAX_COST.",
            ),
            Self::Guard => ("showing the guard every command before it runs", OTHER),
            Self::Reasons => ("telling the model why a request was denied", LEAVE),
            Self::Questions => ("questions", OTHER),
            Self::Plans => ("plan approval", OTHER),
            Self::History => ("reading its history, for `sessions export`, `share` and `sync`", OTHER),
            Self::Delete => (
                "`sessions delete`",
                "Delete it in the agent, or add --force to drop it from the index only.",
            ),
            Self::Diff => ("`sessions diff`", "Give the run --patch, or see its edits in `sessions export`."),
            Self::Fork => {
                ("`sessions fork`", "Fork it in `agentproxy chat`, then run `agentproxy sessions sync`.")
            }
            Self::Import => ("`sessions import`", OTHER),
            Self::Warm => ("keeping a runtime between turns", "Just run: each turn starts its own."),
            Self::Attach => ("attaching to a server", "Use the managed mode."),
            Self::Share => {
                ("a sharing service of its own", "Share a redacted copy with `--to file` or `--to gist`.")
            }
        }
    }

    pub fn lacking_in(self, agent: &str) -> Error {
        let (what, next) = self.about();
        Error::new(Code::Unsupported, format!("{agent} does not support {what}."), next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::{BUILT_IN, of};

    #[test]
    fn the_manual_has_the_table_of_capabilities() {
        let providers: Vec<_> = BUILT_IN.iter().copied().chain([of("Other ACP")]).collect();
        let mut all: Vec<Capability> = providers.iter().flat_map(|it| it.capabilities()).copied().collect();
        all.sort_by_key(|capability| *capability as u8);
        all.dedup();
        let row = |cells: Vec<&str>| format!("| {} |\n", cells.join(" | "));
        let mut table = row(["Capability", "What it is"]
            .into_iter()
            .chain(providers.iter().map(|it| it.name()))
            .collect());
        table += &format!("{}|\n", "|---".repeat(providers.len() + 2));
        for capability in all {
            let name = format!("`{}`", serde_json::json!(capability).as_str().unwrap());
            let marks = providers.iter().map(|it| if it.can(capability) { "yes" } else { "no" });
            table += &row([&name, capability.about().0].into_iter().chain(marks).collect());
        }
        assert!(
            include_str!("../../docs/providers.md").contains(&table),
            "docs/providers.md needs:\n{table}"
        );
    }
}
