//! What all tasks of one run share: the buckets, the state, the random numbers and the judge.

use std::fmt;
use std::future::Future;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use lakemirror_engine::fleet::Trigger;
use lakemirror_engine::memory::{MemoryState, MemoryStorage};
use lakemirror_engine::{
    Clock, Format, Location, Scope, ScrubSchedule, Subscription, Table, Time, reserved,
};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::faults::Faults;
use crate::keeping::Keeping;
use crate::model::{Files, MirrorWrite, Model, Setup, Verdict};
use crate::rng::Rng;
use crate::saboteur::Saboteur;
use crate::tally::Tally;

/// When every run begins: 2026-03-01 00:00 UTC.
pub const START: Time = Time::from_timestamp_nanos(1_772_323_200_000_000_000);

/// A run that needs more requests than this is going round in circles.
const REQUEST_LIMIT: u64 = 100_000;

const TABLE_FOLDER: &str = "t/";

pub(crate) struct PausedClock(Instant);

impl Clock for PausedClock {
    fn now(&self) -> Time {
        START + self.0.elapsed()
    }
}

pub(crate) struct World {
    pub faults: Faults,
    pub subscription: Subscription,
    pub table: Table,
    pub format: Arc<dyn Format>,
    pub saboteur: Arc<dyn Saboteur>,
    pub clock: Arc<PausedClock>,
    pub storage: MemoryStorage,
    pub state: MemoryState,
    pub source: Location,
    pub mirror: Location,
    pub began: Instant,
    /// Faults stop here, so that the mirror can converge.
    pub calm_from: Instant,
    traced: bool,
    ledger: Mutex<Ledger>,
    changed: Notify,
}

pub(crate) struct Ledger {
    pub rng: Rng,
    pub model: Box<dyn Model>,
    pub mirror: Files,
    pub played: usize,
    pub tally: Tally,
    pub lost_messages: bool,
    /// A write was under way for longer than its sender's lease.
    pub wrote_after_lease: bool,
    /// The comparisons that passes queued for long after, each with when it is due.
    pub second_looks: Vec<(Vec<Trigger>, Instant)>,
    /// How many writes removed kept data or an outdated notice, which time alone can call for.
    pub expired: u64,
    pub keeping: Keeping,
    /// What the next invocation is deployed with.
    pub scrubs: ScrubSchedule,
    /// Objects that scrubs wrote, in passes that lived to report it.
    pub mended: u64,
    pub trace: Vec<String>,
    pub violation: Option<String>,
    tasks: usize,
}

