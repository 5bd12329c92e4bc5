//! When commits completed, where layout V1 does not say so, or says so wrongly.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lakemirror_engine::Time;
use lakemirror_engine::history::parse_digits;

use super::commit::{Commit, moment};
use crate::table::late_writes::{self, LateWrite};

/// Instant times are whole milliseconds, and each late write takes a nanosecond.
const ROOM_FOR_LATE_WRITES: TimeDelta = TimeDelta::microseconds(500);

/// The maps are by requested time, and their times are on the writer's clock.
pub(super) struct Clues {
    /// When each requested file was stored.
    pub first_stored: BTreeMap<String, Time>,
    /// The last rollback of each write that the table has all the same.
    pub failed_attempts: BTreeMap<String, Time>,
    pub late_writes: Vec<LateWrite>,
    /// The mirror was never a table in layout V2. It has V2's history all the same if a downgrade
    /// overtook its first copy.
    pub was_only_v1: bool,
}

impl Clues {
    pub fn correct_completions(&self, by_requested_time: &mut [Commit]) {
        distrust_rewritten(by_requested_time, &self.first_stored);
        let is_in_v1 = |it: &&mut Commit| self.was_only_v1 || it.completion.is_none();
        cap_completions(by_requested_time.iter_mut().filter(is_in_v1));
        if !self.was_only_v1 {
            follow_layout_v2(by_requested_time, &self.late_writes);
        }
        follow_failed_attempts(by_requested_time, &self.failed_attempts);
        let times = with_late_writes(by_requested_time, &self.late_writes, |it| it.completed);
        for (commit, completed) in by_requested_time.iter_mut().zip(times) {
            commit.completed = completed;
        }
    }
}

fn distrust_rewritten(by_requested_time: &mut [Commit], first_stored: &BTreeMap<String, Time>) {
    let times = Vec::from_iter(by_requested_time.iter().map(|it| it.requested.clone()));
    let writes = (times.iter()).map(|time| (time.as_str(), first_stored.get(time).copied()));
    let rewritten = late_writes::rewritten(&Vec::from_iter(writes));
    for commit in by_requested_time {
        if rewritten.contains(commit.requested.as_str()) {
            let recorded = commit.completion.as_deref().and_then(parse_digits);
            commit.completed = recorded.unwrap_or_else(|| moment(&commit.requested));
        }
    }
}

/// Layout V1 knows some completion times and not others. A commit without one is placed by its
/// requested time, and so must not overtake an earlier commit that has one.
fn cap_completions<'c>(by_requested_time: impl DoubleEndedIterator<Item = &'c mut Commit>) {
    let (mut cap, mut capped) = (Time::MAX_UTC, Vec::new());
    for commit in by_requested_time.rev() {
        match commit.completed == moment(&commit.requested) {
            true => cap = commit.completed - ROOM_FOR_LATE_WRITES,
            false if commit.completed > cap => capped.push((commit, cap)),
            false => {}
        }
    }
    // They keep their order among themselves.
    capped.sort_by_key(|(commit, _)| commit.completed);
    for (rank, (commit, cap)) in (0..).zip(capped) {
        commit.completed = cap + TimeDelta::nanoseconds(rank);
    }
}

/// A commit that the mirror has only in V1 came after a downgrade, or was rolled back before an
/// upgrade gave the others their times. It follows those that V1's order puts before it.
fn follow_layout_v2(by_requested_time: &mut [Commit], late: &[LateWrite]) {
    let in_v1 = with_late_writes(by_requested_time, late, |it| moment(&it.requested));
    let mut commits = Vec::from_iter(in_v1.into_iter().zip(by_requested_time));
    commits.sort_by_key(|(time, _)| *time);
    let mut last = Time::MIN_UTC;
    for (_, commit) in commits {
        if commit.completion.is_some() {
            last = last.max(commit.completed);
        } else if commit.completed <= last {
            last += TimeDelta::nanoseconds(1);
            commit.completed = last;
        }
    }
}

/// A table service that was rolled back, and ran again, completed after that rollback.
fn follow_failed_attempts(by_requested_time: &mut [Commit], failed: &BTreeMap<String, Time>) {
    for commit in by_requested_time {
        if let Some(rolled_back) = failed.get(&commit.requested) {
            commit.completed = commit.completed.max(*rolled_back);
        }
    }
}

/// Each commit's `time`, with every late write moved just past the one that it follows.
fn with_late_writes(
    by_requested_time: &[Commit],
    late: &[LateWrite],
    time: impl Fn(&Commit) -> Time,
) -> Vec<Time> {
    let mut times = Vec::from_iter(by_requested_time.iter().map(time));
    let place = |time: &String| {
        by_requested_time
            .binary_search_by(|it| it.requested.cmp(time))
            .ok()
    };
    let edges = late
        .iter()
        .filter_map(|it| place(&it.time).zip(place(&it.follows)));
    let edges: Vec<(usize, usize)> = edges.collect();
    // A late write may follow another one. Notes that contradict each other end by the count.
    for _ in 0..edges.len() {
        let mut has_moved = false;
        for &(late, follows) in &edges {
            let earliest = times[follows] + TimeDelta::nanoseconds(1);
            has_moved |= times[late] < earliest;
            times[late] = earliest.max(times[late]);
        }
        if !has_moved {
            break;
        }
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::timeline::Action;

    #[test]
    fn commits_before_one_without_a_time_keep_their_known_order() {
        let time = |second: u32| format!("202601010000{second}000");
        let mut commits = [(10, 50), (20, 40), (30, 30)].map(|(requested, completed)| Commit {
            completed: moment(&time(completed)),
            ..Commit::new(&time(requested), Action::Commit)
        });
        cap_completions(commits.iter_mut());
        let [first, second, third] = commits.map(|it| it.completed);
        assert!(second < first && first < third);
    }
}
