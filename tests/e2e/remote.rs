//! `--host` and `remote install`, over a real sshd.

use std::{os::unix::fs::symlink, time::Duration};

use crate::{
    prelude::*,
    support::{relay::Fault, rpc::Rpc, sshd::Sshd},
};

on_both![a_turn_outlives_a_dropped_link];

fn on<'a>(far: &'a World, args: &[&'a str]) -> Vec<&'a str> {
    [&["--host", "far", "--workspace", far.workspace.to_str().unwrap()], args].concat()
}

fn a_turn_outlives_a_dropped_link(far: &mut World) {
    let near = World::new(far.agent);
    let sshd = Sshd::start(&near, far);
    symlink(world::AGENTPROXY, far.root.join("bin/agentproxy")).unwrap();
    let (gate, halves) = (Gate::default(), ["A first half. ".repeat(20), "A second half. ".repeat(20)]);
    let typed = say(&halves[0])
        .wait(&gate)
        .type_out(&halves[1], 7, Duration::ZERO)
        .shell("git stash clear; echo \"$GIVEN\" > ran");
    let prompt = far.model.script([typed, say("Done.")]);
    write(near.workspace.join("local.txt"), "From this side.");
    let flags =
        ["run", "--stream", "--on-ask", "wait", "--file", "local.txt", "--env", "GIVEN=it's $HOME", &prompt];
    let mut run = near.start(&on(far, &flags));
    run.event("text");
    sshd.link.set(Fault::Everything);
    run.line_with("The link dropped");
    gate.open();
    let id = crate::detached::request(far)["id"].take();
    near.run(&on(far, &["approvals", "list"])).exits(9).mentions(&["Cannot reach far"]);
    sshd.link.set(Fault::None);
    assert_eq!(run.event("approval.requested")["id"], id);
    near.run(&on(far, &["approvals", "list"])).exits(0).mentions(&["agentproxy --host far approvals allow"]);
    near.run(&on(far, &["approvals", "allow", text(&id)])).exits(0);
    let finished = run.finish().exits(0);
    assert_eq!(
        finished.streamed_text().replace(". D", ".D"),
        halves.concat().trim_end().to_owned() + "Done."
    );
    assert_eq!((finished.of_type("turn.started").len(), far.model.requests().len()), (1, 2));
    assert!(
        far.read("ran") == "it's $HOME\n" && far.model.last_request().to_string().contains("From this side.")
    );

    let odd = "it's \"$HOME\" `x` \\ 项目";
    assert_eq!(near.json(&on(far, &["sessions", "rename", "last", odd]))["session"]["title"], odd);
    near.run(&on(far, &["sessions", "show", "apx_missing"])).exits(1).mentions(&["SESSION_NOT_FOUND"]);
    let guarded = far.model.script([shell("git stash clear"), say("Watched.")]);
    let id = near.run(&on(far, &["run", "--detach", &guarded])).exits(0).stdout;
    let mut watch = Terminal::start(&near, &on(far, &["sessions", "watch", id.trim()]));
    watch.wait_for("[n] deny");
    sshd.link.set(Fault::Everything);
    watch.answer("[n] deny", "y");
    watch.wait_for("The link dropped");
    sshd.link.set(Fault::None);
    assert!(watch.exits(0).contains("Watched."));
    assert_eq!(near.run(&on(far, &["sessions", "wait", id.trim()])).exits(0).stdout, "Watched.\n");

    // Ctrl-C reaches `ssh` too, and must still stop the turn.
    let mut run = Terminal::start(&near, &on(far, &["run", &far.model.script([shell(LONG_COMMAND)])]));
    let tool = far.pid_in("tool.pid");
    run.press("\x03");
    assert!(!run.exits(130).contains("dropped") && !is_alive(tool));
    let mut client = Rpc::start(&mut near.command(&on(far, &["connect"])));
    assert_eq!(client.call("sessions.get", json!({ "sessionId": "last" }))["session"]["status"], "aborted");
    assert!(!near.index_path().exists());
}

#[test]
fn install_checks_the_machine_and_the_upload_before_it_switches() {
    let (near, far) = (World::new(Agent::V2), World::new(Agent::V2));
    let _sshd = Sshd::start(&near, &far);
    near.run(&on(&far, &["run", "hi"])).exits(4).mentions(&["agentproxy remote install far"]);
    let installed = near.json(&["remote", "install", "far"]);
    let path = far.home.join(".local/bin/agentproxy");
    assert_eq!(
        [&installed["path"], &installed["version"]],
        [path.to_str().unwrap(), env!("CARGO_PKG_VERSION")]
    );
    let original = std::fs::read(world::AGENTPROXY).unwrap();
    assert_eq!(near.run(&on(&far, &["run", "hi"])).exits(0).stdout, "ok\n");

    let mut foreign = original[..4096].to_vec();
    foreign[18] ^= 0x3e ^ 0xb7;
    let other_program = std::fs::read(agents::which("true")).unwrap();
    for (content, exit, cause) in [
        (&foreign[..], 6, "is built for"),
        (&original[..4096], 4, "does not run"),
        (&other_program, 4, "not the wanted"),
        (b"text", 2, "no program"),
    ] {
        write(near.workspace.join("build"), content);
        near.run(&["remote", "install", "far", "--binary", "build"]).exits(exit).mentions(&[cause]);
    }
    // A `cat` that stops early stands in for an upload that is damaged on its way.
    write(far.root.join("bin/cat"), "#!/bin/sh\nhead -c 1000\n");
    Running::start(&mut far.program("chmod", &["+x", "../bin/cat"])).finish().exits(0);
    near.run(&["remote", "install", "far"]).exits(4).mentions(&["SHA-256"]);
    assert!(std::fs::read(&path).unwrap() == original);
    assert_eq!(std::fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    near.run(&["--host=-oProxyCommand=false", "sessions", "list"]).exits(2);
}
