//! Read-only, bounded access to one table: all that a format gets.

mod ahead;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};

use crate::problem::{Problem, Result};
use crate::storage::location::{Location, join_key};
use crate::storage::retry::retrying;
use crate::storage::store::{
    Abilities, Download, ListRequest, Object, Page, ReadStore, StoreError, StoreErrorKind,
    StoreResult,
};
pub use ahead::ReadAhead;

/// Larger objects are spooled to a temporary file.
const SPOOL_IN_MEMORY: u64 = 4 << 20;
pub const PARALLEL_READS: usize = 16;
/// S3 fills a page with 1,000 names, but may end one after any number, even none.
const SHORT_PAGE: usize = 500;

/// Keys in and out are relative to [`Reader::location`].
#[derive(Clone)]
pub struct Reader {
    store: Arc<dyn ReadStore>,
    folder: String,
}

/// All pages of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub objects: Vec<Object>,
    pub folders: Vec<String>,
    /// It shows one moment: a single page of a store whose pages do.
    pub snapshot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub object: Object,
    pub bytes: Bytes,
}

/// An object of any size, held so that a decoder can stream or seek it in flat memory.
pub enum Spooled {
    Memory(Bytes),
    Disk(File),
}

impl Spooled {
    pub fn into_read(self) -> Box<dyn BufRead + Send> {
        match self {
            Self::Memory(bytes) => Box::new(Cursor::new(bytes)),
            Self::Disk(file) => Box::new(BufReader::with_capacity(1 << 16, file)),
        }
    }
}

impl Reader {
    pub fn new(store: Arc<dyn ReadStore>) -> Self {
        Self {
            store,
            folder: String::new(),
        }
    }

    /// A reader of a folder below this one.
    pub fn at(&self, folder: &str) -> Self {
        Self {
            store: self.store.clone(),
            folder: join_key(&self.folder, folder.trim_end_matches('/')),
        }
    }

    pub fn location(&self) -> Location {
        self.store.location().join(&self.folder)
    }

    pub fn abilities(&self) -> Abilities {
        self.store.abilities()
    }

    /// The full location of a key, for messages.
    pub fn url(&self, key: &str) -> Location {
        self.location().join(key)
    }

    fn outer(&self, key: &str) -> String {
        match self.folder.as_str() {
            "" => key.to_owned(),
            folder => [folder, "/", key].concat(),
        }
    }

    fn make_inner(&self, key: &mut String) {
        if !self.folder.is_empty() {
            key.drain(..key.len().min(self.folder.len() + 1));
        }
    }

    pub async fn page(&self, request: &ListRequest) -> Result<Page> {
        let request = ListRequest {
            prefix: self.outer(&request.prefix),
            start_after: request.start_after.as_deref().map(|key| self.outer(key)),
            ..request.clone()
        };
        let mut page = retrying(&request.prefix, || self.store.list(&request)).await?;
        // Comparing two listings rests on their order, and would miss files without it.
        let keys = page.objects.iter().map(|object| &object.key);
        if !request.delimited && !request.start_after.iter().chain(keys).is_sorted() {
            return Err(unordered(self.store.location().join(&request.prefix)));
        }
        let keys = page.objects.iter_mut().map(|object| &mut object.key);
        keys.chain(&mut page.folders)
            .for_each(|key| self.make_inner(key));
        page.objects.retain(|object| !object.is_folder_marker());
        Ok(page)
    }

    /// As [`Reader::page`], joined with the pages after it while it is short. For a caller that
    /// judges a folder by its first names.
    pub async fn full_page(&self, request: &ListRequest) -> Result<Page> {
        let mut page = self.page(request).await?;
        while page.next.is_some() && page.objects.len() + page.folders.len() < SHORT_PAGE {
            let rest = ListRequest {
                token: page.next,
                ..request.clone()
            };
            let more = self.page(&rest).await?;
            page.objects.extend(more.objects);
            page.folders.extend(more.folders);
            (page.next, page.snapshot) = (more.next, false);
        }
        Ok(page)
    }

