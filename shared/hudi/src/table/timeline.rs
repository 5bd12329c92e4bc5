//! Instants: their file names, and the groups that those files form.

use std::collections::BTreeMap;

use lakemirror_engine::{Object, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Requested,
    Inflight,
    Completed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Commit,
    DeltaCommit,
    ReplaceCommit,
    Compaction,
    LogCompaction,
    Clustering,
    Clean,
    Rollback,
    Restore,
    Indexing,
    Savepoint,
    SchemaCommit,
    /// Of a later Hudi or a fork. It is mirrored like any other.
    Unknown(String),
}

impl Action {
    const KNOWN: [Self; 12] = [
        Self::Commit,
        Self::DeltaCommit,
        Self::ReplaceCommit,
        Self::Compaction,
        Self::LogCompaction,
        Self::Clustering,
        Self::Clean,
        Self::Rollback,
        Self::Restore,
        Self::Indexing,
        Self::Savepoint,
        Self::SchemaCommit,
    ];

    pub fn parse(name: &str) -> Self {
        let known = Self::KNOWN.into_iter().find(|action| action.name() == name);
        known.unwrap_or_else(|| Self::Unknown(name.to_owned()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Commit => "commit",
            Self::DeltaCommit => "deltacommit",
            Self::ReplaceCommit => "replacecommit",
            Self::Compaction => "compaction",
            Self::LogCompaction => "logcompaction",
            Self::Clustering => "clustering",
            Self::Clean => "clean",
            Self::Rollback => "rollback",
            Self::Restore => "restore",
            Self::Indexing => "indexing",
            Self::Savepoint => "savepoint",
            Self::SchemaCommit => "schemacommit",
            Self::Unknown(name) => name,
        }
    }

    /// The action in the completed file's name.
    pub fn completes_as(&self) -> Self {
        match self {
            Self::Compaction => Self::Commit,
            Self::LogCompaction => Self::DeltaCommit,
            Self::Clustering => Self::ReplaceCommit,
            other => other.clone(),
        }
    }

    /// It writes data files.
    pub fn is_write(&self) -> bool {
        matches!(
            self.completes_as(),
            Self::Commit | Self::DeltaCommit | Self::ReplaceCommit
        )
    }

    /// A write whose pending files hold no plan that a table service could run.
    pub(crate) fn is_plain_write(&self) -> bool {
        matches!(self, Self::Commit | Self::DeltaCommit)
    }
}

/// Times are digit strings of 14 to 20 places, and compare as strings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstantName {
    pub requested: String,
    /// Only layout V2 names it.
    pub completion: Option<String>,
    pub action: Action,
    pub state: State,
}

impl InstantName {
    pub fn parse(name: &str) -> Option<Self> {
        let (times, rest) = name.split_once('.')?;
        let (action, state) = match rest.split_once('.') {
            None if rest == "inflight" => ("commit", State::Inflight),
            None => (rest, State::Completed),
            Some((action, "requested")) => (action, State::Requested),
            Some((action, "inflight")) => (action, State::Inflight),
            Some(_) => return None,
        };
        let (requested, completion) = match times.split_once('_') {
            Some((requested, completion)) if state == State::Completed => {
                (requested, Some(completion))
            }
            _ => (times, None),
        };
        let is_action = action.starts_with(|c: char| c.is_ascii_alphabetic())
            && action
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !matches!(action, "tmp" | "crc" | "bak" | "requested" | "parquet");
        (is_action && is_digits(requested) && completion.is_none_or(is_digits)).then(|| Self {
            requested: requested.to_owned(),
            completion: completion.map(str::to_owned),
            action: Action::parse(action),
            state,
        })
    }
}

/// A savepoint shares its commit's time, so the time alone names no instant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstantId {
    pub time: String,
    /// As completed.
    pub action: Action,
}

pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Of a time with milliseconds. Version 6 appends more to those of a metadata table's own instants.
pub(crate) const TIME_DIGITS: usize = 17;

/// Hudi gives the same times to every table's bootstrap and every index's first commit.
pub fn is_initial(time: &str) -> bool {
    time.starts_with("0000000000000")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstantFile {
    pub name: InstantName,
    pub object: Object,
}

impl InstantFile {
    pub fn is_completed(&self) -> bool {
        self.name.state == State::Completed
    }

    pub(crate) fn id(&self) -> InstantId {
        InstantId {
            time: self.name.requested.clone(),
            action: self.name.action.completes_as(),
        }
    }

    /// Hudi reads it, so it must not be empty: a completed instant, or the plan of a table service.
    pub(crate) fn needs_content(&self) -> bool {
        let has_plan = matches!(
            self.name.action,
            Action::Clean
                | Action::Rollback
                | Action::Restore
                | Action::Compaction
                | Action::LogCompaction
                | Action::Clustering
        );
        self.is_completed() || (has_plan && self.name.state == State::Requested)
    }

    pub(crate) fn lacks_content(&self) -> bool {
        self.object.size == 0 && self.needs_content()
    }

    /// It holds the source's absolute paths, and a writer that found it pending would delete them
    /// (`CleanActionExecutor`, `BaseRollbackHelper`).
    pub(crate) fn is_runnable_plan(&self) -> bool {
        !self.is_completed()
            && matches!(
                self.name.action,
                Action::Clean | Action::Rollback | Action::Restore
            )
    }

    /// Sorts completed files of one layout. V1's completion time is the modification time.
    pub fn completion_order(&self) -> (Option<&str>, Option<Time>, &str) {
        let completion = self.name.completion.as_deref();
        let modified = completion.is_none().then_some(self.object.modified);
        (completion, modified, &self.name.requested)
    }
}

/// All files of one instant. Any of its states may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instant {
    pub id: InstantId,
    pub files: Vec<InstantFile>,
}

