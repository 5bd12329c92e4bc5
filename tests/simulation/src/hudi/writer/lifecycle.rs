//! Creating, upgrading, downgrading, damaging and removing the table.

use lakemirror_engine::Scope;

use super::{Archiving, Config, Memory, Writer};
use crate::hudi::image::{InstantFile, Meaning, Properties};
use crate::hudi::names::{Instant, Layout, TableRole};
use crate::hudi::record::{Generation, NEVER};

impl Writer {
    /// The first commit has no rival, whose files would be older than the timeline.
    pub(super) fn create(&mut self) {
        let (rng, stressed) = (&mut self.rng, self.stressed);
        let has_metadata_table = if self.scope == Scope::Table { 70 } else { 4 };
        self.config = Config {
            merge_on_read: rng.percent(50) || stressed.contains(&"merge-on-read"),
            metadata_table: rng.percent(has_metadata_table) || stressed.contains(&"index"),
            change_data: rng.percent(10),
            active_commits: rng.pick(&[1, 2, 2, 3]),
            retained_commits: rng.pick(&[1, 1, 2]),
            merged_parquets: rng.pick(&[2, 2, 3]),
            archiving: rng.pick(&[
                Archiving::AfterDeletes,
                Archiving::AfterDeletes,
                Archiving::BeforeDeletes,
                Archiving::Appending,
            ]),
        };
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
        });
        self.put_properties(TableRole::Data, properties);
        self.note_reading();
        self.linger();
        self.commit();
    }

    pub(super) fn rewrite_properties(&mut self) -> Option<()> {
        self.edit_properties(TableRole::Data, |_| {});
        Some(())
    }

    /// Everything is compacted, the metadata table goes first, and the properties last.
    pub(super) fn change_version(&mut self) -> Option<()> {
        let version = match self.properties(TableRole::Data).version {
            6 => self.rng.pick(&[8, 9]),
            8 => self.rng.pick(&[6, 9]),
            _ => 6,
        };
        self.drain();
        self.delete_savepoint();
        self.begin_compaction();
        self.drain();
        let snapshots = &mut self.memory.snapshots;
        snapshots.drain(..snapshots.len() - 1);
        if self.has_metadata_table() {
            self.compact_metadata_table();
            self.convert(TableRole::Metadata, version);
        }
        self.convert(TableRole::Data, version);
        if version == 6 && self.has_metadata_table() {
            let stamp = self.stamp();
            self.tell_metadata_table(stamp, Default::default());
        }
        Some(())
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
            1 => {
                let completed = self.source[TableRole::Data].completed();
                let writes = completed.filter(|(instant, _)| instant.kind.is_write());
                let writes: Vec<_> = writes.map(|(it, file)| (it, file.key.clone())).collect();
                let (instant, key) = self.rng.pick(&writes);
                self.begin_damage();
                self.life(instant).lost = self.now();
                self.delete(&key);
            }
            _ => self.remove_everything(),
        }
    }

    fn begin_damage(&mut self) {
        let generation = self.generation();
        self.record.generations[generation].damaged = self.now();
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
        for key in keys {
            if let Meaning::Instant(file) = &self.source.objects[&key].meaning
                && self.source.objects[&key].table_role == TableRole::Data
            {
                let (instant, now) = (file.instant, self.now());
                let life = self.life(instant);
                life.lost = life.lost.min(now);
            }
            self.delete(&key);
        }
    }
}
