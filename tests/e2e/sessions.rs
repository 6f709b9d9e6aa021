//! Finding a run again, and going on with it.

use crate::prelude::*;

on_both![a_run_can_be_found_again, resume_keeps_workspace_agent_and_model,];

fn a_run_can_be_found_again(world: &mut World) {
    world.run(&["sessions", "list"]).exits(0).mentions(&["No sessions"]);
    let first = world.json(&[
        "run",
        "--name",
        "nightly",
        &format!("Fix it\n{}", world.model.script([shell("true"), say("Fixed.")])),
    ]);
    let second = world.json(&["run", "Second"]);
    let listed = world.json(&["sessions", "list"])["sessions"].clone();
    assert_eq!(json!([listed[0]["id"], listed[1]["id"]]), json!([second["sessionId"], first["sessionId"]]));
    let id = text(&first["sessionId"]);
    for reference in [id, &id[..12], "nightly", text(&first["providerSessionId"])] {
        assert_eq!(world.json(&["sessions", "show", reference])["session"], listed[1]);
    }
    assert_eq!(
        json!([listed[1]["title"], listed[1]["workspacePath"], listed[1]["usage"]]),
        json!(["Fix it", world.workspace, first["usage"]])
    );
    world.run(&["sessions", "show", "nightly"]).mentions(&[
        "Fix it",
        "scripted/main",
        "shell",
        "turn completed",
    ]);
    world.run(&["sessions", "show", "last"]).mentions(&["Second"]);
    world.run(&["sessions", "show", "nope"]).exits(1);
    world.run_in(&world.home, &["sessions", "list"]).hides(id);
    world.run_in(&world.home, &["sessions", "list", "--all"]).mentions(&[id]);
}

fn resume_keeps_workspace_agent_and_model(world: &mut World) {
    let first = world.json(&[
        "run",
        "--agent",
        "plan",
        "--model",
        "scripted/other",
        "--fresh",
        "Remember the walrus.",
    ]);
    let prompt = world.model.script([
        call("write", json!({ "path": "plan.txt", "content": "x" })),
        shell("pwd"),
        say("Planned."),
    ]);
    let run = world.run_in(
        &world.home,
        &["sessions", "resume", text(&first["sessionId"]), "--stream", "--prompt", &prompt],
    );
    assert_eq!(run.of_type("turn.started")[0]["agent"], "plan");
    let result = world.completes(run);
    assert_eq!((&result["sessionId"], &result["usage"]["inputTokens"]), (&first["sessionId"], &json!(3000)));
    assert_eq!(world.model.last_request()["model"], "other");
    assert!(world.model.last_seen("user").concat().contains("walrus"));
    assert!(world.model.last_seen("tool")[1].contains(world.workspace.to_str().unwrap()));
    assert!(!world.workspace.join("plan.txt").exists());

    let prompt =
        world.model.script([call("write", json!({ "path": "plan.txt", "content": "x" })), say("Built.")]);
    world
        .pipe(prompt, &["sessions", "resume", "last", "--agent", "build", "--model", "scripted/main"])
        .exits(0);
    assert!(world.workspace.join("plan.txt").exists() && world.model.last_request()["model"] == "main");
    world.run(&["sessions", "resume", "last", "--model", "scripted/typo", "Again."]).exits(11);
    let session = world.json(&["sessions", "show", "last"])["session"].clone();
    assert_eq!(json!([session["usage"]["inputTokens"], session["status"]]), json!([6000, "completed"]));
}
