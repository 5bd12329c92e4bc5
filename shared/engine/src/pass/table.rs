//! What a pass knows of its table from one round to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::clock::Time;
use crate::engine::{Budget, Engine, Request};
use crate::format::cursor::Cursor;
use crate::format::{Context, Depth, Format, Scope};
use crate::pass::lease::Holder;
use crate::pass::writer::{LateDeletes, Writer};
use crate::problem::{Problem, Result};
use crate::state::checkpoint::{CHECKPOINT_VERSION, Checkpoint, TableState};
use crate::state::{Resync, TableRecord};
use crate::storage::location::stays_inside;
use crate::storage::reader::Reader;
use crate::work::Queue;

const MISSING: &str = "missingAtDeadline";
/// The bytes of keys that a checkpoint has room for, beside all else in DynamoDB's 400 KB.
const ROOM_FOR_MISSING: usize = 64 * 1024;

/// Whose checkpoint belongs to the mirror, as the last round found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tenant {
    ThisTable,
    /// The marker names another source, or a wider scope.
    AnotherTable,
    /// There is no marker, and the source is no table yet.
    Nobody,
}

/// What a queue's message says about its pass.
#[derive(Clone, Default)]
pub(crate) struct Invocation {
    /// A first copy or rebuild starts no write after this.
    pub backfill_until: Option<Time>,
    pub is_continuation: bool,
    /// Takes work for later.
    pub queue: Option<Arc<dyn Queue>>,
}

pub(super) struct Pass<'a> {
    pub engine: &'a Engine,
    pub request: &'a Request<'a>,
    pub holder: Holder<'a>,
    pub format: &'a dyn Format,
    pub source: Reader,
    pub mirror: Reader,
    pub writer: Writer<'a>,
    pub checkpoint: Checkpoint,
    /// The checkpoint's `last_instant` when the pass began.
    pub first_instant: Option<String>,
    pub depth: Depth,
    pub tenant: Tenant,
    /// When the marker was last read.
    pub marker_read: Time,
    pub invocation: Invocation,
    /// See [`Context::missing`].
    pub missing: BTreeSet<String>,
    /// What earlier holders of the lease left is dealt with, so any drafts are this pass's own.
    pub has_taken_over: bool,
    pub late_deletes: LateDeletes,
    pub warnings: Vec<Problem>,
    pub oldest_change: Option<Time>,
    pub backfill: bool,
    /// Objects that a scrub's plans wrote, or an ordinary plan's mending stages.
    pub mended: u64,
    /// How many of them a scrub's record counts already.
    pub credited: u64,
    /// A round has found the marker to be this table's, and to name a retention.
    pub retains: bool,
}

impl<'a> Pass<'a> {
    pub fn open(engine: &'a Engine, request: &'a Request<'a>, budget: &'a Budget) -> Result<Self> {
        let (subscription, path) = (request.subscription, request.table.path.as_str());
        subscription.validate()?;
        if !path.is_empty() && !stays_inside(path) {
            let cause = "its path has an empty, `.` or `..` segment";
            let remedy = "Move or exclude the table";
            return Err(Problem::refused(request.source(), cause, remedy));
        }
        let (source, mirror) = (&subscription.source, &subscription.mirror);
        let format = engine.formats.named(&request.table.format)?.as_ref();
        let mut writer = Writer::open(engine, budget, Some(source), mirror, path)?;
        writer.format = Some(format);
        // Drafts would not make a replica safe, as most of its deletes and copies have no condition.
        if subscription.scope == Scope::Timeline {
            writer.use_drafts();
        }
        Ok(Self {
            engine,
            request,
            holder: Holder {
                engine,
                budget,
                mirror: request.mirror(),
            },
            format,
            source: Reader::new(engine.storage.source(source)?).at(path),
            mirror: writer.reader(),
            writer,
            checkpoint: Checkpoint::default(),
            first_instant: None,
            depth: request.depth,
            tenant: Tenant::ThisTable,
            marker_read: engine.clock.now(),
            invocation: Invocation::default(),
            missing: BTreeSet::new(),
            has_taken_over: false,
            late_deletes: LateDeletes::default(),
            warnings: Vec::new(),
            oldest_change: None,
            backfill: false,
            mended: 0,
            credited: 0,
            retains: false,
        })
    }

