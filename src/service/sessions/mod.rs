//! What can be done with a session between its turns.

mod transfer;

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use transfer::{Format, Imported, import, read_export};

use super::{access::Access, caller::Caller};
use crate::{
    model::{Code, Error, FileChange, Patch, Result, Session, ShareTarget, Usage},
    provider::{Archive, Capability, History, Listing, NativeSession},
    runtime::Target,
    store::{Found, Synced},
    text::Cleaner,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Fails if the session cannot go on.
    Check,
    /// Stops a turn that another client of an attached server runs.
    Abort,
    Delete,
    Rename {
        title: String,
    },
    Fork {
        name: Option<String>,
    },
    Diff,
    Transcript,
    Export {
        format: Format,
        raw: bool,
    },
    /// To the provider's service or a page; `None` prefers the service.
    Share {
        to: Option<ShareTarget>,
    },
    Unshare,
}

#[derive(Serialize, Deserialize)]
pub enum Shared {
    Url(String),
    /// For the client to save.
    Page(String),
}

pub async fn act(access: &Access<'_>, id: &str, action: Action) -> Result<Value> {
    let Access { index, history, provider, target, .. } = access;
    let session = index.session(id)?;
    let native_id = &session.provider_session_id;
    if session.server.as_deref() != target.server() {
        history.find(native_id).await.map_err(|error| elsewhere(error, &session, target))?;
    }
    Ok(match action {
        Action::Check => {
            history.find(native_id).await?;
            json!(require_private(&**history, &session).await?)
        }
        Action::Abort => json!(history.abort(native_id).await?),
        Action::Delete => {
            // Claimed, so that no turn can start in a session that is about to go.
            index.claim_session(id, access.host_id)?;
            let deleted = async {
                history.abort(native_id).await?;
                history.delete(native_id).await
            };
            let deleted = deleted.await;
            json!(
                deleted
                    .and_then(|()| index.delete_session(id))
                    .inspect_err(|_| drop(index.release_session(&session)))?
            )
        }
        Action::Rename { title } => {
            let title = target.cleaner().line(&title, 100);
            history.rename(native_id, &title).await?;
            index.rename_session(id, &title)?;
            json!(index.session(id)?)
        }
        Action::Fork { name } => {
            let cleaner = target.cleaner();
            let native = indexed(history.fork(native_id).await?, access, &cleaner);
            let worktree = session.worktree.filter(|worktree| worktree.workspace == native.workspace_path);
            let fork = Session {
                workspace_path: if worktree.is_some() {
                    session.workspace_path
                } else {
                    native.workspace_path.clone()
                },
                worktree,
                name: name.map(|name| cleaner.clean(&name)),
                model: session.model,
                agent: session.agent,
                usage: Usage::default(),
                inherited: native.usage,
                updated_at: Timestamp::now(),
                ..native
            };
            index.add_traces(&fork.id, index.traces(id)?)?;
            index.add_session(&fork)?;
            json!(fork)
        }
        Action::Diff if !provider.can(Capability::Diff) => {
            return Err(Capability::Diff.lacking_in(provider.name()));
        }
        Action::Diff => {
            json!(patches(access, &session, &history.export(native_id).await?, target.redact).await?)
        }
        Action::Transcript => {
            let (archive, cleaner) = access.read(&session).await?;
            json!(provider.transcript(&archive, &cleaner.for_output(target.redact)))
        }
        Action::Export { format, raw } => transfer::export(access, &session, format, raw).await?.into(),
        Action::Share { to } => json!(share(access, &session, to).await?),
        Action::Unshare => json!(history.unshare(native_id).await?),
    })
}

/// The agent that has the session.
pub async fn target_of(caller: &Caller, session: &Session) -> Result<Target> {
    let config = caller.config_of(session, caller.index_config()?)?;
    caller.history_target(&config).await
}

/// A session goes on only in the folder that it was made in.
pub fn require_directory(session: &Session, found: &Path) -> Result<()> {
    match session.directory().canonicalize().is_ok_and(|real| real == found) {
        true => Ok(()),
        false if session.worktree.is_some() && session.workspace_path.is_dir() => Err(Error::new(
            Code::Usage,
            "The session's worktree has been removed.",
            "Resume the session, which makes it again.",
        )),
        false => Err(workspace_gone(session)),
    }
}

pub fn workspace_gone(session: &Session) -> Error {
    let message = format!("The session's workspace {} no longer exists.", session.workspace_path.display());
    Error::new(Code::Usage, message, "Restore that folder, or start a new run.")
}

