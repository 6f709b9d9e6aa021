//! An agent, borrowed for something other than a turn.

use std::sync::Arc;

use crate::{
    model::Result,
    provider::{self, Catalog, History, Provider},
    runtime::{Lease, Pool, Target},
    store::Index,
    text::Cleaner,
};

pub struct Access<'a> {
    pub target: &'a Target,
    pub provider: &'static dyn Provider,
    pub index: &'a Index,
    pub host_id: &'a str,
    pub history: Box<dyn History>,
    pub lease: Lease,
}

impl<'a> Access<'a> {
    pub async fn open(pool: &'a Arc<Pool>, target: &'a Target) -> Result<Self> {
        let (provider, lease) = (provider::find(&target.provider_id)?, pool.acquire(target).await?);
        let history = lease.agent().history(&target.workspace);
        Ok(Self { target, provider, index: &pool.index, host_id: &pool.host_id, history, lease })
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        match self.lease.known_catalog() {
            Some(catalog) => Ok(catalog),
            None => self.lease.load_catalog().await,
        }
    }

    /// Masks the secrets that only the runtime knows as well.
    pub async fn cleaner(&self) -> Result<Cleaner> {
        Ok(self.cleaner_for(&*self.catalog().await?))
    }

    pub fn cleaner_for(&self, catalog: &Catalog) -> Cleaner {
        Cleaner::new(self.target.secrets.iter().chain(&catalog.secrets).chain(self.lease.password()))
    }
}
