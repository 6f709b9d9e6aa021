//! A model that fails is never reported as a success, and never waited for without end.

use std::time::Duration;

use crate::prelude::*;

on_both![
    an_unknown_model_or_agent_lists_the_choices,
    a_wait_past_the_retry_budget_is_not_waited,
    endless_errors_show_each_retry,
    a_cut_stream_gives_the_whole_answer_once,
    a_cut_during_reasoning_is_survived,
    the_output_limit_and_an_empty_reply_are_failures,
    a_missing_default_model_is_not_replaced,
    broken_agent_config_is_an_error,
    a_deny_beside_a_wrong_field_is_not_dropped,
    a_silent_model_has_a_limit_and_a_slow_tool_has_none,
];

fn an_unknown_model_or_agent_lists_the_choices(world: &mut World) {
    for model in ["scripted/mian", "main"] {
        let run = world.run(&["run", "--json", "--model", model, "hi"]);
        world.fails(run.mentions(&["scripted/main, scripted/other"]), 11, "MODEL_UNKNOWN");
    }
    world.fails(
        world.run(&["run", "--json", "--agent", "plna", "hi"]).mentions(&["plan", "build"]),
        2,
        "AGENT_UNKNOWN",
    );
    world.fails(world.run(&["run", "--json", "--model", "scripted/main#nope", "hi"]), 11, "MODEL_UNKNOWN");
    write(world.workspace.join("a.pdf"), "%PDF-");
    world.fails(world.run(&["run", "--json", "--file", "a.pdf", "hi"]), 6, "UNSUPPORTED");
    assert!(world.model.requests().is_empty());
    assert_eq!(world.json(&["sessions", "list"])["sessions"], json!([]));
}

fn a_wait_past_the_retry_budget_is_not_waited(world: &mut World) {
    let prompt = world.model.script([fail(429, "Slow down", Some(3600))]);
    world.fails(
        world.run(&["run", "--json", &prompt]).mentions(&["Slow down", "retry budget"]),
        11,
        "MODEL_RATE_LIMIT",
    );
    assert_eq!(world.model.requests().len(), 1);
}

fn endless_errors_show_each_retry(world: &mut World) {
    world.configure(json!({ "turn": { "retryBudget": "5s" } }));
    let run = world.run(&["run", "--json", &world.model.script([fail(500, "Overheated", None)])]);
    assert_eq!(run.stderr.matches("↻ retry").count(), world.model.requests().len(), "{run}");
    world.fails(run.mentions(&["retry 1 in", "retry 2 in", "Overheated"]), 11, "MODEL_UNAVAILABLE");
}

fn a_cut_stream_gives_the_whole_answer_once(world: &mut World) {
    // OpenCode 1 repeats the request. OpenCode 2 asks the model to continue, which it may or may not do.
    let continuations: &[_] = if world.agent == Agent::V1 {
        &["The first half, then the rest."]
    } else {
        &["then the rest.", "The first half, then the rest."]
    };
    for continuation in continuations {
        let run = world.run(&[
            "run",
            "--stream",
            &world.model.script([say("The first half, ").cut(), say(continuation)]),
        ]);
        assert_eq!(run.streamed_text(), "The first half, then the rest.");
        assert_eq!(world.completes(run)["answer"], "The first half, then the rest.");
    }
}

fn a_cut_during_reasoning_is_survived(world: &mut World) {
    let prompt = world
        .model
        .script([Step::default().think("Well").cut(), Step::default().think("So").say("Found it.")]);
    assert_eq!(world.run(&["run", &prompt]).exits(0).stdout, "Found it.\n");
}

fn the_output_limit_and_an_empty_reply_are_failures(world: &mut World) {
    let run = |steps: Vec<Step>| world.run(&["run", "--json", &world.model.script(steps)]);
    assert_eq!(
        world.fails(run(vec![say("It goes on").finish("length")]), 12, "OUTPUT_LIMIT")["answer"],
        "It goes on"
    );
    world.fails(run(vec![Step::default()]), 11, "MODEL_EMPTY");
    world.fails(run(vec![say("No").finish("content_filter")]), 11, "MODEL_FAILED");
    assert_eq!(world.completes(run(vec![shell("true"), Step::default()]))["answer"], "");
}

fn a_missing_default_model_is_not_replaced(world: &mut World) {
    world.configure_agent(json!({ "model": "scripted/retired" }));
    world.fails(world.run(&["run", "--json", "hi"]).mentions(&["scripted/retired"]), 11, "MODEL_UNKNOWN");
    assert!(world.model.requests().is_empty());
}

fn broken_agent_config_is_an_error(world: &mut World) {
    let prompt = world.model.script([shell("touch ran"), say("Done.")]);
    let project = world.workspace.join("opencode.json");
    for broken in [r#"{ "permission": { "bash": "deny" "#, r#"{ "permission": { "bash": "denied" } }"#] {
        write(&project, broken);
        world.run(&["run", &prompt]).exits(3).mentions(&["project/opencode.json"]);
    }
    write(&project, "\u{feff}{\r\n  // No shell.\r\n  \"permission\": { \"bash\": \"deny\", },\r\n}\r\n");
    world.run(&["run", &prompt]).exits(0);
    assert!(!world.workspace.join("ran").exists());
    write(world.agent_config_path(), format!(r#"{{ "apiKey": "{}" oops }}"#, world.api_key));
    world.run(&["run", "hi"]).exits(3).mentions(&["opencode/opencode.json", "line 1"]).hides(&world.api_key);
}

fn a_deny_beside_a_wrong_field_is_not_dropped(world: &mut World) {
    let prompt = world.model.script([shell("touch ran"), say("Done.")]);
    let denies = json!({ "bash": "deny", "edit": { "*.md": "deny" }, "read": { "a/**": "deny" }, "task": "deny", "webfetch": "deny" });
    for (temperature, exit) in [(json!("0.2"), 3), (json!(0.2), 0)] {
        world.configure_agent(
            json!({ "agent": { "build": { "permission": denies, "temperature": temperature } } }),
        );
        world.run(&["run", &prompt]).exits(exit);
    }
    write(
        world.workspace.join(".opencode/agents/plan.md"),
        "---\ntemperature: hot\npermission:\n  read: deny\n---\nPlan.",
    );
    world.run(&["run", &prompt]).exits(3).mentions(&["plan.md"]);
    assert!(!world.workspace.join("ran").exists());
}

fn a_silent_model_has_a_limit_and_a_slow_tool_has_none(world: &mut World) {
    world.run(&["run", "warm up"]).exits(0);
    world.configure(json!({ "turn": { "silenceLimit": "3s" } }));
    let slowly = Step::default().type_out("One by one.", 1, Duration::from_millis(400));
    assert_eq!(
        world.json(&["run", &world.model.script([shell("sleep 4"), slowly])])["answer"],
        "One by one."
    );
    let silent = world.model.script([wait(&Gate::default())]);
    world.fails(world.run(&["run", "--json", &silent]), 11, "MODEL_SILENT");
    world.fails(world.run(&["run", "--json", &world.model.script([subagent(&silent)])]), 11, "MODEL_SILENT");
}
