//! `providers list`, `inspect` and `install`.

use serde_json::json;

use super::{context::Context, format, signals::Signals};
use crate::{
    model::Result,
    provider::{self, install},
    service::{Task, inspect::Inspection, providers},
};

pub async fn list(context: &Context<'_>) -> Result<()> {
    let config = context.config()?;
    let providers = providers::list(context, &config, context.index(&config)?).await?;
    context.ui.report(json!({ "providers": providers }), || {
        let rows = providers.iter().map(|it| {
            let (mode, used) = (it.mode.map(format::name_of), it.health.checked_at.map(format::age));
            let cells = [
                Some(it.id.into()),
                it.version.clone(),
                mode,
                Some(it.health.status.into()),
                used,
                Some(it.health.message.clone()),
            ];
            cells.map(|cell| format::one_line(cell.as_deref().unwrap_or("-"))).into()
        });
        format::table(&["ID", "VERSION", "MODE", "HEALTH", "CHECKED", "DETAIL"], rows)
    })
}

pub async fn inspect(context: &Context<'_>, id: String) -> Result<()> {
    let config = context.with(Some(id), None).config()?;
    let provider = provider::find(&config, &config.default_provider)?;
    let Inspection { runtime, version, capabilities, models, agents, default_model, .. } =
        context.perform(&config, Task::Inspect { start: true, defaults: Default::default() }).await?;
    let default = default_model.as_ref().ok().map(|default| &default.id);
    let described = json!({
        "id": provider.id(), "name": provider.name(), "version": version, "health": { "status": "healthy" },
        "runtime": runtime, "capabilities": capabilities, "agents": agents, "defaultModel": default, "models": models,
    });
    context.ui.report(json!({ "provider": described }), || {
        let details = format::fields(&[
            ("Provider", format!("{} {version}", provider.name())),
            (
                "Health",
                format!("healthy, on the {} runtime {}", format::name_of(runtime.mode), runtime.runtime_id),
            ),
            ("Capabilities", capabilities.iter().map(format::name_of).collect::<Vec<_>>().join(", ")),
            ("Agents", agents.iter().map(|agent| &**agent).collect::<Vec<_>>().join(", ")),
            (
                "Default model",
                default_model
                    .as_ref()
                    .map_or_else(|error| error.message.to_string(), |default| default.id.to_string()),
            ),
        ]);
        let price = |price: Option<f64>| price.map_or("-".into(), |price| format!("${price:.2}"));
        let rows = models.iter().map(|model| {
            let context =
                model.context_tokens.map_or("-".into(), |tokens| indicatif::HumanCount(tokens).to_string());
            vec![model.id.to_string(), context, price(model.input_price), price(model.output_price)]
        });
        format!("{details}\n\n{}", format::table(&["MODEL", "CONTEXT", "IN PER 1M", "OUT PER 1M"], rows))
    })
}

pub async fn install(context: &Context<'_>, id: &str, major: Option<u32>) -> Result<()> {
    let provider = provider::find(&context.index_config()?, id)?;
    let (package, binary) = Signals::catch()?
        .unless(install::tested(provider, major, &context.env, |text| context.progress(text)))
        .await?;
    let in_use = install::locate(provider, provider.id(), &context.env).await?;
    let fields =
        json!({ "providerId": id, "version": package.version, "binary": binary, "inUse": in_use == binary });
    context.ui.report(fields, || {
        let installed = format!(
            "{} {} is installed at {}.",
            provider.name(),
            package.version,
            context.short_path(&binary)
        );
        match in_use == binary {
            true => installed,
            false => format!(
                "{installed}\nRuns use {} unless you set `providers.{id}.binary` to it.",
                format::path(&in_use)
            ),
        }
    })
}
