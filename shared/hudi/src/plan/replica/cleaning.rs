//! Applying a clean in batches of sorted partitions, so that a restart gets the same batches.

use std::collections::BTreeSet;

use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Context, Cursor, Reader, Result, Stage, Write};
use serde::{Deserialize, Serialize};

use super::cursor::{applied_cleans, set_applied_cleans};
use super::replaced::gone_from;
use super::table_diff::TableDiff;
use crate::step::{Step, Steps};
use crate::table::data_file::{DataFile, key_in_partition, partition_folder};
use crate::table::instant::clean::{BatchTag, CleanWindow, CleanedPartition};
use crate::table::instant::walk_file;
use crate::table::support::check_path;
use crate::table::timeline::{Instant, InstantFile};

const POSITION: &str = "clean";
const POSITION_VERSION: u32 = 1;
const SOURCE_RUN: &str = "cleanRun";
/// Reading a huge clean again costs more than a few more names in memory.
const NAMES_PER_FILE_OF_A_PLAN: usize = 8;

/// How far one clean has been applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    version: u32,
    instant: String,
    earliest_commit_to_retain: String,
    batch_size: usize,
    total_batches: usize,
    finished_batches: usize,
    last_partition: String,
}

impl Position {
    /// Every value must agree with the clean itself.
    fn is_borne_out(&self, window: &CleanWindow) -> bool {
        self.earliest_commit_to_retain == window.earliest_commit_to_retain
            && self.total_batches == window.total.div_ceil(self.batch_size)
            && self.finished_batches.checked_mul(self.batch_size) == Some(window.before)
    }
}

/// The next batches of one clean, with keys relative to its table.
pub(super) struct Batches {
    pub stages: Vec<Stage>,
    pub finishes: bool,
    pub progress: String,
    pub tag: Option<BatchTag>,
}

/// Cleans that the replica shows and may not have applied. A clean's plan is copied after its
/// deletes, so the mirror itself tells. Only one whose plan an archival has taken needs the
/// checkpoint, and is applied again if that is lost.
pub(super) fn unfinished<'p>(table: &'p TableDiff, cursor: &Cursor) -> Vec<&'p InstantFile> {
    let applied = applied_cleans(cursor, table.role());
    let cleans = table.observed.mirror.timeline().cleans_without_a_plan();
    Vec::from_iter(cleans.filter(|it| !applied.contains(&it.name.requested)))
}

/// Records that the replica has applied a clean of which the source has no plan to copy.
pub(super) fn note_applied(cursor: &mut Cursor, table: &TableDiff, clean: &InstantFile) {
    let mut times = applied_cleans(cursor, table.role());
    times.insert(clean.name.requested.clone());
    set_applied_cleans(cursor, table.role(), times);
}

/// `None` if the clean cannot be read. `holder` is the side to read it from.
pub(super) async fn next_batches(
    context: &Context<'_>,
    table: &TableDiff,
    holder: &Reader,
    clean: &InstantFile,
) -> Result<Option<Batches>> {
    let (instant, batch_size) = (
        table.outer(&clean.object.key),
        context.settings.clean_batch_partitions.get(),
    );
    let position = context.cursor.get::<Position>(POSITION);
    let mut position = position.filter(|it| {
        it.version == POSITION_VERSION && it.instant == instant && it.batch_size == batch_size
    });
    let window = loop {
        let most_names = context
            .settings
            .files_per_plan
            .get()
            .saturating_mul(NAMES_PER_FILE_OF_A_PLAN);
        let mut window = CleanWindow::new(
            position.as_ref().map(|it| it.last_partition.clone()),
            batch_size,
            most_names,
        );
        if walk_file(holder, &clean.object.key, |path, leaf| {
            window.visit(path, leaf)
        })
        .await?
        .is_err()
        {
            return Ok(None);
        }
        if position
            .take()
            .is_none_or(|position| position.is_borne_out(&window))
        {
            break window;
        }
    };
    let (finishes, total_batches) = (window.reaches_the_end(), window.total.div_ceil(batch_size));
    let first = window.before / batch_size + 1;
    let mut batches = Batches {
        stages: Vec::new(),
        finishes,
        progress: format!(
            "clean {}: from batch {first} of {total_batches}",
            clean.name.requested
        ),
        tag: BatchTag::from_extra_metadata(&window.extra_metadata),
    };
    let emptied = match finishes {
        true => emptied_partitions(table, clean, &window).await?,
        false => Vec::new(),
    };
    let mut partitions = window.partitions.into_iter();
    for number in first.. {
        let batch: Vec<(String, CleanedPartition)> = partitions.by_ref().take(batch_size).collect();
        let Some((last_partition, _)) = batch
            .last()
            .filter(|_| finishes || batch.len() == batch_size)
        else {
            break;
        };
        let position = Position {
            version: POSITION_VERSION,
            instant: instant.clone(),
            earliest_commit_to_retain: window.earliest_commit_to_retain.clone(),
            batch_size,
            total_batches,
            finished_batches: number,
            last_partition: last_partition.clone(),
        };
        let mut cursor = context.cursor.clone();
        cursor.set(POSITION, (number < total_batches).then_some(position));
        batches.stages.push(Stage {
            purpose: format!("{} {number} of {total_batches}", Step::CleanBatch.name()),
            writes: batch_writes(table, clean, batch).await?,
            cursor: (total_batches > 1).then_some(cursor),
        });
    }
    if !emptied.is_empty() {
        let writes = batch_writes(table, clean, emptied).await?;
        match batches.stages.last_mut() {
            Some(last) => last.writes.extend(writes),
            None => batches.stages.add(Step::CleanBatch, writes),
        }
    }
    Ok(Some(batches))
}

