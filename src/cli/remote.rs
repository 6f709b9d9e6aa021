//! `remote install`, and the commands that `--host` simply runs on the other machine.

use std::{
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use clap::Subcommand;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::{context::Context, signals::Signals, view::prompt};
use crate::{
    host::{Remote, remote::INSTALL_DIR},
    model::{Code, Error, Result},
};

const STEP_LIMIT: Duration = Duration::from_secs(30 * 60);
/// They shape the output, which is made there.
const PASSED_VARIABLES: [&str; 2] = ["NO_COLOR", "GITHUB_ACTIONS"];

#[derive(Subcommand)]
#[command(defer = true)]
pub enum RemoteCommand {
    /// Put agentproxy in ~/.local/bin on another machine, over SSH
    #[command(
        after_help = "Examples:\n  agentproxy remote install me@build\n  agentproxy remote install me@pi --binary agentproxy-arm64"
    )]
    Install {
        /// As for ssh: user@machine, or a name from your SSH config
        #[arg(value_name = "HOST")]
        machine: String,
        /// A build for that machine [default: this one]
        #[arg(long, value_name = "FILE")]
        binary: Option<PathBuf>,
    },
}

/// Runs this very command there, without `--host`.
pub async fn pass_on(
    context: &Context<'_>,
    remote: &Remote,
    reads_stdin: bool,
    is_protocol: bool,
) -> Result<u8> {
    let (mut args, mut given) =
        (Vec::new(), std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()));
    while let Some(argument) = given.next() {
        match argument.as_str() {
            "--" => args.extend([argument].into_iter().chain(given.by_ref())),
            "--host" => drop(given.next()),
            _ if argument.starts_with("--host=") => {}
            _ => args.push(argument),
        }
    }
    let passed =
        PASSED_VARIABLES.iter().filter_map(|name| Some(format!("{name}={}", context.env.var(name)?)));
    let variables: Vec<_> =
        passed.chain([format!("{}={}", super::ui::VIA_HOST, remote.destination)]).collect();
    let has_terminal = !is_protocol && context.ui.is_interactive() && io::stdout().is_terminal();
    let flags: &[_] = if has_terminal { &["-t", "-oLogLevel=error"] } else { &["-T"] };
    let mut ssh = remote.agentproxy(&variables, &args, flags, prompt::terminal().is_some());
    ssh.stdin(if has_terminal || reads_stdin { Stdio::inherit() } else { Stdio::null() });
    let status = Signals::catch()?.unless(async { Ok(ssh.spawn()?.wait().await?) }).await?;
    remote.failure(status, "").map_or(Ok(status.code().unwrap_or(1) as u8), Err)
}

pub async fn run(
    context: &Context<'_>,
    RemoteCommand::Install { machine, binary }: RemoteCommand,
) -> Result<()> {
    let remote = Remote::new(&machine, &context.env, Vec::new())?;
    Signals::catch()?.unless(install(context, &remote, binary)).await
}

async fn install(context: &Context<'_>, remote: &Remote, given: Option<PathBuf>) -> Result<()> {
    let wanted = if given.is_some() { "*".into() } else { env!("CARGO_PKG_VERSION").to_owned() };
    let binary = given.map_or_else(std::env::current_exe, Ok)?;
    let (platform, sha256) = examine(&binary)?;
    let machine = &remote.destination;
    let found = step(remote, "uname -sm", &[], Stdio::null())
        .await?
        .replace("arm64", "aarch64")
        .replace("amd64", "x86_64");
    if found != platform {
        let message = format!("{machine} runs {found}, and {} is built for {platform}.", binary.display());
        return Err(Error::new(Code::Unsupported, message, "Give a build for that machine with --binary."));
    }
    context.progress(&format!("Uploading to {machine} ({found})…"));
    let script = include_str!("../../assets/remote-install.sh").replace("@DIR@", INSTALL_DIR);
    let said = step(remote, &script, &[sha256.clone(), wanted], std::fs::File::open(&binary)?.into()).await?;
    let said = context.ui.cleaner().line(&said, 500);
    let (version, path) = said.split_once(' ').unwrap_or_default();
    let fields =
        json!({ "host": machine, "platform": found, "version": version, "path": path, "sha256": sha256 });
    context.ui.report(fields, || format!("agentproxy {version} is installed on {machine}, at {path}.\nCheck it with `agentproxy --host {machine} doctor`."))
}

/// The last line that a script prints there.
async fn step(remote: &Remote, script: &str, args: &[String], input: Stdio) -> Result<String> {
    let failed = |problem: &str| {
        let message = format!("Cannot install on {}: {problem}", remote.destination);
        Error::new(
            Code::InstallFailed,
            message,
            "What was installed there is unchanged. Try again, or give another build with --binary.",
        )
    };
    let mut ssh = remote.script(script, args, &["-T"], prompt::terminal().is_some());
    let output =
        timeout(STEP_LIMIT, ssh.stdin(input).output()).await.map_err(|_| failed("it took too long."))??;
    let [printed, said] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    match output.status.success() {
        true => Ok(printed.lines().last().unwrap_or_default().into()),
        false => Err(remote
            .failure(output.status, &said)
            .filter(|it| it.code == Code::RemoteUnreachable)
            .unwrap_or_else(|| failed(&said))),
    }
}

/// The system and architecture that a program is for, as `uname -sm` names them, and its SHA-256.
fn examine(binary: &Path) -> Result<(String, String)> {
    const MAX_BYTES: u64 = 1 << 30;
    let unusable = |problem: String| {
        Error::new(Code::Usage, problem, "Give --binary a build of agentproxy for Linux or macOS.")
    };
    let mut bytes = Vec::new();
    let read = fs_err::File::open(binary).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| unusable(error.to_string()))?;
    let platform = match bytes.as_slice() {
        [0x7f, b'E', b'L', b'F', ..] if bytes.get(18..20) == Some(&[0x3e, 0]) => "Linux x86_64",
        [0x7f, b'E', b'L', b'F', ..] if bytes.get(18..20) == Some(&[0xb7, 0]) => "Linux aarch64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x07, 0, 0, 1, ..] => "Darwin x86_64",
        [0xcf, 0xfa, 0xed, 0xfe, 0x0c, 0, 0, 1, ..] => "Darwin aarch64",
        _ => return Err(unusable(format!("{} is no program for x86-64 or arm64.", binary.display()))),
    };
    Ok((platform.into(), Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect()))
}
