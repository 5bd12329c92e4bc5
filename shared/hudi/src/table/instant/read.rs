//! Streaming an instant file through a visitor.

use lakemirror_engine::{Problem, Reader, Result};

use lakemirror_avro::Leaf;
use lakemirror_avro::Malformed;

use super::commit;

/// Streams one instant file through `visit`. The inner error means that it is gone or damaged.
pub async fn walk_file(
    table: &Reader,
    key: &str,
    mut visit: impl FnMut(&[&str], Leaf<'_>),
) -> Result<Result<(), Unreadable>> {
    Ok(match table.spool(key).await? {
        None => Err(Unreadable::Gone),
        Some(spooled) => {
            lakemirror_avro::walk(spooled.into_read(), &mut visit).map_err(Unreadable::Malformed)
        }
    })
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// A warning about a source file that is mirrored as it is.
pub fn damaged(table: &Reader, key: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(
        table.url(key),
        format!("the source's file is damaged: {cause}"),
        "It is mirrored as it is; check the job that wrote it",
    )
}

/// Streams the facts of a completed commit, deltacommit or replacecommit.
pub async fn read_commit(
    table: &Reader,
    key: &str,
    mut take: impl FnMut(commit::Fact),
) -> Result<Result<(), Unreadable>> {
    let mut decoder = commit::CommitDecoder::default();
    walk_file(table, key, |path, leaf| {
        decoder.visit(path, leaf).into_iter().for_each(&mut take)
    })
    .await
}
