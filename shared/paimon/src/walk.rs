//! Finds the files that a series of roots reach, at the cost of the differences between them.
//!
//! A snapshot's live files are a sum over its manifests: one up for an add, one down for a delete.
//! So the step from any snapshot to any other only needs the manifests that one of them lacks,
//! whatever their ids, and whether or not one descends from the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakemirror_engine::Scope;

use crate::layout::File;
use crate::manifests::{Flaw, Listed, Manifests, Root};

/// What one root reaches, less the live files that the walk was told are settled.
#[derive(Debug, Default)]
pub struct Reach {
    /// What a read of the root needs.
    pub needed: Vec<File>,
    /// Changelogs and statistics. Paimon expires them under roots that still name them, such as
    /// the snapshot that `RollbackHelper` makes from a tag.
    pub optional: Vec<File>,
}

impl Reach {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.needed.iter().chain(&self.optional)
    }
}

/// A file, and what tells two uses of its key apart.
type Slot = (Arc<str>, Option<u64>);

pub struct Walk<'m> {
    manifests: &'m Manifests<'m>,
    /// Counts are relative to an anchor's, whose own files are never reported.
    anchored: bool,
    summed: BTreeSet<File>,
    counts: BTreeMap<Slot, i32>,
    unsettled: BTreeMap<Slot, File>,
}

impl<'m> Walk<'m> {
    pub fn new(manifests: &'m Manifests<'m>) -> Self {
        Self {
            manifests,
            anchored: false,
            summed: BTreeSet::new(),
            counts: BTreeMap::new(),
            unsettled: BTreeMap::new(),
        }
    }

    /// A walk that leaves out the anchor's live files, and the rest of what the anchor needs.
    pub fn from_anchor(manifests: &'m Manifests<'m>, anchor: &Root) -> Result<(Self, Reach), Flaw> {
        let mut walk = Self::new(manifests);
        walk.anchored = true;
        walk.summed = walk.live_manifests(anchor)?;
        let reach = walk.visit(anchor)?;
        Ok((walk, reach))
    }

    /// Moves to a root. After a flaw the walk stands where it stood.
    pub fn visit(&mut self, root: &Root) -> Result<Reach, Flaw> {
        let mut reach = self.reach(root)?;
        let view = &self.manifests.view;
        reach.needed.retain(|file| view.shows(file));
        reach.optional.retain(|file| view.shows(file));
        Ok(reach)
    }

    fn reach(&mut self, root: &Root) -> Result<Reach, Flaw> {
        let mut reach = Reach {
            needed: root.index_manifest().into_iter().collect(),
            optional: self.change_files(root),
        };
        for list in root.live_lists() {
            reach
                .needed
                .extend(self.manifests.list(&list)?.iter().flat_map(with_sidecars));
            reach.needed.push(list);
        }
        if self.manifests.scope == Scope::Timeline || root.is_changelog() {
            return Ok(reach);
        }
        if let Some(index) = root.index_manifest() {
            reach
                .needed
                .extend_from_slice(self.manifests.index_files(&index)?);
        }
        reach
            .optional
            .extend(root.snapshot.statistics.as_deref().map(File::statistics));
        self.sum(self.live_manifests(root)?)?;
        for file in self.unsettled.values() {
            match file.expires_early {
                true => reach.optional.push(file.clone()),
                false => reach.needed.push(file.clone()),
            }
        }
        Ok(reach)
    }

    /// Stops reporting the live files that the caller has dealt with.
    pub fn settle(&mut self, visited: &Root, is_settled: impl Fn(&File) -> bool) {
        if !visited.is_changelog() {
            self.unsettled.retain(|_, file| !is_settled(file));
        }
    }

    fn live_manifests(&self, root: &Root) -> Result<BTreeSet<File>, Flaw> {
        let mut manifests = BTreeSet::new();
        for list in root.live_lists() {
            manifests.extend(
                self.manifests
                    .list(&list)?
                    .iter()
                    .map(|row| row.manifest.clone()),
            );
        }
        Ok(manifests)
    }

    fn sum(&mut self, manifests: BTreeSet<File>) -> Result<(), Flaw> {
        let coming = manifests
            .difference(&self.summed)
            .map(|manifest| (manifest, 1));
        let going = self
            .summed
            .difference(&manifests)
            .map(|manifest| (manifest, -1));
        let mut steps = BTreeMap::<Slot, (i32, &File)>::new();
        for (manifest, sign) in coming.chain(going) {
            for change in self.manifests.changes(manifest)? {
                // An upgrade deletes a file from one level and adds it to another. Against an
                // anchor that must cancel out, but not a second migration under one file name.
                let usage = match self.anchored {
                    true => change.file.size,
                    false => change.level.try_into().ok(),
                };
                let step = steps.entry((change.file.key.clone(), usage));
                step.or_insert((0, &change.file)).0 += if change.added { sign } else { -sign };
            }
        }
        for (slot, (step, file)) in steps {
            let before = self.counts.remove(&slot).unwrap_or(0);
            let after = before + step;
            if after <= 0 {
                self.unsettled.remove(&slot);
            } else if before <= 0 {
                self.unsettled.insert(slot.clone(), file.clone());
            }
            if after != 0 {
                self.counts.insert(slot, after);
            }
        }
        self.summed = manifests;
        Ok(())
    }

    /// As much of a commit's changelog as is left.
    fn change_files(&self, root: &Root) -> Vec<File> {
        let rows_of = |list: &File| self.manifests.list(list).unwrap_or_default();
        let mut lists = self.manifests.kept_lists(root);
        lists.extend(root.changelog_list());
        let rows = lists.iter().flat_map(rows_of);
        let mut files: Vec<File> = rows.flat_map(with_sidecars).collect();
        if self.manifests.scope == Scope::Table
            && let Some(list) = self.manifests.change_list(root)
        {
            let changes = rows_of(&list)
                .iter()
                .filter_map(|row| self.manifests.changes(&row.manifest).ok());
            let read = changes
                .flatten()
                .filter(|c| c.added && !(root.keeps_appends() && c.from_compaction));
            files.extend(read.map(|change| change.file.clone()));
        }
        files.extend(lists);
        files
    }
}

fn with_sidecars(row: &Listed) -> impl Iterator<Item = File> {
    std::iter::once(&row.manifest).chain(&row.sidecars).cloned()
}
