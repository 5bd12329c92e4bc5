//! What a scan does about files that the source lacks, though a commit names them or the replica
//! has them.

use lakemirror_engine::location::join_key;
use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{Context, Intent, Object, Problem, Result};

use super::table_diff::TableDiff;
use crate::step::Step;
use crate::table::data_file::{DataFile, PARTITION_MARKER, split_folder};
use crate::table::files::{FileIndex, FileStatus};
use crate::table::metadata_table::{Indexes, unbuilt_indexes, unmarked_indexes};
use crate::table::objects::DataObject;
use crate::table::partition;
use crate::table::state::TableState;

/// For one range.
#[derive(Default)]
pub(super) struct MissingFiles<'r> {
    /// The replica's files that go, each with the step that says why.
    pub removals: Vec<(Step, &'r Object)>,
    /// More that go, and that newer files hide from every reader of the source's snapshot.
    pub hidden: Vec<&'r Object>,
    /// Those of the removals that no clean, rollback or restore explains.
    pub set_aside: Vec<&'r Object>,
    pub warnings: Vec<Problem>,
}

struct Judge<'a, 'i> {
    intent: Intent,
    table: &'a TableDiff,
    /// The mirror, if readers use it.
    served: Option<TableState>,
    index: &'a mut FileIndex<'i>,
}

impl<'r> MissingFiles<'r> {
    /// Holds the table for a loss that no clean or rollback could have caused.
    pub async fn find(
        context: &Context<'_>,
        table: &TableDiff,
        range: &'r KeyRange,
        index: &mut FileIndex<'_>,
        indexes: Option<&Indexes>,
    ) -> Result<Self> {
        let mut missing = Self::default();
        let mut judge = Judge {
            intent: context.intent(),
            table,
            served: table.observed.mirror_table(),
            index,
        };
        let accepts_losses = context.depth.is_resync() && !table.is_metadata_table();
        for (key, named) in judge.index.lacking() {
            if !named.is_rollback_log
                && indexes.is_none_or(|indexes| indexes.covers(&key))
                && judge.index.status(&key).await? == FileStatus::Live
                && !judge.index.predates_its_index(&key, &named).await?
            {
                let warning = judge.named_and_lacking(&key, &named.by, accepts_losses)?;
                missing.warnings.push(warning);
            }
        }
        if let Some(indexes) = indexes {
            check_indexes(table.source(), range, indexes).await?;
        }
        let extra = range.pairs.iter().filter(|pair| pair.source.is_none());
        for copy in extra
            .filter_map(|pair| pair.mirror.as_ref())
            .collect::<Vec<_>>()
        {
            if let Some(step) = judge.removal(&copy.key).await? {
                if step == Step::RemoveSuperseded && judge.index.is_hidden(&copy.key).await? {
                    missing.hidden.push(copy);
                    continue;
                }
                missing.removals.push((step, copy));
                let is_explained = matches!(step, Step::RemoveSuperseded | Step::RemoveUndoneFiles);
                missing.set_aside.extend((!is_explained).then_some(copy));
            }
        }
        Ok(missing)
    }
}

/// Holds the metadata table for an index that has lost its marker, or the commit that built it. A
/// range may have only a part of an index, so it can only raise the doubt.
async fn check_indexes(source: &TableState, range: &KeyRange, indexes: &Indexes) -> Result<()> {
    let originals = range.pairs.iter().filter(|pair| pair.source.is_some());
    let keys = originals.map(|pair| pair.key.as_str());
    for index in unbuilt_indexes(source, keys.clone()).intersection(&indexes.available) {
        let all = source.reader.objects(&format!("{index}/")).await?;
        if unbuilt_indexes(source, all.iter().map(|it| it.key.as_str())).contains(index) {
            return Err(Problem::held(
                source.reader.url(index),
                "the properties offer this index, and the source has lost the commit that built it",
                "Put the commit back, or rebuild the metadata table",
            ));
        }
    }
    for index in unmarked_indexes(keys).intersection(&indexes.available) {
        if partition::markers(&source.reader, [index])
            .await?
            .is_empty()
        {
            return Err(Problem::held(
                source.reader.url(&join_key(index, PARTITION_MARKER)),
                "this index has records, and the source has lost its marker",
                "Put the file back, or rebuild the metadata table",
            ));
        }
    }
    Ok(())
}

