//! Whether the replica can have a metadata table, and taking one away that could be wrong.
//!
//! Readers and writers manage without one. Nothing protects them from a stale one.

use std::collections::BTreeSet;

use lakemirror_engine::{
    Context, Depth, Intent, Next, Object, Plan, Problem, ProblemKind, Reader, Result, Stage, Write,
};

use super::ahead::read_news;
use super::cursor::{forget_metadata_table, idle, metadata_timeline};
use super::damage::{Damage, is_damage};
use super::indexes;
use super::scan_state::Scan;
use super::table_diff::TableDiff;
use crate::diff::observe::moved_file;
use crate::diff::{Observation, TimelineDiff};
use crate::plan::ahead::Ahead;
use crate::step::{Step, Steps};
use crate::table::data_file::split_folder;
use crate::table::layout::{HistoryFileName, METADATA_TABLE, PROPERTIES, file_name};
use crate::table::listing::Listed;
use crate::table::metadata_table::{Freshness, Indexes};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, Instant, InstantFile, Timeline, is_initial};
use crate::table::{partition, vanished_writes};

pub(super) enum Observed {
    Settled(MetadataTable),
    /// The two timelines were not seen at one moment, and cannot be made to agree.
    Moving,
    /// An archival or an upgrade is under way.
    Unfinished,
}

/// The source's metadata table.
pub(super) enum MetadataTable {
    /// The properties list none, or none that is mirrored.
    Absent,
    /// It is sound, and continues the mirror's.
    Usable(Box<TableDiff>),
    /// It was built anew, so nothing of the mirror's can be kept.
    Rebuilt,
    Damaged(Damage),
}

impl MetadataTable {
    pub async fn observe(
        context: &Context<'_>,
        ahead: &Ahead,
        data: &TableDiff,
        may_wait: bool,
    ) -> Result<Observed> {
        if !Indexes::are_mirrored(data.source().properties()) {
            return Ok(Observed::Settled(Self::Absent));
        }
        let observed = match observe_settled(context, ahead, data).await {
            Ok(Some(observed)) => observed,
            Ok(None) => return Ok(Observed::Moving),
            Err(problem) => return Self::unusable(data, None, problem),
        };
        if let Some(damage) = Damage::recall(context.cursor, data.source(), &observed.source) {
            return Ok(Observed::Settled(Self::Damaged(damage)));
        }
        Ok(match compare(data, &observed, may_wait).await {
            Ok(Some(diff)) if may_be_another(&observed, &diff) => Observed::Settled(Self::Rebuilt),
            Ok(Some(diff)) => {
                Observed::Settled(Self::Usable(Box::new(TableDiff::new(observed, diff))))
            }
            Ok(None) => Observed::Unfinished,
            Err(problem) => Self::unusable(data, Some(&observed.source), problem)?,
        })
    }

    fn unusable(data: &TableDiff, table: Option<&TableState>, cause: Problem) -> Result<Observed> {
        Ok(Observed::Settled(match cause.kind {
            ProblemKind::Recreated => Self::Rebuilt,
            _ if is_damage(&cause) => Self::Damaged(Damage::new(data.source(), table, cause)),
            _ => return Err(cause),
        }))
    }

    pub fn usable(&self) -> Option<&TableDiff> {
        match self {
            Self::Usable(table) => Some(table),
            _ => None,
        }
    }

    /// The usable one, if readers of the replica use it now.
    pub fn attached(&self, data: &TableDiff) -> Option<&TableDiff> {
        let is_attached = |it: &&TableDiff| it.observed.mirror.is_table() && is_offered(data);
        self.usable().filter(is_attached)
    }

    pub fn warning(&self) -> Option<Problem> {
        let Self::Damaged(Damage {
            problem: damage, ..
        }) = self
        else {
            return None;
        };
        Some(Problem::invalid(
            &damage.object,
            format!(
                "the replica goes without a metadata table: {}",
                damage.cause
            ),
            "Readers list files instead; rebuild the source's metadata table to have it mirrored again",
        ))
    }

