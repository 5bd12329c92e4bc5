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
/// An archive is late by seconds, so only the newest instants matter.
const MOST_SEEN: usize = 256;
const HIDDEN: &str = "hidden-";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Scan {
    version: u32,
    pub baseline: Baseline,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seen: Option<Seen>,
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

/// What the listings of a V1 timeline showed while the baseline moved. An archive can appear after
/// its instants were deleted, so the baseline may have moved past one that no listing showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Seen {
    /// Instants up to this time had completed before the scan, unless they are `pending`.
    after: String,
    pending: BTreeSet<String>,
    /// Those of the others that a listing showed as completed.
    completed: BTreeSet<String>,
}

impl Seen {
    fn lacks(&self, time: &str) -> bool {
        (time > self.after.as_str() || self.pending.contains(time))
            && !self.completed.contains(time)
    }

    fn note(&mut self, time: &str) {
        if self.lacks(time) {
            self.completed.insert(time.to_owned());
        }
        if self.completed.len() > MOST_SEEN
            && let Some(oldest) = self.completed.pop_first()
        {
            self.pending.remove(&oldest);
            self.after = oldest.max(std::mem::take(&mut self.after));
        }
    }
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
            seen: None,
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

    /// From now on it goes by the source as it is.
    pub fn move_baseline(&mut self, data: &TableDiff, table: &TableDiff) {
        let earlier = std::mem::replace(&mut self.baseline, Baseline::of(data, table));
        if table.source().layout().is_v1() {
            let seen = self.seen.get_or_insert_with(|| Seen {
                after: earlier.newest,
                pending: earlier.pending,
                completed: BTreeSet::new(),
            });
            (table.source_timeline().completed()).for_each(|it| seen.note(&it.id.time));
        }
    }

    /// Whether an instant of this time, if it has completed, is one that it has not followed.
    pub fn is_behind(&self, time: &str) -> bool {
        time > self.baseline.newest.as_str()
            || self.baseline.pending.contains(time)
            || self.seen.as_ref().is_some_and(|seen| seen.lacks(time))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_scan_forgets_the_oldest_instants_and_takes_none_for_unseen() {
        let time = |number: usize| format!("{number:04}");
        let mut seen = Seen {
            after: time(10),
            pending: [time(5), time(7)].into(),
            completed: BTreeSet::new(),
        };
        for number in (1..1000).filter(|it| ![7, 900].contains(it)) {
            seen.note(&time(number));
        }
        assert_eq!(seen.completed.len(), MOST_SEEN);
        let unseen = (1..=1000).filter(|it| seen.lacks(&time(*it)));
        assert_eq!(Vec::from_iter(unseen), [7, 900, 1000]);
    }
}
