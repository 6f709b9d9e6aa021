//! The turns that this host runs, so that another terminal can abort one.

use std::collections::HashMap;

use tokio::sync::watch;

use crate::model::{Code, Error, Stop};

#[derive(Default)]
pub struct Running(watch::Sender<HashMap<String, Stop>>);

impl Running {
    pub(super) fn enter(&self, session: &str, stop: &Stop) {
        self.0.send_modify(|turns| drop(turns.insert(session.into(), stop.clone())));
    }

    pub(super) fn leave(&self, session: &str) {
        self.0.send_modify(|turns| drop(turns.remove(session)));
    }

    /// Returns once the turn has ended and its status is saved, and says whether there was one.
    pub async fn abort(&self, session: &str) -> bool {
        let mut turns = self.0.subscribe();
        let Some(stop) = turns.borrow().get(session).cloned() else { return false };
        stop.request(Error::new(
            Code::Aborted,
            "The turn was aborted from another command.",
            "Resume the session to go on.",
        ));
        let _ = turns.wait_for(|turns| turns.get(session).is_none_or(|later| later.reason().is_none())).await;
        true
    }
}
