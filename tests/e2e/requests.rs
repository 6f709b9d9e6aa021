//! Permission requests and questions, with nobody there to answer.

use crate::prelude::*;

on_both![
    a_subagents_request_is_refused_too,
    parallel_requests_do_not_end_the_turn,
    a_question_is_answered_with_nobody_is_there,
];

fn refused(world: &World, steps: impl IntoIterator<Item = Step>) -> Vec<String> {
    world.configure_agent(json!({ "permission": { "bash": "ask" } }));
    let prompt = world.model.script(steps.into_iter().chain([say("I went on.")]));
    let result = world.fails(world.run(&["run", "--json", &prompt]), 8, "REQUEST_DENIED");
    assert_eq!(result["answer"], "I went on.");
    assert!(!world.workspace.join("ran").exists());
    let denials = result["denials"].as_array().unwrap().iter();
    denials.map(|denial| format!("{}: {}", text(&denial["tool"]), text(&denial["summary"]))).collect()
}

fn a_subagents_request_is_refused_too(world: &mut World) {
    let child = world.model.script([shell("touch ran"), say("The child went on.")]);
    assert_eq!(refused(world, [subagent(&child)]), ["shell: touch ran"]);
    assert!(world.model.last_seen("tool")[0].contains("The child went on."));
}

fn parallel_requests_do_not_end_the_turn(world: &mut World) {
    let mut denials = refused(world, [shell("touch ran").shell("touch ran too").shell("touch ran again")]);
    denials.sort();
    assert_eq!(denials, ["shell: touch ran", "shell: touch ran again", "shell: touch ran too"]);
}

fn a_question_is_answered_with_nobody_is_there(world: &mut World) {
    let question = json!({ "question": "Which colour?", "header": "Colour", "options": [{ "label": "Red", "description": "Warm" }] });
    let prompt = world
        .model
        .script([call("question", json!({ "questions": [question, question] })), say("I chose red.")]);
    let result = world.completes(world.run(&["run", "--json", &prompt]).mentions(&["Which colour?"]));
    assert_eq!((&result["answer"], &result["denials"]), (&json!("I chose red."), &json!([])));
    assert!(world.model.last_seen("tool")[0].contains("Nobody is there"));
}
