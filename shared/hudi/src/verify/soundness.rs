//! The mirror's metadata by itself: all that it names is there, and all of it can be decoded.

use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::Fault::{Dangling, Differing, Missing, Unreadable};
use lakemirror_engine::verification::Verdict::{MirrorDamage, SourceDamage};
use lakemirror_engine::verification::{Check, Fault, Verdict};
use lakemirror_engine::{Object, ProblemKind, Result};

use super::findings::Findings;
use crate::diff::standing::Standing;
use crate::table::archive::Contents;
use crate::table::instant::{self, walk_file};
use crate::table::layout::METADATA_TABLE;
use crate::table::manifest::{Manifest, ManifestFile, parse_version};
use crate::table::metadata_table::Freshness;
use crate::table::state::TableState;
use crate::table::timeline::InstantFile;
use crate::table::vanished_writes;

pub(super) async fn find(
    check: Check<'_>,
    standing: &Standing,
    findings: &mut Findings,
) -> Result<()> {
    let mirror = &standing.mirror;
    let mut soundness = Soundness { check, findings };
    let files: Vec<&InstantFile> = mirror
        .timeline()
        .files()
        .filter(|file| file.needs_content() || file.object.size > 0)
        .collect();
    let walks = files
        .iter()
        .map(|file| walk_file(&mirror.reader, &file.object.key, |_, _| {}));
    let walks: Vec<_> = walks.collect();
    for (file, walked) in files.iter().zip(read_all(walks).await?) {
        soundness.decoded(&file.object, walked).await?;
    }
    let mut history = standing.mirror_archives.clone();
    history.extend(soundness.live_history(mirror).await?);
    for file in &history {
        let contents = Contents::read(&mirror.reader, &file.key).await?;
        soundness.decoded(file, contents.map(drop)).await?;
    }
    if let Some(table) = &standing.table {
        let verdict = |time: &str| match &standing.source {
            // The comparison has named the file.
            Some(source) if source.timeline().has_completed_at(time) => None,
            Some(_) => Some(SourceDamage),
            None => Some(MirrorDamage),
        };
        report_unrecorded(check, (&table.mirror, mirror), verdict).await?;
        report_vanished_write(check, (table, standing)).await?;
    }
    Ok(())
}

async fn report_vanished_write(
    check: Check<'_>,
    (data, metadata): (&Standing, &Standing),
) -> Result<()> {
    let Some(delta) = vanished_writes::first_overtaken(&data.mirror, &metadata.mirror).await?
    else {
        return Ok(());
    };
    let time = &delta.name.requested;
    let verdict = match data.source.as_ref().zip(metadata.source.as_ref()) {
        None => MirrorDamage,
        Some((data, metadata)) => {
            match vanished_writes::first_among(data, metadata, |it| it == time).await? {
                Some(_) => SourceDamage,
                // The comparison has named what differs.
                None => return Ok(()),
            }
        }
    };
    let detail = format!(
        "it indexes write {time}, which vanished without a rollback, so lookups can return rows that were never committed; `promote --without-metadata-table` does without it"
    );
    check.report(verdict, Dangling, &delta.object.key, detail);
    Ok(())
}

struct Soundness<'a> {
    check: Check<'a>,
    findings: &'a mut Findings,
}

impl Soundness<'_> {
    async fn decoded(
        &mut self,
        copy: &Object,
        read: Result<(), instant::Unreadable>,
    ) -> Result<()> {
        match read {
            Err(instant::Unreadable::Malformed(cause)) => {
                self.blame(&copy.key, Some(copy), Unreadable, cause.0).await
            }
            _ => Ok(()),
        }
    }

    /// The fault is the source's if it has the same bytes there, or likewise none.
    async fn blame(
        &mut self,
        key: &str,
        copy: Option<&Object>,
        fault: Fault,
        detail: String,
    ) -> Result<()> {
        let mut verdict = MirrorDamage;
        if let Some(source) = self.check.source
            && source.digest(key).await? == self.check.mirror.digest(key).await?
        {
            verdict = SourceDamage;
        }
        self.findings.add(key, (None, copy), verdict, fault, detail);
        Ok(())
    }

    /// Follows `_version_` to the manifest and on to its files, and returns those that are whole.
    async fn live_history(&mut self, mirror: &TableState) -> Result<Vec<Object>> {
        let (layout, version) = (mirror.layout(), mirror.history_version());
        let (pointer, key) = (layout.version_key(), layout.manifest_key(version));
        // A pass writes the first pointer after its manifest, and before it removes any instant.
        let is_archived = |file: &ManifestFile| {
            mirror
                .timeline()
                .iter()
                .all(|it| !file.name.spans(&it.id.time) || !it.id.action.is_write())
        };
        if let Some(file) = mirror
            .version_file
            .as_ref()
            .filter(|it| parse_version(&it.bytes).is_none())
        {
            self.blame(
                &pointer,
                Some(&file.object),
                Unreadable,
                "it holds no number".to_owned(),
            )
            .await?;
        }
        if version == 0 {
            return Ok(Vec::new());
        }
        let manifest = match Manifest::read(&mirror.reader, layout, version).await {
            Ok(Some(manifest)) => manifest,
            Ok(None) => {
                self.blame(&key, None, Dangling, "_version_ names it".to_owned())
                    .await?;
                return Ok(Vec::new());
            }
            Err(problem) if problem.kind == ProblemKind::Invalid => {
                self.blame(
                    &key,
                    mirror.listed.manifests.get(&version),
                    Unreadable,
                    problem.cause,
                )
                .await?;
                return Ok(Vec::new());
            }
            Err(problem) => return Err(problem),
        };
        if mirror.version_file.is_none() && (version > 1 || manifest.files.iter().all(is_archived))
        {
            self.blame(
                &pointer,
                None,
                Missing,
                "there are manifests, and it says which is live".to_owned(),
            )
            .await?;
        }
        let mut whole = Vec::new();
        for file in &manifest.files {
            let named = format!("manifest_{version} names it with {} bytes", file.size);
            match mirror.listed.history_files.get(&file.key) {
                Some(copy) if copy.size == file.size => whole.push(copy.clone()),
                Some(copy) => {
                    self.blame(
                        &file.key,
                        Some(copy),
                        Differing,
                        format!("{named}, and it has {}", copy.size),
                    )
                    .await?
                }
                None => self.blame(&file.key, None, Dangling, named).await?,
            }
        }
        Ok(whole)
    }
}

/// Reports each commit and clean that a metadata table has not recorded, under the key of the
/// record that it lacks. `verdict` says who is to blame, or that something else has reported it.
pub(super) async fn report_unrecorded(
    check: Check<'_>,
    (data, metadata): (&TableState, &TableState),
    verdict: impl Fn(&str) -> Option<Verdict>,
) -> Result<bool> {
    let freshness = Freshness::of(data, metadata).await?;
    for instant in freshness.lacking() {
        let (time, action) = (&instant.id.time, instant.id.action.name());
        let detail = format!(
            "{METADATA_TABLE} has not recorded {action} {time}, so its list of files is stale; `promote --without-metadata-table` does without it"
        );
        let key = format!("{}{time}.deltacommit", metadata.layout().instants_folder());
        if let Some(verdict) = verdict(time) {
            check.report(verdict, Dangling, &key, detail);
        }
    }
    Ok(!freshness.lacking().is_empty())
}
