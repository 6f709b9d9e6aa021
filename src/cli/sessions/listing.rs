//! `sessions list` and `sessions show`, which read the index and start nothing unless asked for a transcript.

use std::io::IsTerminal;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{Entered, args::ListArgs, reading};
use crate::{
    cli::{
        args::SessionRef,
        context::Context,
        format::{self, BAD, DIM, WARN, paint},
    },
    model::{Result, Session, Transcript, Usage},
    provider,
    service::sessions::Action,
    store::{Filter, Moment, Timed},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    sessions: &'a [Session],
    /// Of the sessions listed.
    total_cost_usd: f64,
    /// The limit cut the list short.
    more: bool,
}

pub fn list(context: &Context, args: &ListArgs) -> Result<()> {
    let config = context.index_config()?;
    let default = if std::io::stdout().is_terminal() && !context.ui.is_json() { 30 } else { 250 };
    let limit = Some(args.limit.unwrap_or(default)).filter(|limit| *limit > 0);
    let workspace = (!args.all).then_some(config.workspace_path.as_path());
    let ago = |age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
    let found = context.index(&config)?.sessions(&Filter {
        workspace,
        provider: context
            .global
            .provider
            .as_deref()
            .map(|id| provider::find(&config, id))
            .transpose()?
            .map(|provider| provider.id()),
        statuses: &args.status,
        title: args.title.as_deref(),
        updated_after: args.since.map(ago),
        updated_before: args.older_than.map(ago),
        search: None,
        following: None,
        limit: limit.map(|limit| limit.saturating_add(1)),
    })?;
    let sessions = &found[..limit.map_or(found.len(), |limit| found.len().min(limit as usize))];
    let more = sessions.len() < found.len();
    let mut total = Usage::default();
    sessions.iter().for_each(|session| total += session.usage);
    context.ui.report(Listing { sessions, total_cost_usd: total.cost_usd, more }, || {
        if sessions.is_empty() {
            let place = if args.all { "" } else { " in this workspace (--all shows the others)" };
            let is_filtered =
                !args.status.is_empty() || args.title.is_some() || args.since.or(args.older_than).is_some();
            return if is_filtered {
                format!("No sessions match{place}.")
            } else {
                format!("No sessions{place}. Start one with `{} run`.", context.ui.program)
            };
        }
        let mut header = vec!["ID", "STATUS", "UPDATED", "COST", "MODEL", "TITLE"];
        header.splice(5..5, args.all.then_some("WORKSPACE"));
        let rows = sessions.iter().map(|session| {
            let name = session
                .name
                .as_ref()
                .filter(|name| **name != session.title)
                .map(|name| format!("[{name}] "))
                .unwrap_or_default();
            let mut row = vec![
                session.id.clone(),
                format::status(session.status),
                format::age(session.updated_at),
                session.usage.cost().unwrap_or("-".into()),
                session.model.as_deref().unwrap_or("-").into(),
                format!("{name}{}", session.title),
            ];
            row.splice(5..5, args.all.then(|| context.short_path(&session.workspace_path)));
            row
        });
        let rest = if more { ". There are more: raise --limit, or give 0 for all" } else { "" };
        let cost = total.cost().map(|cost| cost + " for ").unwrap_or_default();
        let footer = format!("{cost}{}{rest}.", format::plural(sessions.len(), "session"));
        format!("{}\n{}", format::table(&header, rows), paint(DIM, footer))
    })
}

pub async fn show(context: &Context<'_>, reference: &SessionRef, with_transcript: bool) -> Result<()> {
    let config = context.index_config()?;
    let session = context.session(&config, reference)?;
    let events = context.index(&config)?.timeline(&session.id)?;
    let mut fields = json!({ "session": session, "events": events });
    let mut conversation = String::new();
    if with_transcript {
        let Transcript { entries, .. } = Entered::new(context, reference)?.act(Action::Transcript).await?;
        match context.ui.is_json() {
            true => fields["transcript"] = json!(entries),
            false => conversation = reading::conversation(&entries, context.global.verbose),
        }
    }
    context.ui.report(fields, || {
        let text = |value: &Option<crate::text::Clean>| value.as_deref().unwrap_or_default().to_owned();
        let details = format::fields(&[
            ("Session", session.id.clone()),
            ("Name", text(&session.name)),
            ("Title", session.title.to_string()),
            ("Status", format::status(session.status)),
            ("Error", session.error.as_ref().map(|error| error.message.to_string()).unwrap_or_default()),
            ("Workspace", format::path(&session.workspace_path)),
            ("Worktree", session.worktree.as_ref().map(format::worktree).unwrap_or_default()),
            (
                "Provider",
                format!(
                    "{} {}",
                    session.provider_id,
                    paint(DIM, format::one_line(&session.provider_session_id))
                ),
            ),
            ("Model", text(&session.model)),
            ("Agent", text(&session.agent)),
            ("Usage", format::usage(&session.usage)),
            ("Shared", session.shared_to.iter().map(format::name_of).collect::<Vec<_>>().join(", ")),
            ("Created", format::time(session.created_at)),
            ("Updated", format::time(session.updated_at)),
        ]);
        let rows =
            events.iter().map(|Timed { at, moment }| vec![paint(DIM, format::time(*at)), describe(moment)]);
        let parts = [details, format::table(&[], rows), conversation];
        parts
            .iter()
            .filter(|part| !part.is_empty())
            .map(|part| part.trim_end())
            .collect::<Vec<_>>()
            .join("\n\n")
    })
}

fn describe(moment: &Moment) -> String {
    match moment {
        Moment::Started { runtime_id } => format!("turn started on {runtime_id}"),
        Moment::Model { model } => format!("  model {model}"),
        Moment::Tool { tool, ok, duration_ms } => {
            let failed = if *ok { String::new() } else { paint(BAD, " failed") };
            format!("  {tool}{failed} {}", paint(DIM, format::duration(*duration_ms)))
        }
        Moment::Retry { attempt } => paint(WARN, format!("  retry {attempt}")),
        Moment::Denied { tool, summary } => format!("  {} {tool} {summary}", paint(WARN, "refused")),
        Moment::Question => paint(WARN, "  question, with nobody to answer"),
        Moment::Ended { status, code, usage, files } => {
            let code = code.map(|code| format!(" ({})", format::name_of(code))).unwrap_or_default();
            let cost = usage.cost().map(|cost| format!("· {cost} ")).unwrap_or_default();
            let facts = format!("{cost}· {} changed", format::plural(*files, "file"));
            format!("turn {}{code} {}", format::status(*status), paint(DIM, facts))
        }
    }
}
