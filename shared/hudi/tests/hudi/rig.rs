//! The real engine over in-memory buckets that log, deny and die on request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lakemirror_engine::memory::{MemoryState, MemoryStorage};
use lakemirror_engine::state::{Controls, Resync};
use lakemirror_engine::store::{Download, ListRequest, Page, StoreResult};
use lakemirror_engine::*;
use lakemirror_hudi::Hudi;
use lakemirror_test_support::Op;
use tokio::sync::Notify;

pub type Files = BTreeMap<String, Bytes>;
type IsFatal = Box<dyn FnMut(&str) -> bool + Send>;
type Check = Box<dyn FnMut(&Files) + Send>;

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// Moves on a little with every look, so that no two writes share a time.
struct TickingClock(AtomicI64);

impl Clock for TickingClock {
    fn now(&self) -> Time {
        Time::from_timestamp_micros(self.0.fetch_add(2, Ordering::Relaxed)).unwrap()
    }
}

#[derive(Default)]
pub struct Faults {
    /// Source keys that cannot be read.
    pub denied: BTreeSet<String>,
    /// The process dies right after a write for which this is true.
    pub fatal: Option<IsFatal>,
    /// Runs on the mirror's files after every write.
    pub check: Option<Check>,
    is_dead: bool,
    /// Each request takes [`ROUND_TRIP`].
    pub is_slow: bool,
    /// No listing shows one moment, as in a folder.
    pub tears_listings: bool,
    /// The source's writer does each of these at once, after so many listings of `.hoodie/`.
    pub leaps: Vec<(usize, Vec<Op>)>,
    /// A request that `leaps` counts in place of those listings.
    pub leaps_after: Option<String>,
    log: Vec<String>,
}

#[derive(Clone)]
struct Buckets {
    memory: MemoryStorage,
    faults: Arc<Mutex<Faults>>,
    died: Arc<Notify>,
}

pub struct Rig {
    buckets: Buckets,
    clock: Arc<TickingClock>,
    pub engine: Engine,
    pub subscription: Subscription,
}

impl Rig {
    pub fn new(scope: Scope) -> Self {
        let clock = Arc::new(TickingClock(AtomicI64::new(1_800_000_000_000_001)));
        let buckets = Buckets {
            memory: MemoryStorage::new(clock.clone()),
            faults: Arc::default(),
            died: Arc::default(),
        };
        let (storage, state) = (Arc::new(buckets.clone()), Arc::new(MemoryState::default()));
        Self {
            engine: Engine::new(
                storage,
                state,
                clock.clone(),
                Formats::new(vec![Arc::new(Hudi)]),
            ),
            subscription: Subscription::new(
                Location::s3("src", "t"),
                Location::s3("dst", "t"),
                scope,
            ),
            buckets,
            clock,
        }
    }

    pub fn memory(&self) -> &MemoryStorage {
        &self.buckets.memory
    }

