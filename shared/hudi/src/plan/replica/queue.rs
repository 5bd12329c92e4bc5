//! One timeline's files that an advance has still to plan.

use std::collections::VecDeque;

use lakemirror_engine::{Stage, Write};

use super::table_diff::TableDiff;
use crate::diff::Progress;
use crate::plan::order;
use crate::table::timeline::{Action, Instant, InstantFile};

pub(super) struct Queue<'p> {
    pub table: &'p TableDiff,
    pub completions: VecDeque<&'p InstantFile>,
    pending: Vec<&'p InstantFile>,
    /// Cleans that the plan has published, and not yet applied.
    pub cleans: Vec<&'p InstantFile>,
}

impl<'p> Queue<'p> {
    pub fn new(table: &'p TableDiff) -> Self {
        let additions = table.diff.additions.iter();
        Self {
            table,
            completions: table.diff.completions().into(),
            pending: additions.filter(|file| !file.is_completed()).collect(),
            cleans: Vec::new(),
        }
    }

    /// A pass broke off between the two, and a compaction after the deltacommit rests on the commit.
    pub fn shows_delta_of(&self, commit: &InstantFile) -> bool {
        let shown = self
            .table
            .observed
            .mirror
            .timeline()
            .at(&commit.name.requested);
        (shown.filter_map(Instant::completed)).any(|delta| is_delta_of(delta, commit))
    }

    /// A rollback of `time` is under way in the source, or still to be planned.
    pub fn has_yet_to_undo(&self, time: &str) -> bool {
        self.table.diff.removals.undoings_of(time).any(|undoing| {
            undoing.progress != Progress::Completed
                || (self.completions.iter()).any(|it| it.name.requested == undoing.time)
        })
    }

    /// A table service's plan names files of the commits before it, and a writer may run it.
    pub fn has_plan_among(&self, is_due: impl Fn(&InstantFile) -> bool) -> bool {
        self.pending
            .iter()
            .any(|file| is_due(file) && !file.name.action.is_plain_write())
    }

    pub fn copy_pending(&mut self, is_due: impl Fn(&InstantFile) -> bool) -> Vec<Stage> {
        let (mut stages, due) = (Vec::new(), self.pending.extract_if(.., |file| is_due(file)));
        order::copy_pending(&mut stages, due, Write::copy);
        self.table.nest(stages)
    }
}

pub(super) fn is_delta_of(delta: &InstantFile, commit: &InstantFile) -> bool {
    delta.name.action == Action::DeltaCommit
        && commit.name.action != Action::Savepoint
        && delta.name.requested == commit.name.requested
}
