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

use std::collections::BTreeMap;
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

async fn watched_digest(source: &Reader, has_changelogs: bool) -> Result<String> {
    let mut folders = vec!["tag/", BRANCHES];
    folders.extend(has_changelogs.then_some("changelog/"));
    let (mut records, others) = futures::try_join!(
        Records::list_schemas_and_snapshots(source),
        Records::list_folders(source, &folders)
    )?;
    records.absorb(others);
    Ok(records.digest(is_watched))
}

pub async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    let cursor = PaimonCursor::of(cursor);
    match cursor.records {
        Some(seen) => Ok(seen == watched_digest(source, cursor.has_changelogs.is_some()).await?),
        None => Ok(false),
    }
}

pub async fn plan(context: Context<'_>) -> Result<Plan> {
    let stored_cursor = || PaimonCursor::of(context.cursor);
    if context.shares_pending {
        return Ok(await_shares(context, stored_cursor()));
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
    let damage = match decide(&mut sides, stored_cursor()).await {
        Ok(plan) => return Ok(plan),
        Err(Stop::Other(problem)) => return Err(problem),
        Err(Stop::Damage(damage)) => damage,
    };
    let (mut cursor, seen) = (stored_cursor(), sides.source.digest(is_watched));
    let now = watched_digest(context.source, sides.source.has_changelogs());
    let next = if sides.source.torn || now.await? != seen {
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
    let may_be_routine = !is_full && !sides.source.root_names().is_empty();
    sides.diff = diff;
    let is_routine = may_be_routine && is_routine(sides, cursor.survey.as_mut()).await?;
    let is_at_rest =
        sides.context.hints.is_empty() && cursor.records == Some(sides.source.digest(is_watched));
    let is_put_off = is_routine && !is_at_rest && sides.diff.defer_small_expiry(&sides.mirror);
    cursor.expiry_put_off = is_put_off.then_some(true);

    let has_no_news = sides.diff.incoming.is_empty()
        && sides.diff.expired.is_empty()
        && sides.source.partial_branches().is_empty();
    let files = match is_routine && has_no_news {
        true => Files::default(),
        false => find_files(sides, is_routine, &mut cursor.survey).await?,
    };
    if let Some(doubt) = sides.losses().unconfirmed_rollback(&sides.diff) {
        let seen = sides.source.digest(is_watched);
        let mut waiting = PaimonCursor::of(sides.context.cursor);
        if let Some(next) = patience::wait_out(sides.context, &mut waiting, seen, &doubt) {
            return Ok(unfinished(sides.context, waiting, next));
        }
        cursor.doubt = waiting.doubt;
    }
    assemble(sides, cursor, files).map_err(Stop::Damage)
}

/// A root that the last survey found broken is refused again, so that it does not cost a large
/// table another survey with each commit.
async fn is_routine(sides: &mut Comparison<'_>, last: Option<&mut Survey>) -> Result<bool, Stop> {
    let mut broken = BTreeMap::new();
    if let Some(survey) = last {
        survey.forget_mended(sides.context.source).await?;
        let schema = newest_schema(&mut sides.source, &Branch::Main).await?;
        sides.heads = sides.source.heads(&schema);
        for root in sides.diff.incoming_roots(&sides.source) {
            let flaw = piece::known_flaw(sides, survey, &root).cloned();
            broken.extend(flaw.map(|flaw| (root.name, flaw)));
        }
    }
    let is_routine = (sides.diff).is_routine(&sides.mirror, |name| broken.contains_key(name));
    for (name, flaw) in broken.iter().filter(|_| is_routine) {
        full::refuse(sides, name, flaw);
    }
    if is_routine {
        full::overlook_expired(sides);
    }
    Ok(is_routine)
}

async fn find_files(
    sides: &mut Comparison<'_>,
    is_routine: bool,
    survey: &mut Option<Survey>,
) -> Result<Files, Stop> {
    let context = sides.context;
    let schema = newest_schema(&mut sides.source, &Branch::Main).await?;
    options::refuse_unsupported(context.source, &schema, context.scope)?;
    sides.losses().check_branches_read(&schema)?;
    sides.heads = sides.source.heads(&schema);
    let readers = vec![context.source, context.mirror];
    let manifests = &mut Manifests::new(readers, Layout::of(&schema), context.scope);
    let found = match is_routine {
        true => incremental::files(sides, manifests, &schema).await?,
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
