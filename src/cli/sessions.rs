//! `sessions list` and `sessions show`, which read the index and start nothing.

use std::io::IsTerminal;

use serde::Serialize;
use serde_json::json;

use super::{
    args::{ListArgs, SessionRef},
    context::Context,
    format::{self, BAD, DIM, WARN, paint},
};
use crate::{
    model::{Result, Session},
    store::{Entry, Filter, Moment},
};

#[derive(Serialize)]
struct Listing<'a> {
    sessions: &'a [Session],
    /// The limit cut the list short.
    more: bool,
}

pub fn list(context: &Context, args: &ListArgs) -> Result<()> {
    let config = context.config()?;
    let default = if std::io::stdout().is_terminal() && !context.ui.is_json() { 30 } else { 1000 };
    let limit = Some(args.limit.unwrap_or(default)).filter(|limit| *limit > 0);
    let workspace = (!args.all).then_some(config.workspace_path.as_path());
    let found = context
        .index(&config)?
        .sessions(&Filter { workspace, limit: limit.map(|limit| limit.saturating_add(1)) })?;
    let sessions = &found[..limit.map_or(found.len(), |limit| found.len().min(limit as usize))];
    let more = sessions.len() < found.len();
    context.ui.report(Listing { sessions, more }, || {
        if sessions.is_empty() {
            let place = if args.all { "" } else { " in this workspace (--all shows the others)" };
            return format!("No sessions{place}. Start one with `agentproxy run`.");
        }
        let mut header = vec!["ID", "STATUS", "UPDATED", "COST", "MODEL", "TITLE"];
        header.splice(5..5, args.all.then_some("WORKSPACE"));
        let rows = sessions.iter().map(|session| {
            let name = session.name.as_ref().map(|name| format!("[{name}] ")).unwrap_or_default();
            let mut row = vec![
                session.id.clone(),
                format::status(session.status),
                format::age(session.updated_at),
                format::cost(session.usage.cost_usd),
                session.model.as_deref().unwrap_or("-").into(),
                format!("{name}{}", session.title),
            ];
            row.splice(5..5, args.all.then(|| context.short_path(&session.workspace_path)));
            row
        });
        let rest = if more { paint(DIM, "\nThere are more: raise --limit.") } else { String::new() };
        format::table(&header, rows) + &rest
    })
}

pub fn show(context: &Context, reference: &SessionRef) -> Result<()> {
    let config = context.config()?;
    let session = context.session(&config, reference)?;
    let events = context.index(&config)?.timeline(&session.id)?;
    context.ui.report(json!({ "session": session, "events": events }), || {
        let text = |value: &Option<crate::text::Clean>| value.as_deref().unwrap_or_default().to_owned();
        let details = format::fields(&[
            ("Session", session.id.clone()),
            ("Name", text(&session.name)),
            ("Title", session.title.to_string()),
            ("Status", format::status(session.status)),
            ("Error", session.error.as_ref().map(|error| error.message.to_string()).unwrap_or_default()),
            ("Workspace", format::path(&session.workspace_path)),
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
            ("Created", format::local_time(session.created_at)),
            ("Updated", format::local_time(session.updated_at)),
        ]);
        let rows = events
            .iter()
            .map(|Entry { at, moment }| vec![paint(DIM, format::local_time(*at)), describe(moment)]);
        format!("{details}\n\n{}", format::table(&[], rows)).trim_end().into()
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
            let facts =
                format!("· {} · {} changed", format::cost(usage.cost_usd), format::plural(*files, "file"));
            format!("turn {}{code} {}", format::status(*status), paint(DIM, facts))
        }
    }
}
