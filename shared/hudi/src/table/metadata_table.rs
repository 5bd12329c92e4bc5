//! What a data table says of its metadata table, and whether that one has kept up.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakemirror_engine::{Problem, Reader, Result};

use super::archive_search::archived_among;
use super::data_file::{DataFile, is_partition_marker, logical_partition};
use super::instant::walk_file;
use super::layout::PROPERTIES;
use super::properties::{INFLIGHT_PARTITIONS, PARTITIONS, Properties};
use super::state::TableState;
use super::timeline::{Action, Instant, InstantFile, is_initial};
use crate::codec::java_properties::with_value;

/// Earlier metadata tables reuse the data table's times, and readers ignore them by default.
const FIRST_MIRRORED_VERSION: u32 = 6;

/// The partition that lists the data table's files.
pub(crate) const FILES: &str = "files";

/// Logical partitions, as the data table's properties list them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Indexes {
    pub available: BTreeSet<String>,
    pub inflight: BTreeSet<String>,
}

impl Indexes {
    pub fn of(properties: &Properties) -> Self {
        Self {
            available: properties.list(PARTITIONS),
            inflight: properties.list(INFLIGHT_PARTITIONS),
        }
    }

    /// Whether a table with these properties has a metadata table that a replica can have too.
    pub fn are_mirrored(properties: &Properties) -> bool {
        properties.version >= FIRST_MIRRORED_VERSION && !Self::of(properties).is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.available.is_empty() && self.inflight.is_empty()
    }

    /// Whether a path of the metadata table lies in a listed partition.
    pub fn covers(&self, path: &str) -> bool {
        let partition = logical_partition(path);
        self.available.contains(partition) || self.inflight.contains(partition)
    }

    /// The same properties file, listing these partitions.
    pub fn written_into(&self, table: &Reader, properties: &Bytes) -> Result<Bytes> {
        let joined =
            |partitions: &BTreeSet<String>| Vec::from_iter(partitions.iter().cloned()).join(",");
        let available = with_property(table, properties, PARTITIONS, &joined(&self.available))?;
        with_property(
            table,
            &available,
            INFLIGHT_PARTITIONS,
            &joined(&self.inflight),
        )
    }
}

/// The indexes that have records among these keys, and no marker. Hudi writes the marker first, and
/// only an empty index has none (`HoodieAppendHandle`, `HoodieCreateHandle`).
pub(crate) fn unmarked_indexes<'k>(keys: impl Iterator<Item = &'k str>) -> BTreeSet<String> {
    let (mut filled, mut marked) = (BTreeSet::new(), BTreeSet::new());
    for key in keys {
        if is_partition_marker(key) {
            marked.insert(logical_partition(key));
        } else if DataFile::parse(key).is_some_and(|file| !file.is_placeholder) {
            filled.insert(logical_partition(key));
        }
    }
    filled.difference(&marked).map(|&it| it.into()).collect()
}

/// The indexes that have placeholders among these keys, and neither a placeholder nor a base file
/// of a completed commit. Hudi gives them the time of the commit that builds the index
/// (`HoodieBackedTableMetadataWriter.initializeFileGroups`), so that commit is unfinished or lost.
pub(crate) fn unbuilt_indexes<'k>(
    metadata: &TableState,
    keys: impl Iterator<Item = &'k str>,
) -> BTreeSet<String> {
    let (mut begun, mut built) = (BTreeSet::new(), BTreeSet::new());
    for (key, file) in keys.filter_map(|key| Some((key, DataFile::parse(key)?))) {
        if (file.is_placeholder || !file.is_log) && metadata.has_committed(file.time) {
            built.insert(logical_partition(key));
        } else if file.is_placeholder {
            begun.insert(logical_partition(key));
        }
    }
    begun.difference(&built).map(|&it| it.into()).collect()
}

/// The same properties file, with another value for a key that it has.
fn with_property(table: &Reader, file: &[u8], key: &str, value: &str) -> Result<Bytes> {
    let remedy = "Put back the file that Hudi wrote";
    with_value(file, key, value)
        .map(Bytes::from)
        .map_err(|cause| Problem::invalid(table.url(PROPERTIES), cause, remedy))
}

