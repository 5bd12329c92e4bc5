//! Buckets with a round trip of 20 ms, whose writes meet the weather that a test gives them. Tests
//! run on paused time, so seconds here are counts and not measurements.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use lakemirror_engine::memory::MemoryStorage;
use lakemirror_engine::store::{
    Download, ListRequest, Page, Part, PartCopier, StoreResult, Upload,
};
use lakemirror_engine::{
    Clock, Condition, Location, Object, ReadStore, Result, Storage, Store, StoreError,
    StoreErrorKind, Time, Transfer,
};
use tokio::time::{Instant, sleep};

use crate::rig::Rig;

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Objects above this are copied in parts of this length, each of which takes `PART_TIME`.
pub const PART: u64 = 100;
const PART_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Lands,
    Refused,
    Unanswered,
    Hangs,
}

type Weather = Box<dyn FnMut(&str, Duration) -> Fate + Send>;

#[derive(Default)]
pub struct Log {
    /// Each key that a copy, upload or delete was sent for, with its fate.
    pub sent: Vec<(String, Fate)>,
    pub parts_copied: usize,
    /// By id, then by part number.
    pub uploads: BTreeMap<String, BTreeMap<u32, Bytes>>,
    pub in_flight: usize,
    pub most_in_flight: usize,
    pub listing_takes: Duration,
    /// What an upload holds in memory. Unless it is zero, nothing is copied on the server.
    pub upload_memory: u64,
}

pub struct Sky {
    began: Instant,
    start: Time,
    storage: MemoryStorage,
    weather: Mutex<Weather>,
    log: Mutex<Log>,
}

impl Sky {
    /// `weather` is given each key, and the time since this call.
    pub fn over(
        rig: &mut Rig,
        weather: impl FnMut(&str, Duration) -> Fate + Send + 'static,
    ) -> Arc<Self> {
        let sky = Arc::new(Self {
            began: Instant::now(),
            start: rig.clock.now(),
            storage: rig.storage.clone(),
            weather: Mutex::new(Box::new(weather)),
            log: Mutex::default(),
        });
        rig.engine.storage = Arc::new(Buckets(sky.clone()));
        rig.engine.clock = sky.clone();
        sky
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn count(&self, fate: Fate) -> usize {
        self.log().sent.iter().filter(|it| it.1 == fate).count()
    }

    pub fn attempts_at(&self, key: &str) -> usize {
        self.log().sent.iter().filter(|it| it.0 == key).count()
    }

    pub fn seconds(&self) -> u64 {
        self.began.elapsed().as_secs()
    }

    async fn travel(&self, time: Duration) {
        {
            let mut log = self.log();
            log.in_flight += 1;
            log.most_in_flight = log.most_in_flight.max(log.in_flight);
        }
        sleep(time).await;
        self.log().in_flight -= 1;
    }

    async fn meet(&self, key: &str) -> StoreResult<()> {
        let fate = self.weather.lock().unwrap()(key, self.began.elapsed());
        self.log().sent.push((key.to_owned(), fate));
        let kind = match fate {
            Fate::Lands => return Ok(()),
            Fate::Refused => StoreErrorKind::Transient,
            Fate::Unanswered => StoreErrorKind::OutcomeUnknown,
            Fate::Hangs => std::future::pending().await,
        };
        Err(StoreError::new(kind, "write", key, "weather"))
    }
}

impl Clock for Sky {
    fn now(&self) -> Time {
        self.start + self.began.elapsed()
    }
}

struct Buckets(Arc<Sky>);
struct Bucket(Arc<Sky>, Arc<dyn Store>);

impl Storage for Buckets {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        self.0.storage.source(root)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Bucket(self.0.clone(), self.0.storage.open(root))))
    }
}

#[async_trait]
impl ReadStore for Bucket {
    fn location(&self) -> &Location {
        self.1.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let takes = self.0.log().listing_takes;
        sleep(takes).await;
        self.1.list(request).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.1.head(key).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.1.get(key).await
    }
}

#[async_trait]
impl Store for Bucket {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        self.1.put(key, bytes, condition).await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        self.0.travel(ROUND_TRIP).await;
        self.0.meet(key).await?;
        self.1.upload(key, download).await
    }

    fn upload_memory(&self, _: u64) -> u64 {
        self.0.log().upload_memory
    }

    fn copies_from(&self, _: &Location) -> bool {
        self.0.log().upload_memory == 0
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        self.0.travel(ROUND_TRIP).await;
        self.0.meet(key).await?;
        self.1.copy(origin, from, key).await
    }

    fn part_copier(&self) -> Option<&dyn PartCopier> {
        Some(self)
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        self.0.meet(key).await?;
        self.1.delete(key, if_match).await
    }

    async fn delete_many(&self, _: &[String]) -> StoreResult<()> {
        unreachable!("the engine asks which keys were refused")
    }

    async fn try_delete_many(&self, keys: &[String]) -> StoreResult<Vec<String>> {
        self.0.travel(ROUND_TRIP).await;
        let mut refused = Vec::new();
        for key in keys {
            if self.delete(key, None).await.is_err() {
                refused.push(key.clone());
            }
        }
        Ok(refused)
    }
}

fn no_such_upload(upload: &Upload) -> StoreError {
    StoreError::new(
        StoreErrorKind::ConditionFailed,
        "write",
        &upload.key,
        "gone",
    )
}

#[async_trait]
impl PartCopier for Bucket {
    fn part_length(&self, size: u64) -> Option<u64> {
        (size > PART).then_some(PART)
    }

    async fn begin(&self, key: &str) -> StoreResult<Upload> {
        let (key, id) = (key.to_owned(), format!("{key} {}", self.0.now()));
        self.0.log().uploads.insert(id.clone(), BTreeMap::new());
        Ok(Upload { key, id })
    }

    async fn copy_part(
        &self,
        upload: &Upload,
        origin: &Location,
        from: &Transfer,
        part: &Part,
    ) -> StoreResult<String> {
        self.0.travel(PART_TIME).await;
        self.0.meet(&upload.key).await?;
        let whole = self.0.storage.bytes(origin, &from.key).unwrap();
        let bytes = whole.slice(part.bytes.start as usize..part.bytes.end as usize);
        let mut log = self.0.log();
        let parts = log.uploads.get_mut(&upload.id);
        (parts.ok_or_else(|| no_such_upload(upload))?).insert(part.number, bytes);
        log.parts_copied += 1;
        Ok(part.number.to_string())
    }

    async fn complete(&self, upload: &Upload, tags: &[String]) -> StoreResult<()> {
        let parts = self.0.log().uploads.remove(&upload.id);
        let parts = parts.ok_or_else(|| no_such_upload(upload))?;
        let named = tags.iter().map(|tag| parts[&tag.parse().unwrap()].clone());
        let bytes = named.collect::<Vec<_>>().concat().into();
        let put = self.1.put(&upload.key, bytes, &Condition::Always);
        put.await.map(drop)
    }

    async fn abort(&self, upload: &Upload) -> StoreResult<()> {
        self.0.log().uploads.remove(&upload.id);
        Ok(())
    }
}
