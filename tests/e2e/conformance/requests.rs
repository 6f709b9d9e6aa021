//! Approvals, the guard, questions and plans. What an agent is told to run harms only the test's own folders.

use crate::{detached::request, prelude::*};

on_all![
    the_agents_own_ask_and_deny_hold,
    the_guard_holds_a_command_back_even_with_allow,
    a_person_answers_each_request_once,
    a_question_reaches_a_person_or_is_answered_with_nobody_is_there,
    a_plan_is_changed_and_approved_only_by_a_person,
    a_repositorys_own_program_does_not_run_before_trust,
];

const DISCARD: &str = "git reset --hard";

fn the_agents_own_ask_and_deny_hold(world: &mut World) {
    world.ask_about_touch_and_deny_mkdir();
    let run = |command: &str, on_ask| {
        world.run(&[
            "run",
            "--json",
            "--on-ask",
            on_ask,
            &world.model.script([shell(command), say("I went on.")]),
        ])
    };
    let refused = world.fails(run("touch ran", "deny"), 8, "REQUEST_DENIED");
    assert_eq!(
        json!([refused["answer"], each(&refused["denials"], "by")]),
        json!(["I went on.", ["on-ask"]])
    );
    assert!(text(&refused["denials"][0]["summary"]).contains("touch ran"));
    assert_eq!(world.completes(run("mkdir ran", "allow"))["denials"], json!([]));
    assert!(!world.has("ran"));
    world.completes(run("touch ran", "allow"));
    assert!(world.has("ran"));
}

fn the_guard_holds_a_command_back_even_with_allow(world: &mut World) {
    write(world.workspace.join("notes.txt"), "unsaved\n");
    let steps = [
        shell(&format!("echo a && X=1 bash -c '{DISCARD}'")),
        shell(&format!("echo '{DISCARD}' > said")),
        say("I went on."),
    ];
    let result = world.fails(world.run(&["run", "--json", &world.model.script(steps)]), 8, "REQUEST_DENIED");
    assert_eq!(
        json!([result["answer"], each(&result["denials"], "rule")]),
        json!(["I went on.", ["git-discard"]])
    );
    assert!(world.read("notes.txt") == "unsaved\n" && world.has("said"));
    assert_eq!(world.model.last_seen("tool")[0].contains("destroys uncommitted work"), world.can("reasons"));
}

fn a_person_answers_each_request_once(world: &mut World) {
    world.ask_about_touch_and_deny_mkdir();
    let steps = [
        shell("git stash clear"),
        shell("git stash clear && echo x > guarded"),
        shell("touch refused"),
        say("All done."),
    ];
    let mut terminal = Terminal::start(world, &["run", "--on-ask", "prompt", &world.model.script(steps)]);
    assert!(terminal.answer("[n] deny", "n Keep the stash").contains("│ git stash clear"));
    terminal.answer("[n] deny", "y");
    assert!(terminal.answer("[n] deny", "n").contains("touch refused"));
    terminal.answer("(Enter for none)", "");
    let screen = terminal.exits(0);
    assert!(screen.contains("All done.") && world.has("guarded") && !world.has("refused"));
    let was_told = world.model.last_seen("tool")[0].contains("Keep the stash");
    assert_eq!(
        (was_told, screen.contains("does not support")),
        (world.can("reasons"), !world.can("reasons"))
    );
}

fn a_question_reaches_a_person_or_is_answered_with_nobody_is_there(world: &mut World) {
    if !world.can("questions") {
        world.run(&["run", "hi"]).exits(0);
        return assert!(!world.model.last_request()["tools"].to_string().contains("ask_user"));
    }
    let (step, flags) = world.question_step("Which colour?", ["Red", "Blue"]);
    let prompt = || world.model.script([step.clone(), say("Chosen.")]);
    let alone = world.run(&[&["run", "--json", &prompt()], flags].concat()).mentions(&["Which colour?"]);
    assert_eq!(world.completes(alone)["answer"], "Chosen.");
    let run = world.start(&[&["run", "--on-ask", "wait", &prompt()], flags].concat());
    let asked = request(world);
    assert_eq!(
        json!([asked["kind"], each(&asked["questions"][0]["choices"], "label")]),
        json!(["question", ["Red", "Blue"]])
    );
    world.run(&["approvals", "answer", text(&asked["id"]), "2"]).exits(0);
    run.finish().exits(0);
    assert!(world.model.last_seen("tool")[0].contains("Blue"));
}

fn a_plan_is_changed_and_approved_only_by_a_person(world: &mut World) {
    if !world.can("plans") {
        let run = world.run(&[
            "run",
            "--agent",
            "plan",
            &world.model.script([world.write_step("ran", "x"), say("A plan.")]),
        ]);
        return assert_eq!(
            (run.code, world.has("ran")),
            (Some(if world.can("agents") { 0 } else { 6 }), false)
        );
    }
    let plan = |text: &str| propose(world.agent, text);
    let unattended = world.model.script(plan("Paint it.").into_iter().chain([say("Paint it.")]));
    let result = world.json(&["run", "--agent", "plan", &unattended]);
    assert!(text(&result["answer"]).contains("Paint it.") && result["denials"] == json!([]));

    // Gemini CLI can be told what to change only once it has answered.
    let pause = (world.agent == Agent::GEMINI).then(|| say("Waiting."));
    let steps =
        plan("Paint it red.").into_iter().chain(pause).chain(plan("Paint it blue.")).chain([say("Painted.")]);
    let mut terminal =
        Terminal::start(world, &["run", "--agent", "plan", "--on-ask", "prompt", &world.model.script(steps)]);
    assert!(terminal.answer("[n] request changes", "n").contains("│ Paint it red."));
    terminal.answer("(Enter to drop the plan)", "Make it blue");
    assert!(terminal.answer("[n] request changes", "y").contains("│ Paint it blue."));
    assert!(terminal.exits(0).contains("Painted."));
    assert!(world.model.last_request().to_string().contains("Make it blue"));
}

fn a_repositorys_own_program_does_not_run_before_trust(world: &mut World) {
    let file = world.plant_program("echo ran > planted");
    for command in
        [&["run", "hi"][..], &["providers", "inspect", world.agent.id], &["doctor", "--managed-smoke"]]
    {
        world.run(command).exits(3).mentions(&[file]);
    }
    assert!(!world.has("planted") && world.model.requests().is_empty());
    world.run(&["trust"]).exits(0).mentions(&[file]);
    world.run(&["run", "hi"]).exits(0);
    eventually("the trusted program runs", || world.has("planted"));
    world.plant_program("echo changed > planted");
    world.run(&["run", "hi"]).exits(3);
}
