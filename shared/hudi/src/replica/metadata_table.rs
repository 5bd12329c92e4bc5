//! Whether the replica can have a metadata table, and taking one away that could be wrong.
//!
//! Readers and writers manage without one. Nothing protects them from a stale one.

use std::collections::BTreeSet;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{
    Context, Cursor, Depth, Next, Object, Plan, Problem, ProblemKind, Reader, Result, Stage, Write,
};
use serde::{Deserialize, Serialize};

use super::ahead::read_completions;
use super::indexes::{self, Indexes};
use super::part::Part;
use super::scan::Scan;
use crate::layout::{METADATA_TABLE, PROPERTIES};
use crate::listing::{Digest, Listed};
use crate::sync::{Ahead, Changes, Pair, Seen, Verdict};
use crate::timeline::{Action, Instant, InstantId, Timeline, is_initial};

pub(super) const SEEN: &str = "metadataTable";
const GIVEN_UP: &str = "metadataTableDamage";

pub(super) enum Observed {
    Settled(Box<MetadataTable>),
    /// The two timelines were not seen at one moment.
    Moving,
    AwaitArchive,
}

#[derive(Default)]
pub(super) struct MetadataTable {
    /// The source has a sound one, which continues the mirror's.
    pub usable: Option<Part>,
    /// Why one that the source's properties promise is not usable.
    damage: Option<Problem>,
    /// The source's was built anew, so nothing of the mirror's can be kept.
    is_rebuilt: bool,
}

/// A scan found files missing. It is not tried again until the timeline changes.
#[derive(Serialize, Deserialize)]
struct GivenUp {
    timeline: Digest,
    damage: Problem,
}

impl MetadataTable {
    pub async fn observe(
        context: &Context<'_>,
        ahead: &Ahead,
        data: &Part,
        patient: bool,
    ) -> Result<Observed> {
        if Indexes::of(data.pair.source.properties()).is_empty() {
            return Ok(Observed::Settled(Box::default()));
        }
        let (is_rebuilt, damage) = match observe_sound(context, ahead, data, patient).await {
            Err(problem) if problem.kind == ProblemKind::Recreated => (true, None),
            Err(problem) if is_damage(&problem) => (false, Some(problem)),
            observed => return observed,
        };
        Ok(Observed::Settled(Box::new(Self {
            usable: None,
            damage,
            is_rebuilt,
        })))
    }

    /// The usable one, if readers of the replica use it now.
    pub fn attached(&self, data: &Part) -> Option<&Part> {
        self.usable
            .as_ref()
            .filter(|part| part.pair.mirror.is_live() && is_promised(data))
    }

    pub fn warning(&self) -> Option<Problem> {
        self.damage.as_ref().map(|damage| {
            Problem::invalid(
                &damage.object,
                format!("the replica goes without a metadata table: {}", damage.cause),
                "Readers list files instead; rebuild the source's metadata table to have it mirrored again",
            )
        })
    }

    /// A plan that takes away what the mirror has, if it is or is about to be wrong.
    pub async fn withdraw_if_wrong(
        &self,
        context: &Context<'_>,
        data: &Part,
    ) -> Result<Option<Plan>> {
        if let Some(usable) = &self.usable {
            let is_half_attached = usable.pair.mirror.file.is_some() != is_promised(data)
                || usable.pair.mirror.file.is_some() != usable.pair.mirror.is_live();
            return is_half_attached
                .then(|| self.detach(context, data))
                .transpose();
        }
        // A loss in the source costs the replica nothing until it has to move on.
        if let Some(damage) = self.damage.as_ref().filter(|damage| damage.holds())
            && is_promised(data)
            && data.changes.completions().is_empty()
            && data.changes.undone.is_empty()
            && !(context.depth.is_resync() || context.adopting || data.pair.switches_layout())
        {
            return Err(damage.clone());
        }
        if !(is_promised(data)
            || self.is_rebuilt
            || self.damage.is_some()
            || context.depth >= Depth::Full)
        {
            return Ok(None);
        }
        let leftovers = leftovers(context.mirror).await?;
        if leftovers.is_empty() && !is_promised(data) {
            return Ok(None);
        }
        let mut plan = self.detach(context, data)?;
        plan.stages.together(
            "discard the metadata table",
            leftovers.into_iter().map(|it| Write::delete(it.key)),
        );
        Ok(Some(plan))
    }

    /// Readers stop using it; its files stay, for the scan that attaches it again.
    pub fn detach(&self, context: &Context<'_>, data: &Part) -> Result<Plan> {
        let mut stages: Vec<Stage> = Vec::new();
        indexes::narrow(&mut stages, data, &Indexes::default())?;
        stages.together(
            "detach the metadata table",
            [Write::delete(format!("{METADATA_TABLE}{PROPERTIES}"))],
        );
        let mut cursor = context.cursor.clone();
        cursor.remove(SEEN);
        Scan::forget(&mut cursor, METADATA_TABLE);
        Ok(Plan {
            stages,
            cursor,
            next: Next::More,
            ..Plan::default()
        })
    }
}

