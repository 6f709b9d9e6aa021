//! A model or a config that fails is never reported as a success, and never waited for without end.

use crate::prelude::*;

on_all![
    a_refused_key_fails_at_once,
    an_unknown_model_or_profile_lists_the_choices,
    a_model_that_keeps_failing_is_given_up,
    a_failure_and_a_cut_stream_give_the_whole_answer_once,
    the_output_limit_and_an_empty_reply_are_failures,
    a_broken_config_is_an_error,
];

fn a_refused_key_fails_at_once(world: &mut World) {
    let run = world.run(&["run", "--json", &world.model.script([fail(401, "Incorrect key", None)])]);
    assert_eq!(world.fails(run.mentions(&["HTTP 401"]), 11, "MODEL_AUTH")["answer"], "");
    assert_eq!(world.model.requests().len(), 1);
}

fn an_unknown_model_or_profile_lists_the_choices(world: &mut World) {
    let prompt = world.model.script([fail(404, "The model was not found", None)]);
    let run = world.run(&["run", "--json", "--model", "scripted/nonesuch", &prompt]);
    world.fails(run.mentions(&["Use one of"]), 11, "MODEL_UNKNOWN");
    let run = world.run(&["run", "--json", "--agent", "plna", "hi"]);
    match world.can("agents") {
        true => world.fails(run.mentions(&["plan"]), 2, "AGENT_UNKNOWN"),
        false => run.exits(6).json(),
    };
}

fn a_model_that_keeps_failing_is_given_up(world: &mut World) {
    world.configure(json!({ "turn": { "retryBudget": 1 } }));
    for (failure, code) in
        [(fail(429, "Later", Some(3600)), "MODEL_RATE_LIMIT"), (fail(500, "Hot", None), "MODEL_UNAVAILABLE")]
    {
        world.fails(world.run(&["run", "--json", &world.model.script([failure])]), 11, code);
    }
    let (closed, _held) = closed_port();
    world.use_model(&closed);
    world.fails(world.run(&["run", "--json", "hi"]).mentions(&["retry 1"]), 11, "MODEL_UNAVAILABLE");
}

fn a_failure_and_a_cut_stream_give_the_whole_answer_once(world: &mut World) {
    let whole = "The first half, then the rest.";
    let steps = [fail(500, "Hiccup", None), say("The first half, ").cut(), say(whole)];
    let run = world.run(&["run", "--stream", &world.model.script(steps)]);
    assert_eq!((run.streamed_text(), run.of_type("retry").is_empty()), (whole.into(), false));
    assert_eq!(world.completes(run)["answer"], whole);
}

fn the_output_limit_and_an_empty_reply_are_failures(world: &mut World) {
    let run = |step| world.run(&["run", "--json", &world.model.script([step])]);
    // Gemini CLI does not pass on why its model stopped.
    if world.agent != Agent::GEMINI {
        let cut = world.fails(run(say("It goes on").finish("length")), 12, "OUTPUT_LIMIT");
        assert!(text(&cut["answer"]).starts_with("It goes on"));
    }
    world.fails(run(Step::default()), 11, "MODEL_EMPTY");
}

fn a_broken_config_is_an_error(world: &mut World) {
    let file = world.agent_config_path();
    write(&file, format!("{{ \"apiKey\": \"{}\" oops", world.api_key));
    let name = file.file_name().unwrap().to_str().unwrap();
    world.run(&["run", "hi"]).exits(3).mentions(&[name, "line 1"]).hides(&world.api_key);
    // Valid as text, so only the agent can tell. It must not go on with its defaults.
    let wrong = match world.agent {
        Agent::CODEX => "approval_policy = 5",
        Agent::CLAUDE => r#"{ "permissions": { "deny": ["Bash"] }, "model": 5 }"#,
        _ => return,
    };
    write(&file, wrong);
    world.run(&["run", "hi"]).exits(3);
    assert!(world.model.requests().is_empty());
}
