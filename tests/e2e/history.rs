//! Changing, reading and indexing sessions between their turns.

use serde_json::Value;

use crate::prelude::*;

on_both![
    abort_works_from_another_terminal,
    delete_aborts_first_and_is_final,
    rename_and_fork,
    a_session_on_another_server_is_not_called_deleted_or_lost,
    diff_applies_turn_by_turn,
    the_transcript_is_read_live,
    sync_finds_every_session_and_marks_the_lost,
    a_long_session_is_read_whole,
];

fn listed(world: &World, flags: &[&str]) -> Vec<Value> {
    world.json(&[&["sessions", "list"], flags].concat())["sessions"].as_array().unwrap().clone()
}

fn abort_works_from_another_terminal(world: &mut World) {
    for flags in [&[][..], &["--fresh"]] {
        let _ = std::fs::remove_file(world.workspace.join("tool.pid"));
        let run = world.start(
            &[&["run", "--json", "--name", "long", &world.model.script([shell(LONG_COMMAND)])], flags]
                .concat(),
        );
        let tool = world.pid_in("tool.pid");
        let aborted = world.run_in(&world.home, &["sessions", "abort", "long", "--json"]).exits(0).json();
        assert_eq!((&aborted["aborted"], &aborted["session"]["status"]), (&json!(true), &json!("aborted")));
        assert!(!is_alive(tool));
        world.ends(run.finish(), 7, "aborted", Some("ABORTED"));
    }
    world.run(&["run", "hi"]).exits(0);
    let untouched = world.json(&["sessions", "abort", "last"]);
    assert_eq!(
        (&untouched["aborted"], &untouched["session"]["status"]),
        (&json!(false), &json!("completed"))
    );
}

fn delete_aborts_first_and_is_final(world: &mut World) {
    let run = world.start(&["run", "--json", &world.model.script([shell(LONG_COMMAND)])]);
    let tool = world.pid_in("tool.pid");
    world.run(&["sessions", "show", "last", "--transcript"]).hides("✓ shell");
    let page = world.json(&["sessions", "share", "last"])["url"].clone();
    world.run(&["sessions", "delete", "last"]).exits(2).mentions(&["--yes"]);
    assert!(is_alive(tool));
    let id = world.json(&["sessions", "delete", "last", "--yes"])["sessionId"].clone();
    assert_eq!(run.finish().exits(7).json()["sessionId"], id);
    assert!(!is_alive(tool) && !std::path::Path::new(&text(&page)["file://".len()..]).exists());
    world.run(&["sessions", "show", text(&id)]).exits(1);
    assert_eq!(world.json(&["sessions", "sync"])["found"], 0);

    let gone = world.root.join("gone");
    world.create_repository(&gone);
    world.run_in(&gone, &["run", "--name", "orphan", "hi"]).exits(0);
    std::fs::remove_dir_all(&gone).unwrap();
    world.run(&["sessions", "resume", "orphan", "again"]).exits(2).mentions(&["no longer exists"]);
    world.run(&["sessions", "export", "orphan"]).exits(0);
    world.run(&["sessions", "delete", "orphan", "--yes"]).exits(0);
    assert!(listed(world, &["--all"]).is_empty());
}

fn rename_and_fork(world: &mut World) {
    let first = world.json(&["run", "--agent", "plan", "--model", "scripted/other", "The walrus."]);
    world.run(&["sessions", "rename", "last", "海象 plan"]).exits(0);
    world.run(&["sessions", "export", "海象 plan"]).exits(0).mentions(&["\"title\": \"海象 plan\""]);
    let fork = world.json(&["sessions", "fork", "海象 plan", "--name", "copy"])["session"].clone();
    assert_ne!(fork["providerSessionId"], first["providerSessionId"]);
    assert_eq!(
        json!([fork["status"], fork["agent"], fork["usage"]["costUsd"]]),
        json!(["idle", "plan", 0.0])
    );
    assert_eq!(world.json(&["sessions", "resume", "copy", "The carpenter."])["model"], "scripted/other");
    assert!(world.model.last_seen("user").concat().contains("walrus"));
    world.run(&["sessions", "show", "海象 plan", "--transcript"]).mentions(&["walrus"]).hides("carpenter");
    world.run(&["sessions", "sync"]).exits(0);
    let fork = world.json(&["sessions", "show", "copy"])["session"].clone();
    assert_eq!(json!([fork["status"], fork["usage"]["costUsd"]]), json!(["completed", 0.0045]));
}

