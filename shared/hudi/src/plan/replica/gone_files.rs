//! Files that a commit names and the source lacks, remembered from one pass to the next.
//!
//! A pass learns of one when its copy fails, beside the copies of that commit's other files.
//! Without this memory, a replica that is held for it would copy those again in every pass.

use std::collections::BTreeSet;

use lakemirror_engine::{Context, Cursor, Reader, Result};

const GONE_FILES: &str = "goneFiles";
/// One is enough to stop a commit, and a checkpoint must stay small.
const KEPT: usize = 8;

/// Returns the keys that a plan must not try to copy, and notes in `cursor` some that are absent.
pub(super) async fn refresh(
    context: &Context<'_>,
    source: &Reader,
    cursor: &mut Cursor,
) -> Result<BTreeSet<String>> {
    let remembered: BTreeSet<String> = cursor.get(GONE_FILES).unwrap_or_default();
    let mut absent = BTreeSet::new();
    for key in remembered.union(context.missing).take(KEPT) {
        if source.head(key).await?.is_none() {
            absent.insert(key.clone());
        }
    }
    let missing = context.missing | &absent;
    cursor.set(GONE_FILES, Some(absent).filter(|it| !it.is_empty()));
    Ok(missing)
}

/// Whether `refreshed` knows of a file that `stored` does not.
pub(super) fn has_news(stored: &Cursor, refreshed: &Cursor) -> bool {
    let keys = |cursor: &Cursor| -> BTreeSet<String> { cursor.get(GONE_FILES).unwrap_or_default() };
    !keys(refreshed).is_subset(&keys(stored))
}

pub(super) fn forget(cursor: &mut Cursor) {
    cursor.remove(GONE_FILES);
}
