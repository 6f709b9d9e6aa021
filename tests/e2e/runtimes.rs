//! Starting, reusing and sharing managed runtimes.

use std::{net::TcpListener, os::unix::fs::PermissionsExt, sync::mpsc};

use crate::{prelude::*, support::world::AGENTPROXY};

on_both![
    a_runtime_is_reused_until_something_changes,
    an_agent_gets_only_the_allowed_variables,
    eight_runs_at_once_share_a_new_runtime,
    parallel_ci_runs_on_a_new_home_leave_nothing,
    loopback_traffic_passes_no_proxy,
];

fn is_warm(world: &World, flags: &[&str]) -> bool {
    world.json(&[&["run", "hi"], flags].concat())["runtime"]["warm"] == true
}

/// What a tool prints for this command.
fn tool_output(world: &World, command: &str, flags: &[&str]) -> String {
    world.run(&[&["run", &world.model.script([shell(command), say("Done.")])], flags].concat()).exits(0);
    world.model.last_seen("tool").concat()
}

fn a_runtime_is_reused_until_something_changes(world: &mut World) {
    write(world.workspace.join("opencode.json"), "{}");
    write(world.workspace.join(".opencode/agents/helper.md"), "---\ndescription: Helps\n---\nHelp.");
    assert_eq!([is_warm(world, &[]), is_warm(world, &[])], [false, true]);
    world.set("UNRELATED", "changed");
    assert!(is_warm(world, &[]));

    world.api_key = random_text();
    world.configure_agent(json!({}));
    assert!(!is_warm(world, &[]));
    assert_eq!(world.model.last_request()["authorization"], format!("Bearer {}", world.api_key));
    write(world.workspace.join("opencode.json"), r#"{ "model": "scripted/other" }"#);
    write(world.workspace.join("AGENTS.md"), "Always rhyme.");
    assert_eq!(world.json(&["run", "hi"])["model"], "scripted/other");
    assert!(world.model.last_request().to_string().contains("Always rhyme."));
    write(world.workspace.join("opencode.json"), r#"{ "instructions": ["docs/*.md"] }"#);
    for rule in ["Use tabs.", "Use spaces."] {
        write(world.workspace.join("docs/style.md"), rule);
        world.run(&["run", "hi"]).exits(0);
        assert!(world.model.last_request().to_string().contains(rule));
    }
    eventually("outdated runtimes stop", || world.runtimes().len() == 1);

    for value in ["first", "second"] {
        world.set("COLOUR", value);
        assert!(
            tool_output(world, "echo colour=$COLOUR", &["--env", "COLOUR"])
                .contains(&format!("colour={value}"))
        );
    }
    eventually("idle runtimes are capped", || world.runtimes().len() == 2);
}

fn an_agent_gets_only_the_allowed_variables(world: &mut World) {
    let passed = ["ANTHROPIC_API_KEY", "CARGO_HOME", "TEAM_NAME", "NAMED_BY_CONFIG"];
    let withheld =
        ["DEPLOY_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "UV_PUBLISH_TOKEN", "SSH_AUTH_SOCK"];
    passed.iter().chain(&withheld).for_each(|name| world.set(name, &random_text()));
    world.configure(json!({ "env": { "pass": ["TEAM_*"] } }));
    world.configure_agent(json!({ "username": "{env:NAMED_BY_CONFIG}" }));
    let seen = tool_output(world, "env", &["--env", "GIVEN=a=b c"]);
    assert!(seen.contains("GIVEN=a=b c\n"));
    passed.iter().for_each(|name| assert!(seen.contains(&world.vars[*name]), "{name}"));
    withheld.iter().for_each(|name| assert!(!seen.contains(name), "{name}"));
}

fn at_once(world: &World, count: usize) -> Vec<serde_json::Value> {
    let answers: Vec<_> = (0..count).map(|number| format!("Answer {number}.")).collect();
    let prompts = answers.iter().map(|answer| world.model.script([shell("true"), say(answer)]));
    let runs: Vec<_> = prompts.map(|prompt| world.start(&["run", "--json", &prompt])).collect();
    let results: Vec<_> = runs.into_iter().map(|run| world.completes(run.finish())).collect();
    assert_eq!(results.iter().map(|result| text(&result["answer"])).collect::<Vec<_>>(), answers);
    results
}

fn eight_runs_at_once_share_a_new_runtime(world: &mut World) {
    let results = at_once(world, 8);
    assert!(
        results.iter().all(|result| result["runtime"]["runtimeId"] == results[0]["runtime"]["runtimeId"])
    );
}

fn parallel_ci_runs_on_a_new_home_leave_nothing(world: &mut World) {
    world.set("CI", "true");
    at_once(world, 8);
    assert!(world.runtimes().is_empty());
    let left = std::fs::read_dir(world.index_path().with_added_extension("hosts")).unwrap();
    assert!(!left.flatten().any(|file| file.file_name().to_string_lossy().starts_with("private")));
}

#[test]
fn a_short_run_does_not_disturb_a_long_one() {
    let world = &mut World::new(Agent::V2);
    world.configure(json!({ "runtime": { "keepAlive": 0 } }));
    let gate = Gate::default();
    let long = world.start(&["run", &world.model.script([wait(&gate).say("Long.")])]);
    gate.wait_until_reached();
    assert_eq!([is_warm(world, &[]), is_warm(world, &["--fresh"])], [true, false]);
    world.configure_agent(json!({ "username": "edited" }));
    assert!(!is_warm(world, &[]));
    let runtime = world.runtimes().remove(0);
    gate.open();
    assert_eq!(long.finish().exits(0).stdout, "Long.\n");
    assert!(!is_alive(pid(&runtime["pid"])));
    eventually("the host exits", || !is_alive(pid(&runtime["hostPid"])));
}

#[test]
fn a_started_runtime_serves_ci_until_it_is_stopped() {
    let world = &mut World::new(Agent::V2);
    world.set("CI", "1");
    let runtime = world.json(&["runtime", "start"])["runtime"].clone();
    for _ in 0..2 {
        assert_eq!(
            world.json(&["run", "hi"])["runtime"],
            json!({ "runtimeId": runtime["id"], "mode": "managed", "warm": true })
        );
    }
    assert!(!is_warm(world, &["--env", "OTHER=1"]));
    assert_eq!(world.runtimes().len(), 1);
    world.run(&["runtime", "list"]).mentions(&[
        text(&runtime["id"]),
        "pinned",
        world.agent.version,
        "http://127.0.0.1:",
    ]);
    world.run(&["runtime", "stop", "rt_none"]).exits(1);
    world.run(&["runtime", "stop", "--all"]).exits(0);
    assert!(!is_alive(pid(&runtime["pid"])));
    eventually("the host exits", || !is_alive(pid(&runtime["hostPid"])));
}

fn loopback_traffic_passes_no_proxy(world: &mut World) {
    let (used, uses) = mpsc::channel();
    let proxy = relay::listen(move |_| used.send(()).unwrap());
    ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].iter().for_each(|name| world.set(name, &proxy));
    // Only the agent's own calls to the model are exempted.
    world.set("NO_PROXY", "localhost");
    world.configure_agent(
        json!({ "provider": world.provider_config(&world.model.url.replace("127.0.0.1", "localhost")) }),
    );
    assert_eq!(world.json(&["run", "hi"])["answer"], "ok");
    assert!(uses.try_recv().is_err());
}

#[test]
fn a_pipeline_ends_with_the_run_that_started_the_host() {
    let world = &mut World::new(Agent::V2);
    let pipeline = ["-c", "\"$0\" run hi 2>&1 7>&1 | cat", AGENTPROXY];
    Running::start(&mut world.program("sh", &pipeline)).finish().exits(0).mentions(&["ok\n"]);
    assert_eq!(world.runtimes().len(), 1);
}

#[test]
fn a_fixed_port_is_used_or_named() {
    let world = &mut World::new(Agent::V2);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    world.set("AGENTPROXY_OPENCODE_RUNTIME_PORT", &address.port().to_string());
    world.fails(
        world.run(&["run", "--json", "hi"]).mentions(&[&address.to_string()]),
        5,
        "RUNTIME_START_FAILED",
    );
    drop(taken);
    assert_eq!([is_warm(world, &[]), is_warm(world, &["--env", "OTHER=1"])], [false, false]);
    assert_eq!(world.runtimes()[0]["url"], format!("http://{address}"));
}

#[test]
fn an_idle_runtime_stops_after_its_keep_alive() {
    let world = World::new(Agent::V2);
    world.configure(json!({ "runtime": { "keepAlive": "3s" } }));
    world.run(&["run", "hi"]).exits(0);
    let runtime = world.runtimes().remove(0);
    eventually("all ends", || !is_alive(pid(&runtime["pid"])) && !is_alive(pid(&runtime["hostPid"])));
}

#[test]
fn a_host_whose_folder_is_removed_stops() {
    let world = World::new(Agent::V2);
    let runtime = world.json(&["runtime", "start"])["runtime"].clone();
    std::fs::remove_dir_all(world.index_path().parent().unwrap()).unwrap();
    eventually("all ends", || !is_alive(pid(&runtime["pid"])) && !is_alive(pid(&runtime["hostPid"])));
}

#[test]
fn a_runtime_that_does_not_start_says_why_and_leaves_nothing() {
    let mut world = World::new(Agent::V1);
    world.configure(json!({ "runtime": { "startTimeout": "1s" } }));
    let fake = world.root.join("fake");
    world.set("AGENTPROXY_OPENCODE_BINARY", fake.to_str().unwrap());
    let hang = format!("echo $$ > {}/tool.pid; exec sleep 300", world.workspace.display());
    for (body, reason) in [("echo Out of cheese >&2; exit 3", "Out of cheese"), (&hang, "not ready after 1s")]
    {
        write(&fake, format!("#!/bin/sh\n[ $1 = --version ] && exec echo 1.19.5\n{body}\n"));
        std::fs::set_permissions(&fake, PermissionsExt::from_mode(0o755)).unwrap();
        world.fails(world.run(&["run", "--json", "hi"]).mentions(&[reason]), 5, "RUNTIME_START_FAILED");
    }
    assert!(!is_alive(world.pid_in("tool.pid")));
}

#[test]
fn a_single_turn_loads_only_as_much_of_the_catalog_as_it_can_use() {
    let world = World::untuned(Agent::V1);
    let skips = |flags: &[&str]| {
        let seen = tool_output(
            &world,
            r#"[ -e "$OPENCODE_MODELS_PATH" ] || echo "path=$OPENCODE_MODELS_PATH""#,
            flags,
        );
        assert!(seen.starts_with("path="), "a tool must not find the empty catalog: {seen}");
        seen.starts_with("path=/")
    };
    assert!(skips(&["--fresh"]));
    let lean = world.model.last_request();
    assert!(!skips(&[]));
    let full = world.model.last_request();
    for field in ["model", "tools", "max_tokens", "temperature"] {
        assert_eq!(lean[field], full[field]);
    }
    assert_eq!(world.json(&["run", "--fresh", "hi"])["usage"]["costUsd"], 0.0045);

    world.configure_agent(json!({ "agent": { "general": { "model": "openai/any" } } }));
    assert!(!skips(&["--fresh"]));
    let in_catalog = json!({ "lmstudio": world.provider_config(&world.model.url)["scripted"] });
    world.configure_agent(
        json!({ "provider": in_catalog, "enabled_providers": ["lmstudio"], "model": "lmstudio/main" }),
    );
    assert!(!skips(&["--fresh"]));

    // Only OpenCode's downloaded catalog tells of this model, its address and its price.
    let model = json!({ "id": "main", "name": "Main", "limit": { "context": 90_000, "output": 777 }, "cost": { "input": 1, "output": 2 }, "tool_call": true, "release_date": "2026-01-01" });
    let provider = |id: &str| json!({ "id": id, "name": id, "env": [format!("{id}_API_KEY").to_uppercase()], "npm": "@ai-sdk/openai-compatible", "api": world.model.url, "models": { "main": model } });
    let catalog = json!({ "deepseek": provider("deepseek"), "unused": provider("unused") });
    write(world.home.join(".cache/opencode/models.json"), catalog.to_string());
    write(world.agent_config_path(), json!({ "model": "deepseek/main" }).to_string());
    let key = format!("--env=DEEPSEEK_API_KEY={}", random_text());
    assert!(skips(&["--fresh", &key]));
    assert_eq!(world.json(&["run", "--fresh", &key, "hi"])["usage"]["costUsd"], 0.0012);
    assert_eq!(world.model.last_request()["max_tokens"], 777);
}
