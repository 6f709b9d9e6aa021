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
            Tree { marker, supervisor: None, agent: None }.end();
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

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// It no longer descends from the agent.
    Detached,
    /// The agent's child, in a session of its own, as a tool's shell is.
    Shell,
    Below,
}

impl Tree {
    pub fn end(&self) {
        self.end_strays(|_, _| true);
    }

    /// `is_stray` gets each process's place and environment. Returns how many it ended.
    pub fn end_strays(&self, is_stray: impl Fn(Place, &[OsString]) -> bool) -> usize {
        let (began, mut ended) = (Instant::now(), Vec::new());
        // Looks again each round, because a process can fork while it is being ended.
        while began.elapsed() < 3 * GRACE {
            let Ok(mut system) = System::new() else { break };
            let members = self.members(&mut system);
            let stray = |(pid, place)| system.process(pid).filter(|it| is_stray(place, it.environ()));
            let strays: Vec<_> = members.into_iter().filter_map(stray).collect();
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

    /// Each process but the supervisor and the agent.
    fn members(&self, system: &mut System) -> Vec<(Pid, Place)> {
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
        let member = |process: &Process| {
            let line = std::iter::successors(Some(process), |process| system.process(process.parent()?));
            let line = || line.clone().take(system.processes().len());
            let is_member = process.status() != ProcessStatus::Zombie
                && !is(process, self.supervisor)
                && !is(process, self.agent)
                && line().any(|above| is(above, self.supervisor) || above.environ().contains(&marker));
            let place = || match line().position(|above| is(above, self.agent)) {
                None => Place::Detached,
                Some(1) if process.session_id() == Some(process.pid()) => Place::Shell,
                Some(_) => Place::Below,
            };
            is_member.then(|| (process.pid(), place()))
        };
        let members: Vec<_> = system.processes().values().filter_map(member).collect();
        let pids: Vec<_> = members.iter().map(|(pid, _)| *pid).collect();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, with_environment);
        members
    }
}
