//! Shows a run on a sample repository: the real binary and the real OpenCode, with a scripted model.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::{process::ExitCode, time::Duration};

use serde_json::json;
use support::{Agent, Step, World, model::call, world::write};

const PROMPT: &str = "The test fails. Find out why and fix it.";
const ANSWER: &str = "## Fixed

The greeting in `greet.sh` was **misspelt**, so the test saw the wrong text:

```diff
-echo \"Helo, $1!\"
+echo \"Hello, $1!\"
```

- `sh test.sh` now passes.
- No other file needed a change.";

fn main() -> ExitCode {
    let agent = if std::env::args().any(|argument| argument == "2") { Agent::V2 } else { Agent::V1 };
    let mut world = World::new(agent);
    write(world.workspace.join("greet.sh"), include_str!("sample/greet.sh"));
    write(world.workspace.join("test.sh"), include_str!("sample/test.sh"));
    world.commit(&world.workspace);
    for name in ["TERM", "NO_COLOR"] {
        std::env::var(name).iter().for_each(|value| world.set(name, value));
    }
    let typed = |text| Step::default().type_out(text, 4, Duration::from_millis(25));
    let script = world.model.script([
        typed("I'll run the test first, to see how it fails.").shell("sh test.sh"),
        call("read", json!({ "path": "greet.sh" })),
        call("edit", json!({ "path": "greet.sh", "oldString": "Helo", "newString": "Hello" })),
        Step::default().shell("sh test.sh"),
        typed(ANSWER),
    ]);
    println!("This is the real agentproxy and the real OpenCode {}, in a temporary home.", agent.version);
    println!("The model is scripted and runs on this machine: no key, no model service.");
    let show = |label: &str, command: &mut std::process::Command| {
        println!("\n$ {label}");
        command.status().is_ok_and(|status| status.success())
    };
    let worked = show(
        &format!("agentproxy run \"{PROMPT}\""),
        &mut world.command(&["run", &format!("{PROMPT}\n{script}")]),
    ) && show("git diff", &mut world.program("git", &["--no-pager", "diff"]))
        && show("agentproxy sessions list", &mut world.command(&["sessions", "list"]));
    if worked { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
