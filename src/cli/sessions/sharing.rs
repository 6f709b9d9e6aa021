//! `sessions share` and `sessions unshare`. The index keeps where a session is shared, never the URL.

use std::path::PathBuf;

use serde_json::json;

use super::Entered;
use crate::{
    cli::{args::SessionRef, context::Context, format},
    config::files,
    model::{Error, Result, ShareTarget},
    service::{
        gist,
        sessions::{Action, Format, Shared},
    },
};

pub async fn share(context: &Context<'_>, reference: &SessionRef, to: Option<ShareTarget>) -> Result<()> {
    let entered = Entered::new(context, reference)?;
    let (id, index) = (&entered.session.id, context.index(&entered.config)?);
    let (target, url) = if to == Some(ShareTarget::Gist) {
        gist::program(&context.env)?;
        let markdown: String = entered.act(Action::Export { format: Format::Markdown, raw: false }).await?;
        // Recorded first, so that a gist is never out there unknown, even if this command is killed.
        index.set_shared(id, ShareTarget::Gist, true)?;
        let was_shared = entered.session.shared_to.contains(&ShareTarget::Gist);
        let published = gist::publish(&context.env, id, &markdown).await;
        (
            ShareTarget::Gist,
            published.inspect_err(|_| drop(index.set_shared(id, ShareTarget::Gist, was_shared)))?,
        )
    } else {
        match entered.act(Action::Share { to }).await? {
            Shared::Url(url) => (ShareTarget::Provider, url),
            Shared::Page(page) => {
                let path = page_path(&entered);
                files::replace(&path, page.as_bytes())?;
                (ShareTarget::File, url::Url::from_file_path(&path).map_or(format::path(&path), String::from))
            }
        }
    };
    index.set_shared(id, target, true)?;
    context.ui.report(json!({ "sessionId": id, "to": target, "url": url }), || url.clone())
}

pub async fn unshare(context: &Context<'_>, reference: &SessionRef, force: bool) -> Result<()> {
    let entered = Entered::new(context, reference)?;
    let (id, undone) = (&entered.session.id, withdraw(&entered, force).await?);
    context.ui.report(json!({ "sessionId": id, "unshared": undone }), || match undone.as_slice() {
        [] if entered.session.shared_to.is_empty() => format!("{id} is not shared."),
        [] => format!("{id} no longer counts as shared."),
        targets => {
            format!("Unshared {id}: {}.", targets.iter().map(format::name_of).collect::<Vec<_>>().join(", "))
        }
    })
}

/// Undoes each share, and says which it undid.
pub async fn withdraw(entered: &Entered<'_>, force: bool) -> Result<Vec<ShareTarget>> {
    let (context, session, mut undone) = (entered.context, entered.refreshed()?, Vec::new());
    for target in session.shared_to {
        let outcome = match target {
            ShareTarget::File if page_path(entered).exists() => {
                fs_err::remove_file(page_path(entered)).map_err(Error::from)
            }
            ShareTarget::File => Ok(()),
            ShareTarget::Gist => gist::remove(&context.env, &session.id).await,
            ShareTarget::Provider => entered.act(Action::Unshare).await,
        };
        match outcome {
            Ok(()) => undone.push(target),
            Err(error) if force => context.warn(&error, "The share is forgotten, and may still be public."),
            Err(error) => {
                return Err(Error {
                    next: format!("{} Or add --force to forget the share.", error.next),
                    ..error
                });
            }
        }
        context.index(&entered.config)?.set_shared(&session.id, target, false)?;
    }
    Ok(undone)
}

fn page_path(entered: &Entered) -> PathBuf {
    entered.context.env.data_dir().join("shares").join(&entered.session.id).with_extension("html")
}
