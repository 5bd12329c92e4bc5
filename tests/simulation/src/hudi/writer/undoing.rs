//! Rollbacks, savepoints and restores.

use std::sync::Arc;

use super::{Savepoint, Writer};
use crate::hudi::encoding::metadata::{self, Content, Undoing};
use crate::hudi::image::{DataFile, Effect, Entries, Role};
use crate::hudi::names::{Instant, Kind, Layout, Stamp, State, TableRole};
use crate::hudi::reading;
use crate::hudi::record::Restore;

fn undid(victims: &[Instant]) -> Effect {
    Effect {
        undone: victims.iter().map(|victim| victim.stamp).collect(),
        ..Effect::default()
    }
}

impl Writer {
    pub(super) fn roll_back_failed(&mut self) -> Option<()> {
        let index = self.memory.jobs.iter().position(|job| job.failed)?;
        let target = self.memory.jobs.remove(index).instant;
        self.roll_back_commit(target);
        Some(())
    }

    /// Only the newest commit, and only while the files before it are there.
    pub(super) fn roll_back_completed(&mut self) -> Option<()> {
        let [.., (_, before), (target, _)] = &self.memory.snapshots[..] else {
            return None;
        };
        let (target, data) = (*target, &self.source[TableRole::Data]);
        let active = data.completed_writes();
        let savepoint = self.memory.savepoint.as_ref();
        let possible = self.is_idle()
            && active.len() > 1
            && active.last() == Some(&target)
            && savepoint.is_none_or(|savepoint| savepoint.stamp < target.stamp)
            && before.iter().all(|it| data.files.contains_key(&it.serial))
            && self.metadata_table_can_undo(target.stamp);
        possible.then(|| {
            self.memory.snapshots.pop();
            self.roll_back_commit(target);
        })
    }

    fn roll_back_commit(&mut self, target: Instant) {
        let rollback = self.new_instant(Kind::Rollback);
        let undoing = self.begin_rollback(TableRole::Data, rollback, target, true);
        self.roll_back_metadata_table(rollback.stamp, target.stamp, &undoing);
        self.finish_rollback(TableRole::Data, rollback, target, &undoing);
    }

    /// The plan, then the target's completed file, then its data.
    pub(super) fn begin_rollback(
        &mut self,
        table_role: TableRole,
        rollback: Instant,
        target: Instant,
        is_readable: bool,
    ) -> Undoing {
        let (mut undoing, layout) = (Undoing::default(), self.layout(table_role));
        for file in self.source[table_role].files.values() {
            let (is_own, in_slice) = (file.by == target.stamp, file.slice == target.stamp);
            match layout {
                Layout::V1 if in_slice => undoing.deleted.push(file.clone()),
                Layout::V1 if is_own => undoing.failed_logs.push(file.clone()),
                Layout::V2 if is_own => undoing.deleted.push(file.clone()),
                _ => {}
            }
        }
        self.doom(&undoing.deleted);
        let plan = metadata::rollback_plan(table_role, target, &undoing.deleted);
        self.condemn(table_role, target);
        self.request_instant(table_role, rollback, Some(plan));
        self.start(table_role, rollback, None);
        self.undo_completion(table_role, target);
        if table_role == TableRole::Data && is_readable {
            self.note_reading();
        }
        self.linger();
        self.delete_files(table_role, &undoing.deleted);
        for log in undoing.failed_logs.clone() {
            let (role, entries) = (Role::Cancel(target.stamp), Entries::default());
            let command = self.put_file(table_role, log.group, rollback.stamp, role, entries);
            undoing.command_logs.push(command);
        }
        undoing
    }

    pub(super) fn finish_rollback(
        &mut self,
        table_role: TableRole,
        rollback: Instant,
        target: Instant,
        undoing: &Undoing,
    ) {
        self.delete_pending(table_role, target);
        let content = metadata::rollback(table_role, rollback.stamp, target, undoing);
        self.complete(table_role, rollback, content, undid(&[target]));
    }

    fn condemn(&mut self, table_role: TableRole, instant: Instant) {
        if table_role == TableRole::Data {
            let now = self.now();
            let life = self.life(instant);
            life.condemned = life.condemned.min(now);
        }
    }

    fn undo_completion(&mut self, table_role: TableRole, instant: Instant) {
        self.condemn(table_role, instant);
        if table_role == TableRole::Data {
            self.life(instant).undone = self.now();
        }
        self.delete_state(table_role, instant, State::Completed);
    }

    fn delete_pending(&mut self, table_role: TableRole, instant: Instant) {
        self.delete_state(table_role, instant, State::Inflight);
        self.delete_state(table_role, instant, State::Requested);
    }

    pub(super) fn savepoint_or_restore(&mut self) -> Option<()> {
        match self.memory.savepoint {
            None => self.create_savepoint(),
            Some(_) if self.rng.percent(20) => self.delete_savepoint(),
            Some(_) => self.restore(),
        }
    }

