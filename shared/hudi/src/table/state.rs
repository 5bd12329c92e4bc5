//! One table's properties and timeline, as one look saw them.

use std::collections::BTreeSet;

use lakemirror_engine::{Fetched, Reader, Result};

use super::data_file::DataFile;
use super::layout::{HistoryFileName, Layout, METADATA_TABLE, file_name};
use super::listing::{Listed, history_keys, read_version_file};
use super::properties::{Properties, PropertiesFile};
use super::timeline::{Action, InstantFile, Timeline};

/// A metadata table is a table of its own, inside its data table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableRole {
    Data,
    Metadata,
}

impl TableRole {
    /// Its folder in the data table.
    pub fn root(self) -> &'static str {
        match self {
            Self::Data => "",
            Self::Metadata => METADATA_TABLE,
        }
    }

    /// Makes one of its keys relative to the data table.
    pub fn outer(self, key: &str) -> String {
        format!("{}{key}", self.root())
    }
}

pub(crate) struct TableState {
    pub reader: Reader,
    pub role: TableRole,
    pub file: PropertiesFile,
    pub listed: Listed,
    pub version_file: Option<Fetched>,
    /// In a metadata table: the times of the data table's unfinished instants.
    withheld: BTreeSet<String>,
}

impl TableState {
    pub fn new(
        reader: &Reader,
        role: TableRole,
        file: PropertiesFile,
        listed: Listed,
        version_file: Option<Fetched>,
    ) -> Self {
        Self {
            reader: reader.clone(),
            role,
            file,
            listed,
            version_file,
            withheld: BTreeSet::new(),
        }
    }

    /// The inner error says why it has no whole properties.
    pub async fn load(reader: &Reader, role: TableRole) -> Result<Result<Self, String>> {
        let file = match PropertiesFile::read(reader).await? {
            Ok(file) => file,
            Err(cause) => return Ok(Err(cause)),
        };
        let layout = &file.properties.layout;
        // Before the listing, so that the listing has the manifest that it names.
        let version_file = read_version_file(reader, layout).await?;
        let listed = Listed::read(reader, layout).await?;
        Ok(Ok(Self::new(reader, role, file, listed, version_file)))
    }

    /// This table's metadata table, whatever the properties say of it.
    pub async fn load_metadata_table(&self) -> Result<Result<Self, String>> {
        let loaded = Self::load(&self.reader.at(METADATA_TABLE), TableRole::Metadata).await?;
        Ok(loaded.map(|mut metadata| {
            metadata.withhold_for(self.timeline());
            metadata
        }))
    }

    /// Whether the properties, or the backup that stood in for them, are still as they were read.
    pub async fn is_current(&self) -> Result<bool> {
        let read = &self.file.fetched.object;
        let now = self.reader.head(&read.key).await?;
        Ok(now.is_some_and(|now| now.etag == read.etag))
    }

    /// Whether its timeline has changed since it was listed.
    pub async fn has_moved(&self) -> Result<bool> {
        let now = Listed::read(&self.reader, self.layout()).await?;
        Ok(now.digest != self.listed.digest)
    }

    /// Whether every instant that was listed as completed is so still.
    pub async fn keeps_its_completions(&self) -> Result<bool> {
        let now = Listed::read(&self.reader, self.layout()).await?.timeline;
        Ok(self
            .timeline()
            .completed()
            .all(|it| now.has_completed(&it.id)))
    }

    pub fn properties(&self) -> &Properties {
        &self.file.properties
    }

    pub fn layout(&self) -> &Layout {
        &self.file.properties.layout
    }

    pub fn timeline(&self) -> &Timeline {
        &self.listed.timeline
    }

    pub fn is_metadata_table(&self) -> bool {
        self.role == TableRole::Metadata
    }

    /// The number of the live history manifest, or 0.
    pub fn history_version(&self) -> u64 {
        self.listed.live_version(self.version_file.as_ref())
    }

    /// The files that hold archived instants, roughly oldest first. `None` if the manifest cannot
    /// be read.
    pub async fn archive_keys(&self) -> Result<Option<Vec<String>>> {
        history_keys(&self.reader, self.layout(), self.history_version()).await
    }

    /// Tells a metadata table which instants of its data table are unfinished. An indexer's
    /// deltacommit and a savepoint wait for no commit.
    pub fn withhold_for(&mut self, data: &Timeline) {
        let unfinished = data.iter().filter(|it| {
            !it.is_completed() && !matches!(it.id.action, Action::Indexing | Action::Savepoint)
        });
        self.withheld
            .extend(unfinished.map(|it| it.id.time.clone()));
    }

    /// A metadata table commits first (`HoodieBackedTableMetadataWriter`). A replica gets its
    /// deltacommit only with the data table's instant, which keeps failed writes out.
    pub fn is_withheld(&self, time: &str) -> bool {
        self.withheld.contains(time)
    }

    /// Only a deltacommit waits. A rollback can have the time of an unfinished one of the data table.
    pub fn withholds(&self, completed: &InstantFile) -> bool {
        completed.name.action == Action::DeltaCommit && self.is_withheld(&completed.name.requested)
    }

    /// The empty log by which a file group of the metadata table exists. The Java client gives
    /// ordinary logs the same ending, so its time must not be that of an unfinished write or of a
    /// compaction.
    pub fn is_placeholder(&self, file: &DataFile<'_>) -> bool {
        let mut files = self.timeline().at(file.time).flat_map(|it| &it.files);
        self.is_metadata_table()
            && file.is_placeholder
            && !self.is_withheld(file.time)
            && !files.any(|it| matches!(it.name.action, Action::Compaction | Action::LogCompaction))
    }

    /// Below version 8 a log is named after its base file, not after the instant that wrote it.
    pub fn hides_writer(&self, file: &DataFile<'_>) -> bool {
        file.is_log && self.properties().version < 8 && !self.is_placeholder(file)
    }

    /// Whether readers take the file, or some of its blocks, for committed. Any other file must
    /// stay out of a replica, as it would look committed once archival has passed its time.
    pub fn counts(&self, file: &DataFile<'_>) -> bool {
        let timeline = self.timeline();
        // A pending compaction has not written the base file that new logs are named after.
        let follows_a_plan = || {
            let mut pending = timeline.at(file.time).flat_map(|it| it.pending());
            self.is_metadata_table() || pending.any(|it| it.name.action == Action::Compaction)
        };
        self.has_committed(file.time)
            || self.is_placeholder(file)
            || (self.hides_writer(file) && follows_a_plan())
    }

    /// As `Timeline::is_committed`. During an archival the listing can have a hole, which history
    /// fills.
    pub fn has_committed(&self, time: &str) -> bool {
        let (timeline, keys) = (self.timeline(), self.listed.history_files.keys());
        let mut names = keys.filter_map(|key| HistoryFileName::parse(file_name(key)));
        timeline.is_committed(time)
            || (timeline.at(time).next().is_none() && names.any(|name| name.spans(time)))
    }
}
