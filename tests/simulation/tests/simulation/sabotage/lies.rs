//! Readers and stores that misreport, for rules that live in how a planner looks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use lakemirror_engine::store::{Download, ListRequest, Page, StoreResult};
use lakemirror_engine::{
    Condition, Fetched, Location, Object, Problem, ReadStore, Reader, Result, Storage, Store,
    StoreError, StoreErrorKind, Transfer,
};
use lakemirror_simulation::Saboteur;

pub enum Lie {
    /// These keys read as they did earlier, or elsewhere.
    Cached(BTreeMap<String, Option<Fetched>>),
    /// Listings leave out the objects that this picks.
    Unlisted(Box<dyn Fn(&Object) -> bool + Send + Sync>),
    /// All pages of a listing come as one, which claims to show one moment.
    Snapshots,
    /// A listing is made once, and repeated from memory.
    ListedOnce(Mutex<BTreeMap<String, Page>>),
    /// An absent `_version_` reads as 0.
    NoPointerNoHistory,
}

/// `reader`, with a lie.
pub fn lying(reader: &Reader, lie: Lie) -> Reader {
    Reader::new(Arc::new(LyingReader {
        location: reader.location(),
        honest: reader.clone(),
        lie,
    }))
}

struct LyingReader {
    location: Location,
    honest: Reader,
    lie: Lie,
}

fn failed(problem: Problem) -> StoreError {
    StoreError::new(StoreErrorKind::Other, "read", problem.object, problem.cause)
}

#[async_trait]
impl ReadStore for LyingReader {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let mut page = self.honest.page(request).await.map_err(failed)?;
        match &self.lie {
            Lie::Unlisted(is_hidden) => page.objects.retain(|object| !is_hidden(object)),
            Lie::Snapshots => {
                while let Some(token) = page.next.take() {
                    let mut request = request.clone();
                    request.token = Some(token);
                    let more = self.honest.page(&request).await.map_err(failed)?;
                    page.objects.extend(more.objects);
                    page.folders.extend(more.folders);
                    page.next = more.next;
                }
            }
            Lie::ListedOnce(pages) => {
                // The answer is slow, so that the source moves on behind it.
                tokio::time::sleep(Duration::from_millis(500)).await;
                let mut pages = pages.lock().unwrap();
                page = pages.entry(format!("{request:?}")).or_insert(page).clone();
            }
            Lie::Cached(_) | Lie::NoPointerNoHistory => {}
        }
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.honest.head(key).await.map_err(failed)
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let honest = self.honest.read(key, u64::MAX).await.map_err(failed)?;
        let fetched = match &self.lie {
            Lie::Cached(cache) => cache.get(key).cloned().unwrap_or(honest),
            Lie::NoPointerNoHistory if key.ends_with("_version_") => honest.or_else(|| {
                let object = Object {
                    key: key.to_owned(),
                    size: 1,
                    etag: String::new(),
                    modified: lakemirror_simulation::START,
                };
                let bytes = "0".into();
                Some(Fetched { object, bytes })
            }),
            _ => honest,
        };
        Ok(fetched.map(|Fetched { object, bytes }| Download {
            object,
            body: futures::stream::iter([Ok(bytes)]).boxed(),
        }))
    }
}

/// A mirror's store with one bad habit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Careless {
    /// It lets a write that got no answer be sent again.
    RetriesUnansweredWrites,
    IgnoresConditions,
    /// It lists no drafts, so that none is revoked.
    HidesDrafts,
    /// It lists no notices, so that no delete is waited out.
    HidesNotices,
    /// It reports success for a copy whose data file is gone.
    SkipsMissingFiles,
    /// It reports success for a copy of a leaving file, and makes none.
    SkipsKeeping,
}

impl Saboteur for Careless {
    fn storage(&self, honest: Arc<dyn Storage>) -> Arc<dyn Storage> {
        Arc::new(Wrapped(honest, *self))
    }
}

struct Wrapped<T: ?Sized>(Arc<T>, Careless);

impl Storage for Wrapped<dyn Storage> {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        self.0.source(root)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Wrapped(self.0.mirror(root)?, self.1)))
    }
}

impl Wrapped<dyn Store> {
    fn answer<T>(&self, result: StoreResult<T>) -> StoreResult<T> {
        result.map_err(|error| match (self.1, error.kind) {
            (Careless::RetriesUnansweredWrites, StoreErrorKind::OutcomeUnknown) => StoreError {
                kind: StoreErrorKind::Transient,
                ..error
            },
            _ => error,
        })
    }
}

#[async_trait]
impl ReadStore for Wrapped<dyn Store> {
    fn location(&self) -> &Location {
        self.0.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let mut page = self.0.list(request).await?;
        page.objects.retain(|it| match self.1 {
            Careless::HidesDrafts => !it.key.ends_with("~draft"),
            Careless::HidesNotices => !it.key.ends_with("~notice"),
            _ => true,
        });
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.0.head(key).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.0.get(key).await
    }
}

#[async_trait]
impl Store for Wrapped<dyn Store> {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let condition = match self.1 {
            Careless::IgnoresConditions => &Condition::Always,
            _ => condition,
        };
        self.answer(self.0.put(key, bytes, condition).await)
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        self.answer(self.0.upload(key, download).await)
    }

    fn copies_from(&self, origin: &Location) -> bool {
        self.0.copies_from(origin)
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        if self.1 == Careless::SkipsKeeping && key.contains(".lakemirror/kept/") {
            return Ok(());
        }
        let is_skipped = self.1 == Careless::SkipsMissingFiles && !key.contains(".hoodie/");
        match self.0.copy(origin, from, key).await {
            Err(error) if is_skipped && error.kind == StoreErrorKind::OriginChanged => Ok(()),
            result => self.answer(result),
        }
    }

    async fn copy_if(
        &self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        match self.1 {
            Careless::IgnoresConditions => Ok(false),
            _ => self.answer(self.0.copy_if(from, key, condition).await),
        }
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let if_match = if_match.filter(|_| self.1 != Careless::IgnoresConditions);
        self.answer(self.0.delete(key, if_match).await)
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        self.answer(self.0.delete_many(keys).await)
    }
}
