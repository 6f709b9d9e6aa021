//! Stored sessions. The two generations have nearly the same routes for them, so one file serves both.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    path::PathBuf,
    time::Duration,
};

use async_trait::async_trait;
use semver::Version;
use serde_json::{Value, json};

use super::{
    archive::{self, Generation},
    driver::Turn as _,
    http::{Server, segment},
    v1, v2,
    wire::{self, FileDiff, session_lost},
};
use crate::{
    config::program,
    model::{Code, Error, FileChange, Patch, Result},
    provider::{self, Archive, Listing, NativeSession, Program, SessionFiles, json::Loose, patch},
};

const READING: &str = "the reading of the session";
const CHANGING: &str = "the change to the session";
const SHARING_ENDED: Version = Version::new(1, 19, 1);
/// OpenCode answers with the URL first and uploads a second later, which a cold runtime must outlive.
const UPLOAD_TIME: Duration = Duration::from_secs(3);
const IMPORT_LIMIT: Duration = Duration::from_secs(600);

pub struct History {
    pub server: Server,
    pub version: Version,
    pub workspace: PathBuf,
}

impl History {
    fn generation(&self) -> Generation {
        Generation::of(&self.version)
    }

    fn path(&self, id: &str, rest: &str) -> String {
        let prefix = if self.generation() == Generation::First { "" } else { "/api" };
        format!("{prefix}/session/{}{rest}", segment(id))
    }

    async fn read(&self, id: &str, path: &str) -> Result<Value> {
        let body = self.server.get(READING, path).bulky().optional().await?;
        body.map(payload).ok_or_else(|| session_lost(id))
    }

    /// The sessions under `parent`, or all of them.
    async fn infos(&self, parent: Option<&str>) -> Result<Vec<Value>> {
        let get = |path: &str| self.server.get(READING, path).bulky();
        match (self.generation(), parent) {
            (Generation::First, Some(parent)) => get(&self.path(parent, "/children")).json().await,
            // One page, because its cursor is a time and skips the sessions that share it.
            (Generation::First, None) => {
                get("/experimental/session?archived=true&limit=10000000").json().await
            }
            (Generation::Second, _) => {
                let query = parent.map(|parent| format!("?parentID={}", segment(parent))).unwrap_or_default();
                v2::newest(&self.server, &format!("/api/session{query}"), 200, |_| false).await
            }
        }
    }

    async fn export_one(&self, id: &str) -> Result<Value> {
        if self.generation() == Generation::Second {
            let export = self.read(id, &format!("/api/experimental/session/{}/export", segment(id))).await?;
            return Some(export).filter(Value::is_object).ok_or_else(|| session_lost(id));
        }
        let mut session = json!({});
        session["info"] = self.read(id, &self.path(id, "")).await?;
        session["messages"] = self.read(id, &self.path(id, "/message")).await?;
        Ok(session)
    }

    async fn import_one(&self, mut session: Value, program: Option<Program<'_>>) -> Result<()> {
        if self.generation() == Generation::Second {
            session["location"] = json!({ "directory": self.workspace });
            return self
                .server
                .post("the import", "/api/experimental/session/import", &session)
                .bulky()
                .send()
                .await?
                .check();
        }
        let Program { binary, env } = program.ok_or_else(|| {
            let next =
                "Run this on the server's machine, in the managed mode. The server then sees the session.";
            Error::new(Code::Unsupported, "OpenCode 1 cannot import through an attached server.", next)
        })?;
        let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
        file.write_all(session.to_string().as_bytes())?;
        let mut command = tokio::process::Command::new(binary);
        command
            .arg("import")
            .arg(file.path())
            .current_dir(&self.workspace)
            .env_clear()
            .envs(env)
            .env("PWD", &self.workspace);
        let printed = program::output(command, std::process::Stdio::null(), IMPORT_LIMIT).await;
        printed.map(drop).map_err(|problem| {
            Error::new(Code::AgentFailed, format!("`opencode import` {problem}"), wire::SEE_LOG)
        })
    }

    async fn is_busy(&self, id: &str) -> Result<bool> {
        Ok(match self.generation() {
            Generation::First => v1::statuses(&self.server).await?.contains_key(id),
            Generation::Second => v2::active(&self.server).await?.contains_key(id),
        })
    }
}

/// OpenCode 2 wraps its replies in `data`.
fn payload(mut body: Value) -> Value {
    body.get_mut("data").map(Value::take).unwrap_or(body)
}

#[async_trait]
impl provider::History for History {
    async fn list(&self, _known: SessionFiles) -> Result<Listing> {
        let infos = self.infos(None).await?;
        let parents: HashMap<_, _> =
            infos.iter().filter_map(|info| info["id"].as_str().zip(info["parentID"].as_str())).collect();
        let mut roots: HashMap<_, _> = infos
            .iter()
            .filter(|info| info["parentID"].is_null())
            .map(archive::describe)
            .map(|it| (it.id.clone(), it))
            .collect();
        for child in infos.iter().filter(|info| !info["parentID"].is_null()) {
            let line = std::iter::successors(child["id"].as_str(), |id| parents.get(id).copied());
            if let Some(root) = line.take(infos.len()).last().and_then(|id| roots.get_mut(id)) {
                root.usage += archive::describe(child).usage;
            }
        }
        Ok(Listing { sessions: roots.into_values().collect(), ..Listing::default() })
    }

