//! Secret gists, through the user's own `gh`. A gist is found again by its description, since no URL is stored.

use std::{io::Write, time::Duration};

use tokio::process::Command;

use crate::{
    config::Environment,
    model::{Code, Error, Result},
    provider::install,
};

const LIMIT: Duration = Duration::from_secs(120);

fn description(session: &str) -> String {
    format!("agentproxy session {session}")
}

/// Returns the gist's URL.
pub async fn publish(env: &Environment, session: &str, markdown: &str) -> Result<String> {
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let file = folder.path().join(format!("{session}.md"));
    fs_err::File::create(&file)?.write_all(markdown.as_bytes())?;
    let printed = gh(env, &["create", "--desc", &description(session), &file.to_string_lossy()]).await?;
    let url = printed.lines().map(str::trim).rfind(|line| line.starts_with("http"));
    url.map(crate::text::sanitise).ok_or_else(|| failed("printed no URL."))
}

pub async fn remove(env: &Environment, session: &str) -> Result<()> {
    let (listed, description) =
        (gh(env, &["list", "--secret", "--limit", "100000"]).await?, description(session));
    let rows = listed.lines().filter_map(|row| row.split_once('\t'));
    for (id, _) in rows.filter(|(_, rest)| rest.split('\t').next() == Some(&description)) {
        match gh(env, &["delete", id, "--yes"]).await {
            // Older releases, such as Debian 12's, neither know the flag nor ask.
            Err(error) if error.message.contains("unknown flag") => gh(env, &["delete", id]).await?,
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
            "Install it and run `gh auth login`, or use `--to file`.",
        )
    })
}

async fn gh(env: &Environment, args: &[&str]) -> Result<String> {
    let mut command = Command::new(program(env)?);
    command
        .arg("gist")
        .args(args)
        .env_clear()
        .envs(&env.vars)
        .env("GH_PROMPT_DISABLED", "1")
        .env_remove("GH_FORCE_TTY");
    install::output(command, LIMIT).await.map_err(|problem| failed(&problem))
}

fn failed(problem: &str) -> Error {
    Error::new(Code::ShareFailed, format!("`gh gist` {problem}"), "Check `gh auth status`.")
}
