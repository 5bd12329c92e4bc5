//! What several parts of a replica's planner keep in the checkpoint. All of it only saves work.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::{Context, Cursor, Next, Object, Plan, Reader, Result};

use crate::diff::TimelineCursor;
use crate::table::auxiliary;
use crate::table::layout::METADATA_TABLE;
use crate::table::listing::Digest;
use crate::table::state::{TableRole, TableState};

/// The metadata table's own [`TimelineCursor`].
const METADATA_TIMELINE: &str = "metadataTable";
/// The offered indexes whose partition marker the replica is known to have.
const MARKED_INDEXES: &str = "markedIndexes";
/// The path of the source's index definitions, and the ETag that they had.
const INDEX_DEFINITIONS: &str = "indexDefinitions";
/// The digest of each index that is being built, whose placeholders come with no instant.
const UNFINISHED_INDEXES: &str = "unfinishedIndexes";
/// The times of the applied cleans whose plan the replica lacks, in each of the two tables.
const APPLIED_CLEANS: &str = "appliedCleans";
const APPLIED_METADATA_CLEANS: &str = "appliedMetadataCleans";
/// A commit's schema had a BLOB column.
pub(super) const HAS_BLOBS: &str = "hasBlobs";

/// A plan that writes nothing, and moves no position.
pub(in crate::plan) fn idle(context: &Context<'_>, next: Next) -> Plan {
    Plan {
        cursor: context.cursor.clone(),
        next,
        ..Plan::default()
    }
}

pub(super) fn metadata_timeline(cursor: &Cursor) -> Option<TimelineCursor> {
    let nested: Cursor = cursor.get(METADATA_TIMELINE)?;
    Some(TimelineCursor::load(&nested))
}

pub(super) fn set_metadata_timeline(cursor: &mut Cursor, timeline: &TimelineCursor) {
    let mut nested = Cursor::default();
    timeline.store(&mut nested);
    cursor.set(METADATA_TIMELINE, nested);
}

pub(super) fn forget_metadata_table(cursor: &mut Cursor) {
    cursor.remove(METADATA_TIMELINE);
    cursor.remove(MARKED_INDEXES);
    cursor.remove(UNFINISHED_INDEXES);
    cursor.remove(APPLIED_METADATA_CLEANS);
}

fn applied_cleans_field(role: TableRole) -> &'static str {
    match role {
        TableRole::Data => APPLIED_CLEANS,
        TableRole::Metadata => APPLIED_METADATA_CLEANS,
    }
}

pub(super) fn applied_cleans(cursor: &Cursor, role: TableRole) -> BTreeSet<String> {
    cursor.get(applied_cleans_field(role)).unwrap_or_default()
}

pub(super) fn set_applied_cleans(cursor: &mut Cursor, role: TableRole, times: BTreeSet<String>) {
    let times = Some(times).filter(|it| !it.is_empty());
    cursor.set(applied_cleans_field(role), times);
}

pub(super) fn marked_indexes(cursor: &Cursor) -> BTreeSet<String> {
    cursor.get(MARKED_INDEXES).unwrap_or_default()
}

pub(super) fn set_marked_indexes(cursor: &mut Cursor, indexes: BTreeSet<String>) {
    cursor.set(MARKED_INDEXES, Some(indexes).filter(|it| !it.is_empty()));
}

pub(super) fn set_index_definitions(
    cursor: &mut Cursor,
    source: &TableState,
    file: Option<&Object>,
) {
    let path = auxiliary::index_definitions(source.properties());
    let etag = file.map(|file| &file.etag);
    cursor.set(INDEX_DEFINITIONS, path.map(|path| (path, etag)));
}

async fn has_the_same_index_definitions(source: &Reader, cursor: &Cursor) -> Result<bool> {
    match cursor.get::<(String, Option<String>)>(INDEX_DEFINITIONS) {
        Some((path, etag)) => Ok(source.head(&path).await?.map(|it| it.etag) == etag),
        None => Ok(true),
    }
}

/// `listed` is by folder of the metadata table.
pub(super) fn set_unfinished_indexes(cursor: &mut Cursor, listed: BTreeMap<String, Digest>) {
    cursor.set(UNFINISHED_INDEXES, Some(listed).filter(|it| !it.is_empty()));
}

async fn has_the_same_unfinished_indexes(metadata: &Reader, cursor: &Cursor) -> Result<bool> {
    let listed: BTreeMap<String, Digest> = cursor.get(UNFINISHED_INDEXES).unwrap_or_default();
    for (folder, digest) in listed {
        if Digest::default().with(&metadata.objects(&folder).await?) != digest {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the source's two timelines and its indexes are still as the plan that left
/// `cursor` saw them.
pub(crate) async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    let (data, nested) = (TimelineCursor::load(cursor), source.at(METADATA_TABLE));
    let metadata = metadata_timeline(cursor);
    let metadata = async {
        match &metadata {
            Some(timeline) => Ok(timeline.timeline_is_unchanged(&nested).await?
                && timeline.has_no_new_archive(&nested).await?),
            None => Ok(true),
        }
    };
    let definitions = has_the_same_index_definitions(source, cursor);
    let unfinished = has_the_same_unfinished_indexes(&nested, cursor);
    let unchanged =
        futures::try_join!(data.is_unchanged(source), metadata, definitions, unfinished)?;
    Ok(unchanged == (true, true, true, true))
}
