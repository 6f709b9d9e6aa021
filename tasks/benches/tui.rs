//! The TUI on an index of 100,000 sessions, timed at its terminal.

use std::time::{Duration, Instant};

use crate::{
    fill_index,
    support::{Agent, World, terminal::Terminal},
};

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, worst] = [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1000.0);
    println!("  {what:<40} median {median:>5.1} ms, worst {worst:>5.1} ms");
}

fn timed(terminal: &mut Terminal, keys: &str, shown: &str) -> Duration {
    // Faster than a held key repeats.
    std::thread::sleep(Duration::from_millis(10));
    let began = Instant::now();
    terminal.press(keys);
    terminal.wait_for(shown);
    began.elapsed()
}

/// How long its threads have run, which only Linux tells.
fn processor_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let times = threads.filter_map(|it| {
        std::fs::read_to_string(it.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    });
    times.map(Duration::from_nanos).sum()
}

pub fn run(agent: Agent) {
    let world = World::untuned(agent);
    world.run(&["run", "--fresh", "hi"]).exits(0);
    fill_index(&world, 100_000);
    println!("\nThe TUI with 100,000 sessions");
    let start = || {
        let began = Instant::now();
        let mut terminal = Terminal::start(&world, &["tui"]);
        terminal.wait_for(" 1/100+ ");
        (terminal, began.elapsed())
    };
    let first_frames = (0..15).map(|_| {
        let (mut terminal, time) = start();
        terminal.press("q");
        terminal.exits(0);
        std::thread::sleep(Duration::from_millis(150));
        time
    });
    report("first frame, starting the host", first_frames.collect());
    let (mut terminal, _) = start();
    report(
        "a key that moves down the list",
        (2..1000).map(|row| timed(&mut terminal, "j", &format!(" {row}/"))).collect(),
    );
    terminal.press("/");
    let text = "flaky test number 99999";
    let typed = (1..=text.len())
        .map(|end| timed(&mut terminal, &text[end - 1..end], &format!("/ {}", text[..end].trim_end())));
    report("a key typed into the filter", typed.collect());
    report("the rarest match after that", vec![timed(&mut terminal, "\r", " 1/1 ")]);
    std::thread::sleep(Duration::from_secs(1));
    let host = crate::host::connect(&world).call("system.hello", serde_json::json!({}))["pid"]
        .as_u64()
        .expect("its id");
    let pids = [terminal.pid(), host as u32];
    let before = pids.map(processor_time);
    std::thread::sleep(Duration::from_secs(10));
    let [tui, host] = [0, 1].map(|at| processor_time(pids[at]).saturating_sub(before[at]));
    println!("  processor time in 10 idle seconds: TUI {tui:?}, host {host:?}");
}
