//! Scope `timeline`: the properties, the active timeline and its history.

use lakemirror_engine::{Context, Next, Plan, Write};

use super::order;
use crate::diff::lineage::needs_properties_first;
use crate::diff::{Observation, TimelineDiff};
use crate::step::{Step, Steps};
use crate::table::layout::PROPERTIES;

pub(super) fn plan(context: &Context<'_>, observed: &Observation, diff: &TimelineDiff) -> Plan {
    let (source, mirror) = (&observed.source, &observed.mirror);
    let earlier = mirror.file.as_ref().map(|file| &file.object);
    let changed = (mirror.file.as_ref()).is_none_or(|file| file.bytes != source.file.fetched.bytes);
    // Readers of the mirror's own layout see nothing of a new one until the properties change.
    let is_read = mirror.is_table() && !observed.switches_layout();
    let properties_lead = is_read && needs_properties_first(observed);
    let properties = || Write::replace(PROPERTIES, source.file.fetched.bytes.clone(), earlier);

    let mut stages = Vec::new();
    order::set_aside(&mut stages, diff);
    stages.add(
        Step::SetAside,
        earlier.filter(|_| changed).map(Write::set_aside),
    );
    order::remove_undone_plans(&mut stages, diff);
    order::remove_undone_completions(&mut stages, diff);
    order::remove_undone_pending(&mut stages, diff, |_| true);
    stages.add(Step::Properties, properties_lead.then(properties));
    // History before new instants, so that nothing between the old and the new is missing.
    order::copy_history(&mut stages, observed, &diff.history, Write::copy);
    order::copy_pending_for_readers(&mut stages, &diff.additions);
    order::publish(&mut stages, observed, diff, is_read, Write::copy);
    if mirror.is_table() && !properties_lead {
        stages.add(Step::Properties, changed.then(properties));
    }
    order::remove_archived(&mut stages, diff);
    order::remove_former_layout(&mut stages, diff);
    order::prune_history(&mut stages, &diff.history);
    if !mirror.is_table() {
        stages.add(Step::Properties, [properties()]);
    }

    let mut cursor = context.cursor.clone();
    diff.cursor(observed).store(&mut cursor);
    let changed_at = changed.then_some(source.file.fetched.object.modified);
    let last_commit = source.timeline().last_commit();
    Plan {
        stages,
        cursor,
        next: match observed.is_complete() {
            true => Next::Done,
            false => Next::More,
        },
        warnings: diff.warnings.clone(),
        last_instant: last_commit.map(|instant| instant.id.time.clone()),
        oldest_change: diff.oldest().into_iter().chain(changed_at).min(),
        backfill: !mirror.is_table(),
        ..Plan::default()
    }
}
