//! Buckets as one invocation sees them: slow, failing, and judged after every write.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use futures::channel::oneshot;
use lakemirror_engine::store::{Download, ListRequest, Page, StoreResult};
use lakemirror_engine::{
    Condition, Location, Object, ReadStore, Result, Scope, Storage, Store, StoreError,
    StoreErrorKind, Transfer, reserved,
};
use tokio::time::sleep;

use crate::world::World;

/// One invocation's way to the buckets and the state.
#[derive(Clone)]
pub(crate) struct Process {
    pub world: Arc<World>,
    pub number: u64,
    pub played_at_start: usize,
    /// It may hang past its lease, as a suspended machine does.
    pub may_stall: bool,
}

impl Process {
    fn open(&self, root: &Location) -> Arc<FaultyStore> {
        Arc::new(FaultyStore {
            process: self.clone(),
            inner: self.world.storage.open(root),
        })
    }

    /// Usually nothing; now and then, longer than the lease.
    pub fn stall(&self) -> Duration {
        self.stall_at(if self.may_stall {
            self.world.faults.stall
        } else {
            0
        })
    }

    fn stall_at(&self, rate: u64) -> Duration {
        let world = &self.world;
        if !world.strikes(rate) {
            return Duration::ZERO;
        }
        world.trace(format_args!("#{} stalls", self.number));
        world.faults.time_limit + world.millis(40_000..=120_000)
    }
}

impl Storage for Process {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(self.open(root))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(self.open(root))
    }
}

#[derive(Clone)]
struct FaultyStore {
    process: Process,
    inner: Arc<dyn Store>,
}

enum Change {
    Put(Bytes, Condition),
    Copy(Location, Transfer),
    CopyIf(Transfer, Condition),
    Delete(Option<String>),
}

impl FaultyStore {
    fn error(&self, kind: StoreErrorKind, action: &'static str, key: &str) -> StoreError {
        self.trace(format_args!("cannot {action} {key}: {kind:?}"));
        StoreError::new(kind, action, self.location().join(key), "injected")
    }

    fn trace(&self, line: std::fmt::Arguments<'_>) {
        let (number, bucket) = (self.process.number, self.location().bucket());
        let bucket = bucket.unwrap_or_default();
        let line = format_args!("#{number} {bucket} {line}");
        self.process.world.trace(line);
    }

    /// A 403 or a 503, before the request takes effect.
    fn refusal(&self, action: &'static str, key: &str) -> StoreResult<()> {
        let world = &self.process.world;
        if world.strikes(world.faults.denied) {
            return Err(self.error(StoreErrorKind::Denied, action, key));
        }
        if world.strikes(world.faults.throttled_at(world.began.elapsed())) {
            return Err(self.error(StoreErrorKind::Transient, action, key));
        }
        Ok(())
    }

    async fn before_read(&self, action: &'static str, key: &str) -> StoreResult<()> {
        sleep(self.process.world.latency()).await;
        self.refusal(action, key)
    }

    /// Sends one request. It travels in a task of its own, so it outlives a crashed sender.
    async fn send(&self, changes: Vec<(String, Change)>) -> StoreResult<String> {
        let world = &self.process.world;
        let key = changes.first().map(|(key, _)| key.clone());
        let key = key.unwrap_or_default();
        let mut flight = world.latency();
        if let Err(refused) = self.refusal("write", &key) {
            sleep(flight).await;
            return Err(refused);
        }
        let unanswered = world.strikes(world.faults.unanswered);
        let mut stall = self.process.stall();
        if matches!(changes.first(), Some((_, Change::Delete(_)))) && !reserved::is_reserved(&key) {
            stall = stall.max(self.process.stall_at(world.faults.stalled_delete));
        }
        if unanswered {
            flight += world.millis(0..=25_000);
        } else if world.subscription.scope == Scope::Timeline
            && !world.faults.streams_copies
            && world.coin()
        {
            // Scope `table` promises nothing about a write that lands after the lease. Only the
            // CLI streams copies, and its lease does not expire.
            world.ledger().wrote_after_lease |= !stall.is_zero();
            flight += std::mem::take(&mut stall);
        }
        let (reply, answer) = oneshot::channel();
        if !(unanswered && world.coin()) {
            let store = self.clone();
            world.spawn(async move {
                sleep(flight).await;
                drop(reply.send(store.land(changes).await));
            });
        }
        let answer = match unanswered {
            true => None,
            false => answer.await.ok(),
        };
        if !stall.is_zero() {
            sleep(stall).await;
        }
        answer.unwrap_or_else(|| Err(self.error(StoreErrorKind::OutcomeUnknown, "write", &key)))
    }

