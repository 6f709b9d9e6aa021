//! One contract: each of these tests is written once, and runs on every agent.

/// Runs each listed function as a test on all six runtimes. What only the agent asks about is allowed.
macro_rules! on_all {
    ($($test:ident),* $(,)?) => {
        on_all!(@ v1, V1, $($test)*);
        on_all!(@ v2, V2, $($test)*);
        on_all!(@ claude, CLAUDE, $($test)*);
        on_all!(@ codex, CODEX, $($test)*);
        on_all!(@ gemini, GEMINI, $($test)*);
        on_all!(@ pi, PI, $($test)*);
    };
    (@ $module:ident, $agent:ident, $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                let mut world = crate::support::World::new(crate::support::Agent::$agent);
                world.set("AGENTPROXY_ON_ASK", "allow");
                super::$test(&mut world);
            })*
        }
    };
}

mod faults;
mod limits;
mod requests;
mod results;
mod sessions;
pub mod stopping;
