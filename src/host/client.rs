//! Reaches a host, starting it if need be.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, Command},
    time::timeout,
};

use super::{
    protocol::{Call, Incoming, Request},
    server,
};
use crate::{
    config::files,
    model::{Code, Digest, Error, Event, Result, new_id},
    store::{Hosts, host_lost},
};

/// Covers the wait for a predecessor that is still stopping its runtimes.
const START_LIMIT: Duration = Duration::from_secs(30);

pub struct Launcher {
    index: PathBuf,
    hosts: Hosts,
    log_level: String,
}

impl Launcher {
    pub fn new(index: &Path, log_level: &str) -> Self {
        Self { index: index.into(), hosts: Hosts::beside(index), log_level: log_level.into() }
    }

    /// `None` if that host is not running.
    pub async fn connect(&self, id: &str) -> Result<Option<Client>> {
        let Ok(stream) = UnixStream::connect(self.hosts.socket(id)?).await else { return Ok(None) };
        let (reader, writer) = stream.into_split();
        let mut lines = BufReader::new(reader).lines();
        let hello =
            timeout(START_LIMIT, lines.next_line()).await.map_err(|_| self.failed("does not answer"))?;
        Ok(hello.ok().flatten().map(|_| Client { lines, writer, private_host: None }))
    }

    pub async fn running_shared(&self) -> Result<Option<Client>> {
        self.connect(&shared_id()?).await
    }

    /// Of several commands that start it at once, one does and the others connect to it.
    pub async fn shared(&self) -> Result<Client> {
        let id = shared_id()?;
        let only_starter = timeout(START_LIMIT, files::lock(&self.hosts.file(&id, "start"))).await;
        let _only_starter =
            only_starter.map_err(|_| self.failed("is being started by a command that is stuck"))??;
        match self.connect(&id).await? {
            Some(client) => Ok(client),
            None => Ok(self.start(&id, false).await?.0),
        }
    }

    pub async fn private(&self) -> Result<Client> {
        let (client, child) = self.start(&new_id("private"), true).await?;
        Ok(Client { private_host: Some(child), ..client })
    }

    async fn start(&self, id: &str, private: bool) -> Result<(Client, Child)> {
        // An inherited pipe, such as make's or a CI step's, would be held open for the host's whole life.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(server::COMMAND)
            .arg(&self.index)
            .args([id, &self.log_level])
            .args(private.then_some("--private"));
        command
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(self.open_log()?);
        let mut child = command.spawn()?;
        let mut said = String::new();
        if let Some(stdout) = child.stdout.take() {
            let _ = timeout(START_LIMIT, BufReader::new(stdout).read_line(&mut said)).await;
        }
        let client = if said.trim() == server::READY { self.connect(id).await? } else { None };
        Ok((client.ok_or_else(|| self.failed("did not start"))?, child))
    }

    fn open_log(&self) -> Result<std::fs::File> {
        let log = self.hosts.file("host", "log");
        if log.metadata().is_ok_and(|file| file.len() > 1 << 20) {
            let _ = std::fs::rename(&log, log.with_extension("old.log"));
        }
        Ok(files::lock_file(&log)?)
    }

    fn failed(&self, problem: &str) -> Error {
        let next = format!("See {}.", self.hosts.file("host", "log").display());
        Error::new(Code::HostFailed, format!("The agentproxy host {problem}."), next)
    }
}

/// Each build has its own shared host, so a client never meets one that it does not understand.
fn shared_id() -> Result<String> {
    let build = Digest::default().add_stamp(&fs_err::metadata(std::env::current_exe()?)?).finish();
    Ok(format!("shared_{}", &build[..12]))
}

pub struct Client {
    lines: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
    private_host: Option<Child>,
}

impl Client {
    pub fn is_private(&self) -> bool {
        self.private_host.is_some()
    }

    pub async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T> {
        self.follow(call, drop, stream::empty()).await
    }

    /// Passes on the call's events until its reply, and meanwhile sends the calls that `later` gives.
    pub async fn follow<T: DeserializeOwned>(
        &mut self,
        call: Call,
        mut on_event: impl FnMut(Event),
        later: impl Stream<Item = Call>,
    ) -> Result<T> {
        let unreadable = |error: serde_json::Error| {
            Error::new(Code::HostFailed, format!("Cannot read the host's reply: {error}"), "Try again.")
        };
        self.send(Request::new(Some(1), call)).await?;
        let mut later = std::pin::pin!(later.fuse());
        loop {
            let line = tokio::select! {
                line = self.lines.next_line() => line.ok().flatten().ok_or_else(host_lost)?,
                Some(call) = later.next() => {
                    self.send(Request::new(None, call)).await?;
                    continue;
                }
            };
            match serde_json::from_str(&line).map_err(unreadable)? {
                Incoming { error: Some(error), .. } => return Err(error.data.into()),
                Incoming { method: Some(_), params: Some(event), .. } => {
                    on_event(serde_json::from_str(event.get()).map_err(unreadable)?)
                }
                Incoming { result, .. } => {
                    return serde_json::from_str(result.map_or("null", |it| it.get())).map_err(unreadable);
                }
            }
        }
    }

    async fn send(&mut self, request: Request) -> Result<()> {
        let mut line = serde_json::to_vec(&request)
            .map_err(|error| Error::new(Code::Usage, error, "Use paths that are UTF-8."))?;
        line.push(b'\n');
        self.writer.write_all(&line).await.map_err(|_| host_lost())
    }

    /// Returns once a private host, and so all that it started, has ended.
    pub async fn close(self) {
        drop((self.lines, self.writer));
        if let Some(mut host) = self.private_host {
            let _ = timeout(START_LIMIT, host.wait()).await;
        }
    }
}