    pub fn faults(&self) -> std::sync::MutexGuard<'_, Faults> {
        self.buckets.faults.lock().unwrap()
    }

    pub fn wait(&self, seconds: i64) {
        self.clock
            .0
            .fetch_add(seconds * 1_000_000, Ordering::Relaxed);
    }

    pub fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        self.memory().insert(&self.subscription.source, key, bytes);
    }

    /// Deletes every source key that starts with `prefix`.
    pub fn remove(&self, prefix: &str) {
        for key in self.source().keys().filter(|key| key.starts_with(prefix)) {
            self.memory().remove(&self.subscription.source, key);
        }
    }

    pub fn source(&self) -> Files {
        self.memory().contents(&self.subscription.source)
    }

    /// Without `.lakemirror/`.
    pub fn mirror(&self) -> Files {
        self.buckets.mirror_files()
    }

    /// What lies under a folder of `.lakemirror/`, by original key.
    pub fn kept(&self, folder: &str) -> Vec<(String, Bytes)> {
        let all = self
            .memory()
            .contents(&self.subscription.mirror)
            .into_iter();
        let kept = all.filter(|(key, _)| key.starts_with(folder));
        let mut kept: Vec<_> = kept
            .map(|(key, bytes)| (reserved::original(&key).unwrap().1, bytes))
            .collect();
        kept.sort();
        kept
    }

    /// The requests since the last call, as `VERB bucket key`.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.faults().log)
    }

    /// The writes since the last call, as `VERB key`, those to `.lakemirror/` aside.
    pub fn writes(&self) -> Vec<String> {
        let writes = self
            .requests()
            .into_iter()
            .filter(|it| is_write(it) && !it.contains(".lakemirror/"));
        writes
            .map(|request| request.replacen(" dst", "", 1))
            .collect()
    }

    /// `None` if the process died.
    pub async fn try_pass(&self, depth: Depth) -> Option<Report> {
        self.try_hinted(depth, &[]).await
    }

    async fn try_hinted(&self, depth: Depth, hints: &[&str]) -> Option<Report> {
        let table = hudi_table();
        let request = Request {
            hints: hints.iter().map(|key| key.to_string()).collect(),
            ..Request::new(&self.subscription, &table, depth)
        };
        self.unless_it_dies(self.engine.pass(&request, &Budget::unlimited("test")))
            .await
    }

    /// The pass that events for these keys start.
    pub async fn events_for(&self, keys: &[&str]) -> Checkpoint {
        self.try_hinted(Depth::Event, keys)
            .await
            .unwrap()
            .checkpoint
    }

    /// The requests of a pass that ends in sync, and its round trips. Tokio's clock must be paused.
    pub async fn cost(&self, depth: Depth, hints: &[&str]) -> (Vec<String>, u128) {
        self.requests();
        self.faults().is_slow = true;
        let started = tokio::time::Instant::now();
        in_sync(self.try_hinted(depth, hints).await.unwrap().checkpoint);
        self.faults().is_slow = false;
        (
            self.requests(),
            started.elapsed().as_millis() / ROUND_TRIP.as_millis(),
        )
    }

    /// `None` if the process died; its leases go with it.
    pub async fn unless_it_dies<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => return Some(done),
            () = self.buckets.died.notified() => self.faults().is_dead = false,
        }
        for table in [&self.subscription.mirror, &self.subscription.source] {
            self.engine.state.unlock(table).await.unwrap();
        }
        None
    }

    pub async fn pass(&self, depth: Depth) -> Checkpoint {
        self.try_pass(depth).await.unwrap().checkpoint
    }

    /// A full pass that must end in sync.
    pub async fn sync(&self) -> Checkpoint {
        in_sync(self.pass(Depth::Full).await)
    }

    /// An event pass that must end in sync.
    pub async fn event(&self) -> Checkpoint {
        in_sync(self.pass(Depth::Event).await)
    }

    /// A full pass that must end in `state` and write nothing. Returns why.
    pub async fn stops(&self, state: TableState) -> Problem {
        let before = self.memory().contents(&self.subscription.mirror);
        let checkpoint = self.pass(Depth::Full).await;
        assert_eq!(checkpoint.state, state, "{:?}", checkpoint.problem);
        assert_eq!(self.memory().contents(&self.subscription.mirror), before);
        checkpoint.problem.unwrap()
    }

    /// A full pass that must wait, with no problem and no warning. Then the grace passes.
    pub async fn stops_for_the_grace(&self) {
        let checkpoint = self.pass(Depth::Full).await;
        assert_eq!(
            (checkpoint.state, checkpoint.problem, checkpoint.warnings),
            (TableState::Behind, None, vec![])
        );
        self.wait(21);
    }

    pub async fn resync(&self) -> Checkpoint {
        let resync = Some(Resync {
            requested: self.clock.now(),
            deep: false,
        });
        let controls = Controls {
            paused: false,
            resync,
        };
        self.engine
            .state
            .set_controls(&self.subscription.mirror, &controls)
            .await
            .unwrap();
        self.event().await
    }

    pub async fn try_scrub(&self) -> Checkpoint {
        let engine = self
            .engine
            .clone()
            .with_scrubs(ScrubSchedule::Once(self.clock.now()));
        let (table, budget) = (hudi_table(), Budget::unlimited("scrub"));
        let request = Request::new(&self.subscription, &table, Depth::Full);
        loop {
            let report = engine.pass(&request, &budget).await;
            if !matches!(report.outcome, Outcome::Unfinished(_)) {
                return report.checkpoint;
            }
        }
    }

    /// A whole scrub that must end in sync. Returns how many objects it mended.
    pub async fn scrub(&self) -> u64 {
        in_sync(self.try_scrub().await).scrubs.last.unwrap().mended
    }

    /// A scrub that must hold the table and change nothing. Returns why.
    pub async fn scrub_holds(&self) -> Problem {
        let before = self.mirror();
        let checkpoint = self.try_scrub().await;
        assert_eq!(
            checkpoint.state,
            TableState::Held,
            "{:?}",
            checkpoint.problem
        );
        assert_eq!(self.mirror(), before);
        checkpoint.problem.unwrap()
    }

    pub async fn edit_checkpoint(&self, edit: impl FnOnce(&mut Checkpoint)) {
        let (state, mirror, budget) = (
            &self.engine.state,
            &self.subscription.mirror,
            Budget::unlimited("edit"),
        );
        let mut checkpoint = state.table(mirror).await.unwrap().unwrap().checkpoint;
        edit(&mut checkpoint);
        state
            .acquire(mirror, &budget.lease, self.clock.now())
            .await
            .unwrap();
        state
            .save(mirror, "edit", &checkpoint, state::Then::Release)
            .await
            .unwrap();
    }

    pub async fn assert_idle(&self) {
        self.requests();
        self.sync().await;
        let writes: Vec<String> = self
            .requests()
            .into_iter()
            .filter(|it| is_write(it))
            .collect();
        assert_eq!(writes, [""; 0]);
    }
}

