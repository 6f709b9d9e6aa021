//! Export and import.

use std::{fs, io::Read, os::unix::fs::PermissionsExt, process::Stdio};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::prelude::*;

on_both![
    a_session_moves_to_a_new_home_without_its_secrets,
    a_large_export_survives_a_slow_pipe,
    a_private_key_that_the_agent_read_is_masked,
    the_agents_own_export_is_imported_without_its_permissions,
];

fn a_session_moves_to_a_new_home_without_its_secrets(world: &mut World) {
    let (token, body) = (format!("ghp_{}abcd", random_text()), random_text());
    write(world.root.join("attached.txt"), format!("attached {token}"));
    let child = world.model.script([say("The child's finding.")]);
    let steps = [
        shell(&format!("echo {token} > new.txt; echo {}", world.api_key)),
        subagent(&child),
        say("The walrus."),
    ];
    let prompt = format!("Remember {token}\n{}", world.model.script(steps));
    let first =
        world.json(&["run", "--name", "job", "--model", "scripted/other", "-f", "../attached.txt", &prompt]);
    world
        .run(&[
            "sessions",
            "resume",
            "job",
            &world.model.script([fail(400, &format!("Bad {token}"), None).with_body(&body)]),
        ])
        .exits(11);
    for format in ["json", "markdown", "html"] {
        let export = world.run(&["sessions", "export", "job", "--format", format]).exits(0);
        let export = export
            .mentions(&["The walrus.", "finding.", "Bad [REDACTED]"])
            .hides(&token)
            .hides(&world.api_key)
            .hides(&body);
        export.hides(&STANDARD.encode(format!("attached {token}")));
    }
    world.run(&["sessions", "export", "job", "--raw", "--yes"]).mentions(&[&token, &body]);

    let mut other = World::new(world.agent);
    other.set("CI", "true");
    let export = world.run(&["sessions", "export", "job"]).stdout;
    write(other.root.join("job.json"), format!("\u{feff}{}", export.replace('\n', "\r\n")));
    let session = other.json(&["sessions", "import", "../job.json"])["session"].clone();
    assert_eq!(
        json!([session["id"], session["workspacePath"], session["usage"]]),
        json!([first["sessionId"], other.workspace, first["usage"]])
    );
    other.vars.remove("CI");
    // The other model knows none of the earlier scripts, and answers "ok".
    assert_eq!(other.json(&["sessions", "resume", "job", "Go on."])["model"], "scripted/other");
    assert!(other.model.last_seen("assistant").concat().contains("The walrus."));
    assert!(other.model.last_seen("user").concat().contains("attached [REDACTED]"));
    other.run(&["sessions", "export", "job", "--format", "html"]).exits(0).mentions(&["finding."]);

    let before =
        (other.json(&["sessions", "list", "--all"]), other.run(&["sessions", "export", "job"]).stdout);
    let again = other.pipe(
        world.run(&["sessions", "export", "job", "--json"]).stdout,
        &["sessions", "import", "-", "--json", "--workspace", "~"],
    );
    assert_eq!(again.exits(0).json()["imported"], false);
    assert_eq!(
        (other.json(&["sessions", "list", "--all"]), other.run(&["sessions", "export", "job"]).stdout),
        before.clone()
    );

    world.pipe(&before.1, &["sessions", "import", "-"]).exits(2).mentions(&["older copy"]);
    other.run(&["sessions", "delete", "job", "--yes"]).exits(0);
    assert_eq!(other.json(&["sessions", "import", "../job.json"])["imported"], true);
}

#[test]
fn a_raw_export_needs_consent_and_no_export_overwrites() {
    let world = &mut World::new(Agent::V2);
    world.run(&["run", &world.model.script([say(&world.api_key)])]).exits(0);
    let file = world.workspace.join("raw.json");
    world.run(&["sessions", "export", "last", "--raw", "-o", "raw.json"]).exits(2).mentions(&["--yes"]);
    assert!(!file.exists());
    world
        .run(&["sessions", "export", "last", "--raw", "--yes", "--output", "raw.json"])
        .exits(0)
        .hides(&world.api_key);
    world
        .run(&["sessions", "export", "last", "--sanitize", "-o", "raw.json"])
        .exits(2)
        .mentions(&["never overwrites"]);
    assert!(fs::read_to_string(&file).unwrap().contains(&world.api_key));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    world.run(&["sessions", "export", "last", "-o", "nowhere/a.json"]).exits(2).mentions(&["nowhere/a.json"]);
    assert_eq!(world.json(&["sessions", "export", "last", "-o", "page.html"])["format"], "html");
}

