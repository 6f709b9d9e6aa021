//! `--patch` and `--worktree`.

use std::path::Path;

use crate::prelude::*;

on_both![
    a_patch_holds_this_turns_changes_and_applies,
    a_patch_shows_nothing_that_was_the_users_alone,
    parallel_runs_get_worktrees_of_their_own,
    an_unchanged_worktree_is_removed_and_comes_back_on_resume,
    a_worktree_keeps_the_checkouts_trust_and_denies,
];

fn doing(world: &World, command: &str) -> String {
    world.model.script([shell(command), say("Done.")])
}

fn git(world: &World, args: &[&str]) -> String {
    world.git(&world.workspace, args).stdout
}

fn a_patch_holds_this_turns_changes_and_applies(world: &mut World) {
    for (file, content) in [("old.txt", "old\n"), ("run.sh", "ls\n"), (".gitignore", "ignored\n")] {
        write(world.workspace.join(file), content);
    }
    world.commit(&world.workspace);
    git(world, &["config", "diff.noprefix", "true"]);
    write(world.workspace.join("notes.txt"), "one\nthe user's\n");
    write(world.workspace.join("staged.txt"), "the user's\n");
    git(world, &["add", "staged.txt"]);
    let copy = world.root.join("copy");
    Running::start(&mut world.program("cp", &["-a", ".", copy.to_str().unwrap()])).finish().exits(0);
    let objects = git(world, &["count-objects"]);

    let work = r"echo agent >> notes.txt; printf '\0\1\377' > image.bin; printf 'caf\351\r\n' > '项目 1.txt'; rm old.txt; chmod +x run.sh; touch ignored";
    let result = world.json(&["run", "--patch", "../out.patch", &doing(world, work)]);
    world.git(&copy, &["apply", "--whitespace=nowarn", text(&result["patch"])]);
    let compare = ["-r", "-x", ".git", "-x", "ignored", ".", copy.to_str().unwrap()];
    Running::start(&mut world.program("diff", &compare)).finish().exits(0);
    let patch = String::from_utf8_lossy(&std::fs::read(world.root.join("out.patch")).unwrap()).into_owned();
    assert!(
        patch.contains("new mode 100755") && !patch.contains("+the user's") && !patch.contains("ignored"),
        "{patch}"
    );
    assert_eq!(
        (git(world, &["diff", "--cached", "--name-only"]), git(world, &["count-objects"])),
        ("staged.txt\n".into(), objects)
    );

    world.run(&["sessions", "resume", "last", "--patch", "out.patch", &doing(world, "true")]).exits(0);
    assert_eq!(world.read("out.patch"), "");
    world
        .run(&["run", "--patch", "out.patch", "--max-steps", "1", &doing(world, "echo half > half.txt")])
        .exits(12);
    assert!(world.read("out.patch").contains("+half"));
}

fn a_patch_shows_nothing_that_was_the_users_alone(world: &mut World) {
    let (key, committed) = (world.api_key.clone(), random_text());
    world.set("TEST_PASSWORD", &committed);
    write(world.workspace.join(".gitignore"), "*.log\n");
    write(world.workspace.join("notes.txt"), format!("{committed}\n"));
    world.commit(&world.workspace);
    write(world.workspace.join("old.log"), "private\n");
    write(world.workspace.join("local.env"), format!("{key}\n"));
    let run = |work: &str| world.run(&["run", "--json", "--patch", "../out.patch", &doing(world, work)]);
    world.completes(run(
        "echo other > .gitignore; echo two >> notes.txt; git init -q app; echo nested > app/main.rs",
    ));
    let patch = world.read("../out.patch");
    assert!(
        patch.contains("+two")
            && patch.contains("+++ b/app/main.rs")
            && !patch.contains("private")
            && !patch.contains("placeholder"),
        "{patch}"
    );
    for work in ["echo DEBUG=1 >> local.env", "cp local.env copy", r"(printf '\0'; cat local.env) > data.bin"]
    {
        world.fails(run(work), 2, "SECRET_FOUND");
        assert!(!world.has("../out.patch"));
    }
    assert!(world.has("data.bin"));
}

