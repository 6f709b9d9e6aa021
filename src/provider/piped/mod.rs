//! What the agents that speak JSON lines on stdio have in common. Each is a [`Piped`] with a translator.

mod driver;
mod ledger;
mod listing;
mod pipe;
mod project;
mod records;
mod survey;
mod transcript;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
pub use driver::{DEFAULT, Dialect, PLAN, Part, any_model, parts, profiles};
pub use ledger::Ledger;
pub use pipe::{Pipe, refusal};
pub use project::{Project, active_markdown};
pub use records::{Ends, Records, Subagent, native, time};
use semver::Version;
pub use survey::{Layout, document, folder};
pub use transcript::Reader;

use self::records::Stored;
pub use super::json::Loose;
use super::{
    Agent, Archive, Capability, Chat, Child, History, Launch, Package, Provider, Start, Survey, Transport,
    failure, install,
};
use crate::{
    config::{Environment, Variables},
    model::{Code, Error, Result, Transcript},
    text::Cleaner,
};

pub struct Piped {
    pub id: &'static str,
    pub name: &'static str,
    pub capabilities: &'static [Capability],
    /// The tested release, which is also the oldest that is supported.
    pub package: Option<Package>,
    /// The command that logs in.
    pub login: &'static str,
    /// What opens a session in its terminal interface, before the session's id.
    pub resume: &'static str,
    pub layout: Layout,
    pub protocol: &'static dyn Protocol,
    pub records: Option<&'static dyn Records>,
}

#[async_trait]
pub trait Protocol: Sync {
    fn launch(&self, start: Start) -> Result<Launch>;

    /// The opening exchange, which spends no tokens.
    async fn greet(&self, pipe: &mut Pipe, start: Start<'_>) -> Result<Box<dyn Dialect>>;
}

impl Piped {
    fn history(&'static self, env: &Variables, workspace: &Path) -> Stored {
        let roots = self.records.map(|records| records.roots(env, workspace)).unwrap_or_default();
        Stored { provider: self, roots }
    }
}

impl Provider for Piped {
    fn id(&self) -> &'static str {
        self.id
    }

    fn name(&self) -> &'static str {
        self.name
    }

    fn capabilities(&self) -> &'static [Capability] {
        self.capabilities
    }

    fn transport(&'static self) -> Transport {
        Transport::Child(self)
    }

    fn survey(&self, env: &Environment, workspace: &Path, _models: &[&str]) -> Result<Survey> {
        self.layout.survey(env, workspace)
    }

    fn packages(&self, _env: &Variables) -> Vec<Package> {
        Vec::from_iter(self.package)
    }

    fn version_on_disk(&self, binary: &Path) -> Option<Version> {
        match self.package {
            Some(package) => install::version_in_manifest(binary, &[package]),
            // A declared command may take no `--version`. The agent names its own when it starts.
            None => Some(Version::new(0, 0, 0)),
        }
    }

    fn require_supported(&self, version: &Version) -> Result<()> {
        let is_newer =
            |package: &Package| Version::parse(package.version).is_ok_and(|oldest| oldest > *version);
        let Some(Package { version: oldest, .. }) = self.package.filter(is_newer) else { return Ok(()) };
        Err(Error::new(
            Code::ProviderTooOld,
            format!("{} {version} is too old: the oldest supported version is {oldest}.", self.name),
            format!("Upgrade it, or run `agentproxy providers install {}`.", self.id),
        ))
    }

    fn chat(&self, _version: &Version, chat: Chat, _env: &mut Variables) -> Vec<String> {
        chat.session.into_iter().flat_map(|session| [self.resume.into(), session.into()]).collect()
    }

    fn stored_history(&'static self, env: &Variables, workspace: &Path) -> Option<Box<dyn History>> {
        Some(Box::new(self.history(env, workspace)))
    }

    fn redact(&self, archive: &mut Archive, cleaner: &Cleaner) -> bool {
        let clean = cleaner.json(archive);
        std::mem::replace(archive, clean) != *archive
    }

    fn transcript(&self, archive: &Archive, cleaner: &Cleaner) -> Transcript {
        transcript::read(self.records, archive, cleaner)
    }
}

#[async_trait]
impl Child for Piped {
    fn launch(&self, start: Start) -> Result<Launch> {
        self.protocol.launch(start)
    }

    async fn connect(&'static self, mut pipe: Pipe, start: Start<'_>) -> Result<Arc<dyn Agent>> {
        let dialect = self.protocol.greet(&mut pipe, start).await?;
        Ok(Arc::new(driver::Running::new(self, start, pipe, dialect)))
    }

    fn blame(&'static self, start: Start, last_words: &str) -> Option<Error> {
        let history = self.history(start.env, start.workspace);
        let is_lost = |id: &&str| history.locate(id).is_err_and(|error| error.code == Code::SessionNotFound);
        let blames_config =
            ["config.toml", "settings.json", "Invalid config"].iter().any(|it| last_words.contains(it));
        let broken = || {
            let message = last_words;
            blames_config.then(|| Error::new(Code::ConfigInvalid, message, "Correct that file."))
        };
        start.session().filter(is_lost).map(|id| failure::session_lost(self.name, id)).or_else(broken)
    }
}
