//! The prompts of one turn: the user's, and any that hand over to a fallback model or mend the answer.

use std::time::Duration;

use tokio::{sync::mpsc, time::sleep};

use super::{
    Turn,
    approvals::Approvals,
    budget::Budget,
    report::Report,
    schema::{self, Schema},
    watchdog::Watchdog,
};
use crate::{
    model::{Prompt, Result, Stop},
    provider::{Conversation, Open, Signal, TurnLink},
};

/// How long an agent gets to confirm that it has stopped a turn.
const STOP_GRACE: Duration = Duration::from_secs(8);
const TAKE_OVER: &str = "The model before you failed. Go on with the request above from where it stopped.";

pub struct Rounds<'a> {
    pub turn: Turn<'a>,
    pub open: Open<'a>,
    pub fallback: Option<&'a str>,
    pub schema: Option<Schema>,
    pub budget: Budget<'a>,
}

impl Rounds<'_> {
    pub async fn run(
        mut self,
        mut conversation: Box<dyn Conversation>,
        mut prompt: Prompt,
        report: &mut Report<'_>,
    ) -> Result<()> {
        let Turn { lease, stop, .. } = self.turn;
        let session = conversation.session_id().to_owned();
        let validator = self.schema.as_ref().map(Schema::validator).transpose()?;
        let mut repairs_left = self.schema.as_ref().map_or(0, |schema| schema.repairs);
        self.schema.iter().for_each(|schema| prompt.text += &schema.instruction());
        loop {
            let resend = self.fallback.map(|_| prompt.clone());
            let outcome = self.converse(conversation, prompt, report).await;
            let round = report.end_round(
                self.fallback.is_some() && outcome.as_ref().is_err_and(|it| it.code.is_model_failure()),
            );
            let follow_up = |text: String| Prompt { text, files: Vec::new() };
            prompt = match (outcome.and_then(|()| round.require_content()), &validator) {
                (Err(error), _) => {
                    let can_hand_over = error.code.is_model_failure() && stop.reason().is_none();
                    let Some(model) = self.fallback.take().filter(|_| can_hand_over) else {
                        return Err(error);
                    };
                    report.notice(&format!("{model} takes over. {}", error.message));
                    self.open.model = Some(model);
                    // The agent keeps a prompt for certain only once a model has been called with it.
                    resend.filter(|_| !round.called_model).unwrap_or(follow_up(TAKE_OVER.into()))
                }
                (Ok(()), None) => return self.budget.require_kept(),
                (Ok(()), Some(validator)) => match schema::check(validator, &round.answer, &report.shown) {
                    Ok(output) => {
                        report.result.output = Some(output);
                        return self.budget.require_kept();
                    }
                    Err(fault) if repairs_left == 0 => return Err(schema::mismatch(&fault)),
                    Err(fault) => {
                        repairs_left -= 1;
                        report.notice(&format!(
                            "The answer does not fit the schema, so the model is asked again: {fault}."
                        ));
                        follow_up(schema::repair(&fault))
                    }
                },
            };
            self.budget.allows_round()?;
            let reopen = lease.agent().open(Open { existing: Some(&session), ..self.open });
            conversation = stop.unless(lease.closing().unless(reopen)).await?;
        }
    }

    /// Sends one prompt, and follows it to its end.
    async fn converse(
        &mut self,
        conversation: Box<dyn Conversation>,
        prompt: Prompt,
        report: &mut Report<'_>,
    ) -> Result<()> {
        let Turn { lease, limits, .. } = self.turn;
        // Its own, since the turn can go on after this prompt has been stopped.
        let stop = Stop::default();
        let ((signals, mut signalled), (respond, responses)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let mut running = conversation.run(prompt, TurnLink { signals, responses, stop: stop.token() });
        let (mut watchdog, mut approvals) = (Watchdog::new(limits), Approvals::new(&self.turn, respond));
        let overdue = async {
            stop.requested().await;
            sleep(STOP_GRACE).await;
        };
        tokio::pin!(overdue);
        let mut hear = |signal: Signal, is_going: bool, approvals: &mut Approvals, report: &mut Report| {
            self.budget.observe(&signal).unwrap_or_else(|reason| stop.request(reason));
            if let Signal::ToolStarted { mark, .. } = &signal {
                lease.runs_tool(mark.clone());
            }
            match signal {
                Signal::Request(request) if is_going => approvals.consider(request, report),
                Signal::Unasked(command) => {
                    approvals.review(&command, report).unwrap_or_else(|it| stop.request(it))
                }
                Signal::Withdrawn(id) => approvals.withdraw(Some(&id), report),
                other => report.signal(other),
            }
        };
        let outcome = loop {
            let is_going = stop.reason().is_none();
            if !is_going {
                approvals.withdraw(None, report);
            }
            let is_waiting = approvals.is_waiting();
            tokio::select! {
                biased;
                reason = self.turn.stop.requested(), if is_going => stop.request(reason),
                reason = lease.closing().requested(), if is_going => stop.request(reason),
                Some(signal) = signalled.recv() => {
                    let watched = watchdog.observe(&signal);
                    hear(signal, is_going, &mut approvals, report);
                    watched.unwrap_or_else(|reason| stop.request(reason));
                }
                (id, reply) = approvals.next() => {
                    approvals.settle(&id, reply, report);
                    watchdog.restart();
                }
                outcome = &mut running => break outcome,
                () = lease.gone() => break Ok(()),
                () = &mut overdue => {
                    lease.retire();
                    report.notice("The agent did not confirm that the turn has stopped.");
                    break Ok(());
                }
                reason = watchdog.silence(), if is_going && !is_waiting => stop.request(reason),
            }
        };
        approvals.withdraw(None, report);
        while let Ok(signal) = signalled.try_recv() {
            hear(signal, false, &mut approvals, report);
        }
        self.turn.stop.reason().or(stop.reason()).map_or(outcome, Err)
    }
}