    /// A plan that takes away what the mirror has, if it is or is about to be wrong.
    pub async fn withdraw_if_wrong(
        &self,
        context: &Context<'_>,
        data: &TableDiff,
    ) -> Result<Option<Plan>> {
        let is_offered = is_offered(data);
        let must_move_on = !data.diff.completions().is_empty()
            || (data.diff.removals.undone.iter()).any(InstantFile::is_completed)
            || context.intent() != Intent::Follow
            || data.observed.switches_layout();
        match self {
            Self::Usable(usable) => {
                let mirror = &usable.observed.mirror;
                let has_properties = mirror.file.is_some();
                let is_half_attached =
                    has_properties != is_offered || has_properties != mirror.is_table();
                return is_half_attached.then(|| detach(context, data)).transpose();
            }
            // A loss in the source costs the replica nothing until it has to move on.
            Self::Damaged(damage) if damage.problem.holds() && is_offered && !must_move_on => {
                return Err(damage.problem.clone());
            }
            Self::Absent if !is_offered && context.depth < Depth::Full => return Ok(None),
            _ => {}
        }
        let discarding = discard(context.mirror).await?;
        if discarding.is_empty() && !is_offered {
            return Ok(None);
        }
        let mut cursor = context.cursor.clone();
        if let Self::Damaged(damage) = self {
            damage.store(&mut cursor);
        }
        let cursor = &cursor;
        let mut plan = detach(&Context { cursor, ..*context }, data)?;
        plan.stages.extend(discarding);
        Ok(Some(plan))
    }
}

/// Deletes a page of whatever the mirror holds of a metadata table. If that breaks off, a scan may
/// take up the rest, and it trusts a manifest to have its files. So the manifests go first.
async fn discard(mirror: &Reader) -> Result<Vec<Stage>> {
    let (page, mut stages) = (indexes::leftovers(mirror).await?, Vec::new());
    let is_history_file = |it: &Object| HistoryFileName::parse(file_name(&it.key)).is_some();
    if let Some(file) = page.iter().find(|it| is_history_file(it)) {
        let history = partition::objects(mirror, split_folder(&file.key).0).await?;
        let manifests = history.into_iter().filter(|it| !is_history_file(it));
        let deletes = manifests.map(|it| Write::delete(it.key));
        stages.add(Step::DiscardMetadataTable, deletes);
    }
    let deletes = page.into_iter().map(|it| Write::delete(it.key));
    stages.add(Step::DiscardMetadataTable, deletes);
    Ok(stages)
}

/// Readers stop using it; its files stay, for the scan that attaches it again.
pub(super) fn detach(context: &Context<'_>, data: &TableDiff) -> Result<Plan> {
    let mut plan = idle(context, Next::More);
    indexes::narrow(&mut plan.stages, data, &Indexes::default())?;
    let properties = TableRole::Metadata.outer(PROPERTIES);
    (plan.stages).add(Step::DetachMetadataTable, [Write::delete(properties)]);
    forget_metadata_table(&mut plan.cursor);
    Scan::forget(&mut plan.cursor, TableRole::Metadata);
    // A later stage may delete the files that the checkpoint vouches for.
    if let Some(stage) = plan.stages.last_mut() {
        stage.cursor = Some(plan.cursor.clone());
    }
    Ok(plan)
}

/// The replica's properties tell readers to use a metadata table.
fn is_offered(data: &TableDiff) -> bool {
    let own = data.observed.mirror.properties.as_ref();
    own.is_some_and(|own| !Indexes::of(own).is_empty())
}

/// `None` if it cannot be made to agree with the `data` table's observation.
async fn observe_settled(
    context: &Context<'_>,
    ahead: &Ahead,
    data: &TableDiff,
) -> Result<Option<Observation>> {
    let cursor = metadata_timeline(context.cursor).unwrap_or_default();
    let [source, mirror] = [context.source, context.mirror].map(|side| side.at(METADATA_TABLE));
    let meanwhile = |listed: &_, own: &_| {
        let later = Listed::read(context.source, data.source().layout());
        futures::future::join(
            later,
            read_news(context, ahead, TableRole::Metadata, listed, own),
        )
    };
    let (sides, role) = ((&source, &mirror), TableRole::Metadata);
    let (mut observed, (later, ())) =
        Observation::observe_beside(sides, role, cursor, context.depth, meanwhile).await?;
    let later = later?.timeline;
    if !settle(&mut observed, data.source_timeline(), &later) {
        return Ok(None);
    }
    observed.source.withhold_for(data.source_timeline());
    observed.source.withhold_for(&later);
    Ok(Some(observed))
}

/// `None` while an archival or a change of layout is under way.
async fn compare(
    data: &TableDiff,
    observed: &Observation,
    may_wait: bool,
) -> Result<Option<TimelineDiff>> {
    let Some(diff) = TimelineDiff::find(observed, &BTreeSet::new(), may_wait).await? else {
        return Ok(None);
    };
    let Err(staleness) = check_freshness(data, observed).await else {
        check_for_vanished_writes(data, observed).await?;
        return Ok(Some(diff));
    };
    // A downgrade may have begun with deltacommits that the mirror never had.
    let (table, mirrored) = (&observed.source, observed.mirror.timeline());
    let other = Listed::read(&table.reader, &table.layout().counterpart()).await?;
    match moved_file(&other, &table.listed, mirrored).filter(|_| may_wait) {
        Some(_) => Ok(None),
        None => Err(staleness),
    }
}

