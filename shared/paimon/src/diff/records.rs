//! Compares the records of both sides, and says why the source lacks each one that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::{Problem, Result};

use crate::manifests::Root;
use crate::metadata::{DecodeError, Schema};
use crate::names::{Branch, Chain, Item, Name};
use crate::records::Records;

/// Following an expiry reads every retained snapshot. An event leaves it until this part of them
/// has expired, so that a commit costs the same however many are retained.
const EXPIRY_BATCH_DIVISOR: usize = 8;

#[derive(Default)]
pub struct RecordDiff {
    /// Records that the mirror lacks, or has with other content.
    pub incoming: BTreeMap<Name, Bytes>,
    /// Taken back by a rollback, a fast-forward, or the deletion of a tag or a branch. A snapshot
    /// is also in `incoming` when its id was used again.
    pub undone: BTreeSet<Name>,
    /// Lost from the old end of a chain.
    pub expired: BTreeSet<Name>,
    /// Of `undone`, those written under a schema whose id now means another.
    pub outdated: BTreeSet<Name>,
    /// Of `undone`, schemas that were deleted below a later one. Only a user does that, and it is
    /// harmless only if nothing uses them.
    pub pruned: BTreeSet<Name>,
    /// Snapshots lost from the middle of the main branch. `ExpireSnapshotsImpl` deletes from the
    /// oldest on, and `RollbackHelper` from the newest.
    pub holes: BTreeSet<Name>,
    /// Source records that cannot be decoded. The mirror keeps what it has of them.
    pub unreadable: BTreeMap<Name, Problem>,
}

/// Tags and schemas, which can be replaced in any order. A chain only ever changes from its top.
pub fn is_unordered(name: &Name) -> bool {
    matches!(name.item, Item::Schema(_) | Item::Tag(_))
}

/// The records whose change is worth a pass.
pub fn is_watched(name: &Name) -> bool {
    is_unordered(name)
        || matches!(
            name.item,
            Item::Numbered(..) | Item::Latest(_) | Item::Earliest(_)
        )
}

/// Reads what [`RecordDiff::between`] compares. A record that is left unread counts as unchanged.
pub async fn load(
    source: &mut Records<'_>,
    mirror: &mut Records<'_>,
    all_numbered: bool,
    all_unordered: bool,
) -> Result<()> {
    let common: Vec<Name> = source
        .names()
        .filter(|name| mirror.has(name))
        .cloned()
        .collect();
    let mut tops = BTreeMap::new();
    for name in &common {
        if let Item::Numbered(chain, _) = name.item {
            tops.insert((&name.branch, chain), name.clone());
        }
    }
    let size = |records: &Records, name: &Name| records.get(name).map(|object| object.size);
    let is_suspect = |name: &Name| match name {
        _ if size(source, name) != size(mirror, name) => true,
        Name {
            item: Item::Numbered(..),
            ..
        } => all_numbered,
        _ => all_unordered && is_unordered(name),
    };
    let suspects = common.iter().filter(|name| is_suspect(name));
    let compared: Vec<Name> = suspects.chain(tops.values()).cloned().collect();
    let only_source = source
        .names()
        .filter(|name| !mirror.has(name) || name.item.is_pointer());
    let from_source: Vec<Name> = only_source.chain(&compared).cloned().collect();
    let pointers = mirror.names().filter(|name| name.item.is_pointer());
    // An older schema than the mirror has may be the first of another table.
    let first_schema =
        (mirror.first_schema()).filter(|ours| source.first_schema().as_ref() < Some(ours));
    let from_mirror: Vec<Name> = (pointers.chain(&compared).cloned())
        .chain(first_schema)
        .collect();
    futures::try_join!(source.load(from_source), mirror.load(from_mirror))?;

    if tops
        .values()
        .any(|top| source.bytes(top) != mirror.bytes(top))
    {
        futures::try_join!(source.load(common.clone()), mirror.load(common.clone()))?;
    }
    Ok(())
}

impl RecordDiff {
    pub fn between(source: &Records, mirror: &Records) -> Self {
        let mut diff = Self::default();
        for name in source.names().filter(|name| !name.item.is_pointer()) {
            let Some(bytes) = source
                .bytes(name)
                .filter(|&it| Some(it) != mirror.bytes(name))
            else {
                continue;
            };
            match check(source, name, bytes) {
                Ok(()) => drop(diff.incoming.insert(name.clone(), bytes.clone())),
                Err(error) => drop(
                    diff.unreadable
                        .insert(name.clone(), source.undecodable(name, &error)),
                ),
            }
        }
        // The mirror keeps what it has of a branch that the source is still making or dropping.
        let partial = source.partial_branches();
        let is_lost = |name: &&Name| !source.has(name) && !partial.contains(&name.branch);
        for name in mirror.names().filter(is_lost).filter(|it| is_unordered(it)) {
            diff.undone.insert(name.clone());
            if let Item::Schema(id) = name.item
                && Some(&id) < source.schema_ids(&name.branch).last()
            {
                diff.pruned.insert(name.clone());
            }
        }
        for branch in &mirror.branches() - &partial {
            for chain in Chain::BOTH {
                diff.explain_chain(source, mirror, &branch, chain);
            }
        }
        diff
    }

