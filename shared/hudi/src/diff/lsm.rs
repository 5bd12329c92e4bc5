//! V2 history: what to copy, and what to prune.

use std::collections::BTreeSet;

use bytes::Bytes;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Problem, Result};

use super::content::differs;
use super::observation::Observation;
use crate::table::manifest::{Manifest, ManifestFile, parse_version};

#[derive(Clone, Debug, Default)]
pub(crate) struct Lsm {
    /// The source's live manifest, if anything called for reading it.
    pub manifest: Option<Manifest>,
    /// Parquets to copy, each with the mirror's earlier bytes if it has any.
    pub copies: Vec<(Object, Option<Object>)>,
    pub manifest_copy: Option<(Object, Option<Object>)>,
    /// What `_version_` must say, in the bytes that were observed: a copy could be newer than the
    /// manifest.
    pub version: Option<Bytes>,
    /// Files of the mirror's live manifest that the source's no longer names.
    pub replaced: Vec<ManifestFile>,
    /// The mirror's live manifest, if the source's is another.
    pub previous: Manifest,
    /// The source's history is older than the mirror's, or another one.
    pub fell: bool,
    /// Copied by a pass that broke off, and never live in the mirror.
    pub skipped_manifests: Vec<Object>,
    pub stale_manifests: Vec<Object>,
    pub stale_files: Vec<Object>,
}

impl Lsm {
    pub async fn find(observed: &Observation) -> Result<Self> {
        let (source, mirror) = (&observed.source, &observed.mirror);
        let (version, mirrored) = (source.history_version(), mirror.history_version());
        let mut lsm = Self {
            fell: version < mirrored,
            ..Self::default()
        };
        if version == 0 || lsm.fell || is_at_latest(observed) {
            return Ok(lsm);
        }
        let manifest = read_live_manifest(observed).await?;
        for file in &manifest.files {
            let original = source.listed.history_files.get(&file.key);
            let original = original.filter(|original| original.size == file.size).ok_or_else(|| {
                damaged(observed, &file.key, &format!("manifest_{version} names it with {} bytes, and it is gone or has another size", file.size))
            })?;
            lsm.copies.extend(
                to_copy(
                    observed,
                    original,
                    mirror.listed.history_files.get(&file.key),
                )
                .await?,
            );
        }
        if observed.depth.is_resync() || observed.cursor.layout.is_none() {
            lsm.mend_older_files(observed, &manifest).await?;
        }
        let key = source.layout().manifest_key(version);
        let original = source.listed.manifests.get(&version);
        let original = original
            .ok_or_else(|| damaged(observed, &key, "_version_ names it, and it is gone"))?;
        lsm.manifest_copy =
            to_copy(observed, original, mirror.listed.manifests.get(&version)).await?;
        if named_version(observed) != Some(version) {
            let file = source.version_file.as_ref();
            let file = file.filter(|it| parse_version(&it.bytes).is_some());
            lsm.version =
                Some(file.map_or_else(|| version.to_string().into(), |it| it.bytes.clone()));
        }
        lsm.compare_with_mirror(observed, &manifest).await?;
        lsm.manifest = Some(manifest);
        Ok(lsm)
    }

    /// No pass needs them, but a reader that is a version behind does.
    async fn mend_older_files(&mut self, observed: &Observation, live: &Manifest) -> Result<()> {
        let (source, mirror) = (&observed.source.listed, &observed.mirror.listed);
        let manifests = source.manifests.range(..observed.source.history_version());
        let manifests =
            manifests.filter_map(|(it, original)| Some((original, mirror.manifests.get(it)?)));
        let files = source
            .history_files
            .iter()
            .filter(|(key, _)| !live.names(key));
        let files =
            files.filter_map(|(key, original)| Some((original, mirror.history_files.get(key)?)));
        for (original, copy) in manifests.chain(files).collect::<Vec<_>>() {
            self.copies
                .extend(to_copy(observed, original, Some(copy)).await?);
        }
        Ok(())
    }

