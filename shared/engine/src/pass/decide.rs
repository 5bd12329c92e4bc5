//! What a round will do, decided by reading alone.

use crate::clock::Time;
use crate::format::plan::{Next, Plan, Stage};
use crate::format::{Context, Depth, Scope};
use crate::mirror::marker::{Marker, Phase, StoredMarker};
use crate::mirror::ownership::Claim;
use crate::pass::fan_out;
use crate::pass::late_deletes::Wait;
use crate::pass::retire::Clearing;
use crate::pass::table::{Pass, Tenant};
use crate::problem::{Problem, ProblemKind, Result};
use crate::storage::store::ListRequest;

/// Which of the format's planners a round asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aim {
    Follow,
    Scrub,
}

pub(super) enum Action {
    StayPromoted,
    AwaitTable,
    /// Withdraw the shares that were handed out since then, and wait for those under way.
    WithdrawShares(Time),
    OutwaitDelete(Wait),
    FinishRedo,
    /// Keep the mirror's metadata as a generation.
    Retire(Vec<Stage>),
    Clear(Clearing),
    Apply(Box<Plan>),
    /// Apply a piece of a scrub.
    Mend(Box<Plan>),
}

impl Pass<'_> {
    pub async fn decide(&mut self, aim: Aim) -> Result<(Claim, Action)> {
        let endangered = self.endangered_copies().await?;
        self.marker_read = self.now();
        // A table in sync almost always has a routine marker: plan beside reading it.
        let early_plan = async {
            match aim == Aim::Follow && self.was_in_sync() {
                true => Some(self.format.plan(self.context()).await),
                false => None,
            }
        };
        let (stored, early_plan) = futures::join!(Marker::read(&self.mirror), early_plan);
        let (stored, mut early_plan) = (stored?, early_plan);
        self.tenant = self.tenant_of(stored.as_ref());
        let generation = stored.as_ref().map_or(0, |stored| stored.marker.generation);
        // A mirror whose checkpoint was lost.
        self.checkpoint.owes_second_look |= self.checkpoint.generation == 0 && stored.is_some();
        if std::mem::replace(&mut self.checkpoint.generation, generation) != generation {
            // The mirror was emptied or replaced, so the cursor describes nothing.
            early_plan = None;
            self.forget_cursor();
        }
        let (request, state) = (self.request, self.engine.state.kind());
        let claim = Claim::check(
            request.subscription,
            request.table,
            &self.mirror,
            stored,
            state,
        );
        let claim = claim.await?;
        self.retain_as(&claim.marker)?;
        if self.yield_to_owner(&claim.marker).await? {
            early_plan = None;
        }
        let action = match (claim.marker.phase(), self.checkpoint.handing_out) {
            (Phase::Promoted | Phase::Promoting, _) => Action::StayPromoted,
            (_, Some(since)) => Action::WithdrawShares(since),
            (Phase::Redoing, _) => Action::FinishRedo,
            (Phase::Retiring, _) => Action::Clear(self.clearing(&claim.marker).await?),
            _ if aim == Aim::Scrub && claim.is_routine() => {
                Action::Mend(Box::new(self.plan_scrub().await?))
            }
            (Phase::Adopting | Phase::Following, _) => {
                let early_plan = early_plan.filter(|_| claim.is_routine());
                self.follow(&claim, early_plan).await?
            }
        };
        if let Action::Apply(plan) = &action
            && let Some(wait) = self.wait_for(plan, endangered).await?
        {
            return Ok((claim, Action::OutwaitDelete(wait)));
        }
        Ok((claim, action))
    }

    /// A folder with two formats' metadata stays with the one that its mirror holds, whichever
    /// woke this pass. Returns whether the pass has changed its format.
    async fn yield_to_owner(&mut self, marker: &Marker) -> Result<bool> {
        if marker.format == self.format.name() || marker.retiring || marker.promoted.is_some() {
            return Ok(false);
        }
        let owner = self.engine.formats.named(&marker.format)?.as_ref();
        let page = self.source.full_page(&ListRequest::delimited("")).await?;
        let stays = owner.is_table(&self.source, &page).await?
            && owner.is_established(&self.source).await?;
        if stays {
            self.format = owner;
            self.checkpoint.format = Some(marker.format.clone());
        }
        Ok(stays)
    }

    fn tenant_of(&self, stored: Option<&StoredMarker>) -> Tenant {
        let scope = self.request.subscription.scope;
        let is_foreign = stored.is_some_and(|StoredMarker { marker, .. }| {
            let narrows = marker.scope == Scope::Table && scope == Scope::Timeline;
            marker.source != self.request.source() || narrows
        });
        match is_foreign {
            true => Tenant::AnotherTable,
            false => Tenant::ThisTable,
        }
    }

    async fn follow(&mut self, claim: &Claim, early_plan: Option<Result<Plan>>) -> Result<Action> {
        let marker = &claim.marker;
        let shares_pending = self.checkpoint.sharing
            && fan_out::are_pending(self.engine, &self.holder.mirror).await?;
        let mut planned = match early_plan {
            Some(planned) => planned,
            None => self.plan(marker, shares_pending).await,
        };
        if marker.format != self.format.name() {
            planned = match planned {
                // What has only begun, or is left over from another format, replaces no table.
                Ok(plan) if plan.finds_no_table() => {
                    self.format = self.engine.formats.named(&marker.format)?.as_ref();
                    self.checkpoint.format = Some(marker.format.clone());
                    self.plan(marker, shares_pending).await
                }
                Ok(_) => Err(self.changed_format(marker)),
                failed => failed,
            };
        }
        let plan = match planned {
            Err(problem) if problem.kind == ProblemKind::Recreated && self.follows_recreated() => {
                return Ok(Action::Retire(self.retirement(marker).await?));
            }
            planned => planned?,
        };
        if plan.finds_no_table() {
            return match claim.stored {
                None => Ok(Action::AwaitTable),
                Some(_) => Err(self.lost_during_first_copy()),
            };
        }
        if shares_pending && !tolerates_shares(&plan) {
            return Ok(Action::WithdrawShares(Time::UNIX_EPOCH));
        }
        // An ordinary plan does not list data, so only the scrub's piece can tell that a loss lasts.
        if self.checkpoint.scrubs.hold() && !self.depth.is_resync() {
            let piece = self.plan_scrub().await?;
            if self.checkpoint.scrubs.hold() {
                return Ok(Action::Apply(Box::new(Plan {
                    cursor: self.checkpoint.cursor.clone(),
                    next: piece.next,
                    ..Plan::default()
                })));
            }
        }
        Ok(Action::Apply(Box::new(plan)))
    }

    async fn plan(&self, marker: &Marker, shares_pending: bool) -> Result<Plan> {
        let ordinary = self.context();
        let context = Context {
            was_in_sync: ordinary.was_in_sync && !marker.adopting,
            adopting: marker.adopting,
            shares_pending,
            ..ordinary
        };
        self.format.plan(context).await
    }

    /// Plans the piece that the scrub stands at, and records whether that holds the table.
    async fn plan_scrub(&mut self) -> Result<Plan> {
        let context = Context {
            depth: Depth::Full,
            can_share: false,
            ..self.context()
        };
        let planned = self.format.scrub(context).await;
        if let Some(scrub) = &mut self.checkpoint.scrubs.unfinished {
            scrub.holds = match &planned {
                Err(problem) => scrub.holds || problem.holds(),
                // A plan that waits has not looked at the piece.
                Ok(plan) => scrub.holds && matches!(plan.next, Next::Wait(_) | Next::Recheck(..)),
            };
        }
        planned
    }

    fn changed_format(&self, marker: &Marker) -> Problem {
        let (was, is) = (&marker.format, self.format.name());
        Problem::new(
            ProblemKind::Recreated,
            self.source.location(),
            format!("the mirror holds a {was} table, and the source is now a {is} table"),
            "Run `lakemirror resync` to replace the replica, or `lakemirror promote` to keep it",
        )
    }

    /// A write of that copy may still land, and make the mirror a table.
    fn lost_during_first_copy(&self) -> Problem {
        Problem::held(
            self.source.location(),
            "source missing or damaged: it was removed before its first copy was finished",
            "Put it back, or run `lakemirror pause` if the table was dropped",
        )
    }

    fn follows_recreated(&self) -> bool {
        let subscription = self.request.subscription;
        subscription.scope == Scope::Timeline
            || subscription.follow_recreated
            || self.depth.is_resync()
    }
}

/// Only the middle of a backfill may run beside shares. After it, a share's late copy could bring
/// back a file that a clean has removed.
fn tolerates_shares(plan: &Plan) -> bool {
    plan.next != Next::Done && plan.redo.is_empty() && (plan.backfill || plan.is_empty())
}
