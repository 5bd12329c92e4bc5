//! The files that a snapshot needs, read one manifest at a time from wherever the mirror has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakemirror_engine::past::{Held, Holdings, Lack};
use lakemirror_engine::reserved::fingerprint;
use lakemirror_engine::{Object, Problem, Reader, Result};

use crate::layout::{File, Layout, Tier};
use crate::manifests::{Change, Root, decode_changes, read_avro};
use crate::metadata::{self, DecodeError};
use crate::names::last_segment;

/// A name of this length has a UUID, and so is the file's alone.
const UNIQUE_NAME: usize = 40;

/// For each manifest that was read, its rows for files that the mirror lacks.
pub type Missing = BTreeMap<File, Result<Vec<Change>, Lack>>;
/// A `Lack` ends the walk.
type Walked<T = ()> = Result<Result<T, Lack>>;

pub struct Files {
    holdings: Arc<Holdings>,
    overlay: Reader,
    layout: Layout,
}

impl Files {
    pub fn new(holdings: Arc<Holdings>, layout: Layout) -> Self {
        let overlay = holdings.overlay();
        Self {
            holdings,
            overlay,
            layout,
        }
    }

    /// A whole copy. Its key differs from the file's where the writer spelt a partition its own way.
    pub fn find(&self, file: &File) -> Result<Option<Held>> {
        let mut copies = self.holdings.copies(&file.key)?;
        if copies.is_empty()
            && Tier::of(&file.key) == Tier::Data
            && last_segment(&file.key).1.len() >= UNIQUE_NAME
        {
            copies = self.holdings.namesakes(&file.key)?;
            copies.retain(|held| {
                let key = held.key.clone();
                file.could_be(
                    &Object {
                        key,
                        ..held.object.clone()
                    },
                    &self.layout.partitioning,
                )
            });
        }
        copies.retain(|held| !file.external && file.fits(held.object.size));
        Ok(copies
            .into_iter()
            .min_by_key(|held| Some(held.object.size) != file.size))
    }

    /// Tells `take` of all that a read of the snapshot opens. Memory grows only with the files that
    /// its manifests delete.
    pub async fn each_needed(
        &self,
        root: &Root,
        take: &mut (dyn FnMut(&File) -> Result<()> + Send),
    ) -> Walked {
        let manifests = match self.manifests_and_indexes(root, take).await? {
            Ok(manifests) => manifests,
            Err(lack) => return Ok(Err(lack)),
        };
        // Backwards, a delete comes before the add that it cancels.
        let mut deleted = BTreeMap::<(u128, i32), u32>::new();
        for manifest in manifests.iter().rev() {
            let changes = match self.changes(manifest).await? {
                Ok(changes) => changes,
                Err(lack) => return Ok(Err(lack)),
            };
            for change in changes.into_iter().rev() {
                let slot = (fingerprint(&change.file.key), change.level);
                match (change.added, deleted.get_mut(&slot)) {
                    (false, _) => *deleted.entry(slot).or_default() += 1,
                    (true, Some(count @ 1..)) => *count -= 1,
                    (true, _)
                        if change.file.expires_early && self.find(&change.file)?.is_none() => {}
                    (true, _) => take(&change.file)?,
                }
            }
        }
        Ok(Ok(()))
    }

    /// What [`Files::each_needed`] would not find, at the cost of the manifests that `known` lacks.
    /// It then holds those of this snapshot.
    pub async fn lack(&self, root: &Root, known: &mut Missing) -> Result<Option<Lack>> {
        let mut absent = None;
        let mut check = |file: &File| {
            if self.find(file)?.is_none() {
                absent = Some(file.key.clone());
            }
            Ok(())
        };
        let manifests = match self.manifests_and_indexes(root, &mut check).await? {
            Ok(manifests) => manifests,
            Err(lack) => return Ok(Some(lack)),
        };
        let mut earlier = std::mem::take(known);
        for manifest in &manifests {
            let missing = match earlier.remove(manifest) {
                Some(missing) => missing,
                None => self.missing_in(manifest).await?,
            };
            known.insert(manifest.clone(), missing);
        }
        let mut counts = BTreeMap::<(&str, i32), i32>::new();
        for missing in known.values() {
            let changes = match missing {
                Ok(changes) => changes,
                Err(lack) => return Ok(Some(lack.clone())),
            };
            for change in changes {
                *counts.entry((&change.file.key, change.level)).or_default() +=
                    if change.added { 1 } else { -1 };
            }
        }
        let is_whole = absent.is_none() && counts.values().all(|count| *count <= 0);
        Ok((!is_whole)
            .then(|| "files of it were removed, and the mirror does not keep them".to_owned()))
    }

