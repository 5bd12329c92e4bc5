//! Creating, upgrading, downgrading, damaging and removing the table.

use super::config::Config;
use super::{Memory, Writer};
use crate::hudi::image::{InstantFile, Meaning, Properties};
use crate::hudi::names::{Instant, Layout, TableRole};
use crate::hudi::record::{Conversion, Generation, NEVER};

impl Writer {
    /// The first commit has no rival, whose files would be older than the timeline.
    pub(super) fn create(&mut self) {
        let (rng, stressed) = (&mut self.rng, self.stressed);
        self.config = Config::draw(rng, self.scope, stressed);
        let properties = Properties {
            version: match rng.pick(&[6, 6, 8, 9, 9]) {
                _ if stressed.contains(&"version 6") => 6,
                _ if stressed.contains(&"version 9") => 9,
                version => version,
            },
            ..Properties::default()
        };

        self.memory = Memory::default();
        self.record.generations.push(Generation {
            created: self.now(),
            damaged: NEVER,
            losses: Vec::new(),
            conversions: Vec::new(),
        });
        self.put_properties(TableRole::Data, properties);
        self.note_reading();
        self.linger();
        if !stressed.contains(&"empty start") {
            self.commit();
        }
    }

    pub(super) fn rewrite_properties(&mut self) -> Option<()> {
        self.edit_properties(TableRole::Data, |_| {});
        Some(())
    }

    pub(super) fn change_version(&mut self) -> Option<()> {
        let version = match self.properties(TableRole::Data).version {
            6 => self.rng.pick(&[8, 9]),
            8 => self.rng.pick(&[6, 9]),
            _ => 6,
        };
        self.change_version_to(version);
        Some(())
    }

    /// Everything is compacted, the metadata table goes first, and the properties last.
    pub(super) fn change_version_to(&mut self, version: u8) {
        self.drain();
        self.delete_savepoint();
        self.begin_compaction();
        self.drain();
        let snapshots = &mut self.memory.snapshots;
        snapshots.drain(..snapshots.len().saturating_sub(1));
        let (began, generation) = (self.now(), self.generation());
        let serial = self.properties(TableRole::Data).serial;
        let conversions = &mut self.record.generations[generation].conversions;
        conversions.push(Conversion { began, serial });
        if self.has_metadata_table() {
            self.compact_metadata_table();
            self.convert(TableRole::Metadata, version);
        }
        self.convert(TableRole::Data, version);
        if version == 6 && self.has_metadata_table() {
            let stamp = self.stamp();
            self.tell_metadata_table(stamp, Default::default());
        }
    }

    fn convert(&mut self, table_role: TableRole, version: u8) {
        let (from, to) = (self.layout(table_role), Layout::of_version(version));
        if from != to {
            self.move_instants(table_role, to);
            let table = &self.source[table_role];
            let (old, known) = (table.history(from), table.history(to));
            let new: Vec<Instant> = old.difference(&known).copied().collect();
            match to {
                _ if new.is_empty() => {}
                Layout::V1 => self.put_archive(table_role, &Vec::from_iter(old), false),
                Layout::V2 => {
                    let parquet = self.put_parquet(table_role, &new, 0, true);
                    self.publish(table_role, &[], parquet);
                }
            }
            self.linger();
        }
        self.edit_properties(table_role, |properties| properties.version = version);
    }

    /// Meanwhile the properties still select the old folder, which drains.
    fn move_instants(&mut self, table_role: TableRole, layout: Layout) {
        let files = self.source[table_role]
            .active()
            .flat_map(|(_, states)| states);
        for old in files.flatten().cloned().collect::<Vec<_>>() {
            if let Meaning::Instant(file) = &old.meaning {
                if table_role == TableRole::Data && layout == Layout::V1 {
                    let now = self.now();
                    let life = self.life(file.instant);
                    life.rewritten = life.rewritten.min(now);
                }
                let moved = InstantFile {
                    layout,
                    ..file.clone()
                };
                self.put_instant_file(table_role, moved);
                self.delete(&old.key);
            }
        }
    }

    pub(super) fn recreate(&mut self) -> Option<()> {
        self.remove_everything();
        self.linger();
        self.create();
        Some(())
    }

    /// What a person or a lifecycle rule does, after which no writer goes on.
    pub(super) fn damage(&mut self) {
        self.clock += self.rng.pick(&[0, 3000]);
        match self.rng.within(0..=3) {
            0 => {
                self.begin_damage();
                self.delete(&TableRole::Data.properties());
            }
            1 => self.lose_a_commit(),
            _ => self.remove_everything(),
        }
    }

    pub(super) fn lose_a_commit(&mut self) {
        let completed = self.source[TableRole::Data].completed();
        let writes = completed.filter(|(instant, _)| instant.kind.is_write());
        let writes: Vec<String> = writes.map(|(_, file)| file.key.clone()).collect();
        let key = self.rng.pick(&writes);
        self.begin_damage();
        self.lose(&key);
    }

    pub(super) fn lose_a_pending_write(&mut self) -> Option<()> {
        let data = &self.source[TableRole::Data];
        let write = data.pending().find(|it| it.kind.is_write())?;
        let (_, states) = data.active().find(|(it, _)| **it == write)?;
        let keys = Vec::from_iter(states.iter().flatten().map(|file| file.key.clone()));
        self.begin_damage();
        keys.iter().for_each(|key| self.lose(key));
        Some(())
    }

    fn begin_damage(&mut self) {
        let (generation, now) = (self.generation(), self.now());
        let since = &mut self.record.generations[generation].damaged;
        *since = now.min(*since);
    }

    /// `rm -r`, in the order of a listing or in none.
    pub(super) fn remove_everything(&mut self) {
        self.begin_damage();
        let mut keys: Vec<String> = self.source.objects.keys().cloned().collect();
        match self.rng.within(0..=2) {
            0 => self.rng.shuffle(&mut keys),
            1 => keys.reverse(),
            _ => {}
        }
        keys.iter().for_each(|key| self.lose(key));
    }

    fn lose(&mut self, key: &str) {
        let (object, now) = (self.source.objects[key].clone(), self.now());
        let history_files = match &object.meaning {
            _ if object.table_role == TableRole::Metadata => &[][..],
            Meaning::Instant(file) => {
                let life = self.life(file.instant);
                life.lost = life.lost.min(now);
                &[]
            }
            Meaning::Manifest(_, parquets) => parquets,
            _ => std::slice::from_ref(&object),
        };
        for instant in history_files.iter().flat_map(|file| file.archived()) {
            let life = self.life(*instant);
            life.history_lost = life.history_lost.min(now);
        }
        self.delete(key);
    }
}
