//! The files that come before one completed instant, a plan's worth at a time.

use std::collections::BTreeSet;

use lakemirror_engine::{Context, Cursor, Object, Stage, Transfer, Write};
use serde::{Deserialize, Serialize};

use super::cursor::{HAS_BLOBS, marked_indexes, set_marked_indexes};
use super::rebuild_reason::{RebuildReason, Stop};
use super::table_diff::TableDiff;
use super::{indexes, replaced};
use crate::step::{Step, Steps};
use crate::table::data_file::{DataFile, FileGroup, logical_partition, split_folder};
use crate::table::files::{InstantFiles, record_index};
use crate::table::layout::METADATA_TABLE;
use crate::table::partition;
use crate::table::timeline::{Action, Instant, InstantFile};

pub(super) const POSITION: &str = "commit";
/// A large commit saves its position after this many files.
const FILES_PER_STAGE: usize = 2000;

/// How many of one commit's files have been copied.
#[derive(Serialize, Deserialize)]
struct Position {
    instant: String,
    etag: String,
    copied: usize,
}

pub(super) struct FileStages {
    /// With keys relative to the data table.
    pub stages: Vec<Stage>,
    /// They only add files that no reader opens before the instant completes, and save no position.
    pub are_hidden: bool,
    /// What the instant deleted.
    pub deletes: Vec<String>,
    /// The file groups that it replaced in partitions which it did not write to.
    pub dropped: BTreeSet<FileGroup>,
    /// It may come with a schema, an index definition or a bucket configuration.
    pub may_have_auxiliary_files: bool,
    /// Set if more files remain for another plan.
    pub progress: Option<String>,
}

/// Moves `cursor`, which is the plan's own, past these stages. `marked` has the data table's
/// partitions whose marker this plan has found in the mirror.
pub(super) async fn plan(
    context: &Context<'_>,
    (data, table): (&TableDiff, &TableDiff),
    file: &InstantFile,
    cursor: &mut Cursor,
    marked: &mut BTreeSet<String>,
) -> Result<FileStages, Stop> {
    let instant = table.outer(&file.object.key);
    let position = context.cursor.get::<Position>(POSITION);
    let start = position
        .filter(|it| it.instant == instant && it.etag == file.object.etag)
        .map_or(0, |it| it.copied);
    // The metadata table's commits are small, and one position serves both timelines.
    let end = match table.is_metadata_table() {
        true => usize::MAX,
        false => start.saturating_add(context.settings.files_per_plan.get()),
    };
    let stuck = |reason| Stop::Stuck(table.role(), reason);
    let files = InstantFiles::of(table.source(), file, start..end).await?;
    let mut files = files.ok_or(stuck(RebuildReason::Unreadable))?;
    if files.has_log_of_another_version && has_new_properties(data) {
        // The table was upgraded and downgraded again, or the reverse, between two passes.
        return Err(stuck(RebuildReason::VersionChange));
    }
    if table.is_metadata_table() {
        let offered = indexes::kept(data).available;
        files.retain(|key| offered.contains(logical_partition(key)));
        files.folders.retain(|index| offered.contains(index));
    } else if files.has_blobs {
        cursor.set(HAS_BLOBS, true);
    }
    let is_gone = |key: &str| context.missing.contains(&table.outer(key));
    // No reader needs the logs that a rollback cancels, unless a metadata table lists them.
    let is_listed = !table.is_metadata_table() && !indexes::kept(data).is_empty();
    if file.name.action == Action::Rollback && !is_listed {
        files.files.retain(|failed| !is_gone(&failed.key));
    }
    for copy in files.copies().filter(|it| is_gone(&it.key)) {
        if !was_copied_early(table, file, copy).await? {
            return Err(stuck(RebuildReason::FileGone));
        }
    }
    files.retain(|key| !is_gone(key));
    let markers = match table.is_metadata_table() {
        true => lacking_index_markers(table, &files.folders, cursor).await?,
        false => lacking_markers(table, &files.folders, marked).await?,
    };
    let is_later = |it: &Instant| file.name.action.is_write() && it.id.time > file.name.requested;
    let unmarked = &files.folders - marked;
    if replaced::may_have_dropped(table.source(), (&unmarked, &markers), is_later).await? {
        return Err(stuck(RebuildReason::FileGone));
    }
    let dropped = files.dropped();

    let mut stages = Vec::new();
    stages.add(Step::PartitionMarkers, markers.iter().map(Write::copy));
    if !table.is_metadata_table() {
        stages.add(
            Step::NewIndexFiles,
            new_index_groups(data, &markers, file).await?,
        );
    }
    stages.add(
        Step::RollbackLogs,
        files.command_logs.into_iter().map(Write::Copy),
    );
    let is_large = !table.is_metadata_table() && files.named > FILES_PER_STAGE.min(end);
    let mut copied = start;
    for chunk in files.files.chunks(FILES_PER_STAGE) {
        stages.add(Step::DataFiles, chunk.iter().cloned().map(Write::Copy));
        copied += chunk.len();
        if let Some(stage) = stages.last_mut().filter(|_| is_large) {
            let (instant, etag) = (instant.clone(), file.object.etag.clone());
            cursor.set(
                POSITION,
                Position {
                    instant,
                    etag,
                    copied,
                },
            );
            stage.cursor = Some(cursor.clone());
        }
    }
    let (time, named) = (&file.name.requested, files.named);
    let is_plain = matches!(
        file.name.action,
        Action::Commit | Action::DeltaCommit | Action::Clean
    );
    Ok(FileStages {
        stages: table.nest(stages),
        are_hidden: is_plain && !is_large,
        deletes: files.deletes,
        dropped,
        may_have_auxiliary_files: !table.is_metadata_table()
            && (files.has_schema_history || !markers.is_empty() || !is_plain),
        progress: (named > end).then(|| format!("commit {time}: {start} of {named} files")),
    })
}

