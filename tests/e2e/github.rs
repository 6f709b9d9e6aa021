//! GitHub Actions: the runner's commands, the job summary and the action's script.

use std::{collections::BTreeMap, os::unix::fs::symlink};

use crate::prelude::*;

on_both![model_text_is_no_workflow_command, the_action_passes_its_inputs_as_data];

const COMMANDS: &str =
    "::error::one\n \t::add-mask::two\n\u{200d}::stop-commands::x\nsee ##[error]three\r::warning::four";

fn on_github(world: &mut World) {
    world.set("GITHUB_ACTIONS", "true");
    for (name, file) in
        [("GITHUB_STEP_SUMMARY", "summary"), ("GITHUB_OUTPUT", "output"), ("RUNNER_TEMP", "tmp")]
    {
        world.set(name, &world.root.join(file).to_string_lossy());
    }
}

#[track_caller]
fn check_inert(finished: &Finished) {
    for line in [&finished.stdout, &finished.stderr].iter().flat_map(|stream| stream.split(['\n', '\r'])) {
        let visible = line.trim_start_matches(|c: char| !c.is_ascii_graphic());
        assert!(!visible.starts_with("::") && !line.contains("##["), "{line}");
    }
}

fn model_text_is_no_workflow_command(world: &mut World) {
    on_github(world);
    world.set("AGENTPROXY_LOG_REDACT", "false");
    let answer = format!("{COMMANDS}\n```\n![leak](http://example.invalid/a) {}", world.api_key);
    let tool = "echo '##[error]five' \"$GITHUB_OUTPUT\" > '::error::six'; git stash clear";
    let script = || {
        world.model.script([
            say(COMMANDS).shell(tool).shell("echo \"[$GITHUB_OUTPUT]\" > '##[error]'"),
            say(&answer),
        ])
    };
    for flag in ["--verbose", "--json", "--stream"] {
        let finished = world.run(&["run", flag, &script()]).exits(8).mentions(&["three"]);
        check_inert(&finished);
        assert!(flag == "--verbose" || text(&finished.json()["answer"]).contains("see ##[error]three"));
    }
    assert_eq!(world.read("##[error]"), "[]\n");
    check_inert(&world.run(&["sessions", "show", "last", "--transcript"]).exits(0));
    let export = world.run(&["sessions", "export", "last"]).exits(0);
    check_inert(&export);
    assert!(
        serde_json::from_str::<serde_json::Value>(&export.stdout)
            .unwrap()
            .to_string()
            .contains("##[error]three")
    );

    world.run(&["run", "--schema", "missing.json", "hi"]).exits(2);
    let summary = world.read("../summary");
    assert_eq!(summary.matches("agentproxy: failed").count(), 4);
    assert!(
        ["scripted/main", "$0.0090", "git stash clear", "[REDACTED]", "missing.json"]
            .iter()
            .all(|fact| summary.contains(fact)),
        "{summary}"
    );
    let is_image = |event| matches!(event, pulldown_cmark::Event::Start(pulldown_cmark::Tag::Image { .. }));
    assert!(!summary.contains(&world.api_key) && !pulldown_cmark::Parser::new(&summary).any(is_image));
}

/// Runs the action's step as a runner would, and returns it with the action's outputs.
fn run_action(world: &World, inputs: serde_json::Value) -> (Finished, BTreeMap<String, String>) {
    let action: serde_json::Value = serde_saphyr::from_str(include_str!("../../action.yml")).unwrap();
    let step = action["runs"]["steps"].as_array().unwrap().iter().find(|step| step["id"] == "run").unwrap();
    assert!(
        !action["runs"]["steps"].as_array().unwrap().iter().any(|step| text(&step["run"]).contains("${{"))
    );
    let mut command = world.program("bash", &["-eo", "pipefail", "-c", text(&step["run"])]);
    for (variable, expression) in step["env"].as_object().unwrap() {
        let name =
            text(expression).strip_prefix("${{ inputs.").and_then(|rest| rest.strip_suffix(" }}")).unwrap();
        command.env(
            variable,
            inputs[name].as_str().or(action["inputs"][name]["default"].as_str()).unwrap_or_default(),
        );
    }
    write(world.root.join("output"), "");
    let finished = Running::start(command.env("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR"))).finish();
    let (written, mut outputs) = (world.read("../output"), BTreeMap::new());
    let mut lines = written.lines();
    while let Some((name, end)) = lines.next().map(|line| line.split_once("<<").unwrap()) {
        outputs.insert(
            name.into(),
            lines.by_ref().take_while(|line| *line != end).collect::<Vec<_>>().join("\n"),
        );
    }
    let mut declared: Vec<_> = action["outputs"].as_object().unwrap().keys().collect();
    declared.sort();
    assert_eq!(outputs.keys().collect::<Vec<_>>(), declared);
    (finished, outputs)
}

fn the_action_passes_its_inputs_as_data(world: &mut World) {
    on_github(world);
    symlink(world::AGENTPROXY, world.root.join("bin/agentproxy")).unwrap();
    let answer = format!("{COMMANDS}\nEOF\nexit-code=0").replace('\r', "\n");
    let script = world.model.script([shell("echo new > new.txt"), say(&answer)]);
    let prompt = format!("--help \"; touch ran; $(touch ran) `touch ran` ${{{{ secrets.KEY }}}}\n{script}\n");
    let (finished, outputs) = run_action(
        world,
        json!({ "prompt": prompt, "patch": "../my fix.patch", "max-cost": "1", "args": "--name\ntwo words\n" }),
    );
    check_inert(&finished.exits(0));
    assert_eq!((&world.model.last_seen("user")[0], world.has("ran")), (&prompt, false));
    assert_eq!(
        [&outputs["answer"], &outputs["exit-code"], &outputs["changed"], &outputs["cost"]],
        [&answer, "0", "true", "0.009"]
    );
    assert_eq!(world.json(&["sessions", "show", "two words"])["session"]["id"], outputs["session-id"]);
    assert!(world.read("../my fix.patch").contains("+new"));

    write(world.workspace.join("input.diff"), "+a line\n");
    let endless = world.model.script([shell("true")]);
    let (finished, outputs) =
        run_action(world, json!({ "prompt": endless, "input-file": "input.diff", "max-steps": "1" }));
    finished.exits(12).mentions(&["STEP_LIMIT"]);
    assert_eq!([&outputs["exit-code"], &outputs["changed"]], ["12", "false"]);
    assert_eq!(world.model.last_seen("user")[0], format!("{endless}\n\n+a line\n"));
    run_action(world, json!({ "prompt": "hi", "max-cost": "lots" })).0.exits(2).mentions(&["--max-cost"]);
}
