//! What a turn that works reports.

use std::{fs, io::BufRead, process::Stdio};

use crate::prelude::*;

on_both![
    the_result_names_model_usage_and_files,
    edits_are_listed_without_git_too,
    the_stream_has_each_event_once,
    model_and_agent_can_be_chosen,
    files_land_in_an_oddly_named_workspace,
    a_closed_pipe_stops_a_stream,
];

fn edits() -> [Step; 2] {
    [
        call("write", json!({ "path": "src/new.txt", "content": "a\nb\n" })),
        call("edit", json!({ "path": "notes.txt", "oldString": "one", "newString": "two" })),
    ]
}

fn the_result_names_model_usage_and_files(world: &mut World) {
    write(world.workspace.join("old.txt"), "old\n");
    write(world.workspace.join("mine.txt"), "the user's own edit\n");
    let prompt = world.model.script(edits().into_iter().chain([shell("rm old.txt"), say("Edited.")]));
    let result = world.completes(world.run(&["run", "--json", &prompt]));
    assert_eq!(
        (&result["answer"], &result["model"], &result["providerId"]),
        (&json!("Edited."), &json!("scripted/main"), &json!("opencode"))
    );
    let usage = &result["usage"];
    assert_eq!(
        (&usage["inputTokens"], &usage["outputTokens"], &usage["costUsd"]),
        (&json!(4000), &json!(400), &json!(0.018))
    );
    let expected = json!([
        { "path": "notes.txt", "change": "modified", "additions": 1, "deletions": 1 },
        { "path": "old.txt", "change": "deleted", "additions": 0, "deletions": 1 },
        { "path": "src/new.txt", "change": "added", "additions": 2, "deletions": 0 },
    ]);
    assert_eq!((&result["files"], &result["denials"]), (&expected, &json!([])));
    assert!(text(&result["providerSessionId"]).starts_with("ses_"));

    let prompt = world.model.script([shell("echo x > here.txt"), say("Done.")]);
    let below = world.run_in(&world.workspace.join("src"), &["run", "--json", &prompt]).exits(0).json();
    assert_eq!(
        below["files"],
        json!([{ "path": "here.txt", "change": "added", "additions": 1, "deletions": 0 }])
    );
}

fn edits_are_listed_without_git_too(world: &mut World) {
    fs::remove_dir_all(world.workspace.join(".git")).unwrap();
    let prompt = world.model.script(edits().into_iter().chain([say("Edited.")]));
    let expected = json!([
        { "path": "notes.txt", "change": "modified", "additions": 1, "deletions": 1 },
        { "path": "src/new.txt", "change": "added", "additions": 2, "deletions": 0 },
    ]);
    assert_eq!(world.json(&["run", &prompt])["files"], expected);
    world.create_repository(&world.workspace);
    let prompt = world.model.script([shell("echo x > shell.txt"), say("Done.")]);
    assert_eq!(world.json(&["run", &prompt])["files"][0]["path"], "shell.txt");
}

fn the_stream_has_each_event_once(world: &mut World) {
    let prompt =
        world.model.script([Step::default().think("Hmm.").say("First.").shell("exit 3"), say("Second.")]);
    let run = world.run(&["run", "--stream", &prompt]);
    let mut kinds: Vec<_> = run.events().iter().map(|event| text(&event["type"]).to_owned()).collect();
    kinds.dedup_by(|a, b| a == b && (a == "text" || a == "reasoning"));
    let expected = "turn.started model reasoning text text.end tool.started tool.finished usage text text.end usage result";
    assert_eq!(kinds.join(" "), expected);
    assert_eq!(run.streamed_text(), "First.Second.");
    assert_eq!(run.of_type("tool.finished")[0]["error"], "exit 3");
    assert_eq!(world.completes(run)["answer"], "Second.");
}

fn model_and_agent_can_be_chosen(world: &mut World) {
    world.configure_agent(
        json!({ "agent": { "pirate": { "prompt": "Speak as a pirate.", "model": "scripted/other" } } }),
    );
    assert_eq!(world.json(&["run", "--agent", "pirate", "hi"])["model"], "scripted/other");
    assert!(world.model.last_seen("system").concat().contains("Speak as a pirate."));
    assert_eq!(world.model.last_request()["model"], "other");
    assert_eq!(
        world.json(&["run", "--agent", "pirate", "--model", "scripted/main", "hi"])["model"],
        "scripted/main"
    );
    assert_eq!(world.model.last_request()["model"], "main");
}

fn files_land_in_an_oddly_named_workspace(world: &mut World) {
    let elsewhere = world.workspace.clone();
    world.set("PWD", elsewhere.to_str().unwrap());
    for name in ["项目 100%", "a%20b"] {
        let workspace = world.root.join(name);
        world.create_repository(&workspace);
        let prompt = world.model.script([shell("echo x > 新.txt"), say("Done.")]);
        let run = world.run_in(&workspace, &["run", "--json", &prompt]);
        if (world.agent, name) == (Agent::V1, "a%20b") {
            world.fails(run.mentions(&["Rename"]), 6, "UNSUPPORTED");
            continue;
        }
        let result = run.exits(0).json();
        assert_eq!(result["files"][0]["path"], "新.txt");
        assert!(workspace.join("新.txt").exists() && !elsewhere.join("新.txt").exists());
    }
}

fn a_closed_pipe_stops_a_stream(world: &mut World) {
    let gate = Gate::default();
    let prompt = world.model.script([wait(&gate).shell(LONG_COMMAND)]);
    let mut run = world
        .command(&["run", "--stream", &prompt])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    std::io::BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    gate.open();
    let output = run.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), vec![]));
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["status"], "aborted");
}

#[test]
fn the_oldest_supported_version_runs_a_turn() {
    the_result_names_model_usage_and_files(&mut World::new(Agent::OLDEST));
}