    fn explain_chain(&mut self, source: &Records, mirror: &Records, branch: &Branch, chain: Chain) {
        let numbered = |id| branch.name(Item::Numbered(chain, id));
        let (theirs, ours) = (source.ids(branch, chain), mirror.ids(branch, chain));
        let is_shared = |id: &&u64| {
            let name = numbered(**id);
            theirs.contains(id)
                && !source.has_gone(&name)
                && !self.incoming.contains_key(&name)
                && !self.unreadable.contains_key(&name)
        };
        let last_shared = ours.iter().rfind(is_shared).copied();
        // With none shared, ours may be rolled back, and an expiry since the listing has taken what
        // could tell. They go as new ones come, or a later plan would take them for shared.
        let is_incoming = |id: &u64| self.incoming.contains_key(&numbered(*id));
        let may_be_undone = last_shared.is_none() && theirs.iter().any(is_incoming);
        let has_expired = |id: &u64| may_be_undone && source.has_gone(&numbered(*id));
        let theirs = BTreeSet::from_iter(theirs.into_iter().skip_while(has_expired));
        // A fast-forward can leave old snapshots below EARLIEST, where expiry never looks.
        let earliest = branch.name(Item::Earliest(chain));
        let floor = source
            .hint(&earliest)
            .max(mirror.hint(&earliest))
            .unwrap_or(0);
        let oldest = theirs.range(floor..).next().or(theirs.first()).copied();

        let mut diverged = false;
        for &id in &ours {
            let name = numbered(id);
            let is_past_end = Some(&id) > theirs.last();
            diverged |=
                Some(id) > last_shared && (is_past_end || self.incoming.contains_key(&name));
            let cause = match (branch, chain) {
                _ if diverged => &mut self.undone,
                _ if theirs.contains(&id) => continue,
                (Branch::Main, Chain::Snapshots) if Some(id) > oldest => &mut self.holes,
                _ => &mut self.expired,
            };
            cause.insert(name);
        }
    }

    /// The mirror's schemas whose id now means another.
    pub fn replaced_schemas(&self, mirror: &Records) -> BTreeSet<Name> {
        let is_replaced = |name: &&Name| matches!(name.item, Item::Schema(_)) && mirror.has(name);
        self.incoming.keys().filter(is_replaced).cloned().collect()
    }

    /// The mirror's roots must be loaded. One that left the source after the listing counts, as its
    /// name may have meant another by then.
    pub fn leaving_roots(&self, source: &Records, mirror: &Records) -> Vec<Root> {
        let is_leaving = |name: &&Name| self.displaces(name) || source.has_gone(name);
        mirror.roots(mirror.names().filter(is_leaving))
    }

    /// A root that leaves anyway must do so before a schema that it needs is `replaced`.
    pub fn undo_outdated(&mut self, leaving: Vec<Root>, replaced: &BTreeSet<Name>) {
        // A snapshot's files may be of any schema up to its own.
        let uses = |root: &Root, schema: &Name| {
            schema.branch == root.name.branch && *schema <= root.schema()
        };
        let outdated =
            (leaving.into_iter()).filter(|root| replaced.iter().any(|schema| uses(root, schema)));
        self.outdated = outdated.map(|root| root.name).collect();
        self.expired.retain(|name| !self.outdated.contains(name));
        self.undone.extend(self.outdated.iter().cloned());
    }

    /// Whether the mirror's record goes, whatever may come in its place.
    pub fn drops(&self, name: &Name) -> bool {
        self.undone.contains(name) || self.expired.contains(name)
    }

    /// Whether the mirror loses the bytes that it has under this name.
    pub fn displaces(&self, name: &Name) -> bool {
        self.drops(name) || self.incoming.contains_key(name)
    }

    /// The roots that come, by ascending snapshot id.
    pub fn incoming_roots(&self, source: &Records) -> Vec<Root> {
        source.roots(self.incoming.keys())
    }

    /// Whether all that happened is commits on top of what the mirror has, and expiry below it.
    pub fn is_routine(&self, mirror: &Records, is_refused: impl Fn(&Name) -> bool) -> bool {
        let tops: BTreeMap<Branch, Option<Name>> = mirror
            .branches()
            .into_iter()
            .map(|branch| (branch.clone(), mirror.newest_snapshot(&branch)))
            .collect();
        let top = |branch: &Branch| tops.get(branch).and_then(Option::as_ref);
        let is_next = |name: &Name| match name {
            _ if mirror.has(name) => false,
            _ if is_refused(name) => true,
            Name {
                item: Item::Schema(_),
                ..
            } => true,
            Name {
                branch,
                item: Item::Numbered(Chain::Snapshots, _),
            } => top(branch).is_some_and(|top| name > top),
            // The mirror has a changelog's files from when it was a snapshot.
            Name {
                branch,
                item: Item::Numbered(Chain::Changelogs, id),
            } => mirror.has(&branch.name(Item::Numbered(Chain::Snapshots, *id))),
            _ => false,
        };
        self.undone.is_empty()
            && self.unreadable.is_empty()
            && self.incoming.keys().all(is_next)
            && self
                .expired
                .iter()
                .all(|name| top(&name.branch) != Some(name))
    }

    /// Whether the mirror can keep what has expired and leave no gap in any chain.
    pub fn may_defer_expiry(&self, mirror: &Records) -> bool {
        let has_successor = |name: &Name| match name.item {
            Item::Numbered(chain, id) => mirror.has(
                &name
                    .branch
                    .name(Item::Numbered(chain, id.saturating_add(1))),
            ),
            _ => false,
        };
        self.expired.iter().all(has_successor)
    }

    /// Returns whether there was one to defer.
    pub fn defer_small_expiry(&mut self, mirror: &Records) -> bool {
        let batch = mirror.root_names().len() / EXPIRY_BATCH_DIVISOR;
        let is_small = (1..batch).contains(&self.expired.len());
        if is_small {
            self.expired.clear();
        }
        is_small
    }
}

fn check(source: &Records, name: &Name, bytes: &[u8]) -> Result<(), DecodeError> {
    match name.item {
        Item::Schema(_) => Schema::decode(bytes).map(drop),
        _ => source.root(name).map(drop),
    }
}