/// Hudi 1.x leaves a partition without files out of a clean's metadata. Only the plan says that
/// its folder goes.
async fn emptied_partitions(
    table: &TableDiff,
    clean: &InstantFile,
    window: &CleanWindow,
) -> Result<Vec<(String, CleanedPartition)>> {
    let original = table.source_timeline().get(&clean.id());
    let Some(plan) = original
        .and_then(Instant::plan)
        .filter(|_| !table.is_metadata_table())
    else {
        return Ok(Vec::new());
    };
    let mut emptied = Vec::new();
    let visit = |path: &[&str], leaf: Leaf<'_>| {
        if let (["partitionsToBeDeleted", ITEM], Leaf::Text(partition)) = (path, leaf)
            && !window.partitions.contains_key(partition)
        {
            let (files, is_deleted) = (BTreeSet::new(), true);
            emptied.push((partition.to_owned(), CleanedPartition { files, is_deleted }));
        }
    };
    // A scrub finds what a damaged plan fails to name.
    let _ = walk_file(&table.source().reader, &plan.object.key, visit).await?;
    Ok(emptied)
}

async fn batch_writes(
    table: &TableDiff,
    clean: &InstantFile,
    batch: Vec<(String, CleanedPartition)>,
) -> Result<Vec<Write>> {
    let mut keys = BTreeSet::new();
    let mut dropped = Vec::new();
    for (partition, cleaned) in batch {
        keys.extend(
            cleaned
                .files
                .iter()
                .map(|name| key_in_partition(&partition, name)),
        );
        let folder = partition_folder(&partition);
        dropped.extend((cleaned.is_deleted && !folder.is_empty()).then_some(folder));
    }
    for key in keys.iter().chain(&dropped) {
        check_path(&table.source().reader, &clean.object.key, key)?;
    }
    // `CleanActionExecutor` removes a dropped partition's folder whole.
    let is_older = |file: &DataFile<'_>| file.time < clean.name.requested.as_str();
    let listings: Vec<_> = dropped
        .iter()
        .map(|it| gone_from(table, it, &is_older))
        .collect();
    let mut writes: Vec<Write> = read_all(listings).await?.into_iter().flatten().collect();
    writes.retain(|write| !keys.contains(write.key()));
    writes.extend(keys.into_iter().map(Write::delete));
    Ok(writes)
}

/// Moves a plan's own cursor past these batches.
pub(super) fn note(cursor: &mut Cursor, batches: &Batches, table: &TableDiff) {
    let last = batches
        .stages
        .last()
        .and_then(|stage| stage.cursor.as_ref());
    cursor.set(
        POSITION,
        last.and_then(|cursor| cursor.get::<Position>(POSITION)),
    );
    if !table.is_metadata_table() {
        cursor.set(
            SOURCE_RUN,
            batches
                .tag
                .as_ref()
                .filter(|tag| tag.batch_index + 1 < tag.total_batches),
        );
    }
}

/// How far the source is with a clean that it split into instants of its own.
pub(super) fn source_run_progress(cursor: &Cursor) -> Option<String> {
    let tag: BatchTag = cursor.get(SOURCE_RUN)?;
    Some(format!(
        "the source's clean up to {} has finished batch {} of {}",
        tag.target_earliest_commit_to_retain,
        tag.batch_index.saturating_add(1),
        tag.total_batches
    ))
}

/// A whole clean at once. `None` if it cannot be read, or is too large for one plan.
pub(super) async fn all_writes(
    context: &Context<'_>,
    table: &TableDiff,
    clean: &InstantFile,
) -> Result<Option<Vec<Write>>> {
    let from_the_start = Context {
        cursor: &Cursor::default(),
        ..*context
    };
    let batches = next_batches(&from_the_start, table, &table.source().reader, clean).await?;
    let whole = batches.filter(|batches| batches.finishes);
    Ok(whole.map(|batches| {
        batches
            .stages
            .into_iter()
            .flat_map(|stage| stage.writes)
            .collect()
    }))
}
