//! What the engine is made of, what a pass takes and what it reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::clock::{Clock, Time};
use crate::format::plan::{Next, Plan, Write};
use crate::format::totals::Totals;
use crate::format::{Depth, Formats};
use crate::problem::Result;
use crate::state::checkpoint::{Checkpoint, TableState};
use crate::state::scrubs::ScrubSchedule;
use crate::state::subscription::{Subscription, Table};
use crate::state::{Lease, StateStore};
use crate::storage::location::Location;
use crate::storage::pace::Paces;
use crate::storage::reader::Reader;
use crate::storage::store::Storage;
use crate::work::Queue;

/// How long a request may still land after its sender stopped waiting for it.
pub const LEASE_MARGIN: Duration = Duration::from_secs(30);

/// A long plan reads the marker again this often, between stages, so that a promotion stops it.
pub const FENCE_INTERVAL: Duration = Duration::from_secs(5);

const DEFAULT_CONCURRENCY: usize = 64;
/// The bytes that uploads may hold at once, over all tables.
pub(crate) const UPLOAD_MEMORY: u32 = 96 << 20;

#[derive(Clone)]
pub struct Engine {
    pub storage: Arc<dyn Storage>,
    pub state: Arc<dyn StateStore>,
    pub clock: Arc<dyn Clock>,
    pub formats: Formats,
    pub(crate) queue: Option<Arc<dyn Queue>>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) scrubs: ScrubSchedule,
    pub(crate) concurrency: usize,
    pub(crate) write_slots: Arc<Semaphore>,
    pub(crate) upload_memory: Arc<Semaphore>,
    pub(crate) paces: Arc<Paces>,
}

/// Hears of work as it happens, for progress bars. `mirror` is the table's.
pub trait Observer: Send + Sync {
    fn planned(&self, mirror: &Location, plan: &Plan);
    fn wrote(&self, mirror: &Location, write: &Write);
    /// A restore, a repair or a purge is about to make this many writes, which no plan holds.
    fn expects(&self, _writes: u64) {}
}

/// Who runs a pass, and for how long.
#[derive(Clone, Debug)]
pub struct Budget {
    /// It must outlast the process's last moment by [`LEASE_MARGIN`].
    pub lease: Lease,
    /// No write starts after this.
    pub stop_at: Option<Time>,
    /// Set to stop early, as on a signal.
    pub stop: Arc<AtomicBool>,
}

impl Budget {
    /// A lease that never expires by itself, and no deadline.
    pub fn unlimited(owner: impl Into<String>) -> Self {
        Self {
            lease: Lease {
                owner: owner.into(),
                expires: None,
            },
            stop_at: None,
            stop: Arc::default(),
        }
    }

    /// Starts no write after `stop_at`; the caller is gone by `deadline`.
    pub fn until(owner: impl Into<String>, stop_at: Time, deadline: Time) -> Self {
        let mut budget = Self::unlimited(owner);
        budget.lease.expires = Some(deadline + LEASE_MARGIN);
        budget.stop_at = Some(stop_at);
        budget
    }

    pub fn is_spent(&self, now: Time) -> bool {
        self.stop.load(Ordering::Relaxed) || self.stop_at.is_some_and(|stop_at| now >= stop_at)
    }
}

/// One table to bring up to date.
#[derive(Clone)]
pub struct Request<'a> {
    pub subscription: &'a Subscription,
    pub table: &'a Table,
    pub depth: Depth,
    /// The keys that events named, relative to the table.
    pub hints: BTreeSet<String>,
}

impl<'a> Request<'a> {
    pub fn new(subscription: &'a Subscription, table: &'a Table, depth: Depth) -> Self {
        Self {
            subscription,
            table,
            depth,
            hints: BTreeSet::new(),
        }
    }

    pub fn source(&self) -> Location {
        self.subscription.source.join(&self.table.path)
    }

    pub fn mirror(&self) -> Location {
        self.subscription.mirror.join(&self.table.path)
    }
}

