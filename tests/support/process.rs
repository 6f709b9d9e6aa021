//! Child processes with a deadline, so that a hang fails its test.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

pub use rustix::process::Signal;
use serde_json::Value;

pub const DEADLINE: Duration = Duration::from_secs(120);

/// Waits for a state that announces itself in no other way.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < DEADLINE, "never happened: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(pid: u32) -> bool {
    let state =
        Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().expect("run ps").stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

pub fn signal(pid: u32, signal: Signal) {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).expect("a process id");
    rustix::process::kill_process(pid, signal).expect("send the signal");
}

pub struct Running {
    pub child: Child,
    pub stdin: Option<ChildStdin>,
    lines: Receiver<(bool, String)>,
    seen: Finished,
}

impl Running {
    /// Leaves stdin as the command has it.
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("start the command");
        let (sender, lines) = mpsc::channel();
        let pipes: [(_, Box<dyn Read + Send>); 2] = [
            (true, Box::new(child.stdout.take().expect("piped"))),
            (false, Box::new(child.stderr.take().expect("piped"))),
        ];
        for (is_stdout, pipe) in pipes {
            let (sender, mut pipe, mut line) = (sender.clone(), BufReader::new(pipe), String::new());
            thread::spawn(move || {
                while pipe.read_line(&mut line).expect("UTF-8 output") > 0 {
                    let _ = sender.send((is_stdout, std::mem::take(&mut line)));
                }
            });
        }
        Self { stdin: child.stdin.take(), child, lines, seen: Finished::default() }
    }

    #[track_caller]
    fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(DEADLINE) {
            Ok((is_stdout, line)) => {
                if is_stdout { &mut self.seen.stdout } else { &mut self.seen.stderr }.push_str(&line);
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the command hangs: {}", self.seen),
        }
    }

    /// The next line, on either stream, that holds `text`.
    #[track_caller]
    pub fn line_with(&mut self, text: &str) -> String {
        loop {
            match self.next_line() {
                Some(line) if line.contains(text) => return line,
                Some(_) => {}
                None => panic!("no line holds `{text}`: {}", self.seen),
            }
        }
    }

    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        serde_json::from_str(&self.line_with(&format!("{{\"type\":\"{kind}\""))).expect("an event")
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    /// Waits for both pipes to close as well, as `| cat` would.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        while self.next_line().is_some() {}
        Finished { code: self.child.wait().expect("wait").code(), ..std::mem::take(&mut self.seen) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Default)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit {:?}\n--- stdout\n{:.6000}\n--- stderr\n{:.6000}",
            self.code, self.stdout, self.stderr
        )
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn mentions(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stdout.contains(text) || self.stderr.contains(text), "no `{text}` in {self}");
        }
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "`{text}` in {self}");
        self
    }

    /// The last object on stdout.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.events().pop().unwrap_or_else(|| panic!("no JSON in {self}"))
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {self}")))
            .collect()
    }

    pub fn of_type(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["type"] == kind).collect()
    }

    /// What a reader of `--stream` ends up with.
    pub fn streamed_text(&self) -> String {
        let (mut text, mut block_start) = (String::new(), 0);
        for event in self.events() {
            match event["type"].as_str() {
                Some("text") => text.push_str(event["text"].as_str().unwrap_or_default()),
                Some("text.end") => block_start = text.len(),
                Some("text.reset") => text.truncate(block_start),
                _ => {}
            }
        }
        text
    }
}
