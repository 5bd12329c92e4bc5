//! Stores on S3.

mod buckets;
mod error;
mod multipart;
mod read;
mod versions;
mod write;

use std::sync::Arc;

use lakemirror_engine::{Location, Problem, ReadStore, Result, Storage, Store};

use crate::Aws;
use buckets::Buckets;
pub use multipart::PartSizes;

/// Opens `s3://` locations in any region. Clones share connections.
#[derive(Clone)]
pub struct S3Storage {
    buckets: Arc<Buckets>,
    sizes: PartSizes,
}

impl S3Storage {
    pub fn new(aws: &Aws) -> Self {
        Self {
            buckets: Arc::new(Buckets::new(aws.clone())),
            sizes: PartSizes::default(),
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
        format!("s3://{}/{}{key}", self.bucket, self.prefix)
    }
}