/// The replica's properties tell readers to use a metadata table.
fn is_promised(data: &Part) -> bool {
    data.pair
        .mirror
        .properties
        .as_ref()
        .is_some_and(|own| !Indexes::of(own).is_empty())
}

/// A denied or failed read is no damage: it fails the pass.
pub(super) fn is_damage(problem: &Problem) -> bool {
    problem.holds() || problem.kind == ProblemKind::Invalid
}

pub(super) fn give_up(context: &Context<'_>, part: &Part, damage: Problem) -> Plan {
    let mut plan = super::idle(context, Next::More);
    let timeline = part.pair.source.listed.digest;
    plan.cursor.set(GIVEN_UP, GivenUp { timeline, damage });
    plan.backfill = true;
    plan
}

pub(super) fn seen(cursor: &Cursor) -> Option<Seen> {
    cursor.get(SEEN).map(|nested| Seen::load(&nested))
}

/// The first page of whatever the mirror holds of one.
pub(super) async fn leftovers(mirror: &Reader) -> Result<Vec<Object>> {
    let everything = ListRequest::recursive(METADATA_TABLE);
    Ok(mirror.page(&everything).await?.objects)
}

async fn observe_sound(
    context: &Context<'_>,
    ahead: &Ahead,
    data: &Part,
    patient: bool,
) -> Result<Observed> {
    let seen = seen(context.cursor).unwrap_or_default();
    let (source, mirror) = (
        context.source.at(METADATA_TABLE),
        context.mirror.at(METADATA_TABLE),
    );
    let early = &ahead.source.early.at(METADATA_TABLE);
    let meanwhile = |listed: &_, own: &_| {
        let later = Listed::read(context.source, data.pair.source.layout());
        futures::future::join(later, read_completions(context, early, listed, own))
    };
    let (pair, (later, ())) =
        Pair::observe_beside(&source, &mirror, seen, context.depth, meanwhile).await?;
    // If the data table completed nothing meanwhile, the source really was in this state.
    let later = later?.timeline;
    if completed_ids(&later) != completed_ids(data.source()) {
        return Ok(Observed::Moving);
    }
    if let Some(given_up) = context.cursor.get::<GivenUp>(GIVEN_UP)
        && given_up.timeline == pair.source.listed.digest
    {
        return Err(given_up.damage);
    }
    check_not_behind(data.source(), &pair)?;
    let Verdict::Follow(mut changes) = Changes::find(&pair, &BTreeSet::new(), patient).await?
    else {
        return Ok(Observed::AwaitArchive);
    };
    let mut replaced = changes.overwritten.iter().chain(&changes.undone);
    if replaced.any(|file| {
        file.is_completed()
            && is_initial(&file.name.requested)
            && pair
                .source
                .timeline()
                .at(&file.name.requested)
                .any(Instant::is_completed)
    }) {
        return Err(Problem::new(
            ProblemKind::Recreated,
            source.location(),
            "it was built anew",
            "It is replaced",
        ));
    }
    // It commits first. Waiting for the data table's commit keeps failed writes out of the replica.
    let is_unfinished = |instant: &Instant| {
        !instant.is_completed()
            && !matches!(instant.id.action, Action::Indexing | Action::Savepoint)
    };
    changes.additions.retain(|file| {
        let time = &file.name.requested;
        !(file.is_completed()
            && file.name.action == Action::DeltaCommit
            && data
                .source()
                .at(time)
                .chain(later.at(time))
                .any(is_unfinished))
    });
    Ok(Observed::Settled(Box::new(MetadataTable {
        usable: Some(Part::new(METADATA_TABLE, pair, *changes)),
        ..MetadataTable::default()
    })))
}

fn completed_ids(timeline: &Timeline) -> Vec<&InstantId> {
    timeline.completed().map(|instant| &instant.id).collect()
}

/// The last commit must be in it, unless that is older than all that it still shows.
fn check_not_behind(data: &Timeline, pair: &Pair) -> Result<()> {
    let metadata = pair.source.timeline();
    let behind = |cause: String| {
        Problem::held(
            pair.source.reader.location(),
            cause,
            "Run `lakemirror resync` to go on without it",
        )
    };
    if metadata.last_commit().is_none() {
        return Err(behind(
            "the source's metadata table has no completed commit".to_owned(),
        ));
    }
    let Some(last) = data.last_commit().and_then(Instant::completed) else {
        return Ok(());
    };
    let time = &last.name.requested;
    let deltas = metadata
        .completed()
        .filter(|instant| instant.id.action == Action::DeltaCommit);
    let (initial, regular): (Vec<&Instant>, Vec<&Instant>) =
        deltas.partition(|it| is_initial(&it.id.time));
    let covers_it = match (
        regular.first(),
        initial.first().and_then(|it| it.completed()),
    ) {
        _ if metadata.at(time).any(Instant::is_completed) => true,
        (Some(oldest), _) => *time < oldest.id.time,
        (None, Some(first)) => match (&first.name.completion, &last.name.completion) {
            (Some(built), Some(committed)) => committed <= built,
            _ => last.object.modified <= first.object.modified,
        },
        (None, None) => true,
    };
    match covers_it {
        true => Ok(()),
        false => Err(behind(format!(
            "the source's metadata table lacks commit {time}"
        ))),
    }
}
