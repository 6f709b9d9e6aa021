//! `doctor`, `providers list` and `providers inspect`.

use serde_json::Value;

use crate::prelude::*;

on_both![
    a_check_that_did_not_run_is_skipped,
    the_model_and_mcp_servers_are_checked,
    an_attached_server_is_checked_and_its_keys_stay_hidden,
    an_untrusted_workspace_is_not_loaded,
    leftovers_are_found_and_fixed,
    providers_are_listed_and_inspected,
];

fn statuses(run: &Finished, ids: &str) -> String {
    let checks = run.json()["checks"].as_array().unwrap().clone();
    let status =
        |id| checks.iter().find(|check| check["id"] == id).map(|check| text(&check["status"]).to_owned());
    ids.split(' ').map(|id| status(id).unwrap()).collect::<Vec<_>>().join(" ")
}

fn doctor(world: &World, flags: &[&str]) -> Finished {
    world.run(&[&["doctor", "--json", "--debug"], flags].concat()).hides(&world.api_key)
}

const NEED_RUNTIME: &str = "runtime events model mcp";

fn a_check_that_did_not_run_is_skipped(world: &mut World) {
    let plain = doctor(world, &[]).exits(0).mentions(&["--managed-smoke", world.agent.version]);
    assert_eq!(
        statuses(&plain, "config trust index binary git stale-rows leftovers"),
        ["passed"; 7].join(" ")
    );
    assert_eq!(statuses(&plain, NEED_RUNTIME), ["skipped"; 4].join(" "));
    assert_eq!(
        statuses(&doctor(world, &["--managed-smoke"]).exits(0), NEED_RUNTIME),
        ["passed"; 4].join(" ")
    );
    assert!(world.runtimes().is_empty() && world.model.requests().is_empty());
    world.run(&["runtime", "start"]).exits(0);
    world
        .run(&["doctor"])
        .exits(0)
        .mentions(&["is running and answers", "should work here"])
        .hides("skipped");

    world.set("PATH", "/nowhere");
    let bare = doctor(world, &["--managed-smoke"]).exits(4).mentions(&["providers install opencode"]);
    assert_eq!(statuses(&bare, "binary git ripgrep runtime"), "failed warning warning skipped");
    write(world.agent_config_path(), "{");
    assert_eq!(
        statuses(&doctor(world, &[]).exits(3), "config trust index binary"),
        "failed skipped passed skipped"
    );
}

fn the_model_and_mcp_servers_are_checked(world: &mut World) {
    world.vars.remove("OPENCODE_MODELS_PATH");
    world.configure_agent(json!({ "model": "scripted/retired", "mcp": { "broken": { "type": "local", "command": ["false"] } } }));
    let run = doctor(world, &["--managed-smoke"]).exits(11).mentions(&[
        "scripted/retired",
        "scripted/main",
        "broken failed",
    ]);
    assert_eq!(statuses(&run, NEED_RUNTIME), "passed passed failed warning");

    let mut provider = world.provider_config(&world.model.url);
    provider["scripted"]["options"]["apiKey"] = "{env:FORGOTTEN}".into();
    world.configure_agent(json!({ "provider": provider }));
    doctor(world, &["--managed-smoke"]).exits(11).mentions(&["key is empty"]);

    write(world.agent_config_path(), "{}");
    assert_eq!(statuses(&doctor(world, &[]).mentions(&["hosted free model"]), "model"), "warning");
    // OpenCode 2's offline switch removes the free models.
    let (exit, said) =
        if world.agent == Agent::V1 { (0, "hosted free model opencode/") } else { (11, "no model to use") };
    doctor(world, &["--managed-smoke"]).exits(exit).mentions(&[said]);
}

fn an_attached_server_is_checked_and_its_keys_stay_hidden(world: &mut World) {
    let server = world.serve();
    world.set(BASE_URL, &server.url);
    assert_eq!(
        statuses(&doctor(world, &[]).exits(0), "binary runtime events model"),
        "skipped passed passed passed"
    );
    world.run(&["providers", "inspect", "opencode", "--debug", "--verbose"]).exits(0).hides(&world.api_key);
    assert!(!world.stored().contains(&world.api_key));
    drop(server);
    assert_eq!(statuses(&doctor(world, &[]).exits(9), NEED_RUNTIME), "failed skipped skipped skipped");
}

