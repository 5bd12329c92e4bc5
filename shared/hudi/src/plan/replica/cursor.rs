//! What several parts of a replica's planner keep in the checkpoint. All of it only saves work.

use std::collections::BTreeSet;

use lakemirror_engine::{Context, Cursor, Next, Plan, Reader, Result};

use crate::diff::TimelineCursor;
use crate::table::layout::METADATA_TABLE;

/// The metadata table's own [`TimelineCursor`].
const METADATA_TIMELINE: &str = "metadataTable";
/// The offered indexes whose partition marker the replica is known to have.
const MARKED_INDEXES: &str = "markedIndexes";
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
}

pub(super) fn marked_indexes(cursor: &Cursor) -> BTreeSet<String> {
    cursor.get(MARKED_INDEXES).unwrap_or_default()
}

pub(super) fn set_marked_indexes(cursor: &mut Cursor, indexes: BTreeSet<String>) {
    cursor.set(MARKED_INDEXES, Some(indexes).filter(|it| !it.is_empty()));
}

/// Whether the source's two timelines are still as the plan that left `cursor` saw them.
pub(crate) async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    let (data, nested) = (TimelineCursor::load(cursor), source.at(METADATA_TABLE));
    let metadata = metadata_timeline(cursor);
    let metadata = async {
        match &metadata {
            Some(timeline) => timeline.timeline_is_unchanged(&nested).await,
            None => Ok(true),
        }
    };
    let (data, metadata) = futures::try_join!(data.is_unchanged(source), metadata)?;
    Ok(data && metadata)
}
