//! Codex runs a program before each shell command. That program is this one, which asks the turn over a socket.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    net::Shutdown,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::provider::{Start, piped::Pipe};

pub const COMMAND: &str = "internal-hook";
/// The method of the messages that it puts among Codex's own.
pub(super) const METHOD: &str = "agentproxy/hook";
const ALLOWED: &str = "allowed";
const MAX_BYTES: u64 = 64 << 20;

pub(super) fn command(start: Start) -> io::Result<String> {
    let [program, socket] = [start.executable, start.socket].map(Path::to_string_lossy);
    shlex::try_join([&program, COMMAND, &socket]).map_err(io::Error::other)
}

/// The hook's own process. Exit 2 blocks the command, and gives the model what is on stderr.
pub fn run(socket: &Path) -> u8 {
    let ask = || {
        let (mut turn, mut verdict) = (std::os::unix::net::UnixStream::connect(socket)?, String::new());
        io::copy(&mut io::stdin(), &mut turn)?;
        turn.shutdown(Shutdown::Write)?;
        turn.read_to_string(&mut verdict).map(|_| verdict)
    };
    let verdict = ask().ok().filter(|verdict| !verdict.is_empty());
    if verdict.as_deref() == Some(ALLOWED) {
        return 0;
    }
    let _ = writeln!(io::stderr(), "{}", verdict.as_deref().unwrap_or("The command guard did not answer."));
    2
}

type Waiting = Arc<Mutex<HashMap<String, UnixStream>>>;

/// The turn's side.
pub(super) struct Hook {
    socket: PathBuf,
    waiting: Waiting,
    _listener: AbortOnDropHandle<()>,
}

impl Hook {
    pub fn listen(socket: &Path, pipe: &Pipe) -> io::Result<Self> {
        let (listener, waiting, door) = (UnixListener::bind(socket)?, Waiting::default(), pipe.side_door());
        let shared = waiting.clone();
        let accept = async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (waiting, door) = (shared.clone(), door.clone());
                tokio::spawn(async move {
                    let (mut call, id) = (Vec::new(), crate::model::new_id("hook"));
                    (&mut stream).take(MAX_BYTES).read_to_end(&mut call).await.ok()?;
                    let call: Value = serde_json::from_slice(&call).ok()?;
                    waiting.lock().unwrap_or_else(PoisonError::into_inner).insert(id.clone(), stream);
                    door.upgrade()?.send(Ok(json!({ "id": id, "method": METHOD, "params": call }))).await.ok()
                });
            }
        };
        Ok(Self { socket: socket.into(), waiting, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }

    pub fn answer(&self, id: &str, refusal: Option<String>) {
        if let Some(mut stream) = self.waiting.lock().unwrap_or_else(PoisonError::into_inner).remove(id) {
            tokio::spawn(
                async move { stream.write_all(refusal.as_deref().unwrap_or(ALLOWED).as_bytes()).await },
            );
        }
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}
