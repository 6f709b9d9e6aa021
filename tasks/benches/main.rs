//! Times agentproxy beside bare HTTP and OpenCode's own commands, with the scripted model.
//!
//! Contenders take turns within each round, so a ratio holds even on a noisy machine.

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod agents;
mod host;
mod tui;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::json;
use support::{
    Agent, Gate, Server, Step, World,
    model::{say, shell, wait},
    world::{BASE_URL, write},
};

type Contender<'a> = (&'a str, &'a dyn Fn());
type Group = (&'static str, fn(Agent));

fn main() {
    let groups: &[Group] = &[
        ("warm", warm),
        ("cold", cold),
        ("large", large),
        ("guard", guard),
        ("outputs", outputs),
        ("watchers", host::watchers),
        ("memory", host::memory),
        ("latency", host::latency),
        ("remote", host::remote),
        ("index", index),
        ("tui", tui::run),
        ("exec", exec),
        ("export", export),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let on_stdio: &[Group] = &[("agents", agents::run), ("sync", agents::sync)];
    for (groups, agents) in [(groups, &[Agent::V1, Agent::V2][..]), (on_stdio, agents::ALL)] {
        for (_, group) in
            groups.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
        {
            agents.iter().copied().for_each(group);
        }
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
    println!("\n{title}, {} {} (median of {rounds})", agent.id, agent.version);
    for ((name, _), own) in contenders.iter().zip(&times) {
        let (median, base) = (own[rounds / 2], times[0][rounds / 2]);
        let (milliseconds, ratio) = (median.as_secs_f64() * 1000.0, median.div_duration_f64(base));
        let faster = if ratio < 0.5 { format!(" ({:.0}x faster)", 1.0 / ratio) } else { String::new() };
        println!("  {name:<40} {milliseconds:>9.1} ms {ratio:>7.2}x{faster}");
    }
}

fn succeed(command: &mut Command) {
    let output = command.output().expect("start the command");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A server started as agentproxy starts it, for bare HTTP.
struct Bare {
    server: Server,
    world: World,
}

impl Bare {
    fn start(agent: Agent) -> Self {
        let mut world = World::untuned(agent);
        world.set("OPENCODE_FILEWATCHER_DISABLE", "1");
        world.set("OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER", "1");
        Self { server: world.serve(), world }
    }
}

fn opencode(world: &World, args: &[&str]) -> Command {
    let mut command = world.program(world.agent.binary(), args);
    command.env("PWD", &world.workspace);
    command
}

fn warm(agent: Agent) {
    let (bare, world, peer) = (Bare::start(agent), World::untuned(agent), World::untuned(agent));
    let floor: Contender = ("bare HTTP", &|| bare.server.turn("hi"));
    let ours: Contender = ("agentproxy run", &|| succeed(&mut world.command(&["run", "hi"])));
    race("Warm run", agent, (20, 60), &[floor, ours]);
    let attached = || succeed(bare.world.command(&["run", "hi"]).env(BASE_URL, &bare.server.url));
    race("Attached run, on the same server", agent, (5, 60), &[floor, ("agentproxy run", &attached)]);
    if agent == Agent::V1 {
        let dir = bare.world.workspace.display().to_string();
        let theirs = || {
            succeed(&mut opencode(
                &bare.world,
                &["run", "--attach", &bare.server.url, "--dir", &dir, "--title", "hi", "hi"],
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
    println!("  peak memory: CLI {}, host {}", resident(&run.child.id().to_string()), resident(&host));
    gate.open();
    run.finish().exits(0);
}

fn resident(pid: &str) -> String {
    host::megabytes(pid, "VmHWM")
}

fn cold(agent: Agent) {
    let (mut world, mut in_catalog, peer) =
        (World::untuned(agent), World::untuned(agent), World::untuned(agent));
    [&mut world, &mut in_catalog].into_iter().for_each(|world| world.set("CI", "true"));
    let provider = json!({ "lmstudio": in_catalog.provider_config(&in_catalog.model.url)["scripted"] });
    in_catalog.configure_agent(
        json!({ "provider": provider, "enabled_providers": ["lmstudio"], "model": "lmstudio/main" }),
    );
    let standalone: &[_] = if agent == Agent::V2 { &["--standalone"] } else { &[] };
    let contenders: &[Contender] = &[
        (&[&["opencode run"], standalone].concat().join(" "), &|| {
            succeed(opencode(&peer, &["run", "--title", "hi", "hi"]).args(standalone))
        }),
        ("agentproxy run, a model from the config", &|| succeed(&mut world.command(&["run", "hi"]))),
        ("agentproxy run, a catalog provider", &|| succeed(&mut in_catalog.command(&["run", "hi"]))),
    ];
    race("Cold run, CI set", agent, (2, 15), contenders);
}

fn large(agent: Agent) {
    let (bare, world) = (Bare::start(agent), World::untuned(agent));
    let prompt = "fn main() { println!(\"你好\"); } // ten\n".repeat(250_000);
    let file = world.root.join("prompt");
    write(&file, &prompt);
    let ours =
        || succeed(world.command(&["run"]).stdin(std::fs::File::open(&file).expect("open the prompt")));
    race(
        "A 10 MB prompt",
        agent,
        (1, 5),
        &[("bare HTTP", &|| bare.server.turn(&prompt)), ("agentproxy run", &ours)],
    );
    let answer =
        Step::default().type_out(&"The token set is a secret-free task. ".repeat(2200), 4, Duration::ZERO);
    let (for_bare, for_us) = (bare.world.model.script([answer.clone()]), world.model.script([answer]));
    let ours = || succeed(&mut world.command(&["run", "--stream", &for_us]));
    race(
        "An answer in 20,000 deltas",
        agent,
        (1, 5),
        &[("bare HTTP", &|| bare.server.turn(&for_bare)), ("agentproxy run --stream", &ours)],
    );
}

/// The difference between the two, over the number of calls, is what the guard adds to each.
fn guard(agent: Agent) {
    const CALLS: usize = 20;
    let (guarded, mut unguarded) = (World::untuned(agent), World::untuned(agent));
    unguarded.set("AGENTPROXY_GUARD", "off");
    let run = |world: &World| {
        let steps = (0..CALLS).map(|at| shell(&format!("cd . && echo {at} | (read -r n; : \"$n\") 2>&1")));
        succeed(&mut world.command(&["run", &world.model.script(steps.chain([say("ok")]))]))
    };
    let title = format!("A turn of {CALLS} shell calls");
    race(&title, agent, (3, 15), &[("guard off", &|| run(&unguarded)), ("guard on", &|| run(&guarded))]);
    if agent == Agent::V1 {
        let check = |command: &str| succeed(&mut guarded.command(&["policy", "check", "--", command]));
        let [short, long] = [300, 3000].map(|count| "mkdir -p out/a && rm -rf out/b; ".repeat(count));
        let contenders: &[Contender] = &[
            ("config get", &|| succeed(&mut guarded.command(&["config", "get"]))),
            ("policy check, one command", &|| check("git status")),
            ("policy check, 10 KB", &|| check(&short)),
            ("policy check, 100 KB", &|| check(&long)),
        ];
        race("Judging a command", agent, (2, 21), contenders);
    }
}

fn outputs(agent: Agent) {
    for files in [10, 20_000] {
        let world = World::untuned(agent);
        (0..files)
            .for_each(|at| write(world.workspace.join(format!("{}/{at}.txt", at % 100)), format!("{at}\n")));
        world.commit(&world.workspace);
        write(world.root.join("schema.json"), r#"{ "type": "object", "required": ["a"] }"#);
        let prompt = world.model.script([say(r#"{ "a": 1 }"#)]);
        let run = |flags: &[&str]| succeed(world.command(&["run", &prompt]).args(flags));
        let contenders: &[Contender] = &[
            ("run", &|| run(&[])),
            ("run --schema", &|| run(&["--schema", "../schema.json"])),
            ("run --patch", &|| run(&["--patch", "../out.patch"])),
            ("run --worktree", &|| run(&["--worktree"])),
        ];
        race(&format!("A warm run in a repository of {files} files"), agent, (2, 7), contenders);
    }
}

fn index(agent: Agent) {
    if agent != Agent::V2 {
        return;
    }
    let world = World::untuned(agent);
    let id = world.json(&["run", "--fresh", "hi"])["sessionId"].as_str().expect("an id").to_owned();
    succeed(opencode(&world, &["service", "start"]).stdout(Stdio::null()).stderr(Stdio::null()));
    let ours = |args: &[&str]| succeed(&mut world.command(args));
    let contenders: &[Contender] = &[
        ("opencode session list, with its service", &|| succeed(&mut opencode(&world, &["session", "list"]))),
        ("sessions list", &|| ours(&["sessions", "list"])),
        ("sessions list --all --json", &|| ours(&["sessions", "list", "--all", "--json"])),
        ("sessions show", &|| ours(&["sessions", "show", &id[..14]])),
        ("config get", &|| ours(&["config", "get"])),
    ];
    race("Reading an index of one session", agent, (2, 21), contenders);
    fill_index(&world);
    race("Reading an index of 100,000 sessions", agent, (2, 21), contenders);
    succeed(&mut opencode(&world, &["service", "stop"]));
}

/// Adds 100,000 copies of the one session that it has.
fn fill_index(world: &World) {
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) \
        INSERT INTO sessions (id, provider_id, provider_session_id, workspace_path, title, status, model, agent, cost_usd, \
            shared_to, created_at, updated_at) \
        SELECT 'apx_' || lower(hex(randomblob(8))), provider_id, 'ses_' || i, workspace_path, 'Fix the flaky test number ' || i, \
            status, model, agent, 0.01, '[]', created_at - i * 1000, updated_at - i * 1000 FROM n, sessions";
    rusqlite::Connection::open(world.index_path())
        .and_then(|index| index.execute(fill, []))
        .expect("fill the index");
}

/// The agent is `true`, since its own start-up would drown the difference.
fn exec(agent: Agent) {
    let mut world = World::untuned(agent);
    world.run(&["run", "--fresh", "hi"]).exits(0);
    let nothing = support::agents::which("true");
    world.set("AGENTPROXY_OPENCODE_BINARY", &nothing.to_string_lossy());
    let ours = || succeed(&mut world.command(&["provider", "exec", "opencode"]));
    race(
        "Passing a command through",
        agent,
        (2, 31),
        &[("true", &|| succeed(&mut world.program(&nothing, &[]))), ("provider exec", &ours)],
    );
}

fn export(agent: Agent) {
    let world = World::untuned(agent);
    let prompt = "fn main() { println!(\"你好\"); } // ten\n".repeat(125_000);
    world.pipe(&prompt, &["run", "--name", "5 MB"]).exits(0);
    world.run(&["sessions", "fork", "5 MB", "--name", "50 MB"]).exits(0);
    (1..10).for_each(|_| drop(world.pipe(&prompt, &["sessions", "resume", "50 MB"]).exits(0)));
    for format in ["json", "html"] {
        let export = |name| world.command(&["sessions", "export", name, "--format", format]);
        let run = |name| succeed(export(name).stdout(Stdio::null()));
        race(
            &format!("Export as {format}"),
            agent,
            (1, 5),
            &[("5 MB", &|| run("5 MB")), ("50 MB", &|| run("50 MB"))],
        );
        for name in ["5 MB", "50 MB"] {
            world.run(&["runtime", "stop", "--all"]).exits(0);
            let host = world.json(&["runtime", "start"])["runtime"]["hostPid"].to_string();
            // The CLI is measured while it waits for its first bytes to be read.
            let mut cli = export(name).stdout(Stdio::piped()).spawn().expect("start the export");
            let mut output = cli.stdout.take().expect("piped");
            std::io::Read::read_exact(&mut output, &mut [0]).expect("the first byte");
            println!(
                "  peak memory for {name}: CLI {}, host {}",
                resident(&cli.id().to_string()),
                resident(&host)
            );
            std::io::copy(&mut output, &mut std::io::sink()).and_then(|_| cli.wait()).expect("the rest");
        }
    }
}
