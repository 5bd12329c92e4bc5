//! Whether a known table needs a pass that no event asks for.

use crate::engine::Engine;
use crate::fleet::tables::Target;
use crate::format::Depth;
use crate::problem::Result;
use crate::state::TableRecord;
use crate::state::checkpoint::{Checkpoint, TableState};
use crate::state::kept::Retention;
use crate::state::subscription::{Subscription, Table};

/// An idle table gets a full pass after this many polls, which also repairs its mirror.
const POLLS_PER_FULL_PASS: u32 = 300;
/// A held or failed table is tried less and less often, down to once in this many polls.
const LONGEST_BACK_OFF: u32 = 30;

/// Why a table needs a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    /// It was in sync, and its source has changed.
    Changed,
    /// Its last pass left work, or its source cannot be asked and a pass must report why.
    Unfinished,
    /// It is held or has failed.
    Stuck,
    /// A resync, a scrub, an expiry, a new scope or a pass that broke off calls for a full comparison.
    Owed,
    /// Its source is unchanged, and its last pass saved work for a later one.
    PutOff,
}

impl Engine {
    pub(super) async fn due(
        &self,
        subscription: &Subscription,
        table: &Table,
        record: &TableRecord,
    ) -> Option<Due> {
        let (checkpoint, now) = (&record.checkpoint, self.clock.now());
        let is_running = record.lease.as_ref().map(|lease| lease.is_live(now));
        let is_scrub_due = is_running.is_none()
            && (self.scrubs).is_due(&record.mirror, checkpoint.scope, &checkpoint.scrubs, now);
        let retention = checkpoint.kept.as_ref().map(|it| it.retention);
        let is_expiry_due = is_running.is_none()
            && (Retention::after(retention, subscription.retain) != retention
                || checkpoint.kept.as_ref().is_some_and(|it| it.is_due(now)));
        match record.state() {
            TableState::Paused | TableState::Promoted => None,
            _ if record.pending_resync().is_some() || is_running == Some(false) => Some(Due::Owed),
            _ if checkpoint.scope != subscription.scope => Some(Due::Owed),
            TableState::InSync if is_scrub_due => Some(Due::Owed),
            TableState::InSync | TableState::Behind if is_expiry_due => Some(Due::Owed),
            TableState::InSync => match self.is_unchanged(subscription, table, checkpoint).await {
                Ok(true) => (self.formats.named(&table.format))
                    .is_ok_and(|format| format.has_put_off_work(&checkpoint.cursor))
                    .then_some(Due::PutOff),
                Ok(false) => Some(Due::Changed),
                Err(_) => Some(Due::Unfinished),
            },
            _ if is_running == Some(true) => None,
            TableState::Behind | TableState::Backfilling => Some(Due::Unfinished),
            TableState::Held | TableState::Failed => Some(Due::Stuck),
        }
    }

    /// Whether the source is as the pass that left `checkpoint` saw it. It takes few requests.
    pub(super) async fn is_unchanged(
        &self,
        subscription: &Subscription,
        table: &Table,
        checkpoint: &Checkpoint,
    ) -> Result<bool> {
        let format = self.formats.named(&table.format)?;
        let source = self.source_reader(subscription)?.at(&table.path);
        (format.is_unchanged(&source, subscription.scope, &checkpoint.cursor)).await
    }
}

/// Follows one table by asking at intervals, where there are no events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Polling {
    /// Since the last full pass.
    polls: u32,
    /// How many polls a table that is stuck or promoted rests for; none for any other.
    back_off: Option<u32>,
}

impl Polling {
    /// Takes note of a pass. `is_stuck`: it ended with a problem, or the table is promoted.
    pub fn passed(&mut self, depth: Depth, is_stuck: bool) {
        if depth == Depth::Full {
            self.polls = 0;
        }
        let longer = LONGEST_BACK_OFF.min(self.back_off.unwrap_or(1) * 2);
        self.back_off = is_stuck.then_some(longer);
    }

    /// The pass that the table needs now.
    pub async fn poll(&mut self, engine: &Engine, target: &Target) -> Option<Depth> {
        self.polls = self.polls.saturating_add(1);
        let retry = (self.polls >= self.back_off.unwrap_or(1)).then_some(Depth::Full);
        let Ok(Some(record)) = engine.state.table(&target.mirror()).await else {
            return retry;
        };
        match record.state() {
            TableState::Paused => None,
            _ if record.pending_resync().is_some() && record.checkpoint.problem.is_none() => {
                Some(Depth::Full)
            }
            TableState::Promoted => retry,
            _ if self.back_off.is_some() => retry,
            TableState::InSync if self.polls >= POLLS_PER_FULL_PASS => Some(Depth::Full),
            _ => match engine
                .due(&target.subscription, &target.table, &record)
                .await?
            {
                Due::Changed | Due::Unfinished => Some(Depth::Event),
                Due::Stuck | Due::Owed => Some(Depth::Full),
                // Polls are too frequent to save anything by waiting for the next.
                Due::PutOff => None,
            },
        }
    }
}
