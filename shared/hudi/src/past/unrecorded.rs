//! Commits that only their files tell of, as the source had deleted its oldest history before the
//! mirror saw it, or has yet to close their archive. A restored table needs their files like any others.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::Result;
use lakemirror_engine::location::join_key;
use lakemirror_engine::past::{Held, Holdings, Place};
use lakemirror_engine::reserved::fingerprint;

use super::commit::{Change, Commit, File};
use super::copies::writers_of;
use super::ledger::{Chunks, Ledger};
use super::records::Records;
use super::slices::group_id;
use crate::table::data_file::{DataFile, FileGroup, is_change_data};
use crate::table::layout::META;
use crate::table::timeline::Action;

/// For a file group whose first commit is unknown. It sorts before every instant.
const LONG_AGO: &str = "0";

/// What the recorded commits say about older files.
#[derive(Default)]
struct Traces {
    /// The groups that they wrote to or replaced.
    touched: BTreeSet<u128>,
    /// Their files that carry the time of an unrecorded instant, and their logs if those can have
    /// several writers, each with the number of bytes that they account for.
    named: BTreeMap<u128, u64>,
    /// The unrecorded slices that they built on or replaced, by group.
    presumed: BTreeMap<FileGroup, String>,
}

impl Traces {
    fn of(ledger: &Ledger, shares_logs: bool) -> Result<Self> {
        let mut traces = Self::default();
        let oldest = ledger.commits.iter().map(|it| it.requested.as_str()).min();
        for commit in &ledger.commits {
            ledger.each_change(commit, |change| match change {
                Change::Replaced(group) => {
                    if traces.touched.insert(group_id(&group.0, &group.1)) {
                        traces.presumed.insert(group, LONG_AGO.to_owned());
                    }
                }
                Change::Wrote(written) => {
                    let Some(file) = DataFile::parse(&written.key) else {
                        return;
                    };
                    traces.touched.insert(group_id(file.folder, file.file_id));
                    if (shares_logs && file.is_log) || !ledger.times.contains(file.time) {
                        let size = Some(written.size).filter(|it| *it > 0).unwrap_or(u64::MAX);
                        let known = traces.named.entry(fingerprint(&written.key)).or_default();
                        *known = size.max(*known);
                    }
                    // A log can follow a compaction that was only planned, and then unscheduled.
                    let previous = written.previous.filter(|time| {
                        !ledger.times.contains(time)
                            && (!file.is_log || Some(time.as_str()) < oldest)
                    });
                    if let Some(time) = previous {
                        traces.presumed.entry(file.group()).or_insert(time);
                    }
                }
            })?;
        }
        Ok(traces)
    }
}

/// Finds the unrecorded commits that wrote a file.
struct Authorship<'a> {
    holdings: &'a Holdings,
    first_active: Option<&'a str>,
    /// Below version 8 a log is named after its base file, and may be appended to. Only its blocks
    /// tell who wrote it.
    shares_logs: bool,
    /// The instants that a command block in one of those logs takes back.
    cancelled: BTreeSet<String>,
}

impl Authorship<'_> {
    /// Each with the size that it left, or 0. Recorded commits account for `named` bytes.
    async fn writers(
        &mut self,
        ledger: &Ledger,
        held: &Held,
        file: &DataFile<'_>,
        named: Option<u64>,
    ) -> Result<BTreeMap<String, u64>> {
        let is_old = |time: &str| self.first_active.is_some_and(|first| time < first);
        let is_unrecorded = |time: &str| is_old(time) && !ledger.times.contains(time);
        let stands = |time: &str| ledger.restored_over(time).is_none();
        let may_hide_writers = self.shares_logs
            && file.is_log
            && !is_change_data(&held.key)
            && is_old(file.time)
            && named < Some(held.object.size);
        let by_blocks = match may_hide_writers {
            true => writers_of(held, u64::MAX, self.holdings).await?,
            false => BTreeMap::new(),
        };
        let mut writers = BTreeMap::new();
        if by_blocks.is_empty()
            && named.is_none()
            && is_unrecorded(file.time)
            && (held.place == Place::Live || stands(file.time))
        {
            writers.insert(file.time.to_owned(), 0);
        }
        for (time, blocks) in by_blocks {
            let is_write = blocks.cancelled.is_empty() && is_unrecorded(&time) && stands(&time);
            if is_write && named < Some(blocks.end) {
                writers.insert(time, blocks.end);
            }
            self.cancelled.extend(blocks.cancelled);
        }
        Ok(writers)
    }
}

pub(super) async fn add(ledger: &mut Ledger, holdings: &Holdings, records: &Records) -> Result<()> {
    let mut authorship = Authorship {
        holdings,
        first_active: records.first_active_write(),
        shares_logs: (records.properties.iter()).any(|it| it.file.properties.layout.is_v1()),
        cancelled: BTreeSet::new(),
    };
    let mut traces = Traces::of(ledger, authorship.shares_logs)?;
    let (mut by_time, mut seen) = (BTreeMap::<String, Chunks>::new(), BTreeSet::new());
    for held in holdings.iter() {
        let held = held?;
        let Some(file) = DataFile::parse(&held.key).filter(|_| !held.key.starts_with(META)) else {
            continue;
        };
        if !file.is_log && ledger.times.contains(file.time) {
            continue;
        }
        // A file that left the table counts only where a commit tells when it did.
        let is_of_table = was_last_in_table(&held, holdings, records)
            || (held.place == Place::Kept
                && traces
                    .touched
                    .contains(&group_id(file.folder, file.file_id)));
        if !is_of_table || ledger.cancelling_logs.contains(&held.key) {
            continue;
        }
        let named = traces.named.get(&fingerprint(&held.key)).copied();
        let writers = authorship.writers(ledger, &held, &file, named).await?;
        if writers.is_empty() || !seen.insert(fingerprint(&held.key)) {
            continue;
        }
        let group = file.group();
        let explains = |time: &String| time == file.time || time == LONG_AGO;
        if traces.presumed.get(&group).is_some_and(explains) {
            traces.presumed.remove(&group);
        }
        for (time, size) in writers {
            let change = Change::Wrote(File {
                key: held.key.clone(),
                size,
                ..File::default()
            });
            let chunks = by_time.entry(time).or_default();
            chunks.push(&mut ledger.changes, change);
        }
    }
    // A restore erases the rollback of a failed write, and leaves the blocks of both.
    by_time.retain(|time, _| !authorship.cancelled.contains(time));
    // Nobody has such a file, so the points that need its slice are refused.
    for ((folder, file_id), time) in traces.presumed {
        let change = Change::Wrote(File {
            key: join_key(&folder, &format!("{file_id}_0-0-0_{time}.unknown")),
            ..File::default()
        });
        by_time
            .entry(time)
            .or_default()
            .push(&mut ledger.changes, change);
    }
    for (time, chunks) in by_time {
        ledger.commits.push(Commit {
            chunks: chunks.finish(&mut ledger.changes),
            ..Commit::new(&time, Action::Commit)
        });
    }
    ledger.sort();
    Ok(())
}

/// The next generation's first pass sets aside the data of a table that was re-created.
fn was_last_in_table(held: &Held, holdings: &Holdings, records: &Records) -> bool {
    match records.generation == holdings.generation {
        true => held.place == Place::Live,
        false => held.place == Place::Aside && held.generation == records.generation + 1,
    }
}
