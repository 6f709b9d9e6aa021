//! Finding, refusing and installing the agent.

use std::{fs, os::unix::fs::symlink};

use crate::prelude::*;

/// Lets npm install the pinned packages from the tests' own cache, offline.
pub fn with_npm(world: &mut World) {
    ["node", "npm"]
        .iter()
        .for_each(|tool| drop(symlink(agents::which(tool), world.root.join("bin").join(tool))));
    let registry =
        std::process::Command::new("npm").args(["config", "get", "registry"]).output().unwrap().stdout;
    world.set("npm_config_registry", String::from_utf8(registry).unwrap().trim());
    world.set("npm_config_cache", agents::npm_cache().to_str().unwrap());
}

#[test]
fn run_installs_a_missing_agent_only_when_asked() {
    let mut world = World::new(Agent::V1);
    with_npm(&mut world);
    fs::remove_file(world.root.join("bin/opencode")).unwrap();
    world.run(&["run", "hi"]).exits(4).mentions(&["agentproxy providers install opencode"]);
    assert_eq!(
        world.run(&["run", "--install", "hi"]).exits(0).mentions(&["opencode-ai@1.19.5"]).stdout,
        "ok\n"
    );
    world.run(&["run", "--install", "hi"]).exits(0).hides("Installing");
    assert_eq!(world.runtimes()[0]["version"], "1.19.5");
}

#[test]
fn data_from_opencode_2_gets_opencode_2() {
    let mut world = World::new(Agent::V2);
    with_npm(&mut world);
    world.run(&["run", "--fresh", "hi"]).exits(0);
    let with_v1 =
        Running::start(world.command(&["run", "hi"]).env("AGENTPROXY_OPENCODE_BINARY", Agent::V1.binary()));
    with_v1.finish().exits(5).mentions(&["which OpenCode 2 created"]);
    let installed = world.json(&["providers", "install", "opencode"]);
    assert_eq!((&installed["version"], &installed["inUse"]), (&json!("2.2.5"), &json!(false)));
    assert!(text(&installed["binary"]).starts_with(world.home.to_str().unwrap()));
    fs::remove_file(world.root.join("bin/opencode")).unwrap();
    world.run(&["sessions", "resume", "last", "-p", "again"]).exits(0);
}

#[test]
fn an_old_agent_is_refused_and_left_in_place() {
    let mut world = World::new(Agent::TOO_OLD);
    let upgrade = ["1.18.3 is too old", "npm install -g opencode-ai@1.19.5"];
    world.fails(world.run(&["run", "--json", "hi"]).mentions(&upgrade), 4, "PROVIDER_TOO_OLD");
    let server = world.serve();
    Running::start(world.command(&["run", "hi"]).env(BASE_URL, &server.url))
        .finish()
        .exits(4)
        .mentions(&upgrade);
    drop(server);
    Agent::V1.binary();
    with_npm(&mut world);
    world.run(&["run", "--install", "hi"]).exits(0);
    assert_eq!(fs::read_link(world.root.join("bin/opencode")).unwrap(), Agent::TOO_OLD.binary());
}

#[test]
fn a_failed_install_leaves_nothing() {
    let mut world = World::new(Agent::V1);
    with_npm(&mut world);
    world.set("npm_config_cache", world.root.join("empty").to_str().unwrap());
    world
        .run(&["providers", "install", "opencode"])
        .exits(4)
        .mentions(&["Cannot install opencode-ai@1.19.5"]);
    assert_eq!(fs::read_dir(world.home.join(".local/share/agentproxy/agents/opencode")).unwrap().count(), 0);
}

on_both![a_binary_from_outside_npm_is_asked_for_its_version];

fn a_binary_from_outside_npm_is_asked_for_its_version(world: &mut World) {
    let link = world.root.join("bin/opencode");
    fs::remove_file(&link).unwrap();
    write(&link, format!("#!/bin/sh\nexec '{}' \"$@\"\n", world.agent.binary().display()));
    fs::set_permissions(&link, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    world.run(&["run", "hi"]).exits(0);
    assert_eq!(world.runtimes()[0]["version"], world.agent.version);
}
