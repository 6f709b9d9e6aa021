//! An agent's sessions, borrowed for something other than a turn.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::past_secrets::Forgotten;
use crate::{
    config::trust::strings,
    model::{Result, Session},
    provider::{self, Archive, History, Provider},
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
    /// `None` where the agent need not run.
    lease: Option<Lease>,
}

impl<'a> Access<'a> {
    pub async fn open(pool: &'a Arc<Pool>, target: &'a Target) -> Result<Self> {
        let provider = provider::of(&target.provider_id);
        let (history, lease) = match provider.stored_history(&target.env, &target.workspace) {
            Some(history) => (history, None),
            None => {
                let lease = pool.acquire(target).await?;
                (lease.agent().history(&target.workspace), Some(lease))
            }
        };
        Ok(Self { target, provider, index: &pool.index, host_id: &pool.host_id, history, lease })
    }

    /// Masks the secrets that only the runtime knows as well.
    pub async fn cleaner(&self, more: &[String]) -> Result<Cleaner> {
        let Some(lease) = &self.lease else {
            return Ok(Cleaner::new(self.target.secrets.iter().chain(more)));
        };
        Ok(lease.cleaner(self.target, &*lease.catalog().await?, more))
    }

    /// For these texts from a session, with the secrets of its earlier turns.
    pub async fn cleaner_for(&self, session: &Session, texts: &[&str]) -> Result<Cleaner> {
        self.cleaner(&Forgotten::of(self.index, session, self.target)?.found_in(texts)).await
    }

    /// A session's history as the agent has it, and the cleaner for it.
    pub async fn read(&self, session: &Session) -> Result<(Archive, Cleaner)> {
        let archive = self.history.export(&session.provider_session_id).await?;
        let cleaner = self.cleaner_for(session, &strings(&archive)).await?;
        Ok((archive, cleaner))
    }

    pub async fn close(self) {
        OptionFuture::from(self.lease.map(Lease::release)).await;
    }
}
