//! Objects too large for one request. Nothing shows until the last one.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt};
use lakemirror_engine::store::{Body, Download, Part, PartCopier, StoreResult, Upload};
use lakemirror_engine::{Location, ReadStore, StoreErrorKind, Transfer};

use super::S3Store;
use super::error::{confirmed, of_copy, origin_changed};

const MOST_PARTS: u64 = 10_000;
/// These take no slots of the engine's, and Lambda gives 1,024 file descriptors.
const PARALLEL_COPIES: usize = 8;
/// Each holds a part in memory.
const PARALLEL_UPLOADS: usize = 2;
/// Joining the parts can take minutes, so it is given the time of a transfer of this size.
const JOINING_BYTES: u64 = 64 << 20;
/// Between attempts at one part, so that a 503 does not cost the others.
const PAUSES: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(4),
];

/// In bytes. S3 wants parts of at least 5 MiB; they grow where 10,000 would not do.
#[derive(Clone, Copy, Debug)]
pub struct PartSizes {
    pub largest_single_copy: u64,
    pub copy_part: u64,
    pub upload_part: u64,
}

impl Default for PartSizes {
    fn default() -> Self {
        Self {
            // One request is one stream, of as little as 10 MB/s between regions.
            largest_single_copy: 128 << 20,
            copy_part: 64 << 20,
            upload_part: 8 << 20,
        }
    }
}

impl PartSizes {
    pub(super) fn upload_memory(&self, size: u64) -> u64 {
        size.min(part_length(self.upload_part, size) * PARALLEL_UPLOADS as u64)
    }
}

impl S3Store {
    /// The object's true size and ETag, so that every part is of the same bytes.
    pub(super) async fn pin(&self, from: &Transfer) -> StoreResult<Transfer> {
        match self.head(&from.key).await? {
            Some(now) if from.etag.as_ref().is_none_or(|etag| *etag == now.etag) => {
                Ok(Transfer::from(&now))
            }
            _ => Err(origin_changed(self.url(&from.key))),
        }
    }

    /// In one go, for a copy that the engine did not know to be large.
    pub(super) async fn copy_in_parts(
        &self,
        origin: &Self,
        from: &Transfer,
        length: u64,
        key: &str,
    ) -> StoreResult<()> {
        let (upload, parts) = (&self.begin(key).await?, Part::all(from.size, length));
        let mut copies = Vec::new();
        for part in &parts {
            copies.push(persisting(move || {
                self.copy_part(upload, &origin.root, from, part)
            }));
        }
        let tags = futures::stream::iter(copies).buffered(PARALLEL_COPIES);
        self.end(upload, tags.try_collect().await).await
    }

    pub(super) async fn upload_in_parts(&self, key: &str, download: Download) -> StoreResult<()> {
        let upload = &self.begin(key).await?;
        let length = part_length(self.storage.sizes.upload_part, download.object.size);
        let mut number = 0;
        let tags = cut(download.body, length as usize).map_ok(move |bytes| {
            number += 1;
            let number = number;
            persisting(move || self.put_part(upload, number, bytes.clone()))
        });
        let tags = tags.try_buffered(PARALLEL_UPLOADS);
        self.end(upload, tags.try_collect().await).await
    }

    async fn put_part(&self, upload: &Upload, number: i32, bytes: Bytes) -> StoreResult<String> {
        let put = self.send(bytes.len() as u64, |s3| {
            s3.upload_part()
                .bucket(&self.bucket)
                .key(self.full_key(&upload.key))
                .upload_id(&upload.id)
                .part_number(number)
                .body(bytes.clone().into())
                .send()
        });
        let tag = put.await.and_then(|it| confirmed(it.e_tag));
        tag.map_err(|it| it.of_write("write", self.url(&upload.key)))
    }

    async fn end(&self, upload: &Upload, tags: StoreResult<Vec<String>>) -> StoreResult<()> {
        let ended = match tags {
            Ok(tags) => self.complete(upload, &tags).await,
            Err(error) => Err(error),
        };
        if ended.is_err()
            && let Err(error) = self.abort(upload).await
        {
            tracing::warn!(%error, "an unfinished multipart upload is left behind");
        }
        ended
    }
}

fn part_length(wanted: u64, size: u64) -> u64 {
    wanted.max(size.div_ceil(MOST_PARTS)).max(1)
}

