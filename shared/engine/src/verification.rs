//! Comparing a mirror with its source, or with itself: what a format is given and what it reports.

use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::Serialize;

use crate::format::{Format, Scope};
use crate::marker::Marker;
use crate::problem::{ProblemKind, Result};
use crate::reader::Reader;
use crate::reserved;
use crate::store::{ListRequest, Object};

/// What is the matter with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The source has it and the mirror does not.
    Missing,
    /// The mirror has it and the source does not.
    Extra,
    /// Its size or content is not the source's, or not what the table's metadata records.
    Differing,
    /// The table's metadata names it, and it is not there.
    Dangling,
    /// It cannot be decoded.
    Unreadable,
}

/// What a fault means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// No ordinary pass would mend it, or readers of the mirror suffer from it now.
    MirrorDamage,
    /// The source has the same fault, or has lost what the mirror still holds.
    SourceDamage,
    /// The mirror is valid, and the next pass removes the difference.
    Lag,
    /// Worth knowing, and no damage.
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Relative to the table.
    pub key: String,
    pub fault: Fault,
    pub verdict: Verdict,
    /// A lower-case clause without a full stop.
    pub detail: String,
}

/// Why a mirror rightly lacks an object of its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// A writer's temporary file, checksum, lock or heartbeat.
    Scratch,
    /// No completed commit wrote it, or not yet.
    Uncommitted,
    /// Nothing that the table still reaches names it.
    Superseded,
    /// Metadata of another table format, or another table.
    OtherFormat,
    /// It would make the replica wrong or unsafe, such as a plan with the source's paths.
    Withheld,
    /// Scope `timeline` does not copy it.
    OutOfScope,
}

/// An object of the source that the mirror rightly lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LeftBehind {
    /// Relative to the table.
    pub key: String,
    pub size: u64,
    pub reason: Reason,
    /// A lower-case clause without a full stop.
    pub detail: String,
}

/// One table to verify. No checkpoint is at hand, and none is to be trusted.
#[derive(Clone, Copy)]
pub struct Check<'a> {
    /// `None` checks the mirror against itself.
    pub source: Option<&'a Reader>,
    pub mirror: &'a Reader,
    pub scope: Scope,
    /// Compare content, not only sizes.
    pub deep: bool,
    /// Hears each finding as it is made, so that none need be kept.
    pub findings: &'a (dyn Fn(Finding) + Send + Sync),
}

impl Check<'_> {
    pub fn report(&self, verdict: Verdict, fault: Fault, key: &str, detail: impl ToString) {
        (self.findings)(Finding {
            key: key.to_owned(),
            fault,
            verdict,
            detail: detail.to_string(),
        });
    }

    /// How `copy` differs from `original`: in size or, if the check is deep, in content.
    /// An object that went meanwhile does not differ.
    pub async fn difference(&self, original: &Object, copy: &Object) -> Result<Option<String>> {
        if original.size != copy.size {
            let (found, wanted) = (copy.size, original.size);
            return Ok(Some(format!(
                "it has {found} bytes, and {wanted} in the source"
            )));
        }
        let Some(source) = self.source.filter(|_| self.deep && copy.size > 0) else {
            return Ok(None);
        };
        let digests = (source.digest(&original.key), self.mirror.digest(&copy.key));
        Ok(match futures::try_join!(digests.0, digests.1)? {
            (Some(wanted), Some(found)) if wanted != found => {
                Some("its content is not the source's".to_owned())
            }
            _ => None,
        })
    }

    /// Both sides' objects under `prefix`, lakemirror's own folder aside.
    pub fn pairs(&self, prefix: &str) -> Pairs {
        Pairs::new(self.source, self.mirror, prefix)
    }
}

/// Verifies one table: first what its marker says, then all that its format knows.
pub async fn verify(format: &dyn Format, check: Check<'_>) -> Result<()> {
    let about_marker = |verdict, fault, detail: &str| {
        check.report(verdict, fault, reserved::MARKER, detail);
    };
    let marker = match Marker::read(check.mirror).await {
        Ok(Some(stored)) => stored.marker,
        Ok(None) => {
            let verdict = check
                .source
                .map_or(Verdict::Note, |_| Verdict::MirrorDamage);
            let detail = "there is no marker, so lakemirror keeps no mirror here";
            about_marker(verdict, Fault::Missing, detail);
            return format.verify(check).await;
        }
        Err(problem) if problem.kind == ProblemKind::Invalid => {
            about_marker(Verdict::MirrorDamage, Fault::Unreadable, &problem.cause);
            return format.verify(check).await;
        }
        Err(problem) => return Err(problem),
    };
    if marker.redo || marker.retiring {
        let detail = "the mirror is switching to a new timeline, and is no table until then";
        about_marker(Verdict::Lag, Fault::Differing, detail);
        return Ok(());
    }
    let alone = Check {
        source: None,
        ..check
    };
    match check.source {
        Some(_) if marker.promoted.is_some() => {
            let detail = "the table was promoted, so it is checked only against itself";
            about_marker(Verdict::Note, Fault::Differing, detail);
            format.verify(alone).await
        }
        Some(_) if marker.format != format.name() => {
            let detail = format!(
                "the mirror holds a {} table, and the source no longer does",
                marker.format
            );
            about_marker(Verdict::SourceDamage, Fault::Differing, &detail);
            Ok(())
        }
        Some(source) if marker.source != source.location() => {
            let detail = format!("it names another source, {}", marker.source);
            about_marker(Verdict::Note, Fault::Differing, &detail);
            format.verify(check).await
        }
        _ => format.verify(check).await,
    }
}

/// A key, as each side has it. At least one side does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub key: String,
    pub source: Option<Object>,
    pub mirror: Option<Object>,
}

/// Two listings joined in key order, holding one page of each.
pub struct Pairs {
    source: Walk,
    mirror: Walk,
}

impl Pairs {
    pub fn new(source: Option<&Reader>, mirror: &Reader, prefix: &str) -> Self {
        Self {
            source: Walk::new(source, prefix),
            mirror: Walk::new(Some(mirror), prefix),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Pair>> {
        futures::try_join!(self.source.fill(), self.mirror.fill())?;
        let (source, mirror) = (&mut self.source.page, &mut self.mirror.page);
        let (order, key) = match (source.front(), mirror.front()) {
            (None, None) => return Ok(None),
            (Some(only), None) => (Ordering::Less, &only.key),
            (None, Some(only)) => (Ordering::Greater, &only.key),
            (Some(left), Some(right)) => (left.key.cmp(&right.key), (&left.key).min(&right.key)),
        };
        Ok(Some(Pair {
            key: key.clone(),
            source: source.pop_front_if(|_| order.is_le()),
            mirror: mirror.pop_front_if(|_| order.is_ge()),
        }))
    }
}

struct Walk {
    /// `None` once the last page is read.
    rest: Option<(Reader, ListRequest)>,
    page: VecDeque<Object>,
}

impl Walk {
    fn new(reader: Option<&Reader>, prefix: &str) -> Self {
        Self {
            rest: reader.map(|reader| (reader.clone(), ListRequest::recursive(prefix))),
            page: VecDeque::new(),
        }
    }

    async fn fill(&mut self) -> Result<()> {
        while self.page.is_empty()
            && let Some((reader, mut request)) = self.rest.take()
        {
            let page = reader.page(&request).await?;
            self.page = page.objects.into();
            self.page
                .retain(|object| !reserved::is_reserved(&object.key));
            request.token = page.next;
            self.rest = request.token.is_some().then_some((reader, request));
        }
        Ok(())
    }
}
