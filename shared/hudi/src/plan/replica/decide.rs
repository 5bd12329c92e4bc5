//! Choosing between waiting, advancing, mending and rebuilding.

use std::time::Duration;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Context, Intent, Next, Plan, Problem, Result};
use serde::{Deserialize, Serialize};

use super::advance::{Advance, Advanced};
use super::cursor::{HAS_BLOBS, idle};
use super::damage::{give_up, is_damage};
use super::mend::{Losses, Position, mend};
use super::metadata_table::{self, MetadataTable, Observed};
use super::rebuild_reason::RebuildReason;
use super::scan_state::Scan;
use super::table_diff::TableDiff;
use super::{gone_files, scan, switch};
use crate::diff::continuity::lacks_a_compaction_plan;
use crate::diff::{Observation, TimelineDiff};
use crate::plan::ahead::Ahead;
use crate::table::data_file::DataFile;
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Instant, InstantFile};
use crate::table::{stale_logs, support};

const SETTLING_PAUSE: Duration = Duration::from_millis(200);
const REBUILD_REASON: &str = "rebuildReason";
const RESYNC: &str = "resync";

pub(in crate::plan) enum Planned {
    Ready(Box<Plan>),
    /// An archival, an upgrade or the unscheduling of a compaction is awaited.
    Unfinished,
    /// It calls for a rebuild or a discard, perhaps only because the source moved between two
    /// requests.
    Doubtful,
}

impl From<Plan> for Planned {
    fn from(plan: Plan) -> Self {
        Self::Ready(Box::new(plan))
    }
}

pub(in crate::plan) async fn plan(
    context: &Context<'_>,
    ahead: &Ahead,
    observed: Observation,
    diff: TimelineDiff,
    may_wait: bool,
    may_doubt: bool,
) -> Result<Planned> {
    let data = TableDiff::new(observed, diff);
    let source = data.source();
    support::check_format(&source.reader, source.properties())?;
    if let Some(restore) = source.timeline().running_restore() {
        // Its intermediate snapshots may be cleaned already.
        let reason = format!("waiting for restore {} to finish", restore.id.time);
        return Ok(idle(context, Next::Wait(reason)).into());
    }
    let metadata = match MetadataTable::observe(context, ahead, &data, may_wait).await? {
        Observed::Unfinished => return Ok(Planned::Unfinished),
        Observed::Moving => {
            let reason = "commits completed while the metadata table was listed".to_owned();
            return Ok(idle(context, Next::Recheck(reason, SETTLING_PAUSE)).into());
        }
        Observed::Settled(metadata) => metadata,
    };
    let mut cursor = context.cursor.clone();
    for table in [Some(&data), metadata.usable()].into_iter().flatten() {
        Scan::forget_if_switched(&mut cursor, table);
    }
    let missing = gone_files::refresh(context, &source.reader, &mut cursor).await?;
    let has_news = gone_files::has_news(context.cursor, &cursor);
    let context = &Context {
        cursor: &cursor,
        missing: &missing,
        ..*context
    };
    let mut plan = match decide(context, &data, &metadata, may_wait, may_doubt).await {
        // A hold saves no cursor, so it waits for the next plan.
        Err(hold) if hold.holds() && has_news => idle(context, Next::More),
        Err(hold) if hold.holds() && may_wait && may_be_renamed(source, &hold.object) => {
            return Ok(Planned::Unfinished);
        }
        Err(problem) => return Err(problem),
        Ok(Planned::Ready(plan)) => *plan,
        Ok(undecided) => return Ok(undecided),
    };
    if plan.next == Next::Done || !context.depth.is_resync() {
        plan.cursor.remove(RESYNC);
    }
    plan.warnings.extend(data.diff.warnings.iter().cloned());
    // `TRUNCATE` writes properties that list a metadata table, and leaves it to the first commit.
    let has_commits = source.timeline().last_commit().is_some();
    plan.warnings
        .extend(metadata.warning().filter(|_| has_commits));
    plan.warnings
        .extend(support::bootstrap_warning(source.properties()));
    if support::was_created_with_blobs(source.properties())
        || plan.cursor.get(HAS_BLOBS) == Some(true)
    {
        plan.warnings.push(support::blob_warning(&source.reader));
    }
    if plan.next == Next::Done {
        gone_files::forget(&mut plan.cursor);
        plan.warnings
            .extend(stale_logs_warning(context, &data).await?);
    }
    plan.oldest_change = data.diff.oldest();
    Ok(plan.into())
}

