//! Whether a table needs a file, and if not, why not.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use lakemirror_engine::location::join_key;
use lakemirror_engine::reader::PARALLEL_READS;
use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{Reader, Result};

use super::named::{Named, NamedFiles, Place, Reading, names_files};
use super::range::{Holder, all_under};
use super::record_index;
use crate::table::archive::{self, Visitor};
use crate::table::data_file::{
    DataFile, FileGroup, PARTITION_MARKER, log_version, logical_partition,
};
use crate::table::layout::{HistoryFileName, file_name};
use crate::table::listing::former_history_keys;
use crate::table::metadata_table::FILES;
use crate::table::state::TableState;
use crate::table::support::{check_path, is_external};
use crate::table::timeline::is_initial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileStatus {
    /// A reader of the latest snapshot opens it.
    Live,
    /// Its file group has a newer base file, so a cleaner may take it.
    Superseded,
    /// An active replacecommit hides its file group.
    Replaced,
    /// That replacecommit is archived, so readers would take its rows for live again.
    Resurrected,
    /// No completed instant wrote it.
    Uncommitted,
}

/// One table's view of the files in one range. It starts from the active timeline, and lists a
/// file group or reads the archive only when a question needs that.
pub(crate) struct FileIndex<'a> {
    table: &'a TableState,
    range: &'a KeyRange,
    holder: Holder,
    files: NamedFiles,
    /// The table's base files, for each group that was asked about.
    bases: BTreeMap<FileGroup, Vec<String>>,
    /// History files, oldest first. `None` until the first is needed.
    unread: Option<Vec<String>>,
    is_undamaged: bool,
}

impl<'a> FileIndex<'a> {
    /// `holder` says which side of the range is this table's.
    pub async fn read(table: &'a TableState, range: &'a KeyRange, holder: Holder) -> Result<Self> {
        let mut index = Self {
            table,
            range,
            holder,
            files: NamedFiles::default(),
            bases: BTreeMap::new(),
            unread: None,
            is_undamaged: true,
        };
        let uncopied = range.pairs.iter().filter(|pair| pair.mirror.is_none());
        let times = uncopied.filter_map(|pair| Some(DataFile::parse(&pair.key)?.time));
        index.files.unclaimed.extend(times.map(str::to_owned));
        let mut instants = Vec::new();
        for file in table.timeline().files() {
            if file.is_completed() && names_files(&file.name.action) {
                let spooled = table.reader.spool(&file.object.key);
                instants.push(async move { spooled.await.map(|spooled| (file, spooled)) });
            }
        }
        let mut instants = futures::stream::iter(instants).buffered(PARALLEL_READS);
        while let Some((file, spooled)) = instants.try_next().await? {
            let mut reading = index.reading(&file.object.key, Place::Active);
            let name = &file.name;
            reading.begin(&name.requested, name.completion.as_deref(), &name.action);
            let walked = spooled.map(|spooled| {
                lakemirror_avro::walk(spooled.into_read(), &mut |path, leaf| {
                    reading.leaf(path, leaf)
                })
            });
            reading.finish();
            index.is_undamaged &= matches!(walked, Some(Ok(())));
        }
        Ok(index)
    }

    fn reading<'r>(&'r mut self, key: &'r str, place: Place) -> Reading<'r> {
        Reading::new(&mut self.files, self.range, self.table, (key, place))
    }

    pub async fn read_whole_archive(&mut self) -> Result<()> {
        while self.read_one_history_file("").await? {}
        Ok(())
    }

    /// Reads the history that `holder` had before a downgrade, which can fail to convert commits.
    pub async fn read_former_history(&mut self, holder: &Reader) -> Result<()> {
        for key in &former_history_keys(holder, &self.table.layout().counterpart()).await? {
            let mut reading = self.reading(key, Place::Archive);
            // What a damaged file fails to name stays live, which is the safe side.
            let _ = archive::visit(holder, key, key, &mut reading).await?;
        }
        Ok(())
    }

    /// Reads one that spans `time`, or else the newest. Returns false if none was left.
    async fn read_one_history_file(&mut self, time: &str) -> Result<bool> {
        let table = self.table;
        let unread = match &mut self.unread {
            Some(unread) => unread,
            none => {
                let keys = table.archive_keys().await?;
                self.is_undamaged &= keys.is_some();
                none.insert(keys.unwrap_or_default())
            }
        };
        let spans =
            |key: &String| HistoryFileName::parse(file_name(key)).is_some_and(|it| it.spans(time));
        let spanning = unread.iter().rposition(spans);
        let Some(key) = spanning
            .map(|it| unread.remove(it))
            .or_else(|| unread.pop())
        else {
            return Ok(false);
        };
        let mut reading = self.reading(&key, Place::Archive);
        let read = archive::visit(&table.reader, &key, &key, &mut reading).await?;
        self.is_undamaged &= reading.is_whole && read.is_ok();
        Ok(true)
    }