fn hudi_table() -> Table {
    Table {
        path: String::new(),
        format: "hudi".to_owned(),
    }
}

fn in_sync(checkpoint: Checkpoint) -> Checkpoint {
    assert_eq!(
        checkpoint.state,
        TableState::InSync,
        "{:?} {:?}",
        checkpoint.problem,
        checkpoint.progress
    );
    checkpoint
}

fn is_write(request: &str) -> bool {
    ["PUT", "COPY", "DELETE"]
        .iter()
        .any(|verb| request.starts_with(verb))
}

/// Where in `writes` the one that ends with `suffix` is.
#[track_caller]
pub fn position(writes: &[String], suffix: &str) -> usize {
    writes
        .iter()
        .position(|write| write.ends_with(suffix))
        .unwrap_or_else(|| panic!("no {suffix} in {writes:#?}"))
}

#[track_caller]
pub fn assert_order(writes: &[String], suffixes: &[&str]) {
    let positions: Vec<usize> = suffixes
        .iter()
        .map(|suffix| position(writes, suffix))
        .collect();
    assert!(
        positions.is_sorted(),
        "{suffixes:#?} are out of order in {writes:#?}"
    );
}

impl Buckets {
    fn leap_if_due(&self) {
        let faults = &mut *self.faults.lock().unwrap();
        if faults.leaps.is_empty() {
            return;
        }
        let counted = faults.leaps_after.as_deref().unwrap_or("LIST src .hoodie/");
        let seen = faults.log.iter().filter(|it| *it == counted).count();
        let due = faults.leaps.extract_if(.., |(at, _)| *at <= seen);
        for op in due.flat_map(|(_, ops)| ops) {
            op.apply(&self.memory, &Location::s3("src", "t"));
        }
    }

    fn mirror_files(&self) -> Files {
        let mut files = self.memory.contents(&Location::s3("dst", "t"));
        files.retain(|key, _| !reserved::is_reserved(key) && !key.ends_with('/'));
        files
    }
}

impl Storage for Buckets {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(self.mirror(root)?)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Bucket {
            inner: self.memory.open(root),
            buckets: self.clone(),
        }))
    }
}

struct Bucket {
    inner: Arc<dyn Store>,
    buckets: Buckets,
}

impl Bucket {
    async fn send<T>(
        &self,
        verb: &str,
        key: &str,
        request: impl Future<Output = StoreResult<T>>,
    ) -> StoreResult<T> {
        let bucket = self.location().bucket().unwrap();
        let line = format!("{verb} {bucket} {key}");
        if self.buckets.faults.lock().unwrap().is_dead {
            std::future::pending::<()>().await;
        }
        if (bucket == "src" || verb == "COPY")
            && self.buckets.faults.lock().unwrap().denied.contains(key)
        {
            let object = Location::s3("src", "t").join(key);
            return Err(StoreError::new(
                StoreErrorKind::Denied,
                "read",
                object,
                "access denied",
            ));
        }
        if self.buckets.faults.lock().unwrap().is_slow {
            tokio::time::sleep(ROUND_TRIP).await;
        }
        self.buckets.leap_if_due();
        let result = request.await;
        let dies = {
            let faults = &mut *self.buckets.faults.lock().unwrap();
            if is_write(&line) && result.is_ok() {
                faults
                    .check
                    .iter_mut()
                    .for_each(|check| check(&self.buckets.mirror_files()));
                faults.is_dead = faults
                    .fatal
                    .as_mut()
                    .is_some_and(|is_fatal| is_fatal(&line));
            }
            faults
                .log
                .extend((result.is_ok() || !is_write(&line)).then_some(line));
            faults.is_dead
        };
        if dies {
            self.buckets.died.notify_one();
            std::future::pending::<()>().await;
        }
        result
    }
}

#[async_trait]
impl ReadStore for Bucket {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let listing = self.send("LIST", &request.prefix, self.inner.list(request));
        let mut page = listing.await?;
        page.snapshot &= !self.buckets.faults.lock().unwrap().tears_listings;
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.send("HEAD", key, self.inner.head(key)).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.send("GET", key, self.inner.get(key)).await
    }
}

#[async_trait]
impl Store for Bucket {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        self.send("PUT", key, self.inner.put(key, bytes, condition))
            .await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        self.send("PUT", key, self.inner.upload(key, download))
            .await
    }

    fn copies_from(&self, _origin: &Location) -> bool {
        true
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        self.send("COPY", key, self.inner.copy(origin, from, key))
            .await
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        self.send("DELETE", key, self.inner.delete(key, if_match))
            .await
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        self.send("DELETE", &keys.join(" "), self.inner.delete_many(keys))
            .await
    }
}
