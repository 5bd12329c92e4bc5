//! How far a full comparison of a large table has come. It takes one range of keys a plan, while
//! the source goes on committing.
//!
//! A new snapshot can be published in any piece, as its difference from the mirror's newest is
//! small. Where the mirror has no such snapshot, or must take one back, a round that only copies
//! comes first. It leaves *anchors*: snapshots whose live files the mirror then has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::{Problem, Reader, Result};
use serde::{Deserialize, Serialize};

use crate::manifests::Root;
use crate::metadata::Snapshot;
use crate::names::Name;

/// A checkpoint must stay small. Roots past this many are kept as one [`Span`].
const MOST_ROOTS: usize = 2000;
const MOST_REFUSALS: usize = 200;
const MOST_WARNINGS: usize = 8;
/// The first round of copying can take long, and the second takes what came meanwhile.
const MOST_FRUITLESS_ROUNDS: u8 = 3;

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
    /// The newer ones among them, if there are too many to name.
    #[serde(skip_serializing_if = "Option::is_none")]
    whole_span: Option<Span>,
    /// Those that a piece did not. They outlast the survey, which spares the next one their files.
    flawed: BTreeMap<String, Refusal>,
    /// Files that nothing reaches may lie in a range that is done, so another round follows.
    pub left_garbage: bool,
    /// Folders that hold another table.
    pub inner_tables: BTreeSet<String>,
    pub warnings: Vec<Problem>,
    /// Rounds of copying in a row after which nothing could be published.
    fruitless_rounds: u8,
}

/// Stands for all the roots that have one of some snapshot ids. Expiry takes older ones first, and
/// commits add newer ones, so it outlasts both.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Span {
    ids: RangeInclusive<u64>,
    digest: String,
}

impl Span {
    fn of(ids: RangeInclusive<u64>, roots: &[Root]) -> Self {
        let inside = roots.iter().filter(|root| ids.contains(&root.snapshot.id));
        let identities = BTreeSet::from_iter(inside.map(identity));
        let digest = short_digest(&String::from_iter(identities));
        Self { ids, digest }
    }

    fn matches(&self, roots: &[Root]) -> bool {
        Self::of(self.ids.clone(), roots).digest == self.digest
    }
}

/// Why a root is not whole.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub key: String,
    /// Follows the key in a sentence.
    pub cause: String,
    /// Of the source's object at that key, if there was one.
    pub etag: Option<String>,
}

/// A tag has that of its snapshot, as both reach the same files.
fn identity(root: &Root) -> String {
    let (base, delta) = (root.base_list().key, root.delta_list().key);
    short_digest(&format!("{base} {delta} {}", root.is_changelog()))
}

