//! What the stages of a Paimon plan do. Their names are part of the dry run's output.

use lakemirror_engine::plan::{Cause, StepKind};

use crate::layout::Tier;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Step {
    #[strum(serialize = "keep what goes")]
    Keep,
    #[strum(serialize = "data file")]
    DataFile,
    #[strum(serialize = "manifest")]
    Manifest,
    #[strum(serialize = "manifest list")]
    ManifestList,
    /// A file that a snapshot of the mirror already names, and that it lacks or has damaged.
    #[strum(serialize = "lost file")]
    LostFile,
    #[strum(serialize = "schema")]
    Schema,
    /// A long-lived changelog too, as with the undone and the expired ones.
    #[strum(serialize = "snapshot")]
    Snapshot,
    #[strum(serialize = "tag")]
    Tag,
    #[strum(serialize = "hint")]
    Hint,
    #[strum(serialize = "consumer")]
    Consumer,
    /// An object that is none of Paimon's.
    #[strum(serialize = "other file")]
    OtherFile,
    #[strum(serialize = "dropped tag")]
    DroppedTag,
    #[strum(serialize = "dropped schema")]
    DroppedSchema,
    #[strum(serialize = "undone snapshot")]
    UndoneSnapshot,
    #[strum(serialize = "expired snapshot")]
    ExpiredSnapshot,
    #[strum(serialize = "unreachable file")]
    UnreachableFile,
}

impl Step {
    pub fn copying(tier: Tier) -> Self {
        match tier {
            Tier::Data => Self::DataFile,
            Tier::Manifest => Self::Manifest,
            Tier::List => Self::ManifestList,
        }
    }

    pub fn kind(self) -> StepKind {
        match self {
            Self::Keep => StepKind::Keep,
            Self::DataFile | Self::Manifest | Self::ManifestList => StepKind::Prepare,
            Self::LostFile => StepKind::Mend,
            Self::Schema
            | Self::Snapshot
            | Self::Tag
            | Self::Hint
            | Self::Consumer
            | Self::OtherFile => StepKind::Publish,
            Self::DroppedTag | Self::DroppedSchema => StepKind::Discard(Cause::Dropped),
            Self::UndoneSnapshot => StepKind::Discard(Cause::Undone),
            Self::ExpiredSnapshot | Self::UnreachableFile => StepKind::Discard(Cause::Cleaned),
        }
    }
}