/// `CompactionAdminClient` renames the logs that are named after a plan before it deletes that plan.
fn may_be_renamed(source: &TableState, object: &str) -> bool {
    let log = DataFile::parse(object).filter(|it| source.hides_writer(it));
    log.is_some_and(|log| {
        let mut instants = source.timeline().at(log.time);
        instants.any(|it| !it.is_completed() && it.plan().is_some())
    })
}

/// Whether the next plan takes the replica's metadata table away, as the source has another or none.
pub(in crate::plan) async fn replaces_metadata_table(
    context: &Context<'_>,
    ahead: &Ahead,
    observed: Observation,
    diff: TimelineDiff,
) -> Result<bool> {
    let data = TableDiff::new(observed, diff);
    let observed = MetadataTable::observe(context, ahead, &data, true).await?;
    Ok(matches!(
        observed,
        Observed::Settled(MetadataTable::Rebuilt)
    ))
}

async fn decide(
    context: &Context<'_>,
    data: &TableDiff,
    metadata: &MetadataTable,
    may_wait: bool,
    may_doubt: bool,
) -> Result<Planned> {
    let attached = metadata.attached(data);
    let mut tables = [Some(data), attached].into_iter().flatten();
    if let Some(time) = tables.find_map(TableDiff::awaited_rollback) {
        let reason = format!("waiting for rollback {time} to finish");
        return Ok(idle(context, Next::Wait(reason)).into());
    }
    if let Some(withdrawal) = metadata.withdraw_if_wrong(context, data).await? {
        return Ok(match metadata {
            MetadataTable::Damaged(_) if may_doubt => Planned::Doubtful,
            _ => withdrawal.into(),
        });
    }
    if let Some(reason) = standing_reason(context) {
        return Ok(rebuild(context, data, metadata, reason).await?.into());
    }
    let plan = match Advance::plan(context, data, attached).await? {
        Advanced::By(plan) => carry_on(context, data, metadata, *plan).await?,
        // The archival that took the plan is about to take more, and would overtake a rebuild.
        Advanced::Stuck(..) if may_wait && lacks_a_compaction_plan(&data.observed, &data.diff) => {
            return Ok(Planned::Unfinished);
        }
        Advanced::Stuck(_, reason)
            if may_doubt && reason.may_be_a_race() && has_moved(data, attached).await? =>
        {
            return Ok(Planned::Doubtful);
        }
        Advanced::Stuck(TableRole::Metadata, _) => metadata_table::detach(context, data)?,
        Advanced::Stuck(_, reason) => rebuild(context, data, metadata, reason).await?,
    };
    Ok(plan.into())
}

/// Whether a timeline of the source has changed since it was observed, or while it was.
async fn has_moved(data: &TableDiff, metadata: Option<&TableDiff>) -> Result<bool> {
    let tables = [Some(data), metadata].into_iter().flatten();
    if tables.clone().any(|it| !it.observed.is_complete()) {
        return Ok(true);
    }
    let looks = tables.map(TableDiff::source).map(TableState::has_moved);
    Ok(read_all(Vec::from_iter(looks)).await?.contains(&true))
}

/// The reason for a rebuild that was asked for, or has begun.
fn standing_reason(context: &Context<'_>) -> Option<RebuildReason> {
    if context.adopting {
        return Some(RebuildReason::Adoption);
    }
    Scan::load(context.cursor, TableRole::Data)?;
    (context.cursor.get(REBUILD_REASON)).or(Some(RebuildReason::FirstCopy))
}

