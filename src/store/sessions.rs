//! Sessions, and which host owns each running turn.

use std::path::Path;

use rusqlite::{Params, Row, named_params, params};

use super::{
    Index, Moment,
    columns::{Json, Millis, Text, now},
    timeline,
};
use crate::{
    model::{Code, Error, Failure, Result, Session, Status, Usage},
    text::Clean,
};

const SELECT: &str = "SELECT id, provider_id, provider_session_id, workspace_path, name, title, status, model, agent, \
    input_tokens, output_tokens, reasoning_tokens, cache_read_tokens, cache_write_tokens, cost_usd, error, \
    created_at, updated_at FROM sessions WHERE deleted_at IS NULL";

#[derive(Default)]
pub struct Filter<'a> {
    pub workspace: Option<&'a Path>,
    pub limit: Option<u32>,
}

fn session(row: &Row) -> rusqlite::Result<Session> {
    let count = |column| row.get::<_, i64>(column).map(i64::cast_unsigned);
    Ok(Session {
        id: row.get(0)?,
        provider_id: row.get(1)?,
        provider_session_id: row.get(2)?,
        workspace_path: row.get::<_, String>(3)?.into(),
        name: row.get::<_, Text<_>>(4)?.0,
        title: row.get::<_, Text<_>>(5)?.0,
        status: row.get::<_, Text<_>>(6)?.0,
        model: row.get::<_, Text<_>>(7)?.0,
        agent: row.get::<_, Text<_>>(8)?.0,
        usage: Usage {
            input_tokens: count(9)?,
            output_tokens: count(10)?,
            reasoning_tokens: count(11)?,
            cache_read_tokens: count(12)?,
            cache_write_tokens: count(13)?,
            cost_usd: row.get(14)?,
        },
        error: row.get::<_, Json<_>>(15)?.0,
        created_at: row.get::<_, Millis>(16)?.0,
        updated_at: row.get::<_, Millis>(17)?.0,
    })
}

impl Index {
    fn select(&self, rest: &str, params: impl Params) -> Result<Vec<Session>> {
        self.with(|db| db.prepare_cached(&format!("{SELECT} {rest}"))?.query_map(params, session)?.collect())
    }

    /// Newest first.
    pub fn sessions(&self, filter: &Filter) -> Result<Vec<Session>> {
        self.reconcile()?;
        // Spelt out, so that SQLite can pick the workspace's index.
        let place =
            if filter.workspace.is_some() { "workspace_path = :workspace" } else { ":workspace IS NULL" };
        let params = named_params! { ":workspace": Text(filter.workspace), ":limit": filter.limit.map_or(-1, i64::from) };
        self.select(&format!("AND {place} ORDER BY updated_at DESC LIMIT :limit"), params)
    }

    /// By id, the provider's id, name, `last` or a unique prefix of the id. Of equal names, the
    /// newest in `workspace` wins.
    pub fn find_session(&self, reference: &str, workspace: &Path) -> Result<Session> {
        self.reconcile()?;
        let not_found = |message: String| {
            Error::new(Code::SessionNotFound, message, "See `agentproxy sessions list --all`.")
        };
        if reference == "last" {
            let latest = self.sessions(&Filter { workspace: Some(workspace), limit: Some(1) })?;
            return latest
                .into_iter()
                .next()
                .ok_or_else(|| not_found(format!("There is no session in {}.", workspace.display())));
        }
        for column in ["id", "provider_session_id", "name"] {
            let rest = format!("AND {column} = ? ORDER BY workspace_path = ? DESC, +updated_at DESC LIMIT 1");
            if let Some(session) = self.select(&rest, (reference, Text(workspace)))?.pop() {
                return Ok(session);
            }
        }
        let prefix = format!("apx_{}", reference.trim_start_matches("apx_"));
        let mut matches = self.select("AND id > ?1 AND id < ?1 || '~' LIMIT 6", [&prefix])?;
        if matches.len() > 1 {
            let next = Error::choices(&prefix, matches.iter().map(|session| session.id.as_str()));
            return Err(Error::new(
                Code::Usage,
                format!("More than one session id starts with `{prefix}`."),
                next,
            ));
        }
        matches
            .pop()
            .filter(|_| prefix != "apx_")
            .ok_or_else(|| not_found(format!("There is no session `{reference}`.")))
    }

