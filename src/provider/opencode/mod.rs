//! OpenCode 1 (`opencode-ai`) and 2 (`@opencode/cli`): one command name, two APIs.
//!
//! `v1` and `v2` hold the wire formats. `driver` and `ledger` follow a turn for both.

mod agent;
mod archive;
mod changes;
mod driver;
mod history;
mod http;
mod ledger;
mod requests;
mod rules;
mod session;
mod setup;
mod sse;
mod tools;
mod transcript;
mod v1;
mod v2;
mod wire;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use semver::Version;
use serde::Deserialize;

use self::{http::Server, setup::Folders};
use super::{
    Agent, Archive, Capability, Chat, Endpoint, Launch, Listen, NativeSession, Package, Provider, Survey,
    Transport, install,
};
use crate::{
    config::{Environment, Variables},
    model::{Code, Error, Result, Transcript},
    text::Cleaner,
};

const OLDEST: Version = Version::new(1, 18, 33);
const FIRST: Package = Package { name: "opencode-ai", version: "1.19.5", command: "opencode" };
const SECOND: Package = Package { name: "@opencode/cli", version: "2.2.5", command: "opencode" };
/// OpenCode 1 never answers what it accepted while starting, so a second try follows the first.
const PROBE_LIMITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

const PASSWORD_VARIABLES: [&str; 2] = ["OPENCODE_SERVER_PASSWORD", "OPENCODE_PASSWORD"];

pub struct OpenCode;

impl Provider for OpenCode {
    fn id(&self) -> &'static str {
        "opencode"
    }

    fn name(&self) -> &'static str {
        "OpenCode"
    }

    fn capabilities(&self) -> &'static [Capability] {
        use Capability::*;
        &[
            Run,
            Resume,
            Chat,
            Attachments,
            Agents,
            Cost,
            Guard,
            Reasons,
            Questions,
            History,
            Delete,
            Diff,
            Fork,
            Import,
            Warm,
            Attach,
        ]
    }

    fn transport(&'static self) -> Transport {
        Transport::Server(self)
    }

    fn survey(&self, env: &Environment, workspace: &Path, models: &[&str]) -> Result<Survey> {
        setup::survey(env, workspace, models)
    }

    /// Version 2 can take over version 1's data but not the reverse, so 1 is safe until 2 has run.
    fn packages(&self, env: &Variables) -> Vec<Package> {
        match Folders::new(env).database_has_table("session_v2") {
            true => vec![SECOND, FIRST],
            false => vec![FIRST, SECOND],
        }
    }

    fn version_on_disk(&self, binary: &Path) -> Option<Version> {
        install::version_in_manifest(binary, &[FIRST, SECOND])
    }

    fn require_supported(&self, version: &Version) -> Result<()> {
        if *version >= OLDEST {
            return Ok(());
        }
        Err(Error::new(
            Code::ProviderTooOld,
            format!("OpenCode {version} is too old: the oldest supported version is {OLDEST}."),
            format!(
                "Upgrade it with `opencode upgrade` or `npm install -g {}@{}`, or run `agentproxy providers install opencode`.",
                FIRST.name, FIRST.version
            ),
        ))
    }

    fn require_readable_data(&self, version: &Version, env: &Variables) -> Result<()> {
        let folders = Folders::new(env);
        if version.major >= 2
            || !folders.database_has_table("session_v2")
            || folders.database_has_table("session")
        {
            return Ok(());
        }
        Err(Error::new(
            Code::RuntimeStartFailed,
            format!(
                "OpenCode {version} cannot open {}, which OpenCode 2 created.",
                folders.database.display()
            ),
            format!(
                "Use OpenCode 2 (`npm install -g {}`), or give this one its own XDG_DATA_HOME.",
                SECOND.name
            ),
        ))
    }

    fn download_dir(&self, env: &Environment) -> Option<PathBuf> {
        Some(Folders::new(&env.vars).cache.join("bin"))
    }

    fn chat(
        &self,
        version: &Version,
        Chat { workspace, session, server }: Chat,
        env: &mut Variables,
    ) -> Vec<String> {
        let workspace = workspace.to_string_lossy();
        let mut args = match (version.major, server) {
            (1, None) => vec![],
            (1, Some(url)) => vec!["attach", url, "--dir", &workspace],
            // Its shared service would outlive the chat, keep another caller's environment and resume running turns.
            (_, None) => vec!["--standalone"],
            (_, Some(url)) => vec!["--server", url],
        };
        args.extend(session.into_iter().flat_map(|session| ["--session", session]));
        // Each generation's client reads only one of the two names.
        if let Some(password) = PASSWORD_VARIABLES.iter().find_map(|name| env.get(*name)).cloned() {
            env.extend(PASSWORD_VARIABLES.map(|name| (name.into(), password.clone())));
        }
        args.into_iter().map(String::from).collect()
    }

    fn describe(&self, archive: &Archive) -> Option<NativeSession> {
        archive::root(archive)
    }

    fn redact(&self, archive: &mut Archive, cleaner: &Cleaner) -> bool {
        archive::redact(archive, cleaner)
    }

    fn transcript(&self, archive: &Archive, cleaner: &Cleaner) -> Transcript {
        transcript::read(archive, cleaner)
    }
}

