//! A scrub: looking for what ordinary plans take for granted, and mending it with the table online.

use std::collections::BTreeSet;

use lakemirror_engine::{Context, Depth, Next, Plan, ProblemKind, Result, Scope, Stage, Write};

use super::ahead::Ahead;
use super::replica::{self, Losses, Position};
use crate::diff::{HistoryDiff, Observation, TimelineCursor, TimelineDiff};
use crate::step::{Step, Steps, nest};
use crate::table::layout::{METADATA_TABLE, PROPERTIES, archive_number, file_name};
use crate::table::metadata_table::Indexes;
use crate::table::state::TableRole;

const POSITION: &str = "scrub";

pub(crate) async fn scrub(context: Context<'_>) -> Result<Plan> {
    // A source that moves can look damaged once.
    let planned = match next_piece(&context).await {
        Err(problem) if problem.holds() => next_piece(&context).await,
        planned => planned,
    };
    match planned {
        Err(problem) if problem.holds() && is_superseded(&context).await? => {
            let mut cursor = context.cursor.clone();
            cursor.remove(POSITION);
            Ok(Plan {
                cursor,
                next: Next::More,
                ..Plan::default()
            })
        }
        planned => planned,
    }
}

async fn next_piece(context: &Context<'_>) -> Result<Plan> {
    let position: Option<Position> = context.cursor.get(POSITION);
    let mut stages = Vec::new();
    if position.is_none() && context.mirror.head(PROPERTIES).await?.is_some() {
        stages = mend_histories(context).await?;
    }
    let (mut plan, next) = match context.scope {
        Scope::Timeline => (replica::idle(context, Next::Done), None),
        Scope::Table => replica::mend(context, position.unwrap_or_default(), Losses::Hold).await?,
    };
    plan.stages.splice(..0, stages);
    if next.is_none() {
        plan.next = Next::Done;
    }
    plan.cursor.set(POSITION, next);
    Ok(plan)
}

/// An ordinary plan trusts a history whose version has not changed.
async fn mend_histories(context: &Context<'_>) -> Result<Vec<Stage>> {
    let data = observe(context, TableRole::Data).await?;
    let mut stages = mend_history(&data).await?;
    let properties = [
        Some(data.source.properties()),
        data.mirror.properties.as_ref(),
    ];
    if context.scope == Scope::Table
        && properties
            .iter()
            .all(|it| it.is_some_and(Indexes::are_mirrored))
    {
        let metadata = observe(context, TableRole::Metadata).await?;
        stages.extend(nest(TableRole::Metadata, mend_history(&metadata).await?));
    }
    Ok(stages)
}

async fn observe(context: &Context<'_>, role: TableRole) -> Result<Observation> {
    let [source, mirror] = [context.source, context.mirror].map(|side| match role {
        TableRole::Data => side.clone(),
        TableRole::Metadata => side.at(METADATA_TABLE),
    });
    Observation::observe(
        (&source, &mirror),
        role,
        TimelineCursor::default(),
        Depth::Full,
    )
    .await
}

async fn mend_history(observed: &Observation) -> Result<Vec<Stage>> {
    let mut stages = Vec::new();
    if observed.switches_layout()
        || observed.source.history_version() != observed.mirror.history_version()
    {
        return Ok(stages);
    }
    let history = HistoryDiff::find(observed, &BTreeSet::new()).await?;
    // The newest V1 archive may be one that an ordinary plan is about to copy.
    let number = |key: &str| archive_number(file_name(key));
    let newest = history
        .archives
        .mirror_keys
        .first()
        .and_then(|key| number(key));
    let archives = history.archives.copies.iter();
    let older = archives.filter(|(original, _)| number(&original.key) < newest);
    let files: Vec<_> = older.chain(&history.lsm.copies).collect();
    let manifest = history.lsm.manifest_copy.iter();
    let earlier = files
        .iter()
        .copied()
        .chain(manifest.clone())
        .filter_map(|(_, it)| it.as_ref());
    stages.add(Step::SetAside, earlier.map(Write::set_aside));
    stages.add(
        Step::HistoryFiles,
        files.iter().map(|(it, _)| Write::copy(it)),
    );
    stages.add(
        Step::HistoryManifest,
        manifest.map(|(it, _)| Write::copy(it)),
    );
    Ok(stages)
}

/// Whether the table or its metadata table was made anew since the last ordinary plan. What looked
/// lost then belongs to the earlier one, and the next ordinary plan decides what becomes of it.
async fn is_superseded(context: &Context<'_>) -> Result<bool> {
    let look = async {
        let observed = observe(context, TableRole::Data).await?;
        let Some(diff) = TimelineDiff::find(&observed, &BTreeSet::new(), true).await? else {
            return Ok(false);
        };
        let ahead = Ahead::new(context);
        replica::replaces_metadata_table(context, &ahead, observed, diff).await
    };
    match Box::pin(look).await {
        Err(problem) if problem.holds() => Ok(problem.kind == ProblemKind::Recreated),
        answer => answer,
    }
}
