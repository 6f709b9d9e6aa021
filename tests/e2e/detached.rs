//! Turns that outlive their terminal: `--detach`, `watch`, `wait`, `approvals` and notifications.

use std::time::Duration;

use serde_json::Value;

use crate::prelude::*;

on_both![a_detached_turn_waits_for_answers_from_any_terminal, wait_gives_what_run_gave_long_after,];

pub fn detach(world: &World, steps: impl IntoIterator<Item = Step>, flags: &[&str]) -> String {
    let finished = world.run(&[&["run", "--detach", &world.model.script(steps)], flags].concat());
    finished.exits(0).stdout.trim_end().into()
}

/// The one open request, once there is one.
pub fn request(world: &World) -> Value {
    let mut listed = Value::Null;
    eventually("a request waits", || {
        listed = world.json(&["approvals", "list"])["approvals"].take();
        listed != json!([])
    });
    assert_eq!(listed.as_array().unwrap().len(), 1);
    listed[0].take()
}

fn status(world: &World, id: &str) -> Value {
    world.json(&["sessions", "show", id])["session"]["status"].take()
}

fn a_detached_turn_waits_for_answers_from_any_terminal(world: &mut World) {
    let token = random_text();
    world.set("DEPLOY_TOKEN", &token);
    world.configure(json!({ "notify": { "command": "cat >> told" }, "logging": { "redact": false } }));
    world.configure_agent(json!({ "permission": { "edit": "ask" } }));
    let options =
        [json!({ "label": "Red", "description": "" }), json!({ "label": "Blue", "description": "" })];
    let question = call(
        "question",
        json!({ "questions": [{ "question": "Which?", "header": "Colour", "options": options }] }),
    );
    let edit = call("write", json!({ "path": "new.txt", "content": "new\n" }));
    let id = detach(world, [shell(&format!("git stash clear # {token}")), edit, question, say(&token)], &[]);

    let guarded = request(world);
    assert_eq!(
        [&guarded["sessionId"], &guarded["kind"], &guarded["rule"]],
        [&id, "permission", "git-discard"]
    );
    assert_eq!(
        (status(world, &id), &world.json(&["sessions", "list", "--status", "waiting"])["sessions"][0]["id"]),
        (json!("waiting"), &json!(id))
    );
    world.run(&["sessions", "resume", &id, "hi"]).exits(1).mentions(&["SESSION_BUSY"]);
    world
        .run(&["sessions", "wait", &id, "--timeout", "0.2"])
        .exits(12)
        .mentions(&["approvals allow", "the turn goes on"]);
    world.run(&["approvals", "answer", text(&guarded["id"]), "yes"]).exits(2);
    world.run_in(&world.home, &["approvals", "deny", text(&guarded["id"]), "--reason", "Keep them"]).exits(0);
    world.run(&["approvals", "allow", text(&guarded["id"])]).exits(1).mentions(&["already denied"]);

    let edit = request(world);
    world.run(&["approvals", "list"]).exits(0).mentions(&["+new", text(&edit["id"])]);
    let racers = [0; 4].map(|_| world.start(&["approvals", "allow", text(&edit["id"])]));
    let mut codes = racers.map(|racer| racer.finish().code.unwrap());
    codes.sort();
    assert_eq!(codes, [0, 1, 1, 1]);
    world.run(&["approvals", "answer", &text(&request(world)["id"])[..9], "2"]).exits(0);

    let result = world.completes(world.run(&["sessions", "wait", &id, "--json"]));
    assert_eq!(
        (&result["answer"], each(&result["denials"], "by"), &*world.read("new.txt")),
        (&json!(token), json!(["person"]), "new\n")
    );
    let told = world.model.last_seen("tool").join(" ");
    assert!(told.contains("Keep them") && told.contains("Blue"), "{told}");
    eventually("the end is told", || world.read("../home/told").contains("\"ended\""));
    let told: Value =
        world.read("../home/told").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(each(&told, "type"), json!(["waiting", "waiting", "waiting", "ended"]));
    assert_eq!(
        [&told[0]["approval"]["id"], &told[3]["result"]["answer"]],
        [&guarded["id"], &json!("[REDACTED]")]
    );
    assert!(!told.to_string().contains(&token) && !world.stored().contains(&token));

    world.configure(json!({ "approvals": { "waitTimeout": "1s" }, "notify": { "command": "exit 3" } }));
    let prompt = world.model.script([shell("git stash clear"), say("Left undone.")]);
    assert_eq!(world.json(&["sessions", "resume", &id, "--detach", &prompt])["sessionId"], id);
    assert_eq!(
        world.run(&["sessions", "watch", &id]).exits(8).mentions(&["`notify.command` failed"]).stdout,
        "Left undone.\n"
    );
    world.fails(
        world.run(&["run", "--json", "--detach", "--model", "scripted/typo", "hi"]),
        11,
        "MODEL_UNKNOWN",
    );
}

