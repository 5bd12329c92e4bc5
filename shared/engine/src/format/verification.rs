//! Comparing a mirror with its source, or with itself: what a format is given and what it reports.

use serde::Serialize;

use crate::format::context::Scope;
use crate::problem::Result;
use crate::storage::join::Pairs;
use crate::storage::reader::Reader;
use crate::storage::store::Object;

const OTHER_CONTENT: &str = "its content is not the source's";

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

impl Finding {
    /// Only comparing content shows it, so no scrub mends it.
    pub fn is_deep(&self) -> bool {
        self.detail.contains(OTHER_CONTENT)
    }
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

/// Those of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    MayBeAtWork,
    Stopped,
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
            (Some(wanted), Some(found)) if wanted != found => Some(OTHER_CONTENT.to_owned()),
            _ => None,
        })
    }

    /// Both sides' objects under `prefix`, lakemirror's own folder aside.
    pub fn pairs(&self, prefix: &str) -> Pairs {
        Pairs::new(self.source, self.mirror, prefix)
    }
}