    /// Refuses a table whose commits, as far as they were read, name files that are not its own.
    pub fn check_paths(&self) -> Result<()> {
        let foreign = self.files.foreign.as_ref();
        foreign.map_or(Ok(()), |(by, path)| {
            check_path(&self.table.reader, by, path)
        })
    }

    /// As [`FileIndex::check_paths`], only for a table over another format's files.
    pub fn check_not_external(&self) -> Result<()> {
        match &self.files.foreign {
            Some((_, path)) if is_external(path) => self.check_paths(),
            _ => Ok(()),
        }
    }

    pub fn has_blobs(&self) -> bool {
        self.files.has_blobs
    }

    /// For a file that either side has.
    pub fn named(&self, key: &str) -> Option<&Named> {
        self.files.listed.get(key)
    }

    /// Whether an instant names this log, or a rollback added a later one to its slice. A rollback by
    /// listing does not name the logs that it cancels, and a compaction's plan may.
    pub fn accounts_for_log(&self, key: &str) -> bool {
        let is_cancelled = log_version(key).is_some_and(|(slice, version)| {
            let from_slice = self.files.listed.range(slice.to_owned()..);
            let mut logs = from_slice.take_while(|(other, _)| other.starts_with(slice));
            logs.any(|(other, it)| {
                it.is_rollback_log && log_version(other) > Some((slice, version))
            })
        });
        is_cancelled || self.named(key).is_some()
    }

    /// The named files that this table lacks, leaving out some that it no longer needs.
    pub fn lacking(&self) -> Vec<(String, Named)> {
        let is_lacking = |(key, _): &(&String, &Named)| {
            let pair = self.range.get(key);
            pair.is_none_or(|pair| self.holder.object(pair).is_none())
        };
        let absent = self.files.groups.values().flat_map(|group| &group.absent);
        let lacking = self.files.listed.iter().filter(is_lacking).chain(absent);
        lacking.map(|(key, it)| (key.clone(), it.clone())).collect()
    }

    /// An active replacecommit hides a file group in this folder.
    pub fn is_replaced_in(&self, folder: &str) -> bool {
        self.files.replaced_folders.contains(folder)
    }

    /// Some commit wrote to this file's group.
    pub fn knows_group(&self, file: &DataFile<'_>) -> bool {
        let group = self.files.groups.get(&file.group());
        group.is_some_and(|group| group.first.is_some())
    }

    /// Some commit wrote a file with an earlier time to this file's group.
    pub fn has_older_file(&self, file: &DataFile<'_>) -> bool {
        let group = self.files.groups.get(&file.group());
        group.is_some_and(|it| it.first.as_deref().is_some_and(|first| first < file.time))
    }

