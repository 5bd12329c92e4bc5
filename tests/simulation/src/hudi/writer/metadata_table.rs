//! The metadata table: its file listing, its indexes and its own table services.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Clean, Writer};
use crate::hudi::encoding::metadata::{self, Undoing};
use crate::hudi::image::{DataFile, Effect, Entries, Group, Meaning, Partition, Properties, Role};
use crate::hudi::names::{Instant, Kind, Layout, Stamp, TableRole};
use crate::hudi::reading::{self, FILES, INDEX_GROUPS};

const METADATA: TableRole = TableRole::Metadata;
const INDEX: Partition = "record_index";

/// The digits that version 6 appends to the times of the metadata table's own instants.
#[derive(Clone, Copy)]
enum Suffix {
    Compaction = 1,
    Clean = 2,
    Restore = 3,
    Indexer = 4,
    Rollback = 6,
}

fn group(partition: Partition, number: usize) -> Group {
    // Far from the serials that the data table's groups use.
    let id = 1_000_000 + u32::from(partition == INDEX) * 10 + number as u32;
    Group { id, partition }
}

impl Writer {
    pub(super) fn has_metadata_table(&self) -> bool {
        self.source[METADATA].properties.is_some()
    }

    fn suffixed(&self, stamp: Stamp, suffix: Suffix) -> Stamp {
        match self.layout(METADATA) {
            Layout::V1 => Stamp {
                suffix: suffix as u8,
                ..stamp
            },
            Layout::V2 => stamp,
        }
    }

    fn service(&mut self, kind: Kind, suffix: Suffix) -> Instant {
        let stamp = self.stamp();
        let stamp = self.suffixed(stamp, suffix);
        Instant { stamp, kind }
    }

    /// From now on a restore must delete the metadata table.
    pub(super) fn spoil_savepoint(&mut self) {
        if let Some(savepoint) = &mut self.memory.savepoint {
            savepoint.metadata_intact = false;
        }
    }

    fn commit_files(
        &mut self,
        instant: Instant,
        plan: Option<metadata::Content>,
        files: Vec<(Group, Role, Entries)>,
    ) {
        self.request_instant(METADATA, instant, plan);
        self.start(METADATA, instant, None);
        let put =
            |(group, role, entries)| self.put_file(METADATA, group, instant.stamp, role, entries);
        let files: Vec<Arc<DataFile>> = files.into_iter().map(put).collect();
        let content = metadata::commit(instant.kind, &files, &[]);
        self.complete(METADATA, instant, content, Effect::default());
    }

    fn delta_commit(&mut self, stamp: Stamp, files: Vec<(Group, Role, Entries)>) {
        let kind = Kind::DeltaCommit;
        self.commit_files(Instant { stamp, kind }, None, files);
    }

    /// Builds the file listing, unless the table has one or wants none.
    pub(super) fn initialise_metadata_table(&mut self) -> bool {
        if !self.config.metadata_table || self.has_metadata_table() {
            return false;
        }
        let version = self.properties(TableRole::Data).version;
        let properties = Properties {
            version,
            ..Properties::default()
        };
        self.put_properties(METADATA, properties);
        let stamp = Stamp::at(if version < 8 { 10 } else { 0 });
        let entries = Entries {
            added: self.source[TableRole::Data]
                .files
                .values()
                .cloned()
                .collect(),
            ..Entries::default()
        };
        let files = group(FILES, 0);
        self.put_file(
            METADATA,
            files,
            stamp,
            Role::Placeholder,
            Entries::default(),
        );
        self.delta_commit(stamp, vec![(files, Role::Base, entries)]);
        self.edit_properties(TableRole::Data, |it| it.available = vec![FILES]);
        self.spoil_savepoint();
        true
    }

    /// The keys go first, as Hudi clears them before it deletes anything.
    pub(super) fn drop_metadata_table(&mut self) -> Option<()> {
        (self.has_metadata_table() && self.memory.indexing.is_none()).then_some(())?;
        self.edit_properties(TableRole::Data, |it| {
            (it.available, it.inflight) = (vec![], vec![])
        });
        self.delete_under(METADATA.root());
        self.memory.archives[METADATA as usize] = 0;
        Some(())
    }

