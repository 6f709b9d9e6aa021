//! Sends a turn's events to a client: from this host's journal, from another host, or from the index.

use std::sync::{Arc, OnceLock, PoisonError};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    client::Message,
    connection::{Connection, Pending},
    protocol::EventLines,
    types::{Subscribe, TurnEvent, TurnRef},
};
use crate::{
    model::{Code, Error, Event, Failure, Result, Snapshot, TurnResult},
    service::turns::{self, Cursor, Order, Place, Reader},
    text::Cleaner,
};

/// No journal has this epoch.
const FROM_INDEX: &str = "stored";

impl Connection {
    pub async fn start(&self, order: Order, pending: &mut Pending) -> Result<Value> {
        let (turn_id, subscribes, stops) = (order.turn_id.clone(), order.subscribe, order.stop_on_disconnect);
        let journal = match turns::start(&self.services, self.caller()?.clone(), order)? {
            Place::Here(journal) => journal,
            _ if subscribes => {
                return self
                    .subscribe(Subscribe { turn_id: Some(turn_id), ..Subscribe::default() }, pending)
                    .await;
            }
            Place::Peer { session_id, .. } => {
                return Ok(json!(TurnRef { turn_id, session_id: Some(session_id) }));
            }
            Place::Stored(record) => {
                return Ok(json!(TurnRef { turn_id, session_id: record.result.session_id }));
            }
        };
        if stops {
            let (journal, left) = (Arc::clone(&journal), self.left.clone());
            tokio::spawn(async move {
                tokio::select! {
                    reason = left.requested() => journal.stop.request(reason),
                    () = journal.ended() => {}
                }
            });
        }
        let reader = subscribes.then(|| journal.read(None));
        let events =
            futures_util::future::OptionFuture::from(reader.map(|reader| self.send_journal(reader, true)));
        let started = async {
            let session_id = Some(journal.started().await?);
            self.reply(pending, Ok(json!(TurnRef { turn_id, session_id }))).await;
            Ok::<_, Option<Failure>>(Value::Null)
        };
        // An error is sent after the events, so that a client has the whole result by then.
        tokio::join!(events, started).1.map_err(|failure| failure.map_or_else(Error::host_lost, Error::from))
    }

    pub async fn subscribe(&self, subscribe: Subscribe, pending: &mut Pending) -> Result<Value> {
        let Subscribe { turn_id, session_id, after, brief } = subscribe;
        let mut place = self.place(turn_id.as_deref(), session_id.as_deref())?;
        if let Some(Place::Peer { host, session_id, turn_id }) = place {
            let at_peer =
                Subscribe { turn_id: turn_id.clone(), session_id: Some(session_id.clone()), after, brief };
            let mut turn_id = turn_id;
            if self.send_from_peer(&host, at_peer, &mut turn_id, pending).await.is_ok() {
                return Ok(Value::Null);
            }
            // That host has ended, so the index has the outcome.
            self.services.pool.index.hosts.ended(&host).await;
            place = self.place(turn_id.as_deref(), Some(&session_id))?;
            return self.send_from(place, Some(Cursor::default()), brief, pending).await;
        }
        self.send_from(place, after, brief, pending).await
    }

    async fn send_from(
        &self,
        place: Option<Place>,
        after: Option<Cursor>,
        brief: bool,
        pending: &mut Pending,
    ) -> Result<Value> {
        match place {
            Some(Place::Here(journal)) => {
                let (reader, turn_id) = (journal.read(after), journal.turn_id.clone());
                self.reply(pending, Ok(json!(TurnRef { turn_id, session_id: journal.session_id() }))).await;
                self.send_journal(reader, false).await;
                self.require_result(&journal).await;
            }
            Some(Place::Stored(mut record)) => {
                record.answer_digest.take_if(|_| brief);
                let known = record.result.clone();
                let snapshot = match turns::recall(&self.services, self.caller()?, *record).await {
                    Err(error) if pending.is_replied() => failed(known, &error),
                    recalled => recalled?,
                };
                let TurnResult { turn_id, session_id, .. } = snapshot.turn.clone();
                self.reply(pending, Ok(json!(TurnRef { turn_id, session_id }))).await;
                self.send_ending(snapshot).await;
            }
            Some(Place::Peer { .. }) => return Err(Error::host_lost()),
            None => {
                let message =
                    "There is no such turn: none was run through this agentproxy, or it never started.";
                return Err(Error::new(
                    Code::TurnNotFound,
                    message,
                    "Start one, or read the session with `sessions show --transcript`.",
                ));
            }
        }
        Ok(Value::Null)
    }

