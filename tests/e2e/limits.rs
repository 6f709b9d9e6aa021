//! Limits on cost, steps and time, and the fallback model. Each model call costs $0.0045.

use crate::prelude::*;

on_both![
    a_limit_stops_the_turn_and_leaves_it_resumable,
    limits_count_subagents,
    a_cost_limit_needs_a_price,
    the_fallback_model_takes_over,
];

const STEP: &str = "echo x >> steps";

fn take_steps(world: &World) -> usize {
    let count = world.read("steps").lines().count();
    std::fs::remove_file(world.workspace.join("steps")).unwrap();
    count
}

fn a_limit_stops_the_turn_and_leaves_it_resumable(world: &mut World) {
    let endless = world.model.script([shell(STEP)]);
    for (flag, value, code) in [("--max-steps", "3", "STEP_LIMIT"), ("--max-cost", "0.01", "COST_LIMIT")] {
        let result = world.fails(world.run(&["run", "--json", flag, value, &endless]), 12, code);
        assert_eq!((take_steps(world), &result["usage"]["costUsd"]), (3, &json!(0.0135)));
        let resumed = world.json(&["sessions", "resume", "last", &world.model.script([say("Resumed.")])]);
        assert_eq!((&resumed["answer"], &resumed["sessionId"]), (&json!("Resumed."), &result["sessionId"]));
    }
    let two_steps = || world.model.script([shell("true"), say("Done.")]);
    world.run(&["run", "--max-steps", "2", "--max-cost", "0.009", &two_steps()]).exits(0);
    assert_eq!(world.run(&["run", "--max-cost", "0.008", &two_steps()]).exits(12).stdout, "Done.\n");
    let retried = world.model.script([fail(500, "Once", Some(0)), say("Done.")]);
    world.run(&["run", "--max-steps", "1", &retried]).exits(0);

    world.configure(json!({ "turn": { "maxSteps": 1, "maxCost": 0.009 } }));
    world.fails(world.run(&["run", "--json", &endless]), 12, "STEP_LIMIT");
    world.fails(world.run(&["run", "--json", "--max-steps", "50", &endless]), 12, "COST_LIMIT");
    assert_eq!(take_steps(world), 3);
    for (flag, value) in
        [("--max-cost", "0"), ("--max-cost", "-1"), ("--max-cost", "NaN"), ("--max-steps", "0")]
    {
        world.run(&["run", flag, value, "hi"]).exits(2).mentions(&[flag]);
    }
}

fn limits_count_subagents(world: &mut World) {
    let delegating = |step| world.model.script([subagent(&world.model.script([step]))]);
    world.fails(
        world.run(&["run", "--json", "--max-steps", "3", &delegating(shell(STEP))]),
        12,
        "STEP_LIMIT",
    );
    assert_eq!(take_steps(world), 2);
    world.fails(
        world.run(&["run", "--json", "--max-cost", "0.009", &delegating(shell(STEP))]),
        12,
        "COST_LIMIT",
    );
    assert!(take_steps(world) <= 2);
    let result = world.fails(
        world.run(&["run", "--json", "--timeout", "4s", &delegating(shell(LONG_COMMAND))]),
        12,
        "TIMEOUT",
    );
    assert_eq!(each(&result["files"], "path"), json!(["tool.pid"]));
    assert!(!is_alive(world.pid_in("tool.pid")));
    world.run(&["sessions", "resume", "last", &world.model.script([say("Resumed.")])]).exits(0);
}

fn a_cost_limit_needs_a_price(world: &mut World) {
    let mut providers = world.provider_config(&world.model.url);
    providers["scripted"]["models"]["other"] = json!({});
    world.configure_agent(
        json!({ "provider": providers, "agent": { "general": { "model": "scripted/other" } } }),
    );
    for flag in ["--model", "--fallback-model"] {
        world.fails(
            world.run(&["run", "--json", "--max-cost", "1", flag, "scripted/other", "hi"]),
            6,
            "PRICE_UNKNOWN",
        );
    }
    assert!(world.model.requests().is_empty());
    let delegating = world.model.script([subagent(&world.model.script([shell("true")]))]);
    world.fails(world.run(&["run", "--json", "--max-cost", "1", &delegating]), 6, "PRICE_UNKNOWN");
    world.run(&["run", "--model", "scripted/other", "--max-steps", "1", "hi"]).exits(0);
}

fn the_fallback_model_takes_over(world: &mut World) {
    let run = |steps: Vec<Step>, flags: &[&str]| {
        world.run(
            &[&["run", "--json", "--fallback-model", "scripted/other", &world.model.script(steps)], flags]
                .concat(),
        )
    };
    for failure in [fail(401, "Bad key", None), fail(429, "Later", Some(3600)), Step::default()] {
        let result = world
            .completes(run(vec![failure, say("Taken over.")], &[]).mentions(&["scripted/other takes over"]));
        assert_eq!((&result["answer"], &result["model"]), (&json!("Taken over."), &json!("scripted/other")));
        assert_eq!(world.model.last_request()["model"], "other");
    }
    // Work that was done is neither lost nor repeated.
    let steps =
        vec![shell("echo x >> first"), fail(401, "Bad key", None), shell("echo x > second"), say("Done.")];
    let result = world.completes(run(steps, &["--max-steps", "3"]));
    assert_eq!((each(&result["files"], "path"), &*world.read("first")), (json!(["first", "second"]), "x\n"));
    assert_eq!(world.model.last_seen("user").iter().filter(|said| said.contains("(script")).count(), 1);
    assert_eq!(
        world.json(&["sessions", "resume", "last", &world.model.script([say("Back.")])])["model"],
        "scripted/main"
    );

    world.fails(run(vec![fail(401, "Bad key", None)], &[]), 11, "MODEL_AUTH");
    let calls = world.model.requests().len();
    world.configure(json!({ "turn": { "fallbackModel": "scripted/typo" } }));
    world.run(&["run", "hi"]).exits(11).mentions(&["scripted/typo"]);
    assert_eq!(world.model.requests().len(), calls);
}
