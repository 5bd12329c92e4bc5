//! The start of a rebuild: comparing both sides' data by listing, a range of keys at a time.

use std::time::Duration;

use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{
    Context, Depth, Intent, Next, Object, Plan, Problem, Result, Stage, Transfer, Write,
};

use super::catch_up::CatchUp;
use super::cursor::{HAS_BLOBS, idle};
use super::missing::MissingFiles;
use super::scan_state::Scan;
use super::table_diff::TableDiff;
use crate::diff::differs;
use crate::step::{Step, Steps};
use crate::table::data_file::{DataFile, logical_partition};
use crate::table::files::{FileIndex, Holder, data_objects};
use crate::table::metadata_table::Indexes;
use crate::table::objects::DataObject;
use crate::table::support::not_copied;
use crate::table::timeline::is_initial;

const SHARE_POLL: Duration = Duration::from_secs(5);
/// From reading a file to the landing of its copy. It also bounds what is read again.
const LONGEST_FLIGHT: Duration = Duration::from_secs(60);

pub(super) enum Scanned<'p> {
    Partly(Box<Plan>),
    Wholly(Box<CatchUp<'p>>),
}

/// Plans the next range. Each keeps pace with the source, which so must archive a commit within one
/// range to outrun the scan. The listing then starts over, and no copy is lost.
pub(super) async fn advance<'p>(
    context: &Context<'_>,
    data: &TableDiff,
    table: &'p TableDiff,
) -> Result<Scanned<'p>> {
    let (stored, mut stages) = (Scan::load(context.cursor, table.role()), Vec::new());
    let scan = match stored.filter(|scan| scan.still_applies(data, table)) {
        None => Scan::start(context, data, table, context.can_share),
        // A share's late copy could bring back what a clean has removed.
        Some(scan) if !scan.is_finished && scan.has_shared => scan,
        Some(scan) if !scan.is_finished => {
            match CatchUp::find(context, data, table, scan.clone()).await? {
                Some(catch_up) => catch_up.keep_pace(data, &mut stages),
                None => scan,
            }
        }
        Some(scan) if scan.has_shared && context.shares_pending => {
            let files = scan.files;
            let reason = format!("other invocations are copying their shares of {files} files");
            let mut plan = idle(context, Next::Recheck(reason, SHARE_POLL));
            plan.backfill = true;
            return Ok(Scanned::Partly(Box::new(plan)));
        }
        // Nothing vouches for a share, so a second scan checks them all.
        Some(scan) if scan.has_shared => Scan::start(context, data, table, false),
        Some(scan) => match CatchUp::find(context, data, table, scan).await? {
            Some(catch_up) => return Ok(Scanned::Wholly(Box::new(catch_up))),
            None => Scan::start(context, data, table, false),
        },
    };
    let plan = next_range(context, data, table, scan, stages).await?;
    Ok(Scanned::Partly(Box::new(plan)))
}

