//! Limits, the fallback model and `--schema`. Each model call costs $0.0045 where the agent knows prices.

use crate::prelude::*;

on_all![a_limit_stops_the_turn_and_leaves_it_resumable, a_fallback_model_takes_over_and_mends_its_answer,];

fn a_limit_stops_the_turn_and_leaves_it_resumable(world: &mut World) {
    for (flag, value, code) in [("--max-steps", "3", "STEP_LIMIT"), ("--max-cost", "0.01", "COST_LIMIT")] {
        // A call that is under way when the limit is seen must not get as far as its tool.
        let steps = [0; 3].map(|_| shell("echo x >> steps")).into_iter().chain([wait(&Gate::default())]);
        let run = world.run(&["run", "--json", flag, value, &world.model.script(steps)]);
        if flag == "--max-cost" && !world.can("cost") {
            run.exits(6).mentions(&["--max-steps"]);
            continue;
        }
        let result = world.fails(run, 12, code);
        let tokens = ["inputTokens", "outputTokens"].map(|key| result["usage"][key].as_u64().unwrap());
        assert_eq!(world.read("steps"), "x\nx\nx\n");
        // The fourth call's input is counted if it had been sent.
        assert!((3300..4400).contains(&(tokens[0] + tokens[1])), "{tokens:?}");
        std::fs::remove_file(world.workspace.join("steps")).unwrap();
    }
    let two_steps = world.model.script([shell("true"), say("Resumed.")]);
    let cost: &[_] = if world.can("cost") { &["--max-cost", "0.009"] } else { &[] };
    let resumed =
        world.json(&[&["sessions", "resume", "last", "--max-steps", "2", &two_steps], cost].concat());
    assert_eq!(world.model.last_seen("tool").len(), 4);
    assert_eq!(json!([resumed["answer"], resumed["usage"]["inputTokens"]]), json!(["Resumed.", 2000]));
}

fn a_fallback_model_takes_over_and_mends_its_answer(world: &mut World) {
    write(world.workspace.join("schema.json"), r#"{ "type": "object", "required": ["score"] }"#);
    let other = world.agent.models()[1];
    let prompt = world.model.script([
        shell("echo x >> done"),
        fail(401, "Bad key", None),
        say("A 7."),
        say(r#"{"score":7}"#),
    ]);
    let run = world.run(&["run", "--json", "--schema", "schema.json", "--fallback-model", other, &prompt]);
    let result = world.completes(run.mentions(&["takes over"]));
    assert_eq!(
        json!([result["output"], result["model"], world.read("done")]),
        json!([{ "score": 7 }, other, "x\n"])
    );
    assert!(other.ends_with(text(&world.model.last_request()["model"])));
    // Whether the agent gives up or is stopped, the model that takes over has the request.
    world.configure(json!({ "turn": { "retryBudget": 0 } }));
    for steps in [vec![fail(401, "Bad key", None)], vec![shell("true"), fail(429, "Later", Some(3600))]] {
        let prompt = world.model.script(steps.into_iter().chain([say("Taken over.")]));
        assert_eq!(world.json(&["run", "--fallback-model", other, &prompt])["answer"], "Taken over.");
    }
}
