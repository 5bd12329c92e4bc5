use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::lock;
use crate::clock::{Clock, Time};
use crate::problem::Result;
use crate::storage::location::{Location, join_key};
use crate::storage::store::{
    Condition, Download, ListRequest, Object, Page, ReadStore, Storage, Store, StoreError,
    StoreErrorKind, StoreResult, Transfer, md5_etag,
};

/// Buckets that behave as S3's do. By default every write gets a new ETag, as under KMS.
///
/// Clones share their contents. Every bucket exists.
#[derive(Clone)]
pub struct MemoryStorage {
    contents: Arc<Mutex<Contents>>,
    clock: Arc<dyn Clock>,
    page_size: usize,
}

#[derive(Default)]
struct Contents {
    /// By full location.
    objects: BTreeMap<String, Entry>,
    writes: u64,
    has_md5_etags: bool,
}

#[derive(Clone)]
struct Entry {
    bytes: Bytes,
    etag: String,
    modified: Time,
}

impl Entry {
    fn object(&self, key: &str) -> Object {
        Object {
            key: key.to_owned(),
            size: self.bytes.len() as u64,
            etag: self.etag.clone(),
            modified: self.modified,
        }
    }
}

impl Contents {
    fn insert(&mut self, url: String, bytes: Bytes, modified: Time) -> String {
        self.writes += 1;
        let etag = match self.has_md5_etags {
            true => md5_etag(&bytes),
            false => format!("\"{}\"", self.writes),
        };
        let entry = Entry {
            bytes,
            etag: etag.clone(),
            modified,
        };
        self.objects.insert(url, entry);
        etag
    }
}

fn url(root: &Location, key: &str) -> String {
    format!("{}/{key}", root.to_string().trim_end_matches('/'))
}

impl MemoryStorage {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self {
            contents: Arc::default(),
            clock,
            page_size: 1000,
        }
    }

    pub fn with_page_size(self, page_size: usize) -> Self {
        Self {
            page_size: page_size.max(1),
            ..self
        }
    }

    /// Whether the same bytes get the same ETag, as under S3's default encryption.
    pub fn with_md5_etags(self, has_md5_etags: bool) -> Self {
        lock(&self.contents).has_md5_etags = has_md5_etags;
        self
    }

    pub fn open(&self, root: &Location) -> Arc<dyn Store> {
        Arc::new(MemoryStore {
            storage: self.clone(),
            root: root.clone(),
        })
    }

    /// Writes as a table's own writer would, outside any store.
    pub fn insert(&self, root: &Location, key: &str, bytes: impl Into<Bytes>) {
        let now = self.clock.now();
        lock(&self.contents).insert(url(root, key), bytes.into(), now);
    }

    pub fn remove(&self, root: &Location, key: &str) {
        lock(&self.contents).objects.remove(&url(root, key));
    }

    pub fn bytes(&self, root: &Location, key: &str) -> Option<Bytes> {
        self.entry(root, key).map(|entry| entry.bytes)
    }

    /// Everything under `root`, by relative key.
    pub fn contents(&self, root: &Location) -> BTreeMap<String, Bytes> {
        let prefix = url(root, "");
        let contents = lock(&self.contents);
        let below = contents.objects.range(prefix.clone()..);
        below
            .map_while(|(url, entry)| {
                Some((url.strip_prefix(&prefix)?.to_owned(), entry.bytes.clone()))
            })
            .collect()
    }

    fn entry(&self, root: &Location, key: &str) -> Option<Entry> {
        lock(&self.contents).objects.get(&url(root, key)).cloned()
    }
}

impl Storage for MemoryStorage {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(self.open(root))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(self.open(root))
    }
}

struct MemoryStore {
    storage: MemoryStorage,
    root: Location,
}

impl MemoryStore {
    fn original(&self, origin: &Location, from: &Transfer) -> StoreResult<Bytes> {
        let pinned = |entry: &Entry| from.etag.as_ref().is_none_or(|etag| *etag == entry.etag);
        let entry = self.storage.entry(origin, &from.key).filter(pinned);
        entry.map(|entry| entry.bytes).ok_or_else(|| {
            let object = join_key(&origin.to_string(), &from.key);
            let detail = "it is gone or has changed";
            StoreError::new(StoreErrorKind::OriginChanged, "copy", object, detail)
        })
    }

    fn condition_failed(&self, action: &'static str, key: &str) -> StoreError {
        let object = url(&self.root, key);
        StoreError::new(
            StoreErrorKind::ConditionFailed,
            action,
            object,
            "it has changed",
        )
    }
}

#[async_trait]
impl ReadStore for MemoryStore {
    fn location(&self) -> &Location {
        &self.root
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let (root, prefix) = (url(&self.root, ""), request.prefix.as_str());
        let after = request.token.as_deref().or(request.start_after.as_deref());
        let start = format!("{root}{}", after.map_or(prefix, |after| after.max(prefix)));
        let contents = lock(&self.storage.contents);
        let mut page = Page {
            snapshot: true,
            ..Page::default()
        };
        let mut last = after;
        for (url, entry) in contents.objects.range(start..) {
            let Some(key) = url
                .strip_prefix(&root)
                .filter(|key| key.starts_with(prefix))
            else {
                break;
            };
            let slash = key[prefix.len()..].find('/').filter(|_| request.delimited);
            let name = slash.map_or(key, |slash| &key[..=prefix.len() + slash]);
            if last.is_some_and(|last| name <= last) {
                continue;
            }
            if page.objects.len() + page.folders.len() == self.storage.page_size {
                page.next = last.map(str::to_owned);
                break;
            }
            match slash {
                Some(_) => page.folders.push(name.to_owned()),
                None => page.objects.push(entry.object(key)),
            }
            last = Some(name);
        }
        Ok(page)
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        Ok(self
            .storage
            .entry(&self.root, key)
            .map(|entry| entry.object(key)))
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        Ok(self.storage.entry(&self.root, key).map(|entry| Download {
            object: entry.object(key),
            body: futures::stream::iter([Ok(entry.bytes)]).boxed(),
        }))
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let (url, now) = (url(&self.root, key), self.storage.clock.now());
        let mut contents = lock(&self.storage.contents);
        let current = contents.objects.get(&url).map(|entry| entry.object(key));
        if *condition != Condition::Always && *condition != Condition::unchanged(current.as_ref()) {
            return Err(self.condition_failed("write", key));
        }
        Ok(contents.insert(url, bytes, now))
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        let chunks: Vec<Bytes> = download.body.try_collect().await?;
        self.storage.insert(&self.root, key, chunks.concat());
        Ok(())
    }

    fn copies_from(&self, origin: &Location) -> bool {
        origin.bucket().is_some() == self.root.bucket().is_some()
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        self.storage
            .insert(&self.root, key, self.original(origin, from)?);
        Ok(())
    }

    async fn copy_if(
        &self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        let bytes = self.original(&self.root, from)?;
        self.put(key, bytes, condition).await.map(|_| true)
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let url = url(&self.root, key);
        let mut contents = lock(&self.storage.contents);
        let current = contents.objects.get(&url).map(|entry| entry.etag.clone());
        if current
            .zip(if_match)
            .is_some_and(|(current, wanted)| current != wanted)
        {
            return Err(self.condition_failed("delete", key));
        }
        contents.objects.remove(&url);
        Ok(())
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        keys.iter()
            .for_each(|key| self.storage.remove(&self.root, key));
        Ok(())
    }
}
