//! Every kind of stage that Hudi's plans have. Its name is the stage's `purpose`, which
//! `--dry-run` prints and redo plans store.

use lakemirror_engine::plan::{Cause, Stages, StepKind};
use lakemirror_engine::{Stage, Write};

use crate::table::state::TableRole;

const OF_METADATA_TABLE: &str = "metadata table: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub(crate) enum Step {
    #[strum(serialize = "set aside")]
    SetAside,
    #[strum(serialize = "note removals")]
    NoteRemovals,
    #[strum(serialize = "note the order of completion")]
    NoteOrder,

    #[strum(serialize = "requested files")]
    RequestedFiles,
    #[strum(serialize = "inflight files")]
    InflightFiles,
    #[strum(serialize = "pending files")]
    PendingFiles,
    #[strum(serialize = "partition markers")]
    PartitionMarkers,
    #[strum(serialize = "data files")]
    DataFiles,
    /// The source's cleaner may take them during a scan, which must not start over for that.
    #[strum(serialize = "older versions of data files")]
    SupersededFiles,
    #[strum(serialize = "rollback logs")]
    RollbackLogs,
    #[strum(serialize = "files of a new index")]
    NewIndexFiles,
    #[strum(serialize = "schemas and index definitions")]
    AuxiliaryFiles,
    #[strum(serialize = "history files")]
    HistoryFiles,
    #[strum(serialize = "history manifest")]
    HistoryManifest,
    #[strum(serialize = "timeline folder")]
    TimelineFolder,
    #[strum(serialize = "stage version 6 logs")]
    PrefetchLogs,
    #[strum(serialize = "stage the new timeline")]
    PrefetchTimeline,
    #[strum(serialize = "mark as finished")]
    MarkFinished,

    #[strum(serialize = "completed instant")]
    CompletedInstant,
    #[strum(serialize = "completed instants")]
    CompletedInstants,
    #[strum(serialize = "history version")]
    HistoryVersion,
    #[strum(serialize = "properties")]
    Properties,
    #[strum(serialize = "take the metadata table out of the properties")]
    PropertiesWithoutIndexes,
    #[strum(serialize = "version 6 logs")]
    InstallLogs,
    #[strum(serialize = "missing or damaged files")]
    MendFiles,

    #[strum(serialize = "remove archived pending files")]
    RemoveArchivedPending,
    #[strum(serialize = "remove archived instant")]
    RemoveArchivedInstant,
    #[strum(serialize = "remove archived instants")]
    RemoveArchivedInstants,
    #[strum(serialize = "prune manifests")]
    PruneManifests,
    #[strum(serialize = "prune history files")]
    PruneHistoryFiles,
    #[strum(serialize = "clean batch")]
    CleanBatch,
    #[strum(serialize = "finish a clean")]
    FinishClean,
    #[strum(serialize = "remove undone instant")]
    RemoveUndoneInstant,
    #[strum(serialize = "remove undone inflight files")]
    RemoveUndoneInflight,
    #[strum(serialize = "remove undone requested files")]
    RemoveUndoneRequested,
    #[strum(serialize = "remove the plans of undone instants")]
    RemoveUndonePlans,
    #[strum(serialize = "remove rolled-back files")]
    RemoveUndoneFiles,
    #[strum(serialize = "remove the former layout")]
    RemoveFormerLayout,
    #[strum(serialize = "remove files that the source dropped")]
    RemoveSuperseded,
    #[strum(serialize = "remove a dropped index")]
    RemoveDroppedIndex,
    #[strum(serialize = "remove uncommitted files")]
    RemoveUncommitted,
    #[strum(serialize = "remove files that the source lost")]
    RemoveLost,
    #[strum(serialize = "withdraw the properties")]
    WithdrawProperties,
    #[strum(serialize = "detach the metadata table")]
    DetachMetadataTable,
    #[strum(serialize = "discard the metadata table")]
    DiscardMetadataTable,
    #[strum(serialize = "drop the metadata table")]
    DropMetadataTable,
    #[strum(serialize = "remove the record of a pending plan")]
    RemovePlanRecord,
    #[strum(serialize = "remove a pending plan")]
    RemovePlan,
}

