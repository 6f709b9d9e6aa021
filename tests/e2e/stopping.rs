//! However a turn ends, its status is true and nothing of it keeps running.

use crate::prelude::*;

on_both![
    a_signal_ends_the_turn_and_its_tool,
    a_signal_just_after_the_prompt_ends_the_turn,
    a_killed_cli_in_ci_leaves_nothing,
    the_timeout_stops_a_working_turn,
    a_killed_runtime_leaves_a_resumable_session,
    a_killed_host_leaves_a_resumable_session,
    stopping_a_runtime_interrupts_its_turn,
    background_processes_end_with_the_turn,
    another_turns_background_process_is_left_alone,
];

/// A run whose tool is under way, and the tool's process id.
fn working(world: &World, flags: &[&str]) -> (Running, u32) {
    let _ = std::fs::remove_file(world.workspace.join("tool.pid"));
    let prompt = world.model.script([shell(LONG_COMMAND), say("Resumed.")]);
    let mut run = world.start(&[&["run", "--stream", &prompt], flags].concat());
    run.event("tool.started");
    (run, world.pid_in("tool.pid"))
}

fn resumes(world: &World) {
    assert_eq!(
        world.completes(world.run(&["sessions", "resume", "last", "--json", "-p", "Go on."]))["answer"],
        "Resumed."
    );
}

fn last_status_becomes(world: &World, status: &str) {
    eventually(status, || world.json(&["sessions", "show", "last"])["session"]["status"] == status);
}

fn a_signal_ends_the_turn_and_its_tool(world: &mut World) {
    for (signal, exit, code) in [(Signal::INT, 130, "SIGINT"), (Signal::TERM, 143, "SIGTERM")] {
        let (run, tool) = working(world, &[]);
        run.signal(signal);
        world.ends(run.finish(), exit, "aborted", Some(code));
        assert!(!is_alive(tool));
    }
    let (run, tool) = working(world, &[]);
    run.signal(Signal::KILL);
    last_status_becomes(world, "aborted");
    assert!(!is_alive(tool));
    resumes(world);
}

fn a_signal_just_after_the_prompt_ends_the_turn(world: &mut World) {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let gate = Gate::default();
        let mut run = world.start(&[
            "run",
            "--stream",
            &world.model.script([wait(&gate).shell("touch ran"), say("Resumed.")]),
        ]);
        run.event("turn.started");
        run.signal(signal);
        run.finish().hides("did not confirm");
        last_status_becomes(world, "aborted");
        gate.open();
        // A turn that still ran would make this one busy, or would run its tool beside it.
        world.run(&["sessions", "resume", "last", "-p", &world.model.script([say("Fine.")])]).exits(0);
        assert!(!world.workspace.join("ran").exists());
    }
}

fn a_killed_cli_in_ci_leaves_nothing(world: &mut World) {
    world.set("CI", "true");
    let (run, tool) = working(world, &[]);
    let runtime = world.runtimes().remove(0);
    run.signal(Signal::KILL);
    eventually("all ends", || {
        ![tool, pid(&runtime["pid"]), pid(&runtime["hostPid"])].into_iter().any(is_alive)
    });
    last_status_becomes(world, "aborted");
}

fn the_timeout_stops_a_working_turn(world: &mut World) {
    world.run(&["run", "warm up"]).exits(0);
    let (run, tool) = working(world, &["--timeout", "5s"]);
    world.fails(run.finish(), 12, "TIMEOUT");
    assert!(!is_alive(tool));
    resumes(world);
}

fn a_killed_runtime_leaves_a_resumable_session(world: &mut World) {
    let (run, tool) = working(world, &[]);
    signal(pid(&world.runtimes()[0]["pid"]), Signal::KILL);
    world.ends(run.finish(), 9, "interrupted", Some("RUNTIME_LOST"));
    assert!(!is_alive(tool) && world.runtimes().is_empty());
    resumes(world);
}

fn a_killed_host_leaves_a_resumable_session(world: &mut World) {
    let (run, tool) = working(world, &[]);
    let runtime = world.runtimes().remove(0);
    signal(pid(&runtime["hostPid"]), Signal::KILL);
    world.ends(run.finish(), 9, "interrupted", Some("RUNTIME_LOST"));
    eventually("the tool and the runtime end", || !is_alive(tool) && !is_alive(pid(&runtime["pid"])));
    assert!(world.runtimes().is_empty());
    resumes(world);
}

fn stopping_a_runtime_interrupts_its_turn(world: &mut World) {
    let (run, tool) = working(world, &[]);
    let runtime = world.runtimes().remove(0);
    assert_eq!(runtime["runningTurns"], 1);
    world.run(&["runtime", "stop", &text(&runtime["id"])[..8]]).exits(0);
    assert!(!is_alive(tool) && !is_alive(pid(&runtime["pid"])));
    world.ends(run.finish().hides("did not confirm"), 9, "interrupted", Some("RUNTIME_LOST"));
    resumes(world);
}

fn background_processes_end_with_the_turn(world: &mut World) {
    let stubborn = "nohup sh -c 'trap \"\" TERM; echo $$ > tool.pid; exec sleep 300' > /dev/null 2>&1 &";
    let mut ways = vec![shell(stubborn)];
    if world.agent == Agent::V2 {
        let child = world.model.script([shell(LONG_COMMAND)]);
        ways.push(call("shell", json!({ "command": LONG_COMMAND, "background": true })));
        ways.push(call(
            "subagent",
            json!({ "description": "Wait", "prompt": child, "agent": "general", "background": true }),
        ));
    }
    for way in ways {
        let _ = std::fs::remove_file(world.workspace.join("tool.pid"));
        let gate = Gate::default();
        let prompt = world.model.script([way, wait(&gate).say("Started."), shell("touch woke")]);
        let run = world.start(&["run", &prompt]);
        let background = world.pid_in("tool.pid");
        gate.open();
        assert_eq!(run.finish().exits(0).stdout, "Started.\n");
        assert!(!is_alive(background));
        world.run(&["sessions", "resume", "last", "-p", &world.model.script([say("Fine.")])]).exits(0);
    }
    assert!(!world.workspace.join("woke").exists());
}

fn another_turns_background_process_is_left_alone(world: &mut World) {
    let background = |file: &str| {
        shell(&format!("sleep 300 > /dev/null 2>&1 & echo $! > {}", world.workspace.join(file).display()))
    };
    let gate = Gate::default();
    let long = world.start(&["run", &world.model.script([background("long.pid"), wait(&gate).say("Long.")])]);
    gate.wait_until_reached();
    let other = world.root.join("other");
    world.create_repository(&other);
    world.run_in(&other, &["run", &world.model.script([background("short.pid"), say("Short.")])]).exits(0);
    world.run(&["run", &world.model.script([shell("true"), say("Same place.")])]).exits(0);
    assert!(is_alive(world.pid_in("long.pid")) && !is_alive(world.pid_in("short.pid")));
    gate.open();
    long.finish().exits(0);
    assert!(!is_alive(world.pid_in("long.pid")));
}
