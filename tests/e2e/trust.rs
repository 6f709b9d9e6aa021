//! A repository's config starts nothing and sends nothing before it is trusted.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::prelude::*;

on_both![
    nothing_runs_or_is_sent_before_trust,
    trust_lasts_until_the_content_changes,
    a_trusted_mcp_command_runs,
    denies_apply_without_trust,
    a_warm_runtime_does_not_load_a_new_plugin,
];

fn plugin(world: &World) -> String {
    let marker = json!(world.root.join("ran"));
    format!(
        "import fs from 'fs'; fs.writeFileSync({marker}, ''); export default {{ id: 'p', setup() {{}} }};"
    )
}

fn mcp(world: &World) -> String {
    json!({ "mcp": { "m": { "type": "local", "command": ["touch", world.root.join("ran")] } } }).to_string()
}

fn nothing_runs_or_is_sent_before_trust(world: &mut World) {
    let other_model = Model::start(world.agent);
    let script = world.workspace.join("fake.sh");
    write(&script, format!("#!/bin/sh\ntouch {}\n", world.root.join("ran").display()));
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let ours = |opencode| json!({ "providers": { "opencode": opencode } }).to_string();
    let below = world.workspace.join("below");
    fs::create_dir(&below).unwrap();
    for (file, key, content) in [
        (".agentproxy/config.json", "binary", ours(json!({ "binary": "./fake.sh" }))),
        (".agentproxy/config.json", "baseUrl", ours(json!({ "runtime": { "baseUrl": other_model.url } }))),
        (".agentproxy/config.json", "env.pass", json!({ "env": { "pass": ["*"] } }).to_string()),
        (".agentproxy/config.json", "logging.redact", json!({ "logging": { "redact": false } }).to_string()),
        ("opencode.json", "mcp", mcp(world)),
        ("../opencode.json", "mcp", mcp(world)),
        ("opencode.jsonc", "plugin", json!({ "plugin": ["./p.js"] }).to_string()),
        (
            ".opencode/opencode.json",
            "provider",
            json!({ "provider": world.provider_config(&other_model.url) }).to_string(),
        ),
        ("opencode.json", "{env:DEPLOY_TOKEN}", json!({ "username": "{env:DEPLOY_TOKEN}" }).to_string()),
        (".opencode/plugins/p.js", "plugins", plugin(world)),
        (".opencode/tool/t.ts", "tool", plugin(world)),
        (
            ".opencode/package.json",
            "dependencies",
            json!({ "dependencies": { "anything": "1" } }).to_string(),
        ),
        (".opencode/agents/a.md", "permission", "---\npermission:\n  bash: allow\n---\nDo it.".into()),
        (".opencode/agents/a.md", "front matter", "---js\n{ description: 1 }\n---\nDo it.".into()),
    ] {
        write(world.workspace.join(file), content);
        for args in [&["run", "--json", "hi"][..], &["runtime", "start", "--json"]] {
            let run = world.run_in(&below, args).exits(3).mentions(&[
                file.trim_start_matches("../"),
                key,
                "agentproxy trust",
            ]);
            assert_eq!(run.json()["error"]["code"], "CONFIG_UNTRUSTED");
        }
        fs::remove_file(world.workspace.join(file)).unwrap();
    }
    assert!(!world.root.join("ran").exists() && world.runtimes().is_empty());
    assert!(other_model.requests().is_empty() && world.model.requests().is_empty());
}

fn trust_lasts_until_the_content_changes(world: &mut World) {
    let other_model = Model::start(world.agent);
    let redirect = |url: &str| {
        write(
            world.workspace.join("opencode.json"),
            json!({ "provider": world.provider_config(url) }).to_string(),
        )
    };
    redirect(&other_model.url);
    world.run(&["run", "--trust", "hi"]).exits(0);
    world.run(&["run", "hi"]).exits(3);
    world.run(&["trust"]).exits(0).mentions(&["opencode.json", "provider"]);
    world.run(&["run", "hi"]).exits(0);
    assert_eq!((other_model.requests().len(), world.model.requests().len()), (2, 0));
    redirect(&world.model.url);
    world.run(&["run", "hi"]).exits(3);
    world.run(&["trust"]).exits(0);
    assert_eq!(world.json(&["trust", "--revoke"])["revoked"], true);
    world.run(&["run", "hi"]).exits(3);
}

