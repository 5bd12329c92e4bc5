//! Moving old instants into V1 archives or V2 history, and compacting and cleaning those.

use std::sync::Arc;

use bytes::Bytes;

use super::Writer;
use super::config::Archiving;
use crate::hudi::encoding::history::{self, Entry};
use crate::hudi::image::{Meaning, Object, Role};
use crate::hudi::names::{Instant, Kind, Layout, State, TableRole};
use crate::hudi::reading;

const KEPT_MANIFESTS: u32 = 2;

impl Writer {
    pub(super) fn archive(&mut self) -> Option<()> {
        let instants = match self.archivable() {
            // The data table's archival waits for the metadata table's compaction.
            none if none.is_empty() && self.is_idle() => {
                self.compact_metadata_table()?;
                self.archivable()
            }
            instants => instants,
        };
        self.archive_instants(TableRole::Data, &instants)?;
        // Undoing that compaction would bring back logs of archived commits, which do not count.
        let saved = self.memory.savepoint.as_ref().map(|it| it.stamp);
        let is_later = |it: &Instant| it.kind == Kind::Compaction && Some(it.stamp) > saved;
        if (self.source[TableRole::Metadata].completed()).any(|(it, _)| is_later(&it)) {
            self.spoil_savepoint();
        }
        Some(())
    }

    /// Commits go oldest first, up to the first that must stay; cleans and rollbacks on their own.
    fn archivable(&self) -> Vec<Instant> {
        let data = &self.source[TableRole::Data];
        let mut logs = reading::visible(&self.source[TableRole::Metadata]);
        logs.retain(|file| file.role == Role::Log);
        let is_compacted = |it: &Instant| logs.iter().all(|log| log.by != it.stamp);
        let is_cleaned = |instant: &Instant| {
            let completed = data.completed().find(|(it, _)| it == instant);
            let effect = completed.and_then(|(_, file)| file.effect());
            let replaced = effect.map_or(&[][..], |effect| &effect.replaced);
            data.files.values().all(|it| !replaced.contains(&it.group))
        };
        let pending = data.pending().next().map(|instant| instant.stamp);
        let savepoint = self.memory.savepoint.as_ref().map(|it| it.stamp);
        let writes = data.completed_writes();
        let most = writes.len().saturating_sub(self.config.active_commits);
        let leaves = |pair: &&[Instant]| {
            // A commit older than every pending one stays, or those would look committed.
            pending.is_none_or(|pending| pair[1].stamp < pending)
                && savepoint.is_none_or(|savepoint| pair[0].stamp < savepoint)
                && is_compacted(&pair[0])
                && is_cleaned(&pair[0])
        };
        let pairs = writes.windows(2).take(most).take_while(leaves);
        let mut instants: Vec<Instant> = pairs.map(|pair| pair[0]).collect();
        for kind in [Kind::Clean, Kind::Rollback] {
            let completed = data.completed().map(|(instant, _)| instant);
            let mut old: Vec<Instant> = completed.filter(|it| it.kind == kind).collect();
            old.truncate(old.len().saturating_sub(self.config.active_commits - 1));
            instants.extend(old.into_iter().take_while(is_compacted));
        }
        instants.sort_unstable();
        instants
    }

    pub(super) fn archive_instants(
        &mut self,
        table_role: TableRole,
        instants: &[Instant],
    ) -> Option<()> {
        instants.first()?;
        let (layout, archiving) = (self.layout(table_role), self.config.archiving);
        let closes_late = layout == Layout::V1 && archiving == Archiving::AfterDeletes;
        match layout {
            Layout::V2 if self.source[table_role].pointer.is_some() && self.rng.percent(10) => {
                // The archiver dies, and the next one writes the same names again.
                let parquet = self.put_parquet(table_role, instants, 0, false);
                self.put_manifest(table_role, &[], parquet);
                return Some(());
            }
            Layout::V2 => {
                let parquet = self.put_parquet(table_role, instants, 0, false);
                self.publish(table_role, &[], parquet);
            }
            Layout::V1 if closes_late => {}
            Layout::V1 => self.put_archive(table_role, instants, archiving == Archiving::Appending),
        }
        self.linger();
        let began = self.now();
        for &instant in instants {
            self.delete_state(table_role, instant, State::Requested);
            self.delete_state(table_role, instant, State::Inflight);
        }
        for &instant in instants {
            self.delete_state(table_role, instant, State::Completed);
        }
        if closes_late {
            self.linger();
            for &instant in instants.iter().filter(|_| table_role == TableRole::Data) {
                self.life(instant).in_limbo = began..self.now() + 1;
            }
            self.put_archive(table_role, instants, false);
        }
        if layout == Layout::V2 {
            self.compact_history(table_role);
        }
        Some(())
    }