fn a_session_on_another_server_is_not_called_deleted_or_lost(world: &mut World) {
    let mut other = World::new(world.agent);
    let server = other.serve();
    world.set("OPENCODE_SERVER_PASSWORD", &other.vars["OPENCODE_SERVER_PASSWORD"]);
    Running::start(world.command(&["run", "hi"]).env(BASE_URL, &server.url)).finish().exits(0);
    for args in [&["delete", "last", "--yes"][..], &["export", "last"], &["resume", "last", "again"]] {
        world.run(&[&["sessions"], args].concat()).exits(1).mentions(&[&server.url]);
    }
    assert_eq!(world.json(&["sessions", "sync"])["lost"], 0);
    assert_eq!(listed(world, &[])[0]["status"], "completed");
    world.run(&["sessions", "delete", "last", "--yes", "--force"]).exits(0).mentions(&["index only"]);
    assert!(listed(world, &[]).is_empty());
}

fn diff_applies_turn_by_turn(world: &mut World) {
    write(
        world.workspace.join("long.txt"),
        (1..=100).map(|line| format!("line {line}\n")).collect::<String>(),
    );
    world.commit(&world.workspace);
    let replace = |from: &str| {
        call(
            "edit",
            json!({ "path": "long.txt", "oldString": format!("{from}\n"), "newString": "changed\n" }),
        )
    };
    world
        .run(&[
            "run",
            &world.model.script([replace("line 50"), shell("printf new > 'a b.txt'"), say("One.")]),
        ])
        .exits(0);
    world.run(&["sessions", "resume", "last", "Nothing."]).exits(0);
    world
        .run(&[
            "sessions",
            "resume",
            "last",
            &world.model.script([replace("line 90"), shell("rm notes.txt"), say("Two.")]),
        ])
        .exits(0);
    let diff = world
        .run(&["sessions", "diff", "last"])
        .exits(0)
        .mentions(&["-line 50\n+changed\n"])
        .hides("line 20");
    assert_eq!(world.json(&["sessions", "diff", "last"])["files"].as_array().unwrap().len(), 4);
    write(world.root.join("turns.patch"), diff.stdout);
    world.git(&world.root, &["clone", "-q", "project", "clone"]);
    world.git(&world.root.join("clone"), &["apply", "../turns.patch"]);
    for file in ["long.txt", "a b.txt", "notes.txt"] {
        assert_eq!(
            std::fs::read(world.root.join("clone").join(file)).ok(),
            std::fs::read(world.workspace.join(file)).ok()
        );
    }
}

fn the_transcript_is_read_live(world: &mut World) {
    let child = world.model.script([say("The child's finding.")]);
    let steps = [
        Step::default().think("Hmm.").shell("echo out; exit 2"),
        subagent(&child),
        say(&format!("Key: {}", world.api_key)),
    ];
    world.run(&["run", "--fresh", "-f", "notes.txt", &world.model.script(steps)]).exits(0);
    world.run(&["sessions", "show", "last"]).exits(0).hides("Key:");
    assert!(world.runtimes().is_empty());
    let shown =
        ["attached: notes.txt", "✗ shell echo out; exit 2", "    The child's finding.", "Key: [REDACTED]"];
    world.run(&["sessions", "show", "last", "--transcript"]).exits(0).mentions(&shown);
    let entries = world.json(&["sessions", "show", "last", "--transcript"])["transcript"].clone();
    let kinds: Vec<_> = entries.as_array().unwrap().iter().map(|entry| text(&entry["type"])).collect();
    assert_eq!(kinds, ["user", "reasoning", "tool", "tool", "assistant"]);
    assert!(text(&entries[2]["output"]).starts_with("out"));
}

