//! Serves one client: reads its lines, and writes what its calls give.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    Launcher,
    protocol::{self, Call, MAX_CHUNKED_BYTES, MAX_LINE_BYTES, RpcError},
    types::{Chunk, StopReason},
};
use crate::{
    model::{Code, Error, Result, Stop},
    service::{Services, caller::Caller},
    text::Cleaner,
};

/// A client with this many calls under way is not read from until one ends.
const MAX_CALLS: usize = 1024;
/// How often a client that has stopped sending is checked for having gone.
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub struct Connection {
    pub services: Arc<Services>,
    pub peers: Arc<Launcher>,
    pub caller: OnceLock<Arc<Caller>>,
    /// Requested once the client sends no more.
    pub left: Stop,
    /// By turn.
    pub subscriptions: Mutex<HashMap<String, CancellationToken>>,
    /// Short, so that a stalled client's events wait in their journal, which is bounded.
    out: mpsc::Sender<String>,
}

/// What a call still owes its client.
pub struct Pending(Option<Value>);

impl Pending {
    pub fn is_replied(&self) -> bool {
        self.0.is_none()
    }
}

pub async fn serve(stream: UnixStream, services: Arc<Services>, peers: Arc<Launcher>) {
    let ((reader, writer), (out, outgoing)) = (stream.into_split(), mpsc::channel(2));
    let (caller, left, subscriptions) = Default::default();
    let connection = Arc::new(Connection { services, peers, caller, left, subscriptions, out });
    let left = connection.left.clone();
    let reading = async {
        connection.read(BufReader::new(reader)).await;
        // What is queued is still to be written.
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = reading => {}
        _ = write(writer, outgoing, &left) => {}
    }
    left.request(StopReason::ClientGone.into());
}

async fn write(
    mut writer: OwnedWriteHalf,
    mut outgoing: mpsc::Receiver<String>,
    left: &Stop,
) -> std::io::Result<()> {
    writer.write_all(format!("{}\n", protocol::GREETING).as_bytes()).await?;
    loop {
        let probe = async {
            left.requested().await;
            // Only a write tells a client that has gone from one that still reads.
            while writer.try_write(&[]).is_ok() {
                tokio::time::sleep(PROBE_EVERY).await;
            }
        };
        let lines = tokio::select! {
            biased;
            lines = outgoing.recv() => lines,
            () = probe => return Ok(()),
        };
        match lines {
            Some(lines) => writer.write_all(lines.as_bytes()).await?,
            // An empty line tells an orderly end from a crash.
            None => return writer.write_all(b"\n").await,
        }
    }
}

/// The next line, which is `None` if it was too long. Fails at the end.
async fn next_line(reader: &mut BufReader<OwnedReadHalf>) -> std::io::Result<Option<Vec<u8>>> {
    let (mut line, mut fits) = (Vec::new(), true);
    loop {
        line.clear();
        let length = reader.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        match (length, line.last()) {
            (0, _) if fits => return Err(std::io::ErrorKind::UnexpectedEof.into()),
            (..=MAX_LINE_BYTES, _) | (_, Some(b'\n')) => return Ok(fits.then_some(line)),
            _ => fits = false,
        }
    }
}

impl Connection {
    /// Returns once the client has stopped sending and its calls have ended.
    async fn read(self: Arc<Self>, mut reader: BufReader<OwnedReadHalf>) {
        let (mut calls, mut chunks) = (JoinSet::new(), Some(String::new()));
        while let Ok(line) = next_line(&mut reader).await {
            let (mut id, mut call) = match line {
                Some(line) if line.trim_ascii().is_empty() => continue,
                Some(line) => protocol::read(&line),
                None => (Some(Value::Null), Err(protocol::too_large(MAX_LINE_BYTES))),
            };
            if let Ok(Call::Chunk(chunk)) = call {
                self.reply(&mut Pending(id), Ok(json!({}))).await;
                let Some(whole) = gather(&mut chunks, *chunk) else { continue };
                (id, call) = whole;
            }
            match call {
                Err(error) => self.reply(&mut Pending(id), Err(error)).await,
                Ok(Call::Caller(caller)) => drop(self.caller.set(caller.into())),
                Ok(call) => drop(calls.spawn(self.clone().answer(call, Pending(id)))),
            }
            while calls.try_join_next().is_some() {}
            if calls.len() >= MAX_CALLS {
                calls.join_next().await;
            }
        }
        self.left.request(StopReason::ClientGone.into());
        calls.join_all().await;
    }

    async fn answer(self: Arc<Self>, call: Call, mut pending: Pending) {
        let outcome = self.dispatch(call, &mut pending).await;
        let cleaner = || self.caller.get().map_or_else(|| Cleaner::new([]), |caller| caller.cleaner());
        self.reply(&mut pending, outcome.map_err(|error| error.clean(&cleaner()).into())).await;
    }

    /// Does nothing for a call that has been replied to, or wants no reply.
    pub async fn reply(&self, pending: &mut Pending, outcome: Result<Value, RpcError>) {
        if let Some(id) = pending.0.take() {
            self.send(protocol::reply(&id, outcome)).await;
        }
    }

    pub async fn send(&self, lines: String) {
        let _ = self.out.send(lines).await;
    }

    pub fn caller(&self) -> Result<&Arc<Caller>> {
        let missing = || {
            Error::new(
                Code::Usage,
                "The host does not know whose config to use.",
                "Reach it through `agentproxy connect`.",
            )
        };
        self.caller.get().ok_or_else(missing)
    }
}

/// The request, once it is whole. `chunks` is `None` while the rest of one that is too long goes by.
fn gather(chunks: &mut Option<String>, chunk: Chunk) -> Option<(Option<Value>, Result<Call, RpcError>)> {
    *chunks = chunks
        .take()
        .filter(|text| text.len() + chunk.text.len() <= MAX_CHUNKED_BYTES)
        .map(|text| text + &chunk.text);
    chunk.last.then(|| match chunks.replace(String::new()) {
        Some(text) => protocol::read(text.as_bytes()),
        None => (Some(Value::Null), Err(protocol::too_large(MAX_CHUNKED_BYTES))),
    })
}