impl Step {
    pub fn of(stage: &Stage) -> Option<Self> {
        let purpose = stage.name().trim_start_matches(OF_METADATA_TABLE);
        match purpose.starts_with(Self::CleanBatch.name()) {
            true => Some(Self::CleanBatch),
            false => purpose.parse().ok(),
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn kind(self) -> StepKind {
        use Step::*;
        StepKind::Discard(match self {
            SetAside | NoteRemovals | NoteOrder => return StepKind::Keep,
            SupersededFiles => return StepKind::PrepareIfThere,
            RequestedFiles | InflightFiles | PendingFiles | PartitionMarkers | DataFiles
            | RollbackLogs | NewIndexFiles | AuxiliaryFiles | HistoryFiles | HistoryManifest
            | TimelineFolder | PrefetchLogs | PrefetchTimeline | MarkFinished => {
                return StepKind::Prepare;
            }
            CompletedInstant
            | CompletedInstants
            | HistoryVersion
            | Properties
            | PropertiesWithoutIndexes
            | InstallLogs
            | MendFiles => return StepKind::Publish,
            RemoveArchivedPending
            | RemoveArchivedInstant
            | RemoveArchivedInstants
            | PruneManifests
            | PruneHistoryFiles => Cause::Archived,
            CleanBatch | FinishClean => Cause::Cleaned,
            RemoveUndoneInstant
            | RemoveUndoneInflight
            | RemoveUndoneRequested
            | RemoveUndonePlans
            | RemoveUndoneFiles => Cause::Undone,
            RemoveFormerLayout | RemoveSuperseded => Cause::Superseded,
            RemoveDroppedIndex => Cause::Dropped,
            RemoveUncommitted => Cause::Uncommitted,
            RemoveLost => Cause::Lost,
            WithdrawProperties | DetachMetadataTable | DiscardMetadataTable | DropMetadataTable
            | RemovePlanRecord | RemovePlan => Cause::Withdrawn,
        })
    }
}

/// Builds a list of stages, leaving out empty ones.
pub(crate) trait Steps {
    /// Adds one stage of parallel writes.
    fn add(&mut self, step: Step, writes: impl IntoIterator<Item = Write>);

    /// As [`Steps::add`], for writes that need not wait for the stage before them.
    fn add_beside(&mut self, step: Step, writes: impl IntoIterator<Item = Write>);

    /// Adds a stage for each write.
    fn add_singly(&mut self, step: Step, writes: impl IntoIterator<Item = Write>) {
        writes.into_iter().for_each(|write| self.add(step, [write]));
    }
}

impl Steps for Vec<Stage> {
    fn add(&mut self, step: Step, writes: impl IntoIterator<Item = Write>) {
        let has_cause = matches!(step.kind(), StepKind::Discard(_));
        let writes = writes.into_iter().inspect(|write| {
            debug_assert!(has_cause || !matches!(write, Write::Delete { .. }));
        });
        self.together(step.name(), writes);
    }

    fn add_beside(&mut self, step: Step, writes: impl IntoIterator<Item = Write>) {
        let before = self.len();
        self.add(step, writes);
        if let Some(stage) = self.get_mut(before).filter(|_| before > 0) {
            stage.join_previous();
        }
    }
}

/// Makes stages that were planned for a metadata table relative to its data table.
pub(crate) fn nest(role: TableRole, mut stages: Vec<Stage>) -> Vec<Stage> {
    for stage in stages.iter_mut().filter(|_| role == TableRole::Metadata) {
        stage.purpose.insert_str(0, OF_METADATA_TABLE);
        for write in &mut stage.writes {
            match write {
                Write::Copy(from)
                | Write::SetAside(from)
                | Write::Retire(from)
                | Write::Stage(from)
                | Write::Unstage(from) => from.key.insert_str(0, role.root()),
                Write::Put { key, .. } | Write::Delete { key, .. } => {
                    key.insert_str(0, role.root())
                }
                Write::Defer { stages, .. } => *stages = nest(role, std::mem::take(stages)),
                Write::RunDeferred { .. } => {}
            }
        }
    }
    stages
}
