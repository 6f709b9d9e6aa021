//! A host's runtimes, and the rule for when one may be reused.

use std::{path::PathBuf, sync::Arc};

use tokio::sync::watch;

use super::{Lease, Managed, Source, Target, instance::Instance, launch::Live};
use crate::{
    model::{Code, Error, Result},
    provider::{self, Endpoint},
    store::Index,
};

pub struct Pool {
    pub index: Arc<Index>,
    pub host_id: String,
    pub(super) executable: PathBuf,
    instances: watch::Sender<Vec<Arc<Instance>>>,
}

impl Pool {
    pub fn new(index: Arc<Index>, host_id: String, executable: PathBuf) -> Arc<Self> {
        Arc::new(Self { index, host_id, executable, instances: watch::Sender::default() })
    }

    /// A ready runtime for `target`. Turns that ask at the same time share one start.
    pub async fn acquire(self: &Arc<Self>, target: &Target) -> Result<Lease> {
        let identity = target.identity();
        let attached = match &target.source {
            Source::Attached { url } => Some(self.attach(target, url, &identity).await?),
            Source::Managed(_) | Source::Files => None,
        };
        let (fit, outdated): (Vec<_>, Vec<_>) =
            self.usable(&identity).into_iter().partition(|it| is_current(it, target));
        let instance = match fit.into_iter().next() {
            Some(instance) => instance,
            None => {
                let instance =
                    Arc::new(Instance::new(target, outdated.iter().any(|old| old.usage.borrow().pinned)));
                let displaced = self.holders_of_port(&instance)?;
                outdated.iter().chain(&displaced).for_each(|old| old.retire());
                self.instances.send_modify(|instances| instances.push(instance.clone()));
                tokio::spawn(instance.clone().run(self.clone(), target.clone(), attached.clone(), displaced));
                instance
            }
        };
        Lease::take(self.clone(), instance, target, attached).await
    }

    /// Whether `acquire` would start nothing.
    pub fn has_ready(&self, target: &Target) -> bool {
        target.server().is_some()
            || self.usable(&target.identity()).iter().any(|it| is_current(it, target) && it.live().is_some())
    }

    /// Someone else's server is checked for each turn: it may have been replaced since the last.
    async fn attach(&self, target: &Target, url: &str, identity: &str) -> Result<Live> {
        let last = self.usable(identity).first().and_then(|instance| instance.live());
        let endpoint = Endpoint { url, env: &target.env };
        let server = provider::of(&target.provider_id).server()?;
        let agent = server.connect(endpoint, last.as_ref().map(|live| live.agent.version())).await?;
        Ok(Live { agent, url: Some(url.into()), password: None, tree: None, small_catalog: None })
    }

    fn usable(&self, identity: &str) -> Vec<Arc<Instance>> {
        self.matching(|instance| instance.identity == identity && !instance.usage.borrow().retired)
    }

    fn matching(&self, wanted: impl Fn(&Instance) -> bool) -> Vec<Arc<Instance>> {
        self.instances.borrow().iter().filter(|instance| wanted(instance)).cloned().collect()
    }

    fn holders_of_port(&self, new: &Instance) -> Result<Vec<Arc<Instance>>> {
        let port = |instance: &Instance| {
            instance.managed.as_ref().map(|managed| managed.port).filter(|port| *port != 0)
        };
        let Some(wanted) = port(new) else { return Ok(Vec::new()) };
        let holders = self.matching(|instance| port(instance) == Some(wanted));
        if holders.iter().any(|holder| !holder.usage.borrow().tenants.is_empty()) {
            let message =
                format!("Port {wanted} is held by a runtime that is running a turn with other settings.");
            return Err(Error::new(
                Code::RuntimeStartFailed,
                message,
                "Wait for it, or set the provider's `runtime.port` to 0.",
            ));
        }
        Ok(holders)
    }

    /// Retires the longest unused runtimes beyond `max_idle`.
    pub(super) fn trim(&self, max_idle: usize) {
        let mut idle = self.matching(|instance| {
            let usage = instance.usage.borrow();
            instance.managed.is_some() && !usage.retired && usage.expiry().is_some()
        });
        idle.sort_by_key(|instance| std::cmp::Reverse(instance.usage.borrow().idle_since));
        idle.iter().skip(max_idle).for_each(|instance| instance.retire());
    }

    pub(super) fn forget(&self, id: &str) {
        if let Err(error) = self.index.remove_runtime(id) {
            tracing::warn!("{}", error.message);
        }
        self.instances.send_modify(|instances| instances.retain(|instance| instance.id != id));
    }

    /// Interrupts the turns of one runtime, or of all, and then stops it. An attached one is only let go.
    pub async fn stop(&self, id: Option<&str>) {
        let stopping = self.matching(|instance| id.is_none_or(|id| instance.id == id));
        for instance in &stopping {
            instance.close(Error::new(
                Code::RuntimeLost,
                "The runtime was stopped during the turn.",
                "Resume the session to go on.",
            ));
        }
        for instance in stopping {
            instance.gone.cancelled().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.instances.borrow().is_empty()
    }

    pub async fn emptied(&self) {
        let _ = self.instances.subscribe().wait_for(Vec::is_empty).await;
    }
}

/// Whether nothing that the runtime has read has changed, and it is still there.
fn is_current(instance: &Instance, target: &Target) -> bool {
    let (Some(started), Source::Managed(wanted)) = (&instance.managed, &target.source) else { return true };
    let Managed { binary_stamp, user_digest, workspace_digest, .. } = &**wanted;
    let pid =
        instance.live().and_then(|live| rustix::process::Pid::from_raw(live.tree?.agent?.cast_signed()));
    (&started.binary_stamp, &started.user_digest) == (binary_stamp, user_digest)
        && instance
            .usage
            .borrow()
            .workspaces
            .get(&target.workspace)
            .is_none_or(|seen| seen.digest == *workspace_digest)
        && pid.is_none_or(|pid| rustix::process::test_kill_process(pid).is_ok())
}
