//! The user's own server, and a network that fails between it and us.

use std::io::{Read, Write};

use crate::{
    prelude::*,
    support::relay::{Fault, Relay},
};

on_both![
    an_attached_server_is_used_and_never_stopped,
    a_request_during_a_dropped_stream_is_still_refused,
    an_end_during_a_dropped_stream_is_still_seen,
    a_turn_survives_losing_every_connection,
    a_server_that_goes_away_interrupts_the_turn,
];

fn an_attached_server_is_used_and_never_stopped(world: &mut World) {
    let server = world.serve();
    let url = &server.url;
    std::fs::remove_file(world.root.join("bin/opencode")).unwrap();
    world.set(BASE_URL, &format!("{url}/?auth_token=dropped#fragment"));
    let result = world.json(&["run", &world.model.script([shell("echo x > new.txt"), say("Done.")])]);
    assert_eq!(
        (&result["runtime"]["mode"], &result["files"][0]["path"]),
        (&json!("attached"), &json!("new.txt"))
    );
    let runtime = world.runtimes().remove(0);
    assert_eq!((&runtime["url"], &runtime["version"]), (&json!(url), &json!(world.agent.version)));
    world.run(&["run", "--env", "A=1", "hi"]).exits(6);
    world.run(&["run", "--fresh", "hi"]).exits(6);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    assert!(is_alive(server.process.child.id()) && world.runtimes().is_empty());
    world.run(&["sessions", "resume", "last", "-p", "again"]).exits(0);
    assert!(!world.stored().contains(&world.vars["OPENCODE_SERVER_PASSWORD"]));
    world.set("OPENCODE_SERVER_PASSWORD", "wrong");
    world.fails(world.run(&["run", "--json", "hi"]), 9, "RUNTIME_AUTH");
}

fn behind_relay(world: &mut World) -> (Server, Relay) {
    world.configure_agent(json!({ "permission": { "bash": { "*": "allow", "touch *": "ask" } } }));
    let server = world.serve();
    let relay = Relay::start(&server.url);
    world.set(BASE_URL, &relay.url);
    (server, relay)
}

fn a_request_during_a_dropped_stream_is_still_refused(world: &mut World) {
    let (_server, relay) = behind_relay(world);
    let (before, after) = (Gate::default(), Gate::default());
    let child = world.model.script([shell("touch child"), say("Child.")]);
    let steps = [
        say("One. ").wait(&before).say("Two. ").shell("touch ran"),
        subagent(&child),
        say("Three. ").wait(&after).say("Four."),
    ];
    let mut run = world.start(&["run", "--stream", &world.model.script(steps)]);
    run.event("text");
    relay.set(Fault::Events);
    before.open();
    after.wait_until_reached();
    relay.set(Fault::None);
    after.open();
    let run = run.finish();
    assert_eq!(run.streamed_text(), "One. Two. Three. Four.");
    assert_eq!(
        [run.of_type("tool.started").len(), run.of_type("tool.finished").len(), run.of_type("denied").len()],
        [3, 3, 2]
    );
    let result = world.fails(run, 8, "REQUEST_DENIED");
    assert_eq!((&result["answer"], &result["usage"]["inputTokens"]), (&json!("Three. Four."), &json!(5000)));
}

/// Starts a turn, causes `fault` in the middle of its text, and lets the model go on.
fn interrupted_by(world: &World, relay: &Relay, fault: Fault) -> Running {
    let gate = Gate::default();
    // No shell command, which would wait for the guard's answer.
    let written = json!({ "path": "new.txt", "content": "x\n" });
    let steps = [say("One. ").wait(&gate).say("Two. ").call("write", written), say("The end.")];
    let mut run = world.start(&["run", "--stream", &world.model.script(steps)]);
    run.event("text");
    relay.set(fault);
    gate.open();
    run
}

fn is_whole(world: &World, run: Finished) {
    assert_eq!(
        (run.streamed_text().as_str(), run.of_type("tool.finished").len()),
        ("One. Two. The end.", 1),
        "{run}"
    );
    let result = world.completes(run);
    assert_eq!(
        json!([result["answer"], result["usage"]["inputTokens"], result["files"][0]["path"]]),
        json!(["The end.", 2000, "new.txt"])
    );
}

fn an_end_during_a_dropped_stream_is_still_seen(world: &mut World) {
    let (_server, relay) = behind_relay(world);
    is_whole(world, interrupted_by(world, &relay, Fault::Events).finish());
}

fn a_turn_survives_losing_every_connection(world: &mut World) {
    let (_server, relay) = behind_relay(world);
    let run = interrupted_by(world, &relay, Fault::Everything);
    eventually("the model is asked for the end", || world.model.requests().len() == 2);
    relay.set(Fault::None);
    is_whole(world, run.finish());
}

fn a_server_that_goes_away_interrupts_the_turn(world: &mut World) {
    let (_server, relay) = behind_relay(world);
    world.ends(
        interrupted_by(world, &relay, Fault::Everything).finish(),
        9,
        "interrupted",
        Some("RUNTIME_LOST"),
    );
}

#[test]
fn a_url_that_is_not_opencode_fails_and_names_the_phase() {
    let mut world = World::new(Agent::V1);
    let web_page = relay::listen(|mut client| {
        while let Ok(1..) = client.read(&mut [0; 4096]) {
            let _ = client
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 6\r\n\r\n<html>");
        }
    });
    let mute = relay::listen(|mut client| drop(client.read_to_end(&mut Vec::new())));
    let (closed, _held) = closed_port();
    for (url, problem) in [(web_page, "not as OpenCode"), (mute, "never answered"), (closed, "refused")] {
        world.set(BASE_URL, &url);
        world.fails(
            world.run(&["run", "--json", "hi"]).mentions(&[&url, "health check", problem]),
            9,
            "RUNTIME_UNREACHABLE",
        );
    }
}

#[test]
fn credentials_in_the_url_are_refused() {
    let (mut world, password) = (World::new(Agent::V1), random_text());
    world.set(BASE_URL, &format!("http://opencode:{password}@127.0.0.1:1"));
    world.run(&["run", "hi"]).exits(3).mentions(&["OPENCODE_SERVER_PASSWORD"]).hides(&password);
}
