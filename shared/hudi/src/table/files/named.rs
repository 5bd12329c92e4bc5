//! What completed instants say about the files of one range.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_avro::{Leaf, Malformed};
use lakemirror_engine::verification::KeyRange;

use super::range::touches;
use crate::table::archive::{ArchivedInstant, Visitor};
use crate::table::data_file::{DataFile, FileGroup, is_data_path, logical_partition};
use crate::table::instant::commit::{CommitDecoder, Fact, names_a_stray};
use crate::table::instant::undo::RolledBack;
use crate::table::state::TableState;
use crate::table::support::{has_blobs, is_external};
use crate::table::timeline::{Action, State, is_initial};

/// What an instant records about a file.
#[derive(Clone)]
pub(crate) struct Named {
    /// 0 if it does not say.
    pub size: u64,
    /// The instant or history file that names it.
    pub by: String,
    /// A rollback names it, and no commit.
    pub is_rollback_log: bool,
    /// The time that decides which base file it belongs to.
    pub(super) order: String,
}

/// Where a replacecommit lies. Readers hide its groups only while it is active
/// (`AbstractTableFileSystemView.resetFileGroupsReplaced`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Active,
    Archive,
}

#[derive(Default)]
pub(super) struct Group {
    pub newest_base: String,
    /// The time in the name of its oldest named file.
    pub first: Option<String>,
    pub replaced: Option<Place>,
    /// Named files that neither side has, and that are not known to be superseded.
    pub absent: BTreeMap<String, Named>,
}

impl Group {
    fn needs(&self, named: &Named) -> bool {
        self.replaced.is_none() && named.order >= self.newest_base
    }

    pub fn note_base(&mut self, time: &str) {
        if self.newest_base.as_str() < time {
            time.clone_into(&mut self.newest_base);
            self.forget_superseded();
        }
    }

    fn forget_superseded(&mut self) {
        let mut absent = std::mem::take(&mut self.absent);
        absent.retain(|_, named| self.needs(named));
        self.absent = absent;
    }
}

#[derive(Default)]
pub(super) struct NamedFiles {
    pub groups: BTreeMap<FileGroup, Group>,
    /// Named files that either side has.
    pub listed: BTreeMap<String, Named>,
    /// When a deltacommit last wrote a base file in each index of a metadata table. That is when
    /// the index was built; its files from before went with an earlier index of that name.
    pub built: BTreeMap<String, String>,
    /// The folders in which an active replacecommit hides file groups.
    pub replaced_folders: BTreeSet<String>,
    /// The time of the oldest commit that names a file.
    pub oldest: Option<String>,
    /// Times in the names of files that only the source has, and of no file that an instant names.
    pub unclaimed: BTreeSet<String>,
    /// An instant, and a path that it names which is no file of the table's own.
    pub foreign: Option<(String, String)>,
    pub has_blobs: bool,
}

/// Takes the leaves of commits and rollbacks, one instant after another.
pub(super) struct Reading<'a> {
    files: &'a mut NamedFiles,
    range: &'a KeyRange,
    table: &'a TableState,
    key: &'a str,
    place: Place,
    commit: CommitDecoder,
    rollback: RolledBack,
    requested: String,
    completion: Option<String>,
    is_delta: bool,
    /// Every instant so far could be decoded.
    pub is_whole: bool,
}

