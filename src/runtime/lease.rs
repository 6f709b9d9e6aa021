//! One command's use of a runtime. Nothing stops a leased runtime but `runtime stop`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{
    Pool, Source, Target,
    instance::{Instance, Tenant, Workspace},
    launch::Live,
    tree::Place,
};
use crate::{
    model::{Code, Error, Result, RuntimeRecord, RuntimeRef, Stop},
    provider::{Agent, Catalog},
    text::Cleaner,
};

pub struct Lease {
    seat: Seat,
    live: Live,
    warm: bool,
    workspace: PathBuf,
    load_limit: Duration,
}

/// Counts as a user of the runtime from before it is ready until dropped.
struct Seat {
    number: u64,
    pool: Arc<Pool>,
    instance: Arc<Instance>,
    max_idle: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.instance.usage.send_modify(|usage| {
            usage.tenants.remove(&self.number);
            usage.idle_since = Instant::now();
        });
        self.pool.trim(self.max_idle);
    }
}

impl Lease {
    pub(super) async fn take(
        pool: Arc<Pool>,
        instance: Arc<Instance>,
        target: &Target,
        attached: Option<Live>,
    ) -> Result<Self> {
        static SEATS: AtomicU64 = AtomicU64::new(0);
        let (number, workspace) = (SEATS.fetch_add(1, Ordering::Relaxed), target.workspace.clone());
        instance.usage.send_modify(|usage| {
            usage.tenants.insert(number, Tenant { workspace: workspace.clone(), tool_marks: None });
            usage.keep_alive = target.keep_alive;
            if let Source::Managed(managed) = &target.source {
                let unseen = Workspace { digest: managed.workspace_digest.clone(), catalog: None };
                usage.workspaces.entry(workspace.clone()).or_insert(unseen);
            }
        });
        let (warm, mut ready) = (attached.is_some() || instance.live().is_some(), instance.ready.subscribe());
        let seat = Seat { number, pool, instance, max_idle: target.max_idle };
        let started = ready.wait_for(Option::is_some).await.ok().and_then(|started| started.clone());
        match started.unwrap_or_else(|| Err(Error::host_lost())) {
            Ok(live) => Ok(Self {
                seat,
                live: attached.unwrap_or(live),
                warm,
                workspace,
                load_limit: target.start_timeout,
            }),
            Err(error) => {
                seat.instance.gone.cancelled().await;
                Err(error)
            }
        }
    }

    pub fn agent(&self) -> &dyn Agent {
        &*self.live.agent
    }

    /// Also masks the secrets that only the runtime knows, and `more`.
    pub fn cleaner(&self, target: &Target, catalog: &Catalog, more: &[String]) -> Cleaner {
        Cleaner::new(target.secrets.iter().chain(&catalog.secrets).chain(&self.live.password).chain(more))
    }

    pub fn reference(&self) -> RuntimeRef {
        RuntimeRef {
            runtime_id: self.seat.instance.id.clone(),
            mode: self.seat.instance.mode(),
            warm: self.warm,
        }
    }

    pub fn closing(&self) -> &Stop {
        &self.seat.instance.closing
    }

    pub async fn gone(&self) {
        self.seat.instance.gone.cancelled().await;
    }

    /// What a managed runtime last said of this workspace. It is replaced when its config changes.
    pub fn known_catalog(&self) -> Option<Arc<Catalog>> {
        self.seat.instance.usage.borrow().workspaces.get(&self.workspace)?.catalog.clone()
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        match self.known_catalog() {
            Some(catalog) => Ok(catalog),
            None => self.load_catalog().await,
        }
    }

    pub async fn load_catalog(&self) -> Result<Arc<Catalog>> {
        let catalog =
            timeout(self.load_limit, self.agent().catalog(&self.workspace)).await.unwrap_or_else(|_| {
                let message = format!(
                    "The agent did not load the workspace in {}.",
                    humantime::format_duration(self.load_limit)
                );
                Err(Error::new(
                    Code::RuntimeUnreachable,
                    message,
                    "A plugin may be waiting for the network; see `runtime.startTimeout`.",
                ))
            });
        self.live.small_catalog.iter().for_each(|file| drop(std::fs::remove_file(&**file)));
        let catalog = Arc::new(catalog.inspect_err(|_| self.retire())?);
        self.seat.instance.usage.send_modify(|usage| {
            usage
                .workspaces
                .entry(self.workspace.clone())
                .and_modify(|seen| seen.catalog = Some(catalog.clone()));
        });
        Ok(catalog)
    }

