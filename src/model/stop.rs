use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::Error;

/// A request to stop, shared between tasks. The first reason given is the one reported.
#[derive(Clone, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: Arc<OnceLock<Error>>,
}

impl Stop {
    pub fn request(&self, reason: Error) {
        let _ = self.reason.set(reason);
        self.token.cancel();
    }

    pub fn reason(&self) -> Option<Error> {
        self.reason.get().cloned()
    }

    pub async fn requested(&self) -> Error {
        self.token.cancelled().await;
        self.reason.wait().clone()
    }

    pub fn token(&self) -> CancellationToken {
        self.token.clone()
    }

    /// The result of `work`, unless a stop comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            reason = self.requested() => Err(reason),
            result = work => result,
        }
    }
}
