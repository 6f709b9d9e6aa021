//! One turn's numbered events, for any number of readers that come and go. No reader holds the turn up.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    model::{Event, Failure, Snapshot, Stop, TurnResult, new_id},
    service::turn::Unapplied,
};

/// What is kept for a client that may come back.
const REPLAY_BYTES: usize = 1 << 20;
/// What is kept for a connected reader that has fallen behind.
const BACKLOG_BYTES: usize = 16 << 20;
/// What an event takes in memory besides its text.
const OVERHEAD: usize = 32;
const BATCH_BYTES: usize = 32 << 10;

/// The last event that a client has.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    pub epoch: String,
    pub seq: u64,
}

pub struct Journal {
    pub turn_id: String,
    pub request_digest: String,
    pub epoch: String,
    pub stop: Stop,
    pub unapplied: Unapplied,
    state: watch::Sender<State>,
}

struct State {
    snapshot: Snapshot,
    /// Known from before the turn has started, if it resumes one.
    session_id: Option<String>,
    /// As JSON. The first has the number `dropped + 1`.
    events: VecDeque<Box<str>>,
    dropped: u64,
    bytes: usize,
    readers: Vec<Weak<AtomicU64>>,
    has_ended: bool,
    /// Why it ended without having started.
    failure: Option<Failure>,
}

impl State {
    fn last(&self) -> u64 {
        self.dropped + self.events.len() as u64
    }

    fn trim(&mut self) {
        if self.bytes <= REPLAY_BYTES {
            return;
        }
        self.readers.retain(|reader| reader.strong_count() > 0);
        let places = self.readers.iter().filter_map(Weak::upgrade).map(|seq| seq.load(Ordering::Relaxed));
        // One that has already lost its place holds nothing back.
        let slowest = places.filter(|seq| *seq >= self.dropped).min().unwrap_or(u64::MAX);
        while self.events.len() > 1
            && self.bytes > if self.dropped < slowest { REPLAY_BYTES } else { BACKLOG_BYTES }
        {
            self.bytes -= self.events.pop_front().map_or(0, |event| event.len() + OVERHEAD);
            self.dropped += 1;
        }
    }
}

impl Journal {
    pub fn new(turn_id: &str, request_digest: String) -> Self {
        let state = State {
            snapshot: Snapshot::new(TurnResult::new(turn_id, "")),
            session_id: None,
            events: VecDeque::new(),
            dropped: 0,
            bytes: 0,
            readers: Vec::new(),
            has_ended: false,
            failure: None,
        };
        Self {
            turn_id: turn_id.into(),
            request_digest,
            epoch: new_id("ep"),
            stop: Stop::default(),
            unapplied: Unapplied::default(),
            state: watch::Sender::new(state),
        }
    }

    pub fn is_for(&self, provider: &str, session: Option<&str>) {
        self.state.send_modify(|state| {
            (state.snapshot.turn.provider_id, state.session_id) =
                (provider.into(), session.map(String::from));
        });
    }

    pub fn add(&self, event: &Event) {
        let json: Box<str> = serde_json::to_string(event).unwrap_or_default().into();
        self.state.send_modify(|state| {
            state.snapshot.learn(event);
            match event {
                Event::Started { session_id, .. } => state.session_id = Some(session_id.clone()),
                Event::Result(result) => (state.has_ended, state.failure) = (true, result.error.clone()),
                _ => {}
            }
            state.bytes += json.len() + OVERHEAD;
            state.events.push_back(json);
            state.trim();
        });
    }

    /// Ends a turn that never got as far as having a result.
    pub fn refuse(&self, failure: Failure) {
        self.state.send_modify(|state| (state.has_ended, state.failure) = (true, Some(failure)));
    }

    /// Why it ended without a result, if it did.
    pub fn refusal(&self) -> Option<Failure> {
        let state = self.state.borrow();
        state.failure.clone().filter(|_| state.snapshot.turn.provider_id.is_empty())
    }

    pub fn session_id(&self) -> Option<String> {
        self.state.borrow().session_id.clone()
    }

    pub fn has_started(&self) -> bool {
        self.state.borrow().snapshot.turn.session_id.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.state.borrow().has_ended
    }

    /// About what it takes in memory.
    pub fn size(&self) -> usize {
        let state = self.state.borrow();
        state.bytes + state.snapshot.turn.answer.len()
    }

    /// The session's id once the prompt is on its way, or why it never was.
    pub async fn started(&self) -> Result<String, Option<Failure>> {
        let mut changes = self.state.subscribe();
        let state =
            changes.wait_for(|state| state.has_ended || state.snapshot.turn.session_id.is_some()).await;
        state
            .map_err(|_| None)
            .and_then(|state| state.snapshot.turn.session_id.clone().ok_or(state.failure.clone()))
    }