    pub(super) fn create_savepoint(&mut self) -> Option<()> {
        self.is_idle().then_some(())?;
        let stamp = self.source[TableRole::Data]
            .completed_writes()
            .last()?
            .stamp;
        let (kind, content) = (Kind::Savepoint, metadata::savepoint());
        let instant = Instant { stamp, kind };
        (!self.record.lives.contains_key(&instant)).then_some(())?;
        self.start(TableRole::Data, instant, None);
        self.complete(TableRole::Data, instant, content, Effect::default());
        // A restore undoes later compactions too, which needs the files that they replaced.
        let mut services = self.memory.completions[TableRole::Metadata as usize].keys();
        let is_cleaned_since = services.any(|it| it.kind == Kind::Clean && it.stamp > stamp);
        self.memory.savepoint = Some(Savepoint {
            stamp,
            files: self.current_files().to_vec(),
            metadata_intact: self.metadata_table_can_undo(stamp) && !is_cleaned_since,
        });
        Some(())
    }

    pub(super) fn delete_savepoint(&mut self) -> Option<()> {
        let (stamp, kind) = (self.memory.savepoint.take()?.stamp, Kind::Savepoint);
        self.undo_completion(TableRole::Data, Instant { stamp, kind });
        self.delete_pending(TableRole::Data, Instant { stamp, kind });
        Some(())
    }

    pub(super) fn restore(&mut self) -> Option<()> {
        let savepoint = self.memory.savepoint.as_ref()?;
        let (stamp, metadata_intact) = (savepoint.stamp, savepoint.metadata_intact);
        let busy = self.memory.clean.is_some() || self.memory.indexing.is_some();
        (!busy && !self.victims(TableRole::Data, stamp).is_empty()).then_some(())?;
        if !metadata_intact {
            self.drop_metadata_table();
        }
        self.memory.jobs.clear();
        self.restore_table(TableRole::Data, stamp, |writer| {
            if writer.has_metadata_table() {
                writer.restore_table(TableRole::Metadata, stamp, |_| {});
                writer.sync_metadata_table();
            }
        });
        let files = reading::visible(&self.source[TableRole::Data]);
        let saved = self.source[TableRole::Data].completed_writes().pop()?;
        self.memory.snapshots = vec![(saved, files)];
        Some(())
    }

    /// Newest first.
    fn victims(&self, table_role: TableRole, savepoint: Stamp) -> Vec<Instant> {
        let active = self.source[table_role]
            .active()
            .map(|(instant, _)| *instant);
        let mut victims: Vec<Instant> = active
            .filter(|instant| instant.kind.is_write() && instant.stamp > savepoint)
            .collect();
        victims.reverse();
        victims
    }

    /// Its rollbacks never complete, and are deleted once the restore has.
    fn restore_table(
        &mut self,
        table_role: TableRole,
        savepoint: Stamp,
        before_completing: impl Fn(&mut Self),
    ) {
        let (restore, victims) = (
            self.new_instant(Kind::Restore),
            self.victims(table_role, savepoint),
        );
        victims.iter().for_each(|it| self.condemn(table_role, *it));
        let victim_files = |file: &&Arc<DataFile>| victims.iter().any(|it| it.stamp == file.by);
        let files = self.source[table_role].files.values().filter(victim_files);
        self.doom(&files.cloned().collect::<Vec<_>>());
        if table_role == TableRole::Data {
            let (began, range) = (self.now(), savepoint..restore.stamp);
            self.record.restores.push(Restore { began, range });
        }
        let plan = metadata::restore_plan(savepoint, &victims);
        self.request_instant(table_role, restore, Some(plan));
        self.start(table_role, restore, None);
        let mut nested: Vec<(Instant, Content)> = Vec::new();
        for &victim in &victims {
            let rollback = self.new_instant(Kind::Rollback);
            let undoing = self.begin_rollback(table_role, rollback, victim, false);
            self.delete_pending(table_role, victim);
            let content = metadata::rollback(table_role, rollback.stamp, victim, &undoing);
            nested.push((victim, content));
            if self.stressed.contains(&"slow restores") {
                self.clock += 3000;
            }
        }
        before_completing(self);
        let content = metadata::restore(restore.stamp, &nested);
        self.complete(table_role, restore, content, undid(&victims));
        if table_role == TableRole::Data {
            self.note_reading();
        }
        self.linger();
        // Some releases also erase the completed rollbacks since the savepoint.
        let since = self.rng.pick(&[savepoint, restore.stamp]);
        let active = self.source[table_role]
            .active()
            .map(|(instant, _)| *instant);
        let is_erased = |it: &Instant| it.kind == Kind::Rollback && it.stamp > since;
        for rollback in active
            .filter(is_erased)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            self.undo_completion(table_role, rollback);
            self.delete_pending(table_role, rollback);
        }
    }
}
