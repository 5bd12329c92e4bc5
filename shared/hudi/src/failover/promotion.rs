//! What must change before a writer may use a replica.
//!
//! A pass may have stopped after any write, so a replica can hold plans that name the source by
//! absolute path, cleans that are half applied, and files of commits that it never showed.

use lakemirror_engine::promotion::{Promotion, PromotionOptions};
use lakemirror_engine::{Object, Problem, Reader, Result, Stage, Write};

use super::facts;
use super::files::Leftovers;
use super::plans::{Plans, nest};
use crate::step::{Step, Steps};
use crate::table::layout::{METADATA_TABLE, PROPERTIES};
use crate::table::metadata_table::{Freshness, Indexes};
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, Instant, InstantFile};
use crate::table::{stale_logs, vanished_writes, writer_clock};

pub(crate) async fn promotion(mirror: &Reader, options: PromotionOptions) -> Result<Promotion> {
    let mut data = TableState::load(mirror, TableRole::Data)
        .await?
        .map_err(|cause| {
            Problem::refused(
                mirror.url(PROPERTIES),
                format!("{cause}, so this is no whole replica"),
                "Let the first copy finish, or run `lakemirror resync`; both need the source",
            )
        })?;
    let mut promotion = facts::describe(&data).await?;
    let indexes = Indexes::of(data.properties());
    let mut metadata = match indexes.is_empty() || options.without_metadata_table {
        true => None,
        false => data.load_metadata_table().await?.ok(),
    };
    let stages = &mut promotion.stages;
    let mut is_complete = true;
    match &metadata {
        Some(metadata) => promotion.warnings.extend(warnings(&data, metadata).await?),
        None => drop_metadata_table(&data, stages).await?,
    }

    promotion.warnings.extend(pending_write_warning(&data));
    promotion.warnings.extend(stale_logs_warning(&data).await?);

    let plans = Plans::take(&mut data, metadata.as_mut()).await?;
    let mut leftovers = vec![("", Leftovers::find(&data, None).await?)];
    if let Some(metadata) = &metadata {
        leftovers.push((
            METADATA_TABLE,
            Leftovers::find(metadata, Some(&indexes)).await?,
        ));
    }
    stages.add(Step::SetAside, plans.objects().map(Write::set_aside));
    stages.add_singly(Step::RemovePlanRecord, plans.records.iter().map(delete));
    for (root, found) in leftovers {
        let nested = |objects: Vec<Object>| -> Vec<Object> {
            objects.into_iter().map(|it| nest(root, it)).collect()
        };
        let (uncommitted, cleaned) = (nested(found.uncommitted), nested(found.cleaned));
        stages.add(Step::SetAside, uncommitted.iter().map(Write::set_aside));
        stages.add(Step::RemoveUncommitted, uncommitted.iter().map(delete));
        stages.add(Step::FinishClean, cleaned.iter().map(delete));
        let finished = found.finished.into_iter().filter(|_| found.is_all);
        let put = |(key, bytes)| Write::replace(format!("{root}{key}"), bytes, None);
        stages.add_singly(Step::MarkFinished, finished.map(put));
        is_complete &= found.is_all;
    }
    // Last, so that a repeat still knows whose files to look for.
    if is_complete {
        stages.add_singly(Step::RemovePlan, plans.pending.iter().map(delete));
    }
    promotion.is_complete = is_complete;
    Ok(promotion)
}

/// As Hudi does it: the properties first, so that nothing reads what is being deleted.
async fn drop_metadata_table(data: &TableState, stages: &mut Vec<Stage>) -> Result<()> {
    let current = &data.file.fetched;
    if !Indexes::of(data.properties()).is_empty() {
        let bytes = Indexes::default().written_into(&data.reader, &current.bytes)?;
        stages.add(Step::SetAside, [Write::set_aside(&current.object)]);
        stages.add(
            Step::PropertiesWithoutIndexes,
            [Write::replace(PROPERTIES, bytes, Some(&current.object))],
        );
    }
    let files = data.reader.objects(METADATA_TABLE).await?;
    let own_properties = format!("{METADATA_TABLE}{PROPERTIES}");
    let (first, rest): (Vec<_>, Vec<_>) = files.iter().partition(|it| it.key == own_properties);
    stages.add(Step::DropMetadataTable, first.into_iter().map(delete));
    stages.add(Step::DropMetadataTable, rest.into_iter().map(delete));
    Ok(())
}

async fn warnings(data: &TableState, metadata: &TableState) -> Result<Vec<Problem>> {
    let rebuild = "Promote with --without-metadata-table, and the first writer builds a new one";
    let mut warnings = Vec::new();
    if let Some(instant) = Freshness::of(data, metadata).await?.lacking().first() {
        warnings.push(Problem::invalid(
            metadata.reader.location(),
            format!(
                "it has not recorded {} {}, so its list of files is stale",
                instant.id.action.name(),
                instant.id.time
            ),
            rebuild,
        ));
    }
    if let Some(delta) = vanished_writes::first_overtaken(data, metadata).await? {
        warnings.push(Problem::invalid(
            metadata.reader.url(&delta.object.key),
            format!(
                "it indexes write {}, which vanished without a rollback",
                delta.name.requested
            ),
            rebuild,
        ));
    }
    let mut pending = data.timeline().iter().filter(|it| !it.is_completed());
    if let Some(indexing) = pending.find(|it| it.id.action == Action::Indexing) {
        warnings.push(Problem::invalid(
            data.reader.location(),
            format!("index build {} had not finished", indexing.id.time),
            "Run the indexer on the promoted table, or promote with --without-metadata-table",
        ));
    }
    Ok(warnings)
}

/// A write that is pending here may have completed in the source.
fn pending_write_warning(data: &TableState) -> Option<Problem> {
    let is_ingestion = |instant: &&Instant| {
        let mut actions = instant.files.iter().map(|file| &file.name.action);
        !instant.is_completed() && actions.any(Action::is_plain_write)
    };
    let pending = data.timeline().iter().find(is_ingestion)?;
    let start = match data.timeline().last_commit() {
        Some(last) => format!(
            "a checkpoint no later than that of instant {}, or without state from earlier offsets",
            last.id.time
        ),
        None => "the beginning, without state".to_owned(),
    };
    Some(Problem::invalid(
        data.reader.location(),
        format!(
            "write {} is pending and the replica has none of its files, so a Flink job that resumes from its latest checkpoint would commit it without them",
            pending.id.time
        ),
        format!("Start Flink from {start}; other writers roll it back"),
    ))
}

/// The replica does not know when the source planned a compaction, only the plan's time.
async fn stale_logs_warning(data: &TableState) -> Result<Option<Problem>> {
    let copied_at = |instant: &Instant| Some(instant.completed()?.object.modified);
    let requested_at =
        |plan: &InstantFile| writer_clock::earliest_moment(data, &plan.name.requested);
    stale_logs::warning(data, &data.reader, copied_at, requested_at).await
}

fn delete(object: &Object) -> Write {
    Write::delete(&object.key)
}
