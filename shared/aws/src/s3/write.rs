//! Putting, copying and deleting.

use async_trait::async_trait;
use aws_sdk_s3::types::{AnnotationDirective, Delete, ObjectIdentifier, TaggingDirective};
use bytes::Bytes;
use futures::TryStreamExt;
use lakemirror_engine::store::{Download, PartCopier, StoreResult};
use lakemirror_engine::{Condition, Location, Store, StoreError, StoreErrorKind, Transfer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::S3Store;
use super::error::{confirmed, of_copy};
use crate::failure::Failure;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

#[async_trait]
impl Store for S3Store {
    async fn put(&self, key: &str, bytes: Bytes, condition: &Condition) -> StoreResult<String> {
        let put = self.send(bytes.len() as u64, |s3| {
            let request = s3.put_object().bucket(&self.bucket);
            let request = request.key(self.full_key(key)).body(bytes.clone().into());
            match condition {
                Condition::Always => request.send(),
                Condition::Absent => request.if_none_match("*").send(),
                Condition::Matches(etag) => request.if_match(etag).send(),
            }
        });
        match put.await {
            Ok(put) => Ok(put.e_tag.unwrap_or_default()),
            Err(failure) if failure.is_absent_key() => {
                let kind = StoreErrorKind::ConditionFailed;
                Err(StoreError::new(kind, "write", self.url(key), "it is gone"))
            }
            Err(failure) => Err(failure.of_write("write", self.url(key))),
        }
    }

    async fn upload(&self, key: &str, mut download: Download) -> StoreResult<()> {
        if download.object.size > self.storage.sizes.upload_part {
            return self.upload_in_parts(key, download).await;
        }
        let mut bytes = Vec::with_capacity(download.object.size as usize);
        while let Some(chunk) = download.body.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        let put = self.put(key, bytes.into(), &Condition::Always);
        put.await.map(drop)
    }

    fn upload_memory(&self, size: u64) -> u64 {
        self.storage.sizes.upload_memory(size)
    }

    fn part_copier(&self) -> Option<&dyn PartCopier> {
        Some(self)
    }

    fn copies_from(&self, origin: &Location) -> bool {
        *origin.service() == self.storage.service
            && (self.storage.copies_across_roots || self.root.overlaps(origin))
    }

    async fn copy(&self, origin: &Location, from: &Transfer, key: &str) -> StoreResult<()> {
        let origin = self.origin(origin)?;
        let failed = |failure| of_copy(failure, origin.url(&from.key), &self.url(key));
        let mut refusal = None;
        if self.part_length(from.size).is_none() {
            match self
                .copy_whole(&origin, from, key, &Condition::Always)
                .await
            {
                Err(failure) if may_be_too_large(&failure) => refusal = Some(failed(failure)),
                copied => return copied.map_err(failed),
            }
        }
        let pinned = origin.pin(from).await;
        let length = (pinned.as_ref().ok()).and_then(|pinned| self.part_length(pinned.size));
        match (pinned, length, refusal) {
            (Ok(pinned), Some(length), _) => {
                self.copy_in_parts(&origin, &pinned, length, key).await
            }
            (Err(error), ..) if error.kind != StoreErrorKind::Other => Err(error),
            // It had another reason, such as a customer's key, of which a HEAD says nothing.
            (_, _, Some(refusal)) => Err(refusal),
            (pinned, _, None) => {
                let copied = self
                    .copy_whole(&origin, &pinned?, key, &Condition::Always)
                    .await;
                copied.map_err(failed)
            }
        }
    }

    async fn copy_if(
        &self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        match self.copy_whole(self, from, key, condition).await {
            Err(failure) if failure.has_status(501) => Ok(false),
            // S3 does not say which of the two objects was not as demanded.
            Err(failure) if failure.is_absent_key() || failure.is_false_condition() => {
                let (kind, detail) = (
                    StoreErrorKind::ConditionFailed,
                    "it or its origin has changed",
                );
                Err(StoreError::new(kind, "write", self.url(key), detail))
            }
            Err(failure) => Err(failure.of_write("write", self.url(key))),
            Ok(()) => Ok(true),
        }
    }

    async fn delete(&self, key: &str, if_match: Option<&str>) -> StoreResult<()> {
        let deleted = self.send(0, |s3| {
            s3.delete_object()
                .bucket(&self.bucket)
                .key(self.full_key(key))
                .set_if_match(if_match.map(str::to_owned))
                .send()
        });
        match deleted.await {
            Err(failure) if !failure.is_absent_key() => {
                Err(failure.of_write("delete", self.url(key)))
            }
            _ => Ok(()),
        }
    }

    async fn delete_many(&self, keys: &[String]) -> StoreResult<()> {
        let refused = self.delete_batch(keys).await?.into_iter().next();
        refused.map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn try_delete_many(&self, keys: &[String]) -> StoreResult<Vec<String>> {
        let refused = self.delete_batch(keys).await?.into_iter();
        Ok(refused.map(|(key, _)| key).collect())
    }
}

impl S3Store {
    /// Returns the keys that failed for a reason that passes.
    async fn delete_batch(&self, keys: &[String]) -> StoreResult<Vec<(String, StoreError)>> {
        let mut batch = Vec::new();
        for key in keys {
            let full_key = self.full_key(key);
            // XML cannot carry control characters, so such a key goes in a URL.
            match full_key.contains(char::is_control) {
                true => self.delete(key, None).await?,
                false => batch.push(ObjectIdentifier::builder().key(full_key).build()),
            }
        }
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let url = || self.url(keys.first().map_or("", String::as_str));
        let batch = (batch.into_iter().collect::<Result<_, _>>())
            .and_then(|batch| {
                Delete::builder()
                    .set_objects(Some(batch))
                    .quiet(true)
                    .build()
            })
            .map_err(|error| StoreError::new(StoreErrorKind::Other, "delete", url(), error))?;
        let deleted = self.send(0, |s3| {
            let request = s3.delete_objects().bucket(&self.bucket);
            request.delete(batch.clone()).send()
        });
        let deleted = deleted.await.map_err(|it| it.of_write("delete", url()))?;
        let mut refused = Vec::new();
        for error in deleted.errors() {
            let failure = Failure::answered(200, error.code(), error.message());
            if failure.is_absent_key() {
                continue;
            }
            let named = error.key().unwrap_or_default();
            let error = failure.of_write("delete", format!("{}/{named}", self.root.with_path("")));
            let key = named.strip_prefix(&self.prefix);
            // A key that does not come back as it was sent cannot be sent again alone.
            match keys.iter().find(|it| Some(it.as_str()) == key) {
                Some(key) if error.kind == StoreErrorKind::Transient => {
                    refused.push((key.clone(), error));
                }
                _ => return Err(error),
            }
        }
        Ok(refused)
    }

    pub(super) fn origin(&self, location: &Location) -> StoreResult<Self> {
        self.storage.open(location).map_err(|problem| {
            StoreError::new(StoreErrorKind::Other, "copy", problem.object, problem.cause)
        })
    }

    /// The SDK sends this header as it is, and S3 decodes it.
    pub(super) fn copy_source(&self, key: &str) -> String {
        let key = self.full_key(key);
        format!("{}/{}", self.bucket, utf8_percent_encode(&key, ESCAPED))
    }

    async fn copy_whole(
        &self,
        origin: &Self,
        from: &Transfer,
        key: &str,
        condition: &Condition,
    ) -> Result<(), Failure> {
        let copied = self.send(from.size, |s3| {
            let request = match condition {
                Condition::Always => s3.copy_object(),
                Condition::Absent => s3.copy_object().if_none_match("*"),
                Condition::Matches(etag) => s3.copy_object().if_match(etag),
            };
            request
                .bucket(&self.bucket)
                .key(self.full_key(key))
                .copy_source(origin.copy_source(&from.key))
                .set_copy_source_if_match(from.etag.clone())
                // Copying tags and annotations would need permissions of their own.
                .tagging_directive(TaggingDirective::Replace)
                .annotation_directive(AnnotationDirective::Exclude)
                .send()
        });
        confirmed(copied.await?.copy_object_result.and_then(|it| it.e_tag)).map(drop)
    }
}

/// S3 gives no code of its own for a source above 5 GB, so the source is then measured.
fn may_be_too_large(failure: &Failure) -> bool {
    matches!(failure.code.as_str(), "InvalidRequest" | "EntityTooLarge")
}
