//! The calling side of a connection, to a host on this machine or through SSH.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    process::Child,
    sync::mpsc::{self, UnboundedSender},
    time::timeout,
};

use super::{
    protocol::{Call, EVENT, MAX_LINE_BYTES, Request, RpcError},
    types::{Chunk, TurnEvent},
};
use crate::model::{Code, Error, Result};

const CLOSE_LIMIT: Duration = Duration::from_secs(30);

pub enum Message {
    Event(TurnEvent),
    Reply(u64, Result<Box<RawValue>>),
}

pub struct Client {
    reader: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// The part of a line that has come so far.
    line: Vec<u8>,
    outgoing: UnboundedSender<Vec<u8>>,
    last_id: u64,
    /// A private host or `ssh`, which ends when the connection does.
    pub(super) child: Option<Child>,
}

impl Client {
    pub(super) fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        mut writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let (outgoing, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await {
                writer.write_all(&line).await?;
            }
            std::io::Result::Ok(())
        });
        Self {
            reader: BufReader::with_capacity(64 << 10, Box::new(reader)),
            line: Vec::new(),
            outgoing,
            last_id: 0,
            child: None,
        }
    }

    /// Returns the id that the reply will have.
    pub fn send(&mut self, call: &Call) -> Result<u64> {
        self.last_id += 1;
        self.write(Some(self.last_id), call).map(|()| self.last_id)
    }

    /// Sends a call that gets no reply.
    pub fn tell(&self, call: impl Into<Call>) -> Result<()> {
        self.write(None, &call.into())
    }

    fn write(&self, id: Option<u64>, call: &Call) -> Result<()> {
        let line = line(id, call)?;
        if line.len() <= MAX_LINE_BYTES {
            let _ = self.outgoing.send(line.into());
            return Ok(());
        }
        let mut rest = line.as_str();
        while !rest.is_empty() {
            // Quoting JSON again at most doubles it.
            let (text, after) = rest.split_at(rest.floor_char_boundary(MAX_LINE_BYTES / 4));
            self.tell(Chunk { text: text.into(), last: after.is_empty() })?;
            rest = after;
        }
        Ok(())
    }

    /// Loses nothing if it is dropped halfway. A line that is no message, such as a login banner, is passed over.
    pub async fn next(&mut self) -> Result<Message> {
        #[derive(Deserialize)]
        struct Incoming<'a> {
            id: Option<u64>,
            method: Option<&'a str>,
            #[serde(borrow)]
            params: Option<&'a RawValue>,
            result: Option<Box<RawValue>>,
            error: Option<RpcError>,
        }
        loop {
            self.reader
                .read_until(b'\n', &mut self.line)
                .await
                .ok()
                .filter(|length| *length > 0)
                .ok_or_else(Error::host_lost)?;
            let line = std::mem::take(&mut self.line);
            return match serde_json::from_slice(&line) {
                Ok(Incoming { id: None, error: Some(error), .. }) => Err(error.data.into()),
                Ok(Incoming { id: Some(id), error: Some(error), .. }) => {
                    Ok(Message::Reply(id, Err(error.data.into())))
                }
                Ok(Incoming { id: Some(id), result, .. }) => {
                    Ok(Message::Reply(id, Ok(result.unwrap_or_default())))
                }
                Ok(Incoming { method: Some(EVENT), params: Some(params), .. }) => {
                    serde_json::from_str(params.get()).map(Message::Event).map_err(unreadable)
                }
                _ => continue,
            };
        }
    }

    pub async fn call<T: DeserializeOwned>(&mut self, call: impl Into<Call>) -> Result<T> {
        let sent = self.send(&call.into())?;
        loop {
            match self.next().await? {
                Message::Reply(id, result) if id == sent => {
                    return serde_json::from_str(result?.get()).map_err(unreadable);
                }
                _ => {}
            }
        }
    }

    /// Returns once a private host, and so all that it started, has ended.
    pub async fn close(self) {
        drop((self.reader, self.outgoing));
        if let Some(mut child) = self.child {
            let _ = timeout(CLOSE_LIMIT, child.wait()).await;
        }
    }
}

pub(super) fn line(id: Option<u64>, call: &Call) -> Result<String> {
    let json = serde_json::to_string(&Request { jsonrpc: "2.0", id, call });
    json.map(|json| json + "\n").map_err(|error| Error::new(Code::Usage, error, "Use paths that are UTF-8."))
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::new(
        Code::HostFailed,
        format!("Cannot read the host's message: {error}"),
        "Use the same version of agentproxy on both sides.",
    )
}
