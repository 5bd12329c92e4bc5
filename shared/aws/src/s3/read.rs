//! Listing and reading.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::primitives::{ByteStream, DateTime};
use aws_sdk_s3::types::EncodingType;
use futures::StreamExt;
use lakemirror_engine::store::{
    Abilities, Body, Download, ListRequest, Page, StoreResult, Support,
};
use lakemirror_engine::{Location, Object, ReadStore, StoreError, StoreErrorKind, Time};
use percent_encoding::percent_decode_str;

use super::S3Store;
use crate::failure::root_cause;

/// The longest silence within a download.
const STALL: Duration = Duration::from_secs(30);

#[async_trait]
impl ReadStore for S3Store {
    fn location(&self) -> &Location {
        &self.root
    }

    fn abilities(&self) -> Abilities {
        match self.storage.buckets.is_aws() {
            true => Abilities::OBJECT_STORE,
            false => Abilities {
                kept_times: Support::No,
                ..Abilities::default()
            },
        }
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        let after = request.start_after.as_deref();
        let listed = self.send(0, |s3| {
            s3.list_objects_v2()
                .bucket(&self.bucket)
                .prefix(self.full_key(&request.prefix))
                .set_delimiter(request.delimited.then(|| "/".to_owned()))
                .set_start_after(after.map(|key| self.full_key(key)))
                .set_continuation_token(request.token.clone())
                // XML cannot carry every character that a key may hold.
                .encoding_type(EncodingType::Url)
                .send()
        });
        let url = || self.url(&request.prefix);
        let listed = listed.await.map_err(|it| it.of_read("list", url()))?;
        let broken = |detail| StoreError::new(StoreErrorKind::Other, "list", url(), detail);
        let encoded = listed.encoding_type() == Some(&EncodingType::Url);
        let inner = |name: Option<&str>| {
            name.and_then(|name| self.inner_key(name, encoded))
                .ok_or_else(|| broken("the listing holds a key that was not asked for"))
        };
        let mut page = Page {
            snapshot: true,
            ..Page::default()
        };
        for entry in listed.contents() {
            let key = inner(entry.key())?;
            let (size, etag) = (entry.size(), entry.e_tag());
            page.objects
                .push(object(key, size, etag, entry.last_modified()));
        }
        for folder in listed.common_prefixes() {
            page.folders.push(inner(folder.prefix())?);
        }
        page.folders
            .retain(|folder| after.is_none_or(|after| folder.as_str() > after));
        if listed.is_truncated() == Some(true) {
            let token = listed.next_continuation_token().map(str::to_owned);
            page.next = Some(token.ok_or_else(|| broken("the listing breaks off"))?);
        }
        Ok(page)
    }

    async fn old_versions(&self, token: Option<&str>) -> StoreResult<Page> {
        self.list_old_versions(token).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        let head = self.send(0, |s3| {
            let request = s3.head_object().bucket(&self.bucket);
            request.key(self.full_key(key)).send()
        });
        match head.await {
            Ok(head) => Ok(Some(object(
                key.to_owned(),
                head.content_length(),
                head.e_tag(),
                head.last_modified(),
            ))),
            Err(failure) if !failure.has_status(404) => Err(failure.of_read("read", self.url(key))),
            Err(_) if self.storage.buckets.answered_recently(&self.bucket) => Ok(None),
            // HEAD has no error body, so only a GET tells a missing key from a missing bucket.
            Err(_) => Ok(self.get(key).await?.map(|download| download.object)),
        }
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        let got = self.send(0, |s3| {
            let request = s3.get_object().bucket(&self.bucket);
            request.key(self.full_key(key)).send()
        });
        match got.await {
            Ok(got) => Ok(Some(Download {
                object: object(
                    key.to_owned(),
                    got.content_length(),
                    got.e_tag(),
                    got.last_modified(),
                ),
                body: chunks(got.body, self.url(key)),
            })),
            Err(failure) if failure.is_absent_key() => Ok(None),
            Err(failure) => Err(failure.of_read("read", self.url(key))),
        }
    }
}

impl S3Store {
    pub(super) fn inner_key(&self, listed: &str, encoded: bool) -> Option<String> {
        let key = match encoded {
            true => {
                let spaced = listed.replace('+', " ");
                percent_decode_str(&spaced).decode_utf8().ok()?.into_owned()
            }
            false => listed.to_owned(),
        };
        key.strip_prefix(&self.prefix).map(str::to_owned)
    }
}

/// Some servers list milliseconds that their headers lack, so times are cut to seconds.
pub(super) fn object(
    key: String,
    size: Option<i64>,
    etag: Option<&str>,
    time: Option<&DateTime>,
) -> Object {
    let modified = time.and_then(|time| Time::from_timestamp(time.secs(), 0));
    Object {
        key,
        size: size.and_then(|size| size.try_into().ok()).unwrap_or(0),
        etag: etag.unwrap_or_default().to_owned(),
        modified: modified.unwrap_or_default(),
    }
}

fn chunks(body: ByteStream, url: String) -> Body {
    let next = |(mut body, url): (ByteStream, String)| async move {
        let detail = match tokio::time::timeout(STALL, body.try_next()).await {
            Ok(Ok(chunk)) => return Ok(chunk.map(|chunk| (chunk, (body, url)))),
            Ok(Err(error)) => format!("the download broke off ({})", root_cause(&error)),
            Err(_) => "the download stalled".to_owned(),
        };
        let kind = StoreErrorKind::Transient;
        Err(StoreError::new(kind, "read", url, detail))
    };
    futures::stream::try_unfold((body, url), next).boxed()
}
