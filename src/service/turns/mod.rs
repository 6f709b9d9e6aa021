//! A host's turns: starting each once, and finding it again for whoever asks, now or later.

mod journal;
mod notify;
mod order;
mod recall;
mod resolve;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::{runtime::Handle, sync::mpsc, task::spawn_blocking};

use self::notify::Notifier;
pub use self::{
    journal::{Cursor, Journal, Reader},
    order::{Audience, Order, is_variable_name},
    recall::recall,
};
use super::{Services, caller::Caller, turn};
use crate::{
    model::{Code, Error, Event, Result, Session, Status},
    store::TurnRecord,
};

/// How much is kept of ended turns, for clients that come back to them.
const ENDED_TURNS: usize = 32;
const ENDED_BYTES: usize = 8 << 20;

/// Where a turn can be followed.
pub enum Place {
    Here(Arc<Journal>),
    /// Another host runs it. The turn's id is missing while that host is still starting it.
    Peer {
        host: String,
        session_id: String,
        turn_id: Option<String>,
    },
    Stored(Box<TurnRecord>),
}

#[derive(Default)]
pub struct Turns(Mutex<Vec<Arc<Journal>>>);

impl Turns {
    fn journals(&self) -> MutexGuard<'_, Vec<Arc<Journal>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stop_all(&self, reason: &Error) {
        self.journals().iter().for_each(|journal| journal.stop.request(reason.clone()));
    }

    /// Forgets the oldest ended turns, and those that never started, whose ids are free again.
    fn prune(&self) {
        let (mut journals, mut count, mut bytes) = (self.journals(), 0, 0);
        journals.reverse();
        journals.retain(|journal| {
            !journal.has_ended() || {
                (count, bytes) = (count + 1, bytes + journal.size());
                journal.has_started() && count <= ENDED_TURNS && bytes <= ENDED_BYTES
            }
        });
        journals.reverse();
    }
}

pub fn by_id(services: &Services, id: &str) -> Result<Option<Place>> {
    if let Some(journal) = services.turns.journals().iter().find(|journal| journal.turn_id == id) {
        return Ok(Some(Place::Here(journal.clone())));
    }
    let index = &services.pool.index;
    index.reconcile()?;
    let Some(record) = index.turn(id)? else { return Ok(None) };
    let session = index.session(record.result.session_id.as_deref().unwrap_or_default())?;
    let is_running = record.result.status == Status::Running
        && index.latest_turn(&session.id)?.is_some_and(|it| it.result.turn_id == id);
    Ok(Some(match session.host_id.filter(|host| is_running && *host != services.pool.host_id) {
        Some(host) => Place::Peer { host, session_id: session.id, turn_id: Some(id.into()) },
        None => Place::Stored(record.into()),
    }))
}

/// The session's running turn, or else its latest.
pub fn of_session(services: &Services, session: &Session) -> Result<Option<Place>> {
    let is_its =
        |journal: &&Arc<Journal>| !journal.has_ended() && journal.session_id().as_ref() == Some(&session.id);
    let running = services.turns.journals().iter().find(is_its).cloned();
    match (running, session.host_id.clone().filter(|host| *host != services.pool.host_id)) {
        (_, Some(host)) => Ok(Some(Place::Peer { host, session_id: session.id.clone(), turn_id: None })),
        (Some(journal), None) => Ok(Some(Place::Here(journal))),
        (None, None) => services
            .pool
            .index
            .latest_turn(&session.id)?
            .map_or(Ok(None), |it| by_id(services, &it.result.turn_id)),
    }
}

/// Starts the turn, unless its id shows that it has been started before.
pub fn start(services: &Arc<Services>, caller: Arc<Caller>, order: Order) -> Result<Place> {
    order.check()?;
    let digest = order.digest();
    if let Some(place) = by_id(services, &order.turn_id)? {
        let earlier = match &place {
            Place::Here(journal) => Some(journal.request_digest.clone()),
            _ => services.pool.index.turn(&order.turn_id)?.map(|record| record.request_digest),
        };
        let message =
            format!("The turn id {} was used for another prompt, or with other options.", order.turn_id);
        return if earlier == Some(digest) {
            Ok(place)
        } else {
            Err(Error::new(Code::Usage, message, "Give each turn a new random id."))
        };
    }
    let journal = Arc::new(Journal::new(&order.turn_id, digest));
    services.turns.journals().push(journal.clone());
    services.work.spawn(run(services.clone(), caller, order, journal.clone()));
    Ok(Place::Here(journal))
}

async fn run(services: Arc<Services>, caller: Arc<Caller>, order: Order, journal: Arc<Journal>) {
    // It reads many files, so on a thread where a slow disk holds up no other turn.
    let shared = (services.clone(), caller.clone(), journal.clone());
    let resolved = spawn_blocking(move || {
        Handle::current().block_on(resolve::resolve(&shared.0, &shared.1, order, &shared.2))
    });
    match resolved.await.unwrap_or_else(|_| Err(Error::host_lost())) {
        Err(error) => journal.refuse(error.clean(&caller.cleaner())),
        Ok((request, notifier)) => {
            journal.is_for(&request.target.provider_id, request.session_id.as_deref());
            let (notify, events) = mpsc::unbounded_channel();
            if let Some(notifier) = notifier {
                let journal = journal.clone();
                services.work.spawn(notifier.run(events, move |warning| {
                    if !journal.has_ended() {
                        journal.add(&warning);
                    }
                }));
            }
            let emit = |event: Event| {
                journal.add(&event);
                if Notifier::is_told_of(&event) && journal.has_started() {
                    let _ = notify.send(event);
                }
            };
            emit(Event::Result(turn::run(&services, request, &journal.stop, &emit).await.into()));
        }
    }
    services.turns.prune();
}