fn an_untrusted_workspace_is_not_loaded(world: &mut World) {
    let ran = world.root.join("ran");
    write(
        world.workspace.join("opencode.json"),
        json!({ "mcp": { "m": { "type": "local", "command": ["touch", ran] } } }).to_string(),
    );
    let run = doctor(world, &["--managed-smoke"]).exits(3).mentions(&["opencode.json", "agentproxy trust"]);
    assert_eq!(statuses(&run, "config trust runtime"), "passed failed skipped");
    for args in [
        &["providers", "inspect", "opencode"][..],
        &["sessions", "sync"],
        &["provider", "exec", "opencode", "--", "mcp", "list"],
    ] {
        world.run(args).exits(3);
    }
    assert!(!ran.exists());
}

fn leftovers_are_found_and_fixed(world: &mut World) {
    let _run = world.start(&["run", &world.model.script([shell(LONG_COMMAND)])]);
    let (tool, runtime) = (world.pid_in("tool.pid"), world.runtimes().remove(0));
    assert_eq!(statuses(&doctor(world, &["--fix"]), "stale-rows leftovers"), "passed passed");
    let parent =
        Running::start(&mut world.program("ps", &["-o", "ppid=", "-p", &runtime["pid"].to_string()]))
            .finish();
    // Both are frozen first, since either would clean up after the other.
    let keepers = [pid(&runtime["hostPid"]), parent.stdout.trim().parse().unwrap()];
    signal(pid(&runtime["pid"]), Signal::STOP);
    [Signal::STOP, Signal::KILL]
        .into_iter()
        .for_each(|which| keepers.into_iter().rev().for_each(|keeper| signal(keeper, which)));
    eventually("they end", || !keepers.into_iter().any(is_alive));
    assert_eq!(
        statuses(&doctor(world, &[]).mentions(&["--fix", &tool.to_string()]), "stale-rows leftovers"),
        "warning warning"
    );
    assert_eq!(statuses(&doctor(world, &["--fix"]), "stale-rows leftovers"), "passed passed");
    assert!(!is_alive(tool) && !is_alive(pid(&runtime["pid"])));
    assert_eq!(world.json(&["sessions", "show", "last"])["session"]["status"], "interrupted");
}

fn providers_are_listed_and_inspected(world: &mut World) {
    let listed = |world: &World| -> Value { world.json(&["providers", "list"])["providers"][0].clone() };
    assert_eq!(
        json!([listed(world)["version"], listed(world)["health"]["status"]]),
        json!([world.agent.version, "untried"])
    );
    assert!(world.runtimes().is_empty());
    let provider = world
        .run(&["providers", "inspect", "opencode", "--json", "--debug"])
        .exits(0)
        .hides(&world.api_key)
        .json()["provider"]
        .clone();
    assert_eq!(
        provider["models"][0],
        json!({ "id": "scripted/main", "contextTokens": 100_000_000, "inputPrice": 3.0, "outputPrice": 15.0 })
    );
    assert_eq!(
        json!([provider["version"], provider["defaultModel"]]),
        json!([world.agent.version, "scripted/main"])
    );
    world
        .run(&["providers", "inspect", "opencode"])
        .mentions(&["100,000,000", "$15.00", "plan"])
        .hides("share");
    assert_eq!(listed(world)["health"]["status"], "healthy");
    world.run(&["providers", "inspect", "nope"]).exits(4);
    world.set("PATH", "/nowhere");
    world.run(&["providers", "list"]).exits(0).mentions(&["unavailable", "providers install"]);
}

#[test]
fn a_setting_that_would_stop_every_run_fails() {
    for (agent, turn, exit, named) in [
        (Agent::CODEX, json!({ "maxCost": 2 }), 6, "turn.maxCost"),
        (Agent::V2, json!({ "fallbackModel": "no/such" }), 11, "turn.fallbackModel"),
    ] {
        let world = World::new(agent);
        world.configure(json!({ "turn": turn }));
        for command in [["doctor", "--managed-smoke"], ["run", "hi"]] {
            world.run(&command).exits(exit).mentions(&[named]);
        }
    }
}