/// What the caller must do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing: the table is in sync, waits for its source, or is held, paused or promoted.
    Settled,
    /// Another pass holds the lease and will go again, at [`Depth::Event`].
    Busy(Lease),
    /// Run another pass after this long.
    Unfinished(Duration),
    /// [`Checkpoint::problem`] says why. Deliver the message again: the lease may have been left
    /// to expire, and other callers' events may depend on it.
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub outcome: Outcome,
    /// As the pass left it, with the state `Paused` for a paused table. Empty when busy.
    pub checkpoint: Checkpoint,
    /// `None` for a table that the state store did not know.
    pub state_before: Option<TableState>,
    pub totals: Totals,
    /// When the source stored the oldest change that this pass found unmirrored.
    pub oldest_change: Option<Time>,
    /// The pass made, or went on with, a first copy or a rebuild.
    pub backfill: bool,
}

impl Report {
    /// The source's writer has only begun to create the table, so nothing was claimed or recorded.
    pub fn found_no_table(&self) -> bool {
        self.outcome == Outcome::Settled && self.checkpoint.source.is_none()
    }
}

/// What a pass would do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preview {
    /// As far as they can be known without writing: the last may end in [`crate::Next::More`].
    pub plans: Vec<Plan>,
    pub promoted: bool,
}

impl Preview {
    /// See [`Report::found_no_table`].
    pub fn found_no_table(&self) -> bool {
        self.plans.is_empty() && !self.promoted
    }

    /// The mirror is in sync already.
    pub fn is_idle(&self) -> bool {
        let is_done = self.plans.last().is_none_or(|plan| plan.next == Next::Done);
        is_done && self.plans.iter().all(Plan::is_empty)
    }
}

impl Engine {
    pub fn new(
        storage: Arc<dyn Storage>,
        state: Arc<dyn StateStore>,
        clock: Arc<dyn Clock>,
        formats: Formats,
    ) -> Self {
        Self {
            storage,
            state,
            clock,
            formats,
            queue: None,
            observer: None,
            scrubs: ScrubSchedule::Never,
            concurrency: DEFAULT_CONCURRENCY,
            write_slots: Arc::new(Semaphore::new(DEFAULT_CONCURRENCY)),
            upload_memory: Arc::new(Semaphore::new(UPLOAD_MEMORY as usize)),
            paces: Arc::default(),
        }
    }

    /// Lets large copies be shared among invocations.
    pub fn with_queue(mut self, queue: Arc<dyn Queue>) -> Self {
        self.queue = Some(queue);
        self
    }

    pub fn with_observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observer = Some(observer);
        self
    }

    /// The most writes in flight, over all tables.
    pub fn with_concurrency(mut self, writes: usize) -> Self {
        self.concurrency = writes.clamp(1, 4096);
        self.write_slots = Arc::new(Semaphore::new(self.concurrency));
        self
    }

    /// Has passes at [`Depth::Full`] scrub the tables that are due. By default none is.
    pub fn with_scrubs(mut self, scrubs: ScrubSchedule) -> Self {
        self.scrubs = scrubs;
        self
    }

    /// The engine with its storage under the subscription's role and profiles. Whatever reads or
    /// writes for a subscription starts here.
    pub(crate) fn acting_for(&self, subscription: &Subscription) -> Self {
        let role = subscription.role.as_deref();
        let assumed = role.and_then(|role| self.storage.assuming(role));
        let storage = assumed.unwrap_or_else(|| self.storage.clone());
        let [source, mirror] = subscription.access();
        Self {
            storage: storage.accessing(source, mirror).unwrap_or(storage),
            ..self.clone()
        }
    }

    pub(crate) fn source_reader(&self, subscription: &Subscription) -> Result<Reader> {
        let storage = self.acting_for(subscription).storage;
        Ok(Reader::new(storage.source(&subscription.source)?))
    }
}
