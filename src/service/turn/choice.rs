//! Settles the model and the agent before anything is sent, so that neither is silently replaced.

use std::sync::Arc;

use crate::{
    model::{Attachment, Code, Error, Result, Session},
    provider::{Catalog, Deny, ModelInfo, split_variant},
    runtime::Lease,
};

#[derive(Default)]
pub struct Wanted<'a> {
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub has_cost_limit: bool,
    pub agent: Option<String>,
    pub earlier: Option<&'a Session>,
    pub files: &'a [Attachment],
    pub denies: &'a [Deny],
}

pub struct Choice {
    /// `None` where nothing names one, and the agent's own default applies.
    pub model: Option<String>,
    /// Another model, for when that one fails.
    pub fallback: Option<String>,
    pub agent: String,
}

impl Choice {
    /// The model without its `#variant`.
    pub fn model_id(&self) -> Option<&str> {
        Some(split_variant(self.model.as_deref()?).0)
    }
}

pub async fn choose(lease: &Lease, wanted: &Wanted<'_>) -> Result<(Choice, Arc<Catalog>)> {
    // A miss is checked against a fresh catalog: a local model server may have gained the model.
    if let Some(catalog) = lease.known_catalog()
        && let Ok(choice) = from_catalog(&catalog, wanted)
    {
        return Ok((choice, catalog));
    }
    let catalog = lease.load_catalog().await?;
    Ok((from_catalog(&catalog, wanted)?, catalog))
}

pub fn from_catalog(catalog: &Catalog, wanted: &Wanted) -> Result<Choice> {
    wanted.denies.iter().try_for_each(|deny| require_loaded(deny, catalog))?;
    let given_agent = wanted.agent.as_deref().or(wanted.earlier.and_then(|session| session.agent.as_deref()));
    let name = given_agent.or(catalog.configured_agent.as_deref());
    let agent = catalog
        .agents
        .iter()
        .find(|agent| name.map_or(agent.primary, |name| agent.name == name))
        .ok_or_else(|| {
            let name = name.unwrap_or_default();
            let next = Error::choices(name, catalog.agents.iter().map(|agent| agent.name.as_str()));
            match given_agent {
                Some(_) => Error::new(Code::AgentUnknown, format!("There is no agent `{name}`."), next),
                None => Error::new(
                    Code::ConfigInvalid,
                    format!("The configured default agent `{name}` does not exist."),
                    next,
                ),
            }
        })?;
    let given_model = wanted.model.as_deref().or(wanted.earlier.and_then(|session| session.model.as_deref()));
    let model = given_model.or(agent.model.as_deref()).or(catalog.configured_model.as_deref());
    require_model(catalog, model, given_model.is_some(), wanted.files)?;
    let fallback = wanted.fallback_model.as_deref().filter(|fallback| Some(*fallback) != model);
    fallback
        .iter()
        .try_for_each(|fallback| require_model(catalog, Some(fallback), true, wanted.files))
        .map_err(|error| Error {
            message: format!(
                "{} It is the fallback, from --fallback-model or `turn.fallbackModel`.",
                error.message
            ),
            ..error
        })?;
    if wanted.has_cost_limit {
        let mut models = model.or(catalog.fallback_model.as_deref()).into_iter().chain(fallback);
        models.try_for_each(|model| require_price(catalog, model))?;
    }
    Ok(Choice {
        model: model.map(String::from),
        fallback: fallback.map(String::from),
        agent: agent.name.clone(),
    })
}

/// `None` is the agent's own default, which any model can be.
fn require_model(catalog: &Catalog, model: Option<&str>, is_given: bool, files: &[Attachment]) -> Result<()> {
    let id = model.map(|model| split_variant(model).0);
    if let Some(found) =
        id.map_or(catalog.models.first().or(catalog.unlisted.as_ref()), |id| catalog.model(id))
    {
        let name = model.or(catalog.unlisted.as_ref().map(|_| "The agent's model"));
        return name.map_or(Ok(()), |name| require_fit(found, name, files));
    }
    let message = match id {
        None => "The agent has no model to use.".into(),
        Some(id) if is_given => format!("There is no model `{id}`, or its provider has no credentials."),
        Some(id) => {
            format!("The configured model `{id}` does not exist, or its provider has no credentials.")
        }
    };
    let next = match catalog.models.is_empty() {
        true => "Log in to a model provider with the agent, or export that provider's API key.".into(),
        false => Error::choices(id.unwrap_or_default(), catalog.models.iter().map(|model| model.id.as_str())),
    };
    Err(Error::new(Code::ModelUnknown, message, next))
}

/// A model that the agent counts as free would never reach a cost limit.
pub fn require_price(catalog: &Catalog, model: &str) -> Result<()> {
    let id = split_variant(model).0;
    if catalog.prices_all || catalog.model(id).is_some_and(|model| model.price.is_some()) {
        return Ok(());
    }
    Err(Error::new(
        Code::PriceUnknown,
        format!("A cost limit cannot hold for {id}, whose price the agent does not know."),
        "Give the model a `cost` in the agent's config, or use --max-steps in place of --max-cost and `turn.maxCost`.",
    ))
}

fn require_loaded(deny: &Deny, catalog: &Catalog) -> Result<()> {
    let rule = (deny.tool.clone(), deny.pattern.clone());
    let mut concerned = catalog
        .agents
        .iter()
        .filter(|agent| deny.agent.as_ref().map_or(agent.primary, |name| *name == agent.name));
    if concerned.all(|agent| agent.denies.as_ref().is_none_or(|loaded| loaded.contains(&rule))) {
        return Ok(());
    }
    let message = format!(
        "{}: the agent has dropped the rule that denies `{}` for `{}`.",
        deny.file.display(),
        deny.tool,
        deny.pattern
    );
    Err(Error::new(
        Code::ConfigInvalid,
        message,
        "Correct the settings beside it: one has a wrong type or value.",
    ))
}

fn require_fit(model: &ModelInfo, name: &str, files: &[Attachment]) -> Result<()> {
    let (id, variant) = split_variant(name);
    if let Some(variant) = variant.filter(|variant| !model.variants.iter().any(|known| known == variant)) {
        let next = if model.variants.is_empty() {
            "Leave it out.".into()
        } else {
            Error::choices(variant, model.variants.iter().map(String::as_str))
        };
        return Err(Error::new(Code::ModelUnknown, format!("{id} has no variant `{variant}`."), next));
    }
    let is_readable = |file: &Attachment| {
        file.mime.split('/').any(|kind| kind == "text" || model.inputs.iter().any(|input| input == kind))
    };
    files.iter().find(|file| !is_readable(file)).map_or(Ok(()), |file| {
        let message = format!("{id} cannot read {}, which is {}.", file.name, file.mime);
        Err(Error::new(
            Code::Unsupported,
            message,
            "Choose a model that can with --model, or leave the file out.",
        ))
    })
}
