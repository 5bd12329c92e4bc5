//! Hudi behind the engine's seam.

use std::time::Duration;

use async_trait::async_trait;
use lakemirror_engine::history::{History, Query};
use lakemirror_engine::promotion::{Commit, Promotion, PromotionOptions};
use lakemirror_engine::reader::ReadAhead;
use lakemirror_engine::store::Page;
use lakemirror_engine::verification::Check;
use lakemirror_engine::{
    Context, Cursor, Depth, Format, Next, Object, Plan, Reader, Result, Scope, Time,
};

use crate::layout::{INDEX_DEFINITIONS, META, METADATA_TABLE, PROPERTIES, file_name};
use crate::sync::{Ahead, Changes, Pair, Seen, Verdict};
use crate::timeline::{InstantName, State};
use crate::{audit, glance, replica, routing};

/// How long an event pass waits for a V1 archive before it takes the instants for lost.
const ARCHIVE_PATIENCE: Duration = Duration::from_secs(20);
const AWAITING_ARCHIVE: &str = "awaitingArchiveSince";
/// A hold must be seen twice on the same source, as a moving one can look damaged.
const LOOKS: usize = 4;

/// Apache Hudi, table versions 6 to 9.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hudi;

#[async_trait]
impl Format for Hudi {
    fn name(&self) -> &'static str {
        "hudi"
    }

    async fn history(&self, table: &Reader, query: &Query) -> Result<History> {
        crate::inspect::read(table, query).await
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

    async fn is_table(&self, _folder: &Reader, first_page: &Page) -> Result<bool> {
        Ok(first_page.folders.iter().any(|folder| folder == META))
    }

    async fn plan(&self, context: Context<'_>) -> Result<Plan> {
        let mut last_look = None;
        for _ in 1..LOOKS {
            let mut look = None;
            match plan_once(&context, &mut look).await {
                Err(problem) if problem.holds() && last_look.as_ref() != Some(&look) => {
                    last_look = Some(look)
                }
                planned => return planned,
            }
        }
        plan_once(&context, &mut None).await
    }

    async fn is_unchanged(&self, source: &Reader, scope: Scope, cursor: &Cursor) -> Result<bool> {
        match scope {
            Scope::Timeline => Seen::load(cursor).is_unchanged(source).await,
            Scope::Table => replica::is_unchanged(source, cursor).await,
        }
    }

    async fn verify(&self, check: Check<'_>) -> Result<()> {
        crate::verify::verify(check).await
    }

    async fn promotion(&self, mirror: &Reader, options: PromotionOptions) -> Result<Promotion> {
        crate::failover::promotion(mirror, options).await
    }

    async fn stranded(&self, former: &Reader, promoted: &Reader) -> Result<Vec<Commit>> {
        crate::failover::stranded(former, promoted).await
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
                _ if name == crate::layout::VERSION_FILE || is_pending => 1,
                _ if name.starts_with("manifest_") => 2,
                _ => 3,
            };
            groups[group].push(object);
        }
        Ok(groups)
    }
}

/// `look` says which source the plan, or its error, was made from.
async fn plan_once(
    context: &Context<'_>,
    look: &mut Option<crate::listing::Digest>,
) -> Result<Plan> {
    let ahead = &Ahead {
        source: ReadAhead::new(context.source),
        mirror: ReadAhead::new(context.mirror),
    };
    let (source, mirror) = (&ahead.source.reader, &ahead.mirror.reader);
    let context = &Context {
        source,
        mirror,
        ..*context
    };
    let (seen, depth) = (Seen::load(context.cursor), context.depth);
    let pair = match context.scope {
        Scope::Timeline => match glance::plan(context, &seen, ahead).await? {
            Some(plan) => return Ok(plan),
            None => Pair::observe(source, mirror, seen, depth).await?,
        },
        Scope::Table => {
            let meanwhile = |listed: &_, own: &_| replica::read_ahead(context, ahead, listed, own);
            let observed = Pair::observe_beside(source, mirror, seen, depth, meanwhile);
            observed.await?.0
        }
    };
    *look = Some(pair.source.listed.digest);
    let since: Option<Time> = context.cursor.get(AWAITING_ARCHIVE);
    let patient = since.is_none_or(|since| context.now < since + ARCHIVE_PATIENCE);
    // Whoever asked for a full comparison gets a verdict now.
    let verdict = Changes::find(
        &pair,
        context.hints,
        patient && context.depth == Depth::Event,
    )
    .await?;
    let planned = match (verdict, context.scope) {
        (Verdict::AwaitArchive, _) => None,
        (Verdict::Follow(changes), Scope::Timeline) => Some(audit::plan(context, &pair, &changes)),
        (Verdict::Follow(changes), Scope::Table) => {
            Box::pin(replica::plan(context, ahead, pair, *changes, patient)).await?
        }
    };
    let waits = planned.is_none();
    let mut plan = planned.unwrap_or_else(|| Plan {
        cursor: context.cursor.clone(),
        next: Next::Recheck(
            "waiting for Hudi to close an archive file".to_owned(),
            ARCHIVE_PATIENCE / 4,
        ),
        ..Plan::default()
    });
    plan.cursor.set(
        AWAITING_ARCHIVE,
        waits.then(|| since.unwrap_or(context.now)),
    );
    Ok(plan)
}
