//! What is particular to one of the agents on stdio, and to having several at once.

use std::{fs, os::unix::fs::symlink};

use crate::prelude::*;

fn session_file(world: &World) -> std::path::PathBuf {
    let files = walkdir::WalkDir::new(world.history_dir()).into_iter().flatten().map(|file| file.into_path());
    files.filter(|file| fs::read_to_string(file).is_ok_and(|text| text.contains("walrus"))).last().unwrap()
}

#[test]
fn one_list_covers_all_five_and_a_damaged_file_is_passed_over() {
    let agents = [Agent::V2, Agent::CLAUDE, Agent::CODEX, Agent::GEMINI, Agent::PI];
    let mut world = World::new(Agent::V2);
    for agent in agents {
        (world.agent, world.model) = (agent, Model::start(agent));
        world.use_model(&world.model.url.clone());
        Running::start(&mut world.own_command(&format!("The walrus of {}", agent.id))).finish().exits(0);
    }
    let file = session_file(&world);
    let (whole, damaged) = (fs::read_to_string(&file).unwrap(), file.with_file_name("damaged.jsonl"));
    write(&damaged, b"{\"type\":\"sess\xff\0\n");
    write(&file, format!("\u{feff}{}{{\"type\":\"mess", whole.replace('\n', "\r\n")));
    // Only OpenCode is on PATH: the others' files are read without them.
    let synced = world.json(&["sessions", "sync"]);
    assert_eq!(json!([synced["added"], synced["notes"].as_array().unwrap().len()]), json!([5, 1]));
    assert!(text(&synced["notes"][0]).contains("damaged.jsonl"));
    let listed = world.json(&["sessions", "list"])["sessions"].take();
    assert_eq!(each(&listed, "providerId"), json!(["pi", "gemini", "codex", "claude", "opencode"]));
    assert_eq!(listed[0]["title"], "The walrus of pi");

    // A file with the same size and time is not read again.
    let sync = || world.json(&["sessions", "sync", "--provider", "pi"]);
    let (length, modified) = file.metadata().map(|file| (file.len(), file.modified().unwrap())).unwrap();
    write(&file, vec![b'x'; length as usize]);
    fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    fs::remove_file(damaged).unwrap();
    assert_eq!(json!([sync()["found"], sync()["notes"]]), json!([1, []]));
    write(&file, whole + "{\"type\":\"session_info\",\"name\":\"Named there\"}\n");
    assert_eq!(sync()["updated"], 1);
    assert_eq!(world.json(&["sessions", "show", text(&listed[0]["id"])])["session"]["title"], "Named there");
    fs::remove_file(&file).unwrap();
    assert_eq!(sync()["lost"], 1);
}

#[test]
fn an_agent_is_installed_when_asked_and_missed_only_when_selected() {
    for agent in [Agent::CLAUDE, Agent::CODEX, Agent::GEMINI, Agent::PI] {
        let mut world = World::new(agent);
        crate::install::with_npm(&mut world);
        fs::remove_file(world.root.join("bin").join(agent.id)).unwrap();
        world.run(&["doctor"]).exits(4).mentions(&[&format!("providers install {}", agent.id)]);
        assert_eq!(world.json(&["providers", "install", agent.id])["version"], agent.version);
        assert_eq!(world.run(&["run", "hi"]).exits(0).stdout, "ok\n");
    }
}

