//! A turn's events as a client gets them, each once, across links that drop.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Call, Client, Remote,
    client::Message,
    types::{Subscribe, TurnEvent},
};
use crate::{
    model::{Code, Error, Event, Result},
    service::turns::Cursor,
};

const RECONNECT_FOR: Duration = Duration::from_secs(10 * 60);
/// For a client that has been told to stop.
const RECONNECT_BRIEFLY: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub enum Update {
    Event(Event),
    /// A call other than the opening one failed.
    Refused(Error),
    Dropped,
    Reconnected,
}

pub struct Feed {
    client: Option<Client>,
    remote: Option<Remote>,
    /// Starts or joins the turn, and is safe to repeat. Its id follows it.
    opening: (Call, u64),
    /// The calls without a reply, which a new link must carry again.
    unanswered: Vec<(Call, u64)>,
    dropped_at: Instant,
    patience: Duration,
}

impl Feed {
    pub fn open(mut client: Client, remote: Option<Remote>, opening: Call) -> Result<Self> {
        let id = client.send(&opening)?;
        Ok(Self {
            client: Some(client),
            remote,
            opening: (opening, id),
            unanswered: Vec::new(),
            dropped_at: Instant::now(),
            patience: RECONNECT_FOR,
        })
    }

    pub fn send(&mut self, call: Call) -> Result<()> {
        if matches!(call, Call::Cancel(_)) {
            (self.dropped_at, self.patience) = (Instant::now(), RECONNECT_BRIEFLY);
        }
        let id = self.client.as_mut().map_or(Ok(0), |client| client.send(&call))?;
        self.unanswered.push((call, id));
        Ok(())
    }

    /// Loses nothing if it is dropped halfway.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            let Some(client) = &mut self.client else {
                return self.reconnect().await.map(|()| Update::Reconnected);
            };
            match client.next().await {
                Ok(Message::Event(TurnEvent { turn_id, epoch, seq, event })) => {
                    let after = Some(Cursor { epoch, seq });
                    self.opening.0 =
                        Subscribe { turn_id: Some(turn_id), after, ..Subscribe::default() }.into();
                    return Ok(Update::Event(event));
                }
                Ok(Message::Reply(id, reply)) if id == self.opening.1 => drop(reply?),
                Ok(Message::Reply(id, reply)) => {
                    self.unanswered.retain(|(_, sent)| *sent != id);
                    if let Err(error) = reply {
                        return Ok(Update::Refused(error));
                    }
                }
                Err(error) if error.code == Code::RuntimeLost && self.remote.is_some() => {
                    (self.client, self.dropped_at) = (None, Instant::now());
                    return Ok(Update::Dropped);
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let mut last_error = None;
        let tries = async {
            loop {
                sleep((self.dropped_at.elapsed() / 2).clamp(Duration::from_millis(100), LONGEST_PAUSE)).await;
                match remote.connect(false).await {
                    Ok(client) => return client,
                    Err(error) => last_error = Some(error.message),
                }
            }
        };
        let mut client = timeout_at(self.dropped_at + self.patience, tries).await.map_err(|_| {
            let message =
                format!("The link to {} is lost. {}", remote.destination, last_error.unwrap_or_default());
            Error::new(
                Code::LinkLost,
                message,
                "The turn goes on there: use `sessions watch`, `wait` or `abort` with --host.",
            )
        })?;
        for (call, id) in std::iter::once(&mut self.opening).chain(&mut self.unanswered) {
            *id = client.send(call)?;
        }
        self.client = Some(client);
        Ok(())
    }

    pub async fn close(self) {
        // Dropping `ssh` ends it, which waiting for a turn that goes on would not.
        if let Some(client) = self.client.filter(|_| self.remote.is_none()) {
            client.close().await;
        }
    }
}
