//! Decides an agent's requests: by the guard, an earlier grant, `--on-ask`, or a person.

use std::{collections::HashMap, sync::atomic::Ordering};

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
    subject::{as_asked, subject, summary},
};
use crate::{
    model::{Approval, Code, Decider, Digest, Error, Event, Reply, Resolution, Result, new_id},
    policy::{Finding, Place, Verdict},
    provider::{self, Capability, Permission, Request, RequestKind, Response},
};

const GO_ON: &str = "Do not try to get around it. Go on without it, and say what was left undone.";
const CHOOSE: &str = "Make the most reasonable choice, say which one you made, and go on.";
const NOT_YET: &str = "No plan has been approved. Change nothing yet, and go on planning.";
const ONLY_PLAN: &str = "Do not carry out the plan. Give the whole plan as your answer, and stop.";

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
    /// By call, each command that a person let past the guard. They are not asked again when the agent asks too.
    approved_calls: HashMap<String, String>,
    reply_to: Replies,
    replies: UnboundedReceiver<(String, Reply)>,
}

impl<'a> Approvals<'a> {
    pub fn new(turn: &'a Turn<'a>, responses: UnboundedSender<(String, Response)>) -> Self {
        let (reply_to, replies) = mpsc::unbounded_channel();
        Self { turn, responses, waiting: Vec::new(), approved_calls: HashMap::new(), reply_to, replies }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn consider(&mut self, request: Request, report: &mut Report) {
        let asking = self.turn.asking;
        let RequestKind::Permission(permission) = &request.kind else {
            return match asking.attended && !asking.approves {
                true => self.ask(request, None, report),
                false => {
                    self.unanswered(&request, "Nobody is there to answer: this run is unattended.", report)
                }
            };
        };
        if permission
            .call
            .as_ref()
            .is_some_and(|call| self.approved_calls.remove(call) == Some(permission.detail.clone()))
        {
            return self.respond(&request, Response::Allow);
        }
        let finding = self.judge(permission);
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
            Verdict::Allow if self.is_premature(permission) => {
                return self.respond(&request, Response::Refuse(NOT_YET.into()));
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

    /// Only a person can let an agent change something before its plan is approved.
    fn is_premature(&self, permission: &Permission) -> bool {
        let Turn { asking, is_planning, .. } = self.turn;
        (permission.is_command || permission.diff.is_some())
            && (asking.approves || !asking.attended)
            && is_planning.load(Ordering::Relaxed)
    }

    fn judge(&self, permission: &Permission) -> Option<Finding> {
        let (Turn { target, policy, .. }, Permission { detail, directory, .. }) = (self.turn, permission);
        let judge =
            || policy.judge(detail, directory.as_deref(), &Place::new(&target.workspace, &target.env));
        permission.is_command.then(judge).flatten()
    }

    /// Fails, so that the turn stops, if the guard would have held back this command that has already begun.
    pub fn review(&self, command: &Permission, report: &mut Report) -> Result<()> {
        let finding = self.judge(command).filter(|finding| finding.verdict != Verdict::Allow);
        let Some(finding) = finding.filter(|it| !self.is_granted(command, &Some(it.clone()))) else {
            return Ok(());
        };
        let reason = format!("the command {}, and the agent began it without asking", finding.reason);
        let message = format!("The turn was stopped at `{}`: {reason}.", command.detail);
        report
            .ruled(command, Ruling { is_allowed: false, by: Decider::Guard, reason, finding: Some(finding) });
        Err(Error::new(
            Code::RequestDenied,
            message,
            "It may have run: check its effect. Have the agent ask before such commands.",
        ))
    }

    fn respond(&self, request: &Request, response: Response) {
        let _ = self.responses.send((request.id.clone(), response));
    }

    fn rule(&mut self, request: &Request, ruling: Ruling, report: &mut Report) {
        let response = match ruling.is_allowed {
            true => Response::Allow,
            false if ruling.by == Decider::Person => {
                Response::Refuse(format!("The user refused this: {}", ruling.reason))
            }
            false => Response::Refuse(format!("Refused: {}. {GO_ON}", ruling.reason)),
        };
        self.respond(request, response);
        if let RequestKind::Permission(permission) = &request.kind {
            if ruling.is_allowed
                && permission.is_for_guard
                && matches!(ruling.by, Decider::Person | Decider::Grant)
            {
                self.approved_calls.extend(permission.call.clone().zip(Some(permission.detail.clone())));
            }
            report.ruled(permission, ruling);
        }
    }

    fn unanswered(&self, request: &Request, why: &str, report: &mut Report) {
        let instead = if matches!(request.kind, RequestKind::Plan(_)) { ONLY_PLAN } else { CHOOSE };
        self.respond(request, Response::Skip(format!("{why} {instead}")));
        report.unanswered(&summary(request));
    }

    /// A grant covers the same request under the same rule, and nothing wider.
    fn grant_digest(&self, permission: &Permission, finding: &Option<Finding>) -> String {
        let Permission { tool, detail, directory, caution, .. } = permission;
        let rule = finding.as_ref().map(|finding| &finding.rule);
        let request = format!("{:?}", (self.turn.session_id, tool, detail, directory, rule));
        Digest::of(request + caution.as_deref().unwrap_or_default())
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
            (RequestKind::Plan(_), Some(Reply::Allow { .. })) => {
                self.turn.is_planning.store(false, Ordering::Relaxed);
                return self.respond(&request, Response::Allow);
            }
            (RequestKind::Plan(_), Some(Reply::Deny { reason })) => {
                let changes = reason
                    .map(|changes| Response::Refuse(format!("The user wants the plan changed: {changes}")));
                let stop =
                    || Response::Skip("The user rejected the plan. Do not carry it out, and stop.".into());
                return self.respond(&request, changes.unwrap_or_else(stop));
            }
            (RequestKind::Questions(_) | RequestKind::Plan(_), _) => {
                return self.unanswered(&request, "Nobody answered in time.", report);
            }
            (RequestKind::Permission(permission), Some(Reply::Allow { for_session: true })) => {
                self.grant(permission, &finding, report);
                (true, "allowed for this session".into())
            }
            (_, Some(Reply::Allow { .. })) => (true, "allowed once".into()),
            (_, Some(Reply::Deny { reason: Some(reason) })) => {
                if let Err(error) = provider::of(&self.turn.target.provider_id).require(Capability::Reasons) {
                    report.notice(&error.message);
                }
                (false, reason)
            }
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
            RequestKind::Questions(_) | RequestKind::Plan(_) => false,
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
