use std::sync::Arc;

use async_trait::async_trait;
use lakemirror_engine::history::{History, Query};
use lakemirror_engine::margin::Margin;
use lakemirror_engine::past::{Holdings, Past};
use lakemirror_engine::plan::StepKind;
use lakemirror_engine::promotion::{CatalogTerms, Commit, Promotion, PromotionOptions};
use lakemirror_engine::store::{ListRequest, Page};
use lakemirror_engine::verification::{Check, LeftBehind, Writers};
use lakemirror_engine::{Context, Cursor, Format, Object, Plan, Reader, Result, Scope, Stage};

use crate::cursor::PaimonCursor;
use crate::layout::Tier;
use crate::names::{BRANCHES, Branch, Chain, Item, MANIFESTS, Name, split_branch};
use crate::records::{Records, parse_hint};
use crate::step::Step;

/// Apache Paimon tables in a file system catalog.
#[derive(Debug, Clone, Copy, Default)]
pub struct Paimon;

#[async_trait]
impl Format for Paimon {
    fn name(&self) -> &'static str {
        "paimon"
    }

    fn table_of<'k>(&self, key: &'k str) -> Option<&'k str> {
        let (table, name) = Name::split(key)?;
        // Of what a commit writes, only `LATEST` has an ending that S3's filters can match.
        (!name.item.is_pointer() || name.item == Item::Latest(Chain::Snapshots)).then_some(table)
    }

    /// Only a branch: a table may well be called `snapshot` or `tag`.
    fn enclosing_table<'p>(&self, path: &'p str) -> Option<&'p str> {
        let (table, branch) = split_branch(path);
        (branch != Branch::Main).then_some(table)
    }

    fn is_data(&self, key: &str) -> bool {
        Name::parse(key).is_none() && Tier::of(key) == Tier::Data
    }

    async fn is_table(&self, folder: &Reader, first_page: &Page) -> Result<bool> {
        // Partitions can fill the first page.
        let may_have =
            |name| first_page.next.is_some() || first_page.folders.iter().any(|it| it == name);
        if may_have("schema/") && has_record(folder, "schema/schema-").await? {
            return Ok(true);
        }
        // A table that has lost its schemas must be reported, not passed over. In the middle of a
        // fast-forward it has only its branches, which must not be taken for tables.
        let others = [
            ("snapshot/", "snapshot/snapshot-"),
            (BRANCHES, "branch/branch-"),
        ];
        for (name, prefix) in others {
            if may_have(MANIFESTS) && may_have(name) && has_record(folder, prefix).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn plan(&self, context: Context<'_>) -> Result<Plan> {
        crate::plan::plan(context).await
    }

    async fn scrub(&self, context: Context<'_>) -> Result<Plan> {
        crate::scrub::scrub(context).await
    }

    fn is_write_once(&self, key: &str) -> bool {
        crate::layout::is_file_key(key)
    }

    fn points_at(&self, key: &str, bytes: &[u8], object: &str) -> bool {
        let Some(Name {
            branch,
            item: Item::Latest(chain) | Item::Earliest(chain),
        }) = Name::parse(key)
        else {
            return false;
        };
        parse_hint(bytes)
            .is_some_and(|id| branch.name(Item::Numbered(chain, id)).to_string() == object)
    }

    fn step_kind(&self, stage: &Stage) -> Option<StepKind> {
        stage.purpose.parse().ok().map(Step::kind)
    }

    async fn is_unchanged(&self, source: &Reader, _: Scope, cursor: &Cursor) -> Result<bool> {
        crate::plan::is_unchanged(source, cursor).await
    }

    fn has_put_off_work(&self, cursor: &Cursor) -> bool {
        PaimonCursor::of(cursor).expiry_put_off.is_some()
    }

    async fn margin(&self, source: &Reader, _: Scope, last: &str) -> Result<Option<Margin>> {
        crate::margin::margin(source, last).await
    }

    async fn metadata_objects(&self, mirror: &Reader) -> Result<Vec<Vec<Object>>> {
        let (records, manifests) =
            futures::try_join!(Records::list(mirror, true), mirror.objects(MANIFESTS))?;
        let group = |is_in: fn(&Item) -> bool| -> Vec<Object> {
            let chosen = records.iter().filter(|(name, _)| is_in(&name.item));
            chosen.map(|(_, object)| object.clone()).collect()
        };
        let (first_schema, other_schemas) = group(|item| matches!(item, Item::Schema(_)))
            .into_iter()
            .partition(|object| Name::parse(&object.key) == records.first_schema());
        Ok(vec![
            first_schema,
            other_schemas,
            group(Item::is_pointer),
            group(Item::is_root),
            manifests,
        ])
    }

    async fn history(&self, table: &Reader, query: &Query) -> Result<History> {
        crate::activity::read(table, query).await
    }

    async fn past(
        &self,
        holdings: Arc<Holdings>,
        generation: u32,
    ) -> Result<Option<Box<dyn Past>>> {
        crate::past::read(holdings, generation).await
    }

    async fn verify(&self, check: Check<'_>) -> Result<()> {
        crate::verify::verify(check, Writers::MayBeAtWork, None).await
    }

    async fn verify_given(&self, check: Check<'_>, writers: Writers) -> Result<()> {
        crate::verify::verify(check, writers, None).await
    }

    async fn account(
        &self,
        check: Check<'_>,
        left_behind: &(dyn Fn(LeftBehind) + Send + Sync),
    ) -> Result<()> {
        crate::verify::verify(check, Writers::MayBeAtWork, Some(left_behind)).await
    }

    async fn promotion(&self, mirror: &Reader, _: PromotionOptions) -> Result<Promotion> {
        crate::failover::promotion(mirror).await
    }

    async fn catalog_terms(&self, table: &Reader) -> Result<Option<CatalogTerms>> {
        let is_table = has_record(table, "schema/schema-").await?;
        Ok(is_table.then(|| CatalogTerms {
            virtual_partitions_parameter: Some("metastore.tag-to-partition"),
            has_named_partitions: true,
            ..CatalogTerms::default()
        }))
    }

    async fn stranded(&self, former: &Reader, promoted: &Reader) -> Result<Vec<Commit>> {
        crate::failover::stranded(former, promoted).await
    }
}

/// Whether any record's key starts with `prefix`. Pages are read only until one shows it.
async fn has_record(folder: &Reader, prefix: &str) -> Result<bool> {
    let mut request = ListRequest::recursive(prefix);
    loop {
        let page = folder.page(&request).await?;
        let is_found = page.objects.iter().any(|it| Name::parse(&it.key).is_some());
        request.token = page.next;
        if is_found || request.token.is_none() {
            return Ok(is_found);
        }
    }
}
