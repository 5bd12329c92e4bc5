//! Hudi behind the engine's seam.

use std::sync::Arc;

use async_trait::async_trait;
use lakemirror_engine::history::{History, PackedHistory, Query};
use lakemirror_engine::margin::Margin;
use lakemirror_engine::past::{Holdings, Past};
use lakemirror_engine::plan::StepKind;
use lakemirror_engine::promotion::{CatalogTerms, Commit, Promotion, PromotionOptions};
use lakemirror_engine::store::Page;
use lakemirror_engine::verification::{Check, LeftBehind};
use lakemirror_engine::{Context, Cursor, Format, Object, Plan, Reader, Result, Scope, Stage};

use crate::diff::TimelineCursor;
use crate::step::Step;
use crate::table::data_file::DataFile;
use crate::table::layout::{
    INDEX_DEFINITIONS, Key, META, METADATA_TABLE, PROPERTIES, PROPERTIES_BACKUP, VERSION_FILE,
    file_name,
};
use crate::table::properties::Properties;
use crate::table::timeline::{InstantName, State};
use crate::{activity, failover, past, plan, routing, verify};

/// Apache Hudi, table versions 3 to 9.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hudi;

#[async_trait]
impl Format for Hudi {
    fn name(&self) -> &'static str {
        "hudi"
    }

    async fn history(&self, table: &Reader, query: &Query) -> Result<History> {
        Ok(activity::read(table, query).await?.into())
    }

    async fn packed_history(&self, table: &Reader, query: &Query) -> Result<PackedHistory> {
        activity::read(table, query).await
    }

    async fn past(
        &self,
        holdings: Arc<Holdings>,
        generation: u32,
    ) -> Result<Option<Box<dyn Past>>> {
        past::read(holdings, generation).await
    }

    fn table_of<'k>(&self, key: &'k str) -> Option<&'k str> {
        routing::table_of(key)
    }

    fn concerns(&self, key: &str, scope: Scope) -> bool {
        scope == Scope::Table || !(key.starts_with(METADATA_TABLE) || key == INDEX_DEFINITIONS)
    }

    fn is_routine_deletion(&self, key: &str) -> bool {
        routing::is_routine_deletion(key)
    }

    fn enclosing_table<'p>(&self, path: &'p str) -> Option<&'p str> {
        routing::enclosing_table(path)
    }

    fn is_data(&self, key: &str) -> bool {
        !key.starts_with(META)
    }

    async fn is_table(&self, _folder: &Reader, first_page: &Page) -> Result<bool> {
        Ok(first_page.folders.iter().any(|folder| folder == META))
    }

    async fn is_established(&self, folder: &Reader) -> Result<bool> {
        // An update of the properties deletes them, between writing and deleting their backup.
        for key in [PROPERTIES, PROPERTIES_BACKUP, PROPERTIES] {
            if folder.head(key).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn plan(&self, context: Context<'_>) -> Result<Plan> {
        plan::plan(context).await
    }

    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        plan::scrub(context).await
    }

    fn is_write_once(&self, key: &str) -> bool {
        DataFile::parse(key).is_some()
    }

    fn points_at(&self, key: &str, bytes: &[u8], object: &str) -> bool {
        let reads_it = |it: Properties| matches!(it.layout.classify(object), Key::Instant(_));
        key == PROPERTIES && Properties::parse(bytes).is_ok_and(reads_it)
    }

    fn step_kind(&self, stage: &Stage) -> Option<StepKind> {
        Step::of(stage).map(Step::kind)
    }

    async fn is_unchanged(&self, source: &Reader, scope: Scope, cursor: &Cursor) -> Result<bool> {
        match scope {
            Scope::Timeline => TimelineCursor::load(cursor).is_unchanged(source).await,
            Scope::Table => plan::is_unchanged(source, cursor).await,
        }
    }

    async fn margin(&self, source: &Reader, scope: Scope, last: &str) -> Result<Option<Margin>> {
        match scope {
            // The history keeps every archived instant.
            Scope::Timeline => Ok(None),
            Scope::Table => crate::margin::margin(source, last).await,
        }
    }

    async fn verify(&self, check: Check<'_>) -> Result<()> {
        verify::verify(check, None).await
    }

    async fn account(
        &self,
        check: Check<'_>,
        left_behind: &(dyn Fn(LeftBehind) + Send + Sync),
    ) -> Result<()> {
        verify::verify(check, Some(left_behind)).await
    }

    async fn promotion(&self, mirror: &Reader, options: PromotionOptions) -> Result<Promotion> {
        failover::promotion(mirror, options).await
    }

    async fn catalog_terms(&self, table: &Reader) -> Result<Option<CatalogTerms>> {
        failover::catalog_terms(table).await
    }

    async fn stranded(&self, former: &Reader, promoted: &Reader) -> Result<Vec<Commit>> {
        failover::stranded(former, promoted).await
    }

    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>> {
        let mut groups = vec![Vec::new(); 4];
        for object in mirror.objects(META).await? {
            let name = file_name(&object.key);
            let is_pending =
                InstantName::parse(name).is_some_and(|name| name.state != State::Completed);
            // What points to other files goes before them. The metadata table's files are data.
            let group = match object.key.as_str() {
                PROPERTIES => 0,
                key if key.starts_with(METADATA_TABLE) => continue,
                _ if name == VERSION_FILE || is_pending => 1,
                _ if name.starts_with("manifest_") => 2,
                _ => 3,
            };
            groups[group].push(object);
        }
        Ok(groups)
    }
}