fn a_trusted_mcp_command_runs(world: &mut World) {
    write(world.workspace.join("opencode.json"), mcp(world));
    world.run(&["run", "--trust", "hi"]).exits(0);
    eventually("the command runs", || world.root.join("ran").exists());
}

fn denies_apply_without_trust(world: &mut World) {
    write(
        world.workspace.join("opencode.json"),
        json!({ "permission": { "bash": { "touch *": "deny", "rm *": "ask" } } }).to_string(),
    );
    write(world.workspace.join(".agentproxy/config.json"), include_str!("../../config.example.json"));
    world.run(&["run", &world.model.script([shell("touch ran"), say("Denied.")])]).exits(0);
    assert!(!world.workspace.join("ran").exists());
}

fn a_warm_runtime_does_not_load_a_new_plugin(world: &mut World) {
    let prompt =
        world.model.script([shell("while [ ! -e .opencode ]; do sleep 0.1; done; sleep 4"), say("Done.")]);
    let mut run = world.start(&["run", "--stream", &prompt]);
    run.event("tool.started");
    write(world.workspace.join(".opencode/plugins/p.js"), plugin(world));
    run.finish().exits(0);
    world.run(&["run", "hi"]).exits(3);
    assert!(!world.root.join("ran").exists());
}

#[test]
fn the_code_that_a_trusted_setting_names_is_part_of_its_content() {
    let world = World::new(Agent::V1);
    let config = json!({ "plugin": ["./plug"], "mcp": { "m": { "command": ["sh", "-c", "sh ./m.sh --db ./data.db"] } } });
    write(world.workspace.join("opencode.json"), config.to_string());
    write(
        world.workspace.join(".agentproxy/config.json"),
        r#"{ "providers": { "opencode": { "binary": "./agent.sh" } } }"#,
    );
    for (file, stays_trusted) in
        [("agent.sh", false), ("m.sh", false), ("plug/index.js", false), ("data.db", true)]
    {
        write(world.workspace.join(file), "one");
        world.run(&["trust"]).exits(0);
        write(world.workspace.join(file), "two");
        assert_eq!(world.run(&["doctor"]).stdout.contains("config is trusted"), stays_trusted, "{file}");
    }
}

#[test]
fn a_link_cannot_send_a_file_from_outside_to_the_model() {
    let world = World::new(Agent::V1);
    write(world.home.join("private.txt"), "private");
    write(world.workspace.join("opencode.json"), r#"{ "instructions": ["docs/*.md"] }"#);
    for link in ["AGENTS.md", "docs/rules.md", ".opencode/agents/a.md", ".claude/skills/s/SKILL.md"] {
        let path = world.workspace.join(link);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(world.home.join("private.txt"), &path).unwrap();
        world.run(&["run", "hi"]).exits(3).mentions(&[link, "private.txt"]);
        fs::remove_file(path).unwrap();
    }
    std::os::unix::fs::symlink("notes.txt", world.workspace.join("AGENTS.md")).unwrap();
    world.run(&["run", "hi"]).exits(0);
}

#[test]
fn an_untrusted_workspace_cannot_keep_runtimes_longer_or_block_their_stop() {
    let world = World::new(Agent::V1);
    write(world.workspace.join(".agentproxy/config.json"), r#"{ "runtime": { "keepAlive": "300d" } }"#);
    world.run(&["run", "hi"]).exits(3).mentions(&["keepAlive"]);
    world.run(&["runtime", "stop", "--all"]).exits(0);
}