    /// The runtime misbehaved, so the next turn gets a new one.
    pub fn retire(&self) {
        self.seat.instance.retire();
    }

    /// Keeps the runtime until it is stopped.
    pub fn pin(&self) -> Result<RuntimeRecord> {
        let Seat { pool, instance, .. } = &self.seat;
        instance.usage.send_modify(|usage| usage.pinned = true);
        let record = instance.record(pool, &self.live);
        pool.index.save_runtime(&record).map(|()| record)
    }

    pub fn runs_tool(&self, mark: Option<String>) {
        self.seat.instance.usage.send_modify(|usage| {
            let tenant = usage.tenants.entry(self.seat.number);
            tenant.and_modify(|tenant| tenant.tool_marks.get_or_insert_default().extend(mark));
        });
    }

    /// Ends what this turn's tools left running, and says how many processes that was. One that could
    /// be another running turn's is left for that turn's end.
    pub async fn end_strays(&self, was_cut_short: bool) -> usize {
        let mut own = None;
        self.seat.instance.usage.send_modify(|usage| {
            own = usage.tenants.get_mut(&self.seat.number).and_then(|tenant| tenant.tool_marks.take());
        });
        let (Some(own), Some(tree)) = (own, self.live.tree.clone()) else { return 0 };
        if self.seat.instance.gone.is_cancelled() {
            return 0;
        }
        let (usage, workspace) = (self.seat.instance.usage.subscribe(), self.workspace.clone());
        // A server can report a tool as stopped while it still runs. Other agents end with their turn.
        let has_unmarked_shells = was_cut_short && own.is_empty() && self.live.url.is_some();
        let is_stray = move |place, environment: &[OsString]| {
            let tenants = &usage.borrow().tenants;
            let is_theirs = |other| could_be_theirs(environment, &workspace, other);
            match place {
                _ if variables(environment).any(|(_, value)| own.contains(value)) => true,
                Place::Detached => !tenants.values().any(is_theirs),
                Place::Shell => has_unmarked_shells && tenants.len() == 1,
                Place::Below => false,
            }
        };
        tokio::task::spawn_blocking(move || tree.end_strays(is_stray)).await.unwrap_or_default()
    }

    /// Returns once the runtime has stopped, if this was its last use.
    pub async fn release(self) {
        let instance = self.seat.instance.clone();
        drop(self);
        let expiry = instance.usage.borrow().expiry();
        if expiry.is_some_and(|expiry| expiry <= Instant::now()) {
            instance.retire();
            instance.gone.cancelled().await;
        }
    }
}

fn variables(environment: &[OsString]) -> impl Iterator<Item = (&str, &str)> {
    environment.iter().filter_map(|entry| entry.to_str()?.split_once('='))
}

/// Judges a process that has no mark of ours by the folder that its shell was in.
fn could_be_theirs(environment: &[OsString], own_workspace: &Path, other: &Tenant) -> bool {
    let began_in = |dir: &Path| {
        variables(environment).any(|(name, value)| name == "PWD" && Path::new(value).starts_with(dir))
    };
    other.tool_marks.is_some() && (began_in(&other.workspace) || !began_in(own_workspace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_spared_unless_it_is_clearly_not_the_other_turns() {
        for (environment, their_workspace, they_ran_tools, is_spared) in [
            ("PWD=/ours", "/ours", true, true),
            ("PWD=/ours", "/ours", false, false),
            ("PWD=/ours/src", "/theirs", true, false),
            ("PWD=/tmp", "/theirs", true, true),
        ] {
            let environment: Vec<_> = environment.split(' ').map(OsString::from).collect();
            let other = Tenant {
                workspace: their_workspace.into(),
                tool_marks: they_ran_tools.then(Default::default),
            };
            assert_eq!(
                could_be_theirs(&environment, Path::new("/ours"), &other),
                is_spared,
                "{environment:?}"
            );
        }
    }
}
