//! A pass from its lease to its checkpoint: rounds until the table is in sync, then any scrub.

use std::time::Duration;

use crate::clock::Time;
use crate::engine::{Budget, Engine, Outcome, Report, Request};
use crate::format::Depth;
use crate::format::plan::Next;
use crate::format::totals::Totals;
use crate::pass::decide::Aim;
use crate::pass::lease::Leased;
use crate::pass::table::{Invocation, Pass, Tenant};
use crate::pass::writer::Halt;
use crate::problem::{Problem, Result};
use crate::state::checkpoint::{Checkpoint, TableState};
use crate::state::scrubs::Scrub;
use crate::state::{Saved, Then};

/// Plans in a row that may fail on a changing source before the pass gives up.
const FRUITLESS_ROUNDS: u32 = 8;
/// Times that one caller goes again for others, so that it gets to acknowledge its own messages.
const DIRTY_ROUNDS: u32 = 20;
/// A pass starts no piece of a scrub or an expiry after this long, so that a pause is noticed.
const UPKEEP_SLICE: Duration = Duration::from_secs(300);

pub(crate) struct Passed {
    pub report: Report,
    /// Objects that a scrub or a mending stage wrote.
    pub mended: u64,
    pub has_new_commit: bool,
}

impl Engine {
    /// Takes the table's lease, plans and writes until nothing is left or the budget is spent,
    /// and saves the checkpoint. A table's failure is in the report, never a panic or an `Err`.
    pub async fn pass(&self, request: &Request<'_>, budget: &Budget) -> Report {
        self.pass_in(request, budget, Invocation::default())
            .await
            .report
    }

    pub(crate) async fn pass_in(
        &self,
        request: &Request<'_>,
        budget: &Budget,
        invocation: Invocation,
    ) -> Passed {
        let mut report = Report {
            outcome: Outcome::Settled,
            checkpoint: Checkpoint::default(),
            state_before: None,
            totals: Totals::default(),
            oldest_change: None,
            backfill: false,
        };
        let (engine, mut mended) = (self.acting_for(request.subscription), 0);
        let mut has_new_commit = false;
        let ran = Box::pin(async {
            let mut pass = Pass::open(&engine, request, budget)?;
            pass.invocation = invocation;
            let ran = pass.run(&mut report).await;
            mended = pass.mended;
            has_new_commit = pass.checkpoint.last_instant != pass.first_instant;
            ran
        });
        if let Err(problem) = ran.await {
            report.outcome = Outcome::Failed;
            report.checkpoint.state = TableState::Failed;
            report.checkpoint.problem = Some(problem);
        }
        Passed {
            report,
            mended,
            has_new_commit,
        }
    }
}

/// Binaries spawn passes, so their futures must stay `Send`.
const _: fn(&Engine, &Request<'_>, &Budget) = |engine, request, budget| {
    fn is_send(_: impl Send) {}
    is_send(engine.pass(request, budget));
};

