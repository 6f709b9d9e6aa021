//! Runs one of the user's programs to its end, within a time limit.

use std::{
    fs::File,
    io::{Read, Seek},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

/// Ends all that a child has started, if it leads a process group and is dropped before it has been waited for.
pub struct Group(Option<Pid>);

impl Group {
    pub fn of(child: &Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id.cast_signed())))
    }

    pub fn has_ended(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// The command's stdout, or the rest of a sentence on why there is none.
pub async fn output(mut command: Command, input: Stdio, limit: Duration) -> Result<String, String> {
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let child = command.spawn().map_err(|error| format!("did not start: {error}"))?;
    let group = Group::of(&child);
    let output = timeout(limit, child.wait_with_output())
        .await
        .map_err(|_| format!("did not finish in {}.", humantime::format_duration(limit)))?
        .map_err(|error| format!("was lost: {error}"))?;
    group.has_ended();
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(format!("failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr))),
    }
}

/// The start of what a program wrote to `file`.
pub fn said_in(mut file: File) -> String {
    let mut text = Vec::new();
    let _ = file.rewind().and_then(|()| file.take(4096).read_to_end(&mut text));
    String::from_utf8_lossy(&text).into()
}
