//! The two sides' archived instants, in either layout.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Result};

use super::archives::Archives;
use super::lsm::{Lsm, read_live_manifest};
use super::observation::Observation;
use crate::table::archive::Contents;
use crate::table::archive_search::ArchiveSearch;
use crate::table::layout::{HistoryFileName, Layout};
use crate::table::listing::former_history_keys;

pub(crate) struct HistoryDiff {
    pub archives: Archives,
    pub lsm: Lsm,
    /// The source's history, as far as it was read.
    pub search: ArchiveSearch,
}

impl HistoryDiff {
    pub async fn find(observed: &Observation, hints: &BTreeSet<String>) -> Result<Self> {
        let (archives, lsm) =
            futures::try_join!(Archives::find(observed, hints), Lsm::find(observed))?;
        Ok(Self {
            archives,
            lsm,
            search: ArchiveSearch::new(&observed.source.reader),
        })
    }

    /// Lists the archives in place of probing them, and forgets what was read: only a file that this
    /// listing has is copied, so only such a file may explain a removal.
    pub(super) async fn list_archives(&mut self, observed: &Observation) -> Result<()> {
        self.archives = Archives::list(observed).await?;
        self.search = ArchiveSearch::new(&observed.source.reader);
        Ok(())
    }

    /// Source files to copy, each with the mirror's earlier bytes if it has any.
    pub fn copies(&self) -> impl Iterator<Item = &(Object, Option<Object>)> {
        let files = self.archives.copies.iter().chain(&self.lsm.copies);
        files.chain(&self.lsm.manifest_copy)
    }

    /// The history files that the mirror's history does not have yet.
    pub fn new_keys(&self, observed: &Observation) -> Vec<String> {
        let archives = self.archives.copies.iter();
        let mut keys: Vec<String> = archives.map(|(file, _)| file.key.clone()).collect();
        if observed.source.history_version() != observed.mirror.history_version() {
            let live = self.lsm.manifest.iter().flat_map(|it| &it.files);
            let new = live.filter(|file| !self.lsm.previous.names(&file.key));
            keys.extend(new.map(|file| file.key.clone()));
        }
        keys
    }

    /// The source's history files as far as they are known; V1's come newest first.
    pub(super) async fn source_keys(&mut self, observed: &Observation) -> Result<Vec<String>> {
        if observed.source.layout().is_v1() {
            return Ok(self.archives.source_keys.clone());
        }
        let manifest = match self.lsm.manifest.take() {
            Some(manifest) => manifest,
            None => read_live_manifest(observed).await?,
        };
        let keys = manifest.files.iter().map(|file| file.key.clone()).collect();
        self.lsm.manifest = Some(manifest);
        Ok(keys)
    }

    /// Whether the source's history holds, or holds a rollback of, each of `times`.
    pub(super) async fn mentions_all(
        &mut self,
        observed: &Observation,
        times: &BTreeSet<&str>,
    ) -> Result<bool> {
        let keys = self.source_keys(observed).await?;
        self.search.find(&keys, times).await?;
        Ok(times.iter().all(|time| self.search.contents.mentions(time)))
    }

    /// A change of layout converts the former history before it changes the properties
    /// (`SevenToEightUpgradeHandler`, `EightToSevenDowngradeHandler`). A source without the result
    /// may be half removed.
    pub(super) async fn lacks_converted_history(&mut self, observed: &Observation) -> Result<bool> {
        let (source, mirror) = (&observed.source, &observed.mirror);
        let former = mirror.properties.as_ref().map(|it| &it.layout);
        let Some(former) = former
            .filter(|it| it.is_v1() != source.layout().is_v1() && !source.is_metadata_table())
        else {
            return Ok(false);
        };
        // A conversion may leave instants out, so only its files tell. It yields no live history
        // if the archives have a folder of their own.
        let (default, is_downgrade) = (Layout::default_v1(), source.layout().is_v1());
        let v1 = if is_downgrade {
            source.layout()
        } else {
            former
        };
        if *v1 != default {
            return Ok(false);
        }
        let keys = self.source_keys(observed).await?;
        let newest = match (keys.first(), is_downgrade) {
            (None, _) => None,
            (Some(_), true) if !keys.contains(&default.archive_key(1)) => None,
            (Some(key), true) => source.reader.head(key).await?,
            (Some(_), false) => source
                .listed
                .manifests
                .get(&source.history_version())
                .cloned(),
        };
        // The instants move first, so an older file is from an earlier time in this layout.
        let moved = source.timeline().files().map(|it| it.object.modified).min();
        if newest.is_some_and(|it| Some(it.modified) >= moved) {
            return Ok(false);
        }
        let (original, own) = futures::try_join!(
            former_history_keys(&source.reader, former),
            former_history_keys(&mirror.reader, former)
        )?;
        Ok(!(original.is_empty() && own.is_empty()))
    }

    /// History files go only when they are merged into others. Returns one that went otherwise.
    pub(super) async fn lost_file(&mut self, observed: &Observation) -> Result<Option<Object>> {
        let mirror = &observed.mirror;
        let live = self.lsm.manifest.iter().flat_map(|it| &it.files);
        let live: Vec<&HistoryFileName> = live.map(|file| &file.name).collect();
        let is_covered = |old: &HistoryFileName| {
            live.iter()
                .any(|new| new.spans(&old.oldest) && new.spans(&old.newest))
        };
        let uncovered = self.lsm.replaced.iter().filter(|it| !is_covered(&it.name));
        let doubtful: Vec<Object> = uncovered
            .filter_map(|file| mirror.listed.history_files.get(&file.key))
            .chain(&self.archives.gone)
            .cloned()
            .collect();
        for file in doubtful {
            let is_merged = match Contents::read(&mirror.reader, &file.key).await? {
                Ok(contents) => {
                    let times = contents.archived.keys().map(String::as_str).collect();
                    self.mentions_all(observed, &times).await?
                }
                Err(_) => (self.archives.copies.iter()).any(|(new, _)| new.size >= file.size),
            };
            if !is_merged {
                self.lsm.fell |= !observed.source.layout().is_v1();
                return Ok(Some(file));
            }
        }
        let newest = mirror.listed.manifests.values().next_back();
        let pointer = mirror.version_file.as_ref().map(|it| &it.object);
        Ok(newest.or(pointer).filter(|_| self.lsm.fell).cloned())
    }
}
