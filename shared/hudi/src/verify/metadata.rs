//! The two sides' metadata: which differences a pass will remove, and which no pass would leave.

use lakemirror_engine::verification::Check;
use lakemirror_engine::verification::Fault::{Differing, Extra, Missing, Unreadable};
use lakemirror_engine::verification::Verdict::{Lag, MirrorDamage, Note, SourceDamage};
use lakemirror_engine::{Depth, Result, Scope};

use super::comparison::{Comparison, by_age};
use super::findings::Findings;
use crate::diff::auxiliary::AuxiliaryDiff;
use crate::diff::standing::Standing;
use crate::table::layout::PROPERTIES;
use crate::table::metadata_table::Indexes;

/// Takes the source out of `standing` if its files cannot be compared with the mirror's.
pub(super) async fn find(
    check: Check<'_>,
    standing: &mut Standing,
    findings: &mut Findings,
) -> Result<()> {
    if let Some(cause) = &standing.source_damage {
        let detail = format!("in the source {cause}, and there is no whole backup");
        check.report(SourceDamage, Unreadable, PROPERTIES, detail);
    }
    let Some(source) = &standing.source else {
        return Ok(());
    };
    let mut comparison = Comparison {
        check,
        standing,
        source,
        findings,
    };
    if !comparison.compare().await? {
        standing.source = None;
    }
    Ok(())
}

impl Comparison<'_> {
    /// Returns whether the two are one table in one layout.
    async fn compare(&mut self) -> Result<bool> {
        let properties_lag = self.properties()?;
        let (source, mirror) = (self.source.properties(), self.standing.mirror.properties());
        if (&source.layout, source.version) != (&mirror.layout, mirror.version)
            || !self.extra_instants().await?
        {
            return Ok(false);
        }
        for instant in self.source.timeline().iter() {
            for file in &instant.files {
                self.instant_file(instant, file).await?;
            }
        }
        self.history().await?;
        self.archives().await?;
        if self.check.scope == Scope::Table && !self.source.is_metadata_table() {
            self.auxiliary_files(properties_lag).await?;
        }
        Ok(true)
    }

    /// Returns whether the mirror's are an earlier state of the source's.
    fn properties(&mut self) -> Result<bool> {
        let (source, mirror) = (
            &self.source.file.fetched,
            &self.standing.mirror.file.fetched,
        );
        if self.source.file.is_backup() {
            let detail = "the source's is missing or damaged, so its backup stands in";
            self.check.report(Note, Unreadable, PROPERTIES, detail);
        }
        let (offered, listed) = (
            Indexes::of(self.standing.mirror.properties()),
            Indexes::of(self.source.properties()),
        );
        let narrowed = offered.written_into(&self.source.reader, &source.bytes)?;
        let is_cut =
            mirror.bytes.len() < source.bytes.len() && source.bytes.starts_with(&mirror.bytes);
        let is_narrowed =
            self.check.scope == Scope::Table && offered != listed && mirror.bytes == narrowed;
        if mirror.bytes == source.bytes || (is_narrowed && offered.is_empty()) {
            return Ok(false);
        }
        // Hudi stamps the first line each time it writes the file.
        let stamp = |bytes: &[u8]| {
            bytes
                .split(|byte| *byte == b'\n')
                .next()
                .map(<[u8]>::to_vec)
        };
        let is_rewritten = source.object.modified > mirror.object.modified
            || stamp(&source.bytes) != stamp(&mirror.bytes);
        let (verdict, detail) = match is_narrowed || (is_rewritten && !is_cut) {
            true => (Lag, "the source has changed it"),
            false => (MirrorDamage, "its content is not the source's"),
        };
        self.findings.add(
            PROPERTIES,
            (None, Some(&mirror.object)),
            verdict,
            Differing,
            detail,
        );
        Ok(verdict == Lag)
    }

    async fn auxiliary_files(&mut self, properties_lag: bool) -> Result<()> {
        let (check, standing) = (self.check, self.standing);
        let depth = if check.deep {
            Depth::DeepResync
        } else {
            Depth::Full
        };
        let diff = AuxiliaryDiff::find(self.source, check.mirror, depth).await?;
        let is_behind = standing.is_behind() || properties_lag;
        let shown = standing.newest_shown().map(|file| file.object.modified);
        for (original, copy) in &diff.copies {
            let is_new = is_behind || (standing.is_writing() && Some(original.modified) >= shown);
            let (verdict, fault, detail) = match copy {
                None => (MirrorDamage, Missing, "the source has it".to_owned()),
                Some(copy) => {
                    let detail = check.difference(original, copy).await?;
                    let detail = detail.unwrap_or("its content is not the source's".to_owned());
                    (by_age(original, copy), Differing, detail)
                }
            };
            let (verdict, sighting) = (
                if is_new { Lag } else { verdict },
                (Some(original), copy.as_ref()),
            );
            self.findings
                .add(&original.key, sighting, verdict, fault, detail);
        }
        let damage = |verdict| {
            if standing.awaits_undoing() {
                Lag
            } else {
                verdict
            }
        };
        for (copies, verdict, detail) in [
            (&diff.superseded, Lag, "the source no longer has it"),
            (
                &diff.undone,
                damage(MirrorDamage),
                "its instant was taken back, yet readers use it",
            ),
            (
                &diff.lost,
                damage(SourceDamage),
                "the table needs it, and the source has lost it",
            ),
        ] {
            for copy in copies {
                self.findings
                    .add(&copy.key, (None, Some(copy)), verdict, Extra, detail);
            }
        }
        Ok(())
    }
}
