//! The small process between a host and an agent. When either ends, however abruptly, it ends the
//! agent and all that the agent started.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    process::{Command, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use super::tree::{MARKER, SUPERVISOR_ADOPTS, Tree};

pub const COMMAND: &str = "internal-supervise";
/// Starts the line that tells the host the agent's process id.
pub const PID_LINE: &str = "agentproxy-agent-pid ";
const GRACE: Duration = Duration::from_secs(3);
static AGENT_ENDED: AtomicBool = AtomicBool::new(false);

/// Runs until the agent has ended, and returns its exit code as a shell would give it.
pub fn run(umask: u32, program: OsString, args: Vec<OsString>) -> io::Result<u8> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    process::umask(rustix::fs::Mode::from_bits_truncate(umask as _));
    let mut child = Command::new(program).args(args).stdin(Stdio::piped()).spawn()?;
    let (agent, input) = (Pid::from_child(&child), child.stdin.take());
    let _ = io::stderr().write_all(format!("\n{PID_LINE}{}\n", child.id()).as_bytes());
    // Passed on by a thread of its own, so that an agent that has stopped reading cannot hide the host's end.
    let (pass_on, chunks) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || input.map(|mut input| chunks.iter().try_for_each(|chunk| input.write_all(&chunk))));
    thread::spawn(move || {
        // The host's end of the pipe closes when it wants a stop, or dies.
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            let _ = pass_on.send(buffer[..length].into());
        }
        drop(pass_on);
        for signal in [Signal::TERM, Signal::KILL] {
            if !AGENT_ENDED.load(Ordering::SeqCst) {
                let _ = process::kill_process(agent, signal);
                thread::sleep(GRACE);
            }
        }
    });
    // Waiting for any child also reaps the orphans that fall to this process.
    let status = loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == agent => break status,
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    AGENT_ENDED.store(true, Ordering::SeqCst);
    if reap() || !SUPERVISOR_ADOPTS {
        let marker = std::env::var(MARKER).unwrap_or_default();
        Tree { marker, supervisor: Some(std::process::id()), agent: None }.end();
        reap();
    }
    Ok(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Collects the children that have ended, and says whether any still run.
fn reap() -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            other => return other.is_ok(),
        }
    }
}
