//! The real binary against the real agents. Only the model is scripted.

#![cfg(test)]

/// Runs each listed function as a test on both OpenCode generations.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        on_both!(@ v1, V1, $($test)*);
        on_both!(@ v2, V2, $($test)*);
    };
    (@ $module:ident, $agent:ident, $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(&mut crate::support::World::new(crate::support::Agent::$agent));
            })*
        }
    };
}

#[path = "../support/mod.rs"]
pub mod support;

mod approvals;
mod attached;
mod changes;
mod config;
mod conformance;
mod detached;
mod doctor;
mod github;
mod guard;
mod handoff;
mod history;
mod host;
mod index;
mod input;
mod install;
mod limits;
mod model_faults;
mod other_agents;
mod protocol;
mod remote;
mod requests;
mod results;
mod runtimes;
mod schema;
mod secrets;
mod sessions;
mod sharing;
mod stopping;
mod terminal;
mod transfer;
mod trust;
mod tui;

/// What nearly every test file needs.
mod prelude {
    pub use serde_json::json;

    pub use crate::support::{
        dialect::propose,
        model::*,
        process::Signal,
        terminal::Terminal,
        world::{BASE_URL, random_text, write},
        *,
    };

    /// A command that says when it has started, and ends by itself should a test fail to end it.
    pub const LONG_COMMAND: &str = "echo $$ > tool.pid; exec sleep 300";

    pub fn text(value: &serde_json::Value) -> &str {
        value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
    }

    /// One field of each object in a list.
    pub fn each(list: &serde_json::Value, field: &str) -> serde_json::Value {
        list.as_array()
            .unwrap_or_else(|| panic!("not a list: {list}"))
            .iter()
            .map(|item| item[field].clone())
            .collect()
    }

    pub fn pid(value: &serde_json::Value) -> u32 {
        value.as_u64().unwrap_or_else(|| panic!("not a process id: {value}")) as u32
    }
}
