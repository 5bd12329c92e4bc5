//! Passes that end before their work does, for want of time or of an answer. The table goes on by
//! itself, and says so if it gets nowhere.

use std::time::Duration;

use futures::channel::oneshot;

use crate::engine::{LEASE_MARGIN, Outcome};
use crate::format::Depth;
use crate::format::plan::Next;
use crate::mirror::ownership::Claim;
use crate::pass::decide::{Action, Aim};
use crate::pass::table::Pass;
use crate::pass::writer::Halt;
use crate::problem::Result;
use crate::state::Then;
use crate::state::checkpoint::{Checkpoint, Stall, TableState};
use crate::work::Work;

/// A table fails once this many passes in a row got no further than an unanswered write.
const MOST_UNANSWERED_PASSES: u32 = 3;
/// A table is no longer recorded as in sync once a comparison has taken this long.
const LONG_COMPARISON: Duration = Duration::from_secs(30);
/// The pass that goes on must find the lease expired, on a clock that may differ a little.
const CLOCK_SKEW: Duration = Duration::from_secs(1);
/// The longest that SQS delays a message, and about as long as Linux sends a segment again.
const SECOND_LOOK: Duration = Duration::from_secs(15 * 60);

impl Pass<'_> {
    /// Decides a round. If that takes long, `status` and the census are told meanwhile.
    pub async fn decide_openly(&mut self, aim: Aim) -> Result<(Claim, Action)> {
        if aim == Aim::Scrub || self.checkpoint.state != TableState::InSync {
            return self.decide(aim).await;
        }
        let comparing = Checkpoint {
            state: TableState::Behind,
            behind_since: Some(self.now()),
            progress: Some("comparing the mirror with its source".to_owned()),
            ..self.checkpoint.clone()
        };
        let (holder, (deciding, decided)) = (self.holder.clone(), oneshot::channel::<()>());
        let decide = async {
            let _deciding = deciding;
            self.decide(aim).await
        };
        let tell = async {
            if tokio::time::timeout(LONG_COMPARISON, decided)
                .await
                .is_err()
            {
                holder.save(&comparing, Then::Keep).await?;
            }
            Ok(())
        };
        let (decided, told): (_, Result<()>) = futures::join!(decide, tell);
        told.and(decided)
    }

    /// Counts the passes that got nowhere since `before`. An unanswered write fails the table only
    /// if it keeps happening; otherwise the pass ends as if its time were up.
    pub fn weigh(&mut self, ended: Result<Next, Halt>, before: &Checkpoint) -> Result<Next, Halt> {
        let (earlier, now) = (self.checkpoint.stall.take(), self.now());
        let unanswered = match &ended {
            Err(Halt::OutcomeUnknown(problem)) => Some(problem),
            Err(Halt::BudgetSpent) => None,
            _ => return ended,
        };
        let has_moved = self.writer.has_written() || self.checkpoint.cursor != before.cursor;
        let checkpoint = &mut self.checkpoint;
        checkpoint.behind_since.get_or_insert(now);
        if has_moved && unanswered.is_none() {
            return ended;
        }
        let object = unanswered.map(|problem| problem.object.clone());
        // Each pass may repeat the writes that lead up to the same unanswered one.
        let earlier = earlier.filter(|it| !has_moved || it.unanswered == object);
        let (since, passes) = earlier.map_or((now, 1), |it| (it.since, it.passes + 1));
        checkpoint.stall = Some(Stall {
            since,
            passes,
            unanswered: object,
        });
        checkpoint.progress = Some(match unanswered {
            Some(_) if passes >= MOST_UNANSWERED_PASSES => return ended,
            Some(it) => format!(
                "waiting out an unanswered write: {}: {}",
                it.object, it.cause
            ),
            None => format!(
                "no progress since {}: time ran out before anything was written",
                since.format("%F %T UTC")
            ),
        });
        Err(Halt::BudgetSpent)
    }

    /// Keeps the lease while a write may still land, and has another pass follow that. The pass is
    /// owed even to a table in sync, as events that meet the lease meanwhile count on its holder.
    pub fn outlast_writes(&mut self, (outcome, then): (Outcome, Then)) -> (Outcome, Then) {
        self.checkpoint.unanswered_until = self.writer.quiet_at();
        let Some(quiet_at) = self.checkpoint.unanswered_until else {
            return (outcome, then);
        };
        let pause = (quiet_at - self.now()).to_std().unwrap_or(LEASE_MARGIN) + CLOCK_SKEW;
        let outcome = match outcome {
            Outcome::Failed => outcome,
            _ => {
                let reason = "waiting out a copy that got no answer and was sent again";
                (self.checkpoint.progress).get_or_insert_with(|| reason.to_owned());
                Outcome::Unfinished(pause)
            }
        };
        (outcome, Then::ExpireAt(quiet_at))
    }

    /// Has the mirror compared again, after a write that outlived its lease has landed. No event
    /// tells of one, and a sweep looks only at the source. A pass that fails must not ask, or each
    /// delivery of its message would breed another.
    pub async fn queue_second_look(&mut self) {
        let is_owed = std::mem::take(&mut self.checkpoint.owes_second_look);
        let Some(queue) = self.invocation.queue.as_ref().filter(|_| is_owed) else {
            return;
        };
        let request = self.request;
        let work = Work::table(request.subscription, request.table.clone(), Depth::Full);
        if let Err(problem) = queue.send(vec![work], SECOND_LOOK).await {
            tracing::warn!(%problem, "the next pass asks for the second look");
            self.checkpoint.owes_second_look = true;
        }
    }
}
