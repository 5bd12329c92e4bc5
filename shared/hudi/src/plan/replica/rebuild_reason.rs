//! Why no order of single instants can bring a replica up to its source.

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Problem, Result};
use serde::{Deserialize, Serialize};

use super::table_diff::TableDiff;
use crate::diff::Undoing;
use crate::diff::continuity::Continuity;
use crate::diff::lineage::may_be_another_empty_table;
use crate::table::data_file::{DataFile, is_partition_marker};
use crate::table::files::{InstantFiles, data_objects};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, Instant, InstantFile};

const ONE_PAGE: usize = 1000;

/// `status` shows its text while the rebuild runs, and the checkpoint keeps the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub(super) enum RebuildReason {
    #[strum(to_string = "the mirror is no table yet")]
    FirstCopy,
    #[strum(to_string = "files that were there before are adopted")]
    Adoption,
    #[strum(to_string = "the table was upgraded or downgraded")]
    VersionChange,
    #[strum(to_string = "a table without commits may have been re-created")]
    MayBeAnotherTable,
    #[strum(to_string = "the table was restored")]
    Restore,
    #[strum(to_string = "a commit went without a rollback")]
    CommitRemoved,
    #[strum(to_string = "a completed instant was rewritten")]
    CommitRewritten,
    #[strum(to_string = "a compaction was unscheduled")]
    CompactionUnscheduled,
    #[strum(to_string = "the source archived instants that the replica never showed")]
    Gap,
    #[strum(to_string = "an instant or a history file cannot be read")]
    Unreadable,
    #[strum(to_string = "the source no longer has a file of the next commit")]
    FileGone,
    #[strum(to_string = "an index was built again")]
    IndexRebuilt,
    #[strum(to_string = "the table's first commit overtook an older write")]
    FirstCommitOvertook,
}

impl RebuildReason {
    /// A healthy source gives this reason too, if it archives or rolls back between two requests.
    pub fn may_be_a_race(self) -> bool {
        matches!(
            self,
            Self::CommitRemoved | Self::CompactionUnscheduled | Self::Gap | Self::Unreadable
        )
    }

    /// The reason that the two timelines give, if any.
    pub async fn of(table: &TableDiff) -> Result<Option<Self>> {
        let (observed, diff) = (&table.observed, &table.diff);
        let Some(own) = &observed.mirror.properties else {
            return Ok(Some(Self::FirstCopy));
        };
        let (removals, completions) = (&diff.removals, diff.completions());
        let is_rolled_back = |file: &InstantFile| {
            let mut undoings = removals.undoings_of(&file.name.requested);
            undoings.any(|it| it.action == Action::Rollback)
                && !table.source_timeline().has_completed(&file.id())
        };
        // Upgrades within layout V1 change only the properties.
        let version = observed.source.properties().version;
        let changes_version = own.version != version && own.version.max(version) >= 8;
        // A write that the replica began to copy, and never showed, may have left files.
        let may_hold_foreign_files =
            !table.is_metadata_table() && !completions.is_empty() && !removals.undone.is_empty();
        Ok(Some(
            if changes_version || observed.switches_layout() || !removals.moved.is_empty() {
                Self::VersionChange
            } else if (may_hold_foreign_files && may_be_another_empty_table(observed))
                || has_files_before_its_first_commit(table).await?
            {
                Self::MayBeAnotherTable
            } else if completions
                .iter()
                .any(|it| it.name.action == Action::Restore)
            {
                Self::Restore
            } else if !table.undone_writes().all(is_rolled_back) {
                Self::CommitRemoved
            } else if diff.overwritten.iter().any(InstantFile::is_completed) {
                Self::CommitRewritten
            } else if may_have_renamed_logs(table).await? {
                Self::CompactionUnscheduled
            } else if !removals.presumed.is_empty() {
                Self::Unreadable
            } else if Continuity::of(observed, diff).await? == Continuity::Gap {
                Self::Gap
            } else if first_commit_overtook_another(table, &completions) {
                Self::FirstCommitOvertook
            } else {
                return Ok(None);
            },
        ))
    }
}

/// Readers would take each file of the older write for committed as it arrived, for being older than
/// the first commit (`HoodieFileGroup.isFileSliceCommitted`).
fn first_commit_overtook_another(table: &TableDiff, completions: &[&InstantFile]) -> bool {
    let mut writes = completions.iter().filter(|it| it.name.action.is_write());
    !table.is_metadata_table()
        && table.observed.mirror.timeline().last_commit().is_none()
        && (writes.next()).is_some_and(|first| writes.any(|it| it.id() < first.id()))
}

