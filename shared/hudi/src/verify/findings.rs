//! Findings that wait to be confirmed, one for each key.

use std::collections::BTreeMap;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::{Check, Fault, Finding, Verdict};
use lakemirror_engine::{Object, Reader, Result};

/// Reads that wait their turn take memory too.
const AT_ONCE: usize = 1024;

/// An object as the source and the mirror had it when it was judged.
pub(super) type Sighting<'o> = (Option<&'o Object>, Option<&'o Object>);

#[derive(Default)]
pub(super) struct Findings(BTreeMap<String, Suspect>);

struct Suspect {
    finding: Finding,
    source_etag: Option<String>,
    mirror_etag: Option<String>,
}

impl Findings {
    /// Of two findings for one key the graver stands, and otherwise the first.
    pub fn add(
        &mut self,
        key: &str,
        (source, mirror): Sighting<'_>,
        verdict: Verdict,
        fault: Fault,
        detail: impl ToString,
    ) {
        let is_damage = |verdict| verdict <= Verdict::SourceDamage;
        let earlier = self.0.get(key).map(|earlier| earlier.finding.verdict);
        if earlier.is_none_or(|earlier| is_damage(verdict) && !is_damage(earlier)) {
            let etag = |object: Option<&Object>| object.map(|it| it.etag.clone());
            let suspect = Suspect {
                finding: Finding {
                    key: key.to_owned(),
                    fault,
                    verdict,
                    detail: detail.to_string(),
                },
                source_etag: etag(source),
                mirror_etag: etag(mirror),
            };
            self.0.insert(key.to_owned(), suspect);
        }
    }

    /// Damage is reported only if the object is still as it was seen.
    pub async fn report(self, check: Check<'_>) -> Result<()> {
        let mut suspects = self.0.into_values();
        while suspects.len() > 0 {
            let next = suspects.by_ref().take(AT_ONCE);
            let confirmations: Vec<_> = next.map(|it| it.confirm(check)).collect();
            let confirmed = read_all(confirmations).await?;
            confirmed.into_iter().flatten().for_each(check.findings);
        }
        Ok(())
    }
}

impl Suspect {
    async fn confirm(self, check: Check<'_>) -> Result<Option<Finding>> {
        if self.finding.verdict > Verdict::SourceDamage {
            return Ok(Some(self.finding));
        }
        let key = &self.finding.key;
        let mut stands = is_still(check.mirror, key, &self.mirror_etag).await?;
        if let Some(source) = check.source.filter(|_| self.source_etag.is_some()) {
            stands &= is_still(source, key, &self.source_etag).await?;
        }
        Ok(stands.then_some(self.finding))
    }
}

async fn is_still(side: &Reader, key: &str, etag: &Option<String>) -> Result<bool> {
    Ok(side.head(key).await?.map(|object| object.etag) == *etag)
}
