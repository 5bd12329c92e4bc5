//! The end of a rebuild: the new timeline, all at once.

use std::collections::BTreeMap;

use bytes::Bytes;
use lakemirror_engine::{Condition, Context, Intent, Next, Plan, Result, Stage, Transfer, Write};

use super::catch_up::CatchUp;
use super::cursor::{forget_metadata_table, idle, set_index_definitions, set_marked_indexes};
use super::scan_state::Scan;
use super::table_diff::TableDiff;
use super::{completion_order, indexes};
use crate::diff::auxiliary::{AuxiliaryDiff, index_definitions};
use crate::plan::order::{self, Bring};
use crate::plan::schedule::Schedule;
use crate::step::{Step, Steps};
use crate::table::layout::PROPERTIES;
use crate::table::metadata_table::Indexes;
use crate::table::objects::unknown_meta_objects;
use crate::table::state::TableRole;
use crate::table::support::not_copied;

/// Stored lists of removals that are held in memory together.
const LISTS_AT_ONCE: usize = 8;
/// Each takes a round trip.
const MOST_V1_COMPLETIONS_OFFLINE: usize = 8;

/// `scanned` holds the data table, the metadata table, or both in that order.
pub(super) async fn plan(
    context: &Context<'_>,
    data: &TableDiff,
    scanned: &[CatchUp<'_>],
) -> Result<Plan> {
    let mut plan = idle(context, Next::Done);
    let metadata = scanned.iter().find(|it| it.table.is_metadata_table());
    let with_data = scanned.iter().any(|it| !it.table.is_metadata_table());
    // A table that readers use is withdrawn by a plan that can be finished without the source.
    let withdraws = with_data && data.observed.mirror.is_table();
    let (mut switch, mut afterwards) = (Schedule::default(), Schedule::default());
    if with_data {
        plan.stages.extend(completion_order::notes(data));
    }
    for catch_up in scanned {
        let table = catch_up.table;
        if !table.is_metadata_table() {
            let original = index_definitions(table.source(), context.source).await?;
            set_index_definitions(&mut plan.cursor, table.source(), original.as_ref());
        }
        let auxiliary = auxiliary_diff(context, table).await?;
        plan.stages.extend(prepare(catch_up, &auxiliary));
        let (replacing, finishing) = replace_timeline(catch_up, &auxiliary, withdraws);
        switch.chain(0, replacing);
        afterwards.chain(0, finishing);
        table.remember(&mut plan.cursor);
        // An index that is being built gains placeholders that no commit leads to.
        let is_indexing = table.is_metadata_table()
            && !Indexes::of(data.source().properties()).inflight.is_empty();
        if (is_indexing || !table.observed.is_complete()) && context.intent() == Intent::Follow {
            plan.next = Next::More;
        }
    }
    match metadata {
        Some(CatchUp { table, scan, .. }) => {
            let bytes = table.source().file.fetched.bytes.clone();
            switch.append(put_properties(&mut plan.stages, table, bytes));
            set_marked_indexes(&mut plan.cursor, scan.marked.clone());
        }
        None => forget_metadata_table(&mut plan.cursor),
    }
    let properties = indexes::wanted_properties(data, metadata.is_some())?;
    let has_changes = switch.end() > 0
        || data
            .observed
            .mirror
            .file
            .as_ref()
            .is_none_or(|it| it.bytes != properties);
    if has_changes || !withdraws {
        switch.append(put_properties(&mut plan.stages, data, properties));
    }
    switch.append(afterwards.into_stages());
    let switch = switch.into_stages();
    if withdraws && !switch.is_empty() {
        let writes = switch.iter().flat_map(|stage| &stage.writes);
        let prefetches = writes.filter_map(|write| match write {
            Write::Unstage(from) => Some((&from.key, Write::Stage(from.clone()))),
            _ => None,
        });
        let prefetches: BTreeMap<&String, Write> = prefetches.collect();
        plan.stages
            .add(Step::PrefetchTimeline, prefetches.into_values());
        let withdrawal = has_changes.then(|| Write::delete(PROPERTIES));
        plan.redo.add(Step::WithdrawProperties, withdrawal);
        plan.redo.extend(switch.into_iter().map(repeatable));
    } else {
        plan.stages.extend(switch);
    }
    if with_data {
        let unknown = unknown_meta_objects(data.source()).await?;
        plan.warnings
            .extend(unknown.iter().map(|key| not_copied(context.source, key)));
    }
    Scan::forget(&mut plan.cursor, TableRole::Data);
    Scan::forget(&mut plan.cursor, TableRole::Metadata);
    let last_commit = data.source_timeline().last_commit();
    plan.last_instant = last_commit.map(|instant| instant.id.time.clone());
    plan.backfill = true;
    Ok(plan)
}

async fn auxiliary_diff(context: &Context<'_>, table: &TableDiff) -> Result<AuxiliaryDiff> {
    if table.is_metadata_table() {
        return Ok(AuxiliaryDiff::default());
    }
    let (observed, mirror) = (&table.observed, &table.observed.mirror);
    let mut diff = AuxiliaryDiff::find(table.source(), &mirror.reader, context.depth).await?;
    // The replica keeps what the source merely lost, and the next scrub holds the table for it.
    if mirror.is_table() && !observed.switches_layout() && context.intent() == Intent::Follow {
        diff.lost.clear();
    }
    Ok(diff)
}

/// What readers of the old snapshot cannot see.
fn prepare(catch_up: &CatchUp<'_>, auxiliary: &AuxiliaryDiff) -> Vec<Stage> {
    let mut stages = Vec::new();
    stages.add(
        Step::DataFiles,
        catch_up.files.iter().cloned().map(Write::Copy),
    );
    let superseded = catch_up.superseded.iter().cloned();
    stages.add(Step::SupersededFiles, superseded.map(Write::Copy));
    order::set_aside(&mut stages, &catch_up.table.diff);
    // A downgrade rewrites the history, and a restore of an older commit needs the file as it was.
    let table = catch_up.table;
    let is_downgraded = table.observed.source.layout().is_v1() && !table.is_metadata_table();
    let archived = table.diff.removals.archived.iter().filter(|file| {
        is_downgraded && file.name.completion.is_some() && file.name.action.is_write()
    });
    stages.add(
        Step::SetAside,
        archived.map(|it| Write::set_aside(&it.object)),
    );
    let gone = [&auxiliary.undone, &auxiliary.superseded, &auxiliary.lost];
    stages.add(
        Step::SetAside,
        gone.into_iter().flatten().map(Write::set_aside),
    );
    table.nest(stages)
}

/// Everything but the properties, while nothing reads this table. If it is withdrawn for that, the
/// second list has what can wait until readers are back.
fn replace_timeline(
    catch_up: &CatchUp<'_>,
    auxiliary: &AuxiliaryDiff,
    withdraws: bool,
) -> (Vec<Stage>, Vec<Stage>) {
    let (table, mut stages, mut later) = (catch_up.table, Vec::new(), Vec::new());
    let (observed, diff, scan) = (&table.observed, &table.diff, &catch_up.scan);
    let (bring, bring_log): (Bring, fn(Transfer) -> Write) = match withdraws {
        true => (|object| Write::Unstage(object.into()), Write::Unstage),
        false => (Write::copy, Write::Copy),
    };
    // They may cancel a commit of the old snapshot.
    let command_logs = catch_up.command_logs.iter().cloned();
    stages.add(Step::RollbackLogs, command_logs.map(bring_log));
    let undone = diff.removals.undone.iter();
    let undone = undone.map(|it| Write::delete_unchanged(&it.object));
    stages.add(Step::RemoveUndoneInstant, undone);
    let run = |name: &String| Write::RunDeferred { name: name.clone() };
    let at_once = if scan.is_ordered { 1 } else { LISTS_AT_ONCE };
    for names in scan.deferred_names(table).chunks(at_once) {
        stages.add(Step::RemoveSuperseded, names.iter().map(run));
    }
    stages.add(Step::RemoveSuperseded, catch_up.removals.iter().cloned());
    for (step, gone) in [
        (Step::RemoveUndoneFiles, &auxiliary.undone),
        (Step::RemoveSuperseded, &auxiliary.superseded),
        (Step::RemoveLost, &auxiliary.lost),
    ] {
        stages.add_beside(step, gone.iter().map(|it| Write::delete(&it.key)));
    }
    stages.add(Step::PartitionMarkers, catch_up.markers.iter().map(bring));
    stages.add(
        Step::AuxiliaryFiles,
        auxiliary.copies.iter().map(|(it, _)| bring(it)),
    );
    // Hudi cannot open a table whose timeline folder is missing, however empty it is.
    let layout = observed.source.layout();
    let is_bare = !layout.is_v1() && table.source_timeline().iter().next().is_none();
    let folder = is_bare.then(|| Write::folder(layout.instants_folder()));
    stages.add(Step::TimelineFolder, folder);
    order::copy_history(&mut stages, observed, &diff.history, bring);

    // Readers look at the pending files of a completed instant only for a table service's plan.
    let (after, before): (Vec<_>, Vec<_>) = diff.additions.iter().partition(|file| {
        let is_plain = file.name.action.is_plain_write();
        file.is_runnable_plan()
            || (withdraws && is_plain && table.source_timeline().has_completed(&file.id()))
    });
    order::copy_pending(&mut stages, before, bring);
    let completions = diff.completions();
    if withdraws && (!layout.is_v1() || completions.len() > MOST_V1_COMPLETIONS_OFFLINE) {
        stages.add(
            Step::CompletedInstants,
            completions.iter().map(|it| bring(&it.object)),
        );
        if layout.is_v1() {
            // Their times are their order, so each is put once more, in its turn.
            order::publish(&mut later, observed, diff, true, bring);
        }
    } else {
        order::publish(&mut stages, observed, diff, false, bring);
    }
    order::copy_pending(
        if withdraws { &mut later } else { &mut stages },
        after,
        bring,
    );
    order::remove_archived_at_once(&mut stages, diff);
    order::remove_former_layout(&mut stages, diff);
    order::prune_history(&mut stages, &diff.history);
    // The files that hid them go if their group is replaced.
    let hidden = scan.hidden_names(table);
    let list = if withdraws && scan.replacing.is_empty() && catch_up.replacing.is_empty() {
        &mut later
    } else {
        &mut stages
    };
    list.add_singly(Step::RemoveSuperseded, hidden.iter().map(run));
    (table.nest(stages), table.nest(later))
}

/// Sets the earlier bytes aside in `prepare`, and returns the put.
fn put_properties(prepare: &mut Vec<Stage>, table: &TableDiff, bytes: Bytes) -> Vec<Stage> {
    let current = table.observed.mirror.file.as_ref();
    let (mut aside, mut put) = (Vec::new(), Vec::new());
    aside.add(
        Step::SetAside,
        current
            .filter(|it| it.bytes != bytes)
            .map(|it| Write::set_aside(&it.object)),
    );
    put.add(
        Step::Properties,
        [Write::replace(
            PROPERTIES,
            bytes,
            current.map(|it| &it.object),
        )],
    );
    prepare.extend(table.nest(aside));
    table.nest(put)
}

/// A redo plan may run twice, and its second run finds the first one's writes.
fn repeatable(mut stage: Stage) -> Stage {
    for write in &mut stage.writes {
        match write {
            Write::Put { condition, .. } => *condition = Condition::Always,
            Write::Delete { if_match, .. } => *if_match = None,
            _ => {}
        }
    }
    stage
}
