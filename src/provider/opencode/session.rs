//! Opens a session for one turn, with the rules that the guard needs on it meanwhile.

use serde_json::Value;

use super::{
    archive::Generation,
    http::Server,
    rules::{Effect, Interception, Profiles, Rule},
    v1, v2,
};
use crate::{model::Result, provider::Open};

pub struct Session {
    pub id: String,
    pub interception: Interception,
    server: Server,
    generation: Generation,
    settings: Value,
    /// The user's own rules on it, while ours follow them.
    to_restore: Option<Vec<Rule>>,
}

impl Session {
    pub async fn open(
        server: &Server,
        generation: Generation,
        request: Open<'_>,
        profiles: &Profiles,
    ) -> Result<Self> {
        let found = match (request.existing, generation) {
            (None, _) => Value::Null,
            (Some(id), Generation::First) => v1::resume(server, id, request).await?,
            (Some(id), Generation::Second) => v2::resume(server, id, request).await?,
        };
        let (left_over, own): (Vec<_>, Vec<_>) = Rule::list(&found).into_iter().partition(Rule::is_ours);
        let interception = match request.is_guarded {
            true => Interception::plan(profiles, request.agent, &own, generation, request.is_managed),
            false => Interception::default(),
        };
        let (rules, has_ours) =
            ([own.as_slice(), &interception.session_rules].concat(), !interception.session_rules.is_empty());
        let at_creation = has_ours.then(|| Rule::to_json(&rules, generation));
        let id = match (request.existing, generation) {
            (Some(id), _) => id.into(),
            (None, Generation::First) => v1::create(server, request, at_creation).await?,
            (None, Generation::Second) => v2::create(server, request, at_creation).await?,
        };
        let (server, settings) = (server.clone(), v1::settings(request));
        let session =
            Self { id, interception, server, generation, settings, to_restore: has_ours.then_some(own) };
        // A turn that was cut off has left its rules behind.
        if request.existing.is_some()
            && (has_ours || left_over.iter().any(|rule| rule.effect != Effect::Allow))
        {
            session.set_rules(&rules).await?;
        }
        Ok(session)
    }

    pub async fn restore_rules(&self) -> Result<()> {
        let Some(own) = &self.to_restore else { return Ok(()) };
        self.set_rules(own).await
    }

    async fn set_rules(&self, rules: &[Rule]) -> Result<()> {
        let rules = Rule::to_json(rules, self.generation);
        match self.generation {
            Generation::First => v1::set_rules(&self.server, &self.id, rules, self.settings.clone()).await,
            Generation::Second => v2::set_rules(&self.server, &self.id, rules).await,
        }
    }
}