#[async_trait]
impl super::Server for OpenCode {
    fn launch(&self, version: &Version, env: &Variables, listen: Listen) -> Result<Launch> {
        let port = listen.port.to_string();
        let mut args = ["serve", "--hostname", listen.hostname, "--port", &port].map(String::from).to_vec();
        let mut env = env.clone();
        env.retain(|name, _| name != "OPENCODE_PASSWORD" && name != "OPENCODE_SERVER_USERNAME");
        env.insert("OPENCODE_SERVER_PASSWORD".into(), listen.password.into());
        // With its watcher, a warm server runs a plugin as soon as a checkout adds it, before any trust.
        env.extend(
            ["OPENCODE_FILEWATCHER_DISABLE", "OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER"]
                .map(|name| (name.into(), "1".into())),
        );
        args.extend((version.major >= 2).then(|| "--stdio".into()));
        env.extend(
            listen.small_catalog.map(|file| ("OPENCODE_MODELS_PATH".into(), file.display().to_string())),
        );
        if let Some(places) = listen.interception {
            setup::interception::install(&mut env, archive::Generation::of(version), places, listen.folder)?;
        }
        Ok(Launch { args, creates: Some(Folders::new(&env).database), env, program: None })
    }

    /// Not on 2, where the model can pick any other model for a subagent.
    fn small_catalog(
        &self,
        version: &Version,
        env: &Variables,
        needs: &super::CatalogNeeds,
    ) -> Option<String> {
        (version.major < 2).then(|| setup::catalog::narrowed(needs, env))?
    }

    fn ready_url(&self, line: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Ready {
            url: String,
        }
        let first = line.strip_prefix("opencode server listening on ").map(|url| url.trim().into());
        first.or_else(|| serde_json::from_str(line).ok().map(|Ready { url }| url))
    }

    fn blames_config(&self, output: &str) -> bool {
        output.contains("Configuration is invalid") || output.contains("Config file at")
    }

    async fn connect(&self, endpoint: Endpoint<'_>, expected: Option<&Version>) -> Result<Arc<dyn Agent>> {
        let server = Server::new(endpoint)?;
        let mut paths = [v1::HEALTH_PATH, v2::HEALTH_PATH];
        if expected.is_some_and(|version| version.major >= 2) {
            paths.reverse();
        }
        for limit in PROBE_LIMITS {
            let Ok(version) = tokio::time::timeout(limit, probe(&server, paths)).await else { continue };
            let version = version?;
            self.require_supported(&version)?;
            return Ok(Arc::new(agent::Agent::new(server, version)));
        }
        Err(server.unreachable(PROBE_PHASE, "it accepted the connection but never answered"))
    }
}

const PROBE_PHASE: &str = "the health check";

/// Each generation answers the other's path with 200 and a web page, so only the body tells.
async fn probe(server: &Server, paths: [&str; 2]) -> Result<Version> {
    #[derive(Deserialize)]
    struct Health {
        version: String,
    }
    for path in paths {
        let reply = server.get(PROBE_PHASE, path).send().await?;
        let health = serde_json::from_slice::<Health>(&reply.body).ok();
        if let Some(version) = health.and_then(|health| Version::parse(&health.version).ok()) {
            return Ok(version);
        }
    }
    Err(server.unreachable(PROBE_PHASE, "it answered, but not as OpenCode does"))
}
