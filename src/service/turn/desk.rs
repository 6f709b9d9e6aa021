//! The requests that wait for a person in this host. The first reply to one wins.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::mpsc::UnboundedSender;

use crate::model::{Approval, Code, Decider, Error, Reply, Resolution, Result, Subject};

/// How many closed requests a late reply can be told about.
const REMEMBERED: usize = 256;

pub type Replies = UnboundedSender<(String, Reply)>;

#[derive(Default)]
pub struct Desk(Mutex<Requests>);

#[derive(Default)]
struct Requests {
    /// The sender is gone once a reply is on its way.
    open: Vec<(Approval, Option<Replies>)>,
    closed: VecDeque<(String, &'static str)>,
}

impl Desk {
    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn post(&self, approval: Approval, replies: Replies) {
        self.requests().open.push((approval, Some(replies)));
    }

    pub(super) fn close(&self, id: &str, decision: Resolution, by: Option<Decider>) {
        let outcome = match decision {
            _ if by == Some(Decider::Timeout) => "it was denied when its time ran out",
            Resolution::Allowed => "it was already allowed",
            Resolution::Denied => "it was already denied",
            Resolution::Answered => "it was already answered",
            Resolution::Withdrawn => "the agent stopped waiting for it",
        };
        let Requests { open, closed } = &mut *self.requests();
        open.retain(|(approval, _)| approval.id != id);
        closed.push_front((id.into(), outcome));
        closed.truncate(REMEMBERED);
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Approval> {
        let open = &self.requests().open;
        open.iter().filter(|(_, replies)| replies.is_some()).map(|(approval, _)| approval.clone()).collect()
    }

    pub fn knows(&self, id: &str) -> bool {
        let Requests { open, closed } = &*self.requests();
        open.iter().any(|(approval, _)| approval.id == id) || closed.iter().any(|(closed, _)| closed == id)
    }

    pub fn reply(&self, id: &str, reply: Reply) -> Result<()> {
        let Requests { open, closed } = &mut *self.requests();
        let outcome = match open.iter_mut().find(|(approval, _)| approval.id == id) {
            Some((approval, replies @ Some(_))) => {
                require_fit(&approval.subject, &reply)?;
                let _ = replies.take().map(|replies| replies.send((id.into(), reply)));
                return Ok(());
            }
            Some(_) => "another reply came first",
            None => (closed.iter().find(|(closed, _)| closed == id))
                .map_or("it was answered, its turn has ended, or there never was one", |(_, outcome)| {
                    outcome
                }),
        };
        let message = format!("The request {id} is not open: {outcome}.");
        Err(Error::new(
            Code::ApprovalNotFound,
            message,
            "This reply changed nothing. See `agentproxy approvals list`.",
        ))
    }
}

fn require_fit(subject: &Subject, reply: &Reply) -> Result<()> {
    let (problem, next) = match (subject, reply) {
        (_, Reply::Deny { .. })
        | (Subject::Permission { .. } | Subject::Plan { .. }, Reply::Allow { .. }) => return Ok(()),
        (Subject::Question { questions }, Reply::Answer { answers }) if answers.len() == questions.len() => {
            return Ok(());
        }
        (Subject::Question { questions }, Reply::Answer { .. }) => {
            (format!("Questions in the request: {}.", questions.len()), "Give one answer for each.")
        }
        (Subject::Question { .. }, Reply::Allow { .. }) => {
            ("The request is a question.".into(), "Answer or deny it.")
        }
        (_, Reply::Answer { .. }) => ("The request asks for permission.".into(), "Allow or deny it."),
    };
    Err(Error::new(Code::Usage, problem, next))
}
