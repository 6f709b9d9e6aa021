//! Times agentproxy beside bare HTTP and OpenCode's own commands, with the scripted model.
//!
//! Contenders take turns within each round, so a ratio holds even on a noisy machine.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use support::{
    Agent, Gate, Running, Step, World,
    model::wait,
    world::{BASE_URL, write},
};

type Contender<'a> = (&'a str, &'a dyn Fn());
type Group = (&'static str, fn(Agent));

fn main() {
    let groups: &[Group] = &[("warm", warm), ("cold", cold), ("large", large)];
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (_, group) in groups.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
    {
        [Agent::V1, Agent::V2].into_iter().for_each(group);
    }
}

/// Prints each median, and its ratio to the first contender's.
fn race(title: &str, agent: Agent, (warm_ups, rounds): (usize, usize), contenders: &[Contender]) {
    let mut times = vec![Vec::new(); contenders.len()];
    for round in 0..warm_ups + rounds {
        for at in (0..contenders.len()).map(|at| (at + round) % contenders.len()) {
            // A server goes on working for a moment after it has answered.
            std::thread::sleep(Duration::from_millis(150));
            let began = Instant::now();
            contenders[at].1();
            times[at].extend((round >= warm_ups).then(|| began.elapsed()));
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    println!("\n{title}, OpenCode {} (median of {rounds})", agent.version);
    for ((name, _), own) in contenders.iter().zip(&times) {
        let (median, base) = (own[rounds / 2], times[0][rounds / 2]);
        println!(
            "  {name:<40} {:>9.1} ms {:>7.2}x",
            median.as_secs_f64() * 1000.0,
            median.div_duration_f64(base)
        );
    }
}

fn succeed(command: &mut Command) {
    let output = command.output().expect("start the command");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The fewest calls that run a turn in a new session, on a server started as agentproxy starts it.
struct Bare {
    _server: Running,
    world: World,
    url: String,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl Bare {
    fn start(agent: Agent) -> Self {
        let mut world = World::new(agent);
        world.set("OPENCODE_FILEWATCHER_DISABLE", "1");
        world.set("OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER", "1");
        let (server, url) = world.serve();
        let client = reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .tls_certs_only([])
            .build()
            .expect("a client");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        Self { _server: server, world, url, client, runtime }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let request = self.client.post(format!("{}{path}", self.url)).json(&body);
        let request = request.basic_auth("opencode", Some(&self.world.vars["OPENCODE_SERVER_PASSWORD"]));
        let request = request.header("x-opencode-directory", self.world.workspace.display().to_string());
        let reply = self.runtime.block_on(async { request.send().await?.error_for_status()?.bytes().await });
        serde_json::from_slice(&reply.expect("a reply")).unwrap_or_default()
    }

    fn turn(&self, prompt: &str) {
        let id = |session: &Value| session["id"].as_str().expect("an id").to_owned();
        if self.world.agent == Agent::V1 {
            let id = id(&self.post("/session", json!({ "title": "hi" })));
            self.post(
                &format!("/session/{id}/message"),
                json!({ "parts": [{ "type": "text", "text": prompt }] }),
            );
        } else {
            let id = id(&self.post(
                "/api/session",
                json!({ "title": "hi", "location": { "directory": self.world.workspace } }),
            )["data"]);
            self.post(&format!("/api/session/{id}/prompt"), json!({ "text": prompt }));
            self.post(&format!("/api/experimental/session/{id}/wait"), json!({}));
        }
    }
}

fn opencode(world: &World, args: &[&str]) -> Command {
    let mut command = world.program(world.agent.binary(), args);
    command.env("PWD", &world.workspace);
    command
}

fn warm(agent: Agent) {
    let (bare, world, peer) = (Bare::start(agent), World::new(agent), World::new(agent));
    let floor: Contender = ("bare HTTP", &|| bare.turn("hi"));
    let ours: Contender = ("agentproxy run", &|| succeed(&mut world.command(&["run", "hi"])));
    race("Warm run", agent, (20, 60), &[floor, ours]);
    let attached = || succeed(bare.world.command(&["run", "hi"]).env(BASE_URL, &bare.url));
    race("Attached run, on the same server", agent, (5, 60), &[floor, ("agentproxy run", &attached)]);
    if agent == Agent::V1 {
        let dir = bare.world.workspace.display().to_string();
        let theirs = || {
            succeed(&mut opencode(
                &bare.world,
                &["run", "--attach", &bare.url, "--dir", &dir, "--title", "hi", "hi"],
            ))
        };
        race("Warm run beside OpenCode's own", agent, (3, 20), &[ours, ("opencode run --attach", &theirs)]);
    } else {
        let theirs = || succeed(&mut opencode(&peer, &["run", "--title", "hi", "hi"]));
        succeed(opencode(&peer, &["service", "start"]).stdout(Stdio::null()).stderr(Stdio::null()));
        race(
            "Warm run beside OpenCode's own",
            agent,
            (40, 40),
            &[ours, ("opencode run, with its service", &theirs)],
        );
        succeed(&mut opencode(&peer, &["service", "stop"]));
    }
    let gate = Gate::default();
    let run = world.start(&["run", &world.model.script([wait(&gate).say("ok")])]);
    gate.wait_until_reached();
    let host = world.runtimes()[0]["hostPid"].to_string();
    println!(
        "  resident during a turn: CLI {} MB, host {} MB",
        resident(&run.child.id().to_string()),
        resident(&host)
    );
    gate.open();
    run.finish().exits(0);
}

fn resident(pid: &str) -> String {
    let output = Command::new("ps").args(["-o", "rss=", "-p", pid]).output().expect("run ps");
    format!(
        "{:.1}",
        String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().expect("kilobytes") / 1024.0
    )
}

fn cold(agent: Agent) {
    let (mut world, peer) = (World::new(agent), World::new(agent));
    world.set("CI", "true");
    let standalone: &[_] = if agent == Agent::V2 { &["--standalone"] } else { &[] };
    let theirs = || succeed(opencode(&peer, &["run", "--title", "hi", "hi"]).args(standalone));
    let ours = || succeed(&mut world.command(&["run", "hi"]));
    race(
        "Cold run",
        agent,
        (2, 21),
        &[(&[&["opencode run"], standalone].concat().join(" "), &theirs), ("agentproxy run, CI set", &ours)],
    );
}

fn large(agent: Agent) {
    let (bare, world) = (Bare::start(agent), World::new(agent));
    let prompt = "fn main() { println!(\"你好\"); } // ten\n".repeat(250_000);
    let file = world.root.join("prompt");
    write(&file, &prompt);
    let ours =
        || succeed(world.command(&["run"]).stdin(std::fs::File::open(&file).expect("open the prompt")));
    race(
        "A 10 MB prompt",
        agent,
        (1, 5),
        &[("bare HTTP", &|| bare.turn(&prompt)), ("agentproxy run", &ours)],
    );
    let answer =
        Step::default().type_out(&"The token set is a secret-free task. ".repeat(2200), 4, Duration::ZERO);
    let (for_bare, for_us) = (bare.world.model.script([answer.clone()]), world.model.script([answer]));
    let ours = || succeed(&mut world.command(&["run", "--stream", &for_us]));
    race(
        "An answer in 20,000 deltas",
        agent,
        (1, 5),
        &[("bare HTTP", &|| bare.turn(&for_bare)), ("agentproxy run --stream", &ours)],
    );
}