    /// The deltacommit that comes before an instant of the data table completes.
    pub(super) fn tell_metadata_table(&mut self, stamp: Stamp, mut entries: Entries) {
        if !self.has_metadata_table() {
            return;
        }
        let commits = std::mem::take(&mut entries.commits);
        let mut logs = vec![(group(FILES, 0), Role::Log, entries)];
        let properties = self.properties(TableRole::Data);
        let is_indexed = [properties.available, properties.inflight].concat();
        if is_indexed.contains(&INDEX) && !commits.is_empty() {
            let entries = Entries {
                commits,
                ..Entries::default()
            };
            let group = group(INDEX, usize::from(self.rng.percent(25)));
            logs.push((group, Role::Log, entries));
        }
        self.delta_commit(stamp, logs);
    }

    /// Hudi refuses to undo a commit that a base file of the metadata table already holds.
    pub(super) fn metadata_table_can_undo(&self, stamp: Stamp) -> bool {
        let visible = reading::visible(&self.source[METADATA]);
        let is_own_log = |it: &&Arc<DataFile>| it.role == Role::Log && it.by == stamp;
        let logs = visible.iter().filter(is_own_log).count();
        logs == self.properties(TableRole::Data).available.len()
    }

    pub(super) fn roll_back_metadata_table(
        &mut self,
        rollback: Stamp,
        target: Stamp,
        undoing: &Undoing,
    ) {
        if !self.has_metadata_table() {
            return;
        }
        if self.layout(METADATA) == Layout::V1 {
            let entries = Entries {
                added: [&undoing.failed_logs[..], &undoing.command_logs].concat(),
                removed: undoing.deleted.iter().map(|file| file.serial).collect(),
                commits: Vec::new(),
            };
            self.tell_metadata_table(rollback, entries);
        }
        let writes = self.source[METADATA].completed_writes();
        if let Some(&target) = writes.iter().find(|instant| instant.stamp == target) {
            let (stamp, kind) = (self.suffixed(rollback, Suffix::Rollback), Kind::Rollback);
            let undoing = self.begin_rollback(METADATA, Instant { stamp, kind }, target, false);
            self.finish_rollback(METADATA, Instant { stamp, kind }, target, &undoing);
        }
    }

    /// After a restore, one deltacommit brings the listing into line with the files.
    pub(super) fn sync_metadata_table(&mut self) {
        let listed = reading::merge(reading::visible(&self.source[METADATA]).iter()).added;
        let files = &self.source[TableRole::Data].files;
        let listed = listed.iter().map(|file| file.serial);
        let entries = Entries {
            added: files.values().cloned().collect(),
            removed: listed.filter(|it| !files.contains_key(it)).collect(),
            commits: Vec::new(),
        };
        let stamp = self.service(Kind::DeltaCommit, Suffix::Restore).stamp;
        self.tell_metadata_table(stamp, entries);
    }

    pub(super) fn maintain_metadata_table(&mut self) -> Option<()> {
        self.has_metadata_table().then_some(())?;
        match self.rng.within(0..=2) {
            0 => self.is_idle().then(|| self.compact_metadata_table())?,
            1 => self.clean_metadata_table(),
            _ => self.archive_metadata_table(),
        }
    }

    pub(super) fn compact_metadata_table(&mut self) -> Option<()> {
        let mut inputs = reading::visible(&self.source[METADATA]);
        let logs = inputs.iter().filter(|file| file.role == Role::Log);
        let groups: BTreeSet<Group> = logs.map(|log| log.group).collect();
        groups.first()?;
        inputs.retain(|file| groups.contains(&file.group));
        // An index that was built late has its base file written after its first logs.
        inputs.sort_by_key(|file| file.role == Role::Log);
        let base = |group: Group| {
            let entries = reading::merge(inputs.iter().filter(|file| file.group == group));
            (group, Role::Base, entries)
        };
        let bases = groups.into_iter().map(base).collect();
        let instant = self.service(Kind::Compaction, Suffix::Compaction);
        self.commit_files(instant, Some(metadata::compaction_plan(&inputs)), bases);
        Some(())
    }