/// A rebuild that broke off may have left an earlier table's files. Readers would take them for
/// committed as soon as the first commit shows. New properties are a reason to look, too.
async fn has_files_before_its_first_commit(table: &TableDiff) -> Result<bool> {
    let (source, mirror) = (table.source_timeline(), &table.observed.mirror);
    if table.is_metadata_table()
        || mirror.timeline().last_commit().is_some()
        || (source.last_commit().is_none() && !may_be_another_empty_table(&table.observed))
    {
        return Ok(false);
    }
    let mut objects = data_objects(None, &mirror.reader, None);
    let range = objects.range(ONE_PAGE).await?;
    let mut files = range.pairs.iter().filter_map(|it| DataFile::parse(&it.key));
    if files.any(|file| source.at(file.time).next().is_none()) {
        return Ok(true);
    }
    let markers = range.pairs.iter().filter(|it| is_partition_marker(&it.key));
    let originals = Vec::from_iter(markers.map(|it| table.source().reader.head(&it.key)));
    Ok(read_all(originals).await?.contains(&None))
}

/// Below version 8, `CompactionAdminClient` renames the logs that were written since a plan back
/// to the earlier base file, and deletes or rewrites the plan. No instant records that.
async fn may_have_renamed_logs(table: &TableDiff) -> Result<bool> {
    if table.source().properties().version >= 8 {
        return Ok(false);
    }
    // Archival deletes the plan of a completed compaction before its commit.
    let has_completed = |file: &&InstantFile| table.source_timeline().has_completed(&file.id());
    let deleted = table
        .diff
        .removals
        .undone
        .iter()
        .filter(|it| !has_completed(it));
    let withdrawn = deleted.chain(&table.diff.overwritten);
    let plans: Vec<&InstantFile> = withdrawn
        .filter(|file| file.name.action == Action::Compaction && file.needs_content())
        .collect();
    for plan in plans {
        if was_written_since(table, &plan.name.requested).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A rollback of the compaction itself deletes its plan too, and follows those of later writes.
async fn was_written_since(table: &TableDiff, plan: &str) -> Result<bool> {
    let (source, mirror) = (table.source(), table.observed.mirror.timeline());
    // The source may have archived a rollback that the mirror shows.
    let is_archived = |it: &Instant| source.timeline().get(&it.id).is_none();
    let rollbacks = mirror
        .completed()
        .filter(|it| it.id.action == Action::Rollback);
    let known = (source.timeline().iter()).chain(rollbacks.filter(|it| is_archived(it)));
    let mut later = Vec::from_iter(known.filter(|it| it.id.time.as_str() > plan));
    later.sort_by_key(|it| &it.id);
    let (mut has_logs, mut is_rolled_back) = (false, false);
    for instant in later {
        match instant.id.action {
            // A write that the replica has not begun to copy tells by its own files if they moved.
            Action::DeltaCommit if !is_rolled_back => return Ok(true),
            Action::DeltaCommit
                if mirror.get(&instant.id).is_some()
                    && has_log_of(source, instant, plan).await? =>
            {
                return Ok(true);
            }
            Action::Rollback if !is_rolled_back => {
                let undoing = match is_archived(instant) {
                    true => {
                        Undoing::read_in(&table.observed.mirror.reader, mirror, instant).await?
                    }
                    false => Undoing::read(source, instant).await?,
                };
                is_rolled_back = undoing.takes_back(plan);
                has_logs = !is_rolled_back;
            }
            _ => {}
        }
    }
    Ok(has_logs)
}

async fn has_log_of(source: &TableState, write: &Instant, plan: &str) -> Result<bool> {
    let Some(file) = write.completed() else {
        return Ok(false);
    };
    let files = InstantFiles::of(source, file, 0..usize::MAX).await?;
    let is_its = |key: &str| DataFile::parse(key).is_some_and(|it| it.time == plan);
    Ok(files.is_none_or(|it| it.copies().any(|copy| is_its(&copy.key))))
}

/// Why an advance ends before its observation does.
pub(super) enum Stop {
    /// The plan is as large as a plan may be, or must land before the next is made.
    Full,
    Stuck(TableRole, RebuildReason),
    Failed(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}
