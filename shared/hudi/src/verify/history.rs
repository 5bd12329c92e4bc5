//! The two sides' V2 history and V1 archives.

use lakemirror_engine::verification::Fault::{Differing, Extra, Missing};
use lakemirror_engine::verification::Verdict::{Lag, MirrorDamage, SourceDamage};
use lakemirror_engine::{Object, Result};

use super::comparison::{Comparison, NOT_YET, by_age, by_key};
use crate::table::manifest::parse_version;
use crate::table::state::TableState;

impl Comparison<'_> {
    /// Each side keeps old manifests and their files for a time of its own.
    pub(super) async fn history(&mut self) -> Result<()> {
        let (source, mirror) = (self.source, &self.standing.mirror);
        let listed = |side: &'_ TableState| -> Vec<Object> {
            side.listed
                .manifests
                .values()
                .chain(side.listed.history_files.values())
                .cloned()
                .collect()
        };
        let originals = by_key(listed(source));
        let live = mirror.archive_keys().await?.unwrap_or_default();
        let live_manifest = mirror.layout().manifest_key(mirror.history_version());
        for copy in listed(mirror) {
            match originals.get(&copy.key) {
                Some(original) => self.same_content(original, &copy).await?,
                None if source.history_version() == mirror.history_version()
                    && (live.contains(&copy.key) || copy.key == live_manifest) =>
                {
                    let detail = "the source's history names it, and the source has lost it";
                    self.findings
                        .add(&copy.key, (None, Some(&copy)), SourceDamage, Extra, detail);
                }
                None => {}
            }
        }
        let copy = mirror.version_file.as_ref();
        let named = copy.and_then(|copy| parse_version(&copy.bytes));
        if source.history_version() > mirror.history_version()
            && (copy.is_none() || named.is_some())
        {
            let detail = format!(
                "the source's history is at version {}, and the mirror's at {}",
                source.history_version(),
                mirror.history_version()
            );
            self.check
                .report(Lag, Differing, &source.layout().version_key(), detail);
        }
        Ok(())
    }

    pub(super) async fn archives(&mut self) -> Result<()> {
        let (source, mirror) = (self.source, &self.standing.mirror);
        let copies = by_key(self.standing.mirror_archives.clone());
        let last_copied = self
            .standing
            .source_archives
            .iter()
            .rposition(|it| copies.contains_key(&it.key));
        let mut shown = mirror.timeline().completed();
        let awaits_archival =
            self.standing.is_behind() || shown.any(|it| !source.timeline().has_completed(&it.id));
        for (index, original) in self.standing.source_archives.iter().enumerate() {
            let (verdict, detail) = match copies.get(&original.key) {
                Some(copy) => {
                    self.same_content(original, copy).await?;
                    continue;
                }
                None if awaits_archival && Some(index) > last_copied => (Lag, NOT_YET),
                None => (
                    MirrorDamage,
                    "the mirror's history lacks the instants in it",
                ),
            };
            self.findings.add(
                &original.key,
                (Some(original), None),
                verdict,
                Missing,
                detail,
            );
        }
        Ok(())
    }

    async fn same_content(&mut self, original: &Object, copy: &Object) -> Result<()> {
        if let Some(detail) = self.check.difference(original, copy).await? {
            // Hudi adds to a history file, if anything.
            let verdict = match by_age(original, copy) {
                Lag if original.size < copy.size => SourceDamage,
                verdict => verdict,
            };
            self.findings.add(
                &copy.key,
                (Some(original), Some(copy)),
                verdict,
                Differing,
                detail,
            );
        }
        Ok(())
    }
}
