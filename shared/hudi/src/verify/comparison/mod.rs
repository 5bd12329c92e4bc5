//! The two sides' metadata: which differences a pass will remove, and which no pass would leave.

mod history;
mod instants;

use std::collections::BTreeMap;

use lakemirror_engine::verification::Fault::{Differing, Extra, Missing, Unreadable};
use lakemirror_engine::verification::Verdict::{Lag, MirrorDamage, Note, SourceDamage};
use lakemirror_engine::verification::{Check, Verdict};
use lakemirror_engine::{Object, Result, Scope};

use super::findings::Findings;
use super::view::View;
use crate::layout::PROPERTIES;
use crate::replica::indexes::Indexes;
use crate::replica::side_files;
use crate::side::Side;

const NOT_YET: &str = "the mirror has not copied it yet";

/// Takes the source out of `view` if its files cannot be compared with the mirror's.
pub(super) async fn find(check: Check<'_>, view: &mut View, findings: &mut Findings) -> Result<()> {
    if let Some(cause) = &view.source_damage {
        let detail = format!("in the source {cause}, and there is no whole backup");
        check.report(SourceDamage, Unreadable, PROPERTIES, detail);
    }
    let Some(source) = &view.source else {
        return Ok(());
    };
    let mut comparison = Comparison {
        check,
        view,
        source,
        findings,
    };
    if !comparison.compare().await? {
        view.source = None;
    }
    Ok(())
}

struct Comparison<'a> {
    check: Check<'a>,
    view: &'a View,
    source: &'a Side,
    findings: &'a mut Findings,
}

impl Comparison<'_> {
    /// Returns whether the two are one table in one layout.
    async fn compare(&mut self) -> Result<bool> {
        let properties_lag = self.properties()?;
        let (source, mirror) = (self.source.properties(), self.view.mirror.properties());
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
        if self.check.scope == Scope::Table && !self.source.is_metadata_table {
            self.side_files(properties_lag).await?;
        }
        Ok(true)
    }

    /// Returns whether the mirror's are an earlier state of the source's.
    fn properties(&mut self) -> Result<bool> {
        let (source, mirror) = (&self.source.file.fetched, &self.view.mirror.file.fetched);
        if self.source.file.is_backup() {
            let detail = "the source's is missing or damaged, so its backup stands in";
            self.check.report(Note, Unreadable, PROPERTIES, detail);
        }
        let (offered, listed) = (
            Indexes::of(self.view.mirror.properties()),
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

    async fn side_files(&mut self, properties_lag: bool) -> Result<()> {
        let list = async |side: &Side| side_files::list(&side.reader, side.properties()).await;
        let mut copies = by_key(list(&self.view.mirror).await?);
        let shown = self.view.newest_shown().map(|file| file.object.modified);
        for original in list(self.source).await? {
            let is_new = self.view.is_behind()
                || properties_lag
                || (self.view.is_writing() && Some(original.modified) >= shown);
            let copy = copies.remove(&original.key);
            let (fault, detail) = match &copy {
                None => (Missing, "the source has it".to_owned()),
                Some(copy) => match self.check.difference(&original, copy).await? {
                    Some(detail) => (Differing, detail),
                    None => continue,
                },
            };
            let verdict = match &copy {
                _ if is_new => Lag,
                Some(copy) => by_age(&original, copy),
                None => MirrorDamage,
            };
            self.findings.add(
                &original.key,
                (Some(&original), copy.as_ref()),
                verdict,
                fault,
                detail,
            );
        }
        for key in copies.keys() {
            self.check
                .report(Note, Extra, key, "the source no longer has it");
        }
        Ok(())
    }
}

/// A difference is lag if the source's object was written after the copy.
fn by_age(original: &Object, copy: &Object) -> Verdict {
    if original.modified > copy.modified {
        Lag
    } else {
        MirrorDamage
    }
}

fn by_key(objects: Vec<Object>) -> BTreeMap<String, Object> {
    objects.into_iter().map(|it| (it.key.clone(), it)).collect()
}
