//! The files that must not be in a promoted table.
//!
//! Hudi finds a failed write's files by its write markers, which no replica has. Left behind, they would
//! count as committed once the active timeline has passed them. So the whole table is listed.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{Object, Problem, Result};

use crate::codec::clean_plan;
use crate::table::data_file::key_in_partition;
use crate::table::files::{FILES_PER_RANGE, FileIndex, Holder, data_objects, is_failed_log};
use crate::table::instant::walk_file;
use crate::table::metadata_table::Indexes;
use crate::table::objects::DataObject;
use crate::table::state::TableState;
use crate::table::timeline::{Action, Instant, InstantFile};

/// Keys are relative to the data table or the metadata table, whichever was searched.
#[derive(Default)]
pub(super) struct Leftovers {
    pub uncommitted: Vec<Object>,
    /// Named by a completed clean whose deletes were not finished.
    pub cleaned: Vec<Object>,
    /// Pending files to put once that is done.
    pub finished: Vec<(String, Bytes)>,
    /// False if there are more than one plan should hold.
    pub is_all: bool,
}

impl Leftovers {
    /// `indexes` are the partitions that a metadata table should have.
    pub async fn find(table: &TableState, indexes: Option<&Indexes>) -> Result<Self> {
        let unfinished: Vec<&InstantFile> = table
            .timeline()
            .iter()
            .filter(|it| {
                matches!(it.id.action, Action::Clean | Action::Rollback)
                    && it.pending().next().is_none()
            })
            .filter_map(Instant::completed)
            .filter(|file| file.object.size > 0)
            .collect();
        let mut found = Self::default();
        for file in &unfinished {
            found.finished.extend(pending_files(table, file).await?);
        }
        let mut objects = data_objects(None, &table.reader, None);
        while !found.is_all && found.uncommitted.len() + found.cleaned.len() < FILES_PER_RANGE {
            let range = objects.range(FILES_PER_RANGE).await?;
            found.is_all = range.end.is_none();
            let cleaned = cleaned(table, &unfinished, &range).await?;
            let mut logs = Vec::new();
            for object in range.pairs.iter().filter_map(|pair| pair.mirror.as_ref()) {
                let key = &object.key;
                match DataObject::of(key) {
                    DataObject::Omitted(_) | DataObject::Unaddressable => {}
                    _ if cleaned.contains(key) || indexes.is_some_and(|it| !it.covers(key)) => {
                        found.cleaned.push(object.clone())
                    }
                    DataObject::File(file) if table.hides_writer(&file) => logs.push(object),
                    DataObject::File(file) if !table.counts(&file) => {
                        found.uncommitted.push(object.clone())
                    }
                    _ => {}
                }
            }
            found
                .uncommitted
                .extend(uncommitted_logs(table, &range, logs).await?);
        }
        Ok(found)
    }
}

/// The files of `range` that these cleans name.
async fn cleaned(
    table: &TableState,
    cleans: &[&InstantFile],
    range: &KeyRange,
) -> Result<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    for clean in cleans.iter().filter(|it| it.name.action == Action::Clean) {
        // What a damaged clean fails to name is superseded, and harms no reader.
        let _ = walk_file(&table.reader, &clean.object.key, |path, leaf| {
            if let (
                [
                    "partitionMetadata",
                    partition,
                    "deletePathPatterns" | "successDeleteFiles",
                    ITEM,
                ],
                Leaf::Text(path),
            ) = (path, leaf)
            {
                let key = key_in_partition(partition, path);
                keys.extend(range.get(&key).map(|_| key));
            }
        })
        .await?;
    }
    Ok(keys)
}

/// Of version 6 logs, those that no instant names and whose blocks are all of unfinished writes.
async fn uncommitted_logs(
    table: &TableState,
    range: &KeyRange,
    logs: Vec<&Object>,
) -> Result<Vec<Object>> {
    let mut uncommitted = Vec::new();
    if logs.is_empty() {
        return Ok(uncommitted);
    }
    let mut index = FileIndex::read(table, range, Holder::Mirror).await?;
    index.read_whole_archive().await?;
    for log in logs {
        if !index.accounts_for_log(&log.key) && is_failed_log(table, &log.key).await? {
            uncommitted.push(log.clone());
        }
    }
    Ok(uncommitted)
}

/// The pending files that a completed clean or rollback lacks, in the order to put them. Hudi
/// cannot archive an instant without an inflight file, and opens the newest clean's plan before
/// each archival (`ClusteringUtils.getEarliestInstantToRetainForClustering`). The source's plan
/// would name the source's files, so this one names none.
async fn pending_files(table: &TableState, file: &InstantFile) -> Result<Vec<(String, Bytes)>> {
    let (time, action) = (&file.name.requested, &file.name.action);
    let stem = format!(
        "{}{time}.{}",
        table.layout().instants_folder(),
        action.name()
    );
    let mut files = vec![(format!("{stem}.inflight"), Bytes::new())];
    if *action == Action::Clean {
        let mut retained = String::new();
        let _ = walk_file(&table.reader, &file.object.key, |path, leaf| {
            if let (["earliestCommitToRetain"], Leaf::Text(time)) = (path, leaf) {
                time.clone_into(&mut retained);
            }
        })
        .await?;
        let plan = clean_plan::without_files(&retained).map_err(|cause| {
            Problem::invalid(
                table.reader.url(&file.object.key),
                cause,
                "Report this fault",
            )
        })?;
        files.insert(0, (format!("{stem}.requested"), plan));
    }
    Ok(files)
}