    /// Its statistics, and its changelog if all of that is there.
    pub async fn optional(&self, root: &Root) -> Result<Vec<Held>> {
        let mut changelog: Vec<File> = root.changelog_list().into_iter().collect();
        if let Some(list) = root.changelog_list()
            && let Ok(manifests) = self.listed(&list, &mut changelog).await?
        {
            for manifest in manifests {
                let changes = self.changes(&manifest).await?.unwrap_or_default();
                changelog.extend(changes.into_iter().map(|it| it.file));
            }
        }
        let found = changelog.iter().map(|file| self.find(file));
        let whole: Option<Vec<Held>> = found.collect::<Result<_>>()?;
        let statistics = root.snapshot.statistics.as_deref().map(File::statistics);
        let statistics = statistics
            .map(|file| self.find(&file))
            .transpose()?
            .flatten();
        Ok(whole.into_iter().flatten().chain(statistics).collect())
    }

    /// Tells `take` of every file that the snapshot's manifests name, but for those that were `read`.
    pub async fn each_named(
        &self,
        root: &Root,
        read: &mut BTreeSet<u128>,
        take: &mut (dyn FnMut(&str) + Send),
    ) -> Result<()> {
        let mut named = Vec::new();
        for list in root.live_lists().into_iter().chain(root.changelog_list()) {
            for manifest in self
                .listed(&list, &mut Vec::new())
                .await?
                .unwrap_or_default()
            {
                if read.insert(fingerprint(&manifest.key)) {
                    let changes = self.changes(&manifest).await?.unwrap_or_default();
                    named.extend(changes.into_iter().map(|it| it.file));
                }
            }
        }
        if let Some(manifest) = root
            .index_manifest()
            .filter(|it| read.insert(fingerprint(&it.key)))
        {
            named.extend(self.index_files(&manifest).await?.unwrap_or_default());
        }
        for file in named {
            take(self.find(&file)?.as_ref().map_or(&*file.key, |it| &it.key));
        }
        Ok(())
    }

    pub fn cannot_tell(&self, root: &Root, lack: &Lack) -> Problem {
        let cause = format!("the files of {} are not known, as {lack}", root.label());
        Problem::invalid(self.overlay.location(), cause, "Choose another point")
    }

    /// Tells `take` of the snapshot's lists, manifests and indexes, and returns its data manifests.
    async fn manifests_and_indexes(
        &self,
        root: &Root,
        take: &mut (dyn FnMut(&File) -> Result<()> + Send),
    ) -> Walked<Vec<File>> {
        let (mut files, mut manifests) = (root.live_lists(), Vec::new());
        for list in root.live_lists() {
            match self.listed(&list, &mut files).await? {
                Ok(listed) => manifests.extend(listed),
                Err(lack) => return Ok(Err(lack)),
            }
        }
        if let Some(manifest) = root.index_manifest() {
            match self.index_files(&manifest).await? {
                Ok(indexes) => files.extend(indexes.into_iter().chain([manifest])),
                Err(lack) => return Ok(Err(lack)),
            }
        }
        files.iter().try_for_each(take)?;
        Ok(Ok(manifests))
    }

    /// The manifests of a list. They are added to `files` too, with their sidecars.
    async fn listed(&self, list: &File, files: &mut Vec<File>) -> Walked<Vec<File>> {
        Ok(self.decode(list, metadata::decode_list).await?.map(|rows| {
            let sidecars = rows.iter().flat_map(|row| &row.extra_files);
            files.extend(sidecars.map(|name| File::manifest(name, None)));
            let manifests: Vec<File> = rows
                .iter()
                .map(|row| File::manifest(&row.name, Some(row.size)))
                .collect();
            files.extend(manifests.iter().cloned());
            manifests
        }))
    }

    async fn index_files(&self, manifest: &File) -> Walked<Vec<File>> {
        let entries = self
            .decode(manifest, metadata::decode_index_manifest)
            .await?;
        Ok(entries.map(|entries| {
            let added = entries.iter().filter(|entry| entry.added);
            added.map(|entry| self.layout.index_file(entry)).collect()
        }))
    }

    async fn changes(&self, manifest: &File) -> Walked<Vec<Change>> {
        self.decode(manifest, |bytes| {
            decode_changes(bytes, &self.layout, |_| true)
        })
        .await
    }

    async fn missing_in(&self, manifest: &File) -> Walked<Vec<Change>> {
        let mut missing = Vec::new();
        match self.changes(manifest).await? {
            Err(lack) => return Ok(Err(lack)),
            Ok(changes) => {
                for change in changes {
                    if !change.file.expires_early && self.find(&change.file)?.is_none() {
                        missing.push(change);
                    }
                }
            }
        }
        Ok(Ok(missing))
    }

    async fn decode<T>(
        &self,
        file: &File,
        decode: impl Fn(&[u8]) -> Result<Vec<T>, DecodeError>,
    ) -> Walked<Vec<T>> {
        let decoded = read_avro(&[&self.overlay], file, decode).await?;
        Ok(decoded.map_err(|flaw| format!("{} {}", flaw.key, flaw.cause)))
    }
}
