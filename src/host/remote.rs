//! Another machine, reached through the user's own `ssh`.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{process::Command, time::timeout};

use super::{
    Client, protocol,
    types::{About, Hello},
};
use crate::{
    config::{Environment, program::said_in},
    model::{Code, Error, Result},
};

/// Where `remote install` puts the binary. A command over SSH gets no login shell's PATH.
pub const INSTALL_DIR: &str = "$HOME/.local/bin";
const SSH_FAILED: i32 = 255;
const NOT_FOUND: i32 = 127;
const OPTIONS: [&str; 3] = ["-oConnectTimeout=15", "-oServerAliveInterval=5", "-oServerAliveCountMax=3"];
/// For a login that nobody has to type anything for.
const LOGIN_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Remote {
    pub destination: String,
    ssh: PathBuf,
    /// For `connect` there.
    flags: Vec<String>,
}

/// A word that any common login shell passes on unchanged.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r#"'"'"'"#).replace('\\', r#"'"\\"'"#))
}

impl Remote {
    pub fn new(destination: &str, env: &Environment, flags: Vec<String>) -> Result<Self> {
        if destination.is_empty()
            || destination.starts_with('-')
            || destination.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(Error::new(
                Code::Usage,
                "That is not a machine's name.",
                "Write user@machine, ssh://user@machine:port or a name from your SSH config.",
            ));
        }
        let missing = || Error::new(Code::Usage, "There is no `ssh` on PATH.", "Install OpenSSH's client.");
        Ok(Self { destination: destination.into(), ssh: env.find_program("ssh").ok_or_else(missing)?, flags })
    }

    /// Runs a `sh` script there. Without `can_ask`, `ssh` fails rather than wait for a password.
    pub fn script(&self, script: &str, args: &[String], ssh_flags: &[&str], can_ask: bool) -> Command {
        // Ctrl-C reaches every process in the foreground, and the link is still needed to stop the turn.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"trap '' INT; exec "$@""#, "sh"]).arg(&self.ssh);
        command.args(OPTIONS).args((!can_ask).then_some("-oBatchMode=yes")).args(ssh_flags);
        let words = ["sh", "-c", script, "sh"].into_iter().chain(args.iter().map(String::as_str));
        command
            .args(["--", &self.destination])
            .arg(words.map(quoted).collect::<Vec<_>>().join(" "))
            .kill_on_drop(true);
        command
    }

    /// Runs agentproxy there. `variables` are `NAME=VALUE`.
    pub fn agentproxy(
        &self,
        variables: &[String],
        args: &[String],
        ssh_flags: &[&str],
        can_ask: bool,
    ) -> Command {
        let script = format!(
            r#"PATH="{INSTALL_DIR}:$PATH:$HOME/.cargo/bin"; command -v agentproxy >/dev/null || exit {NOT_FOUND}; exec env "$@""#
        );
        self.script(&script, &[variables, &["agentproxy".into()], args].concat(), ssh_flags, can_ask)
    }

    /// The error, if the status says that agentproxy never ran there. `said` is what `ssh` printed.
    pub fn failure(&self, status: ExitStatus, said: &str) -> Option<Error> {
        let destination = &self.destination;
        match status.code() {
            Some(NOT_FOUND) => Some(Error::new(
                Code::RemoteMissing,
                format!("agentproxy is not installed on {destination}."),
                format!("Run `agentproxy remote install {destination}`."),
            )),
            Some(SSH_FAILED) | None => Some(self.unreachable(said)),
            Some(_) => None,
        }
    }

    fn unreachable(&self, said: &str) -> Error {
        let destination = &self.destination;
        Error::new(
            Code::RemoteUnreachable,
            format!("Cannot reach {destination}. {said}"),
            format!("Check that `ssh {destination}` works."),
        )
    }

    pub async fn connect(&self, can_ask: bool) -> Result<Client> {
        let said = tempfile::tempfile()?;
        // Both ends then go when this process does, even if it is killed.
        let args = [&["connect".into(), "--until-eof".into()], self.flags.as_slice()].concat();
        let mut command = self.agentproxy(&[], &args, &["-T"], can_ask);
        let mut ssh =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(said.try_clone()?).spawn()?;
        let (reader, writer) = ssh.stdout.take().zip(ssh.stdin.take()).ok_or_else(|| self.unreachable(""))?;
        let mut client = Client::new(reader, writer);
        let hello = client.call::<About>(Hello { protocol_version: Some(protocol::VERSION) });
        match timeout(if can_ask { 10 * LOGIN_LIMIT } else { LOGIN_LIMIT }, hello).await {
            Ok(Ok(_)) => {
                client.child = Some(ssh);
                Ok(client)
            }
            Ok(Err(error)) if error.code == Code::RuntimeLost => {
                let (status, text) = (ssh.wait().await?, said_in(said));
                let message = format!("agentproxy did not start on {}. {text}", self.destination);
                let other = || {
                    Error::new(
                        Code::HostFailed,
                        message,
                        format!("Run `agentproxy remote install {}`.", self.destination),
                    )
                };
                Err(self.failure(status, &text).unwrap_or_else(other))
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(self.unreachable("It did not answer.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(100))]

        #[test]
        fn a_quoted_word_comes_through_a_shell_unchanged(word in r#"[a 项\n'"\\$`*;~!]{0,12}"#) {
            let mut shell = std::process::Command::new("/bin/sh");
            let printed = shell.env_clear().args(["-c", &format!("printf %s {}", super::quoted(&word))]).output().unwrap();
            prop_assert_eq!(String::from_utf8(printed.stdout).unwrap(), word);
        }
    }
}
