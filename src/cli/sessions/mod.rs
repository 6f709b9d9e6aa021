//! The `sessions` commands that change a session.

pub mod args;
mod listing;
mod reading;
mod sharing;
mod sync;
mod transfer;

use serde::de::DeserializeOwned;
use serde_json::json;

use self::args::Sessions;
use super::{args::SessionRef, context::Context, format, turn};
use crate::{
    config::Config,
    host::types::{Cancel, Cancelled},
    model::{Code, Error, Result, Session},
    service::{Chore, Task, sessions::Action},
};

pub async fn run(context: &Context<'_>, command: Sessions) -> Result<u8> {
    match command {
        Sessions::Resume { session, words, prompt, turn } => {
            return turn::run(context, Some(&session), prompt.or(words), *turn).await;
        }
        Sessions::Watch { session, .. } => return turn::watch(context, session).await,
        Sessions::Wait { session, timeout } => return turn::wait(context, session, timeout).await,
        Sessions::List(args) => listing::list(context, &args),
        Sessions::Show { session, transcript } => listing::show(context, &session, transcript).await,
        Sessions::Abort(session) => abort(context, &session).await,
        Sessions::Delete { session, yes, force } => delete(context, &session, yes, force).await,
        Sessions::Rename { session, title } => rename(context, &session, title).await,
        Sessions::Fork { session, name } => fork(context, &session, name).await,
        Sessions::Diff(session) => reading::diff(context, &session).await,
        Sessions::Sync => sync::run(context).await,
        Sessions::Export(args) => transfer::export(context, &args).await,
        Sessions::Import { file, name } => transfer::import(context, &file, name).await,
        Sessions::Share { session, to } => sharing::share(context, &session, to).await,
        Sessions::Unshare { session, force } => sharing::unshare(context, &session, force).await,
    }
    .map(|()| 0)
}

/// A session, with the config that its agent is reached with.
pub struct Entered<'a> {
    context: &'a Context<'a>,
    pub session: Session,
    pub config: Config,
}

impl<'a> Entered<'a> {
    pub fn new(context: &'a Context<'a>, reference: &SessionRef) -> Result<Self> {
        context.enter(reference).map(|(session, config)| Self { context, session, config })
    }

    pub async fn act<T: DeserializeOwned>(&self, action: Action) -> Result<T> {
        self.context
            .perform(&self.config, Task::History(Chore::Session { id: self.session.id.clone(), action }))
            .await
    }

    fn refreshed(&self) -> Result<Session> {
        self.context.index(&self.config)?.session(&self.session.id)
    }
}

/// Stops the turn that one of our hosts is running in the session, and says whether there was one.
async fn abort_own_turn(context: &Context<'_>, config: &Config, session: &Session) -> Result<bool> {
    let Some(host) = &session.host_id else { return Ok(false) };
    let Some(mut client) = context.launcher(config).connect(host).await? else { return Ok(false) };
    let cancel = Cancel { turn_id: None, session_id: Some(session.id.clone()), reason: Default::default() };
    Ok(client.call::<Cancelled>(cancel).await?.cancelled)
}

async fn abort(context: &Context<'_>, reference: &SessionRef) -> Result<()> {
    let config = context.index_config()?;
    let session = context.session(&config, reference)?;
    context.index(&config)?.hosts.require_no_chat(&session.id)?;
    let is_attached = session.server.is_some();
    let aborted = abort_own_turn(context, &config, &session).await?
        || (is_attached && Entered::new(context, reference)?.act(Action::Abort).await?);
    let session = context.session(&config, &SessionRef { reference: session.id })?;
    context.ui.report(json!({ "aborted": aborted, "session": session }), || match aborted {
        true => format!("Aborted the turn in {}.", session.id),
        false => {
            format!("No turn is running in {}; it stays {}.", session.id, format::status(session.status))
        }
    })
}

async fn delete(context: &Context<'_>, reference: &SessionRef, yes: bool, force: bool) -> Result<()> {
    let entered = Entered::new(context, reference)?;
    let Session { id, title, .. } = &entered.session;
    let question = format!("Delete {id} \"{title}\" for good?");
    let is_confirmed = yes || (context.ui.is_interactive() && context.ui.confirm(&question)?);
    if !is_confirmed {
        return Err(Error::new(
            Code::Usage,
            format!("{id} was not deleted, because that cannot be undone."),
            "Add --yes to delete it.",
        ));
    }
    abort_own_turn(context, &entered.config, &entered.session).await?;
    sharing::withdraw(&entered, force).await?;
    match entered.act::<()>(Action::Delete).await {
        Err(error) if force && error.code != Code::SessionBusy => {
            context.warn(&error, "It is dropped from the index only.");
            context.index(&entered.config)?.delete_session(id)?;
        }
        deleted => deleted?,
    }
    if let Some(worktree) = entered.session.worktree.as_ref().filter(|it| it.path.exists()) {
        context.progress(&format!("Its worktree is kept: {}", format::worktree(worktree)));
    }
    context.ui.report(json!({ "sessionId": id }), || format!("Deleted {id}."))
}

async fn rename(context: &Context<'_>, reference: &SessionRef, title: String) -> Result<()> {
    let session: Session = Entered::new(context, reference)?.act(Action::Rename { title }).await?;
    context
        .ui
        .report(json!({ "session": session }), || format!("{} is now \"{}\".", session.id, session.title))
}

async fn fork(context: &Context<'_>, reference: &SessionRef, name: Option<String>) -> Result<()> {
    let entered = Entered::new(context, reference)?;
    let fork: Session = entered.act(Action::Fork { name }).await?;
    context.ui.report(json!({ "session": fork }), || {
        format!(
            "Forked {} as {}.\n{}",
            entered.session.id,
            fork.id,
            format::resume_hint(&context.ui.program, &fork.id)
        )
    })
}