    /// Starts from the stored checkpoint, and returns the resync that this pass serves.
    pub fn resume(&mut self, record: &TableRecord) -> Option<Resync> {
        let (request, stored) = (self.request, &record.checkpoint);
        let scope = request.subscription.scope;
        let is_known = stored.source == Some(request.source())
            && stored.scope == scope
            && stored.version <= CHECKPOINT_VERSION;
        // Without a checkpoint, assume that the last pass broke off and left shares under way.
        let may_have_shared = self.engine.queue.is_some();
        let lost = || Checkpoint {
            interrupted: true,
            handing_out: may_have_shared.then_some(Time::UNIX_EPOCH),
            ..Checkpoint::default()
        };
        self.checkpoint = Checkpoint {
            version: CHECKPOINT_VERSION,
            source: Some(request.source()),
            subscription: Some(request.subscription.id()),
            format: Some(request.table.format.clone()),
            scope,
            resynced: stored.resynced,
            owes_second_look: stored.owes_second_look,
            ..if is_known { stored.clone() } else { lost() }
        };
        self.missing = self.checkpoint.cursor.get(MISSING).unwrap_or_default();
        self.checkpoint.cursor.remove(MISSING);
        self.first_instant.clone_from(&self.checkpoint.last_instant);
        if scope == Scope::Table {
            let now = self.now();
            self.checkpoint.scrubs.counted_from.get_or_insert(now);
        }
        let resync = record.pending_resync();
        // Upkeep follows a full comparison. To repeat that could use up each invocation.
        let is_expiring = (self.checkpoint.kept.as_ref()).is_some_and(|it| it.expiry.is_some());
        let is_in_upkeep = self.checkpoint.scrubs.unfinished.is_some() || is_expiring;
        let asked = match request.depth {
            Depth::Full if self.invocation.is_continuation && is_in_upkeep => Depth::Event,
            asked => asked,
        };
        self.depth = asked.max(match resync {
            Some(Resync { deep: true, .. }) => Depth::DeepResync,
            Some(_) => Depth::Resync,
            None if is_known => Depth::Event,
            None => Depth::Full,
        });
        resync.cloned()
    }

    /// Tells the next pass what this one could not copy. Otherwise each might find that out just
    /// before its time ends.
    pub fn hand_on_missing(&mut self) {
        let mut bytes = 0;
        let some = Vec::from_iter(self.missing.iter().take_while(|key| {
            bytes += key.len();
            bytes <= ROOM_FOR_MISSING
        }));
        (self.checkpoint.cursor).set(MISSING, Some(some).filter(|it| !it.is_empty()));
    }

    pub fn now(&self) -> Time {
        self.engine.clock.now()
    }

    pub fn was_in_sync(&self) -> bool {
        self.checkpoint.state == TableState::InSync && !self.checkpoint.interrupted
    }

    /// For an ordinary plan, with nothing adopted or shared.
    pub fn context(&self) -> Context<'_> {
        let subscription = self.request.subscription;
        Context {
            source: &self.source,
            mirror: &self.mirror,
            scope: subscription.scope,
            depth: match self.checkpoint.interrupted {
                true => self.depth.max(Depth::Full),
                false => self.depth,
            },
            settings: subscription.settings,
            cursor: &self.checkpoint.cursor,
            was_in_sync: self.was_in_sync() && self.checkpoint.warnings.is_empty(),
            hints: &self.request.hints,
            missing: &self.missing,
            adopting: false,
            can_share: self.engine.queue.is_some(),
            shares_pending: false,
            now: self.now(),
        }
    }

    /// An event's pass never scrubs, so that scrubs stay off the live queue.
    pub fn scrub_is_due(&self) -> bool {
        let (checkpoint, mirror) = (&self.checkpoint, &self.holder.mirror);
        self.request.depth >= Depth::Full
            && (self.engine.scrubs).is_due(mirror, checkpoint.scope, &checkpoint.scrubs, self.now())
    }

    /// With the cursor go a scrub's position, and the format's knowledge of its shares.
    pub fn forget_cursor(&mut self) {
        let checkpoint = &mut self.checkpoint;
        checkpoint.cursor = Cursor::default();
        checkpoint.scrubs.end_hold();
        if checkpoint.sharing {
            checkpoint.handing_out = Some(Time::UNIX_EPOCH);
        }
    }
}