    /// `host` owns the session's running turn, if it has one.
    pub fn add_session(&self, session: &Session, host: Option<&str>) -> Result<()> {
        let insert = "INSERT INTO sessions (id, provider_id, provider_session_id, workspace_path, name, title, status, \
            model, agent, host_id, created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let Session {
            id,
            provider_id,
            provider_session_id,
            workspace_path,
            name,
            title,
            status,
            model,
            agent,
            ..
        } = session;
        let (created, updated) = (Millis(session.created_at), Millis(session.updated_at));
        let values = params![
            id,
            provider_id,
            provider_session_id,
            Text(workspace_path),
            Text(name),
            Text(title),
            Text(status),
            Text(model),
            Text(agent),
            host,
            created,
            updated
        ];
        self.write(|db| db.prepare_cached(insert)?.execute(values).map(drop))
    }

    /// Makes `host` the owner of the session's next turn, unless one is running.
    pub fn claim_session(&self, id: &str, host: &str) -> Result<Session> {
        self.reconcile()?;
        let claim = "UPDATE sessions SET status = 'running', error = NULL, host_id = ?, updated_at = ? \
            WHERE id = ? AND host_id IS NULL AND deleted_at IS NULL";
        let is_claimed = self.write(|db| db.execute(claim, (host, now(), id)))? == 1;
        let session = self.find_session(id, Path::new(""))?;
        let busy = || {
            Error::new(
                Code::SessionBusy,
                format!("The session {id} is busy with another turn."),
                "Wait for that turn to end.",
            )
        };
        is_claimed.then_some(session).ok_or_else(busy)
    }

    pub fn begin_turn(
        &self,
        id: &str,
        runtime: &str,
        name: Option<&Clean>,
        model: Option<&Clean>,
        agent: &Clean,
    ) -> Result<()> {
        let update = "UPDATE sessions SET runtime_id = ?, name = coalesce(?, name), model = coalesce(?, model), agent = ? WHERE id = ?";
        self.write(|db| {
            db.prepare_cached(update)?.execute((runtime, Text(name), Text(model), Text(agent), id))?;
            timeline::append(db, id, &Moment::Started { runtime_id: runtime.into() })
        })
    }

    /// Keeps the agent's own choice, for a session that was given no model.
    pub fn note_model(&self, id: &str, model: &Clean) -> Result<()> {
        self.write(|db| {
            db.prepare_cached("UPDATE sessions SET model = ? WHERE id = ? AND model IS NULL")?
                .execute((Text(model), id))?;
            timeline::append(db, id, &Moment::Model { model: model.clone() })
        })
    }

    /// Saved as it is spent, so that a turn whose host dies still shows its cost.
    pub fn add_usage(&self, id: &str, usage: &Usage) -> Result<()> {
        let update = "UPDATE sessions SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?, \
            reasoning_tokens = reasoning_tokens + ?, cache_read_tokens = cache_read_tokens + ?, \
            cache_write_tokens = cache_write_tokens + ?, cost_usd = round(cost_usd + ?, 9) WHERE id = ?";
        let [input, output, reasoning, read, write] = [
            usage.input_tokens,
            usage.output_tokens,
            usage.reasoning_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
        ]
        .map(u64::cast_signed);
        self.write(|db| {
            db.prepare_cached(update)?
                .execute((input, output, reasoning, read, write, usage.cost_usd, id))
                .map(drop)
        })
    }

    pub fn end_turn(&self, id: &str, error: Option<&Failure>, usage: Usage, files: usize) -> Result<()> {
        let code = error.map(|error| error.code);
        let status = code.map_or(Status::Completed, Code::status);
        let update = "UPDATE sessions SET status = ?, error = ?, host_id = NULL, runtime_id = NULL, updated_at = ? WHERE id = ?";
        self.write(|db| {
            db.prepare_cached(update)?.execute((Text(status), Json(error), now(), id))?;
            timeline::append(db, id, &Moment::Ended { status, code, usage, files })
        })
    }
}
