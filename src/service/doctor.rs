//! Turns what was found into `doctor`'s checks, each with the step that would mend it.

use std::{fmt::Display, path::Path};

use serde::Serialize;

use super::{
    inspect::{DefaultModel, Inspection, Mcp},
    providers::Description,
    target::Setup,
};
use crate::{
    config::Environment,
    model::{Code, Error, Result, RuntimeMode},
    provider::{Credentials, McpState},
    runtime::Leftovers,
    store::Index,
};

/// In the order in which they are shown.
pub const CHECKS: [&str; 13] = [
    "config",
    "trust",
    "index",
    "binary",
    "others",
    "git",
    "ripgrep",
    "runtime",
    "events",
    "model",
    "mcp",
    "stale-rows",
    "leftovers",
];
const FIX: &str = "Run `agentproxy doctor --fix`.";
const CHOOSE_MODEL: &str =
    "Set `model` in the agent's config and log in to its provider, or pass --model to each run.";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Warning,
    Failed,
    Skipped,
}

pub struct Check {
    pub id: &'static str,
    pub verdict: Verdict,
    /// What was found and what to do. The code counts only for a failure.
    pub finding: Error,
}

impl Check {
    fn new(id: &'static str, verdict: Verdict, message: impl Display, next: &str) -> Self {
        Self { id, verdict, finding: Error::new(Code::Io, message, next) }
    }

    pub fn passed(id: &'static str, message: impl Display) -> Self {
        Self::new(id, Verdict::Passed, message, "")
    }

    pub fn skipped(id: &'static str, message: impl Display, next: &str) -> Self {
        Self::new(id, Verdict::Skipped, message, next)
    }

    fn warning(id: &'static str, message: impl Display, next: &str) -> Self {
        Self::new(id, Verdict::Warning, message, next)
    }

    pub fn failed(id: &'static str, error: impl Into<Error>) -> Self {
        Self { id, verdict: Verdict::Failed, finding: error.into() }
    }

    pub fn of(id: &'static str, outcome: Result<impl Display, impl Into<Error>>) -> Self {
        outcome.map_or_else(|error| Self::failed(id, error), |message| Self::passed(id, message))
    }
}

pub fn git(env: &Environment, workspace: Option<&Path>) -> Check {
    const LOSS: &str = "so changes made by shell commands will not be listed";
    match (env.find_program("git"), workspace.map(crate::config::files::git_root)) {
        (None, _) => Check::warning("git", format!("There is no `git` on PATH, {LOSS}."), "Install git."),
        (_, Some(None)) => Check::warning(
            "git",
            format!("The workspace is not in a git repository, {LOSS}."),
            "Run `git init`.",
        ),
        (Some(git), _) => Check::passed("git", git.display()),
    }
}

pub fn ripgrep(env: &Environment, setup: Option<&Setup>) -> Check {
    let folder = setup.map(|setup| setup.provider.download_dir(env));
    let downloaded = || folder.iter().flatten().map(|folder| folder.join("rg")).find(|path| path.is_file());
    match env.find_program("rg").or_else(downloaded) {
        Some(path) => Check::passed("ripgrep", path.display()),
        None if folder == Some(None) => Check::skipped("ripgrep", "This agent needs none of yours.", ""),
        None => Check::warning(
            "ripgrep",
            "There is no `rg`. The agent will try to download it, and offline its search tools fail.",
            "Install ripgrep.",
        ),
    }
}

/// An agent that is not selected is no failure, whatever its state.
pub fn others(providers: &[Description], selected: &str) -> Check {
    let others =
        providers.iter().filter(|it| it.id != selected).map(|it| match (it.health.status, &it.version) {
            ("disabled", _) => format!("{} (turned off)", it.id),
            (_, None) if it.binary.is_none() => format!("{} (not installed)", it.id),
            ("unavailable", version) => {
                format!("{} {} (unusable)", it.id, version.as_deref().unwrap_or_default())
            }
            (_, version) => format!("{} {}", it.id, version.as_deref().unwrap_or_default()),
        });
    Check::passed("others", format!("For --provider: {}.", others.collect::<Vec<_>>().join(", ")))
}

pub fn stale_rows(index: &Index, fix: bool) -> Check {
    match index.dead_hosts().map(|hosts| hosts.len()) {
        Err(error) => Check::failed("stale-rows", error),
        Ok(0) => Check::passed("stale-rows", "Every running turn and runtime in the index has a live host."),
        Ok(count) if fix => Check::of(
            "stale-rows",
            index.reconcile().map(|()| format!("Cleared the rows of dead hosts: {count}.")),
        ),
        Ok(count) => Check::warning(
            "stale-rows",
            format!("Dead hosts that still have turns or runtimes in the index: {count}."),
            FIX,
        ),
    }
}