    /// Every instant and history file was read, and none was damaged.
    pub fn is_whole(&self) -> bool {
        self.is_undamaged && self.unread.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether an instant would name this file if one had written it. History may have been
    /// deleted from its old end.
    pub fn covers(&self, file: &DataFile<'_>) -> bool {
        let oldest = self.files.oldest.as_deref();
        self.is_whole() && oldest.is_some_and(|oldest| oldest <= file.time)
    }

    /// Whether this is a base file of a write that never completed, hidden by a newer one. Readers
    /// take it for committed once archival has passed it, but no snapshot is of its time.
    pub fn is_hidden_leftover(&self, key: &str, file: &DataFile<'_>) -> bool {
        !file.is_log
            && self.is_of_a_failed_write(file)
            && self.known_status(key, file) == FileStatus::Superseded
    }

    /// Whether this is a placeholder that a write made for a new partition before it failed. No
    /// rollback removes it, and the next write to that partition makes its own.
    pub fn is_abandoned_placeholder(&self, key: &str, file: &DataFile<'_>) -> bool {
        self.table.is_placeholder(file)
            && record_index::prefix_of_log(key).is_some()
            && !is_initial(file.time)
            && self.is_of_a_failed_write(file)
    }

    /// For a file that the mirror lacks.
    fn is_of_a_failed_write(&self, file: &DataFile<'_>) -> bool {
        self.covers(file) && self.files.unclaimed.contains(file.time)
    }

    /// Whether the instants that were read have replaced this file with a newer one.
    pub fn is_known_superseded(&self, key: &str) -> bool {
        DataFile::parse(key).is_some_and(|it| self.known_status(key, &it) == FileStatus::Superseded)
    }

    /// Whether an active replacecommit hides this file.
    pub fn is_known_replaced(&self, key: &str) -> bool {
        DataFile::parse(key).is_some_and(|it| self.known_status(key, &it) == FileStatus::Replaced)
    }

    /// The status of a file in the range, whether or not this table has it.
    pub async fn status(&mut self, key: &str) -> Result<FileStatus> {
        let file = DataFile::parse(key).unwrap_or_else(|| DataFile::alone(key));
        if self.known_status(key, &file) == FileStatus::Live {
            self.list_bases(&file).await?;
        }
        while self.known_status(key, &file) == FileStatus::Live
            && self.read_one_history_file(file.time).await?
        {}
        Ok(self.known_status(key, &file))
    }

    /// Whether the table has a newer base file in this file's group, so that readers pass over it.
    /// From version 8 on they place a log by its commit, which must therefore be known.
    pub async fn is_hidden(&mut self, key: &str) -> Result<bool> {
        let Some(file) = DataFile::parse(key).filter(|_| !self.table.is_metadata_table()) else {
            return Ok(false);
        };
        let is_placed = !file.is_log || self.table.hides_writer(&file) || self.named(key).is_some();
        if !is_placed || self.known_status(key, &file) != FileStatus::Superseded {
            return Ok(false);
        }
        self.list_bases(&file).await?;
        let mut bases = self.bases[&file.group()].iter();
        Ok(bases.any(|it| DataFile::parse(it).is_some_and(|base| base.time > file.time)))
    }

    /// `Live` unless what has been read proves otherwise.
    fn known_status(&self, key: &str, file: &DataFile<'_>) -> FileStatus {
        if !(file.time.is_empty() || self.table.counts(file)) {
            return FileStatus::Uncommitted;
        }
        let Some(group) = self.files.groups.get(&file.group()) else {
            return FileStatus::Live;
        };
        let is_all_read = self.unread.as_ref().is_some_and(Vec::is_empty);
        let named = self.named(key).or_else(|| group.absent.get(key));
        // From version 8 on, only its commit's completion time places a log. One that is named
        // and absent is forgotten as soon as it is known to be superseded.
        let is_placed_by_name = !file.is_log
            || self.table.hides_writer(file)
            || self.table.is_placeholder(file)
            || self.range.get(key).is_none()
            || is_all_read;
        let order = named.map(|named| named.order.as_str());
        let order = order.or(is_placed_by_name.then_some(file.time));
        let built = self.files.built.get(logical_partition(key));
        let is_superseded = order.is_some_and(|order| {
            order < group.newest_base.as_str()
                || (named.is_some() && built.is_some_and(|built| order < built.as_str()))
        });
        // `CompactionAdminClient.unscheduleCompactionPlan` deletes the plan that a version 6 log
        // was named after, and renames the log.
        let is_unscheduled = self.table.hides_writer(file)
            && self.is_whole()
            && self.table.timeline().at(file.time).next().is_none()
            && group.newest_base.as_str() < file.time
            && self.has_older_file(file);
        match group.replaced {
            Some(Place::Active) => FileStatus::Replaced,
            Some(Place::Archive) => FileStatus::Resurrected,
            None if is_superseded => FileStatus::Superseded,
            None if is_unscheduled => FileStatus::Uncommitted,
            None => FileStatus::Live,
        }
    }

    /// A committed base file supersedes older ones, even if its commit cannot be read.
    async fn list_bases(&mut self, file: &DataFile<'_>) -> Result<()> {
        if self.bases.contains_key(&file.group()) {
            return Ok(());
        }
        let prefix = join_key(file.folder, &format!("{}_", file.file_id));
        let mut keys: Vec<String> = match all_under(self.range, &prefix) {
            Some(pairs) => {
                let held = pairs.iter().filter(|it| self.holder.object(it).is_some());
                held.map(|pair| pair.key.clone()).collect()
            }
            None => {
                let objects = self.table.reader.objects(&prefix).await?;
                objects.into_iter().map(|object| object.key).collect()
            }
        };
        keys.retain(|key| {
            DataFile::parse(key)
                .is_some_and(|it| it.group() == file.group() && self.table.counts(&it))
        });
        let group = self.files.groups.entry(file.group()).or_default();
        let times: BTreeSet<&str> = keys
            .iter()
            .filter_map(|key| Some(DataFile::parse(key)?.time))
            .collect();
        times.last().into_iter().for_each(|it| group.note_base(it));
        self.bases.insert(file.group(), keys);
        Ok(())
    }

    /// After [`FileIndex::status`] said `Live`: the base file that a retried task wrote in place
    /// of this one, under another token.
    pub fn twin(&self, key: &str) -> Option<&str> {
        let file = DataFile::parse(key).filter(|file| !file.is_log)?;
        let mut bases = self.bases.get(&file.group())?.iter().map(String::as_str);
        bases.find(|other| *other != key && DataFile::parse(other) == Some(file))
    }

    /// Whether an active commit of a source's metadata table wrote this file to an index that was
    /// dropped and built again since. An empty index has no base file to tell by, only its marker.
    pub async fn predates_its_index(&self, key: &str, named: &Named) -> Result<bool> {
        let index = logical_partition(key);
        let mut instants = self.table.timeline().files();
        let commit = instants.find(|file| file.object.key == named.by);
        let Some(commit) = commit.filter(|_| self.table.is_metadata_table() && index != FILES)
        else {
            return Ok(false);
        };
        let prefix = join_key(index, PARTITION_MARKER);
        let markers = self.table.reader.objects(&prefix).await?;
        Ok(markers
            .iter()
            .all(|it| it.modified >= commit.object.modified))
    }
}
