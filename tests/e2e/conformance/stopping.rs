//! However a turn ends, its status is true and nothing of it keeps running.

use crate::prelude::*;

on_all![
    a_signal_ends_the_turn_and_its_tool,
    a_signal_just_after_the_prompt_ends_the_turn,
    a_killed_cli_in_ci_leaves_nothing,
    a_killed_runtime_leaves_a_resumable_session,
    a_killed_host_leaves_a_resumable_session,
    background_processes_end_with_the_turn,
];

/// A run whose tool is under way, and the tool's process id.
pub fn working(world: &World, flags: &[&str]) -> (Running, u32) {
    let _ = std::fs::remove_file(world.workspace.join("tool.pid"));
    let prompt = world.model.script([shell(LONG_COMMAND), say("Resumed.")]);
    let mut run = world.start(&[&["run", "--stream", &prompt], flags].concat());
    run.event("turn.started");
    (run, world.pid_in("tool.pid"))
}

pub fn resumes(world: &World) {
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
        // Some agents keep no session that their model has not been called in.
        if !world.agent.is_opencode() {
            gate.wait_until_reached();
        }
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

fn a_killed_runtime_leaves_a_resumable_session(world: &mut World) {
    let (run, tool) = working(world, &[]);
    if world.agent == Agent::CLAUDE {
        // It writes its history a moment late.
        eventually("the agent has stored the turn", || {
            world.run(&["sessions", "export", "last", "--format", "json"]).stdout.contains("tool.pid")
        });
    }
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

fn background_processes_end_with_the_turn(world: &mut World) {
    let stubborn = "nohup sh -c 'trap \"\" TERM; echo $$ > tool.pid; exec sleep 300' > /dev/null 2>&1 & \
        until [ -s tool.pid ]; do sleep 0.05; done";
    let mut ways = vec![shell(stubborn)];
    if world.agent == Agent::CLAUDE {
        ways.push(call("shell", json!({ "command": LONG_COMMAND, "run_in_background": true })));
    } else if world.agent == Agent::V2 {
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
