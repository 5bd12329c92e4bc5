//! All commits of one generation of a table, in the order of their completion.

use std::collections::BTreeSet;
use std::ops::Range;

use lakemirror_engine::past::{Spool, Spot};
use lakemirror_engine::{Result, Time};

use super::commit::{Change, Commit, moment};

/// A commit can name a million files, so its changes are spooled in pieces.
const CHANGES_PER_CHUNK: usize = 1000;

#[derive(Default)]
pub(super) struct Ledger {
    pub commits: Vec<Commit>,
    pub changes: Spool<Vec<Change>>,
    /// The requested time of every instant that left a trace, pending and undone ones too.
    pub times: BTreeSet<String>,
    /// Logs whose blocks cancel a completed commit, by their keys.
    pub cancelling_logs: BTreeSet<String>,
    /// From the last write that each restore kept, which is its savepoint, to the restore.
    pub restores: Vec<Range<Time>>,
    /// The earliest time for which a commit may be unreadable, and why.
    pub damage: Option<(String, String)>,
}

impl Ledger {
    pub fn sort(&mut self) {
        self.commits
            .sort_by(|a, b| (a.completed, &a.requested).cmp(&(b.completed, &b.requested)));
    }

    pub fn note_damage(&mut self, time: &str, cause: String) {
        if self
            .damage
            .as_ref()
            .is_none_or(|(earliest, _)| time < earliest.as_str())
        {
            self.damage = Some((time.to_owned(), cause));
        }
    }

    /// When a restore took back a write of this time. It erases the rollbacks in its range too, and
    /// so the only record of their targets.
    pub fn restored_over(&self, requested: &str) -> Option<Time> {
        let began = moment(requested);
        let over = self
            .restores
            .iter()
            .filter(|it| it.start < began && began < it.end);
        over.map(|it| it.end).min()
    }

    /// Those that the source had not taken back by `time`, later ones included.
    pub fn standing_at(&self, time: Time) -> impl Iterator<Item = usize> {
        (0..self.commits.len()).filter(move |index| self.commits[*index].stands_at(time))
    }

    /// The commits that make up the table as of the commit `cut`, which is the last of them.
    pub fn lineage(&self, cut: usize) -> Vec<usize> {
        let standing = self.standing_at(self.commits[cut].completed);
        standing.take_while(|index| *index <= cut).collect()
    }

    pub fn each_change(&self, commit: &Commit, mut take: impl FnMut(Change)) -> Result<()> {
        for chunk in &commit.chunks {
            self.changes.get(*chunk)?.into_iter().for_each(&mut take);
        }
        Ok(())
    }
}

/// The changes of one commit, on their way into a spool.
#[derive(Default)]
pub(super) struct Chunks {
    spots: Vec<Spot>,
    rest: Vec<Change>,
}

impl Chunks {
    pub fn push(&mut self, spool: &mut Spool<Vec<Change>>, change: Change) {
        self.rest.push(change);
        if self.rest.len() >= CHANGES_PER_CHUNK {
            self.spots.push(spool.push(&std::mem::take(&mut self.rest)));
        }
    }

    pub fn finish(mut self, spool: &mut Spool<Vec<Change>>) -> Vec<Spot> {
        if !self.rest.is_empty() {
            self.spots.push(spool.push(&self.rest));
        }
        self.spots
    }
}