impl World {
    pub fn new<M: Model>(
        mut rng: Rng,
        setup: Setup,
        saboteur: Arc<dyn Saboteur>,
        adjustment: fn(&mut Faults),
        traced: bool,
    ) -> Arc<Self> {
        let model = M::generate(rng.fork(), setup);
        let mut faults = Faults::draw(&mut rng.fork());
        faults.stress(setup.stressed);
        adjustment(&mut faults);
        let subscription = Subscription {
            follow_recreated: setup.follows_recreated,
            settings: faults.settings,
            retain: faults.retention.filter(|_| setup.scope == Scope::Table),
            ..Subscription::new(
                Location::s3("source", ""),
                Location::s3("mirror", ""),
                setup.scope,
            )
        };
        let began = Instant::now();
        let clock = Arc::new(PausedClock(began));
        let length = model.script().last().map_or(Duration::ZERO, |last| last.at);
        let (format, scrubs) = (M::format(), ScrubSchedule::every(faults.scrub_period));
        Arc::new(Self {
            table: Table {
                path: TABLE_FOLDER.trim_end_matches('/').to_owned(),
                format: format.name().to_owned(),
            },
            format,
            saboteur,
            storage: MemoryStorage::new(clock.clone())
                .with_page_size(faults.page_size)
                .with_md5_etags(faults.has_md5_etags),
            state: MemoryState::default(),
            source: subscription.source.join(TABLE_FOLDER),
            mirror: subscription.mirror.join(TABLE_FOLDER),
            clock,
            began,
            calm_from: began + length + Duration::from_secs(120),
            subscription,
            faults,
            traced,
            ledger: Mutex::new(Ledger {
                rng,
                model: Box::new(model),
                mirror: Files::new(),
                played: 0,
                tally: Tally::default(),
                lost_messages: false,
                wrote_after_lease: false,
                second_looks: Vec::new(),
                expired: 0,
                keeping: Keeping::default(),
                scrubs,
                mended: 0,
                trace: Vec::new(),
                violation: None,
                tasks: 0,
            }),
            changed: Notify::new(),
        })
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn millis(&self, range: std::ops::RangeInclusive<u64>) -> Duration {
        self.ledger().rng.millis(range)
    }

    pub fn coin(&self) -> bool {
        self.ledger().rng.percent(50)
    }

    /// Whether a fault with this rate strikes now.
    pub fn strikes(&self, per_mille: u64) -> bool {
        if per_mille == 0 {
            return false;
        }
        let mut ledger = self.ledger();
        let strikes = ledger.rng.per_mille(per_mille) && Instant::now() < self.calm_from;
        ledger.tally.faults += u64::from(strikes);
        strikes
    }

    /// Counts a request, and says how long it travels before it takes effect.
    pub fn latency(&self) -> Duration {
        let slow = self.strikes(self.faults.slow_request);
        let mut ledger = self.ledger();
        ledger.tally.requests += 1;
        let runaway = ledger.tally.requests > REQUEST_LIMIT;
        let usual = 1..=self.faults.longest_latency;
        let latency = ledger.rng.millis(if slow { 50..=1500 } else { usual });
        drop(ledger);
        if runaway {
            self.judge(Err("the mirror never comes to rest".to_owned()));
        }
        latency
    }

    pub fn trace(&self, line: fmt::Arguments<'_>) {
        if self.traced {
            let line = format!("{:9.3} {line}", self.began.elapsed().as_secs_f64());
            let mut ledger = self.ledger();
            if ledger.violation.is_none() {
                ledger.trace.push(line);
            }
        }
    }

    /// Keeps the first violation, which ends the run.
    pub fn judge(&self, verdict: Verdict) {
        if let Err(violation) = verdict {
            self.ledger().violation.get_or_insert(violation);
            self.changed.notify_one();
        }
    }

    pub fn read_from_source(&self, outer_key: &str) {
        let key = outer_key.strip_prefix(TABLE_FOLDER).unwrap_or(outer_key);
        let verdict = self.ledger().model.check_read(key);
        self.judge(verdict);
    }

    /// Has the model judge the mirror after a write to `outer_key`.
    pub fn landed(&self, outer_key: &str, played_at_start: usize) {
        let Some(key) = outer_key.strip_prefix(TABLE_FOLDER) else {
            return self.judge(Err(format!("{outer_key} lies outside the table")));
        };
        if key.ends_with('/') {
            // A folder marker holds nothing that a reader could see.
            return;
        }
        let after = self.storage.bytes(&self.mirror, key);
        let verdict = {
            let ledger = &mut *self.ledger();
            ledger.tally.writes += 1;
            let is_over = |until| until <= self.clock.now();
            let can_expire =
                key.starts_with(reserved::KEPT) || reserved::notice_until(key).is_some_and(is_over);
            ledger.expired += u64::from(after.is_none() && can_expire);
            let before = match &after {
                Some(bytes) => ledger.mirror.insert(key.to_owned(), bytes.clone()),
                None => ledger.mirror.remove(key),
            };
            let write = MirrorWrite {
                key,
                before: before.as_ref(),
                after: after.as_ref(),
                mirror: &ledger.mirror,
                played: ledger.played,
                played_at_start,
            };
            let verdict = ledger.model.check_write(&write);
            let timing = (self.subscription.retain).map(|window| (self.clock.now(), window));
            verdict.and(timing.map_or(Ok(()), |timing| {
                (ledger.keeping).check_write(ledger.model.as_ref(), &write, timing)
            }))
        };
        let verb = if after.is_some() {
            "writing"
        } else {
            "deleting"
        };
        self.judge(verdict.map_err(|broken| format!("after {verb} {key}: {broken}")));
    }

    /// Starts a task that [`World::rest`] waits for. A panic in it is a violation.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.ledger().tasks += 1;
        let world = self.clone();
        tokio::spawn(async move {
            let ended = std::panic::AssertUnwindSafe(task).catch_unwind().await;
            world.judge(ended.map_err(|_| "a task panicked".to_owned()));
            let mut ledger = world.ledger();
            ledger.tasks -= 1;
            if ledger.tasks == 0 {
                world.changed.notify_one();
            }
        });
    }

    /// Waits until no task is left, or a promise is broken.
    pub async fn rest(&self) -> Verdict {
        loop {
            {
                let ledger = self.ledger();
                if let Some(violation) = &ledger.violation {
                    return Err(violation.clone());
                }
                if ledger.tasks == 0 {
                    return Ok(());
                }
            }
            self.changed.notified().await;
        }
    }
}
