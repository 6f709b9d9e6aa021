//! The command line. Parsing does no I/O.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, Parser, Subcommand};

use super::{
    approvals::ApprovalsCommand, policy::PolicyCommand, remote::RemoteCommand, sessions::args::Sessions,
    turn::args::TurnArgs,
};
use crate::{host, provider::hook, runtime::supervisor};

/// Run coding agents unattended: true exit codes, no hangs, no leaked secrets
#[derive(Parser)]
#[command(
    name = "agentproxy",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  agentproxy run --install \"Explain this repository\"
  git diff | agentproxy run --json \"Review this change\"
  agentproxy sessions resume last --prompt \"Now fix it\""
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The agent: opencode, claude, codex, gemini, pi or one in `acpAgents` [default: opencode]
    #[arg(long, global = true, value_name = "ID")]
    pub provider: Option<String>,
    /// The folder to work in [default: the current one]
    #[arg(long, global = true, value_name = "PATH")]
    pub workspace: Option<PathBuf>,
    /// A config file that outranks the global and the project's
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Do it on another machine, over SSH, with that machine's config and workspace
    #[arg(long, global = true, value_name = "USER@MACHINE")]
    pub host: Option<String>,
    /// Trust the workspace's config for this command only
    #[arg(long, global = true)]
    pub trust: bool,
    /// Print one JSON object, also for an error
    #[arg(long, global = true)]
    pub json: bool,
    /// Show more, such as the model's reasoning
    #[arg(long, global = true)]
    pub verbose: bool,
    /// Print redacted diagnostics on stderr
    #[arg(long, global = true)]
    pub debug: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Send a prompt to the agent in a new session
    #[command(after_help = "\
Examples:
  agentproxy run \"Add a test for the parser\"
  agentproxy run --agent plan --timeout 10m \"How would you split this module?\"
  agentproxy run --worktree --patch fix.patch --max-cost 2 \"Fix the failing test\"
  cargo test 2>&1 | agentproxy run --stdin \"Why does this fail?\"")]
    Run {
        /// The prompt. Without it stdin is the prompt; with it, stdin is appended
        prompt: Option<String>,
        #[command(flatten)]
        turn: Box<TurnArgs>,
    },
    /// Open the agent's own terminal interface
    #[command(after_help = "Examples:\n  agentproxy chat\n  agentproxy chat --session last")]
    Chat {
        /// Open this session, in its workspace
        #[arg(long, short, value_name = "SESSION")]
        session: Option<String>,
        #[command(flatten)]
        launch: LaunchArgs,
    },
    /// Find, resume, export and share sessions
    #[command(subcommand, after_help = "Example:\n  agentproxy sessions list")]
    Sessions(Sessions),
    /// Answer the requests of running turns
    #[command(subcommand, after_help = "Example:\n  agentproxy approvals list")]
    Approvals(ApprovalsCommand),
    /// Check whether a run would work here, and say what to do if not
    #[command(after_help = "Examples:\n  agentproxy doctor\n  agentproxy doctor --managed-smoke --json")]
    Doctor(DoctorArgs),
    /// List, inspect and install agents
    #[command(subcommand, after_help = "Example:\n  agentproxy providers inspect opencode")]
    Providers(Providers),
    /// Pass a command through to an agent
    #[command(subcommand, after_help = "Example:\n  agentproxy provider exec opencode -- models")]
    Provider(ProviderCommand),
    /// Manage the agents' servers that are kept warm
    #[command(subcommand, after_help = "Example:\n  agentproxy runtime list")]
    Runtime(Runtime),
    /// See what the command guard does, and has done
    #[command(subcommand, after_help = "Example:\n  agentproxy policy check -- git push --force")]
    Policy(PolicyCommand),
    /// Read and change settings
    #[command(subcommand, after_help = "Example:\n  agentproxy config get")]
    Config(ConfigCommand),
    /// Trust this workspace's config until it changes
    #[command(after_help = "Examples:\n  agentproxy trust\n  agentproxy trust --revoke")]
    Trust {
        /// Forget that it was trusted
        #[arg(long)]
        revoke: bool,
    },
    /// Speak the host's JSON-RPC protocol on stdin and stdout
    #[command(
        after_help = "Example:\n  echo '{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"system.hello\"}' | agentproxy connect"
    )]
    Connect {
        /// Print the protocol's JSON Schema instead
        #[arg(long)]
        schema: bool,
        /// Exit as soon as stdin closes, without waiting for replies and events
        #[arg(long)]
        until_eof: bool,
    },
    /// Watch and steer every session on one screen
    #[command(after_help = "Examples:\n  agentproxy tui\n  agentproxy --host me@build tui")]
    Tui,
    /// Prepare another machine for --host
    #[command(subcommand, after_help = "Example:\n  agentproxy remote install me@build")]
    Remote(RemoteCommand),
    /// Print a completion script for your shell
    #[command(after_help = "Example:\n  source <(agentproxy completions bash)")]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

