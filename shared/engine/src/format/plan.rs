//! A format's decision, as a value: what to write to the mirror, and in which order.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::format::context::Context;
use crate::format::cursor::Cursor;
use crate::problem::Problem;
use crate::storage::store::{Condition, Object, Transfer};

const JOINED: &str = " (beside the previous)";
const NO_TABLE_YET: &str = "waiting for its writer to finish creating the table";

/// One change to the mirror. Keys are relative to the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "op", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Write {
    /// From the source to the same key. If the source no longer has it, the engine plans again
    /// and names it in [`crate::Context::missing`].
    Copy(Transfer),
    Put {
        key: String,
        #[serde(with = "latin1")]
        bytes: Bytes,
        condition: Condition,
    },
    /// `if_match` guards a name that is used again; other deletes of a stage share requests.
    Delete {
        key: String,
        if_match: Option<String>,
    },
    /// Keeps a copy of a mirror object under `.lakemirror/`. A later stage removes or replaces it.
    SetAside(Transfer),
    /// Keeps a copy of a mirror object with the rest of its generation.
    Retire(Transfer),
    /// From the source to a waiting place in the mirror, for [`Write::Unstage`].
    Stage(Transfer),
    /// From the waiting place to its key. It needs no source.
    Unstage(Transfer),
    /// Stores removals under a name, for [`Write::RunDeferred`], so that no plan holds them all.
    Defer { name: String, stages: Vec<Stage> },
    /// Applies and forgets the stages stored under a name.
    RunDeferred { name: String },
}

impl Write {
    pub fn copy(object: &Object) -> Self {
        Self::Copy(object.into())
    }

    /// Puts `bytes` if the key is still as `observed`.
    pub fn replace(key: impl Into<String>, bytes: Bytes, observed: Option<&Object>) -> Self {
        Self::Put {
            key: key.into(),
            bytes,
            condition: Condition::unchanged(observed),
        }
    }

    /// Makes an empty folder exist. `key` ends in a slash.
    pub fn folder(key: impl Into<String>) -> Self {
        Self::Put {
            key: key.into(),
            bytes: Bytes::new(),
            condition: Condition::Always,
        }
    }

    pub fn delete(key: impl Into<String>) -> Self {
        Self::Delete {
            key: key.into(),
            if_match: None,
        }
    }

    /// Deletes a key if it is still as `observed`.
    pub fn delete_unchanged(observed: &Object) -> Self {
        Self::Delete {
            key: observed.key.clone(),
            if_match: Some(observed.etag.clone()),
        }
    }

    pub fn set_aside(object: &Object) -> Self {
        Self::SetAside(object.into())
    }

    /// The key, or the name of deferred stages.
    pub fn key(&self) -> &str {
        match self {
            Self::Copy(from)
            | Self::SetAside(from)
            | Self::Retire(from)
            | Self::Stage(from)
            | Self::Unstage(from) => &from.key,
            Self::Put { key, .. } | Self::Delete { key, .. } => key,
            Self::Defer { name, .. } | Self::RunDeferred { name } => name,
        }
    }

    /// The bytes that it adds to the mirror.
    pub fn size(&self) -> u64 {
        match self {
            Self::Copy(from)
            | Self::SetAside(from)
            | Self::Retire(from)
            | Self::Stage(from)
            | Self::Unstage(from) => from.size,
            Self::Put { bytes, .. } => bytes.len() as u64,
            Self::Delete { .. } | Self::Defer { .. } | Self::RunDeferred { .. } => 0,
        }
    }

    /// Its `op` in JSON.
    pub fn verb(&self) -> &'static str {
        self.into()
    }
}

/// Writes that may land in any order. The next stage starts when all have landed, unless it
/// [joins](Stage::join_previous) this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// A few words for people, such as `completed instant`.
    pub purpose: String,
    pub writes: Vec<Write>,
    /// Saved once the stage has landed, so that a restart resumes after it.
    #[serde(skip)]
    pub cursor: Option<Cursor>,
}

impl Stage {
    /// Lets it run beside the stage before it, and any that this one joins. Running them one after
    /// another must stay right. It is noted in `purpose`, so that stored plans keep it.
    pub fn join_previous(&mut self) {
        if !self.joins_previous() {
            self.purpose.push_str(JOINED);
        }
    }

    pub fn joins_previous(&self) -> bool {
        self.purpose.ends_with(JOINED)
    }

    /// Its `purpose`, whether or not it joins another stage.
    pub fn name(&self) -> &str {
        self.purpose.strip_suffix(JOINED).unwrap_or(&self.purpose)
    }
}

