//! Scope `table`: the replica is no table, or reads as the source once did.

use super::{Change, Excuse, Judge, require};
use crate::hudi::image::{Meaning, Object};
use crate::hudi::names::{Kind, Layout, TableRole};
use crate::hudi::reading::{self, FILES, Snapshot, check_metadata_table};
use crate::model::Verdict;

impl Judge {
    pub(super) fn check_replica(&mut self, change: &Change<'_>) -> Verdict {
        let played = change.played;
        self.note_damage(played);
        if let (Some(deleted), None) = (change.before, change.after) {
            self.check_cause(deleted, played)?;
        }
        let data = &self.mirror[TableRole::Data];
        let metadata = &self.mirror[TableRole::Metadata];
        let Some(properties) = &data.properties else {
            return Ok(());
        };
        // Such a plan holds the source's absolute paths, and a promoted replica would run it.
        let pending = data.pending().chain(metadata.pending());
        let runnable = [Kind::Clean, Kind::Rollback, Kind::Restore];
        if let Some(plan) = { pending }.find(|it| runnable.contains(&it.kind)) {
            return Err(format!("the replica holds the plan of {plan:?}"));
        }
        if properties.available.contains(&FILES) && metadata.layout() == Some(Layout::V2) {
            self.check_history(TableRole::Metadata)?;
        }
        let snapshot = reading::snapshot(&reading::visible(data));
        self.ever_read.extend(&snapshot);
        let commits = self.record.commits_behind(&data.completed_writes());
        let (verdict, is_lost) = match self.find_reading(&snapshot, played) {
            Ok(reading) => {
                self.last_reading = Some(reading);
                let verdict = check_metadata_table(&self.mirror, &snapshot, &commits);
                let is_lost = verdict.is_err() && self.metadata_table_bears_a_loss(played);
                (verdict, is_lost)
            }
            Err(wrong) => (Err(wrong), self.differs_only_by_losses(&snapshot, played)),
        };
        verdict.or_else(|wrong| {
            let excuses = &self.excuses;
            let is_excused = excuses.grant(Excuse::ReorderedByDowngrade, self.is_reordered)
                || excuses.grant(Excuse::DataLostUnseen, is_lost);
            is_excused.then_some(()).ok_or(wrong)
        })
    }

    /// The first of the source's readings that equals `snapshot`, from the last one shown on.
    fn find_reading(&self, snapshot: &Snapshot, played: usize) -> Result<usize, String> {
        let readings = &self.record.readings;
        let past = &readings[..readings.partition_point(|it| it.since < played)];
        let from = self
            .last_reading
            .unwrap_or(0)
            .max(self.reading_of_newest_write());
        if let Some(found) = past[from..].iter().position(|it| it.snapshot == *snapshot) {
            return Ok(from + found);
        }
        require!(
            past.iter().all(|it| it.snapshot != *snapshot),
            "the replica moved backwards, or is behind its timeline, with files {snapshot:?}"
        );
        let latest = past.last().map(|reading| &reading.snapshot);
        Err(format!(
            "the replica reads files {snapshot:?}, which the source never did; it now reads {latest:?}"
        ))
    }

    /// A replica that lacks the files of its newest commit must not pass for an earlier snapshot.
    fn reading_of_newest_write(&self) -> usize {
        let writes = self.mirror[TableRole::Data].completed_writes();
        let newest = writes
            .iter()
            .map(|it| self.record.lives[it].completed)
            .max();
        (self.record.readings).partition_point(|it| Some(it.since) < newest)
    }

    /// A data file goes only if a clean or a rollback named it, or no snapshot needs it any more.
    fn check_cause(&self, deleted: &Object, played: usize) -> Verdict {
        let (Meaning::File(file), TableRole::Data) = (&deleted.meaning, deleted.table_role) else {
            return Ok(());
        };
        let (record, generation) = (&self.record, deleted.generation);
        let promised = self.last_properties.as_ref();
        let is_first_copy = promised.is_none_or(|it| it.generation < generation);
        let doomed = record.doomed.get(&file.serial);
        let excuses = &self.excuses;
        require!(
            is_first_copy
                || doomed.is_some_and(|moment| *moment < played)
                || (record.is_succeeded(generation, played) && self.may_replace(generation))
                || self.mistaken_generation == Some(generation)
                || excuses.grant(
                    Excuse::LostFileUnread,
                    self.is_lost_and_unread(file, played)
                ),
            "nothing explains the loss of this data file"
        );
        Ok(())
    }

    /// A replica that never showed a commit has no lineage to hold on to.
    pub(super) fn may_replace(&self, generation: usize) -> bool {
        let mut shown = self.ever_shown.iter().map(|it| &self.record.lives[it]);
        self.setup.follows_recreated || !shown.any(|life| life.generation == generation)
    }
}
