//! A session's history can hold a secret that an earlier turn was given, and that this command does not have.

use crate::{
    config::trust::strings,
    model::{Result, Session, Trace},
    provider::History,
    runtime::Target,
    store::Index,
    text::secrets,
};

/// Notes the secrets among the agent's variables. Those in its files are read again by each command.
pub fn remember(index: &Index, session: &str, target: &Target) -> Result<()> {
    let traces = index.traces(session)?;
    let mut new = secrets::in_variables(&target.env);
    new.retain(|secret| traces.iter().all(|trace| !trace.is_of(secret)));
    if new.is_empty() {
        return Ok(());
    }
    index.add_traces(session, new.iter().map(|secret| Trace::of(secret)))
}

pub struct Forgotten(Vec<Trace>);

impl Forgotten {
    pub fn of(index: &Index, session: &Session, target: &Target) -> Result<Self> {
        let mut traces = index.traces(&session.id)?;
        traces.retain(|trace| target.secrets.iter().all(|secret| !trace.is_of(secret)));
        Ok(Self(traces))
    }

    pub fn found_in(&self, texts: &[&str]) -> Vec<String> {
        let found = self.0.iter().filter_map(|trace| texts.iter().find_map(|text| trace.find_in(text)));
        found.map(String::from).collect()
    }

    /// What the model could repeat in another turn. Not every agent shows its history.
    pub async fn in_history(&self, history: &dyn History, session: &Session) -> Vec<String> {
        if self.0.is_empty() {
            return Vec::new();
        }
        self.found_in(&strings(&history.export(&session.provider_session_id).await.unwrap_or_default()))
    }
}