/// A root may be flawed for want of its branch's schema, which says nothing of another branch's.
fn identity_in_branch(root: &Root) -> String {
    format!("{}{}", root.name.branch.folder(), identity(root))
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

    /// Starts again with a round of copying. `incoming` is in the order of snapshot ids.
    pub fn anchor(&mut self, undoing: String, newest: Vec<Root>, incoming: &[Root]) {
        let anchors = newest.into_iter();
        let unnamed = incoming.get(MOST_ROOTS).zip(incoming.last());
        let ids = unnamed.map(|(first, last)| first.snapshot.id..=last.snapshot.id);
        *self = Self {
            round: Round::Anchoring,
            undoing,
            anchors: (anchors.map(|root| (root.name.to_string(), root.snapshot))).collect(),
            whole: incoming.iter().take(MOST_ROOTS).map(identity).collect(),
            whole_span: ids.map(|ids| Span::of(ids, incoming)),
            flawed: std::mem::take(&mut self.flawed),
            fruitless_rounds: self.fruitless_rounds + u8::from(self.round == Round::Publishing),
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

    /// Whether what keeps it from publishing is nothing that more copying would change, such as
    /// more broken roots than it can remember.
    pub fn is_stuck(&self) -> bool {
        self.fruitless_rounds >= MOST_FRUITLESS_ROUNDS
    }

    /// Leaves in `incoming` the roots that not every piece has found whole.
    pub fn retain_unproven(&self, incoming: &mut Vec<Root>) {
        if let Some(span) = self.whole_span.as_ref().filter(|it| it.matches(incoming)) {
            incoming.retain(|root| !span.ids.contains(&root.snapshot.id));
        }
        incoming.retain(|root| !self.whole.contains(&identity(root)));
    }

    pub fn flaw_of(&self, root: &Root) -> Option<&Refusal> {
        self.flawed.get(&identity_in_branch(root))
    }

    /// At a survey's start, forgets the refusals whose object has changed.
    pub async fn forget_mended(&mut self, source: &Reader) -> Result<()> {
        if self.round == Round::Checking && self.after.is_none() {
            let found = read_all(self.flawed.values().map(|it| source.head(&it.key))).await?;
            let mut etags = found.into_iter().map(|it| it.map(|object| object.etag));
            self.flawed
                .retain(|_, it| etags.next().flatten() == it.etag);
        }
        Ok(())
    }

    /// What is left of it for the next survey, which as many `refused` roots would get stuck again.
    pub fn remains(self, refused: usize) -> Option<Self> {
        if self.is_stuck() && refused > MOST_REFUSALS {
            return Some(self);
        }
        let flawed = Some(self.flawed).filter(|it| !it.is_empty())?;
        Some(Self {
            flawed,
            ..Self::new(self.purpose)
        })
    }

    /// Takes in one piece: the roots that it found whole, and those that it did not.
    pub fn note(&mut self, whole: &[Root], flawed: &[(Root, Refusal)], warnings: &[Problem]) {
        self.whole = &self.whole & &whole.iter().map(identity).collect();
        self.whole_span.take_if(|span| !span.matches(whole));
        let refusals = flawed
            .iter()
            .map(|(root, it)| (identity_in_branch(root), it.clone()));
        self.flawed = refusals.take(MOST_REFUSALS).collect();
        for warning in warnings {
            if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
    }

    /// Drops each anchor whose files a piece may have passed over. They are copied only for a root
    /// among `served` that is the anchor or a later snapshot of its branch.
    pub fn keep_anchors_of(&mut self, served: &[Root]) {
        for anchor in self.anchors() {
            let own = identity(&anchor);
            let follows = |it: &Root| {
                it.is_snapshot() && it.name.branch == anchor.name.branch && it.name > anchor.name
            };
            if !served.iter().any(|it| follows(it) || identity(it) == own) {
                self.anchors.remove(&anchor.name.to_string());
            }
        }
    }

    /// From now on the mirror's own snapshots are the anchors.
    pub fn published(&mut self, wrote_any: bool) {
        self.anchors.clear();
        self.whole.clear();
        self.whole_span = None;
        if wrote_any {
            self.fruitless_rounds = 0;
        }
    }

    pub fn progress(&self) -> String {
        let verb = if self.publishes() {
            "comparing"
        } else {
            "copying"
        };
        match &self.after {
            Some(key) => format!("{verb} the files after {key}"),
            None => format!("{verb} files"),
        }
    }

    /// Moves past a piece that reached `end`. Returns false if that was the last.
    pub fn advance(&mut self, end: Option<String>) -> bool {
        self.round = match (self.round, &end) {
            (Round::Anchoring, _) => Round::Copying,
            (Round::Copying, None) => Round::Publishing,
            (round, None) if std::mem::take(&mut self.left_garbage) => round,
            (_, None) => return false,
            (round, Some(_)) => round,
        };
        self.after = end;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Roots of one `commit` reach the same files.
    fn root(key: &str, commit: u64) -> Root {
        let snapshot = serde_json::json!({
            "id": commit, "schemaId": 0, "commitKind": "APPEND", "timeMillis": 0,
            "baseManifestList": format!("base-{commit}"),
            "deltaManifestList": format!("delta-{commit}"),
        });
        Root {
            name: Name::parse(key).unwrap(),
            snapshot: serde_json::from_value(snapshot).unwrap(),
        }
    }

    #[test]
    fn roots_too_many_to_name_are_proven_until_one_of_them_changes() {
        let snapshot = |id: u64| root(&format!("snapshot/snapshot-{id}"), id);
        let unproven = |survey: &Survey, roots: &[Root]| {
            let mut roots = roots.to_vec();
            survey.retain_unproven(&mut roots);
            Vec::from_iter(roots.iter().map(|root| root.snapshot.id))
        };
        let mut survey = Survey::default();
        let first = Vec::from_iter((1..=2003).map(snapshot));
        survey.anchor(String::new(), Vec::new(), &first);
        let later = Vec::from_iter((5..=2004).map(snapshot));
        survey.note(&later, &[], &[]);
        assert_eq!(unproven(&survey, &later), [2004]);

        let mut replaced = later.clone();
        replaced[1997].snapshot = Snapshot {
            id: 2002,
            ..snapshot(9999).snapshot
        };
        assert_eq!(unproven(&survey, &replaced), [2001, 2002, 2003, 2004]);
        survey.note(&replaced, &[], &[]);
        assert_eq!(unproven(&survey, &later), [2001, 2002, 2003, 2004]);
    }

    #[test]
    fn an_anchor_lasts_only_while_each_piece_copies_its_files() {
        for (served, lasts) in [
            (root("snapshot/snapshot-2", 2), true),
            (root("snapshot/snapshot-3", 3), true),
            (root("tag/tag-a", 2), true),
            (root("snapshot/snapshot-1", 1), false),
            (root("snapshot/snapshot-2", 7), false),
            (root("branch/branch-b/snapshot/snapshot-3", 3), false),
        ] {
            let mut survey = Survey::default();
            survey.anchor(String::new(), vec![root("snapshot/snapshot-2", 2)], &[]);
            survey.keep_anchors_of(std::slice::from_ref(&served));
            assert_eq!(!survey.anchors().is_empty(), lasts, "{}", served.name);
        }
    }
}
