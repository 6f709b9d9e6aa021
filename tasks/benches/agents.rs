//! The agents on stdio: beside their own headless commands, beside acpx, and their history.

use std::{fs, io::BufRead, path::PathBuf};

use crate::{
    Contender, race, succeed,
    support::{Agent, World, agents::install, world::write},
};

pub const ALL: &[Agent] = &[Agent::CLAUDE, Agent::CODEX, Agent::GEMINI, Agent::PI];
const SESSIONS: usize = 5000;

fn adapter(agent: Agent) -> Option<PathBuf> {
    let (command, package, version) = match agent {
        Agent::CLAUDE => ("claude-agent-acp", "@agentclientprotocol/claude-agent-acp", "0.117.1"),
        Agent::CODEX => ("codex-acp", "@agentclientprotocol/codex-acp", "2.14.1"),
        Agent::PI => ("pi-acp", "pi-acp", "0.0.34"),
        _ => return None,
    };
    Some(install(command, package, version, None))
}

/// acpx is given its adapter installed, which spares it `npx`, and the adapter is given the same agent.
pub fn run(agent: Agent) {
    let (world, own, mut peer) = (World::untuned(agent), World::untuned(agent), World::untuned(agent));
    for name in ["CLAUDE_CODE_EXECUTABLE", "CODEX_PATH"] {
        peer.set(name, &agent.binary().to_string_lossy());
    }
    let (acpx, adapter) = (install("acpx", "acpx", "0.19.1", None), adapter(agent));
    let through_acpx = || succeed(peer.program(&acpx, &["--agent"]).args(&adapter).args(["exec", "hi"]));
    let ours: Contender = ("agentproxy run", &|| succeed(&mut world.command(&["run", "hi"])));
    race(
        "A run",
        agent,
        (3, 41),
        &[("its own headless command", &|| succeed(&mut own.own_command("hi"))), ours],
    );
    if adapter.is_some() {
        race("A run beside acpx", agent, (2, 11), &[ours, ("acpx exec", &through_acpx)]);
    }
}

/// The files are copies of a real one, each with an id of its own.
pub fn sync(agent: Agent) {
    let world = World::untuned(agent);
    let id = world.json(&["run", "hi"])["providerSessionId"].as_str().expect("an id").to_owned();
    let found = walkdir::WalkDir::new(world.history_dir()).into_iter().flatten().map(|file| file.into_path());
    let mut named = found.filter(|path| path.is_file() && path.to_string_lossy().contains(&id[..8]));
    let real = named.next().expect("the session's file");
    let (name, content) = (real.to_string_lossy(), fs::read_to_string(&real).expect("read it"));
    let copy = |_| {
        let new = uuid::Uuid::new_v4().to_string();
        let path = name.replace(&id, &new).replace(&id[..8], &new[..8]);
        write(&path, content.replace(&id, &new));
        path
    };
    let copies: Vec<_> = (0..SESSIONS).map(copy).collect();
    // Up to the first prompt, since that is the title.
    let read_heads = || {
        for path in &copies {
            let lines =
                std::io::BufReader::new(fs::File::open(path).expect("open")).lines().map_while(Result::ok);
            let mut rows = lines
                .map(|line| serde_json::from_str::<serde_json::Value>(&line).map(|_| line).expect("JSON"));
            assert!(rows.any(|line| line.contains(r#""text":"hi""#)));
        }
    };
    let indexes = std::cell::Cell::new(0);
    let first = || {
        let index = world.root.join(format!("index-{}", indexes.replace(indexes.get() + 1)));
        succeed(world.command(&["sessions", "sync"]).env("AGENTPROXY_STORAGE_PATH", index));
    };
    let contenders: &[Contender] = &[
        ("reading each file up to its first prompt", &read_heads),
        ("sessions sync, into an empty index", &first),
        ("sessions sync, again", &|| succeed(&mut world.command(&["sessions", "sync"]))),
    ];
    let title = format!("{SESSIONS} sessions of {} KB", content.len() / 1000);
    race(&format!("{title}, in the page cache"), agent, (1, 5), contenders);
    #[cfg(target_os = "linux")]
    {
        let evict = |path| {
            rustix::fs::fadvise(fs::File::open(path).expect("open"), 0, None, rustix::fs::Advice::DontNeed)
        };
        let prepare = || {
            rustix::fs::sync();
            copies.iter().try_for_each(evict).expect("drop them from the cache");
        };
        crate::race_after(prepare, &format!("{title}, on the disk"), agent, (1, 5), contenders);
    }
    assert_eq!(world.json(&["sessions", "sync"])["found"], SESSIONS + 1);
}
