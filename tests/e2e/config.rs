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

#[test]
fn get_names_each_layer_and_hides_secrets() {
    let (mut world, password) = (World::new(Agent::V1), random_text());
    let passed = json!({ "passthroughEnv": { "OPENCODE_SERVER_PASSWORD": password } });
    world.configure(json!({ "turn": { "timeout": "5m" }, "providers": { "opencode": passed } }));
    world.set("AGENTPROXY_OPENCODE_RUNTIME_PORT", "4100");
    assert_eq!(world.run(&["config", "get", "turn.timeout"]).stdout, "5m\n");
    assert_eq!(world.json(&["config", "get", "providers.opencode.runtime.port"])["value"], 4100);
    assert_eq!(
        world.json(&["config", "get", "logging"])["value"],
        json!({ "level": "info", "redact": true })
    );
    assert_eq!(world.json(&["config", "get", "providers.opencode.runtime.baseUrl"])["value"], json!(null));
    let layers = [
        "5m  (/",
        "agentproxy/config.json)",
        "4100  (AGENTPROXY_OPENCODE_RUNTIME_PORT)",
        "info  (built-in)",
        "opencode  (flag)",
    ];
    world.run(&["config", "get", "--verbose", "--provider", "opencode"]).mentions(&layers).hides(&password);
    world.run(&["config", "get", "--json"]).exits(0).hides(&password);
    world.run(&["config", "get", "turn.timout"]).exits(2).mentions(&["turn.timeout"]);
}

#[test]
fn set_and_unset_keep_the_rest_of_the_file() {
    let world = World::new(Agent::V1);
    let file = world.home.join(".config/agentproxy/config.json");
    let original = "{\r\n    // Mine.\r\n    \"logging\": { \"level\": \"warn\" }\r\n}\r\n";
    write(&file, original);
    let content = || std::fs::read_to_string(&file).unwrap();
    for (key, value) in [
        ("logging.level", "loud"),
        ("loging.level", "info"),
        ("defaultProvider", "x"),
        ("providers.opencode.passthroughEnv.OPENCODE_CONFIG", "a"),
    ] {
        world.run(&["config", "set", key, value]).exits(2);
    }
    assert_eq!(content(), original);
    world.run(&["config", "set", "providers.opencode.runtime.port", "4100"]).exits(0);
    assert_eq!(world.json(&["config", "get", "providers.opencode.runtime.port"])["value"], 4100);
    world.run(&["config", "unset", "providers.opencode.runtime.port"]).exits(0);
    assert_eq!(content(), original);

    let keys = [
        ["turn.timeout", "1m"],
        ["runtime.maxIdle", "5"],
        ["logging.redact", "false"],
        ["env.pass", "[\"A_*\"]"],
    ];
    keys.map(|[key, value]| world.start(&["config", "set", key, value]))
        .into_iter()
        .for_each(|set| drop(set.finish().exits(0)));
    keys.iter().for_each(|[key, value]| assert_eq!(world.run(&["config", "get", key]).stdout.trim(), *value));

    write(&file, r#"{ "loging": 1 }"#);
    world.run(&["config", "unset", "loging"]).exits(0);
    world.run(&["config", "get"]).exits(0);
    write(&file, "{ broken");
    world.run(&["config", "set", "turn.timeout", "1m"]).exits(3);
    assert_eq!(content(), "{ broken");
}

#[test]
fn set_can_choose_the_projects_file_or_another() {
    let world = World::new(Agent::V1);
    let below = world.workspace.join("below");
    write(below.join("file"), "");
    world.run_in(&below, &["config", "set", "storage.path", "index.db", "--project"]).exits(0);
    assert!(
        std::fs::read_to_string(world.workspace.join(".agentproxy/config.json"))
            .unwrap()
            .contains("\"./below/index.db\"")
    );
    assert_eq!(world.json(&["config", "get", "storage.path"])["value"], json!(below.join("index.db")));
    world
        .run(&["config", "set", "providers.opencode.runtime.baseUrl", "http://127.0.0.1:1", "--project"])
        .exits(0);
    assert_eq!(world.json(&["config", "get", "providers.opencode.runtime.mode"])["value"], "attached");
    world.run(&["config", "set", "turn.timeout", "90", "--config", "../new.json"]).exits(0);
    assert_eq!(world.json(&["config", "get", "turn.timeout", "--config", "../new.json"])["value"], 90);
    world.run(&["config", "set", "storage.path", "other.db"]).exits(0).mentions(&["overridden by"]);

    let project_file = world.workspace.join(".agentproxy/config.json");
    std::fs::remove_file(&project_file).unwrap();
    std::os::unix::fs::symlink(world.root.join("new.json"), project_file).unwrap();
    world.run(&["config", "set", "turn.timeout", "1", "--project"]).exits(2).mentions(&["links out"]);
}

#[test]
fn the_example_fits_the_schema_and_holds_the_defaults() {
    let world = World::new(Agent::V1);
    let schema =
        jsonschema::validator_for(&serde_json::from_str(&world.run(&["config", "schema"]).stdout).unwrap())
            .unwrap();
    let example = include_str!("../../config.example.json");
    assert!(schema.is_valid(&serde_json::from_str(example).unwrap()));
    assert!(
        !schema.is_valid(&json!({ "logging": { "level": "loud" } }))
            && !schema.is_valid(&json!({ "loging": {} }))
    );
    write(world.root.join("example.json"), example);
    assert_eq!(world.json(&["config", "get", "--config", "../example.json"]), world.json(&["config", "get"]));
    let manual = include_str!("../../docs/configuration.md");
    for line in world.run(&["config", "get"]).stdout.lines() {
        let parts: Vec<_> = line.split(' ').next().unwrap().split('.').collect();
        let key = if let ["providers", _, key] = parts[..] {
            format!("providers.ID.{key}")
        } else {
            parts.join(".")
        };
        assert!(manual.contains(&format!("`{key}`")), "{line}");
    }
}
