//! What one completed commit or rollback did to files, including what it does not name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Result, Transfer};

use super::record_index;
use crate::table::data_file::{DataFile, FileGroup, is_data_path, log_version, split_folder};
use crate::table::instant::commit::{CommitDecoder, Fact, names_a_stray};
use crate::table::instant::undo::RolledBack;
use crate::table::instant::walk_file;
use crate::table::partition;
use crate::table::state::TableState;
use crate::table::support::{check_path, has_blobs};
use crate::table::timeline::{Action, Instant, InstantFile};

#[derive(Debug, Default)]
pub(crate) struct InstantFiles {
    /// They cancel blocks in `files`, so they go first.
    pub command_logs: Vec<Transfer>,
    pub files: Vec<Transfer>,
    /// How many files the commit names, in or out of the range that was asked for.
    pub named: usize,
    /// Partitions that may be new.
    pub folders: BTreeSet<String>,
    pub deletes: Vec<String>,
    replaced: BTreeSet<FileGroup>,
    pub has_schema_history: bool,
    pub has_blobs: bool,
    /// It names a log as writers do on the other side of version 8 from the table's present one.
    pub has_log_of_another_version: bool,
}

impl InstantFiles {
    /// `None` if the instant's content does not tell: empty never means "no files".
    pub async fn of(
        table: &TableState,
        file: &InstantFile,
        range: Range<usize>,
    ) -> Result<Option<Self>> {
        let files = match &file.name.action {
            Action::Rollback => Self::of_rollback(table, file).await?,
            action if action.is_write() => Self::of_commit(table, file, range).await?,
            _ => Some(Self::default()),
        };
        let Some(mut files) = files else {
            return Ok(None);
        };
        for key in files.copies().map(|it| &it.key).chain(&files.deletes) {
            check_path(&table.reader, &file.object.key, key)?;
        }
        if table.is_metadata_table() && file.name.action == Action::DeltaCommit {
            files.find_placeholders(table, &file.name.requested).await?;
        }
        files.find_failed_logs(table).await?;
        Ok(Some(files))
    }

    pub fn copies(&self) -> impl Iterator<Item = &Transfer> {
        self.command_logs.iter().chain(&self.files)
    }

    /// The file groups that it replaced in partitions which it did not write to.
    pub fn dropped(&self) -> BTreeSet<FileGroup> {
        let written = BTreeSet::from_iter(self.files.iter().map(|it| split_folder(&it.key).0));
        let replaced = self.replaced.iter().cloned();
        (replaced.filter(|(folder, _)| !written.contains(folder.as_str()))).collect()
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.command_logs.retain(|file| keep(&file.key));
        self.files.retain(|file| keep(&file.key));
    }

    async fn of_commit(
        table: &TableState,
        file: &InstantFile,
        range: Range<usize>,
    ) -> Result<Option<Self>> {
        let (mut files, mut decoder) = (Self::default(), CommitDecoder::default());
        let (mut doubtful, mut follows_another_commit) = (Vec::new(), false);
        let time = file.name.requested.as_str();
        let read = walk_file(&table.reader, &file.object.key, |path, leaf| {
            if let (["extraMetadata", "schema"], Leaf::Text(schema)) = (path, leaf) {
                files.has_blobs = has_blobs(schema);
            }
            if let (["partitionToWriteStats", _, ITEM, "prevCommit"], Leaf::Text(previous)) =
                (path, leaf)
            {
                follows_another_commit = !["", "null", time].contains(&previous);
            }
            match decoder.visit(path, leaf) {
                Some(Fact::Wrote(written)) => {
                    if matches!(leaf, Leaf::End) && std::mem::take(&mut follows_another_commit) {
                        // Below version 8 such a log has its slice's time, and from then on its own.
                        let log = DataFile::parse(&written.path).filter(|it| it.is_log);
                        files.has_log_of_another_version |= log.is_some_and(|it| {
                            (it.time == time) != (table.properties().version >= 8)
                        });
                    }
                    if range.contains(&files.named) {
                        if !written.has_predecessor {
                            files
                                .folders
                                .insert(partition::of(table.role, &written.path));
                        }
                        let list = if names_a_stray(path) {
                            &mut doubtful
                        } else {
                            &mut files.files
                        };
                        list.push(unpinned(written.path, written.size));
                    }
                    files.named += 1;
                }
                Some(Fact::Replaced(group)) => drop(files.replaced.insert(group)),
                Some(Fact::HasSchemaHistory) => files.has_schema_history = true,
                None => {}
            }
        });
        if read.await?.is_err() {
            return Ok(None);
        }
        doubtful.retain(|file| is_data_path(&file.key));
        let found = read_all(doubtful.iter().map(|file| table.reader.head(&file.key))).await?;
        let present = doubtful
            .into_iter()
            .zip(found)
            .filter(|(_, it)| it.is_some());
        files.files.extend(present.map(|(file, _)| file));
        Ok(Some(files))
    }

