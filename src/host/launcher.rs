//! Reaches a host, starting it if need be.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::{Child, Command},
    time::timeout,
};

use super::{Client, client, server, types::Retire};
use crate::{
    config::files,
    model::{Code, Digest, Error, Result, new_id},
    service::caller::Caller,
    store::{Hosts, Index},
};

/// Covers the wait for a predecessor that is still stopping its runtimes.
const START_LIMIT: Duration = Duration::from_secs(30);

const SHARED: &str = "shared_";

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
        Ok(self.greeted(id).await?.map(into_client))
    }

    async fn greeted(&self, id: &str) -> Result<Option<UnixStream>> {
        let Ok(mut stream) = UnixStream::connect(self.hosts.socket(id)?).await else { return Ok(None) };
        // A host sends nothing after its greeting until it is asked, so this reads nothing else.
        let greeting = timeout(START_LIMIT, stream.read(&mut [0; 256]))
            .await
            .map_err(|_| self.failed("does not answer"))?;
        Ok(greeting.is_ok_and(|length| length > 0).then_some(stream))
    }

    pub async fn running_shared(&self) -> Result<Option<Client>> {
        self.connect(&shared_id()?).await
    }

    pub async fn shared(&self) -> Result<Client> {
        self.shared_stream().await.map(into_client)
    }

    /// A blocking connection to the shared host, which has been told who calls.
    pub async fn raw(&self, caller: &Caller) -> Result<std::os::unix::net::UnixStream> {
        let mut stream = self.shared_stream().await?;
        stream.write_all(client::line(None, &caller.clone().into())?.as_bytes()).await?;
        let stream = stream.into_std()?;
        Ok(stream.set_nonblocking(false).map(|()| stream)?)
    }

    /// Of several commands that start it at once, one does and the others connect to it.
    async fn shared_stream(&self) -> Result<UnixStream> {
        let id = shared_id()?;
        let only_starter = timeout(START_LIMIT, files::lock(&self.hosts.file(&id, "start"))).await;
        let _only_starter =
            only_starter.map_err(|_| self.failed("is being started by a command that is stuck"))??;
        match self.greeted(&id).await? {
            Some(stream) => Ok(stream),
            None => Ok(self.start(&id, false).await?.0),
        }
    }

    pub async fn private(&self) -> Result<Client> {
        let (stream, child) = self.start(&new_id("private"), true).await?;
        let mut client = into_client(stream);
        client.child = Some(child);
        Ok(client)
    }

    /// Has the shared hosts of other builds exit as soon as they are idle.
    pub async fn retire_all_but(&self, own: &str) {
        for other in self.hosts.live().iter().filter(|host| host.starts_with(SHARED) && *host != own) {
            if let Ok(Some(mut client)) = self.connect(other).await {
                let _ = client.call::<serde_json::Value>(Retire {}).await;
            }
        }
    }

    async fn start(&self, id: &str, private: bool) -> Result<(UnixStream, Child)> {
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
        let stream = if said.trim() == server::READY { self.greeted(id).await? } else { None };
        match stream {
            Some(stream) => Ok((stream, child)),
            // The usual cause is an index that cannot be opened, which has the better message.
            None => Err(Index::open(&self.index, |_| ()).err().unwrap_or(self.failed("did not start"))),
        }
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

fn into_client(stream: UnixStream) -> Client {
    let (reader, writer) = stream.into_split();
    Client::new(reader, writer)
}

/// Each build has its own shared host, so a client never meets one that it does not understand.
fn shared_id() -> Result<String> {
    let build = Digest::default().add_stamp(&fs_err::metadata(std::env::current_exe()?)?).finish();
    Ok(format!("{SHARED}{}", &build[..12]))
}
