//! `providers install`.

use std::path::PathBuf;

use serde_json::json;

use super::{context::Context, format, signals::Signals};
use crate::{
    config::files,
    model::{Code, Error, Result},
    provider::{self, Package, Provider, install},
};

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
