//! What the commands do. Nothing here prints, or reads the process's environment.

pub mod target;
pub mod turn;

use std::sync::Arc;

use crate::{
    model::{Result, RuntimeRecord},
    runtime::{Pool, Target},
};

/// Starts a runtime, or finds one, loads the workspace in it and keeps it until it is stopped.
pub async fn start_runtime(pool: &Arc<Pool>, target: &Target) -> Result<RuntimeRecord> {
    let lease = pool.acquire(target).await?;
    let pinned = lease.load_catalog().await.and_then(|_| lease.pin());
    lease.release().await;
    pinned
}
