//! Taking and giving up a table's lease, for passes and for failover alike.

use crate::engine::{Budget, Engine, LEASE_MARGIN};
use crate::pass::writer::Halt;
use crate::problem::{Problem, Result};
use crate::state::checkpoint::Checkpoint;
use crate::state::{Acquired, Lease, Saved, TableRecord, Then};
use crate::storage::location::Location;

/// The result of work that needs a table's lease.
#[derive(Clone, Debug, PartialEq)]
pub enum Leased<T> {
    Done(T),
    /// A pass holds the lease, and nothing was written.
    Busy(Lease),
}

/// One owner's dealings with the lease of one mirror.
#[derive(Clone)]
pub(crate) struct Holder<'a> {
    pub engine: &'a Engine,
    pub budget: &'a Budget,
    pub mirror: Location,
}

impl Holder<'_> {
    /// Returns the record as it was, marked as interrupted if the last holder never let go.
    pub async fn take(&self) -> Result<Leased<TableRecord>> {
        let (state, now) = (&self.engine.state, self.engine.clock.now());
        if !self.budget.lease.is_live(now) {
            let cause = "this process stood still until its lease would have expired";
            return Err(Problem::unavailable(&self.mirror, cause));
        }
        Ok(
            match state.acquire(&self.mirror, &self.budget.lease, now).await? {
                Acquired::Busy(lease) => Leased::Busy(lease),
                Acquired::Taken(mut record) => {
                    record.checkpoint.interrupted |= record.lease.is_some();
                    record.checkpoint.owes_second_look |= record.lease.is_some();
                    Leased::Done(*record)
                }
            },
        )
    }

    pub async fn save(&self, checkpoint: &Checkpoint, then: Then) -> Result<Saved> {
        let (state, owner) = (&self.engine.state, &self.budget.lease.owner);
        state.save(&self.mirror, owner, checkpoint, then).await
    }

    /// `release`, unless a write that got no answer may still land: then the lease runs out.
    pub fn after<T>(&self, ended: &Result<T, Halt>, release: Then) -> Then {
        match ended {
            Err(Halt::OutcomeUnknown(_)) => Then::ExpireAt(self.engine.clock.now() + LEASE_MARGIN),
            _ => release,
        }
    }
}

impl Engine {
    /// Runs `work` under the lease of `table`, and saves the checkpoint as `work` left it.
    pub(crate) async fn under_lease<T>(
        &self,
        table: &Location,
        budget: &Budget,
        work: impl AsyncFnOnce(&mut Checkpoint) -> Result<T, Halt>,
    ) -> Result<Leased<T>> {
        let holder = Holder {
            engine: self,
            budget,
            mirror: table.clone(),
        };
        let mut checkpoint = match holder.take().await? {
            Leased::Busy(lease) => return Ok(Leased::Busy(lease)),
            Leased::Done(record) => record.checkpoint,
        };
        let ended = work(&mut checkpoint).await;
        let then = holder.after(&ended, Then::Release);
        if let Err(problem) = holder.save(&checkpoint, then).await {
            // The marker says all that matters, so the work stands.
            tracing::warn!(%table, %problem, "the lease was not released");
        }
        ended
            .map(Leased::Done)
            .map_err(|halt| halt.into_problem(table))
    }
}
