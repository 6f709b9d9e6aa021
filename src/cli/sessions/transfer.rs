//! `sessions export` and `sessions import`.

use std::{io::Read, path::Path};

use serde_json::json;

use super::{Entered, args::ExportArgs};
use crate::{
    cli::{context::Context, format},
    config::files,
    model::{Code, Error, Result},
    provider::{self, MAX_ARCHIVE_BYTES},
    service::{
        Chore, Task,
        sessions::{Action, Format, Imported, read_export},
    },
};

pub async fn export(context: &Context<'_>, args: &ExportArgs) -> Result<()> {
    if args.raw && !args.yes {
        return Err(Error::new(
            Code::Usage,
            "A raw export keeps every secret in the session.",
            "Add --yes to confirm, or leave out --raw.",
        ));
    }
    let output = args
        .output
        .as_ref()
        .filter(|path| *path != Path::new("-"))
        .map(|path| context.env.absolute(path, &context.env.cwd));
    let by_extension = match output
        .as_ref()
        .and_then(|path| path.extension()?.to_ascii_lowercase().into_string().ok())
        .as_deref()
    {
        Some("md" | "markdown") => Format::Markdown,
        Some("html" | "htm") => Format::Html,
        _ => Format::Json,
    };
    let format = args.format.unwrap_or(by_extension);
    let unwritable = |path: &Path, problem: &dyn std::fmt::Display| {
        Error::new(
            Code::Usage,
            format!("Cannot write {}: {problem}.", path.display()),
            "Give --output a new file in an existing folder.",
        )
    };
    if let Some(path) = output.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        return Err(unwritable(path, &"it exists, and an export never overwrites"));
    }
    let entered = Entered::new(context, &args.session)?;
    let content: String = entered.act(Action::Export { format, raw: args.raw }).await?;
    match (output, context.ui.is_json()) {
        (Some(path), _) => {
            files::create_new(&path, content.as_bytes()).map_err(|error| unwritable(&path, &error.kind()))?;
            let fields = json!({ "sessionId": entered.session.id, "path": path, "format": format, "bytes": content.len() });
            context.ui.report(fields, || {
                format!("Exported {} to {}.", entered.session.id, context.short_path(&path))
            })
        }
        (None, false) if format == Format::Json => context.ui.write_json(&content),
        (None, false) => context.ui.write(&content),
        // The export itself with `ok` added, so that it can still be imported.
        (None, true) if format == Format::Json => context.ui.report(
            serde_json::from_str::<serde_json::Value>(&content).map_err(std::io::Error::other)?,
            String::new,
        ),
        (None, true) => context.ui.report(json!({ "format": format, "content": content }), String::new),
    }
}

pub async fn import(context: &Context<'_>, file: &Path, name: Option<String>) -> Result<()> {
    let (config, content) = (context.config()?, read(file)?);
    // Checked here too, so that a wrong file is refused before an agent starts.
    read_export(&content, provider::find(&config, &config.default_provider)?)?;
    let result: Imported = context.perform(&config, Task::History(Chore::Import { content, name })).await?;
    context.ui.report(&result, || {
        let Imported { session, imported } = &result;
        let said = match imported {
            true => format!("Imported \"{}\" as {}.", session.title, session.id),
            false => format!(
                "The agent already has this session, in {}, so it was left as it is.",
                context.short_path(&session.workspace_path)
            ),
        };
        format!("{said}\n{}", format::resume_hint(&context.ui.program, &session.id))
    })
}

fn read(file: &Path) -> Result<String> {
    let refuse = |problem: &dyn std::fmt::Display, next| {
        Error::new(Code::Usage, format!("Cannot import {}: {problem}.", file.display()), next)
    };
    if file.starts_with("http:") || file.starts_with("https:") {
        return Err(refuse(&"it is a URL", "Download the export and import the file."));
    }
    let unreadable = |error: std::io::Error| refuse(&error, "Give the path of an export.");
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).map_err(unreadable)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_ARCHIVE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > MAX_ARCHIVE_BYTES {
        return Err(refuse(
            &format!("it is larger than {} MiB", MAX_ARCHIVE_BYTES >> 20),
            "Use the agent's own import.",
        ));
    }
    String::from_utf8(bytes)
        .map_err(|_| refuse(&"it is not UTF-8 text", "Unpack it if it is compressed, or save it as UTF-8."))
}
