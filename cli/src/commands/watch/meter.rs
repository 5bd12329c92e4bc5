//! Counting the requests that go to storage, for the metrics and for the cadence.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use lakemirror_engine::store::{
    Abilities, Access, Download, ListRequest, Page, PartCopier, StoreResult,
};
use lakemirror_engine::{
    Condition, Engine, Location, Object, ReadStore, Result, Storage, Store, StoreErrorKind, Time,
    Transfer,
};

use crate::clock::now;
use crate::cost::Requests;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    List,
    Get,
    Head,
    Put,
    Copy,
    Delete,
}

impl Operation {
    pub const NAMED: [(Self, &str); 6] = [
        (Self::List, "list"),
        (Self::Get, "get"),
        (Self::Head, "head"),
        (Self::Put, "put"),
        (Self::Copy, "copy"),
        (Self::Delete, "delete"),
    ];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub sent: u64,
    pub failed: u64,
}

/// The requests of the whole process. A copy in parts counts as one.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<[Count; Operation::NAMED.len()]>>);

/// The requests of one task.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<Tallied>>);

#[derive(Default)]
struct Tallied {
    billed: Requests,
    contact: Option<Time>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Meter {
    pub fn count(&self, operation: Operation) -> Count {
        lock(&self.0)[operation as usize]
    }

    /// The same engine, whose requests are counted here and in a tally of their own.
    pub fn attach(&self, engine: &Engine) -> (Engine, Tally) {
        let (mut engine, tally) = (engine.clone(), Tally::default());
        engine.storage = Arc::new(Metered {
            inner: engine.storage.clone(),
            meter: self.clone(),
            tally: tally.clone(),
            is_source: false,
        });
        (engine, tally)
    }
}

impl Tally {
    /// The reads of buckets since the last call.
    pub fn take_bill(&self) -> Requests {
        std::mem::take(&mut lock(&self.0).billed)
    }

    /// When the source last answered.
    pub fn contact(&self) -> Option<Time> {
        lock(&self.0).contact
    }
}

struct Metered<T: ?Sized> {
    inner: Arc<T>,
    meter: Meter,
    tally: Tally,
    is_source: bool,
}

impl<T: ?Sized> Metered<T> {
    fn around<U: ?Sized>(&self, inner: Arc<U>, is_source: bool) -> Arc<Metered<U>> {
        Arc::new(Metered {
            inner,
            meter: self.meter.clone(),
            tally: self.tally.clone(),
            is_source,
        })
    }
}

impl<T: ReadStore + ?Sized> Metered<T> {
    fn counted<A>(&self, operation: Operation, answer: StoreResult<A>) -> StoreResult<A> {
        use StoreErrorKind::{ConditionFailed, OriginChanged};
        // These two are how a pass learns that a writer got there first.
        let has_failed =
            (answer.as_ref()).is_err_and(|it| !matches!(it.kind, ConditionFailed | OriginChanged));
        let count = &mut lock(&self.meter.0)[operation as usize];
        count.sent += 1;
        count.failed += u64::from(has_failed);

        let mut tallied = lock(&self.tally.0);
        if self.is_source && !has_failed {
            tallied.contact = Some(now());
        }
        let billed = u64::from(self.inner.location().to_folder().is_none());
        match operation {
            Operation::List => tallied.billed.list += billed,
            Operation::Get | Operation::Head => tallied.billed.get += billed,
            Operation::Put | Operation::Copy | Operation::Delete => {}
        }
        answer
    }
}

// A method that is left to its default would switch off what the real storage does there.
#[deny(clippy::missing_trait_methods)]
impl Storage for Metered<dyn Storage> {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(self.around(self.inner.source(root)?, true))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(self.around(self.inner.mirror(root)?, false))
    }

    fn assuming(&self, role: &str) -> Option<Arc<dyn Storage>> {
        Some(self.around(self.inner.assuming(role)?, false))
    }

    fn accessing(&self, source: Access<'_>, mirror: Access<'_>) -> Option<Arc<dyn Storage>> {
        Some(self.around(self.inner.accessing(source, mirror)?, false))
    }

    fn without_links(&self, location: &Location) -> Result<Location> {
        self.inner.without_links(location)
    }
}

#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl<T: ReadStore + ?Sized> ReadStore for Metered<T> {
    fn location(&self) -> &Location {
        self.inner.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        self.counted(Operation::List, self.inner.list(request).await)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.counted(Operation::Head, self.inner.head(key).await)
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.counted(Operation::Get, self.inner.get(key).await)
    }

    async fn old_versions(&self, token: Option<&str>) -> StoreResult<Page> {
        self.counted(Operation::List, self.inner.old_versions(token).await)
    }

    fn abilities(&self) -> Abilities {
        self.inner.abilities()
    }
}

#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl Store for Metered<dyn Store> {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        self.counted(Operation::Put, self.inner.put(key, bytes, condition).await)
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        self.counted(Operation::Put, self.inner.upload(key, download).await)
    }

    fn copies_from(&self, origin: &Location) -> bool {
        self.inner.copies_from(origin)
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        self.counted(Operation::Copy, self.inner.copy(origin, from, key).await)
    }

    async fn copy_if(
        &self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        self.counted(
            Operation::Copy,
            self.inner.copy_if(from, key, condition).await,
        )
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        self.counted(Operation::Delete, self.inner.delete(key, if_match).await)
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        self.counted(Operation::Delete, self.inner.delete_many(keys).await)
    }

    async fn rename(&self, key: &str, to: &str) -> StoreResult<bool> {
        self.inner.rename(key, to).await
    }

    async fn try_delete_many(&self, keys: &[String]) -> StoreResult<Vec<String>> {
        self.counted(Operation::Delete, self.inner.try_delete_many(keys).await)
    }

    fn upload_memory(&self, size: u64) -> u64 {
        self.inner.upload_memory(size)
    }

    fn part_copier(&self) -> Option<&dyn PartCopier> {
        self.inner.part_copier()
    }
}
