//! Finds and ends the processes that a runtime's tools left behind.
//!
//! Tools run in sessions of their own, so no process group holds them. On Linux they fall to the
//! supervisor when their parent ends. Everywhere they inherit a variable that names the runtime.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::Path,
    time::{Duration, Instant},
};

use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind,
};

pub const MARKER: &str = "AGENTPROXY_RUNTIME_ID";
pub const SUPERVISOR_ADOPTS: bool = cfg!(target_os = "linux");
const GRACE: Duration = Duration::from_secs(1);

/// The value of [`MARKER`], which also tells whose index the runtime belongs to.
pub fn marker(hosts_dir: &Path, runtime_id: &str) -> String {
    format!("{}.{runtime_id}", &crate::model::Digest::of(hosts_dir.as_os_str().as_encoded_bytes())[..12])
}

/// The processes of runtimes that have lost their supervisor, by marker.
pub struct Leftovers(BTreeMap<String, Vec<u32>>);

impl Leftovers {
    pub fn find(hosts_dir: &Path) -> Self {
        let (ours, mut by_marker) =
            (format!("{MARKER}={}", marker(hosts_dir, "")), BTreeMap::<_, Vec<_>>::new());
        let Ok(mut system) = System::new() else { return Self(BTreeMap::new()) };
        let details = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_environ(UpdateKind::Always)
            .with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        for process in system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie)
        {
            let entry = process
                .environ()
                .iter()
                .filter_map(|entry| entry.to_str())
                .find(|entry| entry.starts_with(&ours));
            entry.into_iter().for_each(|entry| {
                by_marker.entry(entry[MARKER.len() + 1..].to_owned()).or_default().push(process)
            });
        }
        let is_supervisor = |process: &&Process| {
            process.cmd().get(1).is_some_and(|command| command == super::supervisor::COMMAND)
        };
        let unsupervised =
            by_marker.into_iter().filter(|(_, processes)| !processes.iter().any(is_supervisor));
        Self(
            unsupervised
                .map(|(marker, processes)| (marker, processes.iter().map(|it| it.pid().as_u32()).collect()))
                .collect(),
        )
    }

    pub fn end_all(hosts_dir: &Path) {
        Self::find(hosts_dir).end();
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.0.values().flatten().copied()
    }

    pub fn end(self) {
        for marker in self.0.into_keys() {
            Tree { marker, supervisor: None, agent: None }.end_strays(|_| false);
        }
    }
}

#[derive(Clone)]
pub struct Tree {
    pub marker: String,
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
            // A process that is exiting has lost its environment, and with it the marker.
            let is_exiting =
                |pid: &Pid| system.process(*pid).is_some_and(|it| it.status() != ProcessStatus::Zombie);
            if strays.is_empty() && !ended.iter().any(is_exiting) {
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
        let marker = OsString::from(format!("{MARKER}={}", self.marker));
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
