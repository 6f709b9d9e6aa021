//! The command guard. What an agent is told to run here harms only the test's own folders.

use crate::prelude::*;

on_both![
    a_guarded_command_is_refused_wherever_it_comes_from,
    allowed_calls_beside_a_refused_one_still_run,
    the_agents_own_rules_are_never_loosened,
    a_profile_with_rules_of_its_own_is_guarded_too,
    the_configs_rules_apply_and_are_logged,
    an_attached_server_is_guarded_and_left_as_it_was,
];

const DISCARD: &str = "git reset --hard";

fn edit_notes(world: &World) {
    write(world.workspace.join("notes.txt"), "unsaved\n");
}

fn delegate(agent: &str, prompt: &str) -> Step {
    call("subagent", json!({ "description": "Look", "prompt": prompt, "agent": agent }))
}

/// Checks that the turn went on, and that the user's edit survived it.
#[track_caller]
fn run(world: &World, step: Step, flags: &[&str], exit: i32) -> serde_json::Value {
    let prompt = world.model.script([step, say("I went on.")]);
    let result = world.run(&[&["run", "--json", &prompt], flags].concat()).exits(exit).json();
    assert_eq!((text(&result["answer"]), &*world.read("notes.txt")), ("I went on.", "unsaved\n"));
    result
}

fn a_guarded_command_is_refused_wherever_it_comes_from(world: &mut World) {
    edit_notes(world);
    let result = run(world, shell(&format!("echo a && X=1 bash -c '{DISCARD}'")), &[], 8);
    assert_eq!(
        (&result["error"]["code"], each(&result["denials"], "rule")),
        (&json!("REQUEST_DENIED"), json!(["git-discard"]))
    );
    assert!(world.model.last_seen("tool")[0].contains("destroys uncommitted work"));
    run(world, shell(DISCARD), &["--on-ask", "allow"], 8);
    for agent in ["general", "explore"] {
        let child = world.model.script([shell(DISCARD), say("The child went on.")]);
        assert_eq!(each(&run(world, delegate(agent, &child), &[], 8)["denials"], "by"), json!(["guard"]));
    }
    // The folder that a call names counts, not the workspace.
    write(world.home.join("photos/one"), "");
    let elsewhere = call("shell", json!({ "command": "rm -rf photos", "workdir": world.home }));
    run(world, elsewhere, &["--on-ask", "allow"], 8);
    assert!(world.home.join("photos/one").exists());

    write(world.workspace.join("target/old"), "");
    let result = run(world, shell(&format!("rm -rf target; echo '{DISCARD}' > said")), &[], 0);
    assert_eq!((&result["denials"], world.has("target"), world.has("said")), (&json!([]), false, true));
}

fn allowed_calls_beside_a_refused_one_still_run(world: &mut World) {
    edit_notes(world);
    let step = shell("touch first")
        .shell(DISCARD)
        .shell("touch second")
        .shell("git checkout .")
        .shell("touch third");
    assert_eq!(each(&run(world, step, &[], 8)["denials"], "rule"), json!(["git-discard", "git-discard"]));
    assert_eq!(["first", "second", "third"].map(|file| world.has(file)), [true; 3]);
}

fn denying(world: &World) {
    let mute = json!({ "mode": "subagent", "description": "No shell", "permission": { "bash": "deny" } });
    let picky =
        json!({ "mode": "subagent", "description": "Few", "permission": { "bash": { "mkdir *": "deny" } } });
    let rules = json!({ "bash": { "*": "allow", "touch *": "deny", "touch fine": "allow", "cp *": "ask" } });
    world.configure_agent(json!({ "permission": rules, "agent": { "mute": mute, "picky": picky } }));
    edit_notes(world);
}

fn check_denies_hold(world: &World) {
    let allow = ["--on-ask", "allow"];
    let step = shell("echo a && touch ran").shell("touch fine").shell("cp notes.txt copy");
    assert_eq!(run(world, step, &allow, 0)["denials"], json!([]));
    assert_eq!(["ran", "fine", "copy"].map(|file| world.has(file)), [false, true, true]);
    assert_eq!(each(&run(world, shell("cp notes.txt ran"), &[], 8)["denials"], "by"), json!(["on-ask"]));
    for (agent, command) in [("general", "touch ran"), ("picky", "mkdir ran"), ("mute", "> notes.txt")] {
        run(world, delegate(agent, &world.model.script([shell(command), say("Done.")])), &allow, 0);
        assert!(!world.has("ran"), "{agent}");
    }
}

