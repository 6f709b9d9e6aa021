//! The event stream, guarded so that its parser sees only whole, valid, bounded lines.

use std::{io, time::Duration};

use bytes::Bytes;
use eventsource_stream::Eventsource;
use futures_util::{Stream, StreamExt, future::ready, stream::BoxStream};
use tokio::time::timeout;
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};

use super::http::{MAX_EVENT_BYTES, Server};
use crate::model::Result;

/// Two missed heartbeats, on either generation.
const SILENCE_LIMIT: Duration = Duration::from_secs(35);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const PHASE: &str = "the event subscription";

/// Each event's data. It ends when the stream breaks, stalls or passes the size limit.
pub type Events = BoxStream<'static, String>;

/// Returns after the server's first event, from which on no event is missed.
pub async fn subscribe(server: &Server, path: &str) -> Result<Events> {
    let connect = async {
        let (response, origin) = server.get(PHASE, path).unlimited().open().await?;
        let status = response.status();
        let chunks = futures_util::stream::unfold(response, |mut response| async {
            let chunk = timeout(SILENCE_LIMIT, response.chunk()).await.ok()?.ok()??;
            Some((chunk, response))
        });
        let mut events = parse(chunks, MAX_EVENT_BYTES);
        let first = events.next().await;
        first
            .map(|_| events)
            .ok_or_else(|| origin.unreachable(format!("it answered {status} and sent no event")))
    };
    timeout(CONNECT_LIMIT, connect)
        .await
        .unwrap_or_else(|_| Err(server.unreachable(PHASE, "it sent no event")))
}

fn parse(chunks: impl Stream<Item = Bytes> + Send + 'static, limit: usize) -> Events {
    let splitter = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), limit);
    let lines = FramedRead::new(StreamReader::new(chunks.map(io::Result::Ok)), splitter);
    let lines = lines.scan(0, move |event_bytes, line| {
        let line = line
            .ok()
            .map(|line| String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').to_owned() + "\n");
        ready(line.filter(|line| {
            *event_bytes = if line.trim().is_empty() { 0 } else { *event_bytes + line.len() - 1 };
            *event_bytes <= limit
        }))
    });
    lines
        .map(io::Result::Ok)
        .eventsource()
        .scan((), |(), event| ready(event.ok().map(|event| event.data)))
        .boxed()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    fn events(bytes: &[u8], chunk_size: usize, limit: usize) -> Vec<String> {
        let chunks: Vec<_> = bytes.chunks(chunk_size).map(Bytes::copy_from_slice).collect();
        parse(futures_util::stream::iter(chunks), limit).collect().now_or_never().unwrap()
    }

    #[test]
    fn a_bom_and_invalid_bytes_do_not_stop_the_stream() {
        let stream = b"\xef\xbb\xbfdata: a\xff\r\n\r\n: heartbeat\n\ndata: b\n\n";
        assert_eq!(events(stream, 2, 100), ["a\u{fffd}", "b"]);
    }

    #[test]
    fn an_event_past_the_limit_ends_the_stream() {
        assert_eq!(events(b"data: a\n\ndata: 0123456789\n\ndata: b\n\n", 3, 12), ["a"]);
        assert_eq!(events(b"data: 012\ndata: 345\n\n", 3, 12), [""; 0]);
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn events_survive_any_chunking(sent in proptest::collection::vec("[^\r\n]{1,20}", 0..8), size in 1..40usize) {
            let stream: String = sent.iter().map(|data| format!("data: {data}\n\n")).collect();
            prop_assert_eq!(events(stream.as_bytes(), size, 1000), sent);
        }
    }
}