fn sync_finds_every_session_and_marks_the_lost(world: &mut World) {
    let child = world.model.script([say("Child.")]);
    let ours = world.json(&["run", "--name", "ours", &world.model.script([subagent(&child), say("Done.")])]);
    world.run(&["run", "--name", "deleted", "hi"]).exits(0);
    write(world.root.join("deleted.json"), world.run(&["sessions", "export", "deleted"]).stdout);
    world.run(&["sessions", "delete", "deleted", "--yes"]).exits(0);
    // The agent gets the deleted session back, and many new ones, behind our back.
    let import: &[_] =
        if world.agent == Agent::V1 { &["import"] } else { &["session", "import", "--standalone"] };
    world.run(&[&["provider", "exec", "opencode", "--"], import, &["../deleted.json"]].concat()).exits(0);
    let server = world.serve();
    let ids: Vec<_> = (0..230)
        .map(|number| server.create_session(&format!("Outside {number} {}", world.api_key)))
        .collect();
    server.call(
        "PATCH",
        &server.session_path(&ids[0]),
        json!({ "archived": true, "time": { "archived": 1 } }),
    );

    assert_eq!(
        world.json(&["sessions", "sync"])["providers"]["opencode"],
        json!({ "added": 230, "updated": 0, "lost": 0, "found": 232, "notes": [] })
    );
    assert_eq!(listed(world, &[]).len(), 231);
    assert_eq!(listed(world, &["--title", "outside 7 "])[0]["title"], "Outside 7 [REDACTED]");
    world.run(&["sessions", "resume", &ids[7], "hi"]).exits(0);

    server.call("DELETE", &server.session_path(text(&ours["providerSessionId"])), json!({}));
    assert_eq!(
        world.json(&["sessions", "sync"])["providers"]["opencode"],
        json!({ "added": 0, "updated": 0, "lost": 1, "found": 231, "notes": [] })
    );
    assert_eq!(listed(world, &["--status", "lost,failed"])[0]["name"], "ours");
    assert!(!world.stored().contains(&world.api_key));
}

fn a_long_session_is_read_whole(world: &mut World) {
    let steps = (0..110).map(|step| {
        say(&format!("Step {step}.")).call("read", json!({ "path": "notes.txt", "limit": step + 1 }))
    });
    world.run(&["run", &world.model.script(steps.chain([say("The end.")]))]).exits(0);
    let entries = world.json(&["sessions", "show", "last", "--transcript"])["transcript"].clone();
    assert_eq!((entries.as_array().unwrap().len(), &entries[1]["text"]), (222, &json!("Step 0.")));
}

#[test]
fn the_list_can_be_filtered_and_shows_the_total() {
    let world = World::new(Agent::V2);
    ["Old one", "New one, Été"].iter().for_each(|title| drop(world.run(&["run", title]).exits(0)));
    world.run(&["run", &world.model.script([fail(401, "No", None)])]).exits(11);
    let age = "UPDATE sessions SET updated_at = updated_at - 3 * 86400000 WHERE title = 'Old one'";
    rusqlite::Connection::open(world.index_path()).unwrap().execute(age, []).unwrap();
    let titles = |flags: &[&str]| {
        listed(&world, flags).iter().map(|session| text(&session["title"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(titles(&["--status", "completed", "--provider", "opencode"]), ["New one, Été", "Old one"]);
    assert_eq!(titles(&["--since", "2d", "--title", "ONE, éTÉ"]), ["New one, Été"]);
    assert_eq!(titles(&["--older-than", "2d"]), ["Old one"]);
    assert!(titles(&["--older-than", "2y"]).is_empty());
    assert!(titles(&["--title", "%"]).is_empty());
    assert_eq!(world.json(&["sessions", "list"])["totalCostUsd"], 0.009);
    assert_eq!(world.json(&["sessions", "list", "-n", "2"])["more"], true);
    let table = world.run(&["sessions", "list"]).mentions(&["$0.0090 for 3 sessions."]).stdout;
    let column = table.find("MODEL").unwrap();
    assert!(table.lines().skip(1).take(3).all(|row| row[column..].starts_with("scripted/main")), "{table}");
}
