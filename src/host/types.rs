//! The parameters and results of the protocol's methods. Their comments go into its JSON Schema.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Approval, Code, Entry, Error, Event, Reply, Session, Status},
    runtime::Target,
    service::{Task, providers::Description, turns::Cursor},
};

/// Parameters refuse a field that they do not know, so that a misspelt limit is never ignored.
macro_rules! params {
    ($($item:item)*) => {
        $(#[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item)*
    };
}

macro_rules! results {
    ($($item:item)*) => {
        $(#[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item)*
    };
}

params! {
    pub struct Hello {
        /// The version that the client speaks. One that the host does not speak is an error.
        pub protocol_version: Option<u32>,
    }

    pub struct Chunk {
        pub text: String,
        /// With this piece the request is whole, and is carried out.
        #[serde(default)]
        pub last: bool,
    }

    pub struct ListProviders {}

    #[derive(Default)]
    pub struct ListSessions {
        /// Without it, all workspaces.
        pub workspace: Option<PathBuf>,
        pub provider: Option<String>,
        #[serde(default)]
        pub status: Vec<Status>,
        /// Part of the title, the name, the provider or the workspace, in either case.
        pub search: Option<String>,
        /// 50 by default, and at most 1000.
        pub limit: Option<u32>,
        pub cursor: Option<String>,
    }

    pub struct AwaitChange {
        /// From the last reply on this connection. Without it the reply comes at once.
        pub version: Option<u64>,
    }

    pub struct GetSession {
        pub session_id: String,
    }

    pub struct GetHistory {
        pub session_id: String,
        /// 50 by default, and at most 1000.
        pub limit: Option<u32>,
        pub cursor: Option<String>,
    }

    /// Names a turn by its id, or a session's running turn.
    pub struct Cancel {
        pub turn_id: Option<String>,
        pub session_id: Option<String>,
        #[serde(default)]
        pub reason: StopReason,
    }

    /// Names a turn by its id, or a session's running or latest turn.
    #[derive(Default)]
    pub struct Subscribe {
        pub turn_id: Option<String>,
        pub session_id: Option<String>,
        /// Without it the turn is replayed from its start. One that cannot be followed on from gives a `reset`.
        pub after: Option<Cursor>,
        /// Leave out the answer of a turn that ended long ago, rather than read it from the agent.
        #[serde(default)]
        pub brief: bool,
    }

    pub struct Unsubscribe {
        pub turn_id: String,
    }

    pub struct ListApprovals {}

    pub struct ReplyTo {
        pub id: String,
        pub reply: Reply,
    }

    pub struct StopRuntime {
        pub id: Option<String>,
    }

    pub struct Retire {}
}

results! {
    pub struct About {
        pub version: String,
        pub protocol_version: u32,
        /// The methods that it has.
        pub capabilities: Vec<String>,
        pub max_line_bytes: usize,
        pub pid: u32,
    }

    pub struct Done {}

    pub struct Sessions {
        pub sessions: Vec<Session>,
        /// For the next page; null on the last.
        pub next_cursor: Option<String>,
    }

    pub struct Changed {
        pub version: u64,
    }

    pub struct OneSession {
        pub session: Session,
    }

    pub struct History {
        /// Oldest first.
        pub entries: Vec<Entry>,
        /// For the page before this one; null on the first.
        pub next_cursor: Option<String>,
    }

    pub struct TurnRef {
        pub turn_id: String,
        /// Null if a turn that is still starting has no session yet.
        pub session_id: Option<String>,
    }

    pub struct Cancelled {
        /// False if no such turn was running.
        pub cancelled: bool,
    }

    pub struct Approvals {
        pub approvals: Vec<Approval>,
    }

    pub struct TurnEvent {
        pub turn_id: String,
        /// Numbers can be compared only within one epoch.
        pub epoch: String,
        /// From 1, without gaps. A `reset` has the number of the last event that it stands for.
        pub seq: u64,
        pub event: Event,
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Providers {
    pub providers: Vec<Description>,
}

#[derive(Serialize, Deserialize)]
pub struct AgentTask {
    pub target: Target,
    pub task: Task,
}

/// Decides the turn's exit code.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    #[default]
    Abort,
    Sigint,
    Sigterm,
    LateStdin,
    ClientGone,
}

impl From<StopReason> for Error {
    fn from(reason: StopReason) -> Self {
        const NEXT: &str = "Resume the session, if there is one, or run the command again.";
        match reason {
            StopReason::Abort => Error::new(
                Code::Aborted,
                "The turn was aborted from another command.",
                "Resume the session to go on.",
            ),
            StopReason::Sigint => Error::new(Code::Sigint, "Stopped by SIGINT.", NEXT),
            StopReason::Sigterm => Error::new(Code::Sigterm, "Stopped by SIGTERM.", NEXT),
            StopReason::ClientGone => {
                Error::new(Code::ClientGone, "The command that ran the turn has ended.", NEXT)
            }
            StopReason::LateStdin => Error::new(
                Code::StdinLate,
                "Input arrived on stdin after the prompt had gone to the model without it.",
                "Pass --stdin to wait for it, or --no-stdin to ignore it.",
            ),
        }
    }
}
