//! Serves one client.

use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    net::{UnixStream, unix::OwnedWriteHalf},
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::JoinSet,
};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::protocol::{self, Call, Request, StopReason};
use crate::{
    model::{Code, Error, Failure, Stop},
    service::{self, Services},
    text::Cleaner,
};

pub async fn serve(stream: UnixStream, services: Arc<Services>) {
    let (reader, writer) = stream.into_split();
    // Unbounded, so that a client that stops reading holds up no turn and no timer.
    let (out, outgoing) = mpsc::unbounded_channel();
    let _ =
        out.send(protocol::notification(protocol::HELLO, json!({ "version": env!("CARGO_PKG_VERSION") })));
    let writing = tokio::spawn(write(writer, outgoing));
    let (stop, mut calls) = (Stop::default(), JoinSet::new());
    let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(protocol::MAX_REQUEST_BYTES));
    while let Some(Ok(line)) = lines.next().await {
        let (services, stop, out) = (services.clone(), stop.clone(), out.clone());
        calls.spawn(async move {
            let request = serde_json::from_str::<Request>(&line);
            drop(line);
            let (id, outcome) = match request {
                Ok(request) => (request.id, dispatch(request.call, &services, &stop, &out).await),
                Err(error) => {
                    let message = format!("The host cannot read a request at column {}.", error.column());
                    (
                        Some(Value::Null),
                        Err(Error::new(Code::Usage, message, "Use the same build as the host.")
                            .clean(&Cleaner::new([]))),
                    )
                }
            };
            let _ = id.map(|id| out.send(protocol::reply(&id, outcome)));
        });
    }
    stop.request(StopReason::ClientGone.into());
    while calls.join_next().await.is_some() {}
    writing.abort();
}

async fn dispatch(
    call: Call,
    services: &Services,
    stop: &Stop,
    out: &UnboundedSender<String>,
) -> Result<Value, Failure> {
    match call {
        Call::Run(request) => {
            let emit = |event| drop(out.send(protocol::notification(protocol::EVENT, event)));
            Ok(json!(service::turn::run(services, *request, stop, emit).await))
        }
        Call::Stop { reason } => {
            stop.request(reason.into());
            Ok(json!({}))
        }
        Call::Reply { id, reply } => services
            .desk
            .reply(&id, reply)
            .map(|()| json!({}))
            .map_err(|error| error.clean(&Cleaner::new([]))),
        Call::Abort { id } => Ok(services.turns.abort(&id).await.into()),
        Call::Task { target, task } => service::perform(&services.pool, &target, task, stop)
            .await
            .map_err(|error| error.clean(&target.cleaner())),
        Call::StopRuntime { id } => {
            services.pool.stop(id.as_deref()).await;
            Ok(json!({}))
        }
    }
}

async fn write(writer: OwnedWriteHalf, mut outgoing: UnboundedReceiver<String>) -> std::io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(line) = outgoing.recv().await {
        writer.write_all(line.as_bytes()).await?;
        writer.write_all(b"\n").await?;
        if outgoing.is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}