    pub async fn list(&self, mut request: ListRequest) -> Result<Listing> {
        let mut listing = Listing::default();
        loop {
            let page = self.page(&request).await?;
            listing.snapshot = page.snapshot && request.token.is_none();
            listing.objects.extend(page.objects);
            listing.folders.extend(page.folders);
            request.token = page.next;
            if request.token.is_none() {
                return Ok(listing);
            }
        }
    }

    /// Every object whose key starts with `prefix`.
    pub async fn objects(&self, prefix: &str) -> Result<Vec<Object>> {
        Ok(self.list(ListRequest::recursive(prefix)).await?.objects)
    }

    /// As [`Reader::objects`], holding one page at a time.
    pub(crate) async fn each_object(
        &self,
        prefix: &str,
        mut take: impl FnMut(Object),
    ) -> Result<()> {
        let mut request = ListRequest::recursive(prefix);
        loop {
            let page = self.page(&request).await?;
            page.objects.into_iter().for_each(&mut take);
            request.token = page.next;
            if request.token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn head(&self, key: &str) -> Result<Option<Object>> {
        let outer = self.outer(key);
        let object = retrying(key, || self.store.head(&outer)).await?;
        Ok(object.map(|object| renamed(object, key)))
    }

    /// Reads a small object whole. One over `limit` bytes is refused unread.
    pub async fn read(&self, key: &str, limit: u64) -> Result<Option<Fetched>> {
        let read = self.download(key, |download| async move {
            let Download { object, mut body } = download;
            let mut bytes = Vec::new();
            while object.size <= limit
                && let Some(chunk) = body.try_next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(Fetched {
                object: renamed(object, key),
                bytes: bytes.into(),
            })
        });
        match read.await? {
            Some(Fetched { object, .. }) if object.size > limit => Err(Problem::invalid(
                self.url(key),
                format!("it has {} bytes, over the limit of {limit}", object.size),
                "Check that the table's writer made this file, and put the right one back",
            )),
            fetched => Ok(fetched),
        }
    }

    pub async fn spool(&self, key: &str) -> Result<Option<Spooled>> {
        let on_disk = |error: std::io::Error| {
            let detail = format!("the temporary folder cannot hold it ({error})");
            StoreError::new(StoreErrorKind::Other, "read", self.url(key), detail)
        };
        self.download(key, |Download { object, mut body }| async move {
            if object.size <= SPOOL_IN_MEMORY {
                let chunks: Vec<Bytes> = body.try_collect().await?;
                return Ok(Spooled::Memory(chunks.concat().into()));
            }
            let mut file = tempfile::tempfile().map_err(on_disk)?;
            while let Some(chunk) = body.try_next().await? {
                file.write_all(&chunk).map_err(on_disk)?;
            }
            file.rewind().map_err(on_disk)?;
            Ok(Spooled::Disk(file))
        })
        .await
    }

    /// The SHA-256 of an object's content.
    pub async fn digest(&self, key: &str) -> Result<Option<[u8; 32]>> {
        self.download(key, |mut download| async move {
            let mut hash = Sha256::new();
            while let Some(chunk) = download.body.try_next().await? {
                hash.update(&chunk);
            }
            Ok(hash.finalize().into())
        })
        .await
    }

    async fn download<T, F>(&self, key: &str, consume: impl Fn(Download) -> F) -> Result<Option<T>>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let outer = self.outer(key);
        let attempt = || async {
            match self.store.get(&outer).await? {
                Some(download) => consume(download).await.map(Some),
                None => Ok(None),
            }
        };
        Ok(retrying(key, attempt).await?)
    }
}

pub(super) fn unordered(listed: Location) -> Problem {
    Problem::refused(
        listed,
        "the server does not list keys in byte order from a given key",
        "Use a server that lists as S3's general purpose buckets do",
    )
}

fn renamed(object: Object, key: &str) -> Object {
    Object {
        key: key.to_owned(),
        ..object
    }
}

/// Runs reads a few at a time, and keeps their order.
pub fn read_all<T, F>(reads: impl IntoIterator<Item = F>) -> impl Future<Output = Result<Vec<T>>>
where
    F: Future<Output = Result<T>>,
{
    let reads: Vec<F> = reads.into_iter().collect();
    futures::stream::iter(reads)
        .buffered(PARALLEL_READS)
        .try_collect()
}
