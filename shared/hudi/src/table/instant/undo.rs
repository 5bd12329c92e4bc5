//! Which instants a rollback or a restore takes back, and which files.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_avro::{ITEM, Leaf};

use crate::table::data_file::{DataFile, key_in_partition};

/// Gathered from a plan or from completed metadata, of a rollback or a restore.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Undo {
    /// Requested times.
    pub instants: BTreeSet<String>,
    /// The commit that a restore returns to.
    pub savepoint: Option<String>,
}

impl Undo {
    pub fn visit(&mut self, path: &[&str], leaf: Leaf<'_>) {
        let Leaf::Text(time) = leaf else { return };
        match path {
            ["instantToRollback", "commitTime"]
            | ["commitsRollback" | "instantsToRollback", ITEM]
            | [
                "instantsRollback" | "instantsToRollback" | "restoreInstantInfo",
                ITEM,
                "commitTime",
            ] => {
                self.instants.insert(time.to_owned());
            }
            ["savepointToRestoreTimestamp"] => self.savepoint = Some(time.to_owned()),
            _ => {}
        }
    }
}

/// What a rollback did to files. Keys are relative to the table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RolledBack {
    pub undo: Undo,
    pub deleted: BTreeSet<String>,
    /// Table version 6 keeps a failed write's logs, and cancels them by blocks in new logs.
    pub command_logs: BTreeMap<String, u64>,
    pub failed_logs: BTreeMap<String, u64>,
    /// Of the plan's request that is being read.
    partition: String,
}

impl RolledBack {
    /// Takes the leaves of a plan and of completed metadata alike.
    pub fn visit(&mut self, path: &[&str], leaf: Leaf<'_>) {
        self.undo.visit(path, leaf);
        match (path, leaf) {
            (["RollbackRequests", ITEM, "partitionPath"], Leaf::Text(text)) => {
                text.clone_into(&mut self.partition)
            }
            (["RollbackRequests", ITEM, "filesToBeDeleted", ITEM], Leaf::Text(path)) => {
                self.deleted.insert(key_in_partition(&self.partition, path));
            }
            (["partitionMetadata", partition, "successDeleteFiles", ITEM], Leaf::Text(path)) => {
                self.deleted.insert(key_in_partition(partition, path));
            }
            (["partitionMetadata", partition, field, path], Leaf::Integer(size)) => {
                let logs = match *field {
                    "rollbackLogFiles" => &mut self.command_logs,
                    "logFilesFromFailedCommit" => &mut self.failed_logs,
                    _ => return,
                };
                // A rollback by listing in Hudi 1.2 gives the table's own path for a failed log.
                let key = key_in_partition(partition, path);
                if DataFile::parse(&key).is_some() {
                    logs.insert(key, size.try_into().unwrap_or(0));
                }
            }
            _ => {}
        }
    }
}
