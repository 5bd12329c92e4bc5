//! What the checkpoint remembers of a timeline. All of it only saves requests.

use lakemirror_engine::{Cursor, Object, Reader, Result};

use crate::table::layout::{Layout, PROPERTIES};
use crate::table::listing::{Digest, Listed, list_archives};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimelineCursor {
    pub layout: Option<Layout>,
    pub properties_etag: Option<String>,
    pub manifest_version: u64,
    pub timeline_digest: Option<Digest>,
    /// The highest number in the V1 archive folder, and the digest of all archive files.
    pub archives: Option<(u64, Digest)>,
}

impl TimelineCursor {
    pub fn load(cursor: &Cursor) -> Self {
        Self {
            layout: cursor.get("layout"),
            properties_etag: cursor.get("propertiesEtag"),
            manifest_version: cursor.get("lastArchivedManifestVersion").unwrap_or(0),
            timeline_digest: cursor.get("timelineDigest"),
            archives: cursor.get("archives"),
        }
    }

    pub fn store(&self, cursor: &mut Cursor) {
        cursor.set("layout", &self.layout);
        cursor.set("propertiesEtag", &self.properties_etag);
        cursor.set("lastArchivedManifestVersion", self.manifest_version);
        cursor.set("timelineDigest", self.timeline_digest);
        cursor.set("archives", self.archives);
    }

    /// Whether this is the very properties file that was seen.
    pub fn has_properties(&self, object: &Object) -> bool {
        self.properties_etag.as_ref() == Some(&object.etag)
    }

    /// The key of the newest V1 archive file, if there is one.
    pub fn last_archive(&self) -> Option<String> {
        let (last, _) = self.archives.filter(|(last, _)| *last > 0)?;
        Some(self.layout.as_ref()?.archive_key(last))
    }

    /// The key that the next V1 archive file will have.
    pub fn next_archive(&self) -> Option<String> {
        let (last, _) = self.archives?;
        Some(self.layout.as_ref()?.archive_key(last.checked_add(1)?))
    }

    /// One listing.
    pub async fn timeline_is_unchanged(&self, source: &Reader) -> Result<bool> {
        let Some(layout) = &self.layout else {
            return Ok(false);
        };
        Ok(Some(Listed::read(source, layout).await?.digest) == self.timeline_digest)
    }

    /// A V1 archive appears after its instants have gone, so the timeline does not tell of it.
    pub async fn has_no_new_archive(&self, source: &Reader) -> Result<bool> {
        match self.next_archive() {
            Some(key) => Ok(source.head(&key).await?.is_none()),
            None => Ok(true),
        }
    }

    /// One listing and one HEAD, and in V1 the listings of the archives.
    pub async fn is_unchanged(&self, source: &Reader) -> Result<bool> {
        let Some(layout) = &self.layout else {
            return Ok(false);
        };
        let (timeline, properties, archives) = futures::try_join!(
            self.timeline_is_unchanged(source),
            source.head(PROPERTIES),
            list_archives(source, layout)
        )?;
        let archives_seen = self.archives.map(|(_, digest)| digest).unwrap_or_default();
        Ok(timeline
            && properties.is_some_and(|object| self.has_properties(&object))
            && Digest::default().with(&archives) == archives_seen)
    }
}
