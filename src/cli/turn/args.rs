//! The flags of a turn.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use crate::{
    cli::args::{LaunchArgs, not_empty, session_name},
    config::keys::{parse_dollars, parse_duration},
    model::OnAsk,
};

#[derive(Args)]
pub struct TurnArgs {
    /// The model, as `providers inspect` lists it; OpenCode also takes provider/model#variant
    #[arg(long, short, value_parser = not_empty)]
    pub model: Option<String>,
    /// One of the agent's own profiles, such as plan
    #[arg(long, value_parser = not_empty)]
    pub agent: Option<String>,
    /// A name to find the session by
    #[arg(long, value_parser = session_name)]
    pub name: Option<String>,
    /// Attach a text, image or PDF file (repeatable)
    #[arg(long, short, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// Use a new runtime, and stop it afterwards
    #[arg(long)]
    pub fresh: bool,
    /// Print one JSON event a line, ending with the result
    #[arg(long)]
    pub stream: bool,
    /// Print the session's id once the turn has started, and leave it running
    #[arg(long, conflicts_with = "stream")]
    pub detach: bool,
    /// Stop the turn after this long, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Stop the turn once it has cost this many US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars, allow_negative_numbers = true)]
    pub max_cost: Option<f64>,
    /// Stop the turn after this many model calls
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_steps: Option<u32>,
    /// The model that takes over if the first one fails
    #[arg(long, value_name = "MODEL", value_parser = not_empty)]
    pub fallback_model: Option<String>,
    /// What to do when the agent asks [default: prompt on a terminal, wait with --detach, else deny]
    #[arg(long, value_name = "ACTION")]
    pub on_ask: Option<OnAsk>,
    /// Have the answer fit this JSON Schema, and print only that JSON
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
    /// Work in a new git worktree and branch, made from the last commit
    #[arg(long)]
    pub worktree: bool,
    /// Write this turn's changes to a file for `git apply`
    #[arg(long, value_name = "FILE")]
    pub patch: Option<PathBuf>,
    /// Wait for stdin however long it takes
    #[arg(long, conflicts_with = "no_stdin")]
    pub stdin: bool,
    /// Never read stdin
    #[arg(long)]
    pub no_stdin: bool,
}
