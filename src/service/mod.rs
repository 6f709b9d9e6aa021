//! What the commands do. Nothing here prints, or reads the process's environment.

mod access;
pub mod caller;
pub mod doctor;
pub mod gist;
pub mod git;
pub mod inspect;
mod past_secrets;
pub mod providers;
pub mod sessions;
pub mod target;
pub mod turn;
pub mod turns;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::access::Access;
use crate::{
    model::{Result, Stop},
    runtime::{Pool, Target},
    store::Changes,
};

/// What a host has to work with.
pub struct Services {
    pub pool: Arc<Pool>,
    /// The host serves one command, and ends with it.
    pub is_private: bool,
    pub turns: turns::Turns,
    pub desk: turn::Desk,
    pub changes: Changes,
    /// What must end before the host does.
    pub work: TaskTracker,
    /// Another build has taken over.
    pub retired: CancellationToken,
}

impl Services {
    pub fn new(pool: Arc<Pool>, is_private: bool) -> Self {
        let (turns, desk, changes, work, retired) = Default::default();
        Self { pool, is_private, turns, desk, changes, work, retired }
    }
}

/// Everything but a turn that needs the agent or its sessions.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    /// Loads the workspace, and keeps the runtime until it is stopped.
    Pin,
    /// With `start` off, gives `null` rather than start a runtime.
    Inspect {
        start: bool,
        defaults: inspect::Defaults,
    },
    History(Chore),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Chore {
    Sync,
    Import { content: String, name: Option<String> },
    Session { id: String, action: sessions::Action },
}

pub async fn perform(pool: &Arc<Pool>, target: &Target, task: Task, stop: &Stop) -> Result<Value> {
    let chore = match task {
        Task::Inspect { start: false, .. } if !pool.has_ready(target) => return Ok(Value::Null),
        Task::Pin | Task::Inspect { .. } => {
            let lease = stop.unless(pool.acquire(target)).await?;
            let done = match task {
                Task::Inspect { defaults, .. } => {
                    inspect::inspect(&lease, target, defaults).await.map(|inspection| json!(inspection))
                }
                _ => lease.catalog().await.and_then(|_| lease.pin()).map(|record| json!(record)),
            };
            lease.release().await;
            return done;
        }
        Task::History(chore) => chore,
    };
    let access = stop.unless(Access::open(pool, target)).await?;
    // Not stopped from here on: a half-done import or delete is worse than a finished one.
    let done = match chore {
        Chore::Sync => sessions::sync(&access).await.map(|synced| json!(synced)),
        Chore::Import { content, name } => sessions::import(&access, content, name).await.map(|it| json!(it)),
        Chore::Session { id, action } => sessions::act(&access, &id, action).await,
    };
    access.close().await;
    done
}
