//! Going on with a session, finding it in the agent's history, and reading it.

use crate::prelude::*;

on_all![
    resume_keeps_the_workspace_the_model_and_the_past,
    a_secret_stays_masked_for_commands_that_no_longer_have_it,
    a_second_prompt_to_a_busy_session_is_refused,
    a_session_that_the_agent_lost_is_not_replaced,
    a_session_made_by_the_agent_itself_is_found_read_and_resumed,
    chat_opens_the_session_in_the_agents_own_interface,
    what_it_can_do_works_and_the_rest_is_exit_6,
];

fn resume_keeps_the_workspace_the_model_and_the_past(world: &mut World) {
    let other = world.agent.models()[1];
    let first = world.json(&["run", "--model", other, "Remember the walrus."]);
    let prompt = world.model.script([shell("pwd"), say("Again.")]);
    let again = world.completes(
        world.run_in(&world.home, &["sessions", "resume", text(&first["sessionId"]), "--json", &prompt]),
    );
    assert_eq!(
        json!([again["providerSessionId"], again["model"], again["usage"]["inputTokens"]]),
        json!([first["providerSessionId"], other, 2000])
    );
    assert!(other.ends_with(text(&world.model.last_request()["model"])));
    assert!(world.model.last_seen("user").concat().contains("walrus"));
    assert!(world.model.last_seen("tool").concat().contains(world.workspace.to_str().unwrap()));
    world.run(&["runtime", "stop", "--all"]).exits(0);
    assert_eq!(world.json(&["sessions", "wait", "last"])["answer"], "Again.");
    world.json(&["sessions", "sync"]);
    assert_eq!(each(&world.json(&["sessions", "list"])["sessions"], "status"), json!(["completed"]));
}

fn a_secret_stays_masked_for_commands_that_no_longer_have_it(world: &mut World) {
    let secret = random_text();
    let (prompt, given) =
        (world.model.script([say(&format!("It is {secret}."))]), format!("OWN_TOKEN={secret}"));
    world.run(&["run", "--fresh", "--env", &given, &prompt]).exits(0).hides(&secret);
    for command in [
        &["sessions", "resume", "last", &prompt][..],
        &["sessions", "show", "last", "--transcript"],
        &["sessions", "export", "last", "--format", "json"],
        &["sessions", "export", "last", "--format", "html"],
    ] {
        world.run(command).exits(0).mentions(&["It is [REDACTED]."]).hides(&secret);
    }
    world.run(&["runtime", "stop", "--all"]).exits(0);
    world.run(&["sessions", "wait", "last"]).exits(0).mentions(&["It is [REDACTED]."]);
    assert!(!world.stored().contains(&secret));
}

fn a_second_prompt_to_a_busy_session_is_refused(world: &mut World) {
    let gate = Gate::default();
    let first = world.start(&["run", "--json", &world.model.script([wait(&gate).say("First.")])]);
    gate.wait_until_reached();
    for flags in [&[][..], &["--fresh"]] {
        let second = world.run(&[&["sessions", "resume", "last", "--json", "-p", "Second"], flags].concat());
        assert_eq!(second.exits(1).json()["error"]["code"], "SESSION_BUSY");
    }
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["status"], "running");
    gate.open();
    assert_eq!(world.completes(first.finish())["answer"], "First.");
    assert_eq!(world.model.requests().len(), 1);
}

fn a_session_that_the_agent_lost_is_not_replaced(world: &mut World) {
    world.run(&["run", "--fresh", "hi"]).exits(0);
    std::fs::remove_dir_all(world.history_dir()).unwrap();
    world.fails(world.run(&["sessions", "resume", "last", "--json", "-p", "again"]), 1, "SESSION_NOT_FOUND");
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["status"], "lost");
    assert_eq!(
        (
            world.json(&["sessions", "list"])["sessions"].as_array().unwrap().len(),
            world.model.requests().len()
        ),
        (1, 1)
    );
}