    async fn of_rollback(table: &TableState, file: &InstantFile) -> Result<Option<Self>> {
        let (reader, mut rolled_back) = (&table.reader, RolledBack::default());
        let mut visit = |path: &[&str], leaf: Leaf<'_>| rolled_back.visit(path, leaf);
        // A second attempt reports only what the first left, so the plan counts too.
        if let Some(plan) = table.timeline().get(&file.id()).and_then(Instant::plan) {
            let _ = walk_file(reader, &plan.object.key, &mut visit).await?;
        }
        if walk_file(reader, &file.object.key, visit).await?.is_err() {
            return Ok(None);
        }
        // A compaction runs again under the same time, and may write the same names.
        let is_undone = |key: &String| {
            DataFile::parse(key).is_none_or(|it| !table.timeline().has_completed_at(it.time))
        };
        let transfers = |logs: BTreeMap<String, u64>| {
            let logs = logs.into_iter();
            logs.map(|(key, size)| unpinned(key, size)).collect()
        };
        let deleted = rolled_back.deleted;
        rolled_back
            .failed_logs
            .retain(|key, _| !deleted.contains(key) && !rolled_back.command_logs.is_empty());
        // A failed write leaves the markers of the partitions that it began.
        let touched = deleted.iter().chain(rolled_back.command_logs.keys());
        Ok(Some(Self {
            folders: touched.map(|key| partition::of(table.role, key)).collect(),
            command_logs: transfers(rolled_back.command_logs),
            files: transfers(rolled_back.failed_logs),
            deletes: deleted.into_iter().filter(is_undone).collect(),
            ..Self::default()
        }))
    }

    async fn find_placeholders(&mut self, table: &TableState, time: &str) -> Result<()> {
        let prefixes = self
            .files
            .iter()
            .filter_map(|it| record_index::prefix_of_log(&it.key));
        let found = record_index::placeholders(&table.reader, &prefixes.collect(), time).await?;
        self.add_unnamed(found);
        Ok(())
    }

    /// Before version 6, or by listing, a rollback names its own logs and not those that they cancel.
    async fn find_failed_logs(&mut self, table: &TableState) -> Result<()> {
        let named = self.files.iter().filter_map(|it| log_version(&it.key));
        let named = BTreeSet::from_iter(named.map(|(slice, _)| slice));
        let commands = (self.command_logs.iter()).filter_map(|it| log_version(&it.key));
        let mut cancelled = Vec::new();
        for (slice, version) in commands.filter(|(slice, _)| !named.contains(slice)) {
            let mut logs = table.reader.objects(slice).await?;
            logs.retain(|it| {
                log_version(&it.key).is_some_and(|log| log.0 == slice && log.1 < version)
            });
            cancelled.append(&mut logs);
        }
        self.add_unnamed(cancelled);
        Ok(())
    }

    fn add_unnamed(&mut self, mut objects: Vec<Object>) {
        objects.retain(|object| self.copies().all(|named| named.key != object.key));
        self.files
            .extend(objects.into_iter().map(|it| unpinned(it.key, it.size)));
    }
}

fn unpinned(key: String, size: u64) -> Transfer {
    Transfer {
        key,
        size,
        etag: None,
    }
}
