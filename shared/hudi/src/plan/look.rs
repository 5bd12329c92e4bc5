//! From a look at both sides to the plan of either scope.

use std::time::Duration;

use lakemirror_engine::format::Grace;
use lakemirror_engine::{Context, Next, Plan, Result, Scope};

use super::ahead::Ahead;
use super::replica::Planned;
use super::{pending_only, replica, timeline};
use crate::diff::{Observation, TimelineCursor, TimelineDiff};
use crate::table::layout::PROPERTIES;
use crate::table::listing::Digest;
use crate::table::objects::is_being_created;
use crate::table::state::TableRole;

/// How long a source may look damaged in the way that one of Hudi's own operations does.
const GRACE: Duration = Duration::from_secs(20);
const AWAITING_TIMELINE: &str = "awaitingArchiveSince";
/// `HoodieTableConfig.modify` deletes the file before it writes it again.
const AWAITING_PROPERTIES: &str = "awaitingPropertiesSince";
/// A moving source can look damaged. So a hold must be seen twice on the same source, a damaged
/// metadata table twice, and the need for a rebuild twice if the source has moved.
const LOOKS: usize = 4;

pub(crate) async fn plan(context: Context<'_>) -> Result<Plan> {
    let (mut last_look, mut may_doubt, mut looks_left) = (None, true, LOOKS);
    loop {
        looks_left -= 1;
        let (mut look, is_last) = (None, looks_left == 0);
        match plan_once(&context, &mut look, may_doubt && !is_last).await {
            Ok(Some(plan)) => return Ok(plan),
            Ok(None) => may_doubt = false,
            Err(problem) if problem.holds() && !is_last && last_look.as_ref() != Some(&look) => {
                last_look = Some(look)
            }
            Err(problem) => return Err(problem),
        }
    }
}

/// `look` says which source the plan, or its error, was made from. `None` asks for another look.
async fn plan_once(
    context: &Context<'_>,
    look: &mut Option<Digest>,
    may_doubt: bool,
) -> Result<Option<Plan>> {
    let ahead = &Ahead::new(context);
    let sides = (&ahead.source.reader, &ahead.mirror.reader);
    let context = &Context {
        source: sides.0,
        mirror: sides.1,
        ..*context
    };
    let (cursor, depth) = (TimelineCursor::load(context.cursor), context.depth);
    if cursor.layout.is_none() && is_no_table_yet(ahead).await? {
        return Ok(Some(Plan::no_table_yet(context)));
    }
    let observed = match context.scope {
        Scope::Timeline => match pending_only::plan(context, &cursor, ahead).await? {
            Some(plan) => return Ok(Some(plan)),
            None => Observation::observe(sides, TableRole::Data, cursor, depth).await?,
        },
        Scope::Table => {
            let meanwhile = |listed: &_, own: &_| replica::read_ahead(context, ahead, listed, own);
            let observed =
                Observation::observe_beside(sides, TableRole::Data, cursor, depth, meanwhile);
            observed.await?.0
        }
    };
    *look = Some(observed.source.listed.digest);
    let [timeline_grace, properties_grace] = [AWAITING_TIMELINE, AWAITING_PROPERTIES]
        .map(|field| Grace::new(GRACE, context.cursor.get(field), context.now));
    let lasts = |grace: Grace| grace.left(context.now).is_some();
    let lacks_properties =
        observed.source.file.is_backup() && context.source.head(PROPERTIES).await?.is_none();
    let (mut awaits_timeline, may_wait) = (false, lasts(timeline_grace));
    let mut plan = if lacks_properties && lasts(properties_grace) && !depth.is_resync() {
        recheck(context, "waiting for Hudi to write hoodie.properties again")
    } else {
        let diff = TimelineDiff::find(&observed, context.hints, may_wait).await?;
        let planned = match (diff, context.scope) {
            (None, _) => Planned::Unfinished,
            (Some(diff), Scope::Timeline) => timeline::plan(context, &observed, &diff).into(),
            (Some(diff), Scope::Table) => {
                let plan = replica::plan(context, ahead, observed, diff, may_wait, may_doubt);
                Box::pin(plan).await?
            }
        };
        match planned {
            Planned::Ready(plan) => *plan,
            Planned::Doubtful => return Ok(None),
            Planned::Unfinished => {
                awaits_timeline = true;
                let reason = "waiting for Hudi to close an archive file or to finish an upgrade, or for a removal to end";
                recheck(context, reason)
            }
        }
    };
    let cursor = &mut plan.cursor;
    cursor.set(
        AWAITING_TIMELINE,
        awaits_timeline.then_some(timeline_grace.since),
    );
    cursor.set(
        AWAITING_PROPERTIES,
        lacks_properties.then_some(properties_grace.since),
    );
    Ok(Some(plan))
}

fn recheck(context: &Context<'_>, reason: &str) -> Plan {
    replica::idle(context, Next::Recheck(reason.to_owned(), GRACE / 4))
}

/// A source whose mirror is a table has lost its properties, and is not being created.
async fn is_no_table_yet(ahead: &Ahead) -> Result<bool> {
    let is_new = is_being_created(&ahead.source.early).await?;
    if is_new {
        ahead.source.forget();
    }
    Ok(is_new && ahead.mirror.reader.head(PROPERTIES).await?.is_none())
}
