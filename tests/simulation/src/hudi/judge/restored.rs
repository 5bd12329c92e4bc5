//! A restored table reads as the source did when that commit completed.

use lakemirror_engine::past::Point;

use super::{Excuse, Judge, require};
use crate::hudi::image::{Meaning, Role};
use crate::hudi::names::{Instant, TableRole};
use crate::hudi::reading::Snapshot;
use crate::hudi::record::{Life, NEVER};
use crate::model::Files;

impl Judge {
    pub fn holds_rows(&self, key: &str) -> bool {
        let object = self.record.versions_of(key, NEVER).next();
        object.is_some_and(|it| {
            it.table_role == TableRole::Data && matches!(it.meaning, Meaning::File(_))
        })
    }

    pub fn newest_commit(&self) -> Option<String> {
        // Archival goes by start, so the write that completed last may be in the history.
        let shown = self.mirror[TableRole::Data].shown();
        let writes = shown.iter().filter(|it| it.kind.is_write());
        let newest = writes.max_by_key(|it| self.record.lives[it].completed);
        newest.map(|it| it.stamp.to_string())
    }

    fn write_named(&self, name: &str) -> Option<(&Instant, &Life)> {
        let mut lives = self.record.lives.iter();
        lives.find(|(it, life)| {
            it.kind.is_write() && life.completed != NEVER && it.stamp.to_string() == name
        })
    }

    pub fn check_restored(&self, point: &Point, table: &Files) -> Result<String, String> {
        let (instant, life) = self.write_named(&point.id).ok_or("it never completed")?;
        require!(
            table.contains_key(&TableRole::Data.properties()),
            "it is no table"
        );
        let readings = &self.record.readings;
        let then = readings.iter().rfind(|it| it.since <= life.completed);
        let (found, wanted) = (self.files_in(table)?, then.map(|it| &it.snapshot));
        let excuses = &self.excuses;
        require!(
            Some(&found) == wanted
                || excuses.grant(
                    Excuse::CompletionOrderUnknown,
                    self.is_overtaken(instant, life)
                )
                || excuses.grant(Excuse::RestoredPastALoss, self.has_lost_records(life)),
            "it has the files {found:?}, and the source then read {wanted:?}"
        );
        Ok(point.id.clone())
    }

    pub fn excuses_absence(&self, commit: &str) -> bool {
        self.write_named(commit).is_some_and(|(instant, life)| {
            let is_damaged = self.record.is_damaged(life.generation, NEVER);
            self.excuses.grant(Excuse::RestoredPastALoss, is_damaged)
                || self.excuses.grant(
                    Excuse::CompletionOrderUnknown,
                    self.is_overtaken(instant, life),
                )
        })
    }

    /// A restored table has no file but those that a reader opens, so it is its own snapshot. A log
    /// may have been renamed, and only its bytes tell which it is.
    fn files_in(&self, table: &Files) -> Result<Snapshot, String> {
        let mut serials = Vec::new();
        for (key, bytes) in table {
            let text = String::from_utf8_lossy(bytes);
            let text = text
                .split_once("file ")
                .filter(|_| !key.starts_with(".hoodie/"));
            let serial = text.and_then(|(_, it)| it.split_once(';')?.0.parse().ok());
            let Some(file) = serial.map(|it| &self.record.files[&it]) else {
                continue;
            };
            let marker = format!("{}/.hoodie_partition_metadata", file.group.partition);
            require!(table.contains_key(&marker), "{key} lacks {marker}");
            require!(
                *key == file.path() || file.role == Role::Log,
                "{key} has another file's bytes"
            );
            serials.push(file.serial);
        }
        serials.sort_unstable();
        Ok(serials)
    }

    /// The active timeline has a completed write, and one that began before it and completes after
    /// it. A downgrade leaves nothing to tell that by.
    pub(super) fn note_orders(&mut self, played: usize) {
        let (table, lives) = (&self.mirror[TableRole::Data], &self.record.lives);
        let is_timed = |it: &Instant| it.kind.is_write() && lives[it].rewritten > played;
        for first in table.completed_writes().into_iter().filter(is_timed) {
            let earlier = table.active().map(|(it, _)| *it).filter(|it| *it < first);
            let late =
                earlier.filter(|it| is_timed(it) && lives[it].completed > lives[&first].completed);
            self.orders_shown.extend(late.map(|late| (first, late)));
        }
    }

    /// Another write completed in the other order than the two began, a V1 timeline held one, and
    /// the mirror never showed that order.
    fn is_overtaken(&self, instant: &Instant, life: &Life) -> bool {
        let was_v1 = |it: &Instant| {
            let mut keys = self
                .record
                .versions
                .range(format!(".hoodie/{}.", it.stamp)..);
            let start = format!(".hoodie/{}.", it.stamp);
            keys.next().is_some_and(|(key, _)| key.starts_with(&start))
        };
        self.record.lives.iter().any(|(other, its)| {
            other.kind.is_write()
                && its.completed != NEVER
                && (other < instant) != (its.completed < life.completed)
                && (was_v1(instant) || was_v1(other))
                && !(self.orders_shown).contains(&(*instant.max(other), *instant.min(other)))
        })
    }

    /// The source lost an instant or a piece of its history, so the mirror may never have had it.
    fn has_lost_records(&self, life: &Life) -> bool {
        let mut lives = self.record.lives.values();
        lives.any(|it| it.generation == life.generation && it.lost.min(it.history_lost) != NEVER)
    }
}
