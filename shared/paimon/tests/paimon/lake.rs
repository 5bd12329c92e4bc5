//! A source and its mirror in memory, under the real engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use lakemirror_engine::engine::{Budget, Engine, Observer, Request};
use lakemirror_engine::memory::{MemoryState, MemoryStorage};
use lakemirror_engine::{
    Checkpoint, Clock, Depth, Formats, Location, Plan, ProblemKind, Reader, Scope, Subscription,
    SystemClock, Table, TableState, Time, Write, reserved,
};
use lakemirror_paimon::Paimon;
use lakemirror_test_support::Recording;

use crate::oracle::{Files, Oracle, is_record};

pub const SCOPES: [Scope; 2] = [Scope::Timeline, Scope::Table];
/// The steps of `append` after which it has snapshots 1 to 6 and the tag `early` of snapshot 2.
pub const SIX_SNAPSHOTS: usize = 9;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("../../tests/fixtures/paimon/{name}.tar.zst"))
}

pub fn recording(name: &str) -> Recording {
    Recording::load_file(&fixture(name))
}

/// A recording that `tests/real/paimon_lives/scripted.py` describes.
pub fn life(name: &str) -> Recording {
    recording(&format!("lives/{name}"))
}

#[track_caller]
pub fn assert_problem(checkpoint: Checkpoint, kind: ProblemKind, mentions: &str) {
    let problem = checkpoint.problem.expect("a problem");
    assert_eq!(problem.kind, kind, "{problem}");
    assert!(problem.to_string().contains(mentions), "{problem}");
}

/// The system's time, and the minutes that a test has skipped.
#[derive(Default)]
pub struct SkippingClock(AtomicU64);

