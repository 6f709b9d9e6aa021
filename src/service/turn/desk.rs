//! The requests that wait for a person in this host. The first reply to one wins.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc::UnboundedSender;

use crate::model::{Approval, Code, Error, Reply, Result, Subject};

pub type Replies = UnboundedSender<(String, Reply)>;

#[derive(Default)]
pub struct Desk(Mutex<Vec<(Approval, Replies)>>);

impl Desk {
    fn open(&self) -> MutexGuard<'_, Vec<(Approval, Replies)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn post(&self, approval: Approval, replies: Replies) {
        self.open().push((approval, replies));
    }

    pub(super) fn take_back(&self, id: &str) {
        self.open().retain(|(approval, _)| approval.id != id);
    }

    pub fn reply(&self, id: &str, reply: Reply) -> Result<()> {
        let mut open = self.open();
        let at = open.iter().position(|(approval, _)| approval.id == id).ok_or_else(|| {
            Error::new(
                Code::ApprovalNotFound,
                format!("The request {id} is no longer open."),
                "Nothing was changed.",
            )
        })?;
        require_fit(&open[at].0.subject, &reply)?;
        let _ = open.remove(at).1.send((id.into(), reply));
        Ok(())
    }
}

fn require_fit(subject: &Subject, reply: &Reply) -> Result<()> {
    let (problem, next) = match (subject, reply) {
        (_, Reply::Deny { .. }) | (Subject::Permission { .. }, Reply::Allow { .. }) => return Ok(()),
        (Subject::Question { questions }, Reply::Answer { answers }) if answers.len() == questions.len() => {
            return Ok(());
        }
        (Subject::Question { questions }, Reply::Answer { .. }) => {
            (format!("The request has {} question(s).", questions.len()), "Give one answer for each.")
        }
        (Subject::Question { .. }, Reply::Allow { .. }) => {
            ("The request is a question.".into(), "Answer or deny it.")
        }
        (Subject::Permission { .. }, Reply::Answer { .. }) => {
            ("The request is no question.".into(), "Allow or deny it.")
        }
    };
    Err(Error::new(Code::Usage, problem, next))
}