/// Regroups a download into pieces of `length`, and a shorter last one.
fn cut(body: Body, length: usize) -> impl Stream<Item = StoreResult<Bytes>> + Send {
    let start = (body.fuse(), Bytes::new());
    futures::stream::try_unfold(start, move |(mut body, mut rest)| async move {
        let mut part = BytesMut::with_capacity(length);
        while part.len() < length {
            if rest.is_empty() {
                match body.try_next().await? {
                    Some(chunk) => rest = chunk,
                    None => break,
                }
            }
            part.extend_from_slice(&rest.split_to(rest.len().min(length - part.len())));
        }
        Ok((!part.is_empty()).then(|| (part.freeze(), (body, rest))))
    })
}

/// A part is invisible and always has the same bytes, so even an unanswered one may be sent again.
async fn persisting<F>(attempt: impl Fn() -> F) -> StoreResult<String>
where
    F: Future<Output = StoreResult<String>>,
{
    let mut pauses = PAUSES.into_iter();
    loop {
        let mut error = match attempt().await {
            Ok(tag) => return Ok(tag),
            Err(error) => error,
        };
        if error.kind == StoreErrorKind::OutcomeUnknown {
            error.kind = StoreErrorKind::Transient;
        }
        match pauses.next() {
            Some(pause) if error.kind == StoreErrorKind::Transient => {
                tokio::time::sleep(pause).await;
            }
            _ => return Err(error),
        }
    }
}

#[async_trait]
impl PartCopier for S3Store {
    fn part_length(&self, size: u64) -> Option<u64> {
        let sizes = self.storage.sizes;
        (size > sizes.largest_single_copy).then(|| part_length(sizes.copy_part, size))
    }

    async fn begin(&self, key: &str) -> StoreResult<Upload> {
        let created = self.send(0, |s3| {
            let request = s3.create_multipart_upload().bucket(&self.bucket);
            request.key(self.full_key(key)).send()
        });
        let id = created.await.and_then(|it| confirmed(it.upload_id));
        Ok(Upload {
            key: key.to_owned(),
            id: id.map_err(|it| it.of_read("write", self.url(key)))?,
        })
    }

    async fn copy_part(
        &self,
        Upload { key, id }: &Upload,
        origin: &Location,
        from: &Transfer,
        Part { number, bytes }: &Part,
    ) -> StoreResult<String> {
        let origin = self.origin(origin)?;
        let copied = self.send(bytes.end - bytes.start, |s3| {
            s3.upload_part_copy()
                .bucket(&self.bucket)
                .key(self.full_key(key))
                .upload_id(id)
                .part_number(*number as i32)
                .copy_source(origin.copy_source(&from.key))
                .copy_source_range(format!("bytes={}-{}", bytes.start, bytes.end - 1))
                .set_copy_source_if_match(from.etag.clone())
                .send()
        });
        let result = copied.await.map(|it| it.copy_part_result);
        let tag = result.and_then(|result| confirmed(result.and_then(|it| it.e_tag)));
        tag.map_err(|failure| of_copy(failure, origin.url(&from.key), &self.url(key)))
    }

    async fn complete(&self, Upload { key, id }: &Upload, tags: &[String]) -> StoreResult<()> {
        let part = |(number, tag)| CompletedPart::builder().part_number(number).e_tag(tag);
        let parts = (1..).zip(tags).map(|it| part(it).build()).collect();
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts));
        let completed = self.send(JOINING_BYTES, |s3| {
            s3.complete_multipart_upload()
                .bucket(&self.bucket)
                .key(self.full_key(key))
                .upload_id(id)
                .multipart_upload(parts.clone().build())
                .send()
        });
        let etag = completed.await.and_then(|it| confirmed(it.e_tag));
        etag.map(drop)
            .map_err(|failure| failure.of_write("write", self.url(key)))
    }

    async fn abort(&self, Upload { key, id }: &Upload) -> StoreResult<()> {
        let aborted = self.send(0, |s3| {
            let request = s3.abort_multipart_upload().bucket(&self.bucket);
            request.key(self.full_key(key)).upload_id(id).send()
        });
        match aborted.await {
            Err(failure) if failure.code != "NoSuchUpload" => {
                Err(failure.of_read("write", self.url(key)))
            }
            _ => Ok(()),
        }
    }
}
