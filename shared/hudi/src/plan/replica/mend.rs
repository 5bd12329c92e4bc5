//! Mending what a comparison of the listings finds, a piece at a time and with the table online.

use lakemirror_engine::verification::{Check, Fault, Verdict};
use lakemirror_engine::{Context, Depth, Next, Object, Plan, Problem, Result, Stage, Write};
use serde::{Deserialize, Serialize};

use super::cursor::idle;
use super::damage::give_up;
use crate::diff::auxiliary::AuxiliaryDiff;
use crate::diff::files::{self, FileFault, Mend};
use crate::diff::observe::lost_properties;
use crate::diff::standing::Standing;
use crate::plan::order::set_aside_and_remove;
use crate::step::{Step, Steps, nest};
use crate::table::auxiliary;
use crate::table::data_file::{DataFile, is_partition_marker};
use crate::table::files::data_objects;
use crate::table::layout::METADATA_TABLE;
use crate::table::metadata_table::Indexes;
use crate::table::objects::{DataObject, unknown_meta_objects};
use crate::table::state::{TableRole, TableState};
use crate::table::support::not_copied;

/// What becomes of a live file that only the replica still has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::plan) enum Losses {
    Hold,
    /// It is set aside, on an operator's word.
    Accept,
}

/// The next piece.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct Position {
    in_metadata_table: bool,
    after: Option<String>,
    files: usize,
}

/// Plans one piece, and returns the position of the next.
pub(in crate::plan) async fn mend(
    context: &Context<'_>,
    position: Position,
    losses: Losses,
) -> Result<(Plan, Option<Position>)> {
    let mut plan = idle(context, Next::More);
    let (role, [source, mirror]) = match position.in_metadata_table {
        false => (
            TableRole::Data,
            [context.source, context.mirror].map(Clone::clone),
        ),
        true => (
            TableRole::Metadata,
            [context.source, context.mirror].map(|side| side.at(METADATA_TABLE)),
        ),
    };
    let range = data_objects(Some(&source), &mirror, position.after.as_deref())
        .range(context.settings.files_per_plan.get())
        .await?;
    // After the listing, so that the timelines explain all that it shows.
    let Ok(standing) = Standing::read(Some(context.source), context.mirror, role).await? else {
        return Ok((plan, None));
    };
    let original = match (&standing.source, &standing.source_damage) {
        (Some(original), _) => original,
        (None, Some(cause)) if role == TableRole::Data => {
            return Err(lost_properties(&source, cause));
        }
        // The next ordinary plan takes the replica's metadata table away.
        (None, _) => return Ok((plan, None)),
    };
    if losses == Losses::Hold && is_due_for_a_rebuild(&standing.mirror, original) {
        return Ok((plan, None));
    }
    let mut stages = Vec::new();
    if role == TableRole::Data && position.after.is_none() {
        mend_auxiliary(&mut stages, &standing, original, losses).await?;
        let unknown = unknown_meta_objects(original).await?;
        plan.warnings
            .extend(unknown.iter().map(|key| not_copied(&source, key)));
    }
    let is_unremarkable = |pair| files::is_unremarkable(&standing, pair);
    if losses == Losses::Accept || !range.pairs.iter().all(is_unremarkable) {
        let check = Check {
            source: Some(&source),
            mirror: &mirror,
            scope: context.scope,
            deep: context.depth == Depth::DeepResync,
            findings: &|_| {},
        };
        let mut faults = files::compare(check, &standing, &range).await?.faults;
        let is_loss = |it: &&FileFault| it.mend == Mend::AcceptLoss;
        let is_dangling = |it: &&FileFault| it.fault == Fault::Dangling;
        match (losses, role, faults.iter().find(is_loss)) {
            (Losses::Hold, _, Some(lost)) => return Err(held(original, &lost.key, &lost.detail)),
            (Losses::Accept, TableRole::Metadata, lost) => {
                if let Some(damage) = lost.or(faults.iter().find(is_dangling))
                    && let Some(data) = standing.table.as_ref().and_then(|it| it.source.as_ref())
                {
                    let damage = held(original, &damage.key, &damage.detail);
                    return Ok((give_up(context, (data, original), damage), None));
                }
            }
            _ => {}
        }
        // What an `rm -r` takes first may be superseded, and the replica must keep that too.
        if losses == Losses::Hold && standing.is_ahead() {
            faults.retain(|it| it.original.is_some() || it.mend == Mend::Nothing);
        }
        plan.warnings
            .extend(faults.iter().filter_map(|it| warning(original, it)));
        mend_files(&mut stages, original, &faults);
    }
    plan.stages = nest(role, stages);
    let files = position.files + range.pairs.len();
    plan.progress = Some(format!("comparing data: {files} files listed"));
    let has_more = range.end.is_some()
        || (role == TableRole::Data && Indexes::are_mirrored(standing.mirror.properties()));
    let next = Position {
        in_metadata_table: position.in_metadata_table || range.end.is_none(),
        after: range.end,
        files,
    };
    Ok((plan, has_more.then_some(next)))
}

