//! The newest file slice of each file group, as commits are replayed.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::Result;
use lakemirror_engine::location::join_key;
use lakemirror_engine::reserved::fingerprint;

use super::commit::{Change, Commit, File};
use super::ledger::Ledger;
use crate::table::data_file::DataFile;
use crate::table::timeline::TIME_DIGITS;

pub(super) fn group_id(folder: &str, file_id: &str) -> u128 {
    fingerprint(&join_key(folder, file_id))
}

/// An instant's time in eight bytes, as a table can have a million groups. Zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(u64);

impl Stamp {
    const NONE: Self = Self(0);
    const LAST: Self = Self(u64::MAX);

    /// The digits, filled up with zeros, and then how many they were.
    pub fn of(time: &str) -> Self {
        let digits = time
            .bytes()
            .map(|digit| u64::from(digit.wrapping_sub(b'0') % 10));
        let filled = digits.chain(std::iter::repeat(0)).take(TIME_DIGITS);
        let number = filled.fold(0, |number, digit| number * 10 + digit);
        Self(number * 100 + time.len().clamp(1, TIME_DIGITS) as u64)
    }

    pub fn digits(self) -> String {
        let mut digits = format!("{:0TIME_DIGITS$}", self.0 / 100);
        digits.truncate((self.0 % 100) as usize);
        digits
    }
}

/// Each time but `slice` is that of the newest such file. The slice has one if it is not older.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Group {
    /// The time of the base file, or of the first log where there is none.
    pub slice: Stamp,
    missing: Stamp,
    /// A log that is named after its base file, as below version 8.
    named_after_base: Stamp,
    /// A log that is named after the commit that wrote it, in a slice of another time.
    named_after_writer: Stamp,
    /// The first commit since the group was last replaced.
    born: u32,
    /// How many logs were written to it.
    logs: u32,
}

impl Group {
    fn has(&self, file: Stamp) -> bool {
        self.slice != Stamp::NONE && file >= self.slice
    }

    /// Some logs carry the time of a compaction that had not completed.
    fn awaits_compaction(&self) -> bool {
        self.named_after_base > self.slice
    }
}

/// How many groups' slices have each kind of file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub incomplete: usize,
    pub with_version_6_logs: usize,
    pub with_version_8_logs: usize,
}

impl Tally {
    fn count(&mut self, group: &Group, step: isize) {
        for (count, file) in [
            (&mut self.incomplete, group.missing),
            (&mut self.with_version_6_logs, group.named_after_base),
            (&mut self.with_version_8_logs, group.named_after_writer),
        ] {
            *count = count.saturating_add_signed(step * isize::from(group.has(file)));
        }
    }
}

#[derive(Default)]
pub(super) struct Slices {
    groups: BTreeMap<u128, Group>,
    pub tally: Tally,
}

impl Slices {
    pub fn of(ledger: &Ledger, lineage: &[usize]) -> Result<Self> {
        let mut slices = Self::default();
        for index in lineage {
            slices.apply(ledger, *index)?;
        }
        Ok(slices)
    }

    pub fn apply(&mut self, ledger: &Ledger, index: usize) -> Result<()> {
        let commit = &ledger.commits[index];
        ledger.each_change(commit, |change| match change {
            Change::Replaced((folder, file_id)) => {
                if let Some(group) = self.groups.remove(&group_id(&folder, &file_id)) {
                    self.tally.count(&group, -1);
                }
            }
            Change::Wrote(written) if written.is_change_data() => {}
            Change::Wrote(written) => {
                let file = parse(&written.key);
                let new = Group {
                    born: index as u32,
                    ..Group::default()
                };
                let group = self
                    .groups
                    .entry(group_id(file.folder, file.file_id))
                    .or_insert(new);
                self.tally.count(group, -1);
                let (time, order) = (Stamp::of(file.time), order(&written, commit));
                let is_own = file.time == commit.requested;
                // A log that is named after a pending clustering is not read before that completes.
                let starts_slice =
                    group.slice == Stamp::NONE && (is_own || !ledger.times.contains(file.time));
                if !file.is_log || starts_slice {
                    group.slice = group.slice.max(time);
                }
                if written.copy.is_none() {
                    group.missing = group.missing.max(order);
                }
                if file.is_log {
                    group.logs += 1;
                    match is_own {
                        false => group.named_after_base = group.named_after_base.max(order),
                        true if time == group.slice => {}
                        true => group.named_after_writer = group.named_after_writer.max(order),
                    }
                }
                self.tally.count(group, 1);
            }
        })
    }

