//! Scope `table`: a replica that engines can read after every write.
//!
//! A replica normally advances instant by instant. Where no order of writes keeps it right, it is
//! rebuilt: a scan copies files while the old snapshot stays readable, then a switch replaces the
//! timeline while it is briefly not a table. The metadata table follows the same two paths, and
//! is left out whenever it could be wrong.

mod advance;
mod ahead;
mod cleaning;
mod completion_times;
mod effects;
pub(crate) mod indexes;
mod losses;
mod metadata_table;
mod part;
mod range;
mod scan;
pub(crate) mod side_files;
mod switch;

pub(crate) use ahead::read_ahead;
pub(crate) use completion_times::stale_logs;
pub(crate) use part::{id_of, is_runnable_plan};

use std::time::Duration;

use lakemirror_engine::{Context, Cursor, Next, Plan, Problem, Reader, Result};

use self::advance::Advance;
use self::metadata_table::{MetadataTable, Observed};
use self::part::Part;
use self::scan::Scan;
use crate::layout::METADATA_TABLE;
use crate::sync::{Ahead, Changes, Pair, Seen};
use crate::timeline::Action;

const SETTLING_PAUSE: Duration = Duration::from_millis(200);

/// `None` while a V1 archive of the metadata table is awaited.
pub(crate) async fn plan(
    context: &Context<'_>,
    ahead: &Ahead,
    pair: Pair,
    changes: Changes,
    patient: bool,
) -> Result<Option<Plan>> {
    let data = Part::new("", pair, changes);
    let source = data.pair.source.timeline();
    if let Some(restore) = source
        .iter()
        .find(|it| it.id.action == Action::Restore && !it.is_completed())
    {
        // Its intermediate snapshots may be cleaned already.
        return Ok(Some(idle(
            context,
            Next::Wait(format!("waiting for restore {} to finish", restore.id.time)),
        )));
    }
    let metadata = match MetadataTable::observe(context, ahead, &data, patient).await? {
        Observed::AwaitArchive => return Ok(None),
        Observed::Moving => {
            let reason = "commits completed while the metadata table was listed".to_owned();
            return Ok(Some(idle(context, Next::Recheck(reason, SETTLING_PAUSE))));
        }
        Observed::Settled(metadata) => *metadata,
    };
    let mut plan = decide(context, &data, &metadata).await?;
    plan.warnings.extend(data.changes.warnings.iter().cloned());
    plan.warnings.extend(metadata.warning());
    plan.warnings.extend(bootstrap_warning(&data));
    if plan.next == Next::Done {
        plan.warnings
            .extend(completion_times::warning(context, &data).await?);
    }
    plan.oldest_change = data.changes.oldest();
    Ok(Some(plan))
}

async fn decide(context: &Context<'_>, data: &Part, metadata: &MetadataTable) -> Result<Plan> {
    let attached = metadata.attached(data);
    if let Some(time) = [Some(data), attached]
        .into_iter()
        .flatten()
        .find_map(Part::awaited_rollback)
    {
        return Ok(idle(
            context,
            Next::Wait(format!("waiting for rollback {time} to finish")),
        ));
    }
    if let Some(withdrawal) = metadata.withdraw_if_wrong(context, data).await? {
        return Ok(withdrawal);
    }
    let rebuilds = !data.pair.mirror.is_live()
        || context.adopting
        || context.depth.is_resync()
        || Scan::load(context.cursor, data).is_some()
        || data.cannot_advance().await?;
    if rebuilds {
        return rebuild(context, data, metadata, true).await;
    }
    if let Some(attached) = attached
        && attached.cannot_advance().await?
    {
        return metadata.detach(context, data);
    }
    match Advance::plan(context, data, attached).await? {
        Err(root) if root == METADATA_TABLE => metadata.detach(context, data),
        Err(_) => rebuild(context, data, metadata, true).await,
        Ok(plan) if attached.is_some() || metadata.usable.is_none() => Ok(plan),
        // Commits come first; the metadata table joins a replica that has caught up.
        Ok(plan) if plan.is_empty() && plan.next == Next::Done => {
            rebuild(context, data, metadata, false).await
        }
        Ok(plan) => Ok(Plan {
            next: Next::More,
            ..plan
        }),
    }
}

/// Scans the data if `with_data`, then the metadata table, then switches.
async fn rebuild(
    context: &Context<'_>,
    data: &Part,
    metadata: &MetadataTable,
    with_data: bool,
) -> Result<Plan> {
    let mut scanned = Vec::new();
    for part in [with_data.then_some(data), metadata.usable.as_ref()]
        .into_iter()
        .flatten()
    {
        match scan::advance(context, data, part).await {
            Ok(scan::Progress::Finished(finished)) => scanned.push(*finished),
            Ok(scan::Progress::Next(plan)) => return Ok(*plan),
            Err(damage) if part.is_metadata_table() && metadata_table::is_damage(&damage) => {
                return Ok(metadata_table::give_up(context, part, damage));
            }
            Err(problem) => return Err(problem),
        }
    }
    switch::plan(context, data, &scanned).await
}

pub(crate) async fn is_unchanged(source: &Reader, cursor: &Cursor) -> Result<bool> {
    let (data, nested) = (Seen::load(cursor), source.at(METADATA_TABLE));
    let metadata = metadata_table::seen(cursor);
    let metadata = async {
        match &metadata {
            Some(seen) => seen.timeline_is_unchanged(&nested).await,
            None => Ok(true),
        }
    };
    let (data, metadata) = futures::try_join!(data.is_unchanged(source), metadata)?;
    Ok(data && metadata)
}

fn idle(context: &Context<'_>, next: Next) -> Plan {
    Plan {
        cursor: context.cursor.clone(),
        next,
        ..Plan::default()
    }
}

fn bootstrap_warning(data: &Part) -> Option<Problem> {
    let outside = data
        .pair
        .source
        .properties()
        .get("hoodie.bootstrap.base.path")?;
    (!outside.is_empty()).then(|| {
        Problem::invalid(
            outside,
            "the table was bootstrapped from this place, outside its path, and the replica reads those files from there too",
            "Protect that data separately, or rewrite the table so that it holds its own files",
        )
    })
}