/// Every metadata table begins with the same times. So only the very file of a first deltacommit,
/// or a later instant, shows that the source's is the one that was mirrored.
fn may_be_another(metadata: &Observation, diff: &TimelineDiff) -> bool {
    let (source, mirror) = (metadata.source.timeline(), metadata.mirror.timeline());
    let is_first = |file: &&InstantFile| file.is_completed() && is_initial(&file.name.requested);
    let replaced = diff.overwritten.iter().chain(&diff.removals.undone);
    let has_later_instant = mirror.completed().any(|it| !is_initial(&it.id.time));
    (replaced.filter(is_first)).any(|file| source.has_completed_at(&file.name.requested))
        || (!has_later_instant && diff.removals.archived.iter().any(|it| is_first(&it)))
}

/// Makes the metadata table as it was when the data table was `first` listed, by leaving the
/// deltacommits of `later` completions to the next plan. Returns false if that is not enough.
fn settle(metadata: &mut Observation, first: &Timeline, later: &Timeline) -> bool {
    let new: Vec<&Instant> = later
        .completed()
        .filter(|it| !first.has_completed(&it.id))
        .collect();
    let is_plain = |it: &&Instant| it.id.action.is_write() || it.id.action == Action::Clean;
    if !(first.completed().all(|it| later.has_completed(&it.id)) && new.iter().all(is_plain)) {
        return false;
    }
    let timeline = &mut metadata.source.listed.timeline;
    let is_too_new = |file: &InstantFile| {
        file.is_completed() && new.iter().any(|it| it.id.time == file.name.requested)
    };
    let too_new: Vec<InstantFile> = timeline
        .files()
        .filter(|it| is_too_new(it))
        .cloned()
        .collect();
    let Some(earliest) = too_new.iter().map(InstantFile::completion_order).min() else {
        return true;
    };
    // Its own compaction, clean or archival after one of them may already rest on it.
    let (named, modified, _) = earliest;
    let may_rest_on_one = |file: &InstantFile| {
        let (its_named, its_modified, _) = file.completion_order();
        file.is_completed()
            && (its_named, its_modified) >= (named, modified)
            && !is_too_new(file)
            && (file.name.action != Action::DeltaCommit
                || !has_pending(later, &file.name.requested))
    };
    let is_shown = |file: &InstantFile| metadata.mirror.timeline().has_completed(&file.id());
    if timeline.files().any(may_rest_on_one) || too_new.iter().any(is_shown) {
        return false;
    }
    timeline.retain_files(|file| !is_too_new(file));
    too_new
        .into_iter()
        .for_each(|file| metadata.too_new.add(file));
    true
}

fn has_pending(timeline: &Timeline, time: &str) -> bool {
    timeline
        .at(time)
        .any(|it| it.id.action.is_write() && !it.is_completed())
}

/// The error is a hold if the mirror's metadata table may still be right.
async fn check_freshness(data: &TableDiff, metadata: &Observation) -> Result<()> {
    let (kind, cause) = match Freshness::of(data.source(), &metadata.source).await? {
        Freshness::Current => return Ok(()),
        Freshness::Empty => (ProblemKind::Held, "has no completed commit".to_owned()),
        Freshness::Lacks(instants) => {
            let is_stale_in_mirror = instants.iter().any(|it| {
                data.observed.mirror.timeline().has_completed(&it.id)
                    && !metadata.mirror.timeline().has_completed_at(&it.id.time)
            });
            let named = instants.iter().map(|it| &it.id).take(1);
            let named = named.map(|id| format!("lacks {} {}", id.action.name(), id.time));
            match is_stale_in_mirror {
                true => (ProblemKind::Invalid, named.collect()),
                false => (ProblemKind::Held, named.collect()),
            }
        }
    };
    Err(Problem::new(
        kind,
        metadata.source.reader.location(),
        format!("the source's metadata table {cause}"),
        "Run `lakemirror resync` to go on without it",
    ))
}

/// Looks only among the writes that the replica has as pending, and those since the last commit. A
/// source that goes on writing has made an older one part of its state.
async fn check_for_vanished_writes(data: &TableDiff, metadata: &Observation) -> Result<()> {
    let last_commit = data.source_timeline().last_commit();
    let is_wanted = |time: &str| {
        !metadata.mirror.timeline().has_completed_at(time)
            && (last_commit.is_none_or(|it| *it.id.time < *time)
                || has_pending(data.observed.mirror.timeline(), time))
    };
    match vanished_writes::first_among(data.source(), &metadata.source, is_wanted).await? {
        None => Ok(()),
        Some(delta) => Err(Problem::held(
            metadata.source.reader.url(&delta.object.key),
            format!(
                "the source's metadata table indexes write {}, which vanished without a rollback",
                delta.name.requested
            ),
            "Run `lakemirror resync` to go on without the metadata table",
        )),
    }
}
