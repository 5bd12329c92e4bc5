//! What an instant did, from the leaves of its metadata or its plan.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lakemirror_engine::history::{
    Batch, Changes, Effect, Files, Instant, Kind, PartitionChange, State,
};

use crate::table::instant::clean::BatchTag;
use crate::table::instant::undo::Undo;
use crate::table::layout::file_name;
use lakemirror_avro::{ITEM, Leaf};

#[derive(Default)]
pub(crate) struct Summary {
    changes: Changes,
    partitions: BTreeMap<String, (Effect, Files)>,
    stat: WriteStat,
    operation: Option<String>,
    took: Option<TimeDelta>,
    undo: Undo,
    extra: BTreeMap<String, String>,
}

#[derive(Default)]
struct WriteStat {
    is_log: bool,
    bytes: u64,
    file_size: u64,
}

impl Summary {
    pub fn visit(&mut self, path: &[&str], leaf: Leaf<'_>) {
        match (path, leaf) {
            (["partitionToWriteStats", _, ITEM, field], _) => self.write_stat(field, leaf),
            (["partitionToWriteStats", partition, ITEM], Leaf::End) => self.wrote(partition),
            (["partitionToWriteStats", ..], _) => {}
            (["partitionToReplaceFileIds", partition, ITEM], Leaf::Text(_)) => {
                self.changes.files_removed += 1;
                self.touch(partition, Effect::Replaced);
            }
            (["operationType"], Leaf::Text(operation)) if !matches!(operation, "" | "UNKNOWN") => {
                self.operation = Some(operation.to_lowercase());
            }
            (["timeTakenInMillis"], Leaf::Integer(millis @ 0..)) => {
                self.took = TimeDelta::try_milliseconds(millis);
            }
            (["indexPartitionInfos", ITEM, "metadataPartitionPath"], Leaf::Text(index)) => {
                self.changes.indexes.push(index.to_owned());
            }
            // A commit's schema is here too, and is not worth copying.
            (["extraMetadata", key], Leaf::Text(value)) if *key != "schema" => {
                self.extra.insert((*key).to_owned(), value.to_owned());
            }
            // A restore nests the metadata of each of its rollbacks.
            (["hoodieRestoreMetadata", _, ITEM, rollback @ ..], _) | (rollback, _) => {
                self.undo.visit(rollback, leaf);
                self.deletion(rollback, leaf);
                self.plan(rollback, leaf);
            }
        }
    }

    fn write_stat(&mut self, field: &str, leaf: Leaf<'_>) {
        let number = match leaf {
            Leaf::Integer(number) => number.try_into().unwrap_or(0),
            Leaf::Text(path) if field == "path" => {
                let name = file_name(path);
                self.stat.is_log = name.starts_with('.') && name.contains(".log.");
                return;
            }
            _ => return,
        };
        let records = &mut self.changes.records;
        let total = match field {
            "totalWriteBytes" => &mut self.stat.bytes,
            "fileSizeInBytes" => &mut self.stat.file_size,
            "numWrites" => &mut records.written,
            "numInserts" => records.inserted.get_or_insert(0),
            "numUpdateWrites" => records.updated.get_or_insert(0),
            "numDeletes" => records.deleted.get_or_insert(0),
            _ => return,
        };
        *total = total.saturating_add(number);
    }

    fn wrote(&mut self, partition: &str) {
        let stat = std::mem::take(&mut self.stat);
        // An append to a log writes less than the file then holds.
        let bytes = if stat.bytes > 0 {
            stat.bytes
        } else {
            stat.file_size
        };
        let file = Files { count: 1, bytes };
        self.changes.written += file;
        match stat.is_log {
            true => self.changes.deltas += file,
            false => self.changes.sizes.count(stat.file_size.max(bytes)),
        }
        self.touch_with(partition, Effect::Written, file);
    }

    /// Cleans and rollbacks name their deletes alike.
    fn deletion(&mut self, path: &[&str], leaf: Leaf<'_>) {
        match (path, leaf) {
            (["totalFilesDeleted"], Leaf::Integer(files)) => {
                let removed = &mut self.changes.files_removed;
                *removed = removed.saturating_add(files.try_into().unwrap_or(0));
            }
            (
                [
                    "partitionMetadata",
                    partition,
                    "successDeleteFiles" | "rollbackLogFiles",
                    _,
                ],
                _,
            ) => {
                self.touch(partition, Effect::Cleaned);
            }
            (["partitionMetadata", partition, "isPartitionDeleted"], Leaf::Flag(true)) => {
                self.touch(partition, Effect::Deleted);
            }
            _ => {}
        }
    }

    fn plan(&mut self, path: &[&str], leaf: Leaf<'_>) {
        let Leaf::Text(text) = leaf else { return };
        match path {
            [
                "filePathsToBeDeletedPerPartition",
                partition,
                ITEM,
                "filePath",
            ]
            | ["filesToBeDeletedPerPartition", partition, ITEM] => {
                self.touch(partition, Effect::Planned);
            }
            ["partitionsToBeDeleted", ITEM]
            | ["operations" | "RollbackRequests", ITEM, "partitionPath"]
            | ["clusteringPlan", .., "slices", ITEM, "partitionPath"] => {
                self.touch(text, Effect::Planned);
            }
            _ => {}
        }
    }

    fn touch(&mut self, partition: &str, effect: Effect) {
        self.touch_with(partition, effect, Files::default());
    }

    fn touch_with(&mut self, partition: &str, effect: Effect, written: Files) {
        match self.partitions.get_mut(partition) {
            Some(known) => {
                known.0 = known.0.max(effect);
                known.1 += written;
            }
            None => drop(
                self.partitions
                    .insert(partition.to_owned(), (effect, written)),
            ),
        }
    }

    pub fn fill(self, instant: &mut Instant) {
        let is_done = instant.state == State::Completed;
        // A pending write's statistics are estimates, so only its partitions are taken.
        let mut changes = if is_done {
            self.changes
        } else {
            Changes {
                indexes: self.changes.indexes,
                ..Changes::default()
            }
        };
        let partitions = self
            .partitions
            .into_iter()
            .map(|(name, (effect, written))| {
                let (effect, written) = match effect {
                    _ if !is_done => (Effect::Planned, Files::default()),
                    Effect::Cleaned if instant.kind == Kind::Undo => (Effect::RolledBack, written),
                    Effect::Replaced if written.count == 0 => (Effect::Dropped, written),
                    effect => (effect, written),
                };
                PartitionChange {
                    name,
                    effect,
                    written,
                }
            });
        changes.partitions = partitions.collect();
        changes.undoes = self.undo.instants.into_iter().collect();
        let tag =
            BatchTag::from_extra_metadata(&self.extra).filter(|_| instant.kind == Kind::Clean);
        changes.batch = tag.map(|tag| Batch {
            index: tag.batch_index,
            total: tag.total_batches,
            retains: tag.target_earliest_commit_to_retain,
        });
        instant.kind = match self.operation.as_deref() {
            Some("compact") => Kind::Compaction,
            Some("cluster") => Kind::Clustering,
            Some("log_compact") => Kind::Other,
            _ => instant.kind,
        };
        instant.operation = self.operation;
        instant.duration = self.took;
        instant.changes = Some(changes);
    }
}