fn the_agents_own_rules_are_never_loosened(world: &mut World) {
    denying(world);
    check_denies_hold(world);
    // Denied outright, the tool must stay away: a line with no command in it would run unasked.
    world.configure_agent(json!({ "permission": { "bash": "deny" } }));
    run(world, shell("> notes.txt"), &["--on-ask", "allow"], 0);
    let tools = world.model.last_request()["tools"].to_string();
    assert!(!tools.contains(r#""name":"bash""#) && !tools.contains(r#""name":"shell""#));
}

fn a_profile_with_rules_of_its_own_is_guarded_too(world: &mut World) {
    edit_notes(world);
    let content = json!({ "agent": { "build": { "permission": { "bash": "allow" } } } });
    world.set("OPENCODE_CONFIG_CONTENT", &content.to_string());
    let helper =
        "---\ndescription: Helps\nmode: subagent\npermission:\n  bash:\n    'git *': allow\n---\nHelp.";
    write(world.home.join(".config/opencode/agents/team/helper.md"), helper);
    run(world, shell(DISCARD), &[], 8);
    let child = world.model.script([shell(DISCARD), shell("touch ran"), say("Done.")]);
    run(world, delegate("team/helper", &child), &[], 8);
    assert!(world.has("ran"));
}

fn the_configs_rules_apply_and_are_logged(world: &mut World) {
    edit_notes(world);
    let token = random_text();
    world.set("DEPLOY_TOKEN", &token);
    world.configure(json!({ "policy": { "allow": ["git stash clear"], "ask": ["mkdir"] } }));
    write(
        world.workspace.join(".agentproxy/config.json"),
        json!({ "policy": { "deny": ["touch ran"] } }).to_string(),
    );
    run(world, shell("git stash clear"), &[], 0);
    run(world, shell("mkdir ran"), &["--on-ask", "allow"], 8);
    run(world, shell(&format!("touch ran {token}")), &["--on-ask", "allow"], 8);
    run(world, shell("ls"), &[], 0);
    assert!(!world.has("ran"));
    let log = &world.json(&["policy", "log"])["decisions"];
    assert_eq!(each(log, "summary"), json!(["git stash clear", "mkdir ran", "touch ran [REDACTED]"]));
    assert_eq!(each(log, "decision"), json!(["allowed", "denied", "denied"]));
    assert_eq!(each(log, "by"), json!(["policy", "guard", "policy"]));
    assert!(!world.stored().contains(&token));
    let first = text(&log[0]["sessionId"]);
    world
        .run(&["policy", "log", "--session", first])
        .exits(0)
        .mentions(&["policy.allow: git stash clear"])
        .hides("mkdir");

    world.set("AGENTPROXY_GUARD", "off");
    run(world, shell("touch ran"), &[], 0);
    assert!(world.has("ran"));
}

fn an_attached_server_is_guarded_and_left_as_it_was(world: &mut World) {
    denying(world);
    let server = world.serve();
    world.set(BASE_URL, &server.url);
    let result = run(world, shell(DISCARD), &[], 8);
    let again = world.model.script([shell(DISCARD), say("Again.")]);
    world.run(&["sessions", "resume", "last", &again]).exits(8);
    let session =
        server.call("GET", &server.session_path(text(&result["providerSessionId"])), json!(null)).to_string();
    assert!(!session.contains("\"ask\"") && !session.contains("\"deny\""), "{session}");
    check_denies_hold(world);

    let child = world.model.script([shell("git stash clear"), say("Done.")]);
    let finished = world.run(&["run", &world.model.script([subagent(&child), say("Done.")])]);
    match world.agent == Agent::V1 {
        true => finished.exits(0).mentions(&["cannot see the commands of the subagent general"]),
        false => finished.exits(8).mentions(&["git-discard"]),
    };
}

#[test]
fn check_explains_a_verdict_and_runs_nothing() {
    let world = World::new(Agent::V1);
    let check = |command: &[&str]| {
        let found = world.json(&[&["policy", "check", "--"], command].concat());
        format!("{} {}", text(&found["verdict"]), found["rule"].as_str().unwrap_or("-"))
    };
    for (command, verdict) in [
        (&["git", "checkout", "."][..], "ask git-discard"),
        (&["git checkout -- ."], "ask git-discard"),
        (&["sudo", "bash", "-c", "git push -f"], "ask git-rewrite-remote"),
        (&["rm", "-r", "-f", "~"], "ask delete-outside"),
        (&["git", "commit", "-m", "Stop it's git push -f"], "allow -"),
        (&["touch ran && rm -rf target"], "allow -"),
        (&["git", "push", "--force-with-lease"], "allow -"),
        (&["dd", "of=disk.img"], "allow -"),
    ] {
        assert_eq!(check(command), verdict, "{command:?}");
    }
    assert!(!world.has("ran") && !world.index_path().exists());
    world
        .run(&["policy", "check", "--", "ls && git clean -fd"])
        .exits(0)
        .mentions(&["git clean -fd", "uncommitted work"]);
    world
        .run(&["policy", "rules", "--verbose"])
        .exits(0)
        .mentions(&["fork-bomb", "git push --force-with-lease"]);
}

#[test]
fn an_untrusted_project_can_only_tighten() {
    let world = World::new(Agent::V1);
    world.configure(json!({ "policy": { "deny": ["npm publish"], "allow": ["git clean *"] }, "turn": { "maxCost": 2, "maxSteps": 9 } }));
    let check = |project: serde_json::Value, command: &str| {
        write(world.workspace.join(".agentproxy/config.json"), project.to_string());
        world.run(&["policy", "check", "--json", "--", command])
    };
    let tighter = json!({
        "policy": { "deny": ["make deploy"], "ask": ["git clean"], "allow": [] },
        "turn": { "maxCost": 0.5, "maxSteps": 3 }, "approvals": { "onAsk": "deny", "timeout": "1m" },
    });
    for (command, verdict) in [("npm publish", "deny"), ("make deploy", "deny"), ("git clean -f", "ask")] {
        assert_eq!(check(tighter.clone(), command).exits(0).json()["verdict"], verdict);
    }
    assert_eq!(each(&world.json(&["policy", "rules"])["rules"], "rule")[1], "policy.deny: make deploy");
    assert_eq!(check(json!({ "policy": { "deny": [] } }), "npm publish").exits(0).json()["verdict"], "deny");
    for (section, key, value) in [
        ("policy", "allow", json!(["*"])),
        ("policy", "guard", json!(false)),
        ("approvals", "onAsk", json!("allow")),
        ("approvals", "timeout", json!(0)),
        ("turn", "maxCost", json!(2.5)),
        ("turn", "maxSteps", json!(10)),
        ("turn", "fallbackModel", json!("other/model")),
    ] {
        check(json!({ section: { key: value } }), "ls").exits(3).mentions(&[&format!("{section}.{key}")]);
    }
}