async fn next_range(
    context: &Context<'_>,
    data: &TableDiff,
    table: &TableDiff,
    mut scan: Scan,
    mut stages: Vec<Stage>,
) -> Result<Plan> {
    let (source, mirror) = (table.source(), &table.observed.mirror);
    let mut range = data_objects(Some(&source.reader), &mirror.reader, scan.after.as_deref())
        .range(context.settings.files_per_plan.get())
        .await?;
    let indexes = table
        .is_metadata_table()
        .then(|| Indexes::of(data.source().properties()));
    range.pairs.retain_mut(|pair| {
        (pair.source).take_if(|_| indexes.as_ref().is_some_and(|it| !it.covers(&pair.key)));
        pair.source.is_some() || pair.mirror.is_some()
    });
    let mut index = FileIndex::read(source, &range, Holder::Source).await?;
    index.check_paths()?;
    // Hudi 1.2 builds a later index under the time of the first, if that is archived. While it
    // does, only history tells that the first one's files count.
    let mut instants = source.timeline().iter();
    if table.is_metadata_table() && instants.any(|it| !it.is_completed() && is_initial(&it.id.time))
    {
        index.read_whole_archive().await?;
    }
    let missing = MissingFiles::find(context, table, &range, &mut index, indexes.as_ref()).await?;
    if range
        .pairs
        .iter()
        .any(|pair| pair.source.is_some() && is_foreign_data(&pair.key))
    {
        index.read_whole_archive().await?;
        index.check_paths()?;
    }
    let Copies {
        files: mut copies,
        overwritten,
        warnings,
    } = Copies::find(context, table, &range, &index, &mut scan).await?;

    let mut plan = idle(context, Next::More);
    let withheld: Vec<Transfer> = copies
        .extract_if(.., |copy| may_cancel_what_is_shown(table, &copy.key))
        .collect();
    if scan.may_share && overwritten.is_empty() && context.should_share(&copies) {
        scan.has_shared = true;
        let outer = |copy: Transfer| Transfer {
            key: table.outer(&copy.key),
            ..copy
        };
        plan.shared = copies.drain(..).map(outer).collect();
    }
    let kept = overwritten.iter().chain(&missing.set_aside);
    stages.add(Step::SetAside, kept.map(|copy| Write::set_aside(copy)));
    let superseded = copies.extract_if(.., |copy| index.is_known_superseded(&copy.key));
    stages.add(Step::SupersededFiles, superseded.map(Write::Copy));
    stages.add(Step::DataFiles, copies.into_iter().map(Write::Copy));
    stages.add(
        Step::PrefetchLogs,
        withheld.iter().cloned().map(Write::Stage),
    );
    let (mut removals, mut hidden) = (removal_stages(&missing), Vec::new());
    removals.add(Step::InstallLogs, withheld.into_iter().map(Write::Unstage));
    let deletes = missing.hidden.iter().map(|copy| Write::delete(&copy.key));
    hidden.add(Step::RemoveSuperseded, deletes);
    if mirror.is_table() {
        // The old snapshot needs them until the switch.
        let lists = [
            (!removals.is_empty()).then(|| scan.defer(table, removals)),
            (!hidden.is_empty()).then(|| scan.defer_hidden(table, hidden)),
        ];
        stages.add(Step::NoteRemovals, lists.into_iter().flatten());
        scan.note_retries(
            table,
            missing.removals.iter().map(|(_, it)| it.key.as_str()),
        );
    } else {
        stages.extend(removals.into_iter().chain(hidden));
    }

    scan.files += range.pairs.iter().filter(|it| it.source.is_some()).count();
    scan.is_finished = range.end.is_none();
    scan.after.clone_from(&range.end);
    plan.stages = table.nest(stages);
    plan.warnings = [missing.warnings, warnings].concat();
    plan.backfill = true;
    let what = match table.is_metadata_table() {
        true => "the metadata table",
        false => "data",
    };
    plan.progress = Some(format!("comparing {what}: {} files listed", scan.files));
    if index.has_blobs() {
        plan.cursor.set(HAS_BLOBS, true);
    }
    scan.store(&mut plan.cursor, table.role());
    Ok(plan)
}

/// The source's files of one range that the mirror lacks, or has with other bytes.
#[derive(Default)]
struct Copies<'r> {
    files: Vec<Transfer>,
    /// The mirror's earlier bytes of some of them, which may be the only whole ones.
    overwritten: Vec<&'r Object>,
    warnings: Vec<Problem>,
}