fn parallel_runs_get_worktrees_of_their_own(world: &mut World) {
    write(world.workspace.join("notes.txt"), "unsaved\n");
    let start = |name: &str| {
        let (patch, work) = (format!("../{name}.patch"), doing(world, &format!("echo {name} >> notes.txt")));
        world.start(&["run", "--json", "--worktree", "--name", name, "--patch", &patch, &work])
    };
    let names = ["a", "b", "c"];
    for (name, run) in names.into_iter().zip(names.map(start)) {
        let result = world.completes(run.finish());
        let path = Path::new(text(&result["worktree"]["path"]));
        assert_eq!(std::fs::read_to_string(path.join("notes.txt")).unwrap(), format!("one\n{name}\n"));
        assert_eq!(
            world.git(path, &["branch", "--show-current"]).stdout.trim(),
            result["worktree"]["branch"]
        );
        assert_eq!(each(&result["files"], "path"), json!(["notes.txt"]));
        assert!(world.read(&format!("../{name}.patch")).ends_with(&format!(" one\n+{name}\n")));
    }
    assert_eq!(
        (&*world.read("notes.txt"), &*git(world, &["status", "--porcelain"])),
        ("unsaved\n", " M notes.txt\n")
    );

    world.run(&["sessions", "sync"]).exits(0);
    assert_eq!(
        each(&world.json(&["sessions", "list"])["sessions"], "status"),
        json!(["completed", "completed", "completed"])
    );
    let resumed = world.json(&["sessions", "resume", "b", &doing(world, "cat notes.txt")]);
    assert!(world.model.last_seen("tool")[1].contains("one\nb"));
    assert!(Path::new(text(&resumed["worktree"]["path"])).exists());
    // The checkout's config still applies.
    world.configure(json!({ "policy": { "deny": ["touch ran"] } }));
    world.run(&["sessions", "resume", "b", &doing(world, "touch ran")]).exits(8);
}

