//! The index is private, and a file that we cannot use is never changed.

use std::{fs, os::unix::fs::PermissionsExt};

use rusqlite::Connection;

use crate::prelude::*;

#[test]
fn it_is_private_and_in_wal_mode_even_when_created_in_a_race() {
    let world = World::new(Agent::V2);
    let racers: Vec<_> = (0..16).map(|_| world.start(&["sessions", "list"])).collect();
    racers.into_iter().for_each(|racer| drop(racer.finish().exits(0)));
    world.run(&["run", "hi"]).exits(0);
    for file in walkdir::WalkDir::new(world.index_path().parent().unwrap()).into_iter().flatten() {
        assert_eq!(
            file.path().metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{}",
            file.path().display()
        );
    }
    let mode: String = Connection::open(world.index_path())
        .unwrap()
        .query_row("PRAGMA journal_mode", [], |row| row.get(0))
        .unwrap();
    assert_eq!(mode, "wal");
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_and_kept() {
    let world = World::new(Agent::V1);
    let path = world.index_path();
    let is_refused = |reason: &str| {
        let before = fs::read(&path).unwrap();
        for args in [&["sessions", "list"][..], &["run", "hi"]] {
            world.run(args).exits(10).mentions(&[path.to_str().unwrap(), reason]);
        }
        assert!(fs::read(&path).unwrap() == before);
        fs::remove_file(&path).unwrap();
    };
    world.run(&["sessions", "list"]).exits(0);
    let whole = fs::read(&path).unwrap();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    is_refused("newer");
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE recipes (name)").unwrap();
    is_refused("another program's");
    write(&path, "not a database, but someone's notes");
    is_refused("damaged");
    write(&path, &whole[..5000]);
    is_refused("damaged");
}

#[test]
fn a_long_path_still_gets_a_host() {
    let mut world = World::new(Agent::V2);
    world.set("AGENTPROXY_STORAGE_PATH", &format!("~/{}/index.db", "long".repeat(40)));
    world.run(&["run", "hi"]).exits(0);
    assert_eq!(world.json(&["run", "hi"])["runtime"]["warm"], true);
}

#[test]
fn an_index_of_format_1_opens_whole() {
    let world = World::new(Agent::V2);
    let first = world.json(&["run", "--fresh", "--name", "old", "hi"]);
    let before = world.json(&["sessions", "show", "old"]);
    let (path, made) = (world.index_path(), world.root.join("made.db"));
    Connection::open(&path).unwrap().execute("VACUUM INTO ?", [made.to_str()]).unwrap();
    fs::remove_dir_all(path.parent().unwrap()).unwrap();
    write(&path, "");
    let old = Connection::open(&path).unwrap();
    old.execute_batch(include_str!("../../src/store/migrations/001_initial.sql")).unwrap();
    old.execute_batch(
        "PRAGMA application_id = 0x41505859; PRAGMA user_version = 1; PRAGMA journal_mode = WAL",
    )
    .unwrap();
    old.execute("ATTACH ? AS made", [made.to_str()]).unwrap();
    for table in ["sessions", "events", "providers"] {
        let names = "SELECT group_concat(name) FROM pragma_table_info(?, 'main')";
        let columns: String = old.query_row(names, [table], |row| row.get(0)).unwrap();
        old.execute(&format!("INSERT INTO main.{table} SELECT {columns} FROM made.{table}"), []).unwrap();
    }
    drop(old);
    assert_eq!(world.json(&["sessions", "show", "old"]), before);
    let guarded = world.model.script([shell("git stash clear"), say("Done.")]);
    world.run(&["sessions", "resume", "old", &guarded]).exits(8);
    assert_eq!(world.json(&["policy", "log"])["decisions"][0]["sessionId"], first["sessionId"]);
}
