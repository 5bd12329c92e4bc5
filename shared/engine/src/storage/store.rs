//! What the engine needs from object storage. Keys are relative to the store's location.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::problem::{Problem, ProblemKind, Result};
pub use crate::storage::abilities::{Abilities, Support};
use crate::storage::location::Location;

pub type StoreResult<T> = std::result::Result<T, StoreError>;
pub type Body = BoxStream<'static, StoreResult<Bytes>>;

/// The most keys in one [`Store::delete_many`].
pub const DELETE_BATCH: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub key: String,
    pub size: u64,
    /// Changes when the bytes do. Only ETags of one store can be compared.
    pub etag: String,
    pub modified: Time,
}

impl Object {
    /// Whether this source object may differ from `copy`: another size, or written later.
    pub fn may_differ_from(&self, copy: &Object) -> bool {
        // S3 keeps whole seconds, so a finer source time is cut to match.
        let newer = match copy.modified.timestamp_subsec_nanos() {
            0 => self.modified.timestamp() > copy.modified.timestamp(),
            _ => self.modified > copy.modified,
        };
        self.size != copy.size || newer
    }

    /// Empty objects that Hadoop and consoles leave for folders.
    pub fn is_folder_marker(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/') || self.key.ends_with("_$folder$")
    }
}

/// The ETag that S3 gives these bytes, unless they come in parts or are encrypted by KMS.
pub(crate) fn md5_etag(bytes: &[u8]) -> String {
    format!("\"{}\"", hex::encode(Md5::digest(bytes)))
}

/// An object to copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub key: String,
    pub size: u64,
    /// Pins the copy to the observed bytes. `None` for a write-once file that metadata named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
}

impl From<&Object> for Transfer {
    fn from(object: &Object) -> Self {
        Self {
            key: object.key.clone(),
            size: object.size,
            etag: Some(object.etag.clone()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListRequest {
    /// Any start of a key; it need not end at a slash.
    pub prefix: String,
    /// Stop at the next slash, and report what lies deeper as folders.
    pub delimited: bool,
    /// Only keys and folders that sort after this key.
    pub start_after: Option<String>,
    /// [`Page::next`] of the page before.
    pub token: Option<String>,
}

impl ListRequest {
    pub fn recursive(prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            ..Self::default()
        }
    }

    pub fn delimited(prefix: impl Into<String>) -> Self {
        Self {
            delimited: true,
            ..Self::recursive(prefix)
        }
    }

    pub fn after(mut self, key: impl Into<String>) -> Self {
        self.start_after = Some(key.into());
        self
    }
}

/// One page of a listing, in the byte order of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub objects: Vec<Object>,
    /// Each with its trailing slash.
    pub folders: Vec<String>,
    pub next: Option<String>,
    /// The page shows one moment, as on S3. Reading a directory does not.
    pub snapshot: bool,
}

pub struct Download {
    pub object: Object,
    pub body: Body,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Always,
    Absent,
    /// The key exists with this ETag.
    Matches(String),
}

impl Condition {
    /// The key is still as it was observed.
    pub fn unchanged(observed: Option<&Object>) -> Self {
        observed.map_or(Self::Absent, |object| Self::Matches(object.etag.clone()))
    }
}

/// The only view that the engine has of a source.
///
/// An absent key is `Ok(None)`; a missing bucket or a denied read is an error.
#[async_trait]
pub trait ReadStore: Send + Sync {
    fn location(&self) -> &Location;
    async fn list(&self, request: &ListRequest) -> StoreResult<Page>;
    async fn head(&self, key: &str) -> StoreResult<Option<Object>>;
    async fn get(&self, key: &str) -> StoreResult<Option<Download>>;

    /// One page of the bytes that a versioned store still holds of objects that were deleted or
    /// overwritten. `token` is [`Page::next`] of the page before.
    async fn old_versions(&self, _token: Option<&str>) -> StoreResult<Page> {
        Ok(Page::default())
    }

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }
}

/// A mirror. Each write is atomic: a reader sees the old object or the whole new one.
///
/// An implementation never repeats a write that got no answer, as the first attempt may land later.
#[async_trait]
pub trait Store: ReadStore {
    /// An empty object whose key ends in a slash marks a folder; on disk it is that folder.
    ///
    /// Returns the new ETag. A false condition is [`StoreErrorKind::ConditionFailed`].
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String>;

    /// Writes a download of any size in bounded memory. A store that can set modification
    /// times keeps the download's.
    async fn upload(&self, key: &str, download: Download) -> StoreResult<()>;

    /// Whether [`Store::copy`] can read from `origin`; otherwise the engine streams.
    fn copies_from(&self, origin: &Location) -> bool;

    /// Copies `from.key` under `origin` to `key`, and keeps its modification time if it can.
    /// An absent object, or one without the pinned ETag, is [`StoreErrorKind::OriginChanged`].
    /// `from.size` may be wrong when no ETag is pinned.
    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()>;

    /// As [`Store::copy`] within this store, of an object that one request can copy, with a
    /// condition on `key`. Returns `false`, having done nothing, in a store that cannot.
    async fn copy_if(&self, _from: &Transfer, _key: &str, _: &Condition) -> StoreResult<bool> {
        Ok(false)
    }