#[test]
fn watching_replays_and_follows_and_leaves_the_turn_alone() {
    let world = &mut World::new(Agent::V2);
    let gate = Gate::default();
    let steps = [say("First I look.").shell("true"), wait(&gate).shell("git stash clear"), say("All done.")];
    let id = detach(world, steps, &[]);
    gate.wait_until_reached();
    let mut streaming = world.start(&["sessions", "watch", &id, "--stream"]);
    let mut leaving = Terminal::start(world, &["sessions", "watch", "last"]);
    leaving.wait_for("First I look.");
    leaving.press("\x03");
    assert!(leaving.exits(130).contains("goes on"));
    let mut killed = world.start(&["sessions", "watch", &id]);
    killed.line_with("shell true");
    drop(killed);
    assert_eq!(status(world, &id), "running");

    gate.open();
    streaming.event("approval.requested");
    let [mut first, mut second] = [0; 2].map(|_| Terminal::start(world, &["sessions", "watch", &id]));
    second.wait_for("[n] deny");
    assert!(first.answer("[n] deny", "y").contains("First I look."));
    assert!(first.exits(0).contains("All done.") && second.exits(0).contains("answered elsewhere"));
    assert_eq!(streaming.finish().exits(0).streamed_text(), "First I look.All done.");
    assert!(Terminal::start(world, &["sessions", "wait", &id]).exits(0).contains("All done."));
}

