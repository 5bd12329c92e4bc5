//! What a versioned bucket still holds of objects that were deleted or overwritten.

use aws_sdk_s3::types::EncodingType;
use lakemirror_engine::store::{Page, StoreResult};

use super::S3Store;
use super::read::object;

impl S3Store {
    /// A token is the version and the key at which the page before ended.
    pub(super) async fn list_old_versions(&self, token: Option<&str>) -> StoreResult<Page> {
        let (version, key) = token.and_then(|token| token.split_once(' ')).unzip();
        let listed = self.send(0, |s3| {
            s3.list_object_versions()
                .bucket(&self.bucket)
                .prefix(&self.prefix)
                .set_key_marker(key.map(|key| self.full_key(key)))
                .set_version_id_marker(version.filter(|it| !it.is_empty()).map(str::to_owned))
                .encoding_type(EncodingType::Url)
                .send()
        });
        let listed = listed
            .await
            .map_err(|it| it.of_read("list the versions", self.url("")))?;
        let encoded = listed.encoding_type() == Some(&EncodingType::Url);
        let inner = |name: Option<&str>| self.inner_key(name?, encoded);
        let old = listed
            .versions()
            .iter()
            .filter(|it| it.is_latest() != Some(true));
        let objects = old.filter_map(|it| {
            Some(object(
                inner(it.key())?,
                it.size(),
                it.e_tag(),
                it.last_modified(),
            ))
        });
        let last = inner(listed.next_key_marker()).filter(|_| listed.is_truncated() == Some(true));
        Ok(Page {
            objects: objects.collect(),
            next: last.map(|key| {
                format!(
                    "{} {key}",
                    listed.next_version_id_marker().unwrap_or_default()
                )
            }),
            ..Page::default()
        })
    }
}
