//! Decides an agent's requests: by the guard, an earlier grant, `--on-ask`, or a person.

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep_until},
};

use super::{
    Turn,
    desk::Replies,
    report::{Report, Ruling},
};
use crate::{
    model::{Approval, Choice, Decider, Digest, Event, Question, Reply, Resolution, Subject, new_id},
    policy::{Finding, Place, Verdict},
    provider::{Permission, Request, RequestKind, Response},
    text::Cleaner,
};

const GO_ON: &str = "Do not try to get around it. Go on without it, and say what was left undone.";
const CHOOSE: &str = "Make the most reasonable choice, say which one you made, and go on.";

struct Waiting {
    id: String,
    request: Request,
    finding: Option<Finding>,
    deadline: Option<Instant>,
}

pub struct Approvals<'a> {
    turn: &'a Turn<'a>,
    responses: UnboundedSender<(String, Response)>,
    waiting: Vec<Waiting>,
    reply_to: Replies,
    replies: UnboundedReceiver<(String, Reply)>,
}

impl<'a> Approvals<'a> {
    pub fn new(turn: &'a Turn<'a>, responses: UnboundedSender<(String, Response)>) -> Self {
        let (reply_to, replies) = mpsc::unbounded_channel();
        Self { turn, responses, waiting: Vec::new(), reply_to, replies }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn consider(&mut self, request: Request, report: &mut Report) {
        let Turn { target, policy, asking, .. } = self.turn;
        let RequestKind::Permission(permission) = &request.kind else {
            return match asking.attended && !asking.approves {
                true => self.ask(request, None, report),
                false => {
                    self.unanswered(&request, "Nobody is there to answer: this run is unattended.", report)
                }
            };
        };
        let judge = || {
            policy.judge(
                &permission.detail,
                permission.directory.as_deref(),
                &Place::new(&target.workspace, &target.env),
            )
        };
        let finding = permission.is_command.then(judge).flatten();
        let verdict = finding.as_ref().map_or(Verdict::Allow, |finding| finding.verdict);
        let stopped =
            finding.as_ref().map(|finding| format!("the command {}", finding.reason)).unwrap_or_default();
        let (is_allowed, by, reason) = match verdict {
            Verdict::Allow if permission.is_for_guard && finding.is_none() => {
                return self.respond(&request, Response::Allow);
            }
            Verdict::Allow if permission.is_for_guard => (true, Decider::Policy, stopped),
            Verdict::Deny => (false, Decider::Policy, stopped),
            _ if self.is_granted(permission, &finding) => {
                (true, Decider::Grant, "allowed for this session".into())
            }
            Verdict::Allow if asking.approves => (true, Decider::OnAsk, "--on-ask allow".into()),
            _ if asking.attended => return self.ask(request, finding, report),
            Verdict::Ask => {
                (false, Decider::Guard, format!("{stopped}, and this unattended run asks nobody"))
            }
            Verdict::Allow => {
                (false, Decider::OnAsk, "it needs approval, and this unattended run asks nobody".into())
            }
        };
        self.rule(&request, Ruling { is_allowed, by, reason, finding }, report);
    }

    fn respond(&self, request: &Request, response: Response) {
        let _ = self.responses.send((request.id.clone(), response));
    }

    fn rule(&self, request: &Request, ruling: Ruling, report: &mut Report) {
        let response = match ruling.is_allowed {
            true => Response::Allow,
            false if ruling.by == Decider::Person => {
                Response::Refuse(format!("The user refused this: {}", ruling.reason))
            }
            false => Response::Refuse(format!("Refused: {}. {GO_ON}", ruling.reason)),
        };
        self.respond(request, response);
        if let RequestKind::Permission(permission) = &request.kind {
            report.ruled(permission, ruling);
        }
    }

    fn unanswered(&self, request: &Request, why: &str, report: &mut Report) {
        self.respond(request, Response::Refuse(format!("{why} {CHOOSE}")));
        report.unanswered(&summary(request));
    }

    /// A grant covers the same request under the same rule, and nothing wider.
    fn grant_digest(&self, permission: &Permission, finding: &Option<Finding>) -> String {
        let Permission { tool, detail, directory, .. } = permission;
        let rule = finding.as_ref().map(|finding| &finding.rule);
        Digest::of(format!("{:?}", (self.turn.session_id, tool, detail, directory, rule)))
    }

    fn is_granted(&self, permission: &Permission, finding: &Option<Finding>) -> bool {
        let index = &self.turn.services.pool.index;
        index.is_granted(self.turn.session_id, &self.grant_digest(permission, finding)).unwrap_or(false)
    }

    fn ask(&mut self, request: Request, finding: Option<Finding>, report: &mut Report) {
        let patience = self.turn.asking.patience;
        // Masked whatever the config says, since any terminal can list it.
        let approval = Approval {
            id: new_id("apr"),
            session_id: self.turn.session_id.into(),
            summary: report.masked_summary(&summary(&request)),
            subagent: request.subagent,
            expires_at: patience.and_then(|patience| Timestamp::now().checked_add(patience).ok()),
            subject: subject(&request, finding.as_ref(), &report.stored),
        };
        let deadline = patience.map(|patience| Instant::now() + patience);
        self.waiting.push(Waiting { id: approval.id.clone(), request, finding, deadline });
        self.turn.services.desk.post(approval.clone(), self.reply_to.clone());
        report.waits(true);
        report.emit(Event::ApprovalRequested(approval.into()));
    }

    /// The next reply with its request's id, or no reply for a request whose time is up.
    pub async fn next(&mut self) -> (String, Option<Reply>) {
        let first = self.waiting.first().and_then(|waiting| Some((waiting.id.clone(), waiting.deadline?)));
        let expiry = first.map(async |(id, deadline)| {
            sleep_until(deadline).await;
            id
        });
        tokio::select! {
            biased;
            Some((id, reply)) = self.replies.recv() => (id, Some(reply)),
            Some(id) = OptionFuture::from(expiry) => (id, None),
        }
    }

    pub fn settle(&mut self, id: &str, reply: Option<Reply>, report: &mut Report) {
        let (decision, by) = match &reply {
            Some(Reply::Allow { .. }) => (Resolution::Allowed, Decider::Person),
            Some(Reply::Deny { .. }) => (Resolution::Denied, Decider::Person),
            Some(Reply::Answer { .. }) => (Resolution::Answered, Decider::Person),
            None => (Resolution::Denied, Decider::Timeout),
        };
        let Some(Waiting { request, finding, .. }) =
            self.close(|it| it.id == id, decision, Some(by), report).pop()
        else {
            return;
        };
        let (is_allowed, reason) = match (&request.kind, reply) {
            (RequestKind::Questions(questions), Some(Reply::Answer { answers })) => {
                return self
                    .respond(&request, Response::Answers(as_asked(questions, answers, &report.stored)));
            }
            (RequestKind::Questions(_), Some(Reply::Deny { reason })) => {
                let message =
                    format!("The user chose not to answer. {}", reason.as_deref().unwrap_or(CHOOSE));
                return self.respond(&request, Response::Refuse(message));
            }
            (RequestKind::Questions(_), _) => {
                return self.unanswered(&request, "Nobody answered in time.", report);
            }
            (RequestKind::Permission(permission), Some(Reply::Allow { for_session: true })) => {
                self.grant(permission, &finding, report);
                (true, "allowed for this session".into())
            }
            (_, Some(Reply::Allow { .. })) => (true, "allowed once".into()),
            (_, Some(Reply::Deny { reason: Some(reason) })) => (false, reason),
            (_, Some(_)) => (false, "no reason given".into()),
            (_, None) => {
                let patience = humantime::format_duration(self.turn.asking.patience.unwrap_or_default());
                (false, format!("it needs approval, and nobody answered within {patience}"))
            }
        };
        self.rule(&request, Ruling { is_allowed, by, reason, finding }, report);
    }

    /// Also allows the same request where it is waiting already.
    fn grant(&mut self, permission: &Permission, finding: &Option<Finding>, report: &mut Report) {
        let digest = self.grant_digest(permission, finding);
        if let Err(error) = self.turn.services.pool.index.grant(self.turn.session_id, &digest) {
            report.notice(&format!("It is allowed only once. {}", error.message));
        }
        let is_same = |other: &&Waiting| match &other.request.kind {
            RequestKind::Permission(permission) => self.grant_digest(permission, &other.finding) == digest,
            RequestKind::Questions(_) => false,
        };
        let same: Vec<_> = self.waiting.iter().filter(is_same).map(|other| other.id.clone()).collect();
        for other in
            self.close(|other| same.contains(&other.id), Resolution::Allowed, Some(Decider::Grant), report)
        {
            let reason = "allowed for this session".into();
            self.rule(
                &other.request,
                Ruling { is_allowed: true, by: Decider::Grant, reason, finding: other.finding },
                report,
            );
        }
    }

    /// For the agent's request with this id, or for all.
    pub fn withdraw(&mut self, request: Option<&str>, report: &mut Report) {
        self.close(
            |waiting| request.is_none_or(|id| waiting.request.id == id),
            Resolution::Withdrawn,
            None,
            report,
        );
    }

    fn close(
        &mut self,
        is_meant: impl Fn(&Waiting) -> bool,
        decision: Resolution,
        by: Option<Decider>,
        report: &Report,
    ) -> Vec<Waiting> {
        let closed: Vec<_> = self.waiting.extract_if(.., |waiting| is_meant(waiting)).collect();
        if !closed.is_empty() {
            report.waits(self.is_waiting());
        }
        for Waiting { id, .. } in &closed {
            self.turn.services.desk.close(id, decision, by);
            report.emit(Event::ApprovalResolved { id: id.clone(), decision, by });
        }
        closed
    }
}

fn summary(request: &Request) -> String {
    match &request.kind {
        RequestKind::Permission(permission) => permission.detail.clone(),
        RequestKind::Questions(questions) => {
            questions.iter().map(|it| it.text.as_str()).collect::<Vec<_>>().join(" ")
        }
    }
}

fn subject(request: &Request, finding: Option<&Finding>, cleaner: &Cleaner) -> Subject {
    let reveal = |text: &String| cleaner.reveal(text);
    let finding = finding.filter(|finding| finding.verdict != Verdict::Allow);
    let choice = |choice: &Choice<String>| Choice {
        label: reveal(&choice.label),
        description: reveal(&choice.description),
    };
    let question = |Question { text, choices, multiple, free_text }: &Question<String>| Question {
        text: reveal(text),
        choices: choices.iter().map(choice).collect(),
        multiple: *multiple,
        free_text: *free_text,
    };
    match &request.kind {
        RequestKind::Questions(questions) => {
            Subject::Question { questions: questions.iter().map(question).collect() }
        }
        RequestKind::Permission(permission) => Subject::Permission {
            tool: reveal(&permission.tool),
            detail: reveal(&permission.detail),
            directory: permission.directory.as_ref().map(reveal),
            diff: permission.diff.as_ref().map(reveal),
            rule: finding.map(|finding| reveal(&finding.rule)),
            reason: finding.map(|finding| reveal(&finding.reason)),
        },
    }
}

/// A person chose among cleaned labels, and the agent needs its own.
fn as_asked(
    questions: &[Question<String>],
    answers: Vec<Vec<String>>,
    cleaner: &Cleaner,
) -> Vec<Vec<String>> {
    let original = |question: &Question<String>, given: String| {
        let chosen = question.choices.iter().find(|choice| *cleaner.reveal(&choice.label) == given);
        chosen.map_or(given, |choice| choice.label.clone())
    };
    let pairs = questions.iter().zip(answers);
    pairs
        .map(|(question, given)| given.into_iter().map(|given| original(question, given)).collect())
        .collect()
}