impl Judge<'_, '_> {
    fn named_and_lacking(&self, key: &str, by: &str, accepts_losses: bool) -> Result<Problem> {
        let source = self.table.source();
        let mut instants = source.timeline().files();
        let commit = instants.find(|file| file.object.key == by);
        let commit = commit.map_or(by, |file| &file.name.requested);
        let cause = format!("commit {commit} names this file, which the source lacks");
        let object = source.reader.url(key);
        if self.index.twin(key).is_some() {
            let cause = format!(
                "{cause}; another attempt's file with the same id and time is mirrored instead"
            );
            let remedy = "Check the source, whose metadata table may be wrong too";
            Ok(Problem::invalid(object, cause, remedy))
        } else if accepts_losses {
            let remedy = "The replica lacks its rows too; repair the source";
            Ok(Problem::invalid(object, cause, remedy))
        } else {
            let remedy = "Put the file back, from the replica if it has it, or run `lakemirror resync` to mirror the table without it";
            Err(Problem::held(object, cause, remedy))
        }
    }

    /// The step that removes a file which only the replica has, or `None` if it stays.
    async fn removal(&mut self, key: &str) -> Result<Option<Step>> {
        let (source, is_served) = (self.table.source(), self.served.is_some());
        Ok(match DataObject::of(key) {
            DataObject::Omitted(_) | DataObject::Unaddressable => None,
            _ if self.table.is_metadata_table() => Some(Step::RemoveSuperseded),
            // Hudi did not write it. In a replica that goes on, a scrub sets it aside.
            DataObject::Unknown => match self.intent {
                Intent::Adopt => None,
                Intent::Follow if is_served => None,
                _ => Some(Step::RemoveUncommitted),
            },
            DataObject::PartitionMarker => {
                let originals = partition::objects(&source.reader, split_folder(key).0).await?;
                let has_files = originals
                    .iter()
                    .any(|it| DataFile::parse(&it.key).is_some());
                (!(is_served && has_files)).then_some(Step::RemoveLost)
            }
            // In a failback it may be all that is left of a commit.
            DataObject::File(_) if self.intent == Intent::Failback => Some(Step::RemoveLost),
            DataObject::File(_) if self.intent == Intent::Adopt && !is_served => {
                Some(Step::RemoveUncommitted)
            }
            DataObject::File(file) => Some(self.removal_of_file(key, &file).await?),
        })
    }

    async fn removal_of_file(&mut self, key: &str, file: &DataFile<'_>) -> Result<Step> {
        let diff = &self.table.diff;
        if diff.took_back(file.time) && self.index.named(key).is_none() {
            return Ok(Step::RemoveUndoneFiles);
        }
        let is_shown = self
            .served
            .as_ref()
            .is_some_and(|mirror| mirror.counts(file));
        let mut undone = diff.removals.undone.iter();
        let lost_its_commit =
            undone.any(|it| it.name.requested == file.time && it.name.action.is_write());
        Ok(match self.index.status(key).await? {
            FileStatus::Superseded | FileStatus::Replaced | FileStatus::Resurrected => {
                Step::RemoveSuperseded
            }
            FileStatus::Uncommitted => Step::RemoveUncommitted,
            FileStatus::Live if !is_shown || lost_its_commit || self.index.twin(key).is_some() => {
                Step::RemoveUncommitted
            }
            FileStatus::Live if self.intent != Intent::Follow => Step::RemoveLost,
            FileStatus::Live => {
                return Err(Problem::held(
                    self.table.source().reader.url(key),
                    "this data file vanished from the source, and no clean or rollback explains that",
                    "The replica keeps it: run `lakemirror repair` to put it back, or `lakemirror resync` to accept the loss",
                ));
            }
        })
    }
}
