//! What an operator needs to know to point writers at a replica.

use lakemirror_engine::Result;
use lakemirror_engine::history::parse_digits;
use lakemirror_engine::promotion::{Commit, Promotion};

use super::catalog;
use crate::table::instant::walk_file;
use crate::table::state::TableState;
use crate::table::timeline::{Instant, InstantFile};
use lakemirror_avro::Leaf;

/// Hudi Streamer's in its two forms, and Spark Structured Streaming's.
const CHECKPOINT_KEYS: [&str; 3] = [
    "streamer.checkpoint.key.v2",
    "deltastreamer.checkpoint.key",
    "_hudi_streaming_sink_checkpoint",
];

/// A promotion without stages.
pub(super) async fn describe(table: &TableState) -> Result<Promotion> {
    let last = table.timeline().last_commit().and_then(Instant::completed);
    Ok(Promotion {
        last_commit: last.map(commit),
        stream_checkpoint: stream_checkpoint(table).await?,
        catalog_statements: catalog::statements(table),
        ..Promotion::default()
    })
}

pub(super) fn commit(file: &InstantFile) -> Commit {
    let name = &file.name;
    Commit {
        id: name.requested.clone(),
        action: name.action.name().to_owned(),
        time: name.completion.as_deref().and_then(parse_digits),
    }
}

/// Compactions and other writers record none, so a streamer looks back too.
async fn stream_checkpoint(table: &TableState) -> Result<Option<String>> {
    let commits = table
        .timeline()
        .completed()
        .filter(|it| it.id.action.is_write());
    for file in commits
        .rev()
        .filter_map(Instant::completed)
        .collect::<Vec<_>>()
    {
        let mut checkpoint = None;
        let _ = walk_file(&table.reader, &file.object.key, |path, leaf| {
            match (path, leaf) {
                (["extraMetadata", key], Leaf::Text(value))
                    if CHECKPOINT_KEYS.contains(key) && !value.is_empty() =>
                {
                    checkpoint = Some(value.to_owned());
                }
                _ => {}
            }
        })
        .await?;
        if checkpoint.is_some() {
            return Ok(checkpoint);
        }
    }
    Ok(None)
}
