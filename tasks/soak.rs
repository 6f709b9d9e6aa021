//! Whatever is killed, and whenever: each turn ends in a true status, the index opens, and no process is left.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use support::{
    Agent, Finished, Gate, Step, World, eventually,
    model::{say, shell, wait},
};

const AGENTS: [Agent; 6] = [Agent::V1, Agent::V2, Agent::CLAUDE, Agent::CODEX, Agent::GEMINI, Agent::PI];
const ANSWER: &str = "All of the work is done, and this is the whole answer.";

fn main() {
    let number = |at, default| std::env::args().nth(at).map_or(default, |it| it.parse().expect("a number"));
    let (turns, seed): (u64, u64) = (number(1, 200), number(2, 1));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    for (at, agent) in (0..).zip(AGENTS) {
        let (mut world, mut outcomes) = (World::new(agent), BTreeMap::<_, u32>::new());
        world.set("AGENTPROXY_ON_ASK", "allow");
        let began = Instant::now();
        world.run(&["run", &script(&world)]).exits(0);
        let longest = began.elapsed();
        for turn in (at..turns).step_by(AGENTS.len()) {
            let outcome = killed_turn(&world, &format!("turn-{turn}"), longest, &mut random);
            *outcomes.entry(outcome).or_default() += 1;
        }
        println!("{} {}: {outcomes:?}", agent.id, agent.version);
    }
    [Agent::V2, Agent::PI].into_iter().for_each(full_disk);
}

/// Its tools leave a process behind, which ends by itself should we fail to end it.
fn script(world: &World) -> String {
    let answer = Step::default().type_out(ANSWER, 8, Duration::from_millis(30));
    world.model.script([shell("nohup sleep 300 > /dev/null 2>&1 & sleep 0.3"), answer])
}

/// Those that this world's commands started, with their arguments. A host has no environment, but names the index.
fn processes(world: &World) -> Vec<(i32, String)> {
    let root = world.root.to_string_lossy();
    let ours = fs::read_dir("/proc").expect("Linux").flatten().filter_map(|entry| {
        let read = |name| {
            fs::read(entry.path().join(name)).ok().map(|it| String::from_utf8_lossy(&it).replace('\0', " "))
        };
        let (arguments, environment) = (read("cmdline")?, read("environ")?);
        let pid = entry.file_name().to_str()?.parse().ok()?;
        (arguments.contains(&*root) || environment.contains(&*root)).then_some((pid, arguments))
    });
    ours.collect()
}

fn killed_turn(world: &World, name: &str, longest: Duration, random: &mut TestRng) -> String {
    let mut command = world.command(&["run", "--json", "--name", name, &script(world)]);
    command.envs(random.random_bool(0.5).then_some(("CI", "true")));
    let run = support::Running::start(&mut command);
    let victim = ["CLI", "host", "runtime"][random.random_range(0..3)];
    let signal = if random.random_bool(0.75) { Signal::KILL } else { Signal::TERM };
    // More often late than early, since most of the time is the agent's start.
    std::thread::sleep(longest.mul_f64(random.random_range(0.0..1.0_f64).sqrt()));
    let all = processes(world);
    let is_supervised = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        all.iter()
            .any(|(id, it)| it.contains("internal-supervise") && status.contains(&format!("PPid:\t{id}\n")))
    };
    let is_victim = |(pid, arguments): &&(i32, String)| match victim {
        "CLI" => pid.cast_unsigned() == run.child.id(),
        "host" => arguments.contains("internal-host"),
        _ => is_supervised(pid),
    };
    for (pid, _) in all.iter().filter(is_victim) {
        let _ = Pid::from_raw(*pid).map(|pid| kill_process(pid, signal));
    }
    let finished = run.finish();
    let status = true_status(world, name, &finished);
    require_nothing_left(world);
    format!("{victim}: {status}")
}

/// The stored status, once it is seen to agree with all else that was said of the turn.
fn true_status(world: &World, name: &str, finished: &Finished) -> String {
    let status = || {
        let shown = world.run(&["sessions", "show", name, "--json"]).json();
        assert!(shown["ok"] == true || shown["error"]["code"] == "SESSION_NOT_FOUND", "{name}: {shown}");
        shown["session"]["status"].as_str().unwrap_or("not started").to_owned()
    };
    eventually("the turn ends", || status() != "running");
    let status = status();
    if let Some(code) = finished.code {
        let result = finished.json();
        assert_eq!(
            (code == 0, result["ok"] == true),
            (status == "completed", status == "completed"),
            "{name}: {finished}"
        );
        assert!(
            result["sessionId"].is_null() || result["status"] == status,
            "{name} is {status}: {finished}"
        );
        assert!(code != 0 || result["answer"] == ANSWER, "{name}: {finished}");
    }
    if status == "completed" {
        assert_eq!(world.json(&["sessions", "wait", name])["answer"], ANSWER, "{name}");
    }
    status
}

fn require_nothing_left(world: &World) {
    let is_tool = |(_, arguments): &(i32, String)| arguments.starts_with("sleep");
    eventually("the tools end", || !processes(world).iter().any(is_tool));
    world.run(&["runtime", "stop", "--all"]).exits(0);
    eventually("all processes end", || processes(world).is_empty());
    let index = rusqlite::Connection::open(world.index_path()).expect("open the index");
    assert_eq!(index.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
}

/// Takes all the room that is left, until the file is dropped.
fn fill(disk: &Path) -> tempfile::NamedTempFile {
    let mut filler = tempfile::NamedTempFile::new_in(disk).expect("a file");
    std::io::copy(&mut std::io::repeat(0), &mut filler).expect_err("the disk fills");
    filler
}

fn full_disk(agent: Agent) {
    let world = World::new(agent);
    let disk = world.index_path().with_file_name("");
    fs::create_dir_all(&disk).expect("the index's folder");
    let succeeds = |command: &mut Command| assert!(command.arg(&disk).status().is_ok_and(|it| it.success()));
    succeeds(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs"]));
    let refused = |what: &str, run: Finished| -> Value {
        println!("{} with a full disk {what}: {}", agent.id, run.json()["error"]["message"]);
        run.exits(10).json()
    };
    let filler = fill(&disk);
    refused("and no index", world.run(&["run", "--json", "hi"]));
    drop(filler);
    world.run(&["run", "--name", "before", "hi"]).exits(0);

    let gate = Gate::default();
    let run = world.start(&[
        "run",
        "--json",
        "--name",
        "during",
        &world.model.script([wait(&gate).shell("true"), say(ANSWER)]),
    ]);
    gate.wait_until_reached();
    let filler = fill(&disk);
    gate.open();
    let result = refused("during a turn", run.finish());
    assert_eq!(result["answer"], ANSWER, "the answer is not lost");
    refused("before a turn", world.run(&["run", "--json", "hi"]));
    drop(filler);

    let status = || world.json(&["sessions", "show", "during"])["session"]["status"].take();
    eventually("the stored status agrees", || status() == result["status"]);
    for name in ["before", "during"] {
        world.run(&["sessions", "resume", name, &world.model.script([say("Again.")])]).exits(0);
    }
    require_nothing_left(&world);
    succeeds(&mut Command::new("umount"));
}
