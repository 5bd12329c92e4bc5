//! How a subscription's tables stand, from the state alone.

use std::time::Duration;

use crate::clock::Time;
use crate::state::TableRecord;
use crate::state::checkpoint::TableState;
use crate::state::subscription::Subscription;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub tables: u64,
    pub held: u64,
    pub failed: u64,
    pub backfilling: u64,
    /// The age of the oldest change that a table which is behind or failed has not mirrored,
    /// or of a backfill's wait for its source, or of a stall.
    pub behind: Duration,
}

impl Census {
    pub fn take(subscription: &Subscription, records: &[TableRecord], now: Time) -> Self {
        let mut census = Self::default();
        let filter = subscription.filter();
        for record in records {
            // A table that has since been excluded is never visited, so it could never recover.
            let followed = subscription
                .path_of(record)
                .is_some_and(|path| filter.as_ref().is_ok_and(|filter| filter.accepts(path)));
            if !followed {
                continue;
            }
            let state = record.state();
            census.tables += 1;
            census.held += u64::from(state == TableState::Held);
            census.failed += u64::from(state == TableState::Failed);
            census.backfilling += u64::from(state == TableState::Backfilling);
            let since = match state {
                TableState::Behind | TableState::Failed => record.checkpoint.behind_since,
                // A first copy may take long, but must not stand still.
                TableState::Backfilling => record.checkpoint.waiting_since,
                TableState::InSync => None,
                TableState::Held | TableState::Paused | TableState::Promoted => continue,
            };
            if let Some(since) = since.into_iter().chain(record.stalled_since(now)).min() {
                let age = (now - since).to_std().unwrap_or_default();
                census.behind = census.behind.max(age);
            }
        }
        census
    }
}
