//! A person at a terminal answers the agent's requests.

use crate::prelude::*;

on_both![
    a_command_is_allowed_once_for_the_session_or_denied,
    a_prompt_shows_all_that_would_happen,
    questions_take_choices_and_free_text,
    an_unanswered_request_is_denied_in_time,
    the_guard_asks_the_person_even_with_allow,
];

const CHOICE: &str = "[n] deny";

fn asking(world: &World) {
    world.configure_agent(json!({ "permission": { "bash": "ask", "edit": "ask" } }));
}

fn start(world: &World, steps: impl IntoIterator<Item = Step>, flags: &[&str]) -> Terminal {
    let prompt = world.model.script(steps.into_iter().chain([say("All done.")]));
    Terminal::start(world, &[&["run", &prompt], flags].concat())
}

fn a_command_is_allowed_once_for_the_session_or_denied(world: &mut World) {
    asking(world);
    let (count, gate) = ("echo x >> count", Gate::default());
    let steps =
        [wait(&gate).shell("touch ran"), shell(count), shell(count), shell(count), shell("echo y >> count")];
    let mut terminal = start(world, steps, &[]);
    gate.wait_until_reached();
    // Typed before there was a question, so it answers none.
    terminal.press("y\r");
    gate.open();
    terminal.answer(CHOICE, "n");
    terminal.answer("(Enter for none)", "Use the 测试 folder");
    terminal.answer(CHOICE, "what?");
    terminal.answer(CHOICE, "y");
    terminal.answer(CHOICE, "s");
    terminal.answer(CHOICE, "n not that one");
    assert!(terminal.exits(0).contains("All done."));
    assert_eq!((&*world.read("count"), world.has("ran")), ("x\nx\nx\n", false));
    assert!(world.model.last_seen("tool")[0].contains("Use the 测试 folder"));
    let log = &world.json(&["policy", "log"])["decisions"];
    assert_eq!(each(log, "by"), json!(["person", "person", "person", "grant", "person"]));
    assert_eq!(log[4]["reason"], "not that one");

    // The grant is ours: it ends with the session, and not with the runtime.
    let again = || world.model.script([shell(count), say("Done.")]);
    let session = text(&log[0]["sessionId"]);
    world.run(&["run", &again()]).exits(8);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    world.run(&["sessions", "resume", session, &again()]).exits(0);
    assert_eq!(world.read("count"), "x\nx\nx\nx\n");
}

fn a_prompt_shows_all_that_would_happen(world: &mut World) {
    asking(world);
    let key = world.api_key.clone();
    let command = format!("echo '{}' {key} > long\necho 'a\x1b[8m\u{202e}\rb' > odd", "wide ".repeat(150));
    let child = world.model.script([shell(&command), say("Done.")]);
    let edit = call("edit", json!({ "path": "notes.txt", "oldString": "one", "newString": "two\u{200b}" }));
    let mut terminal = start(world, [subagent(&child), edit], &[]);
    let screen = terminal.answer(CHOICE, "y").replace("\n  ┆ ", "");
    assert!(screen.contains("A subagent wants to run a command"), "{screen}");
    assert!(
        screen.contains("[REDACTED] > long") && screen.contains(r"│ echo 'a\u{1b}[8m\u{202e}\rb' > odd"),
        "{screen}"
    );
    assert!(screen.matches("wide").count() >= 150 && !screen.contains(&key));
    let screen = terminal.answer(CHOICE, "y");
    assert!(screen.contains("│ -one") && screen.contains(r"│ +two\u{200b}"), "{screen}");
    terminal.exits(0);
    assert_eq!((&*world.read("notes.txt"), world.has("odd")), ("two\u{200b}\n", true));
}

fn questions_take_choices_and_free_text(world: &mut World) {
    let options = ["Red", "Green", "Blue"].map(|label| json!({ "label": label, "description": "A colour" }));
    let question = |text, multiple| json!({ "question": text, "header": "Colour", "options": options, "multiple": multiple });
    let questions = [question("Which one?", false), question("Which ones?", true), question("Why?", false)];
    let mut terminal = start(world, [call("question", json!({ "questions": questions }))], &[]);
    assert!(terminal.answer("A number, or your own answer", "1 2").contains("[3] Blue"));
    assert!(terminal.answer("A number, or your own answer", "2").contains("Choose only one."));
    terminal.answer("such as 1,2, or your own answer", "1,3");
    terminal.answer("A number, or your own answer", "For the sea");
    terminal.exits(0);
    let told = &world.model.last_seen("tool")[0];
    assert!(
        ["\"Green\"", "\"Red, Blue\"", "\"For the sea\""].iter().all(|answer| told.contains(answer)),
        "{told}"
    );
}

fn an_unanswered_request_is_denied_in_time(world: &mut World) {
    asking(world);
    let mut terminal = start(world, [shell("touch ran")], &[]);
    terminal.wait_for(CHOICE);
    terminal.press("\x03");
    terminal.exits(130);

    world.configure(json!({ "approvals": { "timeout": "1s" } }));
    let question = json!({ "question": "Why?", "header": "Why", "options": [] });
    let screen =
        start(world, [call("question", json!({ "questions": [question] })), shell("touch ran")], &[])
            .exits(8);
    assert!(screen.contains("No answer came in time.") && screen.contains("All done."), "{screen}");
    assert!(world.model.last_seen("tool")[0].contains("Nobody answered"));
    assert_eq!(each(&world.json(&["policy", "log"])["decisions"], "by"), json!(["timeout"]));

    world.configure(json!({}));
    assert!(!start(world, [shell("touch ran")], &["--on-ask", "deny"]).exits(8).contains(CHOICE));
    world.run(&["run", "--on-ask", "prompt", "hi"]).exits(2).mentions(&["needs a terminal"]);
    world.set("CI", "true");
    assert!(!start(world, [shell("touch ran")], &[]).exits(8).contains(CHOICE));
    assert!(!world.has("ran"));
}

fn the_guard_asks_the_person_even_with_allow(world: &mut World) {
    asking(world);
    write(world.workspace.join("notes.txt"), "unsaved\n");
    let both = shell("git stash clear").shell("git checkout notes.txt");
    let mut terminal = start(world, [shell("touch ran"), both], &["--on-ask", "allow"]);
    // Denying one of two must not take the other away from the person.
    for _ in 0..2 {
        terminal.wait_for(CHOICE);
        let screen = terminal.answer(CHOICE, "");
        assert!(screen.contains("Guard: it destroys uncommitted work (git-discard)"), "{screen}");
        let is_stash = screen.rfind("│ git stash") > screen.rfind("│ git checkout");
        terminal.answer(CHOICE, if is_stash { "n keep them" } else { "y" });
    }
    terminal.exits(0);
    assert_eq!((&*world.read("notes.txt"), world.has("ran")), ("one\n", true));
}
