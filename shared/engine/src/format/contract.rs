//! The seam between the engine and a table format.

use std::sync::Arc;

use async_trait::async_trait;

use crate::format::activity::{History, Query};
use crate::format::context::{Context, Scope};
use crate::format::cursor::Cursor;
use crate::format::margin::Margin;
use crate::format::packed::PackedHistory;
use crate::format::past::Past;
use crate::format::plan::{Plan, Stage, StepKind};
use crate::format::promotion::{CatalogTerms, Commit, Promotion, PromotionOptions};
use crate::format::verification::{Check, LeftBehind, Writers};
use crate::problem::{Problem, Result};
use crate::storage::holdings::Holdings;
use crate::storage::reader::Reader;
use crate::storage::store::{Object, Page};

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

    /// Whether writers give `key`, relative to its table, its bytes once and for all, and no reader
    /// goes by its modification time. Its copy is sent again if it gets no answer.
    fn is_write_once(&self, _key: &str) -> bool {
        false
    }

    /// The table's path, if `path` points into one of its metadata folders.
    fn enclosing_table<'p>(&self, _path: &'p str) -> Option<&'p str> {
        None
    }

    /// Whether `key`, relative to its table, holds rows or is needed to read them. A retention keeps
    /// such files when they leave; metadata that has no other home is set aside by the plans.
    fn is_data(&self, _key: &str) -> bool {
        false
    }

    /// Whether `folder` is a table, given the first page of its delimited listing.
    async fn is_table(&self, folder: &Reader, first_page: &Page) -> Result<bool>;

    /// Whether a folder that [`Format::is_table`] is more than the beginnings or the remains of
    /// one. It is asked only where another format claims the folder too.
    async fn is_established(&self, _folder: &Reader) -> Result<bool> {
        Ok(true)
    }

    /// Reads both sides and decides what to write next.
    ///
    /// An unexplained loss is [`crate::ProblemKind::Held`], and another table at the same path is
    /// [`crate::ProblemKind::Recreated`]: the engine then retires the generation, or holds.
    async fn plan(&self, context: Context<'_>) -> Result<Plan>;

    /// Compares one bounded piece of both sides' data, and plans what mends it with the table
    /// online. Every write counts as a repair, so what an ordinary plan will bring is left to it.
    ///
    /// It keeps its position in the cursor, which the ordinary plans between two pieces must pass
    /// on, and ends with [`crate::Next::More`] until the last piece.
    /// It accepts no loss: a live file that the source lacks is
    /// [`crate::ProblemKind::Held`], and stays so each time the same piece is planned, even if the
    /// mirror has fallen behind meanwhile.
    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        Ok(Plan {
            cursor: context.cursor.clone(),
            ..Plan::default()
        })
    }

    /// Whether putting `bytes` at `key` makes readers count on `object`. It is needed only of a
    /// pointer that a plan can turn back to what an earlier plan was about to remove.
    fn points_at(&self, _key: &str, _bytes: &[u8], _object: &str) -> bool {
        false
    }

    /// What a stage of this format's plans does, stored ones included.
    fn step_kind(&self, _stage: &Stage) -> Option<StepKind> {
        None
    }

    /// Whether the source is still as the plan that left `cursor` saw it. The sweep asks this of
    /// every table, so it should cost at most three requests.
    async fn is_unchanged(&self, source: &Reader, scope: Scope, cursor: &Cursor) -> Result<bool>;

    /// Whether the plan that left `cursor` saved work for later. The sweep then starts a pass at
    /// [`crate::Depth::Event`] with no hints, which must do it if the source is unchanged.
    fn has_put_off_work(&self, _cursor: &Cursor) -> bool {
        false
    }

    /// How much further a mirror whose newest commit is `last_instant` can fall behind. `None` if
    /// the source has removed nothing so far, or if a mirror of this scope loses nothing by that.
    async fn margin(
        &self,
        _source: &Reader,
        _scope: Scope,
        _last_instant: &str,
    ) -> Result<Option<Margin>> {
        Ok(None)
    }

    /// The mirror's metadata, for retiring a generation. Groups are removed in order, and the
    /// first makes it no table. The next plan starts from an empty cursor, and in scope `table`
    /// must set aside and remove the old data.
    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>>;

    /// What happened to a table, source or mirror, from its metadata alone.
    async fn history(&self, table: &Reader, _query: &Query) -> Result<History> {
        let cause = format!("the history of a {} table cannot be read", self.name());
        Err(Problem::invalid(table.location(), cause, "Exclude it"))
    }

    /// The commits of one generation, as far as `holdings` tell of them. `None` if that generation
    /// was no table of this format.
    async fn past(
        &self,
        _holdings: Arc<Holdings>,
        _generation: u32,
    ) -> Result<Option<Box<dyn Past>>> {
        Ok(None)
    }

    /// As [`Format::history`]. A format with long histories packs each instant as it reads it.
    async fn packed_history(&self, table: &Reader, query: &Query) -> Result<PackedHistory> {
        Ok(self.history(table, query).await?.into())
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

    /// As [`Format::verify`]. Once the writers have stopped, no loss is put down to an operation
    /// that is under way.
    async fn verify_given(&self, check: Check<'_>, _writers: Writers) -> Result<()> {
        self.verify(check).await
    }

    /// What makes a replica safe to write. One that is no whole table is refused.
    async fn promotion(&self, mirror: &Reader, _options: PromotionOptions) -> Result<Promotion> {
        let cause = format!("a {} table cannot be promoted", self.name());
        Err(Problem::invalid(mirror.location(), cause, "Exclude it"))
    }

    /// What a catalog's entry must say of this replica. `None` while it is no table.
    async fn catalog_terms(&self, _table: &Reader) -> Result<Option<CatalogTerms>> {
        Ok(Some(CatalogTerms::default()))
    }

    /// The commits of a former source that its promoted replica never got, oldest first. The
    /// former source may be damaged or empty. A failback then runs passes at [`crate::Depth::Resync`]
    /// with [`Context::adopting`], which must set these aside.
    async fn stranded(&self, former: &Reader, _promoted: &Reader) -> Result<Vec<Commit>> {
        let cause = format!("a {} table cannot fail back", self.name());
        Err(Problem::invalid(former.location(), cause, "Exclude it"))
    }
}