    /// An absent key counts as deleted. Another ETag is [`StoreErrorKind::ConditionFailed`].
    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()>;

    /// Deletes at most [`DELETE_BATCH`] keys, in no order.
    async fn delete_many(&self, keys: &[String]) -> StoreResult<()>;

    /// Gives an object another key without copying it. Returns `false`, having done nothing, in a
    /// store that cannot. An absent object is [`StoreErrorKind::OriginChanged`].
    async fn rename(&self, _key: &str, _to: &str) -> StoreResult<bool> {
        Ok(false)
    }

    /// As [`Store::delete_many`], for a store that can take some keys and ask to slow down for
    /// others. Returns those others.
    async fn try_delete_many(&self, keys: &[String]) -> StoreResult<Vec<String>> {
        self.delete_many(keys).await.map(|()| Vec::new())
    }

    /// The most bytes that [`Store::upload`] holds of an object of `size`, if that is worth bounding.
    fn upload_memory(&self, _size: u64) -> u64 {
        0
    }

    /// Lets the engine spread a large [`Store::copy`] over requests, and over passes.
    fn part_copier(&self) -> Option<&dyn PartCopier> {
        None
    }
}

/// An object that is being put together from parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub key: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// From 1.
    pub number: u32,
    pub bytes: Range<u64>,
}

impl Part {
    /// Each has `length` bytes, but for the last.
    pub fn all(size: u64, length: u64) -> Vec<Self> {
        let part = |(number, index): (u32, u64)| Self {
            number,
            bytes: index * length..size.min((index + 1) * length),
        };
        (1..).zip(0..size.div_ceil(length)).map(part).collect()
    }
}

/// Copies in parts. Nothing shows before [`PartCopier::complete`]. An upload that the store no longer
/// has, or not with the given parts, is [`StoreErrorKind::ConditionFailed`].
#[async_trait]
pub trait PartCopier: Send + Sync {
    /// `None` for an object that one request should copy.
    fn part_length(&self, size: u64) -> Option<u64>;

    async fn begin(&self, key: &str) -> StoreResult<Upload>;

    /// Returns the part's tag. `origin` and `from` are as in [`Store::copy`].
    async fn copy_part(
        &self,
        upload: &Upload,
        origin: &Location,
        from: &Transfer,
        part: &Part,
    ) -> StoreResult<String>;

    /// `tags` are those of all parts, in order.
    async fn complete(&self, upload: &Upload, tags: &[String]) -> StoreResult<()>;

    /// An upload that is gone counts as aborted.
    async fn abort(&self, upload: &Upload) -> StoreResult<()>;
}

/// One side of a subscription, with the name of its credentials if it has its own.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub root: &'a Location,
    pub profile: Option<&'a str>,
}

/// Opens stores. Opening makes no request.
pub trait Storage: Send + Sync {
    /// Reads fail with [`StoreErrorKind::MissingRoot`] while the bucket or folder is missing.
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>>;
    /// A missing folder reads as empty and is made by the first write; a bucket must exist.
    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>>;

    /// The same storage under the role that a subscription names. `None` if it knows no roles.
    fn assuming(&self, _role: &str) -> Option<Arc<dyn Storage>> {
        None
    }

    /// The same storage with each side's credentials. `None` if it knows no profiles.
    fn accessing(&self, _source: Access<'_>, _mirror: Access<'_>) -> Option<Arc<dyn Storage>> {
        None
    }

    /// Where `location` really is, in a storage that has links.
    fn without_links(&self, location: &Location) -> Result<Location> {
        Ok(location.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreErrorKind {
    Denied,
    MissingRoot,
    /// The object's storage class needs a restore before it can be read.
    Archived,
    ConditionFailed,
    OriginChanged,
    /// The request is over and may be sent again: 503, 500, no connection, any broken read.
    Transient,
    /// A write got no answer, and may still land.
    OutcomeUnknown,
    /// Anything else; the request is over.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: cannot {action}: {detail}")]
pub struct StoreError {
    pub kind: StoreErrorKind,
    /// `read`, `list`, `write`, `copy` or `delete`.
    pub action: &'static str,
    /// The full location.
    pub object: String,
    pub detail: String,
}

impl StoreError {
    pub fn new(
        kind: StoreErrorKind,
        action: &'static str,
        object: impl ToString,
        detail: impl ToString,
    ) -> Self {
        Self {
            kind,
            action,
            object: object.to_string(),
            detail: detail.to_string(),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let cause = format!("cannot {}: {}", error.action, error.detail);
        let (kind, remedy) = match error.kind {
            StoreErrorKind::Denied => (
                ProblemKind::Denied,
                "Grant this permission; `lakemirror doctor` prints what is missing",
            ),
            StoreErrorKind::MissingRoot => (
                ProblemKind::Invalid,
                "Check the location, and that its bucket or folder exists",
            ),
            StoreErrorKind::Archived => (
                ProblemKind::Invalid,
                "Restore the object from its archive storage class, and keep lifecycle rules away from live tables",
            ),
            _ => return Problem::unavailable(error.object, cause),
        };
        Problem::new(kind, error.object, cause, remedy)
    }
}
