use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{host::StopReason, model::Result};

/// From its creation on, SIGINT and SIGTERM no longer end the process by themselves.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) -> StopReason {
        tokio::select! {
            _ = self.interrupt.recv() => StopReason::Sigint,
            _ = self.terminate.recv() => StopReason::Sigterm,
        }
    }

    /// The result of `work`, unless a signal comes first.
    pub async fn unless<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.next() => Err(reason.into()),
            result = work => result,
        }
    }
}
