//! The layers of config, and what a mistake in one looks like.

use crate::prelude::*;

#[test]
fn later_layers_win() {
    let mut world = World::new(Agent::V1);
    let storage = |name: &str| json!({ "storage": { "path": name } });
    let creates = |world: &World, flags: &[&str], path: &str| {
        world.run(&[&["sessions", "list", "--trust"], flags].concat()).exits(0);
        assert!(world.root.join(path).exists(), "{path}");
    };
    creates(&world, &[], "home/.local/share/agentproxy/agentproxy.sqlite3");
    world.configure(storage("~/global.db"));
    creates(&world, &[], "home/global.db");
    write(world.workspace.join(".agentproxy/config.json"), storage("project.db").to_string());
    creates(&world, &[], "project/project.db");
    write(
        world.root.join("explicit.json"),
        format!("\u{feff}{:#}\n", storage("explicit.db")).replace('\n', "\r\n"),
    );
    creates(&world, &["--config", "../explicit.json"], "explicit.db");
    world.set("AGENTPROXY_STORAGE_PATH", "variable.db");
    creates(&world, &["--config", "../explicit.json"], "project/variable.db");
    world.set("AGENTPROXY_WORKSPACE", "/nowhere");
    world.run(&["sessions", "list"]).exits(2).mentions(&["/nowhere"]);
    world.run(&["sessions", "list", "--workspace", "~"]).exits(0);
}

#[test]
fn a_mistake_names_its_place_and_the_fix() {
    let mut world = World::new(Agent::V1);
    for (config, expected) in [
        (json!({ "logging": { "levle": "info" } }), ["`logging.levle`", "`logging.level`"]),
        (json!({ "logging": { "level": "loud" } }), ["`logging.level`", "debug"]),
        (json!({ "runtime": { "keepAlive": "a while" } }), ["`runtime.keepAlive`", "10m"]),
        (
            json!({ "providers": { "opencode": { "runtime": { "hostname": "0.0.0.0" } } } }),
            ["hostname", "loopback"],
        ),
        (json!({ "storage": "here" }), ["`storage`", "`storage.path`"]),
    ] {
        world.configure(config);
        world.run(&["run", "hi"]).exits(3).mentions(&["agentproxy/config.json"]).mentions(&expected);
    }
    world.configure(json!({ "providers": { "opencode": { "runtime": { "mode": "attached" } } } }));
    world.run(&["run", "hi"]).exits(3).mentions(&["baseUrl"]);
    world.configure(json!({}));
    world.run(&["run", "--config", "missing.json", "hi"]).exits(3).mentions(&["missing.json"]);
    world.run(&["run", "--provider", "opencod", "hi"]).exits(4).mentions(&["opencode"]);
    world.set("AGENTPROXY_OPENCODE_ENABLED", "maybe");
    world.run(&["run", "hi"]).exits(3).mentions(&["AGENTPROXY_OPENCODE_ENABLED", "true or false"]);
    world.set("AGENTPROXY_OPENCODE_ENABLED", "0");
    world.run(&["run", "hi"]).exits(4).mentions(&["disabled"]);
}

#[test]
fn passthrough_variables_reach_the_agent() {
    let world = World::new(Agent::V2);
    write(world.home.join(".config/agentproxy/agent.json"), r#"{ "model": "scripted/other" }"#);
    world.configure(
        json!({ "providers": { "opencode": { "passthroughEnv": { "OPENCODE_CONFIG": "agent.json" } } } }),
    );
    assert_eq!(world.json(&["run", "hi"])["model"], "scripted/other");
}