fn a_session_made_by_the_agent_itself_is_found_read_and_resumed(world: &mut World) {
    let prompt =
        world.model.script([Step::default().think("Tusks?").shell("echo looked"), say("It has **tusks**.")]);
    Running::start(&mut world.own_command(&format!("Describe the walrus. {prompt}"))).finish().exits(0);
    let files = || {
        let found = walkdir::WalkDir::new(world.history_dir()).sort_by_file_name().into_iter().flatten();
        found
            .filter_map(|file| Some((std::fs::read(file.path()).ok()?, file.into_path())))
            .collect::<Vec<_>>()
    };
    let before = files();
    assert_eq!(world.json(&["sessions", "sync"])["providers"][world.agent.id]["added"], 1);
    let session = world.json(&["sessions", "list"])["sessions"][0].take();
    assert_eq!(
        json!([session["providerId"], session["workspacePath"], session["status"]]),
        json!([world.agent.id, world.workspace, "idle"])
    );
    assert!(text(&session["title"]).contains("Describe the walrus."));
    let id = text(&session["providerSessionId"]);
    let markdown = world.run(&["sessions", "export", id, "--format", "markdown"]).exits(0);
    markdown
        .mentions(&["Describe the walrus.", "echo looked", "It has **tusks**."])
        .hides("session_context")
        .hides("environment_context");
    let page = world.json(&["sessions", "share", id, "--to", "file"]);
    assert!(
        std::fs::read_to_string(&text(&page["url"])["file://".len()..])
            .unwrap()
            .contains("<strong>tusks</strong>")
    );
    assert!(world.agent.is_opencode() || files() == before);
    let again = world.json(&["sessions", "sync"]);
    assert_eq!(json!([again["added"], again["updated"], again["lost"], again["found"]]), json!([0, 0, 0, 1]));
    world.run(&["sessions", "resume", id, &world.model.script([say("Yes.")])]).exits(0);
    assert!(world.model.last_seen("assistant").concat().contains("tusks"));
}

fn chat_opens_the_session_in_the_agents_own_interface(world: &mut World) {
    world.run(&["run", "--name", "walrus", &world.model.script([say("It has tusks.")])]).exits(0);
    world.skip_onboarding();
    let mut terminal = Terminal::start(world, &["chat", "--session", "walrus", "--workspace", "~"]);
    terminal.wait_for("It has tusks.");
    world.run(&["sessions", "resume", "walrus", "Meanwhile."]).exits(1).mentions(&["SESSION_BUSY"]);
}

fn what_it_can_do_works_and_the_rest_is_exit_6(world: &mut World) {
    world
        .run(&["provider", "exec", world.agent.id, "--", "--version"])
        .exits(0)
        .mentions(&[&world.agent.installed_version()]);
    let inspected = world.json(&["providers", "inspect", world.agent.id])["provider"].take();
    assert_eq!(
        json!([inspected["version"], inspected["defaultModel"]]),
        json!([world.agent.installed_version(), world.agent.models()[0]])
    );
    world.run(&["doctor", "--managed-smoke"]).exits(0).mentions(&["should work", "(not installed)"]);
    assert!(world.model.requests().is_empty());
    let first = world.json(&["run", "hi"]);
    let id = text(&first["sessionId"]);
    world.run(&["sessions", "export", id, "--output", "../it.json"]).exits(0);
    assert_eq!(world.json(&["sessions", "rename", id, "Renamed"])["session"]["title"], "Renamed");
    for (capability, command) in [
        ("diff", &["sessions", "diff", id][..]),
        ("fork", &["sessions", "fork", id]),
        ("import", &["sessions", "import", "../it.json"]),
        ("warm", &["runtime", "start"]),
        ("delete", &["sessions", "delete", id, "--yes"]),
    ] {
        world.run(command).exits(if world.can(capability) { 0 } else { 6 });
    }
    world.json(&["sessions", "sync"]);
    world.run(&["sessions", "show", id]).exits(if world.can("delete") { 1 } else { 0 });
}
