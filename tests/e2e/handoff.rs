//! `chat`, `provider exec`, completions and help.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use crate::prelude::*;

on_both![chat_opens_the_session_in_its_workspace, chat_uses_the_attached_server, exec_runs_the_real_agent];

/// Checks that the interface shows the session, then goes on with it there.
fn chats(world: &World) {
    let mut terminal = Terminal::start(world, &["chat", "--session", "walrus", "--workspace", "~"]);
    terminal.wait_for("It has tusks.");
    let script = world.model.script([shell("pwd"), say("Typed answer.")]);
    terminal.press(&script);
    terminal.wait_for(&script);
    terminal.press("\r");
    terminal.wait_for("Typed answer.");
    assert!(world.model.last_seen("tool").concat().contains(world.workspace.to_str().unwrap()));
    if !world.vars.contains_key(BASE_URL) {
        world
            .run(&["sessions", "resume", "walrus", "Meanwhile."])
            .exits(1)
            .mentions(&["open in `agentproxy chat`"]);
    }
    terminal.press("\x04");
    terminal.exits(0);
}

fn chat_opens_the_session_in_its_workspace(world: &mut World) {
    world.run(&["run", "--name", "walrus", &world.model.script([say("It has tusks.")])]).exits(0);
    world.run(&["chat"]).exits(2).mentions(&["terminal"]);
    chats(world);
    assert!(!world.home.join(".local/state/opencode/service.json").exists());
    assert_eq!(world.json(&["sessions", "sync"])["updated"], 1);
    assert_eq!(world.json(&["sessions", "show", "walrus"])["session"]["usage"]["inputTokens"], 3000);
    world.run(&["sessions", "resume", "walrus", "Afterwards."]).exits(0);

    world.run(&["runtime", "stop", "--all"]).exits(0);
    fs::remove_dir_all(world.home.join(".local/share/opencode")).unwrap();
    assert!(Terminal::start(world, &["chat", "--session", "walrus"]).exits(1).contains("no longer has"));
}

fn chat_uses_the_attached_server(world: &mut World) {
    let server = world.serve();
    world.set(BASE_URL, &server.url);
    // Only the server's data has the session.
    world.set("XDG_DATA_HOME", world.root.join("elsewhere").to_str().unwrap());
    world.run(&["run", "--name", "walrus", &world.model.script([say("It has tusks.")])]).exits(0);
    chats(world);
}

fn exec_runs_the_real_agent(world: &mut World) {
    world.run(&["provider", "exec", "opencode", "--", "--version"]).exits(0).mentions(&[world.agent.version]);
    assert!(!world.home.join(".local/share/agentproxy").exists());
}

#[test]
fn exec_passes_everything_through_but_the_environment() {
    let mut world = World::new(Agent::V1);
    let script = "#!/bin/sh\ntrap 'echo trapped; exit 42' TERM\n[ -t 1 ] && echo on a terminal && exit 5\n\
        printf '[%s]' \"$@\" \"$PWD\" \"$DEPLOY_TOKEN\" \"$GIVEN\"; echo; echo err >&2; cat\nwhile sleep 0.1; do :; done\n";
    let fake = world.root.join("fake");
    write(&fake, script);
    fs::set_permissions(&fake, PermissionsExt::from_mode(0o755)).unwrap();
    world.set("AGENTPROXY_OPENCODE_BINARY", fake.to_str().unwrap());
    world.set("DEPLOY_TOKEN", &random_text());
    let args =
        ["provider", "exec", "opencode", "--env", "GIVEN=1", "--workspace", "~", "--", "--json", "a b", ""];
    let mut run = Running::start(world.command(&args).stdin(Stdio::piped()));
    std::io::Write::write_all(&mut run.stdin.take().unwrap(), b"\x1b[1mraw\n").unwrap();
    run.line_with("raw");
    run.signal(Signal::TERM);
    let run = run.finish().exits(42);
    assert_eq!(run.stdout, format!("[--json][a b][][{}][][1]\n\x1b[1mraw\ntrapped\n", world.home.display()));
    assert_eq!(run.stderr, "err\n");
    assert!(Terminal::start(&world, &args).exits(5).contains("on a terminal"));
}

#[test]
fn completions_load_in_bash() {
    let world = World::new(Agent::V1);
    for shell in ["zsh", "fish", "bash"] {
        write(
            world.root.join("script"),
            world
                .run(&["completions", shell])
                .exits(0)
                .mentions(&["managed-smoke"])
                .hides("internal-")
                .stdout,
        );
    }
    let complete = "source ../script; COMP_WORDS=(agentproxy sessions ex); COMP_CWORD=2; _agentproxy agentproxy ex sessions; echo $COMPREPLY";
    assert_eq!(Running::start(&mut world.program("bash", &["-c", complete])).finish().stdout, "export\n");
}

#[test]
fn every_command_has_help_with_an_example() {
    let (world, mut pending, mut count) = (World::new(Agent::V1), vec![Vec::<String>::new()], 0);
    while let Some(command) = pending.pop() {
        let args: Vec<_> = command.iter().map(String::as_str).chain(["--help"]).collect();
        let help = world.run(&args).exits(0).mentions(&["Example"]).stdout;
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        pending.extend(names.map(|name| [command.clone(), vec![name.into()]].concat()));
        count += 1;
    }
    assert!(count > 30, "{count}");
}
