//! How far a full comparison of a large table has come. It takes one range of keys a plan, while
//! the source goes on committing.
//!
//! A new snapshot can be published in any piece, as its difference from the mirror's newest is
//! small. Where the mirror has no such snapshot, or must take one back, a round that only copies
//! comes first. It leaves *anchors*: snapshots whose live files the mirror then has.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::Problem;
use lakemirror_engine::reserved::short_digest;
use serde::{Deserialize, Serialize};

use crate::manifests::Root;
use crate::metadata::Snapshot;
use crate::names::Name;

/// A checkpoint must stay small. Roots past this many are compared with an anchor.
const MOST_ROOTS: usize = 2000;
const MOST_WARNINGS: usize = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Round {
    /// Publishes what merely follows the mirror's snapshots, and removes what nothing reaches.
    #[default]
    Checking,
    /// Copies the anchors' lists and manifests, before the source expires them.
    Anchoring,
    Copying,
    /// As `Checking`, after a round of copying, so it may also publish what that round prepared.
    Publishing,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Survey {
    pub round: Round,
    /// The last key that this round has compared.
    pub after: Option<String>,
    /// What the pass is for. A survey for another purpose counts for nothing.
    pub purpose: String,
    /// A digest of the records that the round of copying expected the mirror to give up.
    pub undoing: String,
    /// The newest snapshot of each branch when the copying began, by its key.
    anchors: BTreeMap<String, Snapshot>,
    /// The roots that every piece so far has found whole, by [`identity`].
    whole: BTreeSet<String>,
    /// Those that one piece did not, with the reason.
    flawed: BTreeMap<String, String>,
    /// Snapshots have left the mirror with too many files to name, so another round follows.
    pub left_garbage: bool,
    /// Folders that hold another table.
    pub inner_tables: BTreeSet<String>,
    pub warnings: Vec<Problem>,
}

/// A tag has that of its snapshot, as both reach the same files.
fn identity(root: &Root) -> String {
    let (base, delta) = (root.base_list().key, root.delta_list().key);
    short_digest(&format!("{base} {delta} {}", root.is_changelog()))
}

impl Survey {
    pub fn new(purpose: String) -> Self {
        Self {
            purpose,
            ..Self::default()
        }
    }

    pub fn publishes(&self) -> bool {
        matches!(self.round, Round::Checking | Round::Publishing)
    }

    /// Starts again with a round of copying.
    pub fn anchor(&mut self, undoing: String, newest: Vec<Root>, incoming: &[Root]) {
        let anchors = newest.into_iter();
        *self = Self {
            round: Round::Anchoring,
            undoing,
            anchors: (anchors.map(|root| (root.name.to_string(), root.snapshot))).collect(),
            whole: incoming.iter().take(MOST_ROOTS).map(identity).collect(),
            ..Self::new(std::mem::take(&mut self.purpose))
        };
    }

    pub fn anchors(&self) -> Vec<Root> {
        let root = |(key, snapshot): (&String, &Snapshot)| {
            let (name, snapshot) = (Name::parse(key)?, snapshot.clone());
            Some(Root { name, snapshot })
        };
        self.anchors.iter().filter_map(root).collect()
    }

    pub fn found_whole(&self, root: &Root) -> bool {
        self.whole.contains(&identity(root))
    }

    pub fn flaw_of(&self, root: &Root) -> Option<&str> {
        self.flawed.get(&identity(root)).map(String::as_str)
    }

    /// Takes in one piece: the roots that it found whole, and those that it did not.
    pub fn note(&mut self, whole: &[Root], flawed: &[(Root, String)], warnings: &[Problem]) {
        self.whole = &self.whole & &whole.iter().map(identity).collect();
        for (root, cause) in flawed {
            if self.flawed.len() < MOST_ROOTS / 10 {
                self.flawed.insert(identity(root), cause.clone());
            }
            // An anchor's files are copied only for a later snapshot of its branch that is whole.
            let has_whole = |branch| whole.iter().any(|it| it.name > root.name && it.is_snapshot() && it.name.branch == branch);
            self.anchors.retain(|key, _| {
                Name::parse(key).is_some_and(|anchor| {
                    anchor.branch != root.name.branch || !root.is_snapshot() || has_whole(anchor.branch)
                })
            });
        }
        for warning in warnings {
            if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    /// From now on the mirror's own snapshots are the anchors.
    pub fn published(&mut self) {
        self.anchors.clear();
        self.whole.clear();
    }

    pub fn progress(&self) -> String {
        let verb = if self.publishes() { "comparing" } else { "copying" };
        match &self.after {
            Some(key) => format!("{verb} the files after {key}"),
            None => format!("{verb} files"),
        }
    }

    /// The survey after a piece that reached `end`; `None` when it is over.
    pub fn advanced(mut self, end: Option<String>) -> Option<Self> {
        self.round = match (self.round, &end) {
            (Round::Anchoring, _) => Round::Copying,
            (Round::Copying, None) => Round::Publishing,
            (round, None) if std::mem::take(&mut self.left_garbage) => round,
            (_, None) => return None,
            (round, Some(_)) => round,
        };
        self.after = end;
        Some(self)
    }
}
