//! Stores on S3.

mod buckets;
mod error;
mod multipart;
mod read;
mod versions;
mod write;

use std::sync::Arc;

use lakemirror_engine::location::{Endpoint, Service};
use lakemirror_engine::{Location, Problem, ReadStore, Result, Storage, Store};

use crate::Aws;
use buckets::Buckets;
pub use multipart::PartSizes;

/// Opens `s3://` locations in any region. Clones share connections.
#[derive(Clone)]
pub struct S3Storage {
    buckets: Arc<Buckets>,
    service: Service,
    sizes: PartSizes,
    copies_across_roots: bool,
}

impl S3Storage {
    pub fn new(aws: &Aws) -> Self {
        Self {
            buckets: Arc::new(Buckets::new(aws.clone(), None)),
            service: Service::S3,
            sizes: PartSizes::default(),
            copies_across_roots: true,
        }
    }

    /// Opens the locations that name `endpoint` as their server, and no others.
    pub fn at(aws: &Aws, endpoint: &Endpoint) -> Self {
        Self {
            buckets: Arc::new(Buckets::new(aws.clone(), Some(endpoint.to_string()))),
            service: Service::S3At(endpoint.clone()),
            ..Self::new(aws)
        }
    }

    /// For credentials that cannot read the source: a store copies only within its own root.
    pub fn copying_within_roots(self) -> Self {
        Self {
            copies_across_roots: false,
            ..self
        }
    }

    pub fn with_part_sizes(self, sizes: PartSizes) -> Self {
        Self { sizes, ..self }
    }

    /// A client for the bucket's region, as far as earlier requests have shown it. It never retries.
    pub async fn client(&self, bucket: &str) -> aws_sdk_s3::Client {
        self.buckets.client(bucket).await
    }

    fn open(&self, root: &Location) -> Result<S3Store> {
        let bucket = root.bucket().ok_or_else(|| {
            Problem::invalid(root, "it is a folder, not in S3", "Give s3://bucket/prefix")
        })?;
        if bucket.ends_with("--x-s3") {
            let cause = "a directory bucket sends no events and lists its keys in no order";
            return Err(Problem::invalid(
                root,
                cause,
                "Use a general purpose bucket",
            ));
        }
        if *root.service() != self.service {
            let cause = "it is not on this S3 server";
            return Err(Problem::invalid(root, cause, "Give s3://bucket/prefix"));
        }
        Ok(S3Store {
            storage: self.clone(),
            root: root.clone(),
            bucket: bucket.to_owned(),
            prefix: match root.path() {
                "" => String::new(),
                path => format!("{path}/"),
            },
        })
    }
}

impl Storage for S3Storage {
    fn source(&self, root: &Location) -> Result<Arc<dyn ReadStore>> {
        Ok(Arc::new(self.open(root)?))
    }

    fn mirror(&self, root: &Location) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(self.open(root)?))
    }
}

struct S3Store {
    storage: S3Storage,
    root: Location,
    bucket: String,
    /// Empty, or ends in a slash.
    prefix: String,
}

impl S3Store {
    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn url(&self, key: &str) -> String {
        format!("{}/{}{key}", self.root.with_path(""), self.prefix)
    }
}
