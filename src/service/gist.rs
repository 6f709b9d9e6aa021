//! Secret gists, through the user's own `gh`. A gist is found again by its description, since no URL is stored.

use std::{
    io::{Seek, Write},
    process::Stdio,
    time::Duration,
};

use tokio::process::Command;

use crate::{
    config::{Environment, program},
    model::{Code, Error, Result},
};

const LIMIT: Duration = Duration::from_secs(120);

fn description(session: &str) -> String {
    format!("agentproxy session {session}")
}

/// Returns the gist's URL.
pub async fn publish(env: &Environment, session: &str, markdown: &str) -> Result<String> {
    // A file with no name, so that nothing stays behind if this is killed.
    let mut content = tempfile::tempfile()?;
    content.write_all(markdown.as_bytes()).and_then(|()| content.rewind())?;
    let args = ["create", "--desc", &description(session), "--filename", &format!("{session}.md"), "-"];
    let printed = gh(env, &args, content.into()).await?;
    let url = printed.lines().map(str::trim).rfind(|line| line.starts_with("http"));
    url.map(crate::text::sanitise).ok_or_else(|| failed("printed no URL."))
}

pub async fn remove(env: &Environment, session: &str) -> Result<()> {
    let (listed, description) =
        (gh(env, &["list", "--secret", "--limit", "100000"], Stdio::null()).await?, description(session));
    let rows = listed.lines().filter_map(|row| row.split_once('\t'));
    let ours: Vec<_> = rows.filter(|(_, rest)| rest.split('\t').next() == Some(&description)).collect();
    if ours.is_empty() {
        let message = format!("`gh` lists no secret gist described as \"{description}\".");
        return Err(Error::new(
            Code::ShareFailed,
            message,
            "Log in as the account that made it, or delete it on GitHub.",
        ));
    }
    for (id, _) in ours {
        match gh(env, &["delete", id, "--yes"], Stdio::null()).await {
            // Older releases, such as Debian 12's, neither know the flag nor ask.
            Err(error) if error.message.contains("unknown flag") => {
                gh(env, &["delete", id], Stdio::null()).await?
            }
            deleted => deleted?,
        };
    }
    Ok(())
}

pub fn program(env: &Environment) -> Result<std::path::PathBuf> {
    env.find_program("gh").ok_or_else(|| {
        Error::new(
            Code::ShareFailed,
            "Gists need GitHub's `gh` command, which is not on PATH.",
            "Install it and run `gh auth login`.",
        )
    })
}

async fn gh(env: &Environment, args: &[&str], input: Stdio) -> Result<String> {
    let mut command = Command::new(program(env)?);
    command
        .arg("gist")
        .args(args)
        .env_clear()
        .envs(&env.vars)
        .env("GH_PROMPT_DISABLED", "1")
        .env_remove("GH_FORCE_TTY");
    program::output(command, input, LIMIT).await.map_err(|problem| failed(&problem))
}

fn failed(problem: &str) -> Error {
    Error::new(Code::ShareFailed, format!("`gh gist` {problem}"), "Check `gh auth status`.")
}