    fn entries(&self, table_role: TableRole, instants: &[Instant]) -> Vec<Entry<'_>> {
        let entry = |instant: &Instant| {
            let [_, _, content] = &self.memory.contents[table_role as usize][instant];
            Entry {
                instant: *instant,
                completion: self.memory.completions[table_role as usize][instant],
                content: content.as_ref().expect("it was completed"),
            }
        };
        instants.iter().map(entry).collect()
    }

    pub(super) fn put_archive(
        &mut self,
        table_role: TableRole,
        instants: &[Instant],
        append: bool,
    ) {
        let last = table_role.archive(self.memory.archives[table_role as usize]);
        let last = self.source.objects.get(&last).filter(|_| append).cloned();
        let block = history::archive_block(&self.entries(table_role, instants));
        let (bytes, instants) = match last {
            Some(last) => (
                [&last.bytes[..], &block].concat(),
                [last.archived(), instants].concat(),
            ),
            None => {
                self.memory.archives[table_role as usize] += 1;
                (block, instants.to_vec())
            }
        };
        let key = table_role.archive(self.memory.archives[table_role as usize]);
        self.put(table_role, key, bytes.into(), Meaning::Archive(instants));
    }

    /// Hudi 0.x can merge small archives into a new one.
    pub(super) fn merge_archives(&mut self) -> Option<()> {
        let (table_role, data) = (TableRole::Data, &self.source[TableRole::Data]);
        let inputs: Vec<String> = data.archives.keys().cloned().collect();
        (inputs.len() > 1 && self.layout(table_role) == Layout::V1).then_some(())?;
        let instants: Vec<Instant> = data.history(Layout::V1).into_iter().collect();
        let plan = ".hoodie/archived/mergeArchivePlan";
        self.put(table_role, plan.to_owned(), Bytes::new(), Meaning::Scratch);
        self.put_archive(table_role, &instants, false);
        inputs.iter().for_each(|input| self.delete(input));
        self.delete(plan);
        Some(())
    }

    /// An upgrade names its parquet with the range reversed.
    pub(super) fn put_parquet(
        &mut self,
        table_role: TableRole,
        instants: &[Instant],
        level: usize,
        reversed: bool,
    ) -> Arc<Object> {
        let (mut first, mut last) = (instants[0].stamp, instants[instants.len() - 1].stamp);
        if reversed {
            (first, last) = (last, first);
        }
        let key = table_role.history(&format!("{first}_{last}_{level}.parquet"));
        let bytes = history::parquet(&self.entries(table_role, instants));
        let bytes = bytes.expect("writing to memory cannot fail");
        self.delete(&key);
        self.put(table_role, key, bytes, Meaning::Parquet(instants.to_vec()))
    }

    fn put_manifest(
        &mut self,
        table_role: TableRole,
        removed: &[Arc<Object>],
        added: Arc<Object>,
    ) -> u32 {
        let table = &self.source[table_role];
        let number = table.live_manifest().unwrap_or(0) + 1;
        let mut files = table.live_parquets().to_vec();
        files.retain(|file| removed.iter().all(|it| it.key != file.key));
        files.push(added);
        let key = table_role.history(&format!("manifest_{number}"));
        let bytes = history::manifest(&files);
        self.delete(&key);
        if self.rng.percent(5) {
            let temporary = format!("{key}.0a1b2c3d-0000-4000-8000-000000000000");
            self.put(table_role, temporary, Bytes::new(), Meaning::Scratch);
        }
        self.put(table_role, key, bytes, Meaning::Manifest(number, files));
        number
    }

    /// The manifest, then `_version_`, which is deleted first and which a crash can leave absent.
    pub(super) fn publish(
        &mut self,
        table_role: TableRole,
        removed: &[Arc<Object>],
        added: Arc<Object>,
    ) {
        let number = self.put_manifest(table_role, removed, added);
        let key = table_role.history("_version_");
        self.delete(&key);
        self.linger();
        if !self.rng.percent(8) {
            let bytes = number.to_string().into();
            self.put(table_role, key, bytes, Meaning::Pointer(number));
        }
    }

    fn compact_history(&mut self, table_role: TableRole) {
        for level in 0.. {
            let suffix = format!("_{level}.parquet");
            let mut inputs = self.source[table_role].live_parquets().to_vec();
            inputs.retain(|parquet| parquet.key.ends_with(&suffix));
            if inputs.len() < self.config.merged_parquets {
                break;
            }
            let instants = inputs.iter().flat_map(|parquet| parquet.archived());
            let mut instants: Vec<Instant> = instants.copied().collect();
            instants.sort_unstable();
            let merged = self.put_parquet(table_role, &instants, level + 1, false);
            self.publish(table_role, &inputs, merged);
        }
        let live = self.source[table_role].live_manifest().unwrap_or(0);
        for number in 1..=live.saturating_sub(KEPT_MANIFESTS) {
            self.delete(&table_role.history(&format!("manifest_{number}")));
        }
        let table = &self.source[table_role];
        let is_named = |key: &String| table.manifests.values().flatten().any(|it| it.key == *key);
        let unnamed = table.parquets.keys().filter(|key| !is_named(key));
        for key in unnamed.cloned().collect::<Vec<_>>() {
            self.delete(&key);
        }
    }
}
