//! Tells a turn that is stuck from one that is only long.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use humantime::format_duration;
use tokio::time::{Instant, sleep_until};

use crate::{
    model::{Code, Error, Limits, Result},
    provider::Signal,
};

pub struct Watchdog {
    limits: Limits,
    quiet_since: Instant,
    /// While a tool runs, the model is expected to be silent.
    running_tools: HashSet<u32>,
    /// Per session, when its model began to fail.
    failing_since: HashMap<String, Instant>,
    /// When to stop waiting for a retry whose time the agent did not name, and why.
    give_up: Option<(Instant, Error)>,
}

impl Watchdog {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            quiet_since: Instant::now(),
            running_tools: HashSet::new(),
            failing_since: HashMap::new(),
            give_up: None,
        }
    }

    pub fn restart(&mut self) {
        (self.quiet_since, self.give_up) = (Instant::now(), None);
    }

    /// Fails if the next retry would come after the budget has run out.
    pub fn observe(&mut self, signal: &Signal) -> Result<()> {
        self.restart();
        match signal {
            Signal::ToolStarted { id, delegates: false, .. } => drop(self.running_tools.insert(*id)),
            Signal::ToolFinished { id, .. } => drop(self.running_tools.remove(id)),
            Signal::Spent { session, .. } => drop(self.failing_since.remove(session)),
            Signal::Retry { session, wait, message, rate_limited, .. } => {
                let failing = self.failing_since.entry(session.clone()).or_insert(self.quiet_since).elapsed();
                let budget = self.limits.retry_budget;
                let past_budget = |when: &str| {
                    Error::new(
                        if *rate_limited { Code::ModelRateLimit } else { Code::ModelUnavailable },
                        format!(
                            "The next retry{when} is past the retry budget of {}. The model said: {message}",
                            format_duration(budget)
                        ),
                        "Try again later, choose another model with --model, or raise `turn.retryBudget`.",
                    )
                };
                let rounded = Duration::from_secs(wait.as_secs_f64().round() as u64);
                let when = if rounded.is_zero() {
                    String::new()
                } else {
                    format!(", in {},", format_duration(rounded))
                };
                if failing.saturating_add(*wait) > budget {
                    return Err(past_budget(&when));
                }
                if wait.is_zero() && *rate_limited {
                    self.give_up = Some((self.quiet_since + (budget - failing), past_budget(&when)));
                }
                self.quiet_since += *wait;
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends when the model has been silent for too long.
    pub async fn silence(&self) -> Error {
        if let Some((at, error)) = &self.give_up {
            sleep_until(*at).await;
            return error.clone();
        }
        let Some(limit) = self.limits.silence.filter(|_| self.running_tools.is_empty()) else {
            return std::future::pending().await;
        };
        sleep_until(self.quiet_since + limit).await;
        let message = format!("The model has sent nothing for {}.", format_duration(limit));
        Error::new(
            Code::ModelSilent,
            message,
            "Resume the session, or raise `turn.silenceLimit` for a slow model.",
        )
    }
}