fn wait_gives_what_run_gave_long_after(world: &mut World) {
    write(world.root.join("schema.json"), r#"{"required":["a"]}"#);
    let (secret, mark) = (world.api_key.clone(), random_text());
    let refused = vec![
        say("Interim.").shell("echo x > made; git stash clear").shell("echo x > made"),
        say(&format!("{mark} {secret}\n\n")),
    ];
    let continued = vec![say("One half, ").cut(), say("One half, and the other.")];
    let turns = [
        (refused, &[][..]),
        (vec![say("No."), say("```json\n{\"a\": null}\n```")], &["--schema", "../schema.json"]),
        (vec![fail(401, "Bad key", None)], &[]),
        (vec![Step::default().type_out("Typed out.", 2, Duration::ZERO).finish("length")], &[]),
        (continued, &[]),
    ];
    let ran = turns
        .map(|(steps, flags)| world.run(&[&["run", "--json", &world.model.script(steps)], flags].concat()));
    assert_eq!(ran.each_ref().map(|finished| finished.code.unwrap()), [8, 0, 11, 12, 0]);
    let host = pid(&world.runtimes()[0]["hostPid"]);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    eventually("the host ends", || !is_alive(host));
    assert!(!world.stored().contains(&mark));
    for finished in &ran {
        let mut result = finished.json();
        let mut waited = world
            .run(&["sessions", "wait", text(&result["sessionId"]), "--json"])
            .exits(finished.code.unwrap())
            .json();
        assert!(
            waited["durationMs"]
                .take()
                .as_u64()
                .unwrap()
                .abs_diff(result["durationMs"].take().as_u64().unwrap())
                < 100
        );
        assert_eq!(waited, result);
    }
    let id = ran[1].json()["sessionId"].take();
    assert_eq!(world.run(&["sessions", "wait", text(&id)]).exits(0).stdout, "{\"a\":null}\n");
    let fork = world.json(&["sessions", "fork", text(&id)])["session"]["id"].take();
    world.run(&["sessions", "wait", text(&fork)]).exits(1).mentions(&["TURN_NOT_FOUND"]);
}

#[test]
fn a_turn_of_a_private_host_is_reached_too() {
    let world = &mut World::new(Agent::V2);
    let prompt = world.model.script([shell("git stash clear"), shell("git stash clear"), say("All done.")]);
    let mut run = world.start(&["run", "--fresh", "--on-ask", "wait", &prompt]);
    let hint = run.line_with("approvals allow");
    let mut watch = world.start(&["sessions", "watch", "last", "--stream"]);
    let id = watch.event("approval.requested")["id"].take();
    assert!(hint.contains(text(&id)) && request(world)["id"] == id);
    world.run(&["approvals", "allow", text(&id), "--session"]).exits(0);
    assert_eq!(run.finish().exits(0).stdout, "All done.\n");
    assert_eq!(watch.finish().exits(0).json()["answer"], "All done.");
    world.run(&["approvals", "deny", text(&id)]).exits(1).mentions(&["not open"]);

    // In CI too, a detached turn outlives its command, and then leaves nothing behind.
    world.set("CI", "true");
    let id = detach(world, [shell(LONG_COMMAND)], &[]);
    let (tool, host) = (world.pid_in("tool.pid"), pid(&world.runtimes()[0]["hostPid"]));
    let waiting = world.start(&["sessions", "wait", &id, "--json"]);
    world.run(&["sessions", "abort", &id]).exits(0);
    world.ends(waiting.finish(), 7, "aborted", Some("ABORTED"));
    eventually("all has ended", || !is_alive(tool) && !is_alive(host));
}

#[test]
fn one_turns_lack_of_redaction_shows_no_secret_to_those_who_join_it() {
    let world = World::new(Agent::V2);
    let key = &world.api_key;
    let answer = Step::default().type_out(&format!("The key is {key}."), 5, Duration::from_millis(20));
    let prompt = world.model.script([shell(&format!("git stash clear # {key}")), answer]);
    let mut start = world.command(&["run", "--detach", &prompt]);
    Running::start(start.env("AGENTPROXY_LOG_REDACT", "false")).finish().exits(0);
    let asked = request(&world);
    let gave_up = world.run(&["sessions", "wait", "last", "--json", "--timeout", "1s"]).exits(12).json();
    assert_eq!((&gave_up["status"], &gave_up["sessionId"]), (&json!("running"), &asked["sessionId"]));
    let watch = world.start(&["sessions", "watch", "last", "--stream"]);
    world.run(&["approvals", "allow", text(&asked["id"])]).exits(0);
    let watched = watch.finish().exits(0);
    assert!(![asked.to_string(), watched.streamed_text(), watched.stdout].concat().contains(key));
    assert_eq!(world.run(&["sessions", "wait", "last"]).exits(0).stdout, "The key is [REDACTED].\n");
    let mut wait = world.command(&["sessions", "wait", "last"]);
    assert!(Running::start(wait.env("AGENTPROXY_LOG_REDACT", "false")).finish().stdout.contains(key));
}

#[test]
fn connect_ends_with_its_reader_while_a_turn_waits() {
    use std::{
        io::{BufRead, BufReader, Write},
        process::Stdio,
    };
    let world = World::new(Agent::V2);
    let id = detach(&world, [shell("git stash clear")], &[]);
    request(&world);
    for flags in [&["connect"][..], &["connect", "--until-eof"]] {
        let mut relay = world.command(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let call =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "turn.subscribe", "params": { "sessionId": id } });
        writeln!(relay.stdin.as_ref().unwrap(), "{call}").unwrap();
        let mut lines = BufReader::new(relay.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("approval.requested")));
        let _still_read = (flags.len() == 2).then_some(lines);
        relay.stdin = None;
        assert!(relay.wait().unwrap().success());
    }
}
