//! Which table an event wakes, known from its key alone.

use crate::table::layout::{
    INDEX_DEFINITIONS, META, PROPERTIES, PROPERTIES_BACKUP, archive_number, classify_history,
    file_name,
};
use crate::table::timeline::{Action, InstantName, State};

/// Splits a key at its first `.hoodie/` into the table's path and the key within the table.
fn split(key: &str) -> Option<(&str, &str)> {
    if key.starts_with(META) {
        return Some(("", key));
    }
    let slash = key.find("/.hoodie/")?;
    Some((&key[..slash], &key[slash + 1..]))
}

/// The table's path, for a key in its timeline or in its metadata table's.
pub fn table_of(key: &str) -> Option<&str> {
    let (table, inner) = split(key)?;
    let inner = match inner.strip_prefix(".hoodie/metadata/") {
        Some(nested) => nested,
        None => inner,
    };
    // The folders are settings, which an event does not know. Hudi's scratch folders are hidden.
    let (folders, name) = (
        inner.strip_prefix(META)?.split('/').rev().skip(1),
        file_name(inner),
    );
    let in_timeline = folders.clone().all(|folder| !folder.starts_with('.'))
        && (InstantName::parse(name).is_some()
            || archive_number(name).is_some()
            || classify_history(name).is_some());
    (in_timeline || [PROPERTIES, PROPERTIES_BACKUP, INDEX_DEFINITIONS].contains(&inner))
        .then_some(table)
}

/// Archival deletes these before the completed instants, and a rollback before it completes. They
/// are a third of a table's events. A restore ends by deleting pending rollbacks, and the removal
/// of a savepoint by deleting its pending file, so other actions do not count.
pub fn is_routine_deletion(key: &str) -> bool {
    InstantName::parse(file_name(key)).is_some_and(|name| {
        name.state != State::Completed
            && matches!(
                name.action,
                Action::Commit | Action::DeltaCommit | Action::Clean
            )
    })
}

/// The table's path, for a path that is its `.hoodie` or lies in it.
pub fn enclosing_table(path: &str) -> Option<&str> {
    let folder = format!("{path}/");
    split(&folder).map(|(table, _)| &path[..table.len()])
}