    fn clean_metadata_table(&mut self) -> Option<()> {
        let table = &self.source[METADATA];
        let mut bases = reading::visible(table);
        bases.retain(|file| file.role == Role::Base);
        let is_old = |file: &&Arc<DataFile>| {
            let mut own = bases.iter().filter(|base| base.group == file.group);
            own.any(|base| file.slice < base.slice)
        };
        let files: Vec<_> = table.files.values().filter(is_old).cloned().collect();
        files.first()?;
        let clean = Clean {
            retained: bases.iter().map(|base| base.slice).max()?,
            instant: self.service(Kind::Clean, Suffix::Clean),
            files,
            dropped: Vec::new(),
        };
        self.plan_clean(METADATA, &clean);
        self.run_clean(METADATA, &clean);
        self.spoil_savepoint();
        Some(())
    }

    /// It waits for the data table's archival, and keeps its latest compaction.
    pub(super) fn archive_metadata_table(&mut self) -> Option<()> {
        let completed = || {
            self.source[METADATA]
                .completed()
                .map(|(instant, _)| instant)
        };
        let compaction = completed()
            .filter(|it| it.kind == Kind::Compaction)
            .last()?;
        let oldest = self.source[TableRole::Data]
            .completed_writes()
            .first()?
            .stamp;
        let before = compaction.stamp.min(oldest);
        let leaves = |it: &Instant| it.stamp < before && it.kind != Kind::Restore;
        let instants: Vec<Instant> = completed().filter(leaves).collect();
        self.archive_instants(METADATA, &instants)?;
        self.spoil_savepoint();
        Some(())
    }

    pub(super) fn add_or_drop_index(&mut self) -> Option<()> {
        if self.memory.indexing.is_some() {
            return self.finish_indexing();
        }
        (self.has_metadata_table() && self.is_idle()).then_some(())?;
        self.spoil_savepoint();
        if self.properties(TableRole::Data).available.contains(&INDEX) {
            self.put_index_definitions();
            self.edit_properties(TableRole::Data, |it| it.available = vec![FILES]);
            self.delete_under(&format!("{}{INDEX}/", METADATA.root()));
            return Some(());
        }
        let instant = self.new_instant(Kind::Indexing);
        self.request_instant(TableRole::Data, instant, Some(metadata::index_plan(INDEX)));
        self.start(TableRole::Data, instant, None);
        self.edit_properties(TableRole::Data, |it| {
            (it.inflight, it.names_index_definitions) = (vec![INDEX], true);
        });
        self.put_index_definitions();
        let stamp = self.suffixed(instant.stamp, Suffix::Indexer);
        for number in 0..INDEX_GROUPS {
            let (group, entries) = (group(INDEX, number), Entries::default());
            self.put_file(METADATA, group, stamp, Role::Placeholder, entries);
        }
        self.memory.indexing = Some((instant, INDEX));
        Some(())
    }

    /// Indexes the commits before its own time. Later writers have kept it up to date.
    pub(super) fn finish_indexing(&mut self) -> Option<()> {
        let (instant, index) = self.memory.indexing.take()?;
        let active = self.source[TableRole::Data].completed_writes();
        let mut commits = self.record.commits_behind(&active);
        commits.retain(|commit| *commit < instant.stamp);
        let entries = Entries {
            commits,
            ..Entries::default()
        };
        let stamp = self.suffixed(instant.stamp, Suffix::Indexer);
        self.delta_commit(stamp, vec![(group(index, 0), Role::Base, entries)]);
        self.edit_properties(TableRole::Data, |it| {
            (it.available, it.inflight) = (vec![FILES, index], Vec::new());
        });
        let content = metadata::index_plan(index);
        self.complete(TableRole::Data, instant, content, Effect::default());
        self.note_reading();
        Some(())
    }

    pub(super) fn put_index_definitions(&mut self) {
        let key = ".hoodie/.index_defs/index.json".to_owned();
        let bytes = format!(r#"{{"indexDefinitions":{{}},"n":{}}}"#, self.next_serial());
        self.put(
            TableRole::Data,
            key,
            bytes.into(),
            Meaning::IndexDefinitions,
        );
    }
}