impl<'a> Reading<'a> {
    pub fn new(
        files: &'a mut NamedFiles,
        range: &'a KeyRange,
        table: &'a TableState,
        (key, place): (&'a str, Place),
    ) -> Self {
        Self {
            files,
            range,
            table,
            key,
            place,
            commit: CommitDecoder::default(),
            rollback: RolledBack::default(),
            requested: String::new(),
            completion: None,
            is_delta: false,
            is_whole: true,
        }
    }

    pub fn begin(&mut self, requested: &str, completion: Option<&str>, action: &Action) {
        requested.clone_into(&mut self.requested);
        self.completion = completion.map(str::to_owned);
        self.is_delta = *action == Action::DeltaCommit;
    }

    /// A version 6 rollback adds logs, and keeps those that it cancels.
    pub fn finish(&mut self) {
        let rollback = std::mem::take(&mut self.rollback);
        self.completion = None;
        if !rollback.command_logs.is_empty() {
            let logs = rollback.command_logs.into_keys();
            logs.chain(rollback.failed_logs.into_keys())
                .filter(|key| !rollback.deleted.contains(key))
                .for_each(|key| self.name(key, 0, true));
        }
    }

    fn name(&mut self, key: String, size: u64, is_rollback_log: bool) {
        let files = &mut *self.files;
        if !is_data_path(&key) || is_external(&key) {
            if self.place == Place::Active || is_external(&key) {
                files.foreign.get_or_insert((self.key.to_owned(), key));
            }
            return;
        }
        let file = match DataFile::parse(&key) {
            Some(file) => file,
            None if self.place == Place::Active => DataFile::alone(&key),
            None => return,
        };
        // Not the file's own time: a version 6 log has that of a base file, whose commit may be gone.
        let writer = self.requested.as_str();
        if !is_rollback_log && files.oldest.as_deref().is_none_or(|it| writer < it) {
            files.oldest = Some(writer.to_owned());
        }
        files.unclaimed.remove(file.time);
        let is_build = self.table.is_metadata_table() && self.is_delta && !file.is_log;
        let completion = self.completion.as_deref();
        // A log joins the newest base file that was requested before the log's commit completed
        // (`HoodieFileGroup.getBaseInstantTime`). Writers add to an index from its indexer's time
        // on; an initial time says nothing of when that was.
        let order = completion.filter(|_| file.is_log || (is_build && is_initial(file.time)));
        let order = order.unwrap_or(file.time).to_owned();
        if is_build {
            let built = files.built.entry(logical_partition(&key).to_owned());
            let built = built.or_default();
            *built = order.clone().max(std::mem::take(built));
        }
        if !(touches(self.range, &file.group()) || self.range.spans(&key)) {
            return;
        }
        let group = files.groups.entry(file.group()).or_default();
        if group.first.as_deref().is_none_or(|first| file.time < first) {
            group.first = Some(file.time.to_owned());
        }
        if !file.is_log {
            group.note_base(file.time);
        }
        let named = Named {
            size,
            by: self.key.to_owned(),
            is_rollback_log,
            order,
        };
        if self.range.get(&key).is_some() {
            // Where files can be appended to, later commits name a log again.
            if files.listed.get(&key).is_none_or(|it| it.size < size) {
                files.listed.insert(key, named);
            }
        } else if self.range.spans(&key) && group.needs(&named) {
            group.absent.entry(key).or_insert(named);
        }
    }

    fn replace(&mut self, group: FileGroup) {
        if self.place == Place::Active {
            self.files.replaced_folders.insert(group.0.clone());
        }
        if touches(self.range, &group) {
            let group = self.files.groups.entry(group).or_default();
            group.replaced.get_or_insert(self.place);
            group.forget_superseded();
        }
    }
}

pub(super) fn names_files(action: &Action) -> bool {
    action.is_write() || *action == Action::Rollback
}

impl Visitor for Reading<'_> {
    fn wants(&self, _requested: &str, action: &Action) -> bool {
        names_files(action)
    }

    fn start(&mut self, instant: &ArchivedInstant<'_>) {
        self.begin(instant.requested, instant.completion, &instant.action);
    }

    fn leaf(&mut self, path: &[&str], leaf: Leaf<'_>) {
        self.rollback.visit(path, leaf);
        if let (["extraMetadata", "schema"], Leaf::Text(schema)) = (path, leaf) {
            self.files.has_blobs |= self.place == Place::Active && has_blobs(schema);
        }
        match self.commit.visit(path, leaf) {
            Some(Fact::Wrote(it)) if names_a_stray(path) && self.range.get(&it.path).is_none() => {}
            Some(Fact::Wrote(written)) => self.name(written.path, written.size, false),
            Some(Fact::Replaced(group)) => self.replace(group),
            _ => {}
        }
    }

    fn end(&mut self, instant: &ArchivedInstant<'_>, content: Option<Result<(), Malformed>>) {
        let is_completed = instant.state == State::Completed;
        self.is_whole &=
            !(is_completed && names_files(&instant.action)) || matches!(content, Some(Ok(())));
        self.finish();
    }
}