impl SkippingClock {
    pub fn skip_a_minute(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Clock for SkippingClock {
    fn now(&self) -> Time {
        SystemClock.now() + Duration::from_secs(60 * self.0.load(Ordering::Relaxed))
    }
}

pub struct Lake {
    pub clock: Arc<SkippingClock>,
    pub storage: MemoryStorage,
    pub engine: Engine,
    pub subscription: Subscription,
    pub watcher: Arc<Watcher>,
}

/// Judges the mirror after every write, and can stop the pass there.
pub struct Watcher {
    storage: MemoryStorage,
    pub oracle: Arc<Oracle>,
    pub writes: Mutex<Vec<Write>>,
    /// Those of every plan, whether or not they landed.
    pub planned: Mutex<Vec<Write>>,
    /// What the plans said of their progress.
    pub progress: Mutex<Vec<String>>,
    plans_since_a_write: AtomicU64,
    pub stop_after_a_write: AtomicBool,
    /// Set where the test itself has damaged the mirror.
    pub lenient: AtomicBool,
    stop: Arc<AtomicBool>,
}

impl Observer for Watcher {
    fn planned(&self, _: &Location, plan: &Plan) {
        let writes = plan.stages.iter().flat_map(|stage| stage.writes.clone());
        self.planned.lock().unwrap().extend(writes);
        self.progress.lock().unwrap().extend(plan.progress.clone());
        let plans = self.plans_since_a_write.fetch_add(1, Ordering::Relaxed);
        assert!(plans < 300, "the pass has no end: {:?}", plan.progress);
    }

    fn wrote(&self, mirror: &Location, write: &Write) {
        let files = without_reserved(self.storage.contents(mirror));
        if !self.lenient.load(Ordering::Relaxed) {
            let verdict = self.oracle.check(&files);
            verdict.unwrap_or_else(|why| panic!("after {} {}: {why}", write.verb(), write.key()));
        }
        self.writes.lock().unwrap().push(write.clone());
        self.plans_since_a_write.store(0, Ordering::Relaxed);
        // Setting aside is repeated by each new plan, so a stop there would make no progress.
        if self.stop_after_a_write.load(Ordering::Relaxed) && !matches!(write, Write::SetAside(_)) {
            self.stop.store(true, Ordering::Relaxed);
        }
    }
}

fn without_reserved(mut files: Files) -> Files {
    files.retain(|key, _| !reserved::is_reserved(key));
    files
}

impl Lake {
    pub fn new(recording: &Recording, scope: Scope) -> Self {
        Self::judged_by(Oracle::new(recording, scope).into(), scope)
    }

    pub fn judged_by(oracle: Arc<Oracle>, scope: Scope) -> Self {
        let clock = Arc::new(SkippingClock::default());
        let storage = MemoryStorage::new(clock.clone());
        let watcher = Arc::new(Watcher {
            storage: storage.clone(),
            oracle,
            writes: Mutex::default(),
            planned: Mutex::default(),
            progress: Mutex::default(),
            plans_since_a_write: 0.into(),
            stop_after_a_write: false.into(),
            lenient: false.into(),
            stop: Arc::default(),
        });
        let engine = Engine::new(
            Arc::new(storage.clone()),
            Arc::new(MemoryState::default()),
            clock.clone(),
            Formats::new(vec![Arc::new(Paimon)]),
        );
        Self {
            clock,
            storage,
            engine: engine.with_observer(watcher.clone()).with_concurrency(1),
            subscription: Subscription::new(
                Location::s3("source", "t"),
                Location::s3("mirror", "t"),
                scope,
            ),
            watcher,
        }
    }

    /// A lake that judges no write, for tables that the oracle has not seen or cannot follow.
    pub fn unjudged(scope: Scope) -> Self {
        let lake = Self::judged_by(Oracle::without_recording(scope).into(), scope);
        lake.watcher.lenient.store(true, Ordering::Relaxed);
        lake
    }

    /// A lake whose source and mirror stand after the first `steps` steps of a recording.
    pub async fn synced(recording: &Recording, steps: usize, scope: Scope) -> Self {
        let lake = Self::new(recording, scope);
        lake.set_source(recording.files_after(steps));
        assert_eq!(lake.pass(Depth::Full).await.state, TableState::InSync);
        lake.take_writes();
        lake
    }

    /// Changes only what differs, so that the rest keeps its ETag.
    pub fn set_source(&self, files: Files) {
        let before = self.source();
        before
            .keys()
            .filter(|key| !files.contains_key(*key))
            .for_each(|key| self.remove(key));
        for (key, bytes) in files
            .into_iter()
            .filter(|(key, bytes)| before.get(key) != Some(bytes))
        {
            self.put(&key, bytes);
        }
    }

    pub fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        self.storage.insert(&self.subscription.source, key, bytes);
    }

    /// Changes a schema or a snapshot of the source.
    pub fn edit(&self, key: &str, change: impl Fn(&mut serde_json::Value)) {
        let mut json = serde_json::from_slice(&self.source()[key]).unwrap();
        change(&mut json);
        self.put(key, json.to_string());
    }

    pub fn remove_under(&self, prefix: &str) {
        let keys = self.source().into_keys();
        keys.filter(|key| key.starts_with(prefix))
            .for_each(|key| self.remove(&key));
    }

    pub fn remove(&self, key: &str) {
        self.storage.remove(&self.subscription.source, key);
    }

    pub fn source_reader(&self) -> Reader {
        Reader::new(self.storage.open(&self.subscription.source))
    }

    pub fn mirror_reader(&self) -> Reader {
        Reader::new(self.storage.open(&self.subscription.mirror))
    }

    pub fn source(&self) -> Files {
        self.storage.contents(&self.subscription.source)
    }

    pub fn mirror(&self) -> Files {
        without_reserved(self.storage.contents(&self.subscription.mirror))
    }

    /// Each kept object's bytes, with the key that it had.
    pub fn kept(&self) -> Vec<(String, Bytes)> {
        let contents = self.storage.contents(&self.subscription.mirror).into_iter();
        contents
            .filter_map(|(key, bytes)| Some((reserved::original(&key)?.1, bytes)))
            .collect()
    }

    pub fn take_writes(&self) -> Vec<Write> {
        std::mem::take(&mut self.watcher.writes.lock().unwrap())
    }

    pub async fn pass(&self, depth: Depth) -> Checkpoint {
        let table = Table {
            path: String::new(),
            format: "paimon".into(),
        };
        self.watcher.stop.store(false, Ordering::Relaxed);
        let budget = Budget {
            stop: self.watcher.stop.clone(),
            ..Budget::unlimited("test")
        };
        let request = Request::new(&self.subscription, &table, depth);
        self.engine.pass(&request, &budget).await.checkpoint
    }

    /// A pass, and another once any doubt about the source has had time to last.
    pub async fn patient_pass(&self, depth: Depth) -> Checkpoint {
        self.pass(depth).await;
        self.clock.skip_a_minute();
        self.pass(depth).await
    }

    #[track_caller]
    pub fn assert_in_sync(&self, checkpoint: Checkpoint) {
        let outcome = (checkpoint.state, checkpoint.problem, checkpoint.warnings);
        assert_eq!(outcome, (TableState::InSync, None, vec![]));
    }

    /// The mirror is the source, byte for byte, but for its own hints.
    #[track_caller]
    pub fn assert_whole_copy(&self) {
        let [mirror, source] = [self.mirror(), self.source()].map(|mut files| {
            files.retain(|key, _| !key.ends_with("EST"));
            files
        });
        assert_eq!(Vec::from_iter(mirror.keys()), Vec::from_iter(source.keys()));
        assert!(mirror == source);
    }

    /// The records are the source's, and the mirror has the source's bytes of all else it holds.
    #[track_caller]
    pub fn assert_converged(&self, when: &str) {
        let (source, mirror) = (self.source(), self.mirror());
        let records = |files: &Files| -> BTreeMap<String, Bytes> {
            // Hints may be absent or stale in the source, and Paimon does without them.
            let is_compared = |key: &str| is_record(key) && !key.ends_with("EST");
            files
                .iter()
                .filter(|(key, _)| is_compared(key))
                .map(|(key, bytes)| (key.clone(), bytes.clone()))
                .collect()
        };
        assert_eq!(records(&mirror), records(&source), "{when}");
        for (key, bytes) in mirror.iter().filter(|(key, _)| !is_record(key)) {
            assert!(
                self.watcher.oracle.in_scope(key),
                "{when}: {key} is out of scope"
            );
            assert!(
                source.get(key) == Some(bytes),
                "{when}: {key} is not the source's"
            );
        }
        let ids = source
            .keys()
            .filter_map(|key| key.strip_prefix("snapshot/snapshot-")?.parse().ok());
        let latest = mirror
            .get("snapshot/LATEST")
            .map(|id| str::from_utf8(id).unwrap().parse().unwrap());
        assert_eq!(latest, ids.max() as Option<u64>, "{when}");
        self.watcher.oracle.check(&mirror).unwrap();
    }
}
