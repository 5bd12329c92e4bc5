//! A source that sees each request.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use lakemirror_engine::memory::MemoryStorage;
use lakemirror_engine::store::{Download, ListRequest, Page, StoreResult};
use lakemirror_engine::{Location, Object, ReadStore, Result, Storage, Store};

use crate::lake::Lake;

/// Notes each request to the source, as `VERB key`.
#[derive(Clone)]
pub struct Counting {
    storage: MemoryStorage,
    source: Arc<dyn Store>,
    requests: Arc<Mutex<Vec<String>>>,
    /// These leave the source just as they are read.
    pub vanishing: Arc<Mutex<Vec<String>>>,
    /// These reach the source once its records are listed, just as its files are.
    pub late: Arc<Mutex<Vec<(String, Bytes)>>>,
}

impl Counting {
    pub fn install(lake: &mut Lake) -> Self {
        let counting = Self {
            storage: lake.storage.clone(),
            source: lake.storage.open(&lake.subscription.source),
            requests: Arc::default(),
            vanishing: Arc::default(),
            late: Arc::default(),
        };
        lake.engine.storage = Arc::new(counting.clone());
        counting
    }

    fn note(&self, verb: &str, key: &str) {
        self.requests.lock().unwrap().push(format!("{verb} {key}"));
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Storage for Counting {
    fn source(&self, _: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(Arc::new(self.clone()))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        self.storage.mirror(root)
    }
}

#[async_trait]
impl ReadStore for Counting {
    fn location(&self) -> &Location {
        self.source.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        self.note("LIST", &request.prefix);
        if request.prefix.is_empty() {
            for (key, bytes) in self.late.lock().unwrap().drain(..) {
                self.storage.insert(self.location(), &key, bytes);
            }
        }
        self.source.list(request).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.note("HEAD", key);
        self.source.head(key).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.note("GET", key);
        if self.vanishing.lock().unwrap().iter().any(|it| it == key) {
            self.storage.remove(self.location(), key);
        }
        self.source.get(key).await
    }
}
