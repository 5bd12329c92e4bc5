//! Putting and deleting block blobs.

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::store::{Download, StoreResult};
use lakemirror_engine::{Condition, Location, ReadStore, Store, StoreErrorKind, Transfer};

use super::container::Request;
use super::{AzureStore, quoted};
use crate::transport::Call;

/// Each upload holds one in memory. They grow where Azure's most would not do.
const BLOCK_BYTES: u64 = 8 << 20;
const MOST_BLOCKS: u64 = 50_000;
const PARALLEL_DELETES: usize = 16;

impl AzureStore {
    /// Returns the new ETag, if the request makes one.
    async fn write(&self, call: &Call, key: &str, request: Request<'_>) -> StoreResult<String> {
        let (blob, is_delete) = (self.root.full_key(key), request.method == Method::DELETE);
        // Its directories outlive their files, and readers take an empty one for a branch, a
        // partition or a metadata table.
        if !is_delete && self.is_hierarchical().await? == Some(true) {
            return Err(call.other(
                "an account with a hierarchical namespace (Data Lake Storage Gen2) can be a source, but not a mirror",
            ));
        }
        let request = Request {
            blob: Some(&blob),
            ..request
        };
        match self.container.send(call, request).await? {
            Some(response) => Ok(crate::transport::header(&response, "etag")
                .map(quoted)
                .unwrap_or_default()),
            None if is_delete => Ok(String::new()),
            None => Err(call.error(StoreErrorKind::ConditionFailed, "it is gone")),
        }
    }

    /// Nothing shows until the list of blocks is put. Azure drops other blocks after a week.
    async fn upload_in_blocks(&self, key: &str, download: Download) -> StoreResult<()> {
        let Download { object, mut body } = download;
        let block_bytes = BLOCK_BYTES.max(object.size.div_ceil(MOST_BLOCKS)) as usize;
        // Two uploads to one key share a block's id only where they share its bytes.
        let upload = short_digest(&format!("{}\n{}", object.key, object.etag));
        let (mut list, mut buffer) = (String::new(), BytesMut::new());
        for number in 0.. {
            while buffer.len() < block_bytes
                && let Some(chunk) = body.try_next().await?
            {
                buffer.extend_from_slice(&chunk);
            }
            if buffer.is_empty() {
                break;
            }
            // Twenty letters and digits are valid Base64.
            let id = format!("{upload}{number:08}");
            let block = Request {
                method: Method::PUT,
                query: &format!("comp=block&blockid={id}"),
                body: buffer.split_to(block_bytes.min(buffer.len())).freeze(),
                ..Request::default()
            };
            (self.write(&self.root.reading("write", key), key, block)).await?;
            list += &format!("<Latest>{id}</Latest>");
        }
        let xml = format!(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>{list}</BlockList>"#);
        let commit = Request {
            method: Method::PUT,
            query: "comp=blocklist",
            body: xml.into(),
            ..Request::default()
        };
        let call = self.root.writing("write", key);
        self.write(&call, key, commit).await.map(drop)
    }
}

#[async_trait]
impl Store for AzureStore {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let mut headers = vec![("x-ms-blob-type", "BlockBlob")];
        headers.extend(match condition {
            Condition::Always => None,
            Condition::Absent => Some(("if-none-match", "*")),
            Condition::Matches(etag) => Some(("if-match", etag.as_str())),
        });
        let request = Request {
            method: Method::PUT,
            headers: &headers,
            body: bytes,
            ..Request::default()
        };
        (self.write(&self.root.writing("write", key), key, request)).await
    }

    async fn upload(&self, key: &str, download: Download) -> StoreResult<()> {
        if download.object.size > BLOCK_BYTES {
            return self.upload_in_blocks(key, download).await;
        }
        let chunks: Vec<Bytes> = download.body.try_collect().await?;
        let bytes = chunks.concat().into();
        drop(chunks);
        self.put(key, bytes, &Condition::Always).await.map(drop)
    }

    /// Azure's own copy may show an empty blob until it ends.
    fn copies_from(&self, _origin: &Location) -> bool {
        false
    }

    async fn copy(&self, _origin: &Location, _from: &Transfer, key: &str) -> StoreResult<()> {
        Err((self.root.writing("copy", key)).other("copies to Azure are streamed"))
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let headers = Vec::from_iter(if_match.map(|etag| ("if-match", etag)));
        let request = Request {
            method: Method::DELETE,
            headers: &headers,
            ..Request::default()
        };
        match (self.write(&self.root.writing("delete", key), key, request)).await {
            // An absent blob matches no ETag either.
            Err(error) if error.kind == StoreErrorKind::ConditionFailed => {
                self.head(key).await?.map_or(Ok(()), |_| Err(error))
            }
            deleted => deleted.map(drop),
        }
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        let deletes = Vec::from_iter(keys.iter().map(|key| self.delete(key, None)));
        let deletes = stream::iter(deletes).buffer_unordered(PARALLEL_DELETES);
        let results: Vec<_> = deletes.collect().await;
        // A delete that may still land must keep the lease, and a lasting error needs no retry.
        let errors = results.into_iter().filter_map(Result::err);
        let worst = errors.min_by_key(|error| match error.kind {
            StoreErrorKind::OutcomeUnknown => 0,
            StoreErrorKind::Transient => 2,
            _ => 1,
        });
        worst.map_or(Ok(()), Err)
    }
}