/// A metadata table that missed a commit hides its files, and one that missed a clean lists files
/// that are gone. Hudi's readers check neither (`HoodieBackedTableMetadata`).
pub(crate) enum Freshness<'t> {
    Current,
    /// It has no completed commit, so readers fall back on listing files.
    Empty,
    /// The data table's commits and cleans that it has not recorded, oldest first.
    Lacks(Vec<&'t Instant>),
}

impl<'t> Freshness<'t> {
    pub async fn of(data: &'t TableState, metadata: &TableState) -> Result<Self> {
        if metadata.timeline().last_commit().is_none() {
            return Ok(Self::Empty);
        }
        let mut lacking = Vec::new();
        for instant in unrecorded(data, metadata) {
            if instant.id.action.is_write() || deleted_files(data, instant).await? {
                lacking.push(instant);
            }
        }
        // A listing that is made during an archival has holes.
        let times = lacking.iter().map(|it| it.id.time.as_str()).collect();
        let archived = archived_among(metadata, &times).await?;
        lacking.retain(|it| !archived.contains(it.id.time.as_str()));
        Ok(match lacking.is_empty() {
            true => Self::Current,
            false => Self::Lacks(lacking),
        })
    }

    pub fn lacking(&self) -> &[&'t Instant] {
        match self {
            Self::Lacks(instants) => instants,
            Self::Current | Self::Empty => &[],
        }
    }
}

/// The commits and cleans that should have a deltacommit in the active timeline, and have none.
fn unrecorded<'t>(data: &'t TableState, metadata: &TableState) -> Vec<&'t Instant> {
    let (timeline, records) = (data.timeline(), metadata.timeline());
    let deltas = records
        .completed()
        .filter(|it| it.id.action == Action::DeltaCommit);
    let (initial, regular): (Vec<&Instant>, Vec<&Instant>) =
        deltas.partition(|it| is_initial(&it.id.time));
    let built = initial.first().and_then(|it| it.completed());
    // The two tables may name times in different zones, and modification times do not survive
    // every copy. So both must agree, or nothing else can tell.
    let followed_the_build = |file: &InstantFile| {
        built.is_some_and(
            |built| match (&built.name.completion, &file.name.completion) {
                (Some(named), Some(completed)) => {
                    completed > named && file.object.modified >= built.object.modified
                }
                _ => regular.is_empty() && file.object.modified > built.object.modified,
            },
        )
    };
    // A compaction shows that the metadata table was there, even if its older deltacommits are lost.
    let compaction = (records.completed())
        .find(|it| it.id.action == Action::Commit)
        .and_then(Instant::completed);
    let followed_a_compaction = |file: &InstantFile| {
        compaction.is_some_and(|it| {
            file.name.requested > it.name.requested && file.object.modified >= it.object.modified
        })
    };
    // A restore takes back the deltacommits of cleans, and leaves the cleans.
    let restore = timeline.iter().rfind(|it| it.id.action == Action::Restore);
    let is_due = |instant: &&Instant| {
        let time = &instant.id.time;
        let is_restored_over = restore.is_some_and(|restore| *time < restore.id.time)
            && timeline.last_commit() != Some(instant);
        (instant.id.action.is_write() || instant.id.action == Action::Clean)
            && !is_restored_over
            && !records.has_completed_at(time)
            && (regular.first().is_some_and(|it| *time >= it.id.time)
                || instant.completed().is_some_and(followed_the_build)
                || instant.completed().is_some_and(followed_a_compaction))
    };
    timeline.completed().filter(is_due).collect()
}

async fn deleted_files(data: &TableState, clean: &Instant) -> Result<bool> {
    let mut has_deleted = false;
    if let Some(file) = clean.completed() {
        let _ = walk_file(&data.reader, &file.object.key, |path, _| {
            has_deleted |= matches!(path, ["partitionMetadata", _, "successDeleteFiles", _]);
        })
        .await?;
    }
    Ok(has_deleted)
}
