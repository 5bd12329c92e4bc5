//! One round of a pass: read the marker, get one plan and apply it.

use std::time::Duration;

use crate::clock::Time;
use crate::format::plan::{Next, Plan};
use crate::mirror::marker::StoredMarker;
use crate::mirror::ownership::Claim;
use crate::pass::decide::{Action, Aim};
use crate::pass::fan_out;
use crate::pass::late_deletes::Wait;
use crate::pass::stages::Landed;
use crate::pass::table::{Pass, Tenant};
use crate::pass::writer::Halt;
use crate::problem::{Problem, Result};
use crate::state::checkpoint::TableState;
use crate::state::{Saved, Then};

/// A checkpoint must stay small.
const KEPT_WARNINGS: usize = 8;
/// A finished share wakes nobody, and neither does a source that a scrub waits for.
const POLL: Duration = Duration::from_secs(5);

impl Pass<'_> {
    pub async fn round(&mut self, aim: Aim) -> Result<Next, Halt> {
        let now = self.now();
        if self.writer.is_spent() {
            return Err(Halt::BudgetSpent);
        }
        let stop_at = self.holder.budget.stop_at;
        let decided = match stop_at.and_then(|stop_at| (stop_at - now).to_std().ok()) {
            Some(left) => tokio::time::timeout(left, self.decide_openly(aim)).await,
            None => Ok(self.decide_openly(aim).await),
        };
        let decided = decided.map_err(|_| Halt::BudgetSpent)?;
        if decided.as_ref().err().is_none_or(Problem::holds) {
            self.checkpoint.last_contact = Some(now);
        }
        let (mut claim, action) = decided?;
        let claim = &mut claim;
        self.checkpoint.generation = claim.marker.generation;
        match action {
            Action::StayPromoted => {
                self.settle(TableState::Promoted);
                return Ok(Next::Done);
            }
            Action::AwaitTable => {
                self.tenant = Tenant::Nobody;
                return Ok(Next::Done);
            }
            Action::WithdrawShares(since) => return self.withdraw_shares(since).await,
            Action::OutwaitDelete(wait) => return Ok(self.outwait_delete(wait)),
            Action::Apply(plan) => return self.apply(claim, *plan).await,
            Action::Mend(plan) => return self.mend(claim, *plan).await,
            Action::FinishRedo => {
                self.begin(claim).await?;
                self.finish_redo(claim).await?;
                // The plan that wrote the redo took its cursor with it.
                self.forget_cursor();
            }
            Action::Retire(stages) => {
                self.begin(claim).await?;
                (self.apply_stages(claim, &stages, claim.marker.generation, None)).await?;
                claim.marker.generation += 1;
                claim.marker.retiring = true;
                self.store(claim).await?;
            }
            Action::Clear(clearing) => {
                self.begin(claim).await?;
                self.forget_cursor();
                self.checkpoint.last_instant = None;
                let old = claim.marker.previous_generation();
                self.apply_stages(claim, &clearing.stages, old, None)
                    .await?;
                if clearing.is_last {
                    claim.marker.retiring = false;
                    self.format.name().clone_into(&mut claim.marker.format);
                    self.store(claim).await?;
                }
            }
        }
        Ok(Next::More)
    }

    async fn apply(&mut self, claim: &mut Claim, plan: Plan) -> Result<Next, Halt> {
        let was_in_sync = self.checkpoint.state == TableState::InSync;
        self.note(&plan);
        if was_in_sync && plan.backfill {
            // A rebuild's first plan may take long, and the table must not pass for in sync.
            self.save().await?;
        }
        self.writer.gives_way_at = self.invocation.backfill_until.filter(|_| plan.backfill);
        if self.write(claim, &plan).await? == Landed::Part {
            return Ok(Next::More);
        }
        if plan.last_instant.is_some() || plan.next == Next::Done {
            self.checkpoint.last_instant = plan.last_instant;
        }
        match &plan.next {
            Next::Done => {
                claim.marker.adopting = false;
                self.store(claim).await?;
                if self.checkpoint.sharing {
                    self.withdraw_tickets(Time::UNIX_EPOCH).await?;
                }
                self.missing.clear();
                self.settle(TableState::InSync);
            }
            Next::More => self.save().await?,
            Next::Wait(reason) | Next::Recheck(reason, _) => {
                self.checkpoint.progress = Some(reason.clone());
            }
        }
        Ok(plan.next)
    }

    /// The table stays in sync, and whatever lands counts as mended.
    async fn mend(&mut self, claim: &mut Claim, plan: Plan) -> Result<Next, Halt> {
        if let Some(wait) = self.wait_before_removal(&plan) {
            return Ok(wait);
        }
        self.warn(&plan.warnings);
        let (mended, before) = (self.mended, self.writer.totals().objects());
        let written = self.write(claim, &plan).await;
        self.mended = mended + self.writer.totals().objects() - before;
        let now = self.now();
        let scrubs = &mut self.checkpoint.scrubs;
        if let Some(scrub) = &mut scrubs.unfinished {
            scrub.mended += self.mended - self.credited;
            self.credited = self.mended;
        }
        if written? == Landed::Part {
            return Ok(Next::More);
        }
        self.checkpoint.interrupted = false;
        match plan.next {
            Next::Done => {
                if let Some(mut scrub) = scrubs.unfinished.take() {
                    scrub.finished = Some(now);
                    scrubs.last = Some(scrub);
                }
                Ok(Next::Done)
            }
            Next::More => self.save().await.map(|()| Next::More),
            Next::Wait(reason) => Ok(Next::Recheck(reason, POLL)),
            recheck => Ok(recheck),
        }
    }

    /// Makes all of a plan's writes, and takes its cursor.
    async fn write(&mut self, claim: &mut Claim, plan: &Plan) -> Result<Landed, Halt> {
        if !plan.is_empty() || !claim.is_stored() {
            self.begin(claim).await?;
        }
        if let Some(observer) = &self.engine.observer {
            observer.planned(&self.holder.mirror, plan);
        }
        let generation = claim.marker.generation;
        if !plan.shared.is_empty() {
            // Saved first, so that the next pass withdraws a ticket whose message was never sent.
            self.checkpoint.sharing = true;
            self.checkpoint.handing_out = Some(self.now());
            self.save().await?;
            // After a stall, the next holder may have withdrawn all tickets already.
            if !self.holder.budget.lease.is_live(self.now()) {
                return Err(Halt::LeaseLost);
            }
            fan_out::hand_out(self.engine, self.request, generation, &plan.shared).await?;
        }
        let seen = (plan.next == Next::Done && plan.redo.is_empty()).then_some(&plan.cursor);
        let applied = self.apply_stages(claim, &plan.stages, generation, seen);
        if applied.await? == Landed::Part {
            return Ok(Landed::Part);
        }
        if !plan.redo.is_empty() {
            self.writer.store_redo(&plan.redo).await?;
            claim.marker.redo = true;
            self.store(claim).await?;
            self.finish_redo(claim).await?;
        }
        self.checkpoint.cursor = plan.cursor.clone();
        self.checkpoint.handing_out = None;
        Ok(Landed::All)
    }

    async fn withdraw_shares(&mut self, since: Time) -> Result<Next, Halt> {
        self.checkpoint.handing_out = Some(since);
        if !self.withdraw_tickets(since).await? {
            self.checkpoint.handing_out = None;
            return Ok(Next::More);
        }
        let reason = "other invocations are copying files".to_owned();
        self.note(&Plan {
            backfill: true,
            progress: Some(reason.clone()),
            ..Plan::default()
        });
        Ok(Next::Recheck(reason, POLL))
    }

    fn outwait_delete(&mut self, Wait { reason, pause }: Wait) -> Next {
        // The cursor cannot know whether the delete lands.
        self.checkpoint.interrupted = true;
        self.note(&Plan {
            progress: Some(reason.clone()),
            ..Plan::default()
        });
        Next::Recheck(reason, pause)
    }

    /// Records what `status` shows while the plan is applied.
    fn note(&mut self, plan: &Plan) {
        self.backfill |= plan.backfill;
        let changes = self.oldest_change.into_iter().chain(plan.oldest_change);
        self.oldest_change = changes.min();
        self.warn(&plan.warnings);
        let now = self.now();
        let checkpoint = &mut self.checkpoint;
        checkpoint.state = match plan.backfill {
            true => TableState::Backfilling,
            false => TableState::Behind,
        };
        checkpoint.problem = None;
        checkpoint.progress.clone_from(&plan.progress);
        checkpoint.behind_since = (plan.oldest_change)
            .or(checkpoint.behind_since)
            .or(checkpoint.last_contact);
        let awaits_source = match plan.next {
            Next::Wait(_) => true,
            Next::Recheck(..) => !checkpoint.sharing && plan.shared.is_empty(),
            Next::Done | Next::More => false,
        };
        // A plan that writes has got somewhere, so its wait is a new one.
        let since = checkpoint.waiting_since.filter(|_| plan.is_empty());
        checkpoint.waiting_since = awaits_source.then(|| since.unwrap_or(now));
    }

    fn warn(&mut self, warnings: &[Problem]) {
        for warning in warnings {
            if self.warnings.len() < KEPT_WARNINGS && !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
        self.checkpoint.warnings.clone_from(&self.warnings);
    }

    fn settle(&mut self, state: TableState) {
        let checkpoint = &mut self.checkpoint;
        checkpoint.state = state;
        checkpoint.problem = None;
        checkpoint.behind_since = None;
        checkpoint.waiting_since = None;
        checkpoint.interrupted = false;
        checkpoint.sharing = false;
        if self.depth.is_resync() {
            checkpoint.scrubs.end_hold();
        }
    }

    /// Comes before a round's first write.
    async fn begin(&mut self, claim: &mut Claim) -> Result<(), Halt> {
        let adopt = self.request.subscription.adopt;
        claim.take_over(&self.mirror, self.engine.state.as_ref(), adopt)?;
        self.checkpoint.interrupted = true;
        self.store(claim).await
    }

    async fn store(&self, claim: &mut Claim) -> Result<(), Halt> {
        if !claim.is_stored() {
            let etag = claim.stored.as_ref().map(|stored| stored.etag.as_str());
            let etag = self.writer.put_marker(&claim.marker, etag).await?;
            let marker = claim.marker.clone();
            claim.stored = Some(StoredMarker { marker, etag });
        }
        Ok(())
    }

    async fn finish_redo(&self, claim: &mut Claim) -> Result<(), Halt> {
        self.writer.apply_redo(claim.marker.generation).await?;
        claim.marker.redo = false;
        self.store(claim).await?;
        self.writer.clear_work().await
    }

    pub(super) async fn save(&self) -> Result<(), Halt> {
        match self.holder.save(&self.checkpoint, Then::Keep).await? {
            Saved::Lost => Err(Halt::LeaseLost),
            Saved::Done | Saved::Dirty => Ok(()),
        }
    }
}
