//! A turn's limits on cost and model calls, subagents' included.

use super::choice::require_price;
use crate::{
    model::{Code, Error, Limits, Result, Usage, dollars},
    provider::{Catalog, Signal},
};

pub struct Budget<'a> {
    limits: Limits,
    catalog: &'a Catalog,
    spent: Usage,
    begun: u32,
    ended: u32,
}

impl<'a> Budget<'a> {
    pub fn new(limits: Limits, catalog: &'a Catalog) -> Self {
        Self { limits, catalog, spent: Usage::default(), begun: 0, ended: 0 }
    }

    /// Fails when the turn must stop.
    pub fn observe(&mut self, signal: &Signal) -> Result<()> {
        match signal {
            Signal::Step(model) => {
                let allowed = self
                    .allows_call()
                    .and_then(|()| self.limits.cost.map_or(Ok(()), |_| require_price(self.catalog, model)));
                self.begun += 1;
                allowed
            }
            Signal::Spent { usage, goes_on, .. } => {
                self.spent += *usage;
                self.ended = self.begun;
                if *goes_on { self.allows_call() } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Fails if another prompt cannot be afforded. A call that failed does not count.
    pub fn allows_round(&mut self) -> Result<()> {
        self.begun = self.ended;
        self.allows_call()
    }

    fn allows_call(&self) -> Result<()> {
        if let Some(limit) = self.limits.cost.filter(|limit| self.spent.cost_usd >= *limit) {
            return Err(too_dear(format!("The turn was stopped at its cost limit of {}.", dollars(limit))));
        }
        self.limits.steps.filter(|limit| self.begun >= *limit).map_or(Ok(()), |limit| {
            let message = format!(
                "The turn was stopped at its limit of {limit} model call{}.",
                if limit == 1 { "" } else { "s" }
            );
            Err(Error::new(Code::StepLimit, message, "Resume the session to go on, or raise --max-steps."))
        })
    }

    /// So that success always means that the limit held.
    pub fn require_kept(&self) -> Result<()> {
        let passed = self.limits.cost.filter(|limit| self.spent.cost_usd > *limit);
        passed.map_or(Ok(()), |limit| {
            Err(too_dear(format!(
                "The turn ended, but its last call passed the cost limit of {}.",
                dollars(limit)
            )))
        })
    }
}

fn too_dear(message: String) -> Error {
    Error::new(Code::CostLimit, message, "Resume the session to go on, or raise --max-cost.")
}