/// How agentproxy starts its own processes. Kept apart, and so out of help and completions.
#[derive(Parser)]
pub enum Internal {
    #[command(name = host::server::COMMAND)]
    Host {
        index: PathBuf,
        id: String,
        log_level: String,
        #[arg(long)]
        private: bool,
    },
    #[command(name = supervisor::COMMAND)]
    Supervise { umask: u32, program: OsString, args: Vec<OsString> },
    #[command(name = hook::COMMAND)]
    Hook { socket: PathBuf },
}

#[derive(Args, Default)]
pub struct LaunchArgs {
    /// Give the agent a variable: yours, or one with this value (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// Install the tested release of the agent if it is missing or too old
    #[arg(long)]
    pub install: bool,
}

#[derive(Args)]
pub struct SessionRef {
    /// An apx_ id or its start, a name, the agent's own id, or `last`
    #[arg(value_name = "SESSION")]
    pub reference: String,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Start and stop a real runtime, for the checks that need one
    #[arg(long)]
    pub managed_smoke: bool,
    /// Clear stale rows and end leftover runtimes
    #[arg(long)]
    pub fix: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ConfigCommand {
    /// Print the resolved config, a section or one value; --verbose names each value's layer
    #[command(
        after_help = "Examples:\n  agentproxy config get --verbose\n  agentproxy config get runtime.keepAlive"
    )]
    Get {
        /// A key or a section, with dots
        key: Option<String>,
    },
    /// Set a key in the global file, or in the one given with --project or --config
    #[command(
        after_help = "Examples:\n  agentproxy config set turn.timeout 30m\n  agentproxy config set env.pass '[\"MY_*\"]' --project"
    )]
    Set {
        /// The key, with dots
        key: String,
        /// The value; a list is written as JSON
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Change this workspace's .agentproxy/config.json
        #[arg(long)]
        project: bool,
    },
    /// Remove a key from the global file, or from the one given with --project or --config
    #[command(after_help = "Example:\n  agentproxy config unset turn.timeout")]
    Unset {
        /// The key, with dots
        key: String,
        /// Change this workspace's .agentproxy/config.json
        #[arg(long)]
        project: bool,
    },
    /// Print the JSON Schema of a config file
    #[command(after_help = "Example:\n  agentproxy config schema > agentproxy.schema.json")]
    Schema,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ProviderCommand {
    /// Run the agent's own command in the workspace, with the allowlisted environment
    #[command(after_help = "Example:\n  agentproxy provider exec opencode -- auth login")]
    Exec {
        /// The provider, such as opencode
        id: String,
        #[command(flatten)]
        launch: LaunchArgs,
        /// The agent's own arguments
        #[arg(last = true)]
        args: Vec<OsString>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Providers {
    /// List the providers with their version and last health. It starts none
    #[command(after_help = "Example:\n  agentproxy providers list")]
    List,
    /// Ask a provider's runtime for its version, capabilities, agents and models
    #[command(after_help = "Example:\n  agentproxy providers inspect opencode --json")]
    Inspect {
        /// The provider, such as opencode
        id: String,
    },
    /// Install the tested release into your data folder, through npm
    #[command(
        after_help = "Examples:\n  agentproxy providers install opencode\n  agentproxy providers install opencode --major 2"
    )]
    Install {
        /// The provider, such as opencode
        id: String,
        /// The major version [default: the one that can open your existing data]
        #[arg(long, value_name = "NUMBER")]
        major: Option<u32>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Runtime {
    /// List the live runtimes
    #[command(after_help = "Example:\n  agentproxy runtime list --json")]
    List,
    /// Start a runtime that stays until it is stopped, also in CI
    #[command(after_help = "Example:\n  agentproxy runtime start --install")]
    Start(LaunchArgs),
    /// Interrupt a runtime's turns and stop it. An attached server is only let go
    #[command(after_help = "Examples:\n  agentproxy runtime stop rt_3f9c\n  agentproxy runtime stop --all")]
    Stop {
        /// A runtime's id or its start
        #[arg(required_unless_present = "all", conflicts_with = "all", value_parser = not_empty)]
        id: Option<String>,
        /// Stop every runtime
        #[arg(long)]
        all: bool,
    },
}

pub fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

pub fn session_name(name: &str) -> Result<String, &'static str> {
    let rule = "use one line of up to 100 characters, other than `last` or `apx_…`";
    crate::model::Session::is_valid_name(name).then(|| name.into()).ok_or(rule)
}