/// What takes turns with an `advance`: a resync, or attaching the metadata table.
async fn carry_on(
    context: &Context<'_>,
    data: &TableDiff,
    metadata: &MetadataTable,
    mut advance: Plan,
) -> Result<Plan> {
    if context.intent() == Intent::AcceptLosses
        && let Some(plan) = Resync::next(context, &mut advance).await?
    {
        return Ok(plan);
    }
    match (metadata.usable(), metadata.attached(data)) {
        // Commits come first; the metadata table joins a replica that has caught up.
        (Some(usable), None) if is_idle(&advance) => {
            scan_and_switch(context, data, &[usable]).await
        }
        (Some(_), None) => Ok(Plan {
            next: Next::More,
            ..advance
        }),
        _ => Ok(advance),
    }
}

fn is_idle(plan: &Plan) -> bool {
    plan.is_empty() && plan.next == Next::Done
}

/// A resync of a replica that can advance is a scrub that accepts losses, so the table stays
/// online. Its pieces take turns with ordinary plans.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resync {
    position: Position,
    is_finished: bool,
    has_just_advanced: bool,
}

impl Resync {
    /// The plan to make in place of `advance`, until the last piece has landed.
    async fn next(context: &Context<'_>, advance: &mut Plan) -> Result<Option<Plan>> {
        let mut resync: Self = context.cursor.get(RESYNC).unwrap_or_default();
        if resync.is_finished {
            return Ok(None);
        }
        resync.has_just_advanced = !(resync.has_just_advanced || is_idle(advance));
        let mut plan = match resync.has_just_advanced {
            true => std::mem::take(advance),
            false => {
                let position = std::mem::take(&mut resync.position);
                let (piece, next) = mend(context, position, Losses::Accept).await?;
                resync.is_finished = next.is_none();
                resync.position = next.unwrap_or_default();
                Plan {
                    backfill: true,
                    ..piece
                }
            }
        };
        plan.next = Next::More;
        plan.cursor.set(RESYNC, resync);
        Ok(Some(plan))
    }
}

async fn rebuild(
    context: &Context<'_>,
    data: &TableDiff,
    metadata: &MetadataTable,
    reason: RebuildReason,
) -> Result<Plan> {
    let tables: Vec<&TableDiff> = [Some(data), metadata.usable()]
        .into_iter()
        .flatten()
        .collect();
    let mut plan = scan_and_switch(context, data, &tables).await?;
    plan.cursor.set(REBUILD_REASON, reason);
    if let Some(progress) = plan
        .progress
        .as_mut()
        .filter(|_| data.observed.mirror.is_table())
    {
        progress.push_str(&format!(", as {reason}"));
    }
    Ok(plan)
}

async fn scan_and_switch(
    context: &Context<'_>,
    data: &TableDiff,
    tables: &[&TableDiff],
) -> Result<Plan> {
    let mut scanned = Vec::new();
    for table in tables {
        match scan::advance(context, data, table).await {
            Ok(scan::Scanned::Wholly(catch_up)) => scanned.push(*catch_up),
            Ok(scan::Scanned::Partly(plan)) => return Ok(*plan),
            Err(damage) if table.is_metadata_table() && is_damage(&damage) => {
                // What the observation left for the next plan may explain it.
                return Ok(match table.observed.is_complete() {
                    true => give_up(context, (data.source(), table.source()), damage),
                    false => idle(context, Next::More),
                });
            }
            Err(problem) => return Err(problem),
        }
    }
    switch::plan(context, data, &scanned).await
}

async fn stale_logs_warning(context: &Context<'_>, data: &TableDiff) -> Result<Option<Problem>> {
    let copied_at = |instant: &Instant| {
        let copy = data.observed.mirror.timeline().get(&instant.id);
        let copy = copy.and_then(Instant::completed);
        Some(copy.map_or(context.now, |copy| copy.object.modified))
    };
    let requested_at = |plan: &InstantFile| Some(plan.object.modified);
    stale_logs::warning(data.source(), context.mirror, copied_at, requested_at).await
}
