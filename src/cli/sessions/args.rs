use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};

use crate::{
    cli::{
        args::{SessionRef, session_name},
        turn::args::TurnArgs,
    },
    config::keys::{parse_age, parse_duration},
    model::{ShareTarget, Status},
    service::sessions::Format,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Sessions {
    /// List this workspace's sessions, newest first
    #[command(
        after_help = "Examples:\n  agentproxy sessions list\n  agentproxy sessions list --all --status failed --since 2d --json"
    )]
    List(ListArgs),
    /// Show a session's details, usage and timeline
    #[command(
        after_help = "Examples:\n  agentproxy sessions show last\n  agentproxy sessions show apx_3f9c --transcript"
    )]
    Show {
        #[command(flatten)]
        session: SessionRef,
        /// Also read the conversation from the agent
        #[arg(long)]
        transcript: bool,
    },
    /// Send another prompt, with the same workspace, agent and model
    #[command(after_help = "Example:\n  agentproxy sessions resume last --prompt \"Now update the docs\"")]
    Resume {
        #[command(flatten)]
        session: SessionRef,
        /// The same as --prompt
        #[arg(value_name = "PROMPT", conflicts_with = "prompt")]
        words: Option<String>,
        /// The prompt. Without it stdin is the prompt; with it, stdin is appended
        #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
        prompt: Option<String>,
        #[command(flatten)]
        turn: Box<TurnArgs>,
    },
    /// Replay a session's turn, follow it and answer its requests. Leaving does not stop it
    #[command(after_help = "Example:\n  agentproxy sessions watch last")]
    Watch {
        #[command(flatten)]
        session: SessionRef,
        /// Print one JSON event a line, ending with the result
        #[arg(long)]
        stream: bool,
    },
    /// Give the result and exit code of a session's latest turn, once it has ended
    #[command(
        after_help = "Example:\n  id=$(agentproxy run --detach \"Fix the tests\") && agentproxy sessions wait \"$id\""
    )]
    Wait {
        #[command(flatten)]
        session: SessionRef,
        /// Give up after this long, with exit 12. The turn goes on
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        timeout: Option<Duration>,
    },
    /// Stop a session's running turn, from any terminal
    #[command(after_help = "Example:\n  agentproxy sessions abort last")]
    Abort(SessionRef),
    /// Delete a session from the agent, after aborting and unsharing it
    #[command(after_help = "Example:\n  agentproxy sessions delete apx_3f9c --yes")]
    Delete {
        #[command(flatten)]
        session: SessionRef,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        /// Drop it from the index even if its agent or a share cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Give a session a new title, which also becomes its name
    #[command(after_help = "Example:\n  agentproxy sessions rename last parser-fix")]
    Rename {
        #[command(flatten)]
        session: SessionRef,
        /// One line of up to 100 characters
        #[arg(value_parser = session_name)]
        title: String,
    },
    /// Copy a session's conversation into a new session
    #[command(after_help = "Example:\n  agentproxy sessions fork last --name second-try")]
    Fork {
        #[command(flatten)]
        session: SessionRef,
        /// A name to find the copy by
        #[arg(long, value_parser = session_name)]
        name: Option<String>,
    },
    /// Show what a session changed, turn by turn
    #[command(after_help = "Example:\n  agentproxy sessions diff last")]
    Diff(SessionRef),
    /// Index the sessions made outside agentproxy, and mark those that the agent has lost
    #[command(after_help = "Example:\n  agentproxy sessions sync && agentproxy sessions list --all")]
    Sync,
    /// Write a session out, with its secrets masked
    #[command(
        after_help = "Examples:\n  agentproxy sessions export last --output session.json\n  agentproxy sessions export last --format markdown"
    )]
    Export(ExportArgs),
    /// Add a session from our JSON export, or the agent's own, to this workspace
    #[command(
        after_help = "Example:\n  agentproxy sessions import session.json && agentproxy sessions resume last -p \"Go on\""
    )]
    Import {
        /// The file, or - for stdin
        file: PathBuf,
        /// A name to find the session by
        #[arg(long, value_parser = session_name)]
        name: Option<String>,
    },
    /// Publish a session and print its URL
    #[command(
        after_help = "Examples:\n  agentproxy sessions share last\n  agentproxy sessions share last --to gist"
    )]
    Share {
        #[command(flatten)]
        session: SessionRef,
        /// Where to [default: provider if it has a service, else file]
        #[arg(long)]
        to: Option<ShareTarget>,
    },
    /// Undo every share of a session
    #[command(after_help = "Example:\n  agentproxy sessions unshare last")]
    Unshare {
        #[command(flatten)]
        session: SessionRef,
        /// Forget a share that cannot be undone from here
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct ListArgs {
    /// Include every workspace
    #[arg(long)]
    pub all: bool,
    /// Only with these statuses, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub status: Vec<Status>,
    /// Only those used within this time, such as 2d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    pub since: Option<Duration>,
    /// Only those not used within this time
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    pub older_than: Option<Duration>,
    /// Only with this text in the title or name
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// The most to list, 0 for all [default: 30 on a terminal, else 250]
    #[arg(long, short = 'n', value_name = "COUNT")]
    pub limit: Option<u32>,
}

#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub session: SessionRef,
    /// Only JSON can be imported [default: by the output's extension, else json]
    #[arg(long)]
    pub format: Option<Format>,
    /// A new file to write instead of stdout
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Mask secrets, which is the default
    #[arg(long, conflicts_with = "raw")]
    pub sanitize: bool,
    /// Leave secrets in; needs --yes
    #[arg(long)]
    pub raw: bool,
    /// Confirm --raw
    #[arg(long, short)]
    pub yes: bool,
}
