//! How far a scan has come, as the checkpoint stores it.

use std::collections::BTreeSet;

use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::{Context, Cursor, Stage, Time, Write};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::table_diff::TableDiff;
use crate::table::data_file::{DataFile, is_partition_marker};
use crate::table::listing::Digest;
use crate::table::state::TableRole;
use crate::table::timeline::{Action, InstantFile};

const SCAN_VERSION: u32 = 1;
/// A checkpoint must stay small, and archival takes the oldest first.
const MOST_EARLIER_REPLACEMENTS: usize = 256;
const HIDDEN: &str = "hidden-";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Scan {
    version: u32,
    pub baseline: Baseline,
    /// Which properties the mirror had when it began. The first release did not record them.
    #[serde(default)]
    mirror: Option<String>,
    /// Where the last range ended.
    pub after: Option<String>,
    pub is_finished: bool,
    pub files: usize,
    started: Time,
    /// How many lists of removals wait in the mirror.
    pub deferred: usize,
    /// One of them brings a file or removes a marker, so they must run in their order.
    #[serde(default)]
    pub is_ordered: bool,
    /// How many more lists there are of files that newer ones hide from the new snapshot.
    #[serde(default)]
    pub hidden: usize,
    /// The replacecommits that its baseline has moved past.
    #[serde(default)]
    pub replacing: BTreeSet<String>,
    /// The oldest that had completed when it began. Their files may go after it has copied them.
    #[serde(default)]
    pub replaced_before: BTreeSet<String>,
    /// Pending instants that had files removed: their next attempt may use the same names.
    pub retried: BTreeSet<String>,
    /// The oldest time of a file that was left out though no instant was listed for it.
    pub passed_over: Option<String>,
    pub may_share: bool,
    pub has_shared: bool,
    /// In a metadata table: the indexes whose partition marker was listed.
    #[serde(default)]
    pub marked: BTreeSet<String>,
}

/// The source at some moment. Up to its position, a scan has the files of all that was completed then.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Baseline {
    properties: String,
    pub newest: String,
    last_completion: (Option<String>, Option<Time>),
    pub last_commit: Option<String>,
    pub pending: BTreeSet<String>,
    pub archives: Option<(u64, Digest)>,
    pub manifest_version: u64,
}

impl Baseline {
    pub fn of(data: &TableDiff, table: &TableDiff) -> Self {
        let source = table.source_timeline();
        let completions = source.files().filter(|file| file.is_completed());
        Self {
            properties: properties_digest(data, table),
            newest: source
                .iter()
                .next_back()
                .map(|it| it.id.time.clone())
                .unwrap_or_default(),
            last_completion: completions.map(completion).max().unwrap_or_default(),
            last_commit: source.last_commit().map(|it| it.id.time.clone()),
            // A deltacommit takes the time of its commit, and may begin long after that. Until that
            // commit completes, a later range can still be planned without the deltacommit.
            pending: (source.iter().chain(data.source_timeline().iter()))
                .filter(|it| {
                    table.source().is_withheld(&it.id.time)
                        || !(it.is_completed() || source.has_completed_at(&it.id.time))
                })
                .map(|it| it.id.time.clone())
                .collect(),
            manifest_version: table.source().history_version(),
            archives: table.diff.history.archives.seen,
        }
    }

    pub fn precedes(&self, completed: &InstantFile) -> bool {
        let time = &completed.name.requested;
        *time > self.newest
            || self.pending.contains(time)
            || completion(completed) > self.last_completion
    }
}

fn completion(file: &InstantFile) -> (Option<String>, Option<Time>) {
    let (named, modified, _) = file.completion_order();
    (named.map(str::to_owned), modified)
}

fn properties_digest(data: &TableDiff, table: &TableDiff) -> String {
    let text = |table: &TableDiff| {
        String::from_utf8_lossy(&table.source().file.fetched.bytes).into_owned()
    };
    short_digest(&(text(data) + &text(table)))
}

/// An ETag alone would not tell that the same bytes were put again.
fn mirror_properties(table: &TableDiff) -> String {
    let file = table.observed.mirror.file.as_ref();
    let object = file.map(|file| &file.object);
    object.map_or_else(String::new, |it| format!("{} {}", it.etag, it.modified))
}

fn field(role: TableRole) -> &'static str {
    match role {
        TableRole::Data => "scan",
        TableRole::Metadata => "metadataTableScan",
    }
}

