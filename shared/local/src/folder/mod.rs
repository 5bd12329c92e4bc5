//! A folder that behaves as an S3 prefix does.

mod draft;
mod links;
mod listing;
mod read;
mod root;
mod write;

use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use lakemirror_engine::store::{Abilities, Download, ListRequest, Page, StoreResult, Support};
use lakemirror_engine::{
    Condition, Location, Object, Problem, ReadStore, Result, Storage, Store, Transfer,
};
pub use links::real_location;

use crate::blocking;
use listing::Listings;
use root::{Role, Root};

/// An upload reaches the disk in pieces of about this size, however small its chunks are.
const UPLOAD_BUFFER: usize = 1 << 20;

/// Opens folders.
#[derive(Clone, Copy, Debug, Default)]
pub struct FolderStorage;

impl Storage for FolderStorage {
    fn without_links(&self, location: &Location) -> Result<Location> {
        (location.to_folder()).map_or_else(|| Ok(location.clone()), |path| real_location(&path))
    }

    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(Arc::new(FolderStore::open(root, Role::Source)?))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(FolderStore::open(root, Role::Mirror)?))
    }
}

struct FolderStore {
    location: Location,
    root: Root,
    listings: Arc<Listings>,
}

impl FolderStore {
    fn open(location: &Location, role: Role) -> Result<Self> {
        let path = location
            .to_folder()
            .ok_or_else(|| Problem::invalid(location, "it is not a folder", "Give a folder"))?;
        Ok(Self {
            location: location.clone(),
            root: Root::new(&path, role),
            listings: Arc::default(),
        })
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Root, &str) -> T + Send + 'static,
    ) -> T {
        let (root, key) = (self.root.clone(), key.to_owned());
        blocking(move || work(&root, &key)).await
    }
}

#[async_trait]
impl ReadStore for FolderStore {
    fn location(&self) -> &Location {
        &self.location
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            kept_times: Support::Yes,
            ..Abilities::OBJECT_STORE
        }
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let (root, listings, request) = (self.root.clone(), self.listings.clone(), request.clone());
        blocking(move || listings.page(&root, &request)).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.on_disk(key, read::head).await
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        self.on_disk(key, read::download).await
    }
}

#[async_trait]
impl Store for FolderStore {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let condition = condition.clone();
        self.on_disk(key, move |root, key| {
            write::put(root, key, &bytes, &condition)
        })
        .await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        let Download { object, mut body } = download;
        let mut unfinished = None;
        loop {
            let (mut buffer, mut ended) = (Vec::new(), false);
            while !ended && buffer.len() < UPLOAD_BUFFER {
                match body.try_next().await? {
                    Some(chunk) => buffer.extend_from_slice(&chunk),
                    None => ended = true,
                }
            }
            let append = move |root: &Root, key: &str| {
                let draft = unfinished.map_or_else(|| write::begin(root, key), Ok)?;
                let written = draft.file().write_all(&buffer);
                written.map_err(root.failure("write", key))?;
                if !ended {
                    return Ok(Some(draft));
                }
                write::finish(root, key, draft, object.modified.into(), &Condition::Always)?;
                StoreResult::Ok(None)
            };
            unfinished = self.on_disk(key, append).await?;
            if ended {
                return Ok(());
            }
        }
    }

    fn copies_from(&self, origin: &Location) -> bool {
        origin.bucket().is_none()
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        let origin = Root::new(origin.to_string().as_ref(), Role::Source);
        let from = from.clone();
        self.on_disk(key, move |root, key| write::copy(&origin, &from, root, key))
            .await
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let if_match = if_match.map(str::to_owned);
        self.on_disk(key, move |root, key| {
            write::delete(root, key, if_match.as_deref())
        })
        .await
    }

    async fn rename(&self, key: &str, to: &str) -> StoreResult<bool> {
        let to = to.to_owned();
        let renamed = self.on_disk(key, move |root, key| write::rename(root, key, &to));
        renamed.await.map(|()| true)
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        let (root, keys) = (self.root.clone(), keys.to_vec());
        blocking(move || {
            keys.iter()
                .try_for_each(|key| write::delete(&root, key, None))
        })
        .await
    }
}
