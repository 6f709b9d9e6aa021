//! The host under load, through `connect` and `--host`.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    Contender, race, succeed,
    support::{Agent, Gate, World, model::wait, rpc::Rpc, sshd::Sshd, world::AGENTPROXY},
};

pub fn connect(world: &World) -> Rpc {
    Rpc::start(&mut world.command(&["connect"]))
}

/// A line of the process's status in megabytes, which only Linux has.
pub fn megabytes(pid: impl std::fmt::Display, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = status.lines().find_map(|line| {
        line.strip_prefix(field)?.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<f64>().ok()
    });
    kilobytes.map_or("unknown".into(), |kilobytes| format!("{:.1} MB", kilobytes / 1024.0))
}

/// Subscribes, and returns what reads the turn's events to their end, each with its time of arrival.
fn subscribe(world: &World, turn: &str) -> impl FnOnce() -> Vec<(Instant, Value)> + Send + use<> {
    let mut relay = world
        .command(&["connect"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("start connect");
    let request =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "turn.subscribe", "params": { "turnId": turn } });
    writeln!(relay.stdin.take().expect("piped"), "{request}").expect("subscribe");
    let mut lines = BufReader::new(relay.stdout.take().expect("piped")).lines().map_while(Result::ok);
    assert!(lines.next().is_some_and(|reply| reply.contains("\"result\"")));
    move || {
        let read: Vec<_> = lines.map(|line| (Instant::now(), line)).collect();
        relay.wait().expect("connect ends");
        let params = |line: &str| serde_json::from_str::<Value>(line).expect("JSON")["params"].take();
        read.into_iter().map(|(at, line)| (at, params(&line))).collect()
    }
}

pub fn watchers(agent: Agent) {
    let (world, gate) = (World::untuned(agent), Gate::default());
    let mut client = connect(&world);
    let answers: Vec<String> =
        (0..16).map(|turn| (0..1000).map(|word| format!("t{turn}w{word}, ")).collect()).collect();
    for (turn, answer) in answers.iter().enumerate() {
        let prompt = world
            .model
            .script([wait(&gate).shell("true"), wait(&gate).type_out(answer, 8, Duration::from_millis(2))]);
        client.call("turn.start", json!({ "turnId": format!("t{turn}"), "prompt": prompt }));
    }
    let readers: Vec<_> =
        (0..100).map(|at| thread::spawn(subscribe(&world, &format!("t{}", at % 16)))).collect();
    gate.open();
    let mut total = 0;
    for (at, reader) in readers.into_iter().enumerate() {
        let events = reader.join().expect("a watcher");
        assert!(events.iter().zip(1..).all(|((_, event), seq)| event["seq"] == seq), "a gap or a repeat");
        let texts = events.iter().filter_map(|(_, event)| event["event"]["text"].as_str());
        assert_eq!(texts.collect::<String>().trim_end(), answers[at % 16].trim_end());
        assert!(events.last().is_some_and(|(_, last)| last["event"]["ok"] == true));
        total += events.len();
    }
    let peak = megabytes(&client.call("system.hello", json!({}))["pid"], "VmHWM");
    println!(
        "\n16 turns at once with 100 watchers, OpenCode {}\n  {total} events, all right; the host's peak is {peak}",
        agent.version
    );
}

pub fn memory(agent: Agent) {
    let world = World::untuned(agent);
    let mut client = connect(&world);
    let host = client.call("system.hello", json!({}))["pid"].take();
    println!("\nThe host's memory over 1,000 turns, OpenCode {}", agent.version);
    for turn in 1..=1000 {
        client.call("turn.start", json!({ "turnId": format!("t{turn}"), "prompt": "hi", "subscribe": true }));
        assert_eq!(client.event("result")["ok"], true);
        if [100, 250, 500, 750, 1000].contains(&turn) {
            println!("  after {turn:>4}: {}", megabytes(&host, "VmRSS"));
        }
    }
}

/// Each word is timed at a `connect` client and at a bare reader of the same server's event stream.
pub fn latency(agent: Agent) {
    const WORDS: usize = 1000;
    let (mut world, gate) = (World::untuned(agent), Gate::default());
    let server = world.serve();
    world.set(crate::BASE_URL, &server.url);
    let mut client = connect(&world);
    let words: String = (0..WORDS).map(|word| format!("<{word:04}>, ")).collect();
    // Slower than OpenCode 2 merges deltas, so that most words are events of their own.
    let prompt = world.model.script([wait(&gate).type_out(&words, 8, Duration::from_millis(40))]);
    client.call("turn.start", json!({ "turnId": "t", "prompt": prompt }));
    let ours = thread::spawn(subscribe(&world, "t"));
    let last = format!("<{:04}>", WORDS - 1);
    let bare = server.event_chunks(|| gate.open(), |chunk| chunk.contains(&last));
    let ours = ours
        .join()
        .expect("the client")
        .into_iter()
        .map(|(at, event)| (at, event["event"]["text"].to_string()));
    let first_sights = |pieces: Vec<(Instant, String)>| {
        let mut seen = HashMap::new();
        for (at, piece) in pieces {
            let numbers = piece.split('<').filter_map(|rest| rest.split_once('>')?.0.parse::<usize>().ok());
            for word in numbers {
                seen.entry(word).or_insert(at);
            }
        }
        seen
    };
    let (bare, ours) = (first_sights(bare), first_sights(ours.collect()));
    let mut added: Vec<_> =
        (0..WORDS).map(|word| ours[&word].saturating_duration_since(bare[&word])).collect();
    added.sort();
    let [median, tail] = [50, 99].map(|percentile| added[WORDS * percentile / 100].as_secs_f64() * 1000.0);
    println!(
        "\nTime added to an event, OpenCode {}\n  median {median:.2} ms, 99th percentile {tail:.2} ms",
        agent.version
    );
}

pub fn remote(agent: Agent) {
    let (near, far) = (World::untuned(agent), World::untuned(agent));
    let _sshd = Sshd::start(&near, &far);
    std::os::unix::fs::symlink(AGENTPROXY, far.root.join("bin/agentproxy")).expect("link the binary");
    let workspace = far.workspace.display().to_string();
    let (client, turns) = (std::cell::RefCell::new(connect(&far)), std::cell::Cell::new(0));
    let through_connect = || {
        let order = json!({ "turnId": format!("t{}", turns.replace(turns.get() + 1)), "prompt": "hi", "subscribe": true });
        client.borrow_mut().call("turn.start", order);
        client.borrow_mut().event("result");
    };
    let contenders: &[Contender] = &[
        ("run", &|| succeed(&mut far.command(&["run", "hi"]))),
        ("turn.start on an open connection", &through_connect),
        ("run --detach", &|| succeed(&mut far.command(&["run", "--detach", "hi"]))),
        ("sessions wait, for an ended turn", &|| succeed(&mut far.command(&["sessions", "wait", "last"]))),
        ("ssh far true", &|| succeed(&mut near.program("ssh", &["far", "true"]))),
        ("run --host", &|| {
            succeed(&mut near.command(&["run", "--host", "far", "--workspace", &workspace, "hi"]))
        }),
    ];
    race("A warm turn through each interface", agent, (5, 15), contenders);
}
