//! Writes that the metadata table has indexed and the data table has no trace of.
//!
//! A write commits to the metadata table first. If it then fails, and its pending files go without a
//! rollback, Hudi 1.x takes it for committed (`HoodieTableMetadataUtil.getValidInstantTimestamps`),
//! and indexes return rows that never were.

use std::collections::BTreeSet;

use lakemirror_engine::Result;

use super::archive_search::archived_among;
use super::data_file::logical_partition;
use super::files::InstantFiles;
use super::metadata_table::FILES;
use super::state::TableState;
use super::timeline::{Action, Instant, InstantFile, TIME_DIGITS, is_initial};

/// The first deltacommit of such a write, among those whose time `is_wanted`.
pub(crate) async fn first_among<'t>(
    data: &TableState,
    metadata: &'t TableState,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Option<&'t InstantFile>> {
    let mut suspects = Vec::new();
    let instants = metadata.timeline().iter();
    for delta in (instants.filter(|it| !is_log_compaction(it))).filter_map(Instant::completed) {
        let time = delta.name.requested.as_str();
        if delta.name.action == Action::DeltaCommit
            && is_wanted(time)
            && !metadata.is_withheld(time)
            && needs_an_instant(data, time)
            && indexes_a_write(metadata, delta).await?
        {
            suspects.push(delta);
        }
    }
    let times = BTreeSet::from_iter(suspects.iter().map(|it| it.name.requested.as_str()));
    if times.is_empty() {
        return Ok(None);
    }
    // Cleans and rollbacks are archived apart from commits.
    let archived = archived_among(data, &times).await?;
    Ok((suspects.into_iter()).find(|it| !archived.contains(it.name.requested.as_str())))
}

/// The first such deltacommit that the data table has committed past. A later one may belong to a
/// write that began after that table was listed.
pub(crate) async fn first_overtaken<'t>(
    data: &TableState,
    metadata: &'t TableState,
) -> Result<Option<&'t InstantFile>> {
    let last = data.timeline().last_commit();
    let is_overtaken = |time: &str| last.is_some_and(|it| *time < *it.id.time);
    first_among(data, metadata, is_overtaken).await
}

/// It completes as a deltacommit of a time of its own, in every partition that has enough logs
/// (`HoodieBackedTableMetadataWriter.compactIfNecessary`).
fn is_log_compaction(instant: &Instant) -> bool {
    (instant.pending()).any(|it| it.name.action == Action::LogCompaction)
}

/// A restore ends with a deltacommit of a time of its own (`HoodieBackedTableMetadataWriter.update`).
fn needs_an_instant(data: &TableState, time: &str) -> bool {
    let timeline = data.timeline();
    let mut earlier = timeline.iter().rev().filter(|it| *it.id.time < *time);
    let follows_a_restore = (earlier
        .find(|it| it.id.action.is_write() || it.id.action == Action::Restore))
    .is_some_and(|it| it.id.action == Action::Restore);
    time.len() == TIME_DIGITS
        && !is_initial(time)
        && timeline.at(time).next().is_none()
        && !data.has_committed(time)
        && !follows_a_restore
}

/// Two other deltacommits may have no instant. A downgrade's writes only to `files`
/// (`UpgradeDowngrade.run`), and an indexer's only to its index (`deletePendingIndexingInstant`).
async fn indexes_a_write(metadata: &TableState, delta: &InstantFile) -> Result<bool> {
    let files = InstantFiles::of(metadata, delta, 0..usize::MAX).await?;
    let copies = files.iter().flat_map(InstantFiles::copies);
    let partitions = BTreeSet::from_iter(copies.map(|it| logical_partition(&it.key)));
    Ok(partitions.contains(FILES) && partitions.len() > 1)
}
