//! `tui`, through a pseudo-terminal.

use std::os::unix::fs::symlink;

use crate::{detached::request, prelude::*, support::sshd::Sshd};

on_both![a_run_is_started_approved_and_seen_to_finish];

fn start(world: &World) -> Terminal {
    let mut terminal = Terminal::start(world, &["tui"]);
    terminal.resize(80, 24);
    terminal
}

/// Presses the keys, and waits until they show.
#[track_caller]
fn until(terminal: &mut Terminal, keys: &str, shown: &str) {
    terminal.press(keys);
    terminal.wait_for(shown);
}

#[track_caller]
fn close(terminal: &mut Terminal, dialog: &str) {
    terminal.press("\x1b");
    terminal.wait_until_gone(dialog);
}

fn a_run_is_started_approved_and_seen_to_finish(world: &mut World) {
    world.configure_agent(json!({ "permission": { "bash": "ask" } }));
    let gate = Gate::default();
    let prompt = world
        .model
        .script([say("Let me write it.\n\n").shell("echo 你好 > hello.txt"), wait(&gate).say("Written. 🎉")]);
    let mut tui = start(world);
    tui.wait_for("No sessions yet");
    until(&mut tui, &format!("n写文件 {prompt}\r"), "Waits for you");
    until(&mut tui, "a", "allow once");
    assert!(tui.screen().contains("│ echo 你好 > hello.txt") && !world.has("hello.txt"));
    until(&mut tui, "y", "1 running");
    gate.open();
    for shown in ["Written. 🎉", "✓ shell echo 你好", "A hello.txt +1", "✓ completed in", "$0.0090"] {
        tui.wait_for(shown);
    }
    assert_eq!(world.read("hello.txt"), "你好\n");

    until(&mut tui, "c", "+你好");
    close(&mut tui, "Changes of");
    tui.wait_for("follow up");
    until(&mut tui, &format!("p{}\r", world.model.script([say("Followed up.")])), "Followed up.");
    until(&mut tui, "2", "managed");
    until(&mut tui, "xy", "No runtime is running");
    tui.press("q");
    tui.exits(0);
    assert!(tui.is_restored());
}

#[test]
fn other_commands_turns_show_live_and_outlive_it() {
    let mut world = World::new(Agent::CLAUDE);
    let mut tui = start(&world);
    tui.wait_for("No sessions yet");
    world.run(&["run", "--name", "walrus", &world.model.script([say("It has tusks.")])]).exits(0);
    tui.wait_for("It has tusks.");
    // A private host's turn, which only the index tells of.
    world.set("CI", "true");
    let question = world.question_step("Which colour?", ["Red", "Blue"]).0;
    let steps = [question, shell("git stash clear"), say("Done.")];
    let run =
        world.start(&["run", "--fresh", "--on-ask", "wait", "--name", "painter", &world.model.script(steps)]);
    tui.wait_for("1 waiting");
    assert!(tui.screen().lines().nth(2).unwrap().contains("painter"));
    until(&mut tui, "a", "Which colour?");
    until(&mut tui, "a", "[2] Blue");
    until(&mut tui, "2\r", "git-discard");
    assert!(world.model.last_seen("tool")[0].contains("Blue"));
    tui.press("q");
    tui.exits(0);
    assert_eq!(request(&world)["detail"], "git stash clear");

    let mut tui = start(&world);
    tui.wait_for("git-discard");
    until(&mut tui, "x", "Abort the turn");
    until(&mut tui, "y", "! aborted");
    run.finish().exits(7);
    until(&mut tui, "/walr\r", "1/1");
    world.skip_onboarding();
    until(&mut tui, "\r", "Claude Code");
    tui.wait_for("It has tusks.");
    until(&mut tui, "/exit", "Exit the");
    until(&mut tui, "\r", "1 Sessions");
    until(&mut tui, "e\x15out.md\r", "Exported");
    assert!(world.read("out.md").contains("It has tusks."));
    until(&mut tui, "sf", ".html");
    close(&mut tui, ".html");
    until(&mut tui, "/\x15walr\rD", "for good");
    until(&mut tui, "y", "No session matches");
    assert_eq!(each(&world.json(&["sessions", "list"])["sessions"], "name"), json!(["painter"]));
}

#[test]
fn the_other_views_open_and_a_refused_run_keeps_its_prompt() {
    let mut world = World::new(Agent::PI);
    world.set("NO_COLOR", "1");
    world.run(&["run", &world.model.script([shell("git stash clear"), say("No.")])]).exits(8);
    let mut tui = start(&world);
    tui.wait_for("✗ failed");
    until(&mut tui, "4", "git stash clear");
    until(&mut tui, "5", "defaultProvider = pi");
    until(&mut tui, "3", "healthy");
    until(&mut tui, "G\r", "scripted/other");
    close(&mut tui, "scripted/other");
    until(&mut tui, "d", "Pi 1.11.0");
    assert!(!tui.has_colour());
    close(&mut tui, "Doctor");
    until(&mut tui, "nKeep this prompt\t\tno/model\r", "There is no model");
    until(&mut tui, "\r", "Keep this prompt");
    tui.resize(120, 40);
    tui.wait_for(&"─".repeat(60));
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let world = World::new(Agent::PI);
    world.run(&["tui"]).exits(2).mentions(&["needs a terminal"]);
    for (sent, exit) in [(Signal::TERM, 143), (Signal::INT, 130), (Signal::HUP, 129)] {
        let mut tui = start(&world);
        tui.wait_for("No sessions yet");
        assert!(!tui.is_restored());
        signal(tui.pid(), sent);
        tui.exits(exit);
        assert!(tui.is_restored());
    }
    let mut tui = start(&world);
    tui.wait_for("No sessions yet");
    let kill_host = || {
        let hello = rpc::Rpc::start(&mut world.command(&["connect"])).call("system.hello", json!({}));
        signal(pid(&hello["pid"]), Signal::KILL);
    };
    kill_host();
    world.run(&["run", "After the crash"]).exits(0);
    tui.wait_for("After the crash");
    // The host ends when its index is replaced, and the next cannot start.
    std::fs::remove_file(world.index_path()).unwrap();
    write(world.index_path(), "damaged ".repeat(100));
    assert!(tui.exits(10).contains("[STORAGE]") && tui.is_restored());
}

#[test]
fn it_works_over_ssh() {
    let (near, far) = (World::new(Agent::PI), World::new(Agent::PI));
    let _sshd = Sshd::start(&near, &far);
    symlink(world::AGENTPROXY, far.root.join("bin/agentproxy")).unwrap();
    let prompt = far.model.script([shell("git stash clear; touch ran"), say("Done there.")]);
    let mut tui =
        Terminal::start(&near, &["--host", "far", "--workspace", far.workspace.to_str().unwrap(), "tui"]);
    tui.wait_for("No sessions yet");
    until(&mut tui, &format!("n{prompt}\r"), "Waits for you");
    until(&mut tui, "ay", "Done there.");
    assert!(far.has("ran") && tui.screen().lines().next().unwrap().trim_end().ends_with("far"));
    tui.press("q");
    tui.exits(0);
    assert!(tui.is_restored());
}
