//! The data table or its metadata table, as observed. Both are planned by the same code.

use lakemirror_engine::{Cursor, Stage};

use super::cursor::{set_applied_cleans, set_metadata_timeline};
use crate::diff::{Observation, Progress, TimelineDiff};
use crate::step::nest;
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, InstantFile, Timeline};

pub(super) struct TableDiff {
    pub observed: Observation,
    pub diff: TimelineDiff,
}

impl TableDiff {
    /// Leaves out of `diff` what a replica must not follow yet.
    pub fn new(observed: Observation, mut diff: TimelineDiff) -> Self {
        let source = &observed.source;
        diff.additions.retain(|file| match file.is_completed() {
            true => !source.withholds(file),
            false => !file.is_runnable_plan() || source.timeline().has_completed(&file.id()),
        });
        // A failed write's pending files stay until its data files have gone. A rollback can be
        // taken up again later; an abandoned restore cannot.
        let removals = &mut diff.removals;
        let is_awaited = |time: &str| {
            removals.undoings.iter().any(|it| {
                let will_finish = it.progress == Progress::Running
                    || (it.progress == Progress::Abandoned && it.action == Action::Rollback);
                will_finish && it.takes_back(time)
            })
        };
        (removals.undone).retain(|file| file.is_completed() || !is_awaited(&file.name.requested));
        Self { observed, diff }
    }

    pub fn role(&self) -> TableRole {
        self.observed.source.role
    }

    pub fn is_metadata_table(&self) -> bool {
        self.role() == TableRole::Metadata
    }

    pub fn source(&self) -> &TableState {
        &self.observed.source
    }

    pub fn source_timeline(&self) -> &Timeline {
        self.observed.source.timeline()
    }

    /// Makes one of its keys relative to the data table.
    pub fn outer(&self, key: &str) -> String {
        self.role().outer(key)
    }

    /// Makes stages that were planned for it relative to the data table.
    pub fn nest(&self, stages: Vec<Stage>) -> Vec<Stage> {
        nest(self.role(), stages)
    }

    /// Records that the mirror has caught up with this observation, and so has applied its cleans.
    pub fn remember(&self, cursor: &mut Cursor) {
        let timeline = self.diff.cursor(&self.observed);
        match self.role() {
            TableRole::Data => timeline.store(cursor),
            TableRole::Metadata => set_metadata_timeline(cursor, &timeline),
        }
        let cleans = self.source_timeline().cleans_without_a_plan();
        let times = cleans.map(|it| it.name.requested.clone());
        set_applied_cleans(cursor, self.role(), times.collect());
    }

    /// A running rollback of something that the mirror shows. Until it ends, the mirror's snapshot
    /// is still one that the source had.
    pub fn awaited_rollback(&self) -> Option<&str> {
        let mut undoings = self.diff.removals.undoings.iter();
        let awaited = undoings.find(|undoing| {
            undoing.progress == Progress::Running
                && (self.undone_writes()).any(|file| undoing.takes_back(&file.name.requested))
        });
        let awaited = awaited.filter(|_| self.observed.mirror.is_table());
        awaited.map(|undoing| undoing.time.as_str())
    }

    /// The compactions and clusterings that no rollback but `rollback` takes back, plan and all.
    pub fn services_ended_by(&self, rollback: &str) -> impl Iterator<Item = &str> {
        let undone = self.diff.removals.undone.iter().map(|it| &it.name);
        let services = undone.filter(|it| it.action.is_write() && !it.action.is_plain_write());
        services
            .map(|it| it.requested.as_str())
            .filter(move |time| {
                let undoings = self.diff.removals.undoings_of(time);
                self.source_timeline().at(time).next().is_none()
                    && undoings.map(|it| &it.time).eq([rollback])
            })
    }

    /// The completed writes that the mirror shows and the source no longer does.
    pub fn undone_writes(&self) -> impl Iterator<Item = &InstantFile> {
        let undone = self.diff.removals.undone.iter();
        undone.filter(|file| file.is_completed() && file.name.action.is_write())
    }
}
