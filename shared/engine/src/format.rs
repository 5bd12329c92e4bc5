//! The seam between the engine and a table format.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Cursor;
use crate::clock::Time;
use crate::history::{History, Query};
use crate::location::Location;
use crate::plan::{Plan, Stage, StepKind};
use crate::problem::{Problem, Result};
use crate::promotion::{Commit, Promotion, PromotionOptions};
use crate::reader::Reader;
use crate::store::{Object, Page};
use crate::verification::{Check, LeftBehind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Metadata only; no data file is read.
    #[default]
    Timeline,
    /// A replica that engines can read.
    Table,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeline => "timeline",
            Self::Table => "table",
        })
    }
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
    /// [`Plan::shared`] may be used.
    pub can_share: bool,
    /// Shared copies of earlier plans are still under way.
    pub shares_pending: bool,
    pub now: Time,
}

#[async_trait]
pub trait Format: Send + Sync {
    /// Stored in markers and checkpoints.
    fn name(&self) -> &'static str;

    /// The path of the table that an event for `key` should wake; empty for the bucket's root.
    /// `None` for data files, temporary files and other formats' keys.
    fn table_of<'k>(&self, key: &'k str) -> Option<&'k str>;

    /// Whether an event for `key`, relative to its table, can change a mirror of this scope.
    fn concerns(&self, _key: &str, _scope: Scope) -> bool {
        true
    }

    /// Whether writers delete `key` in bulk on the way to a change that has an event of its own.
    /// Such a deletion starts no pass; the next one mirrors it.
    fn is_routine_deletion(&self, _key: &str) -> bool {
        false
    }

    /// The table's path, if `path` points into one of its metadata folders.
    fn enclosing_table<'p>(&self, _path: &'p str) -> Option<&'p str> {
        None
    }

    /// Whether `folder` is a table, given the first page of its delimited listing.
    async fn is_table(&self, folder: &Reader, first_page: &Page) -> Result<bool>;

    /// Reads both sides and decides what to write next.
    ///
    /// An unexplained loss is [`crate::ProblemKind::Held`], and another table at the same path is
    /// [`crate::ProblemKind::Recreated`]: the engine then retires the generation, or holds.
    async fn plan(&self, context: Context<'_>) -> Result<Plan>;

    /// Compares one bounded piece of both sides' data, and plans what mends it with the table
    /// online. Every write counts as a repair, so what an ordinary plan will bring is left to it.
    ///
    /// It keeps its position in the cursor, and ends with [`crate::Next::More`] until the last
    /// piece. It accepts no loss: a live file that the source lacks is
    /// [`crate::ProblemKind::Held`], and stays so each time the same piece is planned, even if the
    /// mirror has fallen behind meanwhile.
    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        Ok(Plan {
            cursor: context.cursor.clone(),
            ..Plan::default()
        })
    }

    /// What a stage of this format's plans does, stored ones included.
    fn step_kind(&self, _stage: &Stage) -> Option<StepKind> {
        None
    }

    /// Whether the source is still as the plan that left `cursor` saw it. The sweep asks this of
    /// every table, so it should cost at most three requests.
    async fn is_unchanged(&self, source: &Reader, scope: Scope, cursor: &Cursor) -> Result<bool>;

    /// The mirror's metadata, for retiring a generation. Groups are removed in order, and the
    /// first makes it no table. The next plan starts from an empty cursor, and in scope `table`
    /// must remove the old data.
    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>>;

    /// What happened to a table, source or mirror, from its metadata alone.
    async fn history(&self, table: &Reader, _query: &Query) -> Result<History> {
        let cause = format!("the history of a {} table cannot be read", self.name());
        Err(Problem::invalid(table.location(), cause, "Exclude it"))
    }

    /// Reports each object that is not as it should be. Damage is a finding; only a failed
    /// request is an error. Both sides may change meanwhile.
    async fn verify(&self, check: Check<'_>) -> Result<()> {
        let cause = format!("a {} table cannot be verified", self.name());
        Err(Problem::invalid(
            check.mirror.location(),
            cause,
            "Exclude it",
        ))
    }

    /// As [`Format::verify`], and tells `left_behind` of each source object that the mirror
    /// rightly lacks. Any other object that only one side has is a finding.
    async fn account(
        &self,
        check: Check<'_>,
        _left_behind: &(dyn Fn(LeftBehind) + Send + Sync),
    ) -> Result<()> {
        self.verify(check).await
    }

    /// What makes a replica safe to write. One that is no whole table is refused.
    async fn promotion(&self, mirror: &Reader, _options: PromotionOptions) -> Result<Promotion> {
        let cause = format!("a {} table cannot be promoted", self.name());
        Err(Problem::invalid(mirror.location(), cause, "Exclude it"))
    }

    /// The commits of a former source that its promoted replica never got, oldest first. The
    /// former source may be damaged or empty. A failback then runs passes at [`Depth::Resync`]
    /// with [`Context::adopting`], which must set these aside.
    async fn stranded(&self, former: &Reader, _promoted: &Reader) -> Result<Vec<Commit>> {
        let cause = format!("a {} table cannot fail back", self.name());
        Err(Problem::invalid(former.location(), cause, "Exclude it"))
    }
}

/// The formats that a binary knows.
#[derive(Clone)]
pub struct Formats(Vec<Arc<dyn Format>>);

impl Formats {
    pub fn new(formats: Vec<Arc<dyn Format>>) -> Self {
        Self(formats)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Format>> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Result<&Arc<dyn Format>> {
        self.iter()
            .find(|format| format.name() == name)
            .ok_or_else(|| {
                Problem::invalid(
                    format!("`{name}`"),
                    "this release knows no such table format",
                    "Upgrade lakemirror",
                )
            })
    }

    /// Whether the deletion of `object` should wake a table.
    pub fn deletion_wakes(&self, object: &Location) -> bool {
        let format = self
            .table_of(object)
            .and_then(|(name, _)| self.named(name).ok());
        format.is_some_and(|format| !format.is_routine_deletion(object.path()))
    }

    /// The format and location of the table that an event for `object` should wake.
    pub fn table_of(&self, object: &Location) -> Option<(&'static str, Location)> {
        if crate::reserved::is_reserved(object.path()) {
            return None;
        }
        self.iter().find_map(|format| {
            Some((
                format.name(),
                object.with_path(format.table_of(object.path())?),
            ))
        })
    }

    /// `location`, or its table if it points into a metadata folder.
    pub fn step_out_of_metadata(&self, location: &Location) -> Location {
        let table = self
            .iter()
            .find_map(|format| format.enclosing_table(location.path()));
        location.with_path(table.unwrap_or(location.path()))
    }

    /// The format of the table in `folder`, given the first page of its delimited listing.
    pub async fn detect(&self, folder: &Reader, first_page: &Page) -> Result<Option<&'static str>> {
        for format in &self.0 {
            if format.is_table(folder, first_page).await? {
                return Ok(Some(format.name()));
            }
        }
        Ok(None)
    }
}