/// A session that is missing from one server is not lost if it was last used on another.
pub fn elsewhere(error: Error, session: &Session, target: &Target) -> Error {
    if error.code != Code::SessionNotFound || session.server.as_deref() == target.server() {
        return error;
    }
    let (place, next) = match &session.server {
        Some(url) => (format!("the server at {url}"), "Set the provider's `runtime.baseUrl` to that server."),
        None => ("a managed runtime".into(), "Use the managed mode."),
    };
    Error::new(
        Code::SessionElsewhere,
        format!("The session {} is not on this server: it was last used on {place}.", session.id),
        next,
    )
}

/// The provider's sharing service gets each new turn as it is.
pub async fn require_private(history: &dyn History, session: &Session) -> Result<()> {
    if !session.shared_to.contains(&ShareTarget::Provider) || !history.can_share().await? {
        return Ok(());
    }
    let message = "The session is shared on the provider's service, which would get new turns unmasked.";
    Err(Error::new(
        Code::Usage,
        message,
        format!("Run `agentproxy sessions unshare {}` first, or fork it.", session.id),
    ))
}

async fn patches(
    access: &Access<'_>,
    session: &Session,
    archive: &Archive,
    redact: bool,
) -> Result<Vec<Patch>> {
    let patches = access.history.patches(archive).await?;
    let texts: Vec<_> = patches.iter().map(|it| it.patch.as_str()).collect();
    let cleaner = access.cleaner_for(session, &texts).await?.for_output(redact);
    let clean = |Patch { file, patch }: Patch<String>| Patch {
        file: FileChange::clean(file, &cleaner),
        patch: cleaner.clean(&patch),
    };
    Ok(patches.into_iter().map(clean).collect())
}

async fn share(access: &Access<'_>, session: &Session, to: Option<ShareTarget>) -> Result<Shared> {
    let (name, instead) = (access.provider.name(), "Share a redacted copy with `--to file` or `--to gist`.");
    if to == Some(ShareTarget::File) || !access.history.can_share().await? {
        if to == Some(ShareTarget::Provider) {
            let message = format!("This {name} has no sharing service, or it is turned off.");
            return Err(Error::new(Code::Unsupported, message, instead));
        }
        return transfer::export(access, session, Format::Html, false).await.map(Shared::Page);
    }
    // Claimed, because the service also gets whatever a turn adds later.
    access.index.claim_session(&session.id, access.host_id)?;
    let shared = async {
        let (mut archive, cleaner) = access.read(session).await?;
        if access.provider.redact(&mut archive, &cleaner) {
            let message =
                format!("The session holds a secret, and {name}'s own sharing would upload it unmasked.");
            return Err(Error::new(Code::SecretFound, message, instead));
        }
        access.index.set_shared(&session.id, ShareTarget::Provider, true)?;
        access.history.share(&session.provider_session_id).await
    };
    let shared = shared.await;
    access.index.release_session(session)?;
    Ok(Shared::Url(crate::text::sanitise(&shared?)))
}

/// Indexes the sessions made outside agentproxy, and marks those that the agent has lost.
pub async fn sync(access: &Access<'_>) -> Result<Synced> {
    let (cleaner, listed_at) = (access.cleaner(&[]).await?, Timestamp::now());
    let known = access.index.session_files(access.provider.id())?;
    let Listing { sessions, files, notes } = access.history.list(known.clone()).await?;
    let sessions = sessions.into_iter().map(|native| (native.is_untitled, indexed(native, access, &cleaner)));
    let found = Found { sessions: sessions.collect(), files, known, listed_at };
    let synced = access.index.sync(access.provider.id(), access.target.server(), &found)?;
    Ok(Synced { notes: notes.iter().map(|note| cleaner.line(note, 500)).collect(), ..synced })
}

/// The index's row for a session that has run no turn through agentproxy.
fn indexed(native: NativeSession, access: &Access, cleaner: &Cleaner) -> Session {
    let line = |text: String| cleaner.line(&text, 200);
    Session {
        title: cleaner.line(&native.title, Session::TITLE_CHARS),
        model: native.model.map(line),
        agent: native.agent.map(line),
        usage: native.usage,
        workspace_path: native.workspace,
        created_at: native.created_at,
        updated_at: native.updated_at,
        ..access.target.new_session(&native.id)
    }
}
