//! The result of a turn that no host remembers: from the index, with the answer read from the agent.

use std::time::Duration;

use crate::{
    model::{Code, Entry, Error, Result, Snapshot, Status},
    service::{
        Services,
        access::Access,
        caller::Caller,
        sessions,
        turn::{answer_digest, parse_output},
    },
    store::TurnRecord,
};

/// An answer is in several pieces where a model was cut off and went on.
const MOST_PIECES: usize = 16;

pub async fn recall(services: &Services, caller: &Caller, record: TurnRecord) -> Result<Snapshot> {
    let TurnRecord { mut result, answer_digest: digest, wants_output, has_output, .. } = record;
    if result.status == Status::Running {
        let duration = Duration::from_millis(result.duration_ms);
        result = result.ended(Some(Error::host_lost().clean(&caller.cleaner())), duration);
    }
    if let Some(digest) = digest {
        let session = services.pool.index.session(result.session_id.as_deref().unwrap_or_default())?;
        let target = sessions::target_of(caller, &session).await?;
        let access = Access::open(&services.pool, &target).await?;
        let (read, provider) = (access.read(&session).await, access.provider);
        access.close().await;
        let (archive, cleaner) =
            read.map_err(|error| sessions::elsewhere(error, &session, &target).clean(&target.cleaner()))?;
        // Searched unmasked, since what is known to be secret can differ from then.
        let entries = provider.transcript(&archive, &cleaner.for_output(false)).entries;
        let shown = cleaner.for_output(target.redact);
        match find(&entries, &result.turn_id, &digest) {
            Some(answer) => {
                result.output =
                    parse_output(&answer).ok().filter(|_| has_output).map(|output| shown.json(&output));
                result.answer = shown.clean(&answer);
            }
            // The agent need not keep text that was cut off.
            None if !result.ok => {}
            None => {
                let message = "The turn completed, but the agent's history no longer holds its answer.";
                return Err(Error::new(
                    Code::AgentFailed,
                    message,
                    "See `agentproxy sessions show --transcript`.",
                ));
            }
        }
    }
    Ok(Snapshot { wants_output, ..Snapshot::new(result) })
}

fn find(entries: &[Entry], turn_id: &str, digest: &str) -> Option<String> {
    let texts = entries
        .iter()
        .filter_map(|entry| if let Entry::Assistant { text } = entry { Some(&**text) } else { None });
    let texts: Vec<_> = texts.collect();
    let mut joined = (1..=MOST_PIECES).flat_map(|pieces| texts.windows(pieces).rev()).map(<[&str]>::concat);
    joined.find(|text| answer_digest(turn_id, text) == digest)
}
