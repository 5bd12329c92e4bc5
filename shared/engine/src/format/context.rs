//! What a format is given to make a plan.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::format::cursor::Cursor;
use crate::problem::{Problem, Result};
use crate::storage::reader::Reader;
use crate::storage::store::Transfer;

/// One invocation copies this much well within its deadline.
const SHARE_ABOVE_FILES: usize = 10_000;
const SHARE_ABOVE_BYTES: u64 = 32 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    /// Metadata only; no data file is read.
    #[default]
    Timeline,
    /// A replica that engines can read.
    Table,
}

impl FromStr for Scope {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "timeline" => Ok(Self::Timeline),
            "table" => Ok(Self::Table),
            _ => Err(Problem::invalid(
                format!("`{text}`"),
                "there is no such scope",
                "Use `timeline` or `table`",
            )),
        }
    }
}

/// How much a pass compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Depth {
    /// After an event: only what a commit can change.
    #[default]
    Event,
    /// `sync`, the sweep, and any pass after one that broke off: all metadata.
    Full,
    /// Everything in scope. Losses that nothing explains are set aside instead of held.
    Resync,
    /// As `Resync`, comparing content.
    DeepResync,
}

impl Depth {
    pub fn is_resync(self) -> bool {
        self >= Self::Resync
    }
}

/// Bounds on one plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// Partitions in one batch of a clean.
    pub clean_batch_partitions: NonZeroUsize,
    /// About the most data files in one plan.
    pub files_per_plan: NonZeroUsize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clean_batch_partitions: const { NonZeroUsize::new(1000).unwrap() },
            files_per_plan: const { NonZeroUsize::new(50_000).unwrap() },
        }
    }
}

/// All that a format may use to make a plan.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub source: &'a Reader,
    pub mirror: &'a Reader,
    pub scope: Scope,
    pub depth: Depth,
    pub settings: Settings,
    /// As the last plan or stage left it. It may be empty or stale.
    pub cursor: &'a Cursor,
    /// The last plan landed whole and found nothing wrong, so `cursor` describes the mirror.
    pub was_in_sync: bool,
    /// Keys that events named. They may be late, repeated or missing.
    pub hints: &'a BTreeSet<String>,
    /// Keys that an earlier plan of this pass could not copy, as they were gone or had changed.
    pub missing: &'a BTreeSet<String>,
    /// The mirror holds files that lakemirror did not put there, or put there in a narrower
    /// scope. It stays set until a plan ends with [`crate::Next::Done`].
    pub adopting: bool,
    /// [`crate::Plan::shared`] may be used.
    pub can_share: bool,
    /// Shared copies of earlier plans are still under way.
    pub shares_pending: bool,
    pub now: Time,
}

/// What a plan is for, and so what it may do with objects that only the mirror has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Mirror the source's changes. A loss that nothing explains holds the table.
    Follow,
    /// As `Follow`, in a destination that holds files which lakemirror did not put there.
    Adopt,
    /// An operator's resync: what the source lost is set aside.
    AcceptLosses,
    /// The mirror was a table of its own, and the commits that only it has are set aside.
    Failback,
}

impl Context<'_> {
    pub fn intent(&self) -> Intent {
        match (self.depth, self.adopting) {
            (Depth::Resync, true) => Intent::Failback,
            (Depth::Resync | Depth::DeepResync, _) => Intent::AcceptLosses,
            (_, true) => Intent::Adopt,
            (_, false) => Intent::Follow,
        }
    }

    /// Whether `copies` belong in [`crate::Plan::shared`] and not in a stage.
    pub fn should_share(&self, copies: &[Transfer]) -> bool {
        let most_files = SHARE_ABOVE_FILES.min(self.settings.files_per_plan.get() / 2);
        let bytes = (copies.iter()).fold(0u64, |sum, copy| sum.saturating_add(copy.size));
        self.can_share && (copies.len() > most_files || bytes > SHARE_ABOVE_BYTES)
    }
}
