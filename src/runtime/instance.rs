//! One runtime: who uses it, and its life from start to stop.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Managed, Pool, Source, Target,
    launch::{self, Live, Plan},
    process::Process,
};
use crate::{
    model::{Code, Error, Result, RuntimeMode, RuntimeRecord, Stop, new_id},
    provider::{self, Catalog, install},
    store::Health,
};

/// Longer than a turn may take to stop.
const TURNS_GRACE: Duration = Duration::from_secs(15);

pub struct Instance {
    pub id: String,
    pub identity: String,
    pub provider_id: String,
    /// What it was started from; `None` for an attached server.
    pub managed: Option<Managed>,
    pub ready: watch::Sender<Option<Result<Live>>>,
    pub usage: watch::Sender<Usage>,
    /// Its turns must end, for this reason.
    pub closing: Stop,
    /// It and its tools have ended.
    pub gone: CancellationToken,
    started_at: Timestamp,
}

pub struct Usage {
    pub tenants: HashMap<u64, Tenant>,
    pub workspaces: HashMap<PathBuf, Workspace>,
    pub keep_alive: Duration,
    pub idle_since: Instant,
    pub pinned: bool,
    /// It takes no new turns, and stops after the last.
    pub retired: bool,
}

#[derive(Clone)]
pub struct Tenant {
    pub workspace: PathBuf,
    /// What marks its tools' processes, from the moment that it runs one.
    pub tool_marks: Option<BTreeSet<String>>,
}

pub struct Workspace {
    pub digest: String,
    pub catalog: Option<Arc<Catalog>>,
}

impl Usage {
    /// When it is to stop, if nothing changes.
    pub fn expiry(&self) -> Option<Instant> {
        let keep = if self.retired { Duration::ZERO } else { self.keep_alive };
        (self.tenants.is_empty() && (self.retired || !self.pinned)).then(|| self.idle_since + keep)
    }
}

impl Instance {
    pub fn new(target: &Target, pinned: bool) -> Self {
        let (tenants, workspaces) = Default::default();
        let usage = Usage {
            tenants,
            workspaces,
            keep_alive: target.keep_alive,
            idle_since: Instant::now(),
            pinned,
            retired: false,
        };
        Self {
            id: new_id("rt"),
            identity: target.identity(),
            provider_id: target.provider_id.clone(),
            managed: match &target.source {
                Source::Managed(managed) => Some(Managed::clone(managed)),
                Source::Attached { .. } | Source::Files => None,
            },
            ready: watch::Sender::new(None),
            usage: watch::Sender::new(usage),
            closing: Stop::default(),
            gone: CancellationToken::new(),
            started_at: Timestamp::now(),
        }
    }

    pub fn mode(&self) -> RuntimeMode {
        if self.managed.is_some() { RuntimeMode::Managed } else { RuntimeMode::Attached }
    }

    pub fn live(&self) -> Option<Live> {
        self.ready.borrow().clone()?.ok()
    }

    pub fn retire(&self) {
        self.usage.send_modify(|usage| usage.retired = true);
    }

    pub fn close(&self, reason: Error) {
        self.retire();
        self.closing.request(reason);
    }

    pub fn record(&self, pool: &Pool, live: &Live) -> RuntimeRecord {
        RuntimeRecord {
            id: self.id.clone(),
            provider_id: self.provider_id.clone(),
            mode: self.mode(),
            version: live.agent.version().to_string(),
            url: live.url.clone().unwrap_or("stdio".into()),
            pid: live.tree.as_ref().and_then(|tree| tree.agent),
            host_id: pool.host_id.clone(),
            host_pid: std::process::id(),
            pinned: self.usage.borrow().pinned,
            running_turns: 0,
            started_at: self.started_at,
        }
    }

    /// `attached` is the connection to a server that is not ours. `displaced` hold its port.
    pub async fn run(
        self: Arc<Self>,
        pool: Arc<Pool>,
        target: Target,
        attached: Option<Live>,
        displaced: Vec<Arc<Self>>,
    ) {
        let mut process = None;
        let starting = async {
            for other in displaced {
                other.gone.cancelled().await;
            }
            let live = match &self.managed {
                Some(managed) => self.start(&pool, &target, managed, &mut process).await,
                None => attached.ok_or_else(Error::host_lost),
            };
            self.save(&pool, &target, live)
        };
        let started = tokio::select! {
            started = self.closing.unless(starting) => started,
            () = self.expired() => Err(Error::host_lost()),
        };
        let is_up = started.is_ok();
        self.ready.send_replace(Some(started));
        if is_up {
            tracing::info!("runtime {} is ready", self.id);
            self.serve(process.as_mut()).await;
        }
        self.retire();
        OptionFuture::from(process.as_mut().map(Process::stop)).await;
        tracing::info!("runtime {} has stopped", self.id);
        pool.forget(&self.id);
        self.gone.cancel();
    }

    async fn start(
        &self,
        pool: &Pool,
        target: &Target,
        managed: &Managed,
        process: &mut Option<Process>,
    ) -> Result<Live> {
        let provider = provider::of(&target.provider_id);
        let known = pool
            .index
            .health(provider.id())?
            .filter(|health| health.binary_stamp.as_ref() == Some(&managed.binary_stamp));
        let version = match known.and_then(|health| health.version?.parse().ok()) {
            Some(version) if provider.version_on_disk(&managed.binary).is_none() => version,
            _ => install::version(provider, &managed.binary, &target.env).await?,
        };
        provider.require_supported(&version)?;
        provider.require_readable_data(&version, &target.env)?;
        let (executable, directory) = (&pool.executable, &pool.index.hosts.dir);
        let plan = Plan {
            marker: &super::tree::marker(directory, &self.id),
            provider,
            version: &version,
            target,
            managed,
            executable,
            directory,
            socket: &pool.index.hosts.socket(&self.id)?,
        };
        timeout(target.start_timeout, launch::start(plan, process)).await.unwrap_or_else(|_| {
            let message = format!(
                "{} was not ready after {}.",
                provider.name(),
                humantime::format_duration(target.start_timeout)
            );
            Err(Error::new(
                Code::RuntimeStartFailed,
                message,
                "Raise `runtime.startTimeout` if this machine is just slow.",
            ))
        })
    }

    fn save(&self, pool: &Pool, target: &Target, live: Result<Live>) -> Result<Live> {
        let health = Health {
            binary_stamp: self.managed.as_ref().map(|managed| managed.binary_stamp.clone()),
            version: live.as_ref().ok().map(|live| live.agent.version().to_string()),
            error: live.as_ref().err().map(|error| error.clean(&target.cleaner())),
            checked_at: Timestamp::now(),
        };
        pool.index.save_health(&self.provider_id, &health)?;
        pool.index.save_runtime(&self.record(pool, live.as_ref().map_err(Error::clone)?))?;
        live
    }

    async fn serve(&self, process: Option<&mut Process>) {
        let overdue = async {
            self.closing.requested().await;
            tokio::time::sleep(TURNS_GRACE).await;
        };
        tokio::select! {
            Some(ending) = OptionFuture::from(process.map(Process::ended)) => {
                self.close(Error::new(Code::RuntimeLost, format!("The runtime {ending}."), "Resume the session to go on."));
            }
            () = self.expired() => {}
            () = overdue => {}
        }
    }

    async fn expired(&self) {
        let mut usage = self.usage.subscribe();
        loop {
            let expiry = usage.borrow_and_update().expiry();
            tokio::select! {
                biased;
                _ = usage.changed() => {}
                Some(()) = OptionFuture::from(expiry.map(sleep_until)) => return self.retire(),
            }
        }
    }
}
