//! The rollbacks and restores that can explain why the source no longer has an instant.

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Reader, Result};

use super::observation::Observation;
use crate::table::instant::undo::Undo;
use crate::table::instant::walk_file;
use crate::table::state::TableState;
use crate::table::timeline::{Action, Instant, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Running,
    /// It is pending, and a later write has completed.
    Abandoned,
    Completed,
}

/// A rollback or restore that the mirror does not show as completed yet.
#[derive(Clone, Debug)]
pub(crate) struct Undoing {
    pub time: String,
    pub action: Action,
    pub progress: Progress,
    pub undo: Undo,
}

impl Undoing {
    /// Rollbacks that the mirror already shows were applied, and explain no new loss.
    /// Only a restore goes on after completing, to erase rollbacks such as `lost_rollback`.
    pub async fn read_new(
        observed: &Observation,
        lost_rollback: Option<&str>,
    ) -> Result<Vec<Self>> {
        let is_new = |instant: &&Instant| {
            let is_unshown = !observed.mirror.timeline().has_completed(&instant.id);
            match instant.id.action {
                Action::Rollback => is_unshown,
                Action::Restore => {
                    is_unshown || lost_rollback.is_some_and(|time| time < instant.id.time.as_str())
                }
                _ => false,
            }
        };
        let instants = observed
            .source
            .timeline()
            .iter()
            .chain(observed.too_new.iter())
            .filter(is_new);
        let reads: Vec<_> = instants
            .map(|instant| Self::read(&observed.source, instant))
            .collect();
        read_all(reads).await
    }

    pub async fn read(source: &TableState, instant: &Instant) -> Result<Self> {
        Self::read_in(&source.reader, source.timeline(), instant).await
    }

    /// For either side.
    pub async fn read_in(table: &Reader, timeline: &Timeline, instant: &Instant) -> Result<Self> {
        let mut undo = Undo::default();
        for file in instant.plan().into_iter().chain(instant.completed()) {
            // A damaged file explains nothing; the other one may.
            let _ = walk_file(table, &file.object.key, |path, leaf| undo.visit(path, leaf)).await?;
        }
        Ok(Self {
            time: instant.id.time.clone(),
            action: instant.id.action.clone(),
            progress: match (instant.is_completed(), timeline.is_running(instant)) {
                (true, _) => Progress::Completed,
                (false, true) => Progress::Running,
                (false, false) => Progress::Abandoned,
            },
            undo,
        })
    }

    /// A restore also erases the rollbacks after its savepoint, and so the record of their targets.
    pub fn takes_back(&self, time: &str) -> bool {
        let start = self.undo.savepoint.as_ref().or(self.undo.instants.first());
        let in_restored_range =
            start.is_some_and(|start| start.as_str() < time && time < self.time.as_str());
        self.undo.instants.contains(time) || (self.action == Action::Restore && in_restored_range)
    }
}
