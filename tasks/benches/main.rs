//! Times agentproxy beside bare HTTP and OpenCode's own commands, with the scripted model.
//!
//! Contenders take turns within each round, so a ratio holds even on a noisy machine.

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod agents;
mod host;
mod text;
mod tui;
mod width;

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
type Group = (&'static str, fn(Agent), &'static [Agent]);

fn main() {
    let (both, second) = (&[Agent::V1, Agent::V2][..], &[Agent::V2][..]);
    let groups: &[Group] = &[
        ("warm", warm, both),
        ("cold", cold, both),
        ("large", large, both),
        ("guard", guard, both),
        ("outputs", outputs, both),
        ("watchers", host::watchers, both),
        ("memory", host::memory, both),
        ("latency", host::latency, both),
        ("remote", host::remote, second),
        ("index", index, second),
        ("tui", tui::run, second),
        ("exec", exec, second),
        ("text", text::run, second),
        ("width", width::run, second),
        ("agents", agents::run, agents::ALL),
        ("sync", agents::sync, agents::ALL),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, group, agents) in groups {
        if named.is_empty() || named.iter().any(|it| it == name) {
            agents.iter().copied().for_each(group);
        }
    }
}

/// Prints each median, and its ratio to the first contender's.
fn race(title: &str, agent: Agent, counts: (usize, usize), contenders: &[Contender]) {
    // A server goes on working for a moment after it has answered.
    race_after(|| std::thread::sleep(Duration::from_millis(150)), title, agent, counts, contenders);
}

/// `prepare` comes before each contender, and is not timed.
fn race_after(
    prepare: impl Fn(),
    title: &str,
    agent: Agent,
    (warm_ups, rounds): (usize, usize),
    contenders: &[Contender],
) {
    let mut times = vec![Vec::new(); contenders.len()];
    for round in 0..warm_ups + rounds {
        for at in (0..contenders.len()).map(|at| (at + round) % contenders.len()) {
            prepare();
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

/// The catalog that OpenCode 1 would download, taken from the copy in its binary.
fn download_catalog(world: &World) {
    let script = r#"const program = require("fs").readFileSync(process.argv[1], "latin1");
        const start = program.search(/typeof\{[\w"-]+:\{id:"[\w-]+",env:/) + "typeof".length;
        console.log(JSON.stringify(eval(`(${program.slice(start, program.indexOf('}>"u"', start) + 1)})`)));"#;
    let mut node = world.program(support::agents::node(), &["-e", script]);
    let catalog = support::Running::start(node.arg(world.agent.binary())).finish().exits(0).stdout;
    write(world.home.join(".cache/opencode/models.json"), catalog);
}

fn cold(agent: Agent) {
    let cases =
        ["a model that the config describes", "a catalog provider", "a catalog provider, catalog downloaded"];
    for (at, case) in cases.into_iter().enumerate().take(if agent == Agent::V1 { 3 } else { 2 }) {
        let [world, peer] = [(); 2].map(|()| {
            let mut world = World::untuned(agent);
            world.set("CI", "true");
            let provider = json!({ "lmstudio": world.provider_config(&world.model.url)["scripted"] });
            if at > 0 {
                world.configure_agent(json!({ "provider": provider, "enabled_providers": ["lmstudio"], "model": "lmstudio/main" }));
            }
            if at > 1 {
                download_catalog(&world);
            }
            world
        });
        let contenders: &[Contender] = &[
            ("opencode run", &|| succeed(&mut peer.own_command("hi"))),
            ("agentproxy run", &|| succeed(&mut world.command(&["run", "hi"]))),
        ];
        race(&format!("Cold run with {case}"), agent, (2, 11), contenders);
    }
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

fn fill_repository(world: &World, files: usize) {
    (0..files)
        .for_each(|at| write(world.workspace.join(format!("{}/{at}.txt", at % 100)), format!("{at}\n")));
    world.commit(&world.workspace);
}

fn outputs(agent: Agent) {
    for files in [10, 20_000] {
        let world = World::untuned(agent);
        fill_repository(&world, files);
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
    fill_index(&world, 100_000);
    race("Reading an index of 100,000 sessions", agent, (2, 21), contenders);
    succeed(&mut opencode(&world, &["service", "stop"]));
}

/// Adds copies of the one session that it has.
fn fill_index(world: &World, copies: usize) {
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) \
        INSERT INTO sessions (id, provider_id, provider_session_id, workspace_path, title, status, model, agent, cost_usd, \
            shared_to, created_at, updated_at) \
        SELECT 'apx_' || lower(hex(randomblob(8))), provider_id, 'ses_' || i, workspace_path, 'Fix the flaky test number ' || i, \
            status, model, agent, 0.01, '[]', created_at - i * 1000, updated_at - i * 1000 FROM n, sessions";
    rusqlite::Connection::open(world.index_path())
        .and_then(|index| index.execute(fill, [copies as i64]))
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
