//! How far the source's own losses reach. Outside that, a damaged source excuses nothing.

use std::collections::BTreeSet;

use super::{Excuse, Judge};
use crate::hudi::image::{DataFile, Group, Meaning, Object};
use crate::hudi::names::{Stamp, TableRole};
use crate::hudi::reading::Snapshot;
use crate::hudi::record::{Life, NEVER};

impl Judge {
    /// Notes whether the source began to lose objects before the replica had its last snapshot.
    pub(super) fn note_damage(&mut self, played: usize) {
        let (record, generation) = (&self.record, self.generation());
        let shown = self.last_reading.map(|it| &record.readings[it].snapshot);
        if record.is_damaged(generation, played) && shown != record.last_snapshot(generation) {
            self.overtaken_generation = Some(generation);
        }
    }

    fn is_overtaken_by_damage(&self) -> bool {
        self.overtaken_generation == Some(self.generation())
    }

    /// A lost commit may have been the one that named a new partition or a file.
    pub fn excuses_mending(&self) -> bool {
        let mut losses = self.losses(NEVER);
        let lost_an_instant = losses.any(|it| matches!(it.meaning, Meaning::Instant(_)));
        let applies = self.is_overtaken_by_damage() && lost_an_instant;
        self.excuses.grant(Excuse::DataLostUnseen, applies)
    }

    /// `snapshot` is one that the source had, but for file groups that a loss bears on.
    pub(super) fn differs_only_by_losses(&self, snapshot: &Snapshot, played: usize) -> bool {
        let (record, generation) = (&self.record, self.generation());
        let read: BTreeSet<&u32> = snapshot.iter().collect();
        let readings = record.readings[self.last_reading.unwrap_or(0)..].iter();
        let mut readings = readings.filter(|it| it.generation == generation);
        self.is_overtaken_by_damage()
            && readings.any(|reading| {
                let had: BTreeSet<&u32> = reading.snapshot.iter().collect();
                let mut differing = had.symmetric_difference(&read);
                differing.all(|serial| self.bears_a_loss(record.files[serial].group, played))
            })
    }

    /// The metadata table lost objects itself, or an instant that decides which of its logs count.
    pub(super) fn metadata_table_bears_a_loss(&self, played: usize) -> bool {
        self.is_overtaken_by_damage()
            && self.losses(played).any(|object| {
                object.table_role == TableRole::Metadata
                    || matches!(object.meaning, Meaning::Instant(_))
            })
    }

    fn losses(&self, played: usize) -> impl Iterator<Item = &Object> {
        let losses = &self.record.generations[self.generation()].losses;
        let past = losses.iter().take_while(move |(at, _)| *at < played);
        past.map(|(_, object)| &**object)
    }

    /// The source lost a file of the group, its partition's marker, or the record of an instant
    /// that wrote to it or replaced it.
    fn bears_a_loss(&self, group: Group, played: usize) -> bool {
        let record = &self.record;
        let mut losses = self
            .losses(played)
            .filter(|it| it.table_role == TableRole::Data);
        let lost_an_object = losses.any(|object| match &object.meaning {
            Meaning::File(file) => file.group == group,
            Meaning::PartitionMarker(partition) => *partition == group.partition,
            _ => false,
        });
        let files = record.files.values().filter(|file| file.group == group);
        let replacers = record.replaced.iter().filter(|(it, _)| *it == group);
        let mut stamps = (files.map(|file| file.by)).chain(replacers.map(|(_, by)| *by));
        lost_an_object || stamps.any(|stamp| self.is_in_doubt(stamp, played))
    }

    /// The instant is lost, or only the start of the active timeline tells whether it committed,
    /// and that timeline has lost an instant.
    fn is_in_doubt(&self, stamp: Stamp, played: usize) -> bool {
        let lives = || self.record.lives.iter();
        let is_lost = |life: &Life| life.generation == self.generation() && life.lost < played;
        let mut own = lives().filter(|(instant, _)| instant.stamp == stamp);
        own.any(|(_, life)| {
            let is_inactive = life.left < played || life.completed == NEVER;
            is_lost(life)
                || life.history_lost < played
                || (is_inactive && lives().any(|(_, other)| is_lost(other)))
        })
    }

    /// The source has lost the file, and it is in no snapshot that the replica has yet to show: a
    /// newer one replaced it, or the replica never showed its commit.
    pub(super) fn is_lost_and_unread(&self, file: &DataFile, played: usize) -> bool {
        let record = &self.record;
        let mut removed = record.removed.iter();
        let last = record.last_snapshot(self.generation());
        let is_superseded = last.is_some_and(|last| !last.contains(&file.serial));
        record.is_damaged(self.generation(), played)
            && removed.any(|(at, it)| it.serial == file.serial && *at < played)
            && (is_superseded || !self.ever_read.contains(&file.serial))
    }
}