    pub async fn ended(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.has_ended).await;
    }

    /// Without a cursor it reads from the start.
    pub fn read(self: &Arc<Self>, after: Option<Cursor>) -> Reader {
        let known = after.map_or(Some(0), |after| {
            Some(after.seq).filter(|seq| after.epoch == self.epoch && *seq <= self.state.borrow().last())
        });
        let seq = Arc::new(AtomicU64::new(known.unwrap_or(u64::MAX)));
        self.state.send_if_modified(|state| {
            state.readers.retain(|reader| reader.strong_count() > 0);
            state.readers.push(Arc::downgrade(&seq));
            false
        });
        Reader { changes: self.state.subscribe(), journal: self.clone(), seq }
    }
}

pub struct Reader {
    pub journal: Arc<Journal>,
    changes: watch::Receiver<State>,
    /// The last one read; the maximum for a place that the journal never had.
    seq: Arc<AtomicU64>,
}

impl Reader {
    /// Waits for events, and gives some to `write` with their numbers. False once there will be no more.
    pub async fn next(&mut self, mut write: impl FnMut(u64, &str)) -> bool {
        let mut seq = self.seq.load(Ordering::Relaxed);
        let Ok(state) = self.changes.wait_for(|state| state.has_ended || state.last() != seq).await else {
            return false;
        };
        if seq == state.last() {
            return false;
        }
        if !(state.dropped..=state.last()).contains(&seq) {
            // The result still follows as an event of its own.
            seq = state.last().saturating_sub(state.has_ended.into());
            write(
                seq,
                &serde_json::to_string(&Event::Reset { snapshot: state.snapshot.clone().into() })
                    .unwrap_or_default(),
            );
        }
        let mut bytes = 0;
        for event in state.events.range((seq - state.dropped) as usize..) {
            (seq, bytes) = (seq + 1, bytes + event.len() + OVERHEAD);
            write(seq, event);
            if bytes > BATCH_BYTES {
                break;
            }
        }
        self.seq.store(seq, Ordering::Relaxed);
        true
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::text::Cleaner;

    /// Reads all that is there into `text`, as a client would, and says how many resets that took.
    fn catch_up(reader: &mut Reader, cursor: &mut Cursor, text: &mut String) -> usize {
        let mut resets = 0;
        let mut write = |seq, json: &str| {
            match serde_json::from_str(json).unwrap() {
                Event::Reset { snapshot } => (*text, resets) = (snapshot.text.into(), resets + 1),
                Event::Text { text: more } if seq == cursor.seq + 1 => text.push_str(&more),
                other => panic!("{other:?} as number {seq}, after {}", cursor.seq),
            }
            cursor.seq = seq;
        };
        while reader.next(&mut write).now_or_never() == Some(true) {}
        resets
    }

    fn piece(text: &str) -> Event {
        Event::Text { text: Cleaner::new([]).for_output(false).clean(text) }
    }

    #[test]
    fn a_stalled_reader_is_kept_a_bounded_backlog_and_then_reset() {
        let journal = Arc::new(Journal::new("turn", String::new()));
        let (mut reader, mut cursor, mut text) = (journal.read(None), Cursor::default(), String::new());
        let event = piece(&"x".repeat(1 << 20));
        (0..4).for_each(|_| journal.add(&event));
        assert_eq!(catch_up(&mut reader, &mut cursor, &mut text), 0);
        (0..18).for_each(|_| journal.add(&event));
        assert!(journal.size() < 2 * REPLAY_BYTES);
        assert_eq!((catch_up(&mut reader, &mut cursor, &mut text), text.len()), (1, 22 << 20));
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(24))]

        #[test]
        fn a_reader_that_comes_and_goes_ends_with_the_whole_text(
            absences in prop::collection::vec(prop::collection::vec(1..400_000usize, 0..6), 1..4),
        ) {
            let journal = Arc::new(Journal::new("turn", String::new()));
            let (mut cursor, mut said, mut seen) = (Cursor { epoch: journal.epoch.clone(), seq: 0 }, String::new(), String::new());
            for lengths in absences {
                for (length, letter) in lengths.iter().zip('a'..) {
                    let text = letter.to_string().repeat(*length);
                    journal.add(&piece(&text));
                    said += &text;
                }
                let resets = catch_up(&mut journal.read(Some(cursor.clone())), &mut cursor, &mut seen);
                prop_assert!(seen == said && (resets == 0 || lengths.iter().sum::<usize>() > REPLAY_BYTES - 1000));
            }
        }
    }
}
