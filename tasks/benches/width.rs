//! Every command through each interface, on small input, on a tenth of the large one, and on the large one.

use std::{
    fs::File,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    fill_index, fill_repository, host, succeed,
    support::{
        Agent, Step, World,
        sshd::Sshd,
        world::{AGENTPROXY, write},
    },
};

/// `<name` is a file for stdin. `COMMAND` stands for a shell command, and `DELTAS` and `SECRETS` for scripts.
const COMMANDS: &[&str] = &[
    "run hi",
    "run --patch ../out.patch hi",
    "run <prompt",
    "run --stream DELTAS",
    "run SECRETS",
    "sessions resume small hi",
    "sessions wait small",
    "sessions watch small",
    "sessions abort small",
    "sessions rename small small",
    "sessions diff small",
    "sessions list",
    "sessions list --title absent",
    "sessions list --limit 0",
    "sessions list --limit 0 --json",
    "sessions show large",
    "sessions show large --transcript",
    "sessions export large --format json",
    "sessions export large --format markdown",
    "sessions export large --format html",
    "sessions share large --to file",
    "sessions import ../export.json",
    "sessions fork small",
    "policy check -- COMMAND",
    "policy rules",
    "policy log",
    "approvals list",
    "providers list",
    "providers inspect opencode",
    "runtime list",
    "config get",
    "config set turn.timeout 1h",
    "doctor",
    "trust",
    "completions bash",
    "sessions sync",
];

struct Place {
    world: World,
    prompt: String,
    command: String,
    deltas: String,
    secrets: String,
}

impl Place {
    /// At 1,000 it has the large sizes.
    fn new(agent: Agent, scale: usize) -> Self {
        let world = World::untuned(agent);
        fill_repository(&world, 50 * scale);
        let prompt = "fn main() { println!(\"你好\"); } // ten\n".repeat(250 * scale);
        write(world.root.join("prompt"), &prompt);
        world.run(&["run", "--name", "small", "hi"]).exits(0);
        fill_index(&world, 100 * scale);
        world.pipe(&prompt, &["run", "--name", "large"]).exits(0);
        (1..5).for_each(|_| drop(world.pipe(&prompt, &["sessions", "resume", "large"]).exits(0)));
        world.run(&["sessions", "export", "large", "-o", "../export.json"]).exits(0);
        // The first sync would also mark all the copies as lost.
        world.run(&["sessions", "sync"]).exits(0);
        let typed =
            |text: &str, size| world.model.script([Step::default().type_out(text, size, Duration::ZERO)]);
        let near_secrets: String = crate::text::samples()
            .into_iter()
            .skip(4)
            .map(|(_, it)| it.repeat(400 * scale / it.len()))
            .collect();
        Self {
            deltas: typed(&"The token set is a secret-free task.... ".repeat(20 * scale), 4),
            secrets: typed(&near_secrets, 1000),
            command: "mkdir -p out/a && rm -rf out/b; ".repeat(3 * scale),
            world,
            prompt,
        }
    }

    /// From `near`, it goes through `--host`.
    fn time(&self, line: &str, near: Option<&World>) -> Duration {
        median(|| {
            let mut command = near.unwrap_or(&self.world).command(&[]);
            if near.is_some() {
                command.args(["--host", "far", "--workspace"]).arg(&self.world.workspace);
            }
            for word in line.split(' ') {
                match word {
                    "<prompt" => {
                        command.stdin(File::open(self.world.root.join("prompt")).expect("the prompt"))
                    }
                    "COMMAND" => command.arg(&self.command),
                    "DELTAS" => command.arg(&self.deltas),
                    "SECRETS" => command.arg(&self.secrets),
                    "../export.json" => command.arg(self.world.root.join("export.json")),
                    "../out.patch" => command.arg(self.world.root.join("out.patch")),
                    _ => command.arg(word),
                };
            }
            succeed(command.stdout(Stdio::null()));
        })
    }

    fn calls(&self) -> [(&'static str, &'static str, Value); 9] {
        [
            ("turn.start", "", json!({ "prompt": "hi" })),
            ("turn.start", "<prompt", json!({ "prompt": self.prompt })),
            ("turn.start", "DELTAS", json!({ "prompt": self.deltas })),
            ("sessions.list", "", json!({})),
            ("sessions.list", "with a search", json!({ "search": "absent" })),
            ("sessions.get", "", json!({ "sessionId": "large" })),
            ("sessions.history", "", json!({ "sessionId": "large" })),
            ("providers.list", "", json!({})),
            ("approvals.list", "", json!({})),
        ]
    }

    /// On a connection that is open.
    fn time_call(&self, at: usize) -> Duration {
        let (mut client, (method, _, params)) = (host::connect(&self.world), &self.calls()[at]);
        client.call("system.hello", json!({}));
        median(|| {
            let mut request = json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": params });
            let is_turn = *method == "turn.start";
            if is_turn {
                request["params"]["turnId"] = uuid::Uuid::new_v4().to_string().into();
                request["params"]["subscribe"] = true.into();
            }
            client.write_in_chunks(&request.to_string());
            let last = client.process.line_with(if is_turn { r#"{"type":"result""# } else { r#""id":0"# });
            assert!(!last.contains(r#""error":{"#), "{last:.500}");
        })
    }
}

/// Of up to five runs. What takes seconds is run once.
fn median(mut work: impl FnMut()) -> Duration {
    let mut times = Vec::new();
    while times.len() < 5 && times.iter().sum::<Duration>() < Duration::from_secs(1) {
        let began = Instant::now();
        work();
        times.push(began.elapsed());
    }
    times.sort();
    times[(times.len() - 1) / 2]
}

fn row(name: &str, times: [Duration; 3], remote: Option<Duration>) {
    let cells = times.into_iter().chain(remote).map(|time| format!("{:>10.1}", time.as_secs_f64() * 1000.0));
    println!("  {name:<42}{:>6.1}x{}", times[2].div_duration_f64(times[1]), cells.collect::<String>());
}

pub fn run(agent: Agent) {
    let (places, near) = ([1, 100, 1000].map(|scale| Place::new(agent, scale)), World::untuned(agent));
    let (far, _sshd) = (&places[2], Sshd::start(&near, &places[2].world));
    std::os::unix::fs::symlink(AGENTPROXY, far.world.root.join("bin/agentproxy")).expect("link the binary");
    println!(
        "\nOpenCode {}: growth from a tenth to large; ms for small, a tenth, large, and large with --host",
        agent.version
    );
    for (at, (method, input, _)) in far.calls().into_iter().enumerate() {
        row(&format!("connect: {method} {input}"), places.each_ref().map(|place| place.time_call(at)), None);
    }
    for line in COMMANDS {
        row(line, places.each_ref().map(|place| place.time(line, None)), Some(far.time(line, Some(&near))));
    }
}
