//! Sessions, and which host owns each running turn.

use std::{path::Path, sync::LazyLock};

use jiff::Timestamp;
use rusqlite::{Connection, Params, Row, named_params, params};

use super::{
    Index, Moment, TurnRecord,
    columns::{Json, Millis, Text, now},
    timeline, turns,
};
use crate::{
    model::{Code, Error, Result, Session, ShareTarget, Status, TurnResult, Usage},
    text::Clean,
};

pub const COLUMNS: &str = "id, provider_id, provider_session_id, workspace_path, name, title, status, model, agent, \
    input_tokens, output_tokens, reasoning_tokens, cache_read_tokens, cache_write_tokens, cost_usd, error, \
    created_at, updated_at, shared_to, server, host_id, inherited, worktree";

#[derive(Default)]
pub struct Filter<'a> {
    pub workspace: Option<&'a Path>,
    pub provider: Option<&'a str>,
    /// Any of these; empty for all.
    pub statuses: &'a [Status],
    /// Part of the title or the name, in either case.
    pub title: Option<&'a str>,
    /// The same, or part of the provider or the workspace.
    pub search: Option<&'a str>,
    pub updated_after: Option<Timestamp>,
    pub updated_before: Option<Timestamp>,
    /// Those listed after the session with this time and id.
    pub following: Option<(Timestamp, String)>,
    pub limit: Option<u32>,
}

fn token_counts(usage: &Usage) -> [i64; 5] {
    [
        usage.input_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    ]
    .map(u64::cast_signed)
}

/// Writes the whole row. It takes the place of any other for the same native session, a tombstone included.
pub fn save(db: &Connection, session: &Session) -> rusqlite::Result<()> {
    let [input, output, reasoning, read, write] = token_counts(&session.usage);
    let values = params![
        session.id,
        session.provider_id,
        session.provider_session_id,
        Text(&session.workspace_path),
        Text(&session.name),
        Text(&session.title),
        Text(session.status),
        Text(&session.model),
        Text(&session.agent),
        input,
        output,
        reasoning,
        read,
        write,
        session.usage.cost_usd,
        Json(&session.error),
        Millis(session.created_at),
        Millis(session.updated_at),
        Json(&session.shared_to),
        session.server,
        session.host_id,
        Json(Some(session.inherited).filter(|usage| *usage != Usage::default())),
        Json(&session.worktree)
    ];
    static SAVE: LazyLock<String> = LazyLock::new(|| {
        format!(
            "REPLACE INTO sessions ({COLUMNS}) VALUES ({})",
            vec!["?"; COLUMNS.split(',').count()].join(", ")
        )
    });
    db.prepare_cached(&SAVE)?.execute(values).map(drop)
}

pub fn session(row: &Row) -> rusqlite::Result<Session> {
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
        shared_to: row.get::<_, Json<_>>(18)?.0,
        server: row.get(19)?,
        host_id: row.get(20)?,
        inherited: row.get::<_, Json<Option<_>>>(21)?.0.unwrap_or_default(),
        worktree: row.get::<_, Json<_>>(22)?.0,
    })
}

fn not_found(message: String) -> Error {
    Error::new(
        Code::SessionNotFound,
        message,
        "See `agentproxy sessions list --all`, or run `agentproxy sessions sync`.",
    )
}

impl Index {
    fn select(&self, rest: &str, params: impl Params) -> Result<Vec<Session>> {
        self.with(|db| {
            db.prepare_cached(&format!("SELECT {COLUMNS} FROM sessions WHERE deleted_at IS NULL {rest}"))?
                .query_map(params, session)?
                .collect()
        })
    }

    /// Newest first.
    pub fn sessions(&self, filter: &Filter) -> Result<Vec<Session>> {
        self.reconcile()?;
        // Spelt out, so that SQLite can pick the workspace's index.
        let place =
            if filter.workspace.is_some() { "workspace_path = :workspace" } else { ":workspace IS NULL" };
        let is_active = |status: &Status| matches!(status, Status::Running | Status::Waiting);
        let hosted = match !filter.statuses.is_empty() && filter.statuses.iter().all(is_active) {
            true => "AND rowid IN (SELECT rowid FROM sessions WHERE host_id IS NOT NULL)",
            false => "",
        };
        let rest = format!(
            "{hosted} AND {place} AND updated_at BETWEEN :after AND :before AND (:provider IS NULL OR provider_id = :provider) \
             AND (:statuses = '[]' OR instr(:statuses, status)) \
             AND (:title IS NULL OR holds(title, :title) OR holds(name, :title)) \
             AND (:search IS NULL OR holds(concat_ws(' ', title, name, provider_id, workspace_path), :search)) \
             AND (:id IS NULL OR updated_at < :before OR id < :id) \
             ORDER BY updated_at DESC, id DESC LIMIT :limit"
        );
        let params = named_params! {
            ":workspace": Text(filter.workspace),
            ":after": Millis(filter.updated_after.unwrap_or(Timestamp::MIN)),
            ":before": Millis(filter.following.as_ref().map(|(time, _)| *time).or(filter.updated_before).unwrap_or(Timestamp::MAX)),
            ":id": filter.following.as_ref().map(|(_, id)| id),
            ":provider": filter.provider,
            ":statuses": Json(filter.statuses),
            ":title": filter.title,
            ":search": filter.search,
            ":limit": filter.limit.map_or(-1, i64::from),
        };
        self.select(&rest, params)
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        self.select("AND id = ?", [id])?
            .pop()
            .ok_or_else(|| not_found(format!("There is no session `{id}`.")))
    }