/// Which files count depends on the table's version, and without a commit, other properties may be
/// another table's. An ordinary plan compares such a replica's files.
fn is_due_for_a_rebuild(mirror: &TableState, source: &TableState) -> bool {
    let has_commits = mirror.timeline().last_commit().is_some();
    mirror.layout() != source.layout()
        || (!has_commits && mirror.file.fetched.bytes != source.file.fetched.bytes)
}

async fn mend_auxiliary(
    stages: &mut Vec<Stage>,
    standing: &Standing,
    source: &TableState,
    losses: Losses,
) -> Result<()> {
    let diff = AuxiliaryDiff::find(source, &standing.mirror.reader, Depth::Full).await?;
    if standing.awaits_undoing() || source.layout() != standing.mirror.layout() {
        return Ok(());
    }
    if let Some(lost) = diff.lost.first().filter(|_| losses == Losses::Hold) {
        return Err(held(
            source,
            &lost.key,
            "the table needs it, and the source has lost it",
        ));
    }
    set_aside_and_remove(stages, Step::RemoveLost, &diff.lost);
    // What changes with a commit is left to the plan that brings the commit.
    if !(standing.is_behind() || standing.is_writing()) {
        // So is what Hudi rewrites at any moment, which is no damage.
        let originals = diff.copies.iter().map(|(original, _)| original);
        let copies = originals.filter(|it| !auxiliary::is_rewritten(&it.key));
        stages.add(Step::AuxiliaryFiles, copies.map(Write::copy));
        set_aside_and_remove(stages, Step::RemoveUndoneFiles, &diff.undone);
    }
    Ok(())
}

fn mend_files(stages: &mut Vec<Stage>, source: &TableState, faults: &[FileFault]) {
    let copies_of = |mend: Mend| {
        let faults = faults.iter().filter(move |it| it.mend == mend);
        faults.filter_map(|fault| Some((fault.copy.as_ref()?, fault.original.is_some())))
    };
    let kept = [Mend::Copy, Mend::SetAside, Mend::AcceptLoss]
        .into_iter()
        .flat_map(copies_of);
    stages.add(Step::SetAside, kept.map(|(copy, _)| Write::set_aside(copy)));

    let copied = faults
        .iter()
        .filter(|it| matches!(it.mend, Mend::Copy | Mend::AcceptLoss));
    let is_v6_log =
        |it: &&Object| DataFile::parse(&it.key).is_some_and(|it| source.hides_writer(&it));
    let (logs, files): (Vec<&Object>, Vec<&Object>) = copied
        .filter_map(|it| it.original.as_ref())
        .partition(is_v6_log);
    // The log that cancels a failed one has a higher version, and must be there first.
    let (commands, logs): (Vec<&Object>, Vec<&Object>) =
        logs.into_iter().partition(|it| it.key.ends_with("_1-0-1"));
    stages.add(Step::RollbackLogs, commands.into_iter().map(Write::copy));
    stages.add(
        Step::MendFiles,
        files.into_iter().chain(logs).map(Write::copy),
    );

    let steps = [
        (Mend::Remove, Step::RemoveSuperseded),
        (Mend::SetAside, Step::RemoveUncommitted),
        (Mend::AcceptLoss, Step::RemoveLost),
    ];
    for markers in [false, true] {
        for (mend, step) in steps {
            let gone = copies_of(mend).filter(|(copy, has_original)| {
                !has_original && is_partition_marker(&copy.key) == markers
            });
            stages.add(step, gone.map(|(copy, _)| Write::delete(&copy.key)));
        }
    }
}

fn held(source: &TableState, key: &str, cause: &str) -> Problem {
    let remedy = "The replica keeps it: run `lakemirror repair` to put it back, or `lakemirror resync` to accept the loss";
    Problem::held(source.reader.url(key), cause, remedy)
}

/// For what stays wrong.
fn warning(source: &TableState, fault: &FileFault) -> Option<Problem> {
    if DataObject::of(&fault.key) == DataObject::Unaddressable && fault.original.is_some() {
        return Some(not_copied(&source.reader, &fault.key));
    }
    (fault.verdict == Verdict::SourceDamage).then(|| {
        let remedy = "The replica has the same fault; repair the source";
        Problem::invalid(source.reader.url(&fault.key), &fault.detail, remedy)
    })
}
