//! `providers list`, `inspect` and `install`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{context::Context, format, signals::Signals};
use crate::{
    config::{Config, Flags, allowlist, files},
    model::{Code, Error, Result, RuntimeMode},
    provider::{self, Package, Provider, install},
    service::{Task, inspect::Inspection},
};

pub async fn list(context: &Context<'_>) -> Result<()> {
    let config = context.config()?;
    let providers = provider::ALL.iter().map(|provider| describe(context, &config, *provider));
    let providers = futures_util::future::try_join_all(providers).await?;
    context.ui.report(json!({ "providers": providers }), || {
        let text = |value: &Value| format::one_line(value.as_str().unwrap_or("-"));
        let rows = providers.iter().map(|it| {
            [&it["id"], &it["version"], &it["mode"], &it["health"]["status"], &it["health"]["message"]]
                .map(text)
                .into()
        });
        format::table(&["ID", "VERSION", "MODE", "HEALTH", "DETAIL"], rows)
    })
}

/// What is known of a provider without starting its server.
async fn describe(context: &Context<'_>, config: &Config, provider: &dyn Provider) -> Result<Value> {
    let settings = config.providers.get(provider.id()).filter(|settings| settings.enabled);
    let last = context.index(config)?.health(provider.id())?;
    let (mut binary, mut version) = (None, last.as_ref().and_then(|last| last.version.clone()));
    let mut problem = None;
    if let Some(settings) = settings.filter(|settings| settings.runtime.mode == RuntimeMode::Managed) {
        version = None;
        let usable = async {
            let path = binary.insert(install::locate(provider, &settings.binary, &context.env).await?);
            let found = install::version(provider, path, &allowlist::select(&context.env.vars, [])).await?;
            version = Some(found.to_string());
            provider.require_supported(&found)
        };
        problem = usable.await.err().map(|error| error.clean(&context.ui.cleaner()));
    }
    let (status, message) = match (settings, problem, &last) {
        (None, ..) => ("disabled", "It is turned off in the config.".into()),
        (_, Some(problem), _) => ("unavailable", format!("{} {}", problem.message, problem.next)),
        (_, None, None) => ("untried", "It has not been started yet.".into()),
        (_, None, Some(last)) => match &last.error {
            None => ("healthy", format!("It last came up {}.", format::age(last.checked_at))),
            Some(error) => ("failed", format!("{}: {}", format::age(last.checked_at), error.message)),
        },
    };
    Ok(json!({
        "id": provider.id(), "name": provider.name(), "enabled": settings.is_some(),
        "mode": settings.map(|settings| settings.runtime.mode),
        "binary": binary, "version": version, "capabilities": provider.capabilities(),
        "health": { "status": status, "message": message, "checkedAt": last.map(|last| last.checked_at) },
    }))
}

pub async fn inspect(context: &Context<'_>, id: String) -> Result<()> {
    let provider = provider::find(&id)?;
    let config = context.config_with(&Flags { provider: Some(id), ..context.flags() })?;
    let Inspection { runtime, version, capabilities, models, agents, default_model, .. } =
        context.perform(&config, Task::Inspect { start: true }).await?;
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
    let provider = provider::find(id)?;
    let (package, binary) = Signals::catch()?.unless(install_tested(context, provider, major)).await?;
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

pub async fn install_tested(
    context: &Context<'_>,
    provider: &dyn Provider,
    major: Option<u32>,
) -> Result<(Package, PathBuf)> {
    let packages = provider.packages(&context.env);
    let is_wanted =
        |package: &&Package| major.is_none_or(|major| package.version.starts_with(&format!("{major}.")));
    let package = *packages.iter().find(is_wanted).ok_or_else(|| {
        let next =
            Error::choices("", packages.iter().filter_map(|package| package.version.split('.').next()));
        Error::new(
            Code::Usage,
            format!("No tested release of {} has that major version.", provider.name()),
            next,
        )
    })?;
    if !files::is_program(&install::binary(provider, package, &context.env)) {
        context.progress(&format!("Installing {}@{} with npm…", package.name, package.version));
    }
    Ok((package, install::install(provider, package, &context.env).await?))
}
