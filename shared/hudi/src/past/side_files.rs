//! The files of a restored table that no commit names.

use std::collections::BTreeMap;

use lakemirror_engine::Result;
use lakemirror_engine::location::join_key;
use lakemirror_engine::past::{Held, Holdings, Piece};

use super::commit::Commit;
use super::records::Records;
use crate::table::auxiliary::{SCHEMA_HISTORY, instant_of};
use crate::table::data_file::PARTITION_MARKER;
use crate::table::layout::file_name;
use crate::table::properties::Properties;
use crate::table::timeline::{InstantName, State};

/// `PartitionBucketIndexHashingConfig` moves an old one out of here.
const BUCKET_CONFIGURATIONS: &str = ".hoodie/.bucket_index/partition_bucket_index_meta/configs/";

/// A restored table has no metadata table, and readers that list files see only marked partitions.
pub(super) fn partition_marker(
    holdings: &Holdings,
    folder: &str,
    run: &[&Commit],
) -> Result<Piece> {
    for suffix in ["", ".parquet", ".orc"] {
        let key = join_key(folder, &format!("{PARTITION_MARKER}{suffix}"));
        if let Some(held) = holdings.copies(&key)?.first() {
            return Ok(Piece::copy(key, &held.object));
        }
    }
    let time = run.first().map_or("", |it| &it.requested);
    let depth = folder.split('/').filter(|it| !it.is_empty()).count();
    let text = format!("#partition metadata\ncommitTime={time}\npartitionDepth={depth}\n");
    Ok(Piece::bytes(join_key(folder, PARTITION_MARKER), text))
}

/// Those of the cut's time. `stood` says whether an instant was part of the table then.
pub(super) fn auxiliary(
    records: &Records,
    properties: &Properties,
    run: &[&Commit],
    stood: &dyn Fn(&str) -> bool,
) -> Vec<Piece> {
    let (schemas, others): (Vec<&Held>, Vec<&Held>) =
        (records.auxiliary.iter()).partition(|it| it.key.starts_with(SCHEMA_HISTORY));
    let mut pieces = BTreeMap::new();
    for held in others
        .into_iter()
        .filter(|it| instant_of(&it.key).is_none_or(stood))
    {
        let key = match held.key.ends_with(".hashing_config") {
            true => format!("{BUCKET_CONFIGURATIONS}{}", file_name(&held.key)),
            false => held.key.clone(),
        };
        pieces
            .entry(key.clone())
            .or_insert_with(|| Piece::copy(key, &held.object));
    }
    let history = schema_history(&schemas, properties, run, stood);
    pieces.into_values().chain(history).collect()
}

/// Each such file holds all schemas so far. Hudi reads the newest whose time is that of a completed
/// commit (`FileBasedInternalSchemaStorageManager`), so it gets the time of one in the run.
fn schema_history(
    files: &[&Held],
    properties: &Properties,
    run: &[&Commit],
    stood: &dyn Fn(&str) -> bool,
) -> Option<Piece> {
    let completed = files.iter().filter_map(|held| {
        let name = InstantName::parse(file_name(&held.key))?;
        (name.state == State::Completed).then_some((name.requested, held))
    });
    let (earlier, later): (BTreeMap<_, _>, BTreeMap<_, _>) =
        completed.partition(|(time, _)| stood(time));
    // The source deletes old ones, and a mirror that began later has only those with more schemas.
    let is_needed = run.iter().any(|it| it.has_schema_history);
    let (time, held) = earlier
        .last_key_value()
        .or(later.first_key_value().filter(|_| is_needed))?;
    let commit = run
        .iter()
        .find(|it| it.requested == *time)
        .or(run.first())?;
    let name = match commit
        .completion
        .as_ref()
        .filter(|_| !properties.layout.is_v1())
    {
        Some(completion) => format!("{}_{completion}", commit.requested),
        None => commit.requested.clone(),
    };
    Some(Piece::copy(
        format!("{SCHEMA_HISTORY}{name}.schemacommit"),
        &held.object,
    ))
}
