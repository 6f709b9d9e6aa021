//! The prompt, stdin, attachments and their limits.

use std::{io::Write, process::Stdio};

use crate::prelude::*;

on_both![the_largest_prompt_works,];

const LIMIT: usize = 16 << 20;

#[test]
fn a_silent_pipe_is_left_out() {
    let world = &mut World::new(Agent::V2);
    let mut patient = Running::start(world.command(&["run", "--stdin", "slow"]).stdin(Stdio::piped()));
    let run = Running::start(world.command(&["run", "hi"]).stdin(Stdio::piped()));
    assert_eq!(run.finish().exits(0).mentions(&["left out"]).stdout, "ok\n");
    patient.stdin.take().unwrap().write_all(b"at last").unwrap();
    patient.finish().exits(0).hides("left out");
    assert_eq!(world.model.last_seen("user"), ["slow\n\nat last"]);
}

#[test]
fn late_bytes_stop_the_turn() {
    let world = &mut World::new(Agent::V2);
    let gate = Gate::default();
    let prompt = world.model.script([wait(&gate).say("Looks fine.")]);
    let mut run = Running::start(world.command(&["run", "--json", &prompt]).stdin(Stdio::piped()));
    gate.wait_until_reached();
    run.stdin.as_mut().unwrap().write_all(b"the diff").unwrap();
    world.fails(run.finish(), 2, "STDIN_LATE");
}

fn the_largest_prompt_works(world: &mut World) {
    let prompt = "a word, \"quoted\"".repeat(LIMIT / 16);
    assert_eq!(world.pipe(&prompt, &["run"]).exits(0).stdout, "ok\n");
    assert!(world.model.last_seen("user") == [prompt]);
}

#[test]
fn an_event_near_the_limit_works_and_one_past_it_is_refused() {
    let world = World::untuned(Agent::V2);
    let mebibyte = "1234567 ".repeat(1 << 17);
    let answer = |size| world.model.script([(0..size).fold(Step::default(), |step, _| step.say(&mebibyte))]);
    assert!(world.run(&["run", &answer(63)]).exits(0).stdout == mebibyte.repeat(63) + "\n");
    world.fails(world.run(&["run", "--json", &answer(65)]), 12, "EVENT_TOO_LARGE");
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let world = World::new(Agent::V1);
    write(world.workspace.join("program"), [0, 159, 146]);
    world.pipe("x".repeat(LIMIT + 1), &["run"]).exits(2).mentions(&["16 MiB"]);
    world.pipe([0xff, 0xfe, b'h', 0], &["run"]).exits(2).mentions(&["not UTF-8"]);
    world.pipe(" \n", &["run"]).exits(2).mentions(&["empty"]);
    world.run(&["run", "--file", "missing.txt", "hi"]).exits(2).mentions(&["missing.txt"]);
    world.run(&["run", "--file", "program", "hi"]).exits(2).mentions(&["not UTF-8"]);
    world.run(&["run", "--file", "/dev/zero", "hi"]).exits(2).mentions(&["16 MiB"]);
    world.run(&["run", "--env", "NOT_SET", "hi"]).exits(2).mentions(&["NOT_SET"]);
    world.run(&["run", "- fix this"]).exits(2).mentions(&["Put -- before it"]);
    world.run(&["resume", "last"]).exits(2).mentions(&["agentproxy sessions resume"]);
    world.run(&["config", "set", "model", "a/b"]).exits(2).mentions(&["--model"]);
    for args in
        [&["run", "--json", "--timeout", "soon", "hi"][..], &["--json", "rnu"], &["sessions", "--json"]]
    {
        let result = world.run(args).exits(2).json();
        assert_eq!((&result["ok"], &result["error"]["code"]), (&json!(false), &json!("USAGE")));
    }
    assert_eq!(world.run(&["run", "--stream"]).exits(2).json()["type"], "result");
    Running::start(world.command(&["run", "--timeout", "0.2"]).stdin(Stdio::piped())).finish().exits(12);
    assert!(world.runtimes().is_empty());
}
