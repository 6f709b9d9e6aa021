//! The shared host's life: one at a time, replaced by an upgrade, and cleaned up after.

use std::os::unix::fs::PermissionsExt;

use crate::{
    detached::{detach, request},
    prelude::*,
    support::rpc::Rpc,
};

on_both![after_it_is_killed_the_next_command_cleans_up];

fn host_of(connect: &mut std::process::Command) -> u32 {
    pid(&Rpc::start(connect).call("system.hello", json!({}))["pid"])
}

#[test]
fn racing_starts_get_one_private_host() {
    let world = World::new(Agent::V2);
    let mut clients = [0; 12].map(|_| Rpc::start(&mut world.command(&["connect"])));
    let hosts = clients.each_mut().map(|client| pid(&client.call("system.hello", json!({}))["pid"]));
    assert_eq!(hosts, [hosts[0]; 12]);
    let folder = world.index_path().with_added_extension("hosts");
    let sockets = std::fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "sock"));
    let modes: Vec<_> = sockets
        .chain([folder.clone()])
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600, 0o700]);
    drop(clients);
    eventually("the host ends with its last client", || !is_alive(hosts[0]));
}

#[test]
fn an_upgrade_replaces_an_idle_host_and_lets_a_busy_one_finish() {
    let world = World::new(Agent::V2);
    let [second, third] = ["second", "third"].map(|name| {
        let copy = world.root.join(name);
        Running::start(&mut world.program("cp", &[world::AGENTPROXY, copy.to_str().unwrap()]))
            .finish()
            .exits(0);
        copy
    });
    let id = detach(&world, [shell("git stash clear"), say("Finished.")], &[]);
    let (approval, old) = (request(&world), world.runtimes().remove(0));
    let upgraded = |args: &[&str]| Running::start(&mut world.program(&second, args)).finish();
    upgraded(&["run", "hi"]).exits(0);
    let idle = host_of(&mut world.program(&second, &["connect"]));
    assert!(idle != pid(&old["hostPid"]) && is_alive(pid(&old["hostPid"])));
    upgraded(&["approvals", "allow", text(&approval["id"])]).exits(0);
    assert_eq!(upgraded(&["sessions", "wait", &id]).exits(0).stdout, "Finished.\n");
    eventually("the old host ends", || !is_alive(pid(&old["hostPid"])) && !is_alive(pid(&old["pid"])));

    assert_ne!(host_of(&mut world.program(&third, &["connect"])), idle);
    eventually("the idle host is replaced", || !is_alive(idle));
    assert_eq!(world.runtimes().len(), 0);
}

fn after_it_is_killed_the_next_command_cleans_up(world: &mut World) {
    let id = detach(world, [shell("true"), shell(LONG_COMMAND)], &[]);
    let (tool, runtime) = (world.pid_in("tool.pid"), world.runtimes().remove(0));
    let mut watch = world.start(&["sessions", "watch", &id, "--stream"]);
    watch.event("usage");
    let mut client = Rpc::start(&mut world.command(&["connect"]));
    client.call("turn.subscribe", json!({ "sessionId": id }));
    client.process.stdin = None;
    // Its supervisor would end the runtime by itself, so that goes first.
    let parent =
        Running::start(&mut world.program("ps", &["-o", "ppid=", "-p", &runtime["pid"].to_string()]))
            .finish();
    let (host, supervisor) = (pid(&runtime["hostPid"]), parent.stdout.trim().parse().unwrap());
    [host, supervisor].into_iter().for_each(|process| signal(process, Signal::STOP));
    [supervisor, host].into_iter().for_each(|process| signal(process, Signal::KILL));
    let watched = watch.finish().exits(9).json();
    client.process.finish().exits(9);
    assert!(is_alive(tool));

    assert_eq!(world.json(&["sessions", "list"])["sessions"][0]["status"], "interrupted");
    assert!(!is_alive(tool) && !is_alive(pid(&runtime["pid"])));
    let waited =
        world.ends(world.run(&["sessions", "wait", &id, "--json"]), 9, "interrupted", Some("RUNTIME_LOST"));
    assert_eq!((&waited["usage"], &waited["turnId"]), (&watched["usage"], &watched["turnId"]));
    assert_eq!(
        world.run(&["sessions", "resume", &id, &world.model.script([say("Resumed.")])]).exits(0).stdout,
        "Resumed.\n"
    );
}
