//! The plans that a writer on the replica would run against the source.
//!
//! Clean, rollback and clustering plans hold absolute paths. Compaction plans hold bare names, and
//! logs may be filed under them, so they stay. So does a failed write, for Hudi to roll back.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Result};

use crate::table::instant::is_clustering;
use crate::table::layout::METADATA_TABLE;
use crate::table::state::TableState;
use crate::table::timeline::{Action, InstantFile};

/// Keys are relative to the data table.
#[derive(Default)]
pub(super) struct Plans {
    /// The metadata table's completed deltacommits for these plans. They go first: Hudi 1.x
    /// trusts one that has no pending instant in the data table.
    pub records: Vec<Object>,
    /// In the order of their removal.
    pub pending: Vec<Object>,
}

impl Plans {
    /// Finds them, and takes the records out of the timeline, so that their files count for nothing.
    pub async fn take(data: &mut TableState, metadata: Option<&mut TableState>) -> Result<Self> {
        let own = doomed(data, metadata.is_none()).await?;
        let mut plans = Self::default();
        if let Some(metadata) = metadata {
            let mut files = doomed(metadata, false).await?;
            // The record of a clean or a rollback only hides files, and may be all that is known.
            let writes = own.iter().filter(|file| file.name.action.is_write());
            let times: BTreeSet<&str> = writes.map(|file| file.name.requested.as_str()).collect();
            let records = times.iter().flat_map(|time| metadata.timeline().at(time));
            let records = records.filter(|it| it.id.action == Action::DeltaCommit);
            files.extend(records.flat_map(|it| it.files.iter().cloned()));
            plans.add(METADATA_TABLE, metadata, files);
        }
        plans.add("", data, own);
        Ok(plans)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.records.iter().chain(&self.pending)
    }

    fn add(&mut self, root: &str, table: &mut TableState, mut files: Vec<InstantFile>) {
        table
            .listed
            .timeline
            .retain_files(|file| !(file.is_completed() && files.contains(file)));
        files.sort_by_key(|file| std::cmp::Reverse(file.name.state));
        for file in files {
            let list = if file.is_completed() {
                &mut self.records
            } else {
                &mut self.pending
            };
            list.push(nest(root, file.object));
        }
    }
}

pub(super) fn nest(root: &str, object: Object) -> Object {
    Object {
        key: format!("{root}{}", object.key),
        ..object
    }
}

async fn doomed(table: &TableState, with_indexing: bool) -> Result<Vec<InstantFile>> {
    let mut files = Vec::new();
    for instant in table.timeline().iter() {
        // Hudi deletes an empty completed clean or rollback, and then finds its plan pending.
        let is_pending = instant.completed().is_none_or(|file| file.object.size == 0);
        let goes = match instant.id.action {
            Action::Clean | Action::Rollback | Action::Restore => is_pending,
            Action::ReplaceCommit => {
                !instant.is_completed() && is_clustering(&table.reader, instant).await?
            }
            Action::Indexing => with_indexing && !instant.is_completed(),
            _ => false,
        };
        files.extend(instant.pending().filter(|_| goes).cloned());
    }
    Ok(files)
}