impl Instant {
    pub fn completed(&self) -> Option<&InstantFile> {
        self.files.iter().find(|file| file.is_completed())
    }

    pub fn is_completed(&self) -> bool {
        self.completed().is_some()
    }

    /// Hudi deletes plans, savepoints and empty cleans and rollbacks, and records nothing. So the
    /// absence of one says nothing about a table.
    pub(crate) fn goes_without_record(&self) -> bool {
        self.completed().is_none_or(|file| match self.id.action {
            Action::Savepoint => true,
            Action::Clean | Action::Rollback => file.object.size == 0,
            _ => false,
        })
    }

    pub fn pending(&self) -> impl Iterator<Item = &InstantFile> {
        self.files.iter().filter(|file| !file.is_completed())
    }

    pub fn plan(&self) -> Option<&InstantFile> {
        self.files
            .iter()
            .find(|file| file.name.state == State::Requested)
    }

    pub fn file(&self, key: &str) -> Option<&InstantFile> {
        self.files.iter().find(|file| file.object.key == key)
    }
}

/// An active timeline, in the order of requested times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline(BTreeMap<InstantId, Instant>);

impl Timeline {
    pub fn add(&mut self, file: InstantFile) {
        let id = file.id();
        let new = || Instant {
            id: id.clone(),
            files: Vec::new(),
        };
        self.0
            .entry(id.clone())
            .or_insert_with(new)
            .files
            .push(file);
    }

    pub fn get(&self, id: &InstantId) -> Option<&Instant> {
        self.0.get(id)
    }

    pub fn has_completed(&self, id: &InstantId) -> bool {
        self.get(id).is_some_and(Instant::is_completed)
    }

    /// Whatever its action.
    pub(crate) fn has_completed_at(&self, time: &str) -> bool {
        self.at(time).any(Instant::is_completed)
    }

    /// The instants with this requested time.
    pub fn at<'a>(&'a self, time: &'a str) -> impl Iterator<Item = &'a Instant> {
        let first = InstantId {
            time: time.to_owned(),
            action: Action::Commit,
        };
        self.0
            .range(first..)
            .map(|(_, instant)| instant)
            .take_while(move |it| it.id.time == time)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.0.values()
    }

    pub fn files(&self) -> impl Iterator<Item = &InstantFile> {
        self.iter().flat_map(|instant| &instant.files)
    }

    pub fn completed(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.iter().filter(|instant| instant.is_completed())
    }

    /// The completed write with the latest requested time.
    pub fn last_commit(&self) -> Option<&Instant> {
        self.completed()
            .rfind(|instant| instant.id.action.is_write())
    }

    /// The completed files, unless empty, of the cleans that have no other file.
    pub(crate) fn cleans_without_a_plan(&self) -> impl Iterator<Item = &InstantFile> {
        let cleans = self.iter().filter(|it| it.id.action == Action::Clean);
        let bare = cleans.filter(|it| it.pending().next().is_none());
        (bare.filter_map(Instant::completed)).filter(|file| file.object.size > 0)
    }

    /// A pending instant that no later write has overtaken. Any other was abandoned.
    pub(crate) fn is_running(&self, instant: &Instant) -> bool {
        !instant.is_completed()
            && self
                .last_commit()
                .is_none_or(|last| last.id.time <= instant.id.time)
    }

    pub(crate) fn running_restore(&self) -> Option<&Instant> {
        self.iter()
            .find(|it| it.id.action == Action::Restore && self.is_running(it))
    }

    /// Hudi's rule for a file's instant: completed, or older than the first active write
    /// (`HoodieFileGroup.isFileSliceCommitted`).
    pub fn is_committed(&self, time: &str) -> bool {
        let mut writes = self.at(time).filter(|instant| instant.id.action.is_write());
        if let Some(write) = writes.next() {
            return write.is_completed();
        }
        let saved = |time: &str| self.at(time).any(|it| it.id.action == Action::Savepoint);
        let mut writes = self.iter().filter(|instant| instant.id.action.is_write());
        // Archival may pass a savepoint, so a saved commit is not the start.
        let first = writes.find(|instant| !saved(&instant.id.time));
        let start = first.or_else(|| self.last_commit());
        self.last_commit().is_some() && start.is_some_and(|start| time < start.id.time.as_str())
    }

    pub fn retain_files(&mut self, mut keep: impl FnMut(&InstantFile) -> bool) {
        self.0.retain(|_, instant| {
            instant.files.retain(&mut keep);
            !instant.files.is_empty()
        });
    }
}