impl Scan {
    pub fn load(cursor: &Cursor, role: TableRole) -> Option<Self> {
        cursor
            .get::<Self>(field(role))
            .filter(|scan| scan.version == SCAN_VERSION)
    }

    /// Of the data table or of its metadata table.
    pub fn is_under_way(cursor: &Cursor) -> bool {
        let is_stored = |role| cursor.get::<IgnoredAny>(field(role)).is_some();
        [TableRole::Data, TableRole::Metadata]
            .into_iter()
            .any(is_stored)
    }

    pub fn store(&self, cursor: &mut Cursor, role: TableRole) {
        cursor.set(field(role), self);
    }

    /// Whether both tables still have the properties that it began with.
    pub fn still_applies(&self, data: &TableDiff, table: &TableDiff) -> bool {
        self.baseline.properties == properties_digest(data, table)
    }

    /// A switch ends by putting the properties, and its pass may die before it saves the checkpoint.
    /// The scan that is left there would switch the replica once more.
    pub fn forget_if_switched(cursor: &mut Cursor, table: &TableDiff) {
        let began_with = Self::load(cursor, table.role()).and_then(|scan| scan.mirror);
        if began_with.is_some_and(|it| it != mirror_properties(table)) {
            Self::forget(cursor, table.role());
        }
    }

    pub fn forget(cursor: &mut Cursor, role: TableRole) {
        cursor.remove(field(role));
    }

    pub fn start(
        context: &Context<'_>,
        data: &TableDiff,
        table: &TableDiff,
        may_share: bool,
    ) -> Self {
        Self {
            version: SCAN_VERSION,
            baseline: Baseline::of(data, table),
            mirror: Some(mirror_properties(table)),
            after: None,
            is_finished: false,
            files: 0,
            started: context.now,
            deferred: 0,
            is_ordered: false,
            hidden: 0,
            replacing: BTreeSet::new(),
            replaced_before: (table.source_timeline().completed())
                .filter(|it| it.id.action == Action::ReplaceCommit)
                .map(|it| it.id.time.clone())
                .take(MOST_EARLIER_REPLACEMENTS)
                .collect(),
            retried: BTreeSet::new(),
            passed_over: None,
            may_share,
            // A scan that it replaces may have handed them out.
            has_shared: context.shares_pending,
            marked: BTreeSet::new(),
        }
    }

    /// Stores stages for the switch, which runs them while the replica is withdrawn.
    pub fn defer(&mut self, table: &TableDiff, stages: Vec<Stage>) -> Write {
        let mut writes = stages.iter().flat_map(|stage| &stage.writes);
        self.is_ordered |=
            writes.any(|it| !matches!(it, Write::Delete { key, .. } if !is_partition_marker(key)));
        let name = self.list_name(table, "", self.deferred);
        self.deferred += 1;
        Write::Defer { name, stages }
    }

    /// As [`Scan::defer`], for removals that no reader of the new snapshot notices.
    pub fn defer_hidden(&mut self, table: &TableDiff, stages: Vec<Stage>) -> Write {
        let name = self.list_name(table, HIDDEN, self.hidden);
        self.hidden += 1;
        Write::Defer { name, stages }
    }

    pub fn deferred_names(&self, table: &TableDiff) -> Vec<String> {
        (0..self.deferred)
            .map(|it| self.list_name(table, "", it))
            .collect()
    }

    pub fn hidden_names(&self, table: &TableDiff) -> Vec<String> {
        (0..self.hidden)
            .map(|it| self.list_name(table, HIDDEN, it))
            .collect()
    }

    fn list_name(&self, table: &TableDiff, kind: &str, number: usize) -> String {
        let (role, started) = (field(table.role()), self.started.timestamp_millis());
        format!("{role}-{started}-{kind}{number}")
    }

    /// Notes the pending instants among those that wrote `removed`. Their next attempt may use the
    /// same names.
    pub fn note_retries<'k>(&mut self, table: &TableDiff, removed: impl Iterator<Item = &'k str>) {
        let timeline = table.source_timeline();
        let times = removed.filter_map(DataFile::parse).map(|file| file.time);
        let pending = times.filter(|time| timeline.at(time).any(|it| !it.is_completed()));
        self.retried.extend(pending.map(str::to_owned));
    }
}