    /// Returns the last ETag. An error may come after any of the changes.
    async fn land(&self, changes: Vec<(String, Change)>) -> StoreResult<String> {
        let world = &self.process.world;
        let mut etag = String::new();
        for (key, change) in changes {
            let (verb, result) = match change {
                Change::Put(bytes, condition) => {
                    let put = self.inner.put(&key, bytes, &condition).await;
                    ("put", put.map(|new| etag = new))
                }
                Change::Copy(origin, from) => ("copy", self.inner.copy(&origin, &from, &key).await),
                Change::CopyIf(from, condition) => (
                    "copy",
                    self.inner.copy_if(&from, &key, &condition).await.map(drop),
                ),
                Change::Delete(if_match) => {
                    ("delete", self.inner.delete(&key, if_match.as_deref()).await)
                }
            };
            if let Err(error) = result {
                self.trace(format_args!("cannot {verb} {key}: {:?}", error.kind));
                return Err(error);
            }
            self.trace(format_args!("{} {key}", verb.to_uppercase()));
            if *self.location() != world.subscription.mirror {
                world.judge(Err(format!("the source was written at {key}")));
            }
            world.landed(&key, self.process.played_at_start);
            if world.strikes(world.faults.failed_after_landing) {
                let kind = match world.coin() {
                    true => StoreErrorKind::Transient,
                    false => StoreErrorKind::Other,
                };
                return Err(self.error(kind, "write", &key));
            }
        }
        Ok(etag)
    }

    async fn send_one(&self, key: &str, change: Change) -> StoreResult<String> {
        self.send(vec![(key.to_owned(), change)]).await
    }
}

/// S3 may return fewer keys than asked for, and none at all behind a run of delete markers. A token
/// of the memory store is the last name that was listed.
fn shorten(page: &mut Page, request: &ListRequest, kept: usize) {
    let keys = page.objects.iter().map(|object| &object.key);
    let mut names: Vec<&String> = keys.chain(&page.folders).collect();
    names.sort_unstable();
    let start = request.token.as_ref().or(request.start_after.as_ref());
    let last = names[..kept].last().copied().or(start);
    let last = last.cloned().unwrap_or_default();
    page.objects.retain(|object| object.key <= last);
    page.folders.retain(|folder| *folder <= last);
    page.next = Some(last);
}

#[async_trait]
impl ReadStore for FaultyStore {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        self.before_read("list", &request.prefix).await?;
        let mut page = self.inner.list(request).await?;
        let world = &self.process.world;
        if world.strikes(world.faults.short_page) {
            let entries = page.objects.len() + page.folders.len();
            let kept = if world.coin() {
                0
            } else {
                world.ledger().rng.index(entries + 1)
            };
            shorten(&mut page, request, kept);
        }
        let (prefix, count) = (&request.prefix, page.objects.len());
        let more = if page.next.is_some() { ", more" } else { "" };
        self.trace(format_args!("list {prefix}: {count}{more}"));
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.before_read("read", key).await?;
        let object = self.inner.head(key).await?;
        self.trace(format_args!("head {key}: {}", object.is_some()));
        Ok(object)
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.before_read("read", key).await?;
        let download = self.inner.get(key).await?;
        self.trace(format_args!("get {key}: {}", download.is_some()));
        let world = &self.process.world;
        if *self.location() == world.subscription.source {
            world.read_from_source(key);
        }
        Ok(download)
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let change = Change::Put(bytes, condition.clone());
        self.send_one(key, change).await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        let chunks: Vec<Bytes> = download.body.try_collect().await?;
        let change = Change::Put(chunks.concat().into(), Condition::Always);
        self.send_one(key, change).await.map(drop)
    }

    fn copies_from(&self, origin: &Location) -> bool {
        origin == self.location() || !self.process.world.faults.streams_copies
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        let change = Change::Copy(origin.clone(), from.clone());
        self.send_one(key, change).await.map(drop)
    }

    async fn copy_if(
        &self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        let change = Change::CopyIf(from.clone(), condition.clone());
        self.send_one(key, change).await.map(|_| true)
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let change = Change::Delete(if_match.map(str::to_owned));
        self.send_one(key, change).await.map(drop)
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        let delete = |key: &String| (key.clone(), Change::Delete(None));
        let mut changes: Vec<_> = keys.iter().map(delete).collect();
        self.process.world.ledger().rng.shuffle(&mut changes);
        self.send(changes).await.map(drop)
    }
}
