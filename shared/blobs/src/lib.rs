//! Stores on Azure Blob Storage and Google Cloud Storage. Only the CLI links this.
//!
//! `object_store` finds and renews the credentials, signs the requests and sends them. Its own
//! operations are not used: they list a folder marker as a file, fail a listing on one odd key, and
//! have no conditional delete.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod azure;
mod gcs;
mod settings;
mod transport;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use lakemirror_engine::location::Service;
use lakemirror_engine::{Location, Problem, ReadStore, Result, Storage, Store};

use azure::{AzureStore, Container};
use gcs::{Bucket, GcsStore};
use settings::Settings;

/// Opens Azure and GCS locations. Credentials are looked for at the first request.
pub struct BlobStorage {
    settings: Settings,
    /// By root. Each keeps its connections and its credentials.
    containers: Mutex<BTreeMap<Location, Arc<Container>>>,
    buckets: Mutex<BTreeMap<Location, Arc<Bucket>>>,
}

/// The storage account that the environment names.
pub fn default_azure_account() -> Option<String> {
    Settings::from_env().azure_account()
}

impl BlobStorage {
    pub fn from_env() -> Self {
        Self::with(Settings::from_env())
    }

    /// With these variables in place of the environment's.
    pub fn from_variables(variables: &[(&str, &str)]) -> Self {
        let owned = |(name, value): &(&str, &str)| ((*name).to_owned(), (*value).to_owned());
        Self::with(Settings::new(variables.iter().map(owned)))
    }

    fn with(settings: Settings) -> Self {
        Self {
            settings,
            containers: Mutex::default(),
            buckets: Mutex::default(),
        }
    }

    fn azure(&self, root: &Location) -> Result<AzureStore> {
        let open = || Container::open(root, &self.settings);
        Ok(AzureStore::new(shared(&self.containers, root, open)?, root))
    }
}

fn shared<T>(
    opened: &Mutex<BTreeMap<Location, Arc<T>>>,
    root: &Location,
    open: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    let mut opened = opened.lock().unwrap_or_else(PoisonError::into_inner);
    let bucket = root.with_path("");
    if let Some(known) = opened.get(&bucket) {
        return Ok(known.clone());
    }
    Ok(opened.entry(bucket).or_insert(Arc::new(open()?)).clone())
}

impl Storage for BlobStorage {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        if *root.service() != Service::Gcs {
            return Ok(Arc::new(self.azure(root)?));
        }
        let bucket = shared(&self.buckets, root, || Bucket::open(root, &self.settings))?;
        Ok(Arc::new(GcsStore::new(bucket, root)))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        match root.service() {
            Service::Gcs => Err(Problem::refused(
                root,
                "Google Cloud Storage can be a source, but not a mirror",
                "Choose a mirror on S3, on Azure or in a folder",
            )),
            _ => Ok(Arc::new(self.azure(root)?)),
        }
    }
}
