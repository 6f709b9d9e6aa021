//! `config get`, `set`, `unset` and `schema`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::{
    args::ConfigCommand,
    context::Context,
    format::{self, DIM, paint},
};
use crate::{
    config::{
        self, edit,
        keys::{self, KEYS, Key, Kind},
        trust::TrustStore,
    },
    model::{Code, Error, Result},
    provider,
    text::MASK,
};

pub fn run(context: &Context, command: ConfigCommand) -> Result<()> {
    match command {
        ConfigCommand::Get { key } => get(context, key.as_deref()),
        ConfigCommand::Set { key, value, project } => set(context, &key, &value, project),
        ConfigCommand::Unset { key, project } => unset(context, &key, project),
        ConfigCommand::Schema => {
            let schema = config::schema::schema();
            context.ui.report(json!({ "schema": schema }), || format!("{schema:#}"))
        }
    }
}

fn unknown(name: &str) -> Error {
    if keys::is_section(name) {
        return Error::new(Code::Usage, format!("`{name}` holds several keys."), "Change them one by one.");
    }
    Error::new(Code::Usage, format!("There is no key `{name}`."), keys::suggestion(name))
}

fn plain(value: &Value) -> String {
    format::one_line(&value.as_str().map_or_else(|| value.to_string(), String::from))
}

fn get(context: &Context, wanted: Option<&str>) -> Result<()> {
    let is_single = wanted.and_then(keys::find).is_some();
    if let Some(name) = wanted.filter(|name| !is_single && !keys::is_section(name)) {
        return Err(unknown(name));
    }
    let resolved = config::resolve(&context.env, &context.flags, |risks| context.require_trust(risks))?;
    let is_wanted =
        |key: &&Key| wanted.is_none_or(|name| key.name == name || key.name.starts_with(&format!("{name}.")));
    let settings = KEYS.iter().filter(is_wanted).filter_map(|key| {
        let (value, source) = resolved.setting(key)?;
        Some((key.name, if key.kind == Kind::Secret { MASK.into() } else { value }, source))
    });
    let settings: Vec<_> = settings.collect();
    let nested = keys::nested(settings.iter().map(|(name, value, _)| (*name, value)));
    let mut fields = match wanted {
        Some(name) => {
            json!({ "key": name, "value": name.split('.').fold(&nested, |section, part| &section[part]) })
        }
        None => json!({ "config": nested }),
    };
    if context.global.verbose {
        fields["sources"] = settings
            .iter()
            .map(|(name, _, source)| (name.to_string(), json!(source)))
            .collect::<Map<_, _>>()
            .into();
    }
    context.ui.report(fields, || {
        let lines = settings.iter().map(|(name, value, source)| {
            let name = if is_single { String::new() } else { format!("{name} = ") };
            let source = if context.global.verbose {
                paint(DIM, format!("  ({})", format::one_line(source)))
            } else {
                String::new()
            };
            format!("{name}{}{source}", plain(value))
        });
        lines.collect::<Vec<_>>().join("\n")
    })
}

/// Found without resolving the config, so that a broken one can be mended.
fn file(context: &Context, project: bool) -> Result<PathBuf> {
    Ok(match (&context.global.config, project) {
        (Some(_), true) => {
            return Err(Error::new(
                Code::Usage,
                "--project and --config name different files.",
                "Give one of them.",
            ));
        }
        (Some(path), false) => context.env.absolute(path, &context.env.cwd),
        (None, true) => {
            let workspace = context.named_workspace()?;
            let (root, file) = config::project_file(&workspace);
            if file
                .ancestors()
                .find_map(|path| path.canonicalize().ok())
                .is_some_and(|real| !real.starts_with(root))
            {
                let message = format!("{} links out of the project.", file.display());
                return Err(Error::new(
                    Code::Usage,
                    message,
                    "Remove the link, or name the real file with --config.",
                ));
            }
            file
        }
        (None, false) => context.env.global_config(),
    })
}

fn set(context: &Context, name: &str, text: &str, project: bool) -> Result<()> {
    let (key, file) = (keys::find(name).ok_or_else(|| unknown(name))?, file(context, project)?);
    if !key.is_settable() {
        let next = format!("Export the variable, or edit {}.", file.display());
        return Err(Error::new(
            Code::Usage,
            format!("`{name}` can hold a secret, so it cannot be set from a command line."),
            next,
        ));
    }
    let mut value = key.parse(text, "config set").map_err(|error| Error { code: Code::Usage, ..error })?;
    if name == "defaultProvider" {
        // A config that cannot be read is not checked against, so that it can be mended.
        let known = context.index_config().map_or(Ok(()), |config| provider::find(&config, text).map(drop));
        known.map_err(|error| Error { code: Code::Usage, ..error })?;
    }
    // In the file, a relative path would start somewhere else than where it was typed.
    if key.is_path(text) && !text.starts_with('~') && (name, text) != ("workspacePath", ".") {
        let path = context.env.absolute(text, &context.env.cwd);
        if name == "workspacePath" && !path.is_dir() {
            return Err(Error::new(
                Code::Usage,
                format!("{} is not a folder.", path.display()),
                "Create it first.",
            ));
        }
        let root = file.ancestors().nth(2).filter(|_| project);
        let inside =
            root.and_then(|root| path.strip_prefix(root).ok()).map(|inside| PathBuf::from(".").join(inside));
        value = inside.unwrap_or(path).to_string_lossy().into();
    }
    edit::edit(&context.env, &file, name, Some(&value))?;
    // What the user has just typed needs no trust; the rest of the file still may.
    let is_implied =
        |other: &str| name.strip_suffix("baseUrl").is_some_and(|section| other == format!("{section}mode"));
    let resolved = config::resolve(&context.env, &context.flags, |risks| {
        let own: Vec<_> = risks
            .iter()
            .filter(|risk| project && (risk.key == name || is_implied(&risk.key)))
            .cloned()
            .collect();
        TrustStore::new(&context.env).remember(&own)
    });
    let winner = resolved.as_ref().ok().and_then(|resolved| resolved.setting(key)).map(|(_, source)| source);
    if let Some(winner) = winner.filter(|winner| file != **winner) {
        context.progress(&format!("Here it is overridden by {}.", format::one_line(winner)));
    }
    let fields = json!({ "key": name, "value": value, "file": file });
    context.ui.report(fields, || format!("Set {name} to {} in {}.", plain(&value), context.short_path(&file)))
}

/// Removes an unknown key too, if the file has it.
fn unset(context: &Context, name: &str, project: bool) -> Result<()> {
    let file = file(context, project)?;
    if keys::is_section(name) {
        return Err(unknown(name));
    }
    let removed = edit::edit(&context.env, &file, name, None)?;
    if !removed && keys::find(name).is_none() {
        return Err(unknown(name));
    }
    let (shown, place) = (format::one_line(name), context.short_path(&file));
    let said = if removed {
        format!("Removed {shown} from {place}.")
    } else {
        format!("{shown} is not set in {place}.")
    };
    context.ui.report(json!({ "key": name, "removed": removed, "file": file }), || said)
}