/// The runs of stages that may land together.
pub(crate) fn waves(stages: &[Stage]) -> impl Iterator<Item = &[Stage]> {
    stages.chunk_by(|_, next| next.joins_previous())
}

/// What a stage does for the mirror; [`crate::Format::step_kind`] tells it of any stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// Adds objects that no reader uses yet.
    Prepare,
    /// As `Prepare`, with copies that are skipped if the source has removed their originals.
    PrepareIfThere,
    /// Changes what readers see.
    Publish,
    /// Puts back what the mirror should have had already. It counts as a scrub's writes do.
    Mend,
    /// Keeps bytes under `.lakemirror/` that a later stage removes or replaces.
    Keep,
    /// Removes objects from the table.
    Discard(Cause),
}

/// Why an object leaves the mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cause {
    /// The table's history now holds what it said.
    Archived,
    /// A clean or an expiry in the source removed it.
    Cleaned,
    /// A rollback or a restore took it back, or the source withdrew it.
    Undone,
    /// Newer files took its place, and the source no longer has it.
    Superseded,
    /// Its index, tag or branch was dropped.
    Dropped,
    /// No commit that the mirror shows wrote it.
    Uncommitted,
    /// It would mislead readers while the mirror is rebuilt, or after a promotion.
    Withdrawn,
    /// The source lost it, and an operator accepted that. It was set aside first.
    Lost,
}

/// Builds a list of stages, leaving out empty ones.
pub trait Stages {
    /// Adds one stage of parallel writes.
    fn together(&mut self, purpose: &str, writes: impl IntoIterator<Item = Write>);

    /// Adds a stage for each write.
    fn one_by_one(&mut self, purpose: &str, writes: impl IntoIterator<Item = Write>) {
        writes
            .into_iter()
            .for_each(|write| self.together(purpose, [write]));
    }
}

impl Stages for Vec<Stage> {
    fn together(&mut self, purpose: &str, writes: impl IntoIterator<Item = Write>) {
        let writes: Vec<Write> = writes.into_iter().collect();
        if !writes.is_empty() {
            self.push(Stage {
                purpose: purpose.to_owned(),
                writes,
                cursor: None,
            });
        }
    }
}

/// What follows a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Next {
    /// The mirror then equals what was observed.
    #[default]
    Done,
    /// Plan again at once.
    More,
    /// The source must finish something first, and its events will tell. The text says what.
    Wait(String),
    /// As `Wait`, but no event may come: look again after this long.
    Recheck(String, Duration),
}

/// A bounded piece of work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Copies for other invocations to make, in any order and maybe never: a later plan must
    /// check them. Only when [`crate::Context::can_share`].
    pub shared: Vec<Transfer>,
    pub stages: Vec<Stage>,
    /// Stages that follow `stages` and must be finished once begun. They are stored in the mirror
    /// first, may be repeated from the start, and cannot read the source.
    pub redo: Vec<Stage>,
    /// Saved once everything has landed.
    pub cursor: Cursor,
    pub next: Next,
    /// Damage in the source that does not stop the mirror.
    pub warnings: Vec<Problem>,
    /// The newest commit that the mirror then shows.
    pub last_instant: Option<String>,
    /// When the source stored the oldest change that the mirror lacks.
    pub oldest_change: Option<Time>,
    /// This is a first copy or a rebuild.
    pub backfill: bool,
    /// How far a long job is, for `status`.
    pub progress: Option<String>,
}

impl Plan {
    /// For a folder whose writer has only begun to create a table. The engine claims no mirror for
    /// it and records nothing.
    pub fn no_table_yet(context: &Context<'_>) -> Self {
        Self {
            cursor: context.cursor.clone(),
            next: Next::Wait(NO_TABLE_YET.to_owned()),
            ..Self::default()
        }
    }

    pub(crate) fn finds_no_table(&self) -> bool {
        matches!(&self.next, Next::Wait(reason) if reason == NO_TABLE_YET)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.stages
            .iter()
            .chain(&self.redo)
            .flat_map(|stage| &stage.writes)
    }

    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.writes().next().is_none()
    }
}

/// One character for each byte: lossless, and readable for the text that plans put.
mod latin1 {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&bytes.iter().copied().map(char::from).collect::<String>())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.chars()
            .map(u8::try_from)
            .collect::<Result<_, _>>()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_put_keeps_every_byte() {
        let put = Write::replace("k", (0..=255).collect(), None);
        let stored = serde_json::to_string(&put).unwrap();
        assert_eq!(serde_json::from_str::<Write>(&stored).unwrap(), put);
    }
}
