//! Replaced files that the source removed with no clean, as Flink's `HoodieCatalog.dropPartition`
//! does. They must leave the replica before their replacecommit leaves its active timeline, or
//! their rows come back.

use std::collections::BTreeSet;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Result, Write};

use super::table_diff::TableDiff;
use crate::table::archive;
use crate::table::archive_search::ArchiveSearch;
use crate::table::data_file::{
    DataFile, FileGroup, is_data_path, is_partition_marker, split_folder,
};
use crate::table::instant::commit::Fact;
use crate::table::instant::read_commit;
use crate::table::listing::Listed;
use crate::table::partition;
use crate::table::state::TableState;
use crate::table::timeline::{Action, Instant};

/// For the replacecommits that this observation archives.
pub(super) async fn before_archival(table: &TableDiff) -> Result<Vec<Write>> {
    let mut groups = BTreeSet::new();
    for file in &table.diff.removals.archived {
        if file.is_completed() && file.name.action == Action::ReplaceCommit {
            let take = |fact| {
                if let Fact::Replaced(group) = fact {
                    groups.insert(group);
                }
            };
            // A scrub finds what a damaged commit fails to name.
            let _ = read_commit(&table.observed.mirror.reader, &file.object.key, take).await?;
        }
    }
    removed_by_the_source(table, &groups).await
}

/// For those of these replacecommits that left the source's timeline before the mirror showed them.
/// `None` if its history lacks one.
pub(super) async fn after_archival(
    table: &TableDiff,
    times: &BTreeSet<String>,
) -> Result<Option<Vec<Write>>> {
    let source = table.source();
    let left = times.iter().map(String::as_str);
    let left: BTreeSet<&str> = left
        .filter(|it| source.timeline().at(it).next().is_none())
        .collect();
    if left.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let mut search = ArchiveSearch::new(&source.reader);
    let keys = search.keys_of(source).await?;
    search.find(&keys, &left).await?;
    if !left
        .iter()
        .all(|it| search.contents.archived.contains_key(*it))
    {
        return Ok(None);
    }
    let mut groups = BTreeSet::new();
    for key in &search.tried {
        groups.extend(archive::replaced_groups(&source.reader, key).await?);
    }
    removed_by_the_source(table, &groups).await.map(Some)
}

/// Whether a replacecommit that `is_unshown` may explain why one of these folders has none of the
/// `markers`. A folder's removal can take its marker first, and readers that list would then miss the
/// rows of an earlier commit. The markers were listed after the timeline, so that is listed again.
pub(super) async fn may_have_dropped(
    source: &TableState,
    (folders, markers): (&BTreeSet<String>, &[Object]),
    is_unshown: impl Fn(&Instant) -> bool,
) -> Result<bool> {
    let marked = BTreeSet::from_iter(markers.iter().map(|it| split_folder(&it.key).0));
    if source.is_metadata_table() || folders.iter().all(|it| marked.contains(it.as_str())) {
        return Ok(false);
    }
    let now = Listed::read(&source.reader, source.layout()).await?;
    let mut completed = now.timeline.completed();
    Ok(completed.any(|it| it.id.action == Action::ReplaceCommit && is_unshown(it)))
}

/// Deletes of the mirror's files of these groups that the source no longer has.
pub(super) async fn removed_by_the_source(
    table: &TableDiff,
    groups: &BTreeSet<FileGroup>,
) -> Result<Vec<Write>> {
    let folders: BTreeSet<&str> = groups.iter().map(|(folder, _)| folder.as_str()).collect();
    let is_replaced = |file: &DataFile<'_>| groups.contains(&file.group());
    let mut listings = Vec::new();
    for folder in folders {
        if folder.is_empty() || is_data_path(folder) {
            listings.push(gone_from(table, folder, &is_replaced));
        }
    }
    Ok(read_all(listings).await?.into_iter().flatten().collect())
}

/// Follows the removal of a partition's folder, which may have been written again since: deletes
/// the files that are gone and that `has_cause` explains, and then has the source's marker or none.
pub(super) async fn gone_from(
    table: &TableDiff,
    folder: &str,
    has_cause: &(impl Fn(&DataFile<'_>) -> bool + Sync),
) -> Result<Vec<Write>> {
    let (originals, copies) = futures::try_join!(
        partition::objects(&table.source().reader, folder),
        partition::objects(&table.observed.mirror.reader, folder)
    )?;
    let present: BTreeSet<&str> = originals.iter().map(|it| it.key.as_str()).collect();
    let is_gone = |copy: &Object| !present.contains(copy.key.as_str());
    let files = copies
        .iter()
        .filter_map(|it| Some((it, DataFile::parse(&it.key)?)));
    let (removed, kept): (Vec<_>, Vec<_>) =
        files.partition(|(copy, file)| is_gone(copy) && has_cause(file));
    let (own_markers, markers) = (markers_among(&copies), markers_among(&originals));
    let gone_markers = own_markers
        .clone()
        .filter(|it| kept.is_empty() && is_gone(it));
    let new_markers = markers.filter(|marker| {
        let mut own = own_markers.clone();
        own.any(|own| own.key == marker.key && marker.may_differ_from(own))
    });
    let deletes = removed
        .into_iter()
        .map(|(copy, _)| copy)
        .chain(gone_markers);
    let deletes = deletes.map(|copy| Write::delete(&copy.key));
    Ok(deletes.chain(new_markers.map(Write::copy)).collect())
}

fn markers_among(objects: &[Object]) -> impl Iterator<Item = &Object> + Clone {
    objects.iter().filter(|it| is_partition_marker(&it.key))
}
