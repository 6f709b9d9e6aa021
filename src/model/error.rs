//! Every way to fail, with its exit code and the status it leaves a session in.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::text::{Clean, Cleaner};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    Io,
    HostFailed,
    AgentFailed,
    SessionNotFound,
    SessionBusy,
    SessionElsewhere,
    RuntimeNotFound,
    ShareFailed,
    GitFailed,
    ApprovalNotFound,
    TurnNotFound,
    Usage,
    InputTooLarge,
    StdinLate,
    AgentUnknown,
    SecretFound,
    ConfigInvalid,
    ConfigUntrusted,
    ProviderUnknown,
    ProviderMissing,
    ProviderDisabled,
    ProviderTooOld,
    InstallFailed,
    RemoteMissing,
    RuntimeStartFailed,
    Unsupported,
    PriceUnknown,
    Aborted,
    RequestDenied,
    RuntimeUnreachable,
    RuntimeAuth,
    RuntimeLost,
    RemoteUnreachable,
    LinkLost,
    Storage,
    ModelAuth,
    ModelRateLimit,
    ModelUnavailable,
    ModelUnknown,
    ModelSilent,
    ModelEmpty,
    ModelFailed,
    Timeout,
    CostLimit,
    StepLimit,
    OutputLimit,
    EventTooLarge,
    SchemaMismatch,
    Sigint,
    Sigterm,
    ClientGone,
}

impl Code {
    pub fn exit(self) -> u8 {
        use Code::*;
        match self {
            Io | HostFailed | AgentFailed | SessionNotFound | SessionBusy | SessionElsewhere
            | RuntimeNotFound | ShareFailed | GitFailed | ApprovalNotFound | TurnNotFound => 1,
            Usage | InputTooLarge | StdinLate | AgentUnknown | SecretFound => 2,
            ConfigInvalid | ConfigUntrusted => 3,
            ProviderUnknown | ProviderMissing | ProviderDisabled | ProviderTooOld | InstallFailed
            | RemoteMissing => 4,
            RuntimeStartFailed => 5,
            Unsupported | PriceUnknown => 6,
            Aborted => 7,
            RequestDenied => 8,
            RuntimeUnreachable | RuntimeAuth | RuntimeLost | RemoteUnreachable | LinkLost => 9,
            Storage => 10,
            ModelAuth | ModelRateLimit | ModelUnavailable | ModelUnknown | ModelSilent | ModelEmpty
            | ModelFailed => 11,
            Timeout | CostLimit | StepLimit | OutputLimit | EventTooLarge => 12,
            SchemaMismatch => 13,
            Sigint => 130,
            ClientGone => 141,
            Sigterm => 143,
        }
    }

    pub fn is_model_failure(self) -> bool {
        self.exit() == Code::ModelFailed.exit()
    }

    pub fn status(self) -> Status {
        match self {
            Code::Aborted | Code::Sigint | Code::Sigterm | Code::ClientGone => Status::Aborted,
            Code::RuntimeLost => Status::Interrupted,
            _ => Status::Failed,
        }
    }
}

/// An error as it is raised. It may quote an agent, so it reaches users only as a [`Failure`].
#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub next: String,
}

impl Error {
    pub fn new(code: Code, message: impl fmt::Display, next: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), next: next.to_string() }
    }

    pub fn host_lost() -> Self {
        let next = "Resume the session, or run the command again.";
        Self::new(Code::RuntimeLost, "The agentproxy host ended unexpectedly.", next)
    }

    pub fn clean(&self, cleaner: &Cleaner) -> Failure {
        let (message, next) = (cleaner.line(&self.message, 2000), cleaner.line(&self.next, 2000));
        Failure { code: self.code, message, next }
    }

    /// The advice for a name that is none of `valid`, nearest first.
    pub fn choices<'a>(given: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
        const SHOWN: usize = 12;
        let mut valid: Vec<_> = valid.into_iter().collect();
        valid.sort_by_cached_key(|name| strsim::damerau_levenshtein(given, name));
        let more = valid.len().saturating_sub(SHOWN);
        valid.truncate(SHOWN);
        let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
        format!("Use one of: {}{rest}.", valid.join(", "))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(Code::Io, error, "Check the path, its permissions and the free disk space.")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub code: Code,
    pub message: Clean,
    pub next: Clean,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.code, failure.message, failure.next)
    }
}