    /// Numbers the logs of each group that awaits a compaction, by their keys' fingerprints. Readers
    /// go by version, and a log gets that from its first commit, though a later one may append to it.
    pub fn log_versions(&self, ledger: &Ledger, lineage: &[usize]) -> Result<BTreeMap<u128, u32>> {
        let (mut versions, mut counts) = (BTreeMap::new(), BTreeMap::<u128, u32>::new());
        if !self.groups.values().any(Group::awaits_compaction) {
            return Ok(versions);
        }
        for index in lineage {
            ledger.each_change(&ledger.commits[*index], |change| {
                let Change::Wrote(written) = change else {
                    return;
                };
                let file = parse(&written.key);
                let id = group_id(file.folder, file.file_id);
                let group = self.groups.get(&id);
                let group = group.filter(|it| it.awaits_compaction() && it.born as usize <= *index);
                if let Some(group) = group.filter(|_| file.is_log && !written.is_change_data()) {
                    let count = counts.entry(id).or_default();
                    *count += 1;
                    // Hudi reads a stranded log last, even after those that were written later.
                    let version = *count + group.logs * u32::from(written.is_stranded);
                    versions.entry(fingerprint(&written.key)).or_insert(version);
                }
            })?;
        }
        Ok(versions)
    }

    /// Tells `take` of each file of the newest slices once, the last written first.
    pub fn each_file(
        &self,
        ledger: &Ledger,
        lineage: &[usize],
        mut take: impl FnMut(&Group, File),
    ) -> Result<()> {
        // A log that grew is named by several commits, and the last one has its size.
        let mut taken = BTreeSet::new();
        for index in lineage.iter().rev() {
            let commit = &ledger.commits[*index];
            for chunk in commit.chunks.iter().rev() {
                for change in ledger.changes.get(*chunk)?.into_iter().rev() {
                    let Change::Wrote(written) = change else {
                        continue;
                    };
                    let file = parse(&written.key);
                    let group = self.groups.get(&group_id(file.folder, file.file_id));
                    let group = group
                        .filter(|it| it.born as usize <= *index && it.has(order(&written, commit)));
                    if let Some(group) = group
                        && (!file.is_log || taken.insert(fingerprint(&written.key)))
                    {
                        take(group, written);
                    }
                }
            }
        }
        Ok(())
    }
}

fn parse(key: &str) -> DataFile<'_> {
    DataFile::parse(key).unwrap_or_else(|| DataFile::alone(key))
}

/// The time that decides which slice a file is in. From version 8 on, a log joins the newest base
/// file that was requested before its commit completed (`HoodieFileGroup.getBaseInstantTime`).
/// There a log without an instant joins the newest slice, until archival passes its time.
fn order(written: &File, commit: &Commit) -> Stamp {
    if written.is_stranded {
        return Stamp::LAST;
    }
    let file = parse(&written.key);
    let completion = commit.completion.as_deref();
    let completion = completion.filter(|_| file.is_log && file.time == commit.requested);
    Stamp::of(completion.map_or(file.time, |it| it.max(file.time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_sorts_as_its_time_and_reads_back() {
        let times = [
            "0",
            "00000000000001",
            "20260102030405",
            "20260102030405000",
            "20260102030405001",
        ];
        assert!(
            times
                .map(Stamp::of)
                .is_sorted_by(|a, b| Stamp::NONE < *a && a < b)
        );
        assert_eq!(times.map(|time| Stamp::of(time).digits()), times);
    }
}