    async fn find(&self, id: &str) -> Result<NativeSession> {
        Ok(archive::describe(&self.read(id, &self.path(id, "")).await?))
    }

    async fn abort(&self, id: &str) -> Result<bool> {
        for tries in 0..50 {
            if !self.is_busy(id).await? {
                return Ok(tries > 0);
            }
            let interrupt = if self.generation() == Generation::First {
                v1::Turn::interrupt
            } else {
                v2::Turn::interrupt
            };
            interrupt(&self.server, id).done().await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(wire::session_busy(id))
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.server.delete(CHANGING, &self.path(id, "")).done().await
    }

    async fn rename(&self, id: &str, title: &str) -> Result<()> {
        self.find(id).await?;
        self.server.patch(CHANGING, &self.path(id, ""), &json!({ "title": title })).send().await?.check()
    }

    async fn fork(&self, id: &str) -> Result<NativeSession> {
        let forked =
            self.server.post("the fork", &self.path(id, "/fork"), &json!({})).bulky().optional().await?;
        // Read again, because OpenCode 1 replies before it has added up the copied turns.
        self.find(&archive::describe(&payload(forked.ok_or_else(|| session_lost(id))?)).id).await
    }

    async fn patches(&self, archive: &Archive) -> Result<Vec<Patch<String>>> {
        let (id, messages) =
            (archive["info"]["id"].as_str().unwrap_or_default(), archive["messages"].items());
        let mut diffs = Vec::new();
        if self.generation() == Generation::First {
            diffs.extend(messages.iter().map(|message| message["info"]["summary"]["diffs"].clone()));
        } else {
            let changed_files =
                |turn: &&[Value]| turn.iter().any(|step| !step["snapshot"]["files"].items().is_empty());
            for turn in messages.split(|message| message["type"] == "idle").filter(changed_files) {
                let prompt = turn
                    .iter()
                    .find(|message| message["type"] == "user")
                    .and_then(|message| message["id"].as_str());
                let call =
                    self.server.get("the diff", &self.path(id, "/diff?context=3")).query("from", prompt);
                diffs.push(payload(call.bulky().json().await?));
            }
        }
        let diffs = diffs
            .into_iter()
            .flat_map(|files| serde_json::from_value::<Vec<FileDiff>>(files).unwrap_or_default());
        let patch = |FileDiff { file, status, additions, deletions, patch }| Patch {
            patch: patch::unified(&file, status, &patch),
            file: FileChange { path: file, change: status, additions, deletions },
        };
        Ok(diffs.map(patch).collect())
    }

    async fn export(&self, id: &str) -> Result<Archive> {
        let mut archive = self.export_one(id).await?;
        let (mut subagents, mut pending, mut seen) = (Vec::new(), vec![id.to_owned()], HashSet::new());
        while let Some(parent) = pending.pop() {
            for child in self.infos(Some(&parent)).await?.iter().filter_map(|info| info["id"].as_str()) {
                if seen.insert(child.to_owned()) {
                    subagents.push(self.export_one(child).await?);
                    pending.push(child.into());
                }
            }
        }
        archive[archive::SUBAGENTS] = subagents.into();
        Ok(archive)
    }

    async fn import(&self, archive: Archive, program: Option<Program<'_>>) -> Result<()> {
        let sessions = archive::for_import(archive, &self.version)?;
        let ids: Vec<_> = sessions.iter().map(|session| archive::describe(&session["info"]).id).collect();
        // OpenCode 1 would move a session that it has, even a subagent's.
        let known = self.infos(None).await?;
        let known: HashSet<_> = known.iter().map(|info| info["id"].text()).collect();
        if ids.iter().any(|id| known.contains(id.as_str())) {
            let message = "OpenCode already has a part of this export, as a subagent's session or under another session.";
            return Err(Error::new(
                Code::Usage,
                message,
                "Import the export of the session that it belongs to.",
            ));
        }
        for session in sessions {
            if let Err(error) = self.import_one(session, program).await {
                // Deleting the root takes its subagents with it.
                let _ = self.delete(&ids[0]).await;
                return Err(match error.code {
                    Code::AgentFailed => {
                        Error::new(Code::Usage, error.message, "The file may be damaged: export it again.")
                    }
                    _ => error,
                });
            }
        }
        Ok(())
    }

    async fn can_share(&self) -> Result<bool> {
        Ok(self.version < SHARING_ENDED
            && self.server.get(READING, "/config").json::<Value>().await?["share"] != "disabled")
    }

    async fn share(&self, id: &str) -> Result<String> {
        let shared: Value =
            self.server.post("the sharing", &self.path(id, "/share"), &json!({})).json().await?;
        tokio::time::sleep(UPLOAD_TIME).await;
        let url = shared["share"]["url"].as_str().map(String::from);
        url.ok_or_else(|| Error::new(Code::AgentFailed, "OpenCode gave no URL for the share.", wire::SEE_LOG))
    }

    async fn unshare(&self, id: &str) -> Result<()> {
        // Later versions answer 200 and contact nobody.
        if self.version >= SHARING_ENDED {
            let message = format!(
                "OpenCode {} can no longer reach its sharing service, so the share is still there.",
                self.version
            );
            return Err(Error::new(
                Code::Unsupported,
                message,
                "Run this with the OpenCode version that shared it.",
            ));
        }
        self.server.delete("the unsharing", &self.path(id, "/share")).done().await
    }
}
