//! Buckets and folders behind one [`Storage`], under the caller's identity or a role.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use lakemirror_aws::{Aws, S3Storage};
use lakemirror_engine::{Location, ReadStore, Result, Storage, Store};

/// Clones share connections and credentials.
#[derive(Clone)]
pub struct Stores {
    buckets: S3Storage,
    folders: Option<Arc<dyn Storage>>,
    roles: Arc<Roles>,
}

struct Roles {
    caller: Aws,
    /// By ARN. Each keeps its credentials until they expire.
    assumed: Mutex<BTreeMap<String, S3Storage>>,
}

impl Stores {
    /// Refuses folders.
    pub fn buckets(aws: &Aws) -> Self {
        Self {
            buckets: S3Storage::new(aws),
            folders: None,
            roles: Arc::new(Roles {
                caller: aws.clone(),
                assumed: Mutex::default(),
            }),
        }
    }

    #[cfg(feature = "local")]
    pub fn buckets_and_folders(aws: &Aws) -> Self {
        Self {
            folders: Some(Arc::new(lakemirror_local::FolderStorage)),
            ..Self::buckets(aws)
        }
    }

    fn of(&self, location: &Location) -> &dyn Storage {
        match (location.bucket(), &self.folders) {
            (None, Some(folders)) => folders.as_ref(),
            _ => &self.buckets,
        }
    }
}

impl Storage for Stores {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        self.of(root).source(root)
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        self.of(root).mirror(root)
    }

    fn assuming(&self, role: &str) -> Option<Arc<dyn Storage>> {
        let Roles { caller, assumed } = self.roles.as_ref();
        let mut assumed = assumed.lock().unwrap_or_else(PoisonError::into_inner);
        let assume = || S3Storage::new(&caller.assuming(role));
        Some(Arc::new(Self {
            buckets: assumed
                .entry(role.to_owned())
                .or_insert_with(assume)
                .clone(),
            ..self.clone()
        }))
    }

    fn without_links(&self, location: &Location) -> Result<Location> {
        self.of(location).without_links(location)
    }
}