    pub fn by_native_id(&self, provider: &str, id: &str) -> Result<Option<Session>> {
        Ok(self.select("AND provider_id = ? AND provider_session_id = ?", [provider, id])?.pop())
    }

    /// By id, the provider's id, name, `last` or a unique prefix of the id. Of equal names, the
    /// newest in `workspace` wins.
    pub fn find_session(&self, reference: &str, workspace: &Path) -> Result<Session> {
        self.reconcile()?;
        if reference == "last" {
            let latest =
                self.sessions(&Filter { workspace: Some(workspace), limit: Some(1), ..Filter::default() })?;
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

    pub fn add_session(&self, session: &Session) -> Result<()> {
        self.write(|db| save(db, session))
    }

    /// Makes `host` the session's owner unless it has one, and returns the session as it was.
    pub fn claim_session(&self, id: &str, host: &str) -> Result<Session> {
        self.reconcile()?;
        let session = self.session(id)?;
        self.hosts.require_no_chat(id)?;
        let claim = "UPDATE sessions SET status = 'running', host_id = ? WHERE id = ? AND host_id IS NULL AND deleted_at IS NULL";
        let is_claimed = session.host_id.is_none() && self.write(|db| db.execute(claim, (host, id)))? == 1;
        let next = format!("Wait for that turn to end, or run `agentproxy sessions abort {id}`.");
        let busy =
            || Error::new(Code::SessionBusy, format!("The session {id} is busy with another turn."), next);
        is_claimed.then_some(session).ok_or_else(busy)
    }

    /// Ends a claim under which no turn ran, leaving the status that `session` has.
    pub fn release_session(&self, session: &Session) -> Result<()> {
        let release = "UPDATE sessions SET status = ?, host_id = NULL WHERE id = ?";
        let (status, id) = (session.status, session.id.clone());
        self.write_in_the_end(move |db| db.execute(release, (Text(status), &id)).map(drop))
    }

    pub fn begin_turn(&self, session: &Session, runtime: &str, turn: &TurnRecord) -> Result<()> {
        self.write(|db| {
            turns::insert(db, turn)?;
            save(db, session)?;
            db.prepare_cached("UPDATE sessions SET runtime_id = ? WHERE id = ?")?
                .execute((runtime, &session.id))?;
            timeline::append(db, &session.id, &Moment::Started { runtime_id: runtime.into() })
        })
    }

    pub fn set_waiting(&self, id: &str, is_waiting: bool) -> Result<()> {
        let status = if is_waiting { Status::Waiting } else { Status::Running };
        self.write(|db| {
            db.execute("UPDATE sessions SET status = ? WHERE id = ?", (Text(status), id)).map(drop)
        })
    }

    pub fn rename_session(&self, id: &str, title: &Clean) -> Result<()> {
        let rename = "UPDATE sessions SET title = ?1, name = ?1 WHERE id = ?2";
        self.write(|db| db.execute(rename, (Text(title), id)).map(drop))
    }

    pub fn set_shared(&self, id: &str, target: ShareTarget, is_shared: bool) -> Result<()> {
        self.write(|db| {
            let Json::<Vec<ShareTarget>>(mut targets) =
                db.query_row("SELECT shared_to FROM sessions WHERE id = ?", [id], |row| row.get(0))?;
            targets.retain(|other| *other != target);
            targets.extend(is_shared.then_some(target));
            db.execute("UPDATE sessions SET shared_to = ? WHERE id = ?", (Json(targets), id)).map(drop)
        })
    }

    /// Leaves a tombstone with the ids alone, which keeps a sync from bringing the session back.
    pub fn delete_session(&self, id: &str) -> Result<()> {
        let bury = "UPDATE sessions SET deleted_at = ?, status = 'idle', title = '', name = NULL, error = NULL, host_id = NULL WHERE id = ?";
        self.write(|db| {
            for table in ["events", "decisions", "grants", "turns", "traces"] {
                db.execute(&format!("DELETE FROM {table} WHERE session_id = ?"), [id])?;
            }
            db.execute(bury, (now(), id)).map(drop)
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
        let [input, output, reasoning, read, write] = token_counts(usage);
        self.write(|db| {
            db.prepare_cached(update)?
                .execute((input, output, reasoning, read, write, usage.cost_usd, id))
                .map(drop)
        })
    }

    pub fn end_turn(&self, turn: &TurnRecord) -> Result<()> {
        self.write(|db| end_turn(db, turn))
    }

    /// For a turn whose end could not be written.
    pub fn end_turn_later(&self, turn: TurnRecord) {
        let _ = self.write_in_the_end(move |db| end_turn(db, &turn));
    }
}

fn end_turn(db: &Connection, turn: &TurnRecord) -> rusqlite::Result<()> {
    let TurnResult { status, usage, ref error, ref files, ref session_id, .. } = turn.result;
    let (code, files) = (error.as_ref().map(|error| error.code), files.len());
    let Some(id) = session_id else { return Ok(()) };
    let update = "UPDATE sessions SET status = ?, error = ?, host_id = NULL, runtime_id = NULL, updated_at = ? WHERE id = ?";
    db.prepare_cached(update)?.execute((Text(status), Json(error), now(), id))?;
    turns::update(db, turn)?;
    timeline::append(db, id, &Moment::Ended { status, code, usage, files })
}
