//! Scope `timeline`: the properties, the active timeline and its history.

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Context, Next, Plan, Write};

use crate::layout::PROPERTIES;
use crate::sync::stages::{copy_pending_for_readers, delete, remove_pending};
use crate::sync::{Changes, Pair};

pub(crate) fn plan(context: &Context<'_>, pair: &Pair, changes: &Changes) -> Plan {
    let (source, mirror) = (&pair.source, &pair.mirror);
    let earlier = mirror.file.as_ref().map(|file| &file.object);
    let changed = mirror
        .file
        .as_ref()
        .is_none_or(|file| file.bytes != source.file.fetched.bytes);
    // Readers of the mirror's own layout see nothing of a new one until the properties change.
    let is_read = mirror.is_live() && !pair.switches_layout();

    let mut stages = Vec::new();
    changes.set_aside(&mut stages);
    stages.together(
        "set aside",
        earlier.filter(|_| changed).map(Write::set_aside),
    );
    changes.remove_undone_completions(&mut stages);
    remove_pending(&mut stages, &changes.undone);
    let properties = || Write::replace(PROPERTIES, source.file.fetched.bytes.clone(), earlier);
    let properties_lead = is_read && pair.may_be_another_empty_table();
    stages.together("properties", properties_lead.then(properties));
    // History before new instants, so that nothing between the old and the new is missing.
    changes.copy_history(&mut stages, Write::copy);
    copy_pending_for_readers(&mut stages, &changes.additions);
    changes.publish(&mut stages, pair, is_read, Write::copy);
    if mirror.is_live() && !properties_lead {
        stages.together("properties", changed.then(properties));
    }
    changes.remove_archived(&mut stages);
    stages.together("remove the former layout", changes.moved.iter().map(delete));
    changes.prune_history(&mut stages);
    if !mirror.is_live() {
        stages.together("properties", [properties()]);
    }

    let mut cursor = context.cursor.clone();
    changes.seen(pair).store(&mut cursor);
    let changed_at = changed.then_some(source.file.fetched.object.modified);
    Plan {
        stages,
        cursor,
        next: if source.cut.iter().next().is_some() {
            Next::More
        } else {
            Next::Done
        },
        warnings: changes.warnings.clone(),
        last_instant: source
            .timeline()
            .last_commit()
            .map(|instant| instant.id.time.clone()),
        oldest_change: changes.oldest().into_iter().chain(changed_at).min(),
        backfill: !mirror.is_live(),
        ..Plan::default()
    }
}