impl<'r> Copies<'r> {
    async fn find(
        context: &Context<'_>,
        table: &TableDiff,
        range: &'r KeyRange,
        index: &FileIndex<'_>,
        scan: &mut Scan,
    ) -> Result<Self> {
        let (source, mirror) = (table.source(), &table.observed.mirror.reader);
        let mut copies = Self::default();
        for pair in &range.pairs {
            let (Some(original), key) = (&pair.source, &pair.key) else {
                continue;
            };
            let kind = DataObject::of(key);
            match kind {
                _ if index.named(key).is_some() => {}
                DataObject::File(file) if source.counts(&file) => {}
                DataObject::File(file) => {
                    note_passed_over(scan, table, file.time);
                    continue;
                }
                DataObject::PartitionMarker if table.is_metadata_table() => {
                    scan.marked.insert(logical_partition(key).to_owned());
                }
                _ if kind.is_always_copied() => {}
                _ => {
                    let is_unexplained = kind == DataObject::Unaddressable;
                    copies
                        .warnings
                        .extend(is_unexplained.then(|| not_copied(&source.reader, key)));
                    continue;
                }
            }
            if let Some(copy) = &pair.mirror {
                let is_common = context.intent() == Intent::Failback
                    && copy.size == original.size
                    && predates_the_failover(table, key);
                let sides = ((&source.reader, original), (mirror, copy));
                let depth = match may_be_an_earlier_builds(table, original, copy) {
                    true => Depth::DeepResync,
                    false => context.depth,
                };
                if is_common || !differs(sides.0, sides.1, depth).await? {
                    continue;
                }
                let is_only_whole_copy = index.named(key).is_some_and(|it| it.size == copy.size)
                    && original.size < copy.size;
                if is_only_whole_copy && context.intent() == Intent::Follow {
                    return Err(cut_short(table, original, copy));
                }
                let holds_rows = !table.is_metadata_table() && kind != DataObject::PartitionMarker;
                copies.overwritten.extend(holds_rows.then_some(copy));
            }
            copies.files.push(original.into());
        }
        Ok(copies)
    }
}

/// Every build of a metadata table names its first files alike. A copy of an earlier build's file
/// that was in flight meanwhile looks newer than the original, so only their bytes can tell.
fn may_be_an_earlier_builds(table: &TableDiff, original: &Object, copy: &Object) -> bool {
    table.is_metadata_table()
        && !table.observed.mirror.is_table()
        && copy.modified < original.modified + LONGEST_FLIGHT
        && DataFile::parse(&copy.key).is_some_and(|file| is_initial(file.time))
}

fn cut_short(table: &TableDiff, original: &Object, copy: &Object) -> Problem {
    Problem::held(
        table.source().reader.url(&original.key),
        format!(
            "it has {} bytes, and its commit records {}",
            original.size, copy.size
        ),
        "The replica keeps it: run `lakemirror repair` to put it back, or `lakemirror resync` to accept the loss",
    )
}

/// A file that no listed instant explains may belong to one that a V1 archival has just deleted.
fn note_passed_over(scan: &mut Scan, table: &TableDiff, time: &str) {
    if table.source_timeline().at(time).next().is_none()
        && time < scan.baseline.newest.as_str()
        && scan
            .passed_over
            .as_deref()
            .is_none_or(|oldest| time < oldest)
    {
        scan.passed_over = Some(time.to_owned());
    }
}

/// It looks like data and has no name of Hudi's, so the archive may say that XTable wrote the table.
fn is_foreign_data(key: &str) -> bool {
    DataObject::of(key) == DataObject::Unknown
        && (key.ends_with(".parquet") || key.ends_with(".orc"))
}

/// The source's file is a copy of the mirror's and looks newer, but reading every such file to
/// compare them would cost as much as copying the table.
fn predates_the_failover(table: &TableDiff, key: &str) -> bool {
    let is_redone = |time: &str| {
        table
            .diff
            .additions
            .iter()
            .any(|it| it.name.requested == time)
    };
    !table.is_metadata_table()
        && DataFile::parse(key).is_some_and(|file| {
            table.observed.mirror.timeline().is_committed(file.time) && !is_redone(file.time)
        })
}

/// A version 6 rollback cancels a commit's logs by adding one to the same slice, and its name does
/// not tell. So a log for a slice that readers of the replica use waits for the switch.
fn may_cancel_what_is_shown(table: &TableDiff, key: &str) -> bool {
    let mirror = &table.observed.mirror;
    let last = mirror.timeline().last_commit();
    mirror
        .properties
        .as_ref()
        .is_some_and(|own| own.version < 8)
        && DataFile::parse(key)
            .zip(last)
            .is_some_and(|(file, last)| file.is_log && file.time <= last.id.time.as_str())
}

fn removal_stages(missing: &MissingFiles<'_>) -> Vec<Stage> {
    let mut stages = Vec::new();
    for step in [
        Step::RemoveSuperseded,
        Step::RemoveUndoneFiles,
        Step::RemoveUncommitted,
        Step::RemoveLost,
    ] {
        let removals = missing.removals.iter().filter(|(why, _)| *why == step);
        stages.add(step, removals.map(|(_, copy)| Write::delete(&copy.key)));
    }
    stages
}