impl Pass<'_> {
    async fn run(&mut self, report: &mut Report) -> Result<()> {
        let record = match self.holder.take().await? {
            Leased::Done(record) => record,
            Leased::Busy(lease) => {
                report.outcome = Outcome::Busy(lease);
                return Ok(());
            }
        };
        report.state_before = record.checkpoint.source.is_some().then(|| record.state());
        let resync = self.resume(&record);
        if record.controls.paused {
            self.holder.save(&self.checkpoint, Then::Release).await?;
            report.checkpoint = self.checkpoint.clone();
            report.checkpoint.state = record.state();
            return Ok(());
        }
        for again in 1..=DIRTY_ROUNDS {
            let mut ended = self.take_over_and_converge().await;
            if has_compared(&ended) {
                self.depth = Depth::Event;
                if let Some(resync) = &resync {
                    self.checkpoint.resynced = Some(resync.requested);
                }
            }
            if again == 1 && ended == Ok(Next::Done) && self.owes_scrub() {
                ended = self.scrub().await;
            }
            if again == 1 {
                ended = self.expire_beside(ended).await;
            }
            if ended == Err(Halt::BudgetSpent) {
                self.hand_on_missing();
            }
            self.record_kept();
            let ended = self.weigh(ended, &record.checkpoint);
            let concluded = self.conclude(ended);
            let (mut outcome, mut then) = self.outlast_writes(concluded);
            let is_last = again == DIRTY_ROUNDS && then == Then::ReleaseIfClean;
            if is_last {
                then = Then::Release;
            }
            let is_expiring = (self.checkpoint.kept.as_ref()).is_some_and(|it| it.expiry.is_some());
            let owes_work = self.owes_scrub() || (is_expiring && self.owes_expiry());
            if outcome == Outcome::Settled && (is_last || owes_work) {
                outcome = Outcome::Unfinished(Duration::ZERO);
            }
            if outcome == Outcome::Settled {
                self.queue_second_look().await;
            }
            self.fill(report, outcome);
            let checkpoint = match self.tenant {
                // A refused newcomer must not replace the status of the table that owns the mirror.
                Tenant::AnotherTable => &record.checkpoint,
                Tenant::ThisTable | Tenant::Nobody => &report.checkpoint,
            };
            match self.holder.save(checkpoint, then).await? {
                Saved::Dirty => {}
                Saved::Done => break,
                Saved::Lost => {
                    let cause = "the lease expired or was unlocked during the pass";
                    return Err(Problem::unavailable(&self.holder.mirror, cause));
                }
            }
        }
        Ok(())
    }

    fn fill(&self, report: &mut Report, outcome: Outcome) {
        report.checkpoint = match (self.tenant, &outcome) {
            (Tenant::Nobody, Outcome::Settled) => Checkpoint::default(),
            _ => self.checkpoint.clone(),
        };
        report.outcome = outcome;
        report.totals = self.writer.totals();
        report.oldest_change = self.oldest_change;
        report.backfill = self.backfill;
    }

    async fn take_over_and_converge(&mut self) -> Result<Next, Halt> {
        self.take_over().await?;
        self.converge().await
    }

    /// Follows the source until the mirror equals it or must wait.
    async fn converge(&mut self) -> Result<Next, Halt> {
        loop {
            match self.land_a_plan(Aim::Follow).await? {
                Next::More => {}
                next => return Ok(next),
            }
        }
    }

    /// Plans again while the source or the mirror changes under a plan.
    async fn land_a_plan(&mut self, aim: Aim) -> Result<Next, Halt> {
        let mut fruitless = 0;
        loop {
            let before = self.writer.totals();
            let problem = match self.round(aim).await {
                Err(Halt::Missing(keys)) => {
                    let object = self.source.url(keys.first().map_or("", String::as_str));
                    self.missing.extend(keys);
                    let cause = "it changed or went each time it was about to be copied";
                    Problem::unavailable(object, cause)
                }
                Err(Halt::Conflict(problem)) => problem,
                ended => return ended,
            };
            // Landing some writes is progress, but a plan that fails for good may repeat them too.
            fruitless += if self.writer.totals() == before { 4 } else { 1 };
            if fruitless >= 4 * FRUITLESS_ROUNDS {
                return Err(Halt::Failed(problem));
            }
        }
    }

    fn owes_scrub(&self) -> bool {
        self.checkpoint.state == TableState::InSync && self.scrub_is_due()
    }

    /// Ending well within the budget lets the pass go again for the events that met its lease.
    fn end_of_upkeep(&self) -> Time {
        let began = self.now();
        let half = (self.holder.budget.stop_at).map(|stop_at| began + (stop_at - began) / 2);
        half.unwrap_or(Time::MAX_UTC).min(began + UPKEEP_SLICE)
    }

    /// Expires kept data, also on a table that waits or is held. One in sync follows its source
    /// between two slices.
    async fn expire_beside(&mut self, mut ended: Result<Next, Halt>) -> Result<Next, Halt> {
        let until = self.end_of_upkeep();
        while self.owes_expiry() && matches!(ended, Ok(_) | Err(Halt::Failed(_))) {
            match (self.expire().await, &ended) {
                (Ok(()), _) => {}
                (Err(Halt::Failed(_) | Halt::BudgetSpent), Err(_)) => break,
                (Err(halt), _) => return Err(halt),
            }
            let is_over = (self.checkpoint.kept.as_ref()).is_none_or(|it| it.expiry.is_none());
            if is_over || self.now() >= until {
                break;
            }
            if ended == Ok(Next::Done) {
                ended = self.converge().await;
            }
        }
        ended
    }

    /// Scrubs for a slice of time, with an ordinary plan after each piece so that commits flow.
    async fn scrub(&mut self) -> Result<Next, Halt> {
        let until = self.end_of_upkeep();
        loop {
            let started = self.now();
            (self.checkpoint.scrubs.unfinished).get_or_insert_with(|| Scrub {
                started,
                ..Scrub::default()
            });
            let next = self.land_a_plan(Aim::Scrub).await?;
            if matches!(next, Next::Recheck(..)) {
                return Ok(next);
            }
            let next = self.converge().await?;
            if next != Next::Done || !self.owes_scrub() || self.now() >= until {
                return Ok(next);
            }
        }
    }

    /// Writes the ending into the checkpoint, and says what becomes of the message and the lease.
    fn conclude(&mut self, ended: Result<Next, Halt>) -> (Outcome, Then) {
        let (then, now) = (self.holder.after(&ended, Then::ReleaseIfClean), self.now());
        let checkpoint = &mut self.checkpoint;
        let problem = match ended {
            Ok(Next::Done | Next::Wait(_)) => return (Outcome::Settled, then),
            Ok(Next::Recheck(_, after)) => return (Outcome::Unfinished(after), then),
            Ok(Next::More) | Err(Halt::BudgetSpent | Halt::Missing(_) | Halt::LeaseLost) => {
                if checkpoint.state == TableState::InSync {
                    checkpoint.state = TableState::Behind;
                }
                return (Outcome::Unfinished(Duration::ZERO), Then::Release);
            }
            Err(Halt::Failed(it) | Halt::Conflict(it) | Halt::OutcomeUnknown(it)) => it,
        };
        let (state, outcome) = match problem.holds() {
            true => (TableState::Held, Outcome::Settled),
            false => (TableState::Failed, Outcome::Failed),
        };
        checkpoint.state = state;
        checkpoint.problem = Some(problem);
        checkpoint.progress = None;
        checkpoint.waiting_since = None;
        checkpoint.behind_since.get_or_insert(now);
        (outcome, then)
    }
}

/// Whether the comparison that was asked for is over. A resync request is used up even if the table
/// is then held, so that it cannot accept some later loss.
fn has_compared(ended: &Result<Next, Halt>) -> bool {
    match ended {
        Ok(next) => *next == Next::Done,
        Err(halt) => matches!(halt, Halt::Failed(problem) if problem.holds()),
    }
}