fn a_private_key_that_the_agent_read_is_masked(world: &mut World) {
    let lines = [(); 5].map(|()| STANDARD.encode(random_text() + &random_text()[..16]));
    let edge = |which| format!("-----{which} PRIVATE KEY-----");
    write(
        world.workspace.join("id.pem"),
        format!("{}\n{}\nQQ==\n{}\n", edge("BEGIN"), lines.join("\n"), edge("END")),
    );
    let steps = [
        call("read", json!({ "path": "id.pem" })),
        shell("cat -n id.pem; grep -Hn '' id.pem; rm id.pem"),
        say("Read."),
    ];
    world.run(&["run", &world.model.script(steps)]).exits(0);
    assert!(world.model.last_seen("tool")[0].contains(&lines[4]));
    for format in ["json", "markdown", "html"] {
        let export = world.run(&["sessions", "export", "last", "--format", format]).exits(0);
        lines.iter().fold(export, |export, line| export.hides(line));
    }
}

fn a_large_export_survives_a_slow_pipe(world: &mut World) {
    let prompt = "five megabytes, ".repeat(330_000);
    world.pipe(&prompt, &["run"]).exits(0);
    let mut export = world.command(&["sessions", "export", "last"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut received) = (export.stdout.take().unwrap(), Vec::new());
    while pipe.by_ref().take(64 << 10).read_to_end(&mut received).unwrap() > 0 {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(export.wait().unwrap().success());
    assert!(serde_json::from_slice::<serde_json::Value>(&received).unwrap().to_string().contains(&prompt));
    let other = World::new(world.agent);
    other.pipe(received, &["sessions", "import", "-"]).exits(0);
    other.run(&["sessions", "resume", "last", "Go on."]).exits(0);
    assert!(other.model.last_seen("user")[0] == prompt);
}

fn the_agents_own_export_is_imported_without_its_permissions(world: &mut World) {
    let id = world.json(&["run", "--fresh", "The walrus."])["providerSessionId"].clone();
    let export: &[_] =
        if world.agent == Agent::V1 { &["export"] } else { &["session", "export", "--standalone"] };
    let native =
        world.run(&[&["provider", "exec", "opencode", "--"], export, &[text(&id)]].concat()).exits(0).stdout;
    let mut native: serde_json::Value = serde_json::from_str(&native).unwrap();
    native["info"]["permission"] = json!([{ "permission": "bash", "pattern": "*", "action": "allow" }]);
    native["info"]["permissions"] = json!([{ "action": "shell", "resource": "*", "effect": "allow" }]);

    let other = World::new(world.agent);
    other.configure_agent(json!({ "permission": { "bash": { "touch *": "deny" } } }));
    let mut damaged = native.clone();
    damaged["messages"][1] = json!({ "info": 1, "type": 2 });
    other.pipe(damaged.to_string(), &["sessions", "import", "-"]).exits(2);
    assert_eq!(
        other.pipe(native.to_string(), &["sessions", "import", "-", "--json"]).exits(0).json()["imported"],
        true
    );
    other
        .run(&["sessions", "resume", text(&id), &other.model.script([shell("touch ran"), say("Done.")])])
        .exits(0);
    assert!(
        other.model.last_seen("user").concat().contains("walrus") && !other.workspace.join("ran").exists()
    );
}

#[test]
fn a_file_of_another_generation_or_kind_is_named_as_such() {
    let worlds = [World::new(Agent::V1), World::new(Agent::V2)];
    let [first, second] = worlds.each_ref().map(|world| {
        world.run(&["run", "hi"]).exits(0);
        world.run(&["sessions", "export", "last"]).stdout
    });
    let import = ["sessions", "import", "-"];
    worlds[0].pipe(&second, &import).exits(2).mentions(&["export from OpenCode 2"]);
    worlds[1].pipe(&first, &import).exits(2).mentions(&["export from OpenCode 1"]);
    let markdown = worlds[0].run(&["sessions", "export", "last", "--format", "markdown"]).stdout;
    for (content, reason) in [
        (&first[..first.len() / 2], "cut short"),
        (&first.replace("\"version\": 1,", "\"version\": 99,"), "newer agentproxy"),
        (&markdown, "Markdown"),
        ("{\"name\": \"a package\"}", "not the export"),
        ("[]", "not the export"),
        ("", "empty"),
    ] {
        worlds[0].pipe(content, &import).exits(2).mentions(&[reason]);
    }
    worlds[0].run(&["sessions", "import", "https://example.invalid/s"]).exits(2).mentions(&["URL"]);
    assert_eq!(worlds[0].json(&["sessions", "sync"])["found"], 1);
}