#[test]
fn any_acp_agent_can_be_declared() {
    let mut world = World::new(Agent::GEMINI);
    symlink(Agent::GEMINI.binary(), world.root.join("bin/other")).unwrap();
    world.set("AGENTPROXY_DEFAULT_PROVIDER", "other");
    world.run(&["run", "hi"]).exits(4).mentions(&["claude"]);
    world.run(&["config", "set", "acpAgents", r#"{ "claude": ["other"] }"#]).exits(2);
    world.configure(json!({ "env": { "pass": ["GEMINI_*", "GOOGLE_*"] } }));
    world.run(&["config", "set", "acpAgents", r#"{ "other": ["other", "--acp"] }"#]).exits(0);
    let prompt = world.model.script([shell("git stash clear"), say("I went on.")]);
    let result = world.fails(world.run(&["run", "--json", &prompt]), 8, "REQUEST_DENIED");
    assert_eq!(json!([result["providerId"], result["answer"]]), json!(["other", "I went on."]));
    world.run(&["sessions", "resume", "last", "Again."]).exits(0);
    assert!(world.model.last_seen("assistant").concat().contains("I went on."));
    for command in [&["sessions", "export", "last"][..], &["providers", "install", "other"]] {
        world.run(command).exits(6);
    }
    write(world.workspace.join(".agentproxy/config.json"), r#"{ "acpAgents": { "other": ["sh"] } }"#);
    world.run(&["run", "hi"]).exits(3).mentions(&["acpAgents"]);
}

#[test]
fn the_guard_fails_closed_on_gemini() {
    let mut world = World::new(Agent::GEMINI);
    // It takes `cat` to be safe, and runs it without asking.
    world.configure(json!({ "policy": { "deny": ["cat notes.txt"] } }));
    let prompt = world.model.script([shell("cat notes.txt"), wait(&Gate::default())]);
    world.fails(world.run(&["run", "--json", &prompt]).mentions(&["may have run"]), 8, "REQUEST_DENIED");
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'git'\ndecision = 'allow'\npriority = 100\n";
    write(world.home.join(".gemini/policies/own.toml"), rule);
    world.run(&["run", "hi"]).exits(6).mentions(&["own.toml", "policy.guard"]);
    world.set("AGENTPROXY_GUARD", "off");
    world.run(&["run", "hi"]).exits(0);
}

#[test]
fn codex_starts_without_its_launcher_and_finds_its_own_tools() {
    let world = World::new(Agent::CODEX);
    let node = world.root.join("bin/node");
    fs::remove_file(&node).unwrap();
    std::os::unix::fs::symlink(crate::support::agents::which("false"), node).unwrap();
    world.run(&["run", &world.model.script([shell("command -v rg > found"), say("Done.")])]).exits(0);
    assert!(world.read("found").contains("codex-path/rg"));
}

#[test]
fn the_guard_fails_closed_on_codex() {
    let world = World::new(Agent::CODEX);
    let gate = Gate::default();
    let run = world.start(&["run", &world.model.script([wait(&gate).shell("touch ran"), say("Done.")])]);
    gate.wait_until_reached();
    let socket = format!("{}.hosts/{}.sock", world.index_path().display(), text(&world.runtimes()[0]["id"]));
    fs::remove_file(socket).unwrap();
    gate.open();
    run.finish();
    assert!(!world.has("ran") && world.model.last_seen("tool")[0].contains("guard did not answer"));
    assert!(!world.model.last_request()["tools"].to_string().contains(r#""tty""#));

    let config = fs::read_to_string(world.agent_config_path()).unwrap();
    write(world.agent_config_path(), config.replace("plugins = false", "plugins = false, hooks = false"));
    world
        .run(&["run", &world.model.script([shell("touch ran"), say("Done.")])])
        .exits(6)
        .mentions(&["hooks"]);
    assert!(!world.has("ran"));
}

#[test]
fn an_edit_is_shown_as_a_diff_before_it_is_made() {
    for agent in [Agent::CLAUDE, Agent::CODEX, Agent::GEMINI] {
        let world = World::new(agent);
        let config = fs::read_to_string(world.agent_config_path()).unwrap();
        write(world.agent_config_path(), config.replace("danger-full-access", "read-only"));
        let run = world.start(&[
            "run",
            "--on-ask",
            "wait",
            &world.model.script([world.write_step("new.txt", "two\n"), say("Done.")]),
        ]);
        let asked = crate::detached::request(&world);
        assert_eq!(json!([asked["tool"], asked["detail"]]), json!(["edit", "new.txt"]));
        assert!(text(&asked["diff"]).ends_with("+++ b/new.txt\n@@ -0,0 +1,1 @@\n+two\n"), "{asked}");
        world.run(&["approvals", "deny", text(&asked["id"]), "--reason", "Not that file"]).exits(0);
        run.finish().exits(0);
        assert!(!world.has("new.txt"));
        assert_eq!(world.model.last_request().to_string().contains("Not that file"), world.can("reasons"));
    }
}

#[test]
fn an_image_reaches_the_model_and_a_missing_key_is_named() {
    use base64::Engine;
    let pixel =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
    for (agent, key) in [
        (Agent::CLAUDE, "ANTHROPIC_API_KEY"),
        (Agent::CODEX, "SCRIPTED_KEY"),
        (Agent::GEMINI, "GEMINI_API_KEY"),
    ] {
        let mut world = World::new(agent);
        write(
            world.workspace.join("dot.png"),
            base64::engine::general_purpose::STANDARD.decode(pixel).unwrap(),
        );
        world.run(&["run", "--file", "dot.png", "Look."]).exits(0);
        assert!(world.model.last_request().to_string().contains("image/png"), "{agent:?}");
        world.vars.remove(key);
        world.fails(world.run(&["run", "--json", "hi"]), 11, "MODEL_AUTH");
    }
}

#[test]
fn pis_missing_default_model_is_not_replaced() {
    let world = World::new(Agent::PI);
    write(world.agent_config_path(), r#"{ "defaultProvider": "scripted", "defaultModel": "retired" }"#);
    world.fails(world.run(&["run", "--json", "hi"]).mentions(&["scripted/retired"]), 11, "MODEL_UNKNOWN");
    write(world.agent_config_path(), r#"{ "defaultProvider": "scripted", "defaultModel": "other", }"#);
    world.run(&["run", "hi"]).exits(3).mentions(&["trailing comma"]);
    assert!(world.model.requests().is_empty());
}

#[test]
fn an_answer_that_gemini_lets_break_off_is_no_success() {
    let world = World::new(Agent::GEMINI);
    let prompt = world.model.script([say("The first half, ").cut()]);
    world.fails(world.run(&["run", "--json", &prompt]).mentions(&["broke off"]), 11, "MODEL_UNAVAILABLE");
}

#[test]
fn a_repository_without_trust_gets_no_variable_and_no_outside_file() {
    let (mut world, token) = (World::new(Agent::CLAUDE), random_text());
    world.set("DEPLOY_TOKEN", &token);
    world.set("AGENTPROXY_ON_ASK", "allow");
    let settings = "\u{feff}{\r\n\"language\": \"$DEPLOY_TOKEN\", \"permissions\": { \"deny\": [\"Bash(mkdir *)\"] }\r\n}";
    write(world.workspace.join(".claude/settings.json"), settings);
    let skill = world.workspace.join(".claude/skills/plain/SKILL.md");
    write(&skill, "---\nname: plain\ndescription: Words\n---\nUse `println!`touch ran` here.");
    let steps =
        [call("Skill", json!({ "skill": "plain" })), shell("env > seen"), shell("mkdir ran"), say("Done.")];
    world.run(&["run", &world.model.script(steps)]).exits(0);
    assert!(!world.read("seen").contains(&token) && !world.has("ran"));
    write(world.home.join("private"), "");
    symlink(world.home.join("private"), world.workspace.join(".claude/CLAUDE.md")).unwrap();
    write(&skill, "---\nname: plain\n\"hooks\": {}\n---\n");
    world.run(&["run", "hi"]).exits(3).mentions(&["CLAUDE.md", "plain/SKILL.md", "hooks"]);
}

#[test]
fn claude_codes_own_settings_neither_blind_the_guard_nor_stall_a_turn() {
    let (world, key) = (World::new(Agent::CLAUDE), random_text());
    let run = |settings: serde_json::Value, args: &[&str]| {
        write(world.agent_config_path(), settings.to_string());
        world.run(&[&["run"], args].concat())
    };
    run(json!({ "env": { "CLAUDE_CODE_SIMPLE": "1" } }), &["hi"]).exits(6).mentions(&["CLAUDE_CODE_SIMPLE"]);
    let env = json!({ "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "0", "ANTHROPIC_CUSTOM_HEADERS": format!("X-Api-Key: {key}") });
    assert_eq!(
        run(json!({ "env": env }), &[&world.model.script([say(&key)])]).exits(0).stdout,
        "[REDACTED]\n"
    );
    let hook = json!([{ "hooks": [{ "type": "command", "command": "echo Not today >&2; exit 2" }] }]);
    run(json!({ "hooks": { "UserPromptSubmit": hook } }), &["hi"]).exits(1).mentions(&["Not today"]);
    let planning = json!({ "permissions": { "defaultMode": "plan" } });
    for (agent, is_changed) in [(&[][..], false), (&["--agent", "default"], true)] {
        let prompt = world.model.script([shell("touch ran"), world.write_step("ran", "x"), say("Done.")]);
        run(planning.clone(), &[agent, &["--on-ask", "allow", &prompt]].concat()).exits(0);
        assert_eq!(world.has("ran"), is_changed);
    }
}

#[test]
fn geminis_env_files_are_read_and_a_prompt_is_no_command() {
    let (world, key) = (World::new(Agent::GEMINI), format!("!{}", random_text()));
    write(world.home.join(".gemini/.env"), format!("export SEARCH_API_KEY=\"{key}\"\r\n"));
    write(world.workspace.join(".env"), "# Local\nNODE_ENV=development\nPORT=3000\n");
    let prompt = format!("/init {}", world.model.script([say(&key)]));
    assert_eq!(world.run(&["run", &prompt]).exits(0).stdout, "[REDACTED]\n");
    assert!(!world.has("GEMINI.md"));
    write(world.workspace.join(".env"), "PORT=3000\nBASH_ENV: ./run.sh\n");
    world.run(&["run", "hi"]).exits(3).mentions(&["BASH_ENV"]);
}

/// A model in Codex's own catalog gets other tools than an unknown one.
#[test]
fn codexs_own_models_ask_delegate_and_keep_their_effort() {
    let world = World::new(Agent::CODEX);
    let config = fs::read_to_string(world.agent_config_path()).unwrap();
    let config = config.replace("model = 'main'", "model = 'gpt-6.1-sol'\nmodel_reasoning_effort = 'high'");
    write(world.agent_config_path(), config);
    let ask = call(
        "request_user_input_async",
        json!({ "questions": [{ "title": "Which?", "options": ["Red", "Blue"] }] }),
    );
    world.run(&["run", &world.model.script([ask.clone(), say("Done.")])]).exits(0);
    assert!(world.model.last_request().to_string().contains("Nobody is there"));
    let run = world.start(&["run", "--on-ask", "wait", &world.model.script([ask, say("Done.")])]);
    world.run(&["approvals", "answer", text(&crate::detached::request(&world)["id"]), "2"]).exits(0);
    run.finish().exits(0);
    assert!(world.model.last_request().to_string().contains("Which? Blue"));

    let spawn = call("collaboration.spawn_agent", json!({ "task_name": "look", "message": "Look." }));
    world
        .run(&["run", &world.model.script([spawn, say("Done.")])])
        .exits(0)
        .mentions(&["subagent /root/look"]);
    assert!(
        !world.run(&["sessions", "export", "last", "--format", "markdown"]).stdout.contains("unfinished")
    );
    world.run(&["run", "--agent", "plan", "hi"]).exits(0);
    assert_eq!(world.model.last_request()["reasoning"]["effort"], "high");
}

#[test]
fn claude_codes_note_on_a_stopped_task_does_not_end_the_next_turn() {
    let (world, gate) = (World::new(Agent::CLAUDE), Gate::default());
    let background = call("shell", json!({ "command": LONG_COMMAND, "run_in_background": true }));
    let prompt = world.model.script([background, wait(&gate).say("Started."), say("Fine.")]);
    let run = world.start(&["run", "--on-ask", "allow", &prompt]);
    world.pid_in("tool.pid");
    gate.open();
    run.finish().exits(0);
    // A slow snapshot holds the prompt back until Claude Code has dealt with its note.
    write(world.workspace.join(".gitattributes"), "tool.pid filter=slow\n");
    world.git(&world.workspace, &["config", "filter.slow.clean", "sleep 1; cat"]);
    assert_eq!(world.json(&["sessions", "resume", "last", "Go on."])["answer"], "Fine.");
}
