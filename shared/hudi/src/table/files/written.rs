//! What one completed commit or rollback did to files, including what it does not name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use lakemirror_avro::Leaf;
use lakemirror_engine::location::join_key;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Result, Transfer};

use crate::table::data_file::{DataFile, FileGroup};
use crate::table::instant::commit::{CommitDecoder, Fact};
use crate::table::instant::undo::RolledBack;
use crate::table::instant::walk_file;
use crate::table::partition;
use crate::table::state::TableState;
use crate::table::support::{check_path, has_blobs};
use crate::table::timeline::{Action, Instant, InstantFile};

/// The file ids of the record index: this, the data partition if the index is partitioned, and a
/// number (`HoodieTableMetadataUtil.getFileIDForFileGroup`).
const RECORD_INDEX_ID: &str = "record-index-";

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
    pub replaced: BTreeSet<FileGroup>,
    pub has_schema_history: bool,
    pub has_blobs: bool,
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
        if table.properties().version < 6 {
            files.find_failed_logs(table).await?;
        }
        Ok(Some(files))
    }

    pub fn copies(&self) -> impl Iterator<Item = &Transfer> {
        self.command_logs.iter().chain(&self.files)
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
        let read = walk_file(&table.reader, &file.object.key, |path, leaf| {
            if let (["extraMetadata", "schema"], Leaf::Text(schema)) = (path, leaf) {
                files.has_blobs = has_blobs(schema);
            }
            match decoder.visit(path, leaf) {
                Some(Fact::Wrote(written)) => {
                    if range.contains(&files.named) {
                        if !written.has_predecessor {
                            files
                                .folders
                                .insert(partition::of(table.role, &written.path));
                        }
                        files.files.push(unpinned(written.path, written.size));
                    }
                    files.named += 1;
                }
                Some(Fact::Replaced(group)) => drop(files.replaced.insert(group)),
                Some(Fact::HasSchemaHistory) => files.has_schema_history = true,
                None => {}
            }
        });
        Ok(read.await?.is_ok().then_some(files))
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
            DataFile::parse(key)
                .is_none_or(|it| !table.timeline().at(it.time).any(Instant::is_completed))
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

    /// A partitioned record index gets file groups for each new data partition during an ordinary
    /// commit. Lookups hash a key over the groups that they find, so an empty one matters too
    /// (`HoodieBackedTableMetadataWriter.initializeNewFileGroupsForPartitionedRLI`).
    async fn find_placeholders(&mut self, table: &TableState, time: &str) -> Result<()> {
        let family = |file: &Transfer| {
            let log = DataFile::parse(&file.key).filter(|it| it.is_log)?;
            let numbered = log.file_id.strip_prefix(RECORD_INDEX_ID)?;
            let partition = numbered.rsplitn(3, '-').nth(2)?;
            let prefix = format!(".{RECORD_INDEX_ID}{partition}-");
            Some(join_key(log.folder, &prefix))
        };
        let prefixes = self.files.iter().filter_map(family).collect();
        let is_placeholder = |it: &DataFile<'_>| it.is_placeholder && it.time == time;
        let found = self.unnamed_logs(table, &prefixes, is_placeholder).await?;
        self.files.extend(found);
        Ok(())
    }

    /// Before version 6 a rollback names its own logs, and not those that they cancel.
    async fn find_failed_logs(&mut self, table: &TableState) -> Result<()> {
        let slice = |log: &Transfer| Some(format!("{}.log.", log.key.rsplit_once(".log.")?.0));
        let prefixes = self.command_logs.iter().filter_map(slice).collect();
        let found = self.unnamed_logs(table, &prefixes, |_| true).await?;
        let version = |log: &Transfer| -> Option<u64> {
            log.key
                .rsplit_once(".log.")?
                .1
                .split('_')
                .next()?
                .parse()
                .ok()
        };
        let is_cancelled = |log: &Transfer| {
            let mut commands = self.command_logs.iter();
            commands.any(|it| slice(it) == slice(log) && version(log) < version(it))
        };
        let cancelled: Vec<Transfer> = found.into_iter().filter(is_cancelled).collect();
        self.files.extend(cancelled);
        Ok(())
    }

    async fn unnamed_logs(
        &self,
        table: &TableState,
        prefixes: &BTreeSet<String>,
        is_wanted: impl Fn(&DataFile<'_>) -> bool,
    ) -> Result<Vec<Transfer>> {
        let listings: Vec<_> = prefixes.iter().map(|it| table.reader.objects(it)).collect();
        let listed = read_all(listings).await?.into_iter().flatten();
        let named: BTreeSet<&str> = self.copies().map(|it| it.key.as_str()).collect();
        let is_unnamed = |object: &Object| {
            !named.contains(object.key.as_str())
                && DataFile::parse(&object.key).is_some_and(|file| is_wanted(&file))
        };
        // One prefix can start another.
        let unnamed: BTreeMap<String, u64> = listed
            .filter(is_unnamed)
            .map(|object| (object.key, object.size))
            .collect();
        let unnamed = unnamed.into_iter();
        Ok(unnamed.map(|(key, size)| unpinned(key, size)).collect())
    }
}

fn unpinned(key: String, size: u64) -> Transfer {
    Transfer {
        key,
        size,
        etag: None,
    }
}
