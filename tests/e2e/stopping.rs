//! Stopping a turn on a runtime that outlives it.

use crate::{
    conformance::stopping::{resumes, working},
    prelude::*,
};

on_both![
    the_timeout_stops_a_working_turn,
    a_tool_that_ignores_the_stop_is_gone_when_the_run_ends,
    stopping_a_runtime_interrupts_its_turn,
    another_turns_background_process_is_left_alone,
];

fn the_timeout_stops_a_working_turn(world: &mut World) {
    world.run(&["run", "warm up"]).exits(0);
    let (run, tool) = working(world, &["--timeout", "5s"]);
    world.fails(run.finish(), 12, "TIMEOUT");
    assert!(!is_alive(tool));
    resumes(world);
}

fn a_tool_that_ignores_the_stop_is_gone_when_the_run_ends(world: &mut World) {
    let stubborn = || shell(&format!("trap '' TERM; {LONG_COMMAND}"));
    for step in [stubborn(), subagent(&world.model.script([stubborn()]))] {
        let _ = std::fs::remove_file(world.workspace.join("tool.pid"));
        let run = world.start(&["run", "--json", &world.model.script([step])]);
        let tool = world.pid_in("tool.pid");
        run.signal(Signal::INT);
        let finished = run.finish();
        assert!(!is_alive(tool));
        world.ends(finished, 130, "aborted", Some("SIGINT"));
    }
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
