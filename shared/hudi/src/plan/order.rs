//! The orders of writes that both scopes share.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Stage, Write};

use crate::diff::{HistoryDiff, Observation, TimelineDiff};
use crate::step::{Step, Steps};
use crate::table::timeline::{Action, InstantFile, State};

/// Above this, a V2 mirror that is not yet a table gets its completed instants in parallel.
const SERIAL_FIRST_COPY: usize = 32;

/// How a source file reaches its key: directly, or from where it was prefetched.
pub(super) type Bring = fn(&Object) -> Write;

/// Keeps every byte that a later stage overwrites or removes without history holding it.
pub(super) fn set_aside(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    let (removals, history) = (&diff.removals, &diff.history);
    let instants = [
        &diff.overwritten,
        &removals.undone,
        &removals.presumed,
        &removals.moved,
    ];
    let instants = instants.into_iter().flatten().map(|file| &file.object);
    let earlier = history.copies().filter_map(|(_, earlier)| earlier.as_ref());
    let objects = instants.chain(earlier).chain(&history.archives.gone);
    stages.add(Step::SetAside, objects.map(Write::set_aside));
}

/// Newest first, as `BaseRestoreActionExecutor` does, so that what remains is always a timeline
/// that the source had.
pub(super) fn remove_undone_completions(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    let undone = diff.removals.undone.iter().rev();
    let completed = undone.filter(|file| file.is_completed());
    let deletes = completed.map(|file| Write::delete_unchanged(&file.object));
    stages.add_singly(Step::RemoveUndoneInstant, deletes);
}

/// A restore erases the rollbacks in its range. Without its completed file, a plan would be run.
pub(super) fn remove_undone_plans(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    let plans = diff
        .removals
        .undone
        .iter()
        .filter(|it| it.is_runnable_plan());
    stages.add(Step::RemoveUndonePlans, plans.map(delete));
}

/// Parquets, then the manifest that names them, then the pointer to it: `LSMTimeline` throws on a
/// file that is named and missing.
pub(super) fn copy_history(
    stages: &mut Vec<Stage>,
    observed: &Observation,
    history: &HistoryDiff,
    bring: Bring,
) {
    let (lsm, bring) = (&history.lsm, |(original, _): &(Object, _)| bring(original));
    let files = history.archives.copies.iter().chain(&lsm.copies);
    stages.add(Step::HistoryFiles, files.map(bring));
    stages.add(Step::HistoryManifest, lsm.manifest_copy.iter().map(bring));
    // Once the pointer has passed it, such a manifest looks like the one that readers were using.
    let skipped = lsm.skipped_manifests.iter().map(Write::delete_unchanged);
    stages.add(Step::PruneManifests, skipped);
    let current = observed.mirror.version_file.as_ref().map(|it| &it.object);
    let put = |bytes| Write::replace(observed.source.layout().version_key(), bytes, current);
    stages.add(Step::HistoryVersion, lsm.version.clone().map(put));
}

/// Pending files first, or a finished commit would look unfinished. Then the writes singly and oldest
/// first, as `TimelineArchiverV1.deleteArchivedInstants` does: a hole among them hides data, and a
/// batch delete has no order.
pub(super) fn remove_archived(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    let (completed, pending): (Vec<_>, Vec<_>) = archived(diff).partition(|it| it.is_completed());
    stages.add(Step::RemoveArchivedPending, pending.into_iter().map(delete));
    let (mut writes, others): (Vec<_>, Vec<_>) =
        (completed.into_iter()).partition(|file| file.name.action.is_write());
    if writes.is_empty() {
        return stages.add(Step::RemoveArchivedInstants, others.into_iter().map(delete));
    }
    writes.sort_by_key(|file| &file.name.requested);
    let mut writes = writes.into_iter().map(delete);
    let (cleans, others): (Vec<_>, Vec<_>) =
        (others.into_iter()).partition(|file| file.name.action == Action::Clean);
    stages.add(Step::RemoveArchivedInstant, writes.next());
    // Without its plan a clean looks unapplied, so an archival that gives way must not leave any.
    stages.add_beside(Step::RemoveArchivedInstants, cleans.into_iter().map(delete));
    stages.add_singly(Step::RemoveArchivedInstant, writes);
    stages.add_beside(Step::RemoveArchivedInstants, others.into_iter().map(delete));
}

/// For a timeline that nobody reads meanwhile.
pub(super) fn remove_archived_at_once(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    stages.add(Step::RemoveArchivedInstants, archived(diff).map(delete));
}

fn archived(diff: &TimelineDiff) -> impl Iterator<Item = &InstantFile> {
    diff.removals.archived.iter().chain(&diff.removals.presumed)
}

