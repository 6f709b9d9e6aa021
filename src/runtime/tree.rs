//! Finds and ends the processes that a runtime's tools left behind.
//!
//! Tools run in sessions of their own, so no process group holds them. On Linux they fall to the
//! supervisor when their parent ends. Everywhere they inherit a variable that names the runtime.

use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind,
};

pub const MARKER: &str = "AGENTPROXY_RUNTIME_ID";
pub const SUPERVISOR_ADOPTS: bool = cfg!(target_os = "linux");
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Tree {
    pub runtime_id: String,
    /// Each is `None` once that process has ended, since its id may then be reused.
    pub supervisor: Option<u32>,
    pub agent: Option<u32>,
}

impl Tree {
    /// Ends each of the runtime's processes that no longer descends from the agent, unless `spare`
    /// holds for its environment. Returns how many there were.
    pub fn end_strays(&self, spare: impl Fn(&[OsString]) -> bool) -> usize {
        let (began, mut ended) = (Instant::now(), Vec::new());
        // Looks again each round, because a process can fork while it is being ended.
        while began.elapsed() < 3 * GRACE {
            let Ok(mut system) = System::new() else { break };
            let strays = self.strays(&mut system);
            let strays =
                strays.iter().filter_map(|pid| system.process(*pid)).filter(|stray| !spare(stray.environ()));
            let strays: Vec<_> = strays.collect();
            if strays.is_empty() {
                break;
            }
            for stray in strays {
                if !ended.contains(&stray.pid()) {
                    ended.push(stray.pid());
                    stray.kill_with(Signal::Term);
                } else if began.elapsed() > GRACE {
                    stray.kill_with(Signal::Kill);
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        ended.len()
    }

    fn strays(&self, system: &mut System) -> Vec<Pid> {
        let plain = ProcessRefreshKind::nothing().without_tasks();
        let with_environment = plain.with_environ(UpdateKind::Always);
        let needs_marker = !SUPERVISOR_ADOPTS || self.supervisor.is_none();
        system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            if needs_marker { with_environment } else { plain },
        );
        let marker = OsString::from(format!("{MARKER}={}", self.runtime_id));
        let is = |process: &Process, pid: Option<u32>| Some(process.pid().as_u32()) == pid;
        let is_stray = |process: &&Process| {
            let line = std::iter::successors(Some(*process), |process| system.process(process.parent()?));
            let line = || line.clone().take(system.processes().len());
            process.status() != ProcessStatus::Zombie
                && !is(process, self.supervisor)
                && !line().any(|ancestor| is(ancestor, self.agent))
                && line()
                    .any(|ancestor| is(ancestor, self.supervisor) || ancestor.environ().contains(&marker))
        };
        let strays: Vec<_> = system.processes().values().filter(is_stray).map(Process::pid).collect();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&strays), true, with_environment);
        strays
    }
}