fn an_unchanged_worktree_is_removed_and_comes_back_on_resume(world: &mut World) {
    // OpenCode 1 rewrites this file when it loads it, which is no change of the turn's.
    write(world.workspace.join("opencode.json"), r#"{"model":"scripted/main"}"#);
    write(world.workspace.join("sub/file"), "");
    world.commit(&world.workspace);
    let sub = world.workspace.join("sub");
    let count =
        || (git(world, &["worktree", "list"]).lines().count(), git(world, &["branch"]).lines().count());
    let result = world.completes(world.run_in(&sub, &["run", "--json", "--worktree", &doing(world, "ls")]));
    world.run(&["run", "--worktree", "--model", "scripted/typo", "hi"]).exits(11);
    assert_eq!((result.get("worktree"), count()), (None, (1, 1)));
    let id = text(&result["sessionId"]);
    world.run(&["sessions", "show", id, "--transcript"]).exits(0).mentions(&["removed", "Done."]);

    let commit = "git switch -qc own && touch made && git add made && git -c user.name=a -c user.email=a@example.invalid commit -qm Made && rm made";
    let resumed = world.json(&["sessions", "resume", id, &doing(world, commit)]);
    assert_eq!((count(), world.has("sub/made")), ((2, 3), false));
    assert_eq!(
        git(world, &["show", "--format=", "--name-only", text(&resumed["worktree"]["branch"])]),
        "sub/made\n"
    );
}

#[test]
fn a_worktree_with_work_in_a_submodule_is_kept() {
    let world = World::new(Agent::V2);
    world.create_repository(&world.root.join("lib"));
    git(&world, &["-c", "protocol.file.allow=always", "submodule", "add", "-q", "../lib"]);
    world.commit(&world.workspace);
    let work = doing(
        &world,
        "git -c protocol.file.allow=always submodule update --init && echo two >> lib/notes.txt",
    );
    let result = world.completes(
        world
            .run(&["run", "--json", "--worktree", "--patch", "../p", &work])
            .mentions(&["changed a submodule"]),
    );
    assert_eq!(world.read(&format!("{}/lib/notes.txt", text(&result["worktree"]["path"]))), "one\ntwo\n");
}

fn a_worktree_keeps_the_checkouts_trust_and_denies(world: &mut World) {
    let config = |rules| {
        write(world.workspace.join("opencode.json"), json!({ "permission": { "bash": rules } }).to_string())
    };
    config(json!({ "ls *": "allow" }));
    world.commit(&world.workspace);
    world.run(&["run", "--worktree", "hi"]).exits(3);
    world.run(&["trust"]).exits(0);
    world.run(&["run", "--worktree", "hi"]).exits(0);
    config(json!({ "touch *": "deny" }));
    world.run(&["run", "--worktree", "hi"]).exits(3).mentions(&["would not hold in the worktree"]);
    assert_eq!(git(world, &["worktree", "list"]).lines().count(), 1);
}

#[test]
fn what_cannot_work_is_refused_before_the_model_is_called() {
    let mut world = World::new(Agent::V2);
    world.run(&["run", "hi"]).exits(0);
    world.run(&["sessions", "resume", "last", "--worktree", "hi"]).exits(6);
    for path in ["missing/out.patch", "notes.txt", ".", "-", "/dev/stdout"] {
        world.run(&["run", "--patch", path, "hi"]).exits(2).mentions(&["Cannot write the patch"]);
    }
    world.run_in(&world.home, &["run", "--patch", "out.patch", "hi"]).exits(2).mentions(&["git repository"]);
    world.git(&world.home, &["init", "-q", "empty"]);
    world
        .run_in(&world.home.join("empty"), &["run", "--worktree", "hi"])
        .exits(2)
        .mentions(&["first commit"]);
    world.set(BASE_URL, "http://elsewhere.invalid");
    world.run(&["run", "--worktree", "hi"]).exits(6).mentions(&["another machine"]);
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn no_agent_loses_its_rules_or_the_guard_in_a_worktree() {
    let policy = "[[rule]]\ntoolName = 'write_file'\ndecision = 'deny'\npriority = 100\n";
    for (agent, file, rules) in [
        (Agent::CLAUDE, ".claude/settings.local.json", r#"{ "permissions": { "deny": ["Write"] } }"#),
        (Agent::CODEX, ".codex/rules/own.rules", "prefix_rule(pattern = ['touch'], decision = 'forbidden')"),
        (Agent::CODEX, ".codex/config.toml", "sandbox_mode = 'read-only'"),
        (Agent::GEMINI, ".gemini/policies/own.toml", policy),
    ] {
        let world = World::new(agent);
        write(world.workspace.join(file), rules);
        world.run(&["run", "--trust", "--worktree", "hi"]).exits(3).mentions(&[file, "would not hold"]);
    }
    let world = World::new(Agent::GEMINI);
    let settings = world.workspace.join(".gemini/settings.json");
    write(&settings, r#"{ "tools": { "allowed": ["run_shell_command"] } }"#);
    world.commit(&world.workspace);
    write(&settings, "{}");
    world.run(&["run", "--trust", "--worktree", "hi"]).exits(6).mentions(&["tools.allowed"]);
}

/// From now on git hangs in this filter, as it can in one that downloads.
fn stall_git(world: &World, filter: &str) {
    write(world.workspace.join(".gitattributes"), "*.txt filter=slow\n");
    world.commit(&world.workspace);
    let command = LONG_COMMAND.replace("tool.pid", &world.workspace.join("tool.pid").to_string_lossy());
    git(world, &["config", &format!("filter.slow.{filter}"), &command]);
}

#[test]
fn a_worktree_that_is_slow_to_fill_is_given_up_in_time() {
    let world = World::new(Agent::V2);
    stall_git(&world, "smudge");
    let run = world.start(&["run", "--json", "--worktree", "--timeout", "6s", "hi"]);
    let filter = world.pid_in("tool.pid");
    assert_eq!(run.finish().exits(12).json()["error"]["code"], "TIMEOUT");
    eventually("the filter ends", || !is_alive(filter));
    assert_eq!(git(&world, &["worktree", "list"]).lines().count(), 1);
}

#[test]
fn a_later_signal_does_not_wait_for_the_patch() {
    let (world, gate) = (World::new(Agent::V2), Gate::default());
    let mut run = world.start(&["run", "--patch", "../out.patch", &world.model.script([wait(&gate)])]);
    gate.wait_until_reached();
    stall_git(&world, "clean");
    write(world.workspace.join("new.txt"), "new");
    run.signal(Signal::INT);
    let filter = world.pid_in("tool.pid");
    eventually("the command ends", || {
        run.signal(Signal::INT);
        run.child.try_wait().unwrap().is_some()
    });
    run.finish().exits(130).mentions(&["still stopping"]);
    git(&world, &["config", "--unset", "filter.slow.clean"]);
    signal(filter, Signal::KILL);
}
