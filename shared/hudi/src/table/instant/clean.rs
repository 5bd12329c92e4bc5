//! What a completed clean deleted, a window of sorted partitions at a time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use lakemirror_avro::{ITEM, Leaf};

use crate::table::layout::file_name;
use crate::table::timeline::is_digits;

/// Marks one instant of a clean that the source itself split into batches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchTag {
    /// From 0.
    pub batch_index: u64,
    pub total_batches: u64,
    pub target_earliest_commit_to_retain: String,
}

impl BatchTag {
    /// `None` if a key is missing or malformed.
    pub fn from_extra_metadata(extra: &BTreeMap<String, String>) -> Option<Self> {
        let digits = |key: &str| extra.get(key).filter(|value| is_digits(value));
        let tag = Self {
            batch_index: digits("batchIndex")?.parse().ok()?,
            total_batches: digits("totalBatches")?.parse().ok()?,
            target_earliest_commit_to_retain: digits("targetEarliestCommitToRetain")?.clone(),
        };
        (tag.batch_index < tag.total_batches).then_some(tag)
    }

    /// Equal for the batches of one run.
    pub fn run(&self) -> (u64, &str) {
        (self.total_batches, &self.target_earliest_commit_to_retain)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CleanedPartition {
    /// Bare names, whatever path the metadata gives.
    pub files: BTreeSet<String>,
    /// The partition was dropped, and its folder removed.
    pub is_deleted: bool,
}

/// Keeps the first partitions after a given one, though the file lists them in any order.
#[derive(Clone, Debug, Default)]
pub struct CleanWindow {
    pub partitions: BTreeMap<String, CleanedPartition>,
    /// How many partitions lie before the window, and how many there are in all.
    pub before: usize,
    pub total: usize,
    pub earliest_commit_to_retain: String,
    pub extra_metadata: BTreeMap<String, String>,
    after: Option<String>,
    least_partitions: usize,
    most_names: usize,
    names: usize,
    /// The first partition that did not fit.
    ceiling: Option<String>,
    current: CleanedPartition,
}

impl CleanWindow {
    /// It holds `least_partitions` whatever their size, and more up to `most_names` names.
    pub fn new(after: Option<String>, least_partitions: usize, most_names: usize) -> Self {
        Self {
            after,
            least_partitions,
            most_names,
            ..Self::default()
        }
    }

    pub fn reaches_the_end(&self) -> bool {
        self.ceiling.is_none()
    }

    pub fn visit(&mut self, path: &[&str], leaf: Leaf<'_>) {
        match (path, leaf) {
            (["partitionMetadata", partition], Leaf::End) => self.close(partition),
            (["partitionMetadata", partition, field @ ..], _) if self.admits(partition) => {
                match (field, leaf) {
                    (["deletePathPatterns" | "successDeleteFiles", ITEM], Leaf::Text(path)) => {
                        self.current.files.insert(file_name(path).to_owned());
                    }
                    (["isPartitionDeleted"], Leaf::Flag(is_deleted)) => {
                        self.current.is_deleted = is_deleted
                    }
                    _ => {}
                }
            }
            (["earliestCommitToRetain"], Leaf::Text(time)) => {
                time.clone_into(&mut self.earliest_commit_to_retain)
            }
            (["extraMetadata", key], Leaf::Text(value)) => {
                self.extra_metadata
                    .insert((*key).to_owned(), value.to_owned());
            }
            _ => {}
        }
    }

    fn is_before(&self, partition: &str) -> bool {
        self.after
            .as_deref()
            .is_some_and(|after| partition <= after)
    }

    fn admits(&self, partition: &str) -> bool {
        !self.is_before(partition)
            && self
                .ceiling
                .as_deref()
                .is_none_or(|ceiling| partition < ceiling)
    }

    fn close(&mut self, partition: &str) {
        self.total += 1;
        self.before += usize::from(self.is_before(partition));
        if !self.admits(partition) {
            return;
        }
        let cleaned = std::mem::take(&mut self.current);
        self.names += cleaned.files.len() + 1;
        self.partitions.insert(partition.to_owned(), cleaned);
        while self.names > self.most_names
            && self.partitions.len() > self.least_partitions
            && let Some((last, cleaned)) = self.partitions.pop_last()
        {
            self.names -= cleaned.files.len() + 1;
            self.ceiling = Some(last);
        }
    }
}