    async fn compare_with_mirror(
        &mut self,
        observed: &Observation,
        manifest: &Manifest,
    ) -> Result<()> {
        let (source, mirror) = (&observed.source, &observed.mirror);
        let stale = stale_manifests(observed);
        let is_current =
            |version: u64| version == source.history_version() && self.manifest_copy.is_none();
        let kept = mirror
            .listed
            .manifests
            .keys()
            .filter(|version| !stale.contains(version) && !is_current(**version));
        let reads = kept.map(|version| async move {
            match Manifest::read(&mirror.reader, source.layout(), *version).await {
                // A damaged copy protects nothing, and must not stand in the way of its repair.
                Err(problem) if problem.kind == lakemirror_engine::ProblemKind::Invalid => {
                    Ok((*version, None))
                }
                read => Ok((*version, read?)),
            }
        });
        let mut referenced: BTreeSet<String> =
            manifest.files.iter().map(|file| file.key.clone()).collect();
        for (version, kept) in read_all(reads).await? {
            let kept = kept.unwrap_or_default();
            referenced.extend(kept.files.iter().map(|file| file.key.clone()));
            if version == mirror.history_version() {
                self.replaced = kept
                    .files
                    .iter()
                    .filter(|file| !manifest.names(&file.key))
                    .cloned()
                    .collect();
                self.previous = kept;
            }
        }
        for (version, manifest) in &mirror.listed.manifests {
            if was_skipped(observed, *version) {
                self.skipped_manifests.push(manifest.clone());
            } else if stale.contains(version) {
                self.stale_manifests.push(manifest.clone());
            }
        }
        self.stale_files = gone_files(observed)
            .filter(|file| !referenced.contains(&file.key))
            .cloned()
            .collect();
        Ok(())
    }
}

pub(crate) async fn read_live_manifest(observed: &Observation) -> Result<Manifest> {
    let (source, version) = (&observed.source, observed.source.history_version());
    if version == 0 {
        return Ok(Manifest::default());
    }
    let manifest = Manifest::read(&source.reader, source.layout(), version).await?;
    let key = source.layout().manifest_key(version);
    manifest.ok_or_else(|| damaged(observed, &key, "_version_ names it, and it is gone"))
}

/// Decided from the checkpoint and the two listings alone.
fn is_at_latest(observed: &Observation) -> bool {
    let (source, mirror, version) = (
        &observed.source,
        &observed.mirror,
        observed.source.history_version(),
    );
    let manifests = source
        .listed
        .manifests
        .get(&version)
        .zip(mirror.listed.manifests.get(&version));
    // A manifest that only the mirror still has keeps its files there, rightly.
    let all_in_source = mirror
        .listed
        .manifests
        .keys()
        .all(|it| source.listed.manifests.contains_key(it));
    observed.cursor.manifest_version == version
        && named_version(observed) == Some(version)
        && manifests.is_some_and(|(original, copy)| !original.may_differ_from(copy))
        && stale_manifests(observed).is_empty()
        && !(all_in_source && gone_files(observed).next().is_some())
        && !observed.depth.is_resync()
}

fn named_version(observed: &Observation) -> Option<u64> {
    parse_version(&observed.mirror.version_file.as_ref()?.bytes)
}

/// Gone from the source, and neither live nor the one that readers may still be using.
fn stale_manifests(observed: &Observation) -> BTreeSet<u64> {
    let (version, mirrored) = (
        observed.source.history_version(),
        &observed.mirror.listed.manifests,
    );
    let previous = match observed.mirror.history_version() {
        live if live < version => Some(live),
        _ => mirrored
            .range(..version)
            .next_back()
            .map(|(previous, _)| *previous),
    };
    let is_stale = |it: &u64| {
        let is_gone = !observed.source.listed.manifests.contains_key(it);
        was_skipped(observed, *it) || (is_gone && *it != version && Some(*it) != previous)
    };
    mirrored.keys().copied().filter(is_stale).collect()
}

fn was_skipped(observed: &Observation, manifest: u64) -> bool {
    observed.mirror.history_version() < manifest && manifest < observed.source.history_version()
}

fn gone_files(observed: &Observation) -> impl Iterator<Item = &Object> {
    let files = observed.mirror.listed.history_files.values();
    files.filter(|file| !observed.source.listed.history_files.contains_key(&file.key))
}

async fn to_copy(
    observed: &Observation,
    original: &Object,
    copy: Option<&Object>,
) -> Result<Option<(Object, Option<Object>)>> {
    let needed = match copy {
        Some(copy) => {
            differs(
                (&observed.source.reader, original),
                (&observed.mirror.reader, copy),
                observed.depth,
            )
            .await?
        }
        None => true,
    };
    Ok(needed.then(|| (original.clone(), copy.cloned())))
}

fn damaged(observed: &Observation, key: &str, cause: &str) -> Problem {
    Problem::held(
        observed.source.reader.url(key),
        format!("the source's history is damaged: {cause}"),
        "The mirror is unchanged: put the file back in the source, with `lakemirror repair` if the mirror has it",
    )
}