    /// A subscription that has been accepted always ends in a result, also if the turn is then refused.
    async fn require_result(&self, journal: &turns::Journal) {
        if let Some(refusal) = journal.refusal() {
            self.send_ending(failed(TurnResult::new(&journal.turn_id, ""), &refusal.into())).await;
        }
    }

    async fn send_ending(&self, snapshot: Snapshot) {
        let (format, mut lines) = (EventLines::new(&snapshot.turn.turn_id, FROM_INDEX), String::new());
        let result = Event::Result(snapshot.turn.clone().into());
        format.write(&mut lines, 0, &json!(Event::Reset { snapshot: snapshot.into() }).to_string());
        format.write(&mut lines, 1, &json!(result).to_string());
        self.send(lines).await;
    }

    async fn send_journal(&self, mut reader: Reader, is_starter: bool) {
        let turn_id = reader.journal.turn_id.clone();
        let format = EventLines::new(&turn_id, &reader.journal.epoch);
        let (journal, redacts) = (reader.journal.clone(), OnceLock::new());
        let wants_masks = || {
            let config = self.caller.get().and_then(|caller| caller.config().ok());
            !is_starter && config.is_none_or(|config| config.logging.redact)
        };
        let write = |lines: &mut String, seq, event: &str| match &*journal.unapplied.borrow() {
            Some(cleaner) if *redacts.get_or_init(wants_masks) => {
                format.write(lines, seq, &masked(event, cleaner))
            }
            _ => format.write(lines, seq, event),
        };
        let sending = async {
            let mut lines = String::new();
            while reader.next(|seq, event| write(&mut lines, seq, event)).await {
                self.send(std::mem::take(&mut lines)).await;
            }
        };
        self.while_subscribed(&turn_id, sending).await;
    }

    /// Fails if that host ends before the turn's result. `turn_id` is set once it is known.
    async fn send_from_peer(
        &self,
        host: &str,
        subscribe: Subscribe,
        turn_id: &mut Option<String>,
        pending: &mut Pending,
    ) -> Result<()> {
        let mut peer = self.peer(host).await?.ok_or_else(Error::host_lost)?;
        let turn: TurnRef = peer.call(subscribe).await?;
        self.reply(pending, Ok(json!(turn))).await;
        let sending = async {
            loop {
                let Message::Event(TurnEvent { turn_id, epoch, seq, event }) = peer.next().await? else {
                    continue;
                };
                let mut line = String::new();
                EventLines::new(&turn_id, &epoch).write(&mut line, seq, &json!(event).to_string());
                self.send(line).await;
                if matches!(event, Event::Result(_)) {
                    return Ok(());
                }
            }
        };
        self.while_subscribed(turn_id.insert(turn.turn_id), sending).await.unwrap_or(Ok(()))
    }

    /// A later subscription to the same turn takes this one's place.
    async fn while_subscribed<T>(&self, turn_id: &str, sending: impl Future<Output = T>) -> Option<T> {
        let ended = CancellationToken::new();
        self.unsubscribe(turn_id);
        self.subscriptions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(turn_id.into(), ended.clone());
        let sent = ended.run_until_cancelled(sending).await;
        if !ended.is_cancelled() {
            self.unsubscribe(turn_id);
        }
        sent
    }

    pub fn unsubscribe(&self, turn_id: &str) {
        let removed = self.subscriptions.lock().unwrap_or_else(PoisonError::into_inner).remove(turn_id);
        removed.inspect(CancellationToken::cancel);
    }
}

/// A secret can span several pieces of text, so those are emptied. The result still has the answer.
fn masked(event: &str, cleaner: &Cleaner) -> String {
    let mut event: Value = serde_json::from_str(event).unwrap_or_default();
    for piece in ["/text", "/snapshot/text"] {
        event.pointer_mut(piece).into_iter().for_each(|text| *text = "".into());
    }
    cleaner.json(&event).to_string()
}

fn failed(known: TurnResult, error: &Error) -> Snapshot {
    let duration = std::time::Duration::from_millis(known.duration_ms);
    Snapshot::new(known.ended(Some(error.clean(&Cleaner::new([]))), duration))
}