pub fn leftovers(hosts_dir: &Path, fix: bool) -> Check {
    let found = Leftovers::find(hosts_dir);
    let pids = found.pids().map(|pid| pid.to_string()).collect::<Vec<_>>().join(", ");
    if pids.is_empty() {
        return Check::passed("leftovers", "No runtime has outlived its host.");
    }
    if !fix {
        return Check::warning(
            "leftovers",
            format!("Processes of a runtime whose host is gone still run: {pids}."),
            FIX,
        );
    }
    found.end();
    match Leftovers::find(hosts_dir).pids().next() {
        None => Check::passed("leftovers", format!("Ended the leftover processes {pids}.")),
        Some(pid) => Check::warning(
            "leftovers",
            format!("The leftover process {pid} could not be ended."),
            "End it by hand.",
        ),
    }
}

/// The checks that need a runtime. `None` means that none is running.
pub fn runtime(setup: &Setup, inspection: Result<Option<Inspection>>) -> Vec<Check> {
    const SMOKE: &str = "Run `agentproxy doctor --managed-smoke` to start one for these checks.";
    let name = setup.provider.name();
    let inspection = match inspection {
        Ok(Some(inspection)) => inspection,
        Err(error) => return vec![Check::failed("runtime", error)],
        Ok(None) => {
            let skipped = |id| Check::skipped(id, "Needs a running runtime.", "");
            let model = match setup.has_model_setup() {
                true => skipped("model"),
                false => Check::warning(
                    "model",
                    format!(
                        "No model, key or login is set up, so {name} would fall back to a hosted free model."
                    ),
                    CHOOSE_MODEL,
                ),
            };
            return vec![
                Check::skipped("runtime", "No runtime is running for this setup.", SMOKE),
                skipped("events"),
                model,
                skipped("mcp"),
            ];
        }
    };
    let Inspection { runtime, version, default_model, events, mcp, .. } = inspection;
    let state = match (runtime.mode, runtime.warm) {
        (RuntimeMode::Attached, _) => "is attached and answers",
        (_, true) => "is running and answers",
        (_, false) => "started, answered and stopped",
    };
    vec![
        Check::passed("runtime", format!("{name} {version} {state}.")),
        Check::of("events", events.map(|()| "The event stream connects.")),
        default_model.map_or_else(|error| Check::failed("model", error), |default| model(name, &default)),
        mcp.map_or_else(|error| Check::failed("mcp", error), |servers| mcp_servers(&servers)),
    ]
}

fn model(name: &str, DefaultModel { id, configured, credentials }: &DefaultModel) -> Check {
    match (configured, credentials) {
        (_, Credentials::Missing) => {
            let next = "Export its API key, or log in with `agentproxy provider exec`.";
            Check::failed(
                "model",
                Error::new(Code::ModelAuth, format!("{name} has no key and no login."), next),
            )
        }
        (false, Credentials::HostedFree) => Check::warning(
            "model",
            format!("No model is configured, so {name} would fall back to the hosted free model {id}."),
            CHOOSE_MODEL,
        ),
        (false, _) => Check::warning(
            "model",
            format!("No model is configured, so {name} will pick one, probably {id}."),
            CHOOSE_MODEL,
        ),
        (_, Credentials::Empty) => {
            let next = "Export the variable that its `apiKey` names in the agent's config.";
            Check::failed(
                "model",
                Error::new(Code::ModelAuth, format!("{id} exists, but its provider's key is empty."), next),
            )
        }
        (_, Credentials::Unknown) => Check::warning(
            "model",
            format!("{id} exists, but no key was found for it."),
            "Log in to its provider, unless it needs no key.",
        ),
        (_, Credentials::HostedFree) => {
            Check::passed("model", format!("{id} is a hosted free model, which needs no key."))
        }
        (_, Credentials::Present) => {
            Check::passed("model", format!("{id} exists and has credentials, which were not tried."))
        }
    }
}

fn mcp_servers(servers: &[Mcp]) -> Check {
    let listed = servers.iter().map(|Mcp { name, state, error }| {
        let state = match state {
            McpState::Connected => "is connected",
            McpState::Disabled => "is disabled",
            McpState::Pending => "is still starting",
            McpState::NeedsAuth => "needs a login",
            McpState::Failed => "failed",
        };
        format!("{name} {state}{}", error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default())
    });
    let listed =
        listed.reduce(|all, one| all + "; " + &one).unwrap_or("No MCP server is configured".into()) + ".";
    match servers.iter().all(|server| matches!(server.state, McpState::Connected | McpState::Disabled)) {
        true => Check::passed("mcp", listed),
        false => Check::warning(
            "mcp",
            listed,
            "Runs go on without its tools. Check its entry in the agent's config.",
        ),
    }
}
