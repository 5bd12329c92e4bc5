//! Scope `table`: the replica is no table, or reads as the source once did.

use super::{Change, Judge, require};
use crate::hudi::image::{Meaning, Object};
use crate::hudi::names::{Kind, Layout, TableRole};
use crate::hudi::reading::{self, FILES, check_metadata_table};
use crate::model::Verdict;

impl Judge {
    pub(super) fn check_replica(&mut self, change: &Change<'_>) -> Verdict {
        if let (Some(deleted), None) = (change.before, change.after) {
            self.check_cause(deleted, change.played)?;
        }
        let (data, metadata) = (
            &self.mirror[TableRole::Data],
            &self.mirror[TableRole::Metadata],
        );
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
        let generation = self.last_properties.as_ref().map_or(0, |it| it.generation);
        if self.is_reordered || self.is_overtaken_by_damage(generation, change.played) {
            return Ok(());
        }
        let snapshot = reading::snapshot(&reading::visible(data));
        let readings = &self.record.readings;
        let past = &readings[..readings.partition_point(|it| it.since < change.played)];
        let Some(reading) = past.iter().rposition(|it| it.snapshot == snapshot) else {
            let latest = past.last().map(|reading| &reading.snapshot);
            return Err(format!(
                "the replica reads files {snapshot:?}, which the source never did; it now reads {latest:?}"
            ));
        };
        require!(
            self.last_reading.is_none_or(|last| last <= reading),
            "the replica moved backwards, to files {snapshot:?}"
        );
        let from = self.last_reading.unwrap_or(0);
        let first = past[from..].iter().position(|it| it.snapshot == snapshot);
        self.last_reading = first.map(|it| from + it);
        let commits = self.record.commits_behind(&data.completed_writes());
        check_metadata_table(&self.mirror, &snapshot, &commits)
    }

    /// The source began to lose objects before the replica had its last snapshot. The replica can
    /// then copy no better than what it finds, and answers only for what it deletes.
    fn is_overtaken_by_damage(&self, generation: usize, played: usize) -> bool {
        let readings = &self.record.readings;
        let last = readings.iter().rfind(|it| it.generation == generation);
        let shown = self.last_reading.map(|it| &readings[it].snapshot);
        self.record.is_damaged(generation, played) && shown != last.map(|it| &it.snapshot)
    }

    /// A data file goes only if a clean or a rollback named it, or no snapshot needs it any more.
    fn check_cause(&self, deleted: &Object, played: usize) -> Verdict {
        let (Meaning::File(file), TableRole::Data) = (&deleted.meaning, deleted.table_role) else {
            return Ok(());
        };
        let (record, generation) = (&self.record, deleted.generation);
        // An unfinished first copy has promised nothing.
        if self
            .last_properties
            .as_ref()
            .is_none_or(|it| it.generation < generation)
        {
            return Ok(());
        }
        let doomed = record.doomed.get(&file.serial);
        let last = record
            .readings
            .iter()
            .rfind(|it| it.generation == generation);
        let is_superseded = last.is_some_and(|last| !last.snapshot.contains(&file.serial));
        require!(
            doomed.is_some_and(|moment| *moment < played)
                || (record.is_damaged(generation, played) && is_superseded)
                || (record.is_succeeded(generation, played) && self.may_replace(generation)),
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