/// Below version 8 a scan copies a log before its `instant` completes, as its name does not tell. Only
/// another instant's rollback frees that name for other bytes.
async fn was_copied_early(
    table: &TableDiff,
    instant: &InstantFile,
    file: &Transfer,
) -> Result<bool, Stop> {
    let (mut additions, removals) = (table.diff.additions.iter(), &table.diff.removals);
    let is_its_target = |undone: &InstantFile| {
        let mut undoings = removals.undoings_of(&undone.name.requested);
        undoings.any(|it| it.time == instant.name.requested)
    };
    let may_be_the_same = DataFile::parse(&file.key)
        .is_some_and(|it| table.source().hides_writer(&it))
        && removals.undone.iter().all(is_its_target)
        && !additions.any(|it| it.name.action == Action::Rollback && it.id() != instant.id());
    let mirror = &table.observed.mirror.reader;
    Ok(may_be_the_same && (mirror.head(&file.key).await?).is_some_and(|it| it.size == file.size))
}

/// The source's markers of those partitions that the mirror has none for. `marked` gains the others.
async fn lacking_markers(
    table: &TableDiff,
    folders: &BTreeSet<String>,
    marked: &mut BTreeSet<String>,
) -> Result<Vec<Object>, Stop> {
    let (source, doubtful) = (table.source(), folders - marked);
    let mirror = &table.observed.mirror.reader;
    let unmarked = partition::unmarked(mirror, source.properties(), &doubtful).await?;
    marked.extend(&doubtful - &unmarked);
    Ok(partition::markers(&source.reader, &unmarked).await?)
}

/// Every commit writes to a metadata table's few partitions, so the cursor remembers their markers.
async fn lacking_index_markers(
    table: &TableDiff,
    folders: &BTreeSet<String>,
    cursor: &mut Cursor,
) -> Result<Vec<Object>, Stop> {
    let mut marked = marked_indexes(cursor);
    let markers = lacking_markers(table, folders, &mut marked).await?;
    marked.extend(markers.iter().map(|it| split_folder(&it.key).0.to_owned()));
    set_marked_indexes(cursor, marked);
    Ok(markers)
}

/// A new partition gets its file groups in a partitioned record index even if the commit puts no
/// key there, and then the metadata table's deltacommit does not lead to them.
async fn new_index_groups(
    data: &TableDiff,
    markers: &[Object],
    commit: &InstantFile,
) -> Result<Vec<Write>, Stop> {
    if !indexes::kept(data)
        .available
        .contains(record_index::RECORD_INDEX)
    {
        return Ok(Vec::new());
    }
    let folders = markers.iter().map(|it| split_folder(&it.key).0);
    let prefixes = folders.map(record_index::prefix_of_partition).collect();
    let (metadata, time) = (
        data.source().reader.at(METADATA_TABLE),
        &commit.name.requested,
    );
    let copy = |mut placeholder: Object| {
        placeholder.key.insert_str(0, METADATA_TABLE);
        Write::copy(&placeholder)
    };
    let placeholders = record_index::placeholders(&metadata, &prefixes, time).await?;
    Ok(placeholders.into_iter().map(copy).collect())
}

fn has_new_properties(data: &TableDiff) -> bool {
    !(data.observed.cursor).has_properties(&data.source().file.fetched.object)
}