pub(super) fn remove_former_layout(stages: &mut Vec<Stage>, diff: &TimelineDiff) {
    stages.add(
        Step::RemoveFormerLayout,
        diff.removals.moved.iter().map(delete),
    );
}

/// Manifests before the files that they name, as `LSMTimelineWriter.clean` does.
pub(super) fn prune_history(stages: &mut Vec<Stage>, history: &HistoryDiff) {
    let manifests = history.lsm.stale_manifests.iter();
    stages.add(Step::PruneManifests, manifests.map(Write::delete_unchanged));
    let files = history.lsm.stale_files.iter().chain(&history.archives.gone);
    stages.add(Step::PruneHistoryFiles, files.map(Write::delete_unchanged));
}

/// In the order of completion, which incremental readers follow (`CompletionTimeQueryViewV2`). V1
/// stays serial even where no reader looks: its completion times are the copies' times.
pub(super) fn publish(
    stages: &mut Vec<Stage>,
    observed: &Observation,
    diff: &TimelineDiff,
    is_read: bool,
    bring: Bring,
) {
    let completions = diff.completions();
    let parallel =
        !is_read && !observed.source.layout().is_v1() && completions.len() > SERIAL_FIRST_COPY;
    let writes = completions.into_iter().map(|file| bring(&file.object));
    match parallel {
        true => stages.add(Step::CompletedInstants, writes),
        false => stages.add_singly(Step::CompletedInstant, writes),
    }
}

/// The requested and the inflight files.
fn by_state<'f>(
    files: impl IntoIterator<Item = &'f InstantFile>,
) -> (Vec<&'f InstantFile>, Vec<&'f InstantFile>) {
    let pending = files.into_iter().filter(|file| !file.is_completed());
    pending.partition(|file| file.name.state == State::Requested)
}

/// Hudi reads the plan of an instant that it finds inflight (`CompactionUtils.getCompactionPlan`),
/// so plans go first.
pub(super) fn copy_pending<'f>(
    stages: &mut Vec<Stage>,
    files: impl IntoIterator<Item = &'f InstantFile>,
    bring: Bring,
) {
    let (plans, inflights) = by_state(files);
    let bring = |file: &InstantFile| bring(&file.object);
    stages.add(Step::RequestedFiles, plans.into_iter().map(bring));
    stages.add(Step::InflightFiles, inflights.into_iter().map(bring));
}

/// For a mirror that no writer will use. An empty requested file is no plan, and only a rollback
/// would miss it, so its inflight file need not wait.
pub(super) fn copy_pending_for_readers<'f>(
    stages: &mut Vec<Stage>,
    files: impl IntoIterator<Item = &'f InstantFile>,
) {
    let pending: Vec<&InstantFile> = files.into_iter().filter(|it| !it.is_completed()).collect();
    let plans =
        (pending.iter()).filter(|it| it.name.state == State::Requested && it.object.size > 0);
    let planned: BTreeSet<&str> = plans.map(|it| it.name.requested.as_str()).collect();
    let (second, first): (Vec<_>, Vec<_>) = pending.into_iter().partition(|it| {
        it.name.state == State::Inflight && planned.contains(it.name.requested.as_str())
    });
    let copy = |file: &InstantFile| Write::copy(&file.object);
    stages.add(Step::PendingFiles, first.into_iter().map(copy));
    stages.add(Step::InflightFiles, second.into_iter().map(copy));
}

/// The reverse of [`copy_pending`], for what [`remove_undone_plans`] has left.
pub(super) fn remove_undone_pending(
    stages: &mut Vec<Stage>,
    diff: &TimelineDiff,
    is_due: impl Fn(&str) -> bool,
) {
    let undone = (diff.removals.undone.iter()).filter(|it| is_due(&it.name.requested));
    let (plans, inflights) = by_state(undone.filter(|it| !it.is_runnable_plan()));
    stages.add(
        Step::RemoveUndoneInflight,
        inflights.into_iter().map(delete),
    );
    stages.add(Step::RemoveUndoneRequested, plans.into_iter().map(delete));
}

/// Removes objects whose bytes no history holds, and keeps those.
pub(super) fn set_aside_and_remove<'o>(
    stages: &mut Vec<Stage>,
    step: Step,
    objects: impl IntoIterator<Item = &'o Object> + Clone,
) {
    stages.add(
        Step::SetAside,
        objects.clone().into_iter().map(Write::set_aside),
    );
    stages.add(step, objects.into_iter().map(|it| Write::delete(&it.key)));
}

fn delete(file: &InstantFile) -> Write {
    Write::delete(&file.object.key)
}
