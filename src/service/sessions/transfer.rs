//! Export and import. A JSON export is the agent's own format with a header of ours.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{indexed, patches};
use crate::{
    model::{Code, Error, Result, Session},
    provider::{Archive, Capability, NativeSession, Program, Provider},
    render::{Document, html, markdown},
    runtime::Source,
    service::access::Access,
};

const HEADER: &str = "agentproxy";
const VERSION: u64 = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    #[value(alias = "md")]
    Markdown,
    Html,
}

pub async fn export(access: &Access<'_>, session: &Session, format: Format, raw: bool) -> Result<String> {
    let (mut archive, cleaner) = access.read(session).await?;
    let cleaner = cleaner.for_output(!raw);
    if !raw {
        access.provider.redact(&mut archive, &cleaner);
    }
    let render = match format {
        Format::Markdown => markdown::text,
        Format::Html => html::page,
        Format::Json => {
            let Session { id, provider_id, name, model, agent, .. } = session;
            archive[HEADER] = json!({
                "version": VERSION, "providerId": provider_id, "sessionId": id, "name": name, "model": model, "agent": agent, "redacted": !raw,
            });
            return Ok(format!("{archive:#}\n"));
        }
    };
    // An imported session's snapshots stayed on the machine that made them; its edits still show.
    let patches = patches(access, session, &archive, !raw).await.or_else(|error| {
        if matches!(error.code, Code::AgentFailed | Code::Unsupported) { Ok(Vec::new()) } else { Err(error) }
    })?;
    Ok(render(&Document {
        session,
        transcript: &access.provider.transcript(&archive, &cleaner),
        patches: &patches,
    }))
}

/// The archive in a file's text, with its session.
pub fn read_export(content: &str, provider: &dyn Provider) -> Result<(Archive, NativeSession)> {
    provider.require(Capability::Import)?;
    let name = provider.name();
    let refuse = |problem: String| {
        Error::new(
            Code::Usage,
            problem,
            format!(
                "Import a file from `agentproxy sessions export --format json`, or from {name}'s own export."
            ),
        )
    };
    let content = content.trim_start_matches('\u{feff}').trim_start();
    let archive: Value = serde_json::from_str(content).map_err(|error| {
        refuse(match content.as_bytes().first() {
            None => "The file is empty.".into(),
            Some(b'<' | b'#') => {
                "The file is HTML or Markdown, which is for reading and cannot be imported.".into()
            }
            _ if error.is_eof() => {
                "The file's JSON is cut short. An export that went through a pipe can be.".into()
            }
            _ => format!("The file is not JSON (line {}, column {}).", error.line(), error.column()),
        })
    })?;
    let header = &archive[HEADER];
    if header["version"].as_u64().is_some_and(|version| version > VERSION) {
        return Err(Error::new(
            Code::Usage,
            "The export comes from a newer agentproxy.",
            "Upgrade agentproxy.",
        ));
    }
    if let Some(other) = header["providerId"].as_str().filter(|other| *other != provider.id()) {
        return Err(Error::new(
            Code::Usage,
            format!("The export is of a `{other}` session."),
            "Name that provider with --provider.",
        ));
    }
    let session = provider
        .describe(&archive)
        .ok_or_else(|| refuse(format!("The file is JSON, but not the export of a {name} session.")))?;
    Ok((archive, session))
}

#[derive(Serialize, Deserialize)]
pub struct Imported {
    pub session: Session,
    /// False if the agent already had the session, which is then left as it is.
    pub imported: bool,
}

pub async fn import(access: &Access<'_>, content: String, name: Option<String>) -> Result<Imported> {
    let Access { history, index, provider, target, .. } = access;
    let (archive, NativeSession { id: native_id, usage, .. }) = read_export(&content, *provider)?;
    drop(content);
    let (header, cleaner) = (archive[HEADER].clone(), access.cleaner(&[]).await?);
    let find = async || {
        Result::<_>::Ok(
            history
                .list(Default::default())
                .await?
                .sessions
                .into_iter()
                .find(|native| native.id == native_id),
        )
    };
    let mut native = find().await?;
    let imported = native.is_none();
    if imported {
        let program = if let Source::Managed(managed) = &target.source {
            Some(Program { binary: &managed.binary, env: &target.env })
        } else {
            None
        };
        history.import(archive, program).await?;
        native = find().await?;
    }
    let native = native.ok_or_else(|| {
        Error::new(Code::AgentFailed, "The agent did not take the session in.", "Export it again.")
    })?;
    let known = index.by_native_id(provider.id(), &native_id)?;
    if !imported && usage.exceeds(&native.usage) {
        let message = format!(
            "The agent has an older copy of {native_id}, without the file's latest turns. Nothing was changed."
        );
        return Err(Error::new(
            Code::Usage,
            message,
            format!("To replace it, run `agentproxy sessions delete {native_id} --yes` and import again."),
        ));
    }
    if let Some(mut session) = known.clone().filter(|_| !imported) {
        if let Some(name) = name.filter(|_| session.host_id.is_none()) {
            session.name = Some(cleaner.clean(&name));
            index.add_session(&session)?;
        }
        return Ok(Imported { session, imported });
    }
    let found = indexed(native, access, &cleaner);
    let given = |key: &str| header[key].as_str().map(|text| cleaner.line(text, 200));
    // The id is kept where it is free, so that a script can name the session in both jobs.
    let is_ours = |id: &&str| {
        id.len() == found.id.len()
            && id.strip_prefix("apx_").is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let kept_id = header["sessionId"]
        .as_str()
        .filter(is_ours)
        .filter(|id| index.session(id).is_err())
        .map(String::from);
    let session = Session {
        id: known.as_ref().map(|known| known.id.clone()).or(kept_id).unwrap_or(found.id),
        name: name
            .map(|name| cleaner.clean(&name))
            .or(given("name").filter(|name| Session::is_valid_name(name))),
        model: given("model").or(found.model),
        agent: given("agent").or(found.agent),
        shared_to: known.map(|known| known.shared_to).unwrap_or_default(),
        updated_at: jiff::Timestamp::now(),
        ..found
    };
    index.add_session(&session)?;
    Ok(Imported { session, imported })
}
