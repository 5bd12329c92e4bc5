//! Keys as paths, files as objects, and the file system's errors as a store's.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lakemirror_engine::location::stays_inside;
use lakemirror_engine::store::StoreResult;
use lakemirror_engine::{Object, StoreError, StoreErrorKind, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Mirror,
}

#[derive(Clone)]
pub struct Root {
    pub path: Arc<Path>,
    pub role: Role,
}

impl Root {
    pub fn new(path: &Path, role: Role) -> Self {
        Self {
            path: path.into(),
            role,
        }
    }

    pub fn path_of(&self, action: &'static str, key: &str) -> StoreResult<PathBuf> {
        if stays_inside(key) {
            return Ok(self.path.join(key));
        }
        let detail = "a file's name cannot have an empty, `.` or `..` segment";
        Err(self.error(StoreErrorKind::Other, action, key, detail))
    }

    pub fn error(
        &self,
        kind: StoreErrorKind,
        action: &'static str,
        key: &str,
        detail: impl ToString,
    ) -> StoreError {
        let object = format!("{}/{key}", self.path.display());
        StoreError::new(kind, action, object.trim_end_matches('/'), detail)
    }

    pub fn failure(&self, action: &'static str, key: &str) -> impl Fn(io::Error) -> StoreError {
        move |error| {
            let kind = match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                    StoreErrorKind::Denied
                }
                ErrorKind::NotADirectory => {
                    let detail = "a file lies where a folder above it must be";
                    return self.error(StoreErrorKind::MissingRoot, action, key, detail);
                }
                ErrorKind::Interrupted
                | ErrorKind::TimedOut
                | ErrorKind::StaleNetworkFileHandle => StoreErrorKind::Transient,
                _ => StoreErrorKind::Other,
            };
            self.error(kind, action, key, error)
        }
    }

    /// `None` for an absent path. In a source whose root is gone, nothing counts as absent.
    pub fn found<T>(
        &self,
        action: &'static str,
        key: &str,
        result: io::Result<T>,
    ) -> StoreResult<Option<T>> {
        let found = present(result).map_err(self.failure(action, key))?;
        if found.is_none() && self.role == Role::Source {
            let root = present(fs::metadata(&self.path)).map_err(self.failure(action, ""))?;
            if !root.is_some_and(|root| root.is_dir()) {
                let detail = "there is no such folder";
                return Err(self.error(StoreErrorKind::MissingRoot, action, "", detail));
            }
        }
        Ok(found)
    }
}

/// Tells absence from every other failure.
pub fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Inodes are used again and copies keep modification times, so the change time counts too.
pub fn etag(file: &Metadata) -> String {
    format!(
        "{:x}-{:x}-{:x}.{:x}-{:x}.{:x}",
        file.ino(),
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    )
}

pub fn object(key: String, file: &Metadata) -> Object {
    Object {
        key,
        size: file.len(),
        etag: etag(file),
        modified: Time::from_timestamp(file.mtime(), file.mtime_nsec() as u32).unwrap_or_default(),
    }
}
