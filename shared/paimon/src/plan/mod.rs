//! One plan: files, then records, then the files that no record reaches any more.

mod assemble;
mod changed;
mod comparison;
mod files;
mod full;
mod incremental;
mod keeping;
mod matcher;
mod others;
mod patience;
mod piece;
mod publish;

use std::time::Duration;

use lakemirror_engine::{
    Context, Cursor, Depth, Plan, Problem, ProblemKind, Reader, Result, Scope,
};

use self::assemble::{assemble, await_shares, unfinished};
use self::comparison::Comparison;
use self::files::Files;
use crate::cursor::PaimonCursor;
use crate::diff::{self, RecordDiff, is_unordered, is_watched};
use crate::layout::Layout;
use crate::manifests::Manifests;
use crate::metadata::Schema;
use crate::names::{BRANCHES, Branch};
use crate::options;
use crate::records::Records;
use crate::survey::Survey;

const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// Why there is no plan.
enum Stop {
    /// The source looks damaged, as a healthy one does halfway through a rollback.
    Damage(Problem),
    Other(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        match problem.holds() {
            true => Self::Damage(problem),
            false => Self::Other(problem),
        }
    }
}

async fn watched_digest(source: &Reader) -> Result<String> {
    let (mut records, others) = futures::try_join!(
        Records::list_schemas_and_snapshots(source),
        Records::list_folders(source, &["tag/", BRANCHES])
    )?;
    records.absorb(others);
    Ok(records.digest(is_watched))
}

pub async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    match PaimonCursor::of(cursor).records {
        Some(seen) => Ok(seen == watched_digest(source).await?),
        None => Ok(false),
    }
}

pub async fn plan(context: Context<'_>) -> Result<Plan> {
    let mut cursor = PaimonCursor::of(context.cursor);
    if context.shares_pending {
        return Ok(await_shares(context, cursor));
    }
    let with_consumers = context.scope == Scope::Table;
    let (source, mirror) = futures::try_join!(
        Records::list(context.source, with_consumers),
        Records::list(context.mirror, with_consumers),
    )?;
    let mut sides = Comparison {
        context,
        source,
        mirror,
        diff: RecordDiff::default(),
        heads: Vec::new(),
    };
    let damage = match decide(&mut sides, cursor.clone()).await {
        Ok(plan) => return Ok(plan),
        Err(Stop::Other(problem)) => return Err(problem),
        Err(Stop::Damage(damage)) => damage,
    };
    let seen = sides.source.digest(is_watched);
    let next = if sides.source.torn || watched_digest(context.source).await? != seen {
        Some(patience::source_is_changing(&damage, RECHECK_AFTER))
    } else if diff::may_be_refilled(&mut sides.source, &sides.mirror, &damage.object).await? {
        patience::wait_out(context, &mut cursor, seen, &damage)
    } else {
        None
    };
    next.map(|next| unfinished(context, cursor, next))
        .ok_or(damage)
}

async fn decide(sides: &mut Comparison<'_>, mut cursor: PaimonCursor) -> Result<Plan, Stop> {
    let Comparison {
        context,
        source,
        mirror,
        ..
    } = sides;
    let is_full = context.depth >= Depth::Full
        || context.adopting
        || !context.missing.is_empty()
        || cursor.tags_and_schemas.is_none();
    let unordered_moved = cursor.tags_and_schemas != Some(source.digest(is_unordered));
    diff::load(source, mirror, is_full, is_full || unordered_moved).await?;
    if source.torn {
        let cause = "its records changed as they were read";
        return Err(Stop::Damage(Problem::unavailable(
            context.source.location(),
            cause,
        )));
    }
    source.set_apart_partial_branches();
    let mut diff = RecordDiff::between(source, mirror);
    sides.losses().check(&mut diff)?;
    // Without a snapshot, only a listing tells an empty table from one that is not understood.
    let is_routine =
        !is_full && diff.is_routine(&sides.mirror) && !sides.source.root_names().is_empty();
    if is_routine {
        diff.defer_small_expiry(&sides.mirror);
    }
    sides.diff = diff;

    let has_no_news = sides.diff.incoming.is_empty()
        && sides.diff.expired.is_empty()
        && sides.source.partial_branches().is_empty();
    let files = match is_routine && has_no_news {
        true => Files::default(),
        false => find_files(sides, is_routine, cursor.survey.take()).await?,
    };
    assemble(sides, cursor, files).map_err(Stop::Damage)
}

async fn find_files(
    sides: &mut Comparison<'_>,
    is_routine: bool,
    survey: Option<Survey>,
) -> Result<Files, Stop> {
    let context = sides.context;
    let schema = newest_schema(&mut sides.source, &Branch::Main).await?;
    options::refuse_unsupported(context.source, &schema, context.scope)?;
    sides.losses().check_branches_read(&schema)?;
    sides.heads = sides.source.heads(&schema);
    let readers = vec![context.source, context.mirror];
    let manifests = &mut Manifests::new(readers, Layout::of(&schema), context.scope);
    let found = match is_routine {
        true => incremental::files(sides, manifests).await?,
        false => None,
    };
    let mut files = match found {
        Some(files) => files,
        None => full::files(sides, manifests, survey).await?,
    };
    if context.scope == Scope::Table {
        files
            .warnings
            .extend(options::outside_blobs(context.source, &schema));
    }
    Ok(files)
}

async fn newest_schema(source: &mut Records<'_>, branch: &Branch) -> Result<Schema, Stop> {
    (source.schema(branch).await).map_err(|problem| match problem.kind {
        ProblemKind::Invalid => Stop::Damage(problem),
        _ => Stop::Other(problem),
    })
}
