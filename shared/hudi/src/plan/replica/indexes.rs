//! The metadata table's partitions: each is listed in the properties only while its files are there.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Cursor, Fetched, Object, Problem, Reader, Result, Stage, Write};

use super::cursor::set_unfinished_indexes;
use super::rebuild_reason::{RebuildReason, Stop};
use super::table_diff::TableDiff;
use crate::step::{Step, Steps};
use crate::table::data_file::{DataFile, is_data_path, is_partition_marker, logical_partition};
use crate::table::files::InstantFiles;
use crate::table::layout::{META, METADATA_TABLE, PROPERTIES};
use crate::table::listing::Digest;
use crate::table::metadata_table::{Indexes, unbuilt_indexes, unmarked_indexes};
use crate::table::objects::DataObject;
use crate::table::state::TableRole;
use crate::table::timeline::{Action, InstantFile, is_initial};

/// The replica's indexes that the source still has, in the same state or further on.
pub(super) fn kept(data: &TableDiff) -> Indexes {
    let source = Indexes::of(data.source().properties());
    let own = data.observed.mirror.properties.as_ref();
    let mut kept = own.map(Indexes::of).unwrap_or_default();
    kept.available
        .retain(|index| source.available.contains(index));
    kept.inflight.retain(|index| source.covers(index));
    kept
}

/// Whether an index that the replica offers was dropped and built again since. It lacks the commits
/// in between, so none of them may show with it.
pub(super) async fn offers_a_rebuilt_one(data: &TableDiff, metadata: &TableDiff) -> Result<bool> {
    let offered = kept(data).available;
    for delta in metadata.diff.completions() {
        if builds_an_index(data, delta)
            && let Some(files) = InstantFiles::of(metadata.source(), delta, 0..usize::MAX).await?
            && (files.copies()).any(|it| offered.contains(logical_partition(&it.key)))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn builds_an_index(data: &TableDiff, delta: &InstantFile) -> bool {
    let time = &delta.name.requested;
    let instants = data.source_timeline().iter();
    let mut indexers = instants.filter(|it| it.id.action == Action::Indexing);
    // Version 6 appends three digits to the indexer's time.
    delta.name.action == Action::DeltaCommit
        && (is_initial(time) || indexers.any(|it| time.starts_with(&it.id.time)))
}

/// The first page of whatever the mirror holds of a metadata table.
pub(super) async fn leftovers(mirror: &Reader) -> Result<Vec<Object>> {
    let everything = ListRequest::recursive(METADATA_TABLE);
    Ok(mirror.full_page(&everything).await?.objects)
}

/// The source's properties, without their indexes if the replica has no metadata table.
pub(super) fn wanted_properties(data: &TableDiff, with_metadata_table: bool) -> Result<Bytes> {
    let source = data.source();
    match with_metadata_table || Indexes::of(source.properties()).is_empty() {
        true => Ok(source.file.fetched.bytes.clone()),
        false => Indexes::default().written_into(&source.reader, &source.file.fetched.bytes),
    }
}

/// Replaces a properties file if it differs, keeping the earlier bytes.
pub(super) fn put_properties(stages: &mut Vec<Stage>, current: Option<&Fetched>, wanted: Bytes) {
    if current.is_none_or(|current| current.bytes != wanted) {
        let current = current.map(|current| &current.object);
        stages.add(Step::SetAside, current.map(Write::set_aside));
        stages.add(
            Step::Properties,
            [Write::replace(PROPERTIES, wanted, current)],
        );
    }
}

/// Makes the replica's own properties list only `kept`. Returns whether that changes them.
pub(super) fn narrow(stages: &mut Vec<Stage>, data: &TableDiff, kept: &Indexes) -> Result<bool> {
    let mirror = &data.observed.mirror;
    let listed = mirror.properties.as_ref().map(Indexes::of);
    let Some(current) = mirror
        .file
        .as_ref()
        .filter(|_| listed.is_some_and(|listed| listed != *kept))
    else {
        return Ok(false);
    };
    put_properties(
        stages,
        Some(current),
        kept.written_into(&mirror.reader, &current.bytes)?,
    );
    Ok(true)
}

pub(super) async fn folders(metadata_table: &Reader) -> Result<Vec<String>> {
    Ok(metadata_table
        .list(ListRequest::delimited(""))
        .await?
        .folders)
}

/// Deletes the files of partitions that the source's properties no longer list.
pub(super) async fn remove_dropped(data: &TableDiff, metadata: &TableDiff) -> Result<Vec<Stage>> {
    let (listed, mirror) = (
        Indexes::of(data.source().properties()),
        &metadata.observed.mirror.reader,
    );
    let mut stages = Vec::new();
    for folder in folders(mirror).await? {
        if folder != META && !listed.covers(&folder) {
            let files = mirror.objects(&folder).await?;
            stages.add(
                Step::RemoveDroppedIndex,
                files.into_iter().map(|file| Write::delete(file.key)),
            );
        }
    }
    Ok(metadata.nest(stages))
}

/// Compares by listing the partitions that the replica does not offer yet. No commit names their
/// placeholders, and a missing one would send lookups to the wrong file group.
pub(super) async fn fill_new(
    data: &TableDiff,
    metadata: &TableDiff,
    cursor: &mut Cursor,
) -> Result<Vec<Stage>, Stop> {
    let (listed, offered) = (
        Indexes::of(data.source().properties()),
        kept(data).available,
    );
    let (source, mirror) = (&metadata.source().reader, &metadata.observed.mirror.reader);
    let (mut stages, mut unfinished) = (Vec::new(), BTreeMap::new());
    for partition in listed
        .available
        .union(&listed.inflight)
        .filter(|it| !offered.contains(*it))
        .collect::<Vec<_>>()
    {
        if !is_data_path(partition) {
            let cause =
                format!("it lists the metadata partition `{partition}`, which escapes the table");
            let (object, remedy) = (
                data.source().reader.url(PROPERTIES),
                "Correct that property in the source",
            );
            return Err(Problem::invalid(object, cause, remedy).into());
        }
        let folder = format!("{partition}/");
        let (originals, copies) =
            futures::try_join!(source.objects(&folder), mirror.objects(&folder))?;
        if listed.available.contains(partition)
            && lacks_a_file(metadata, partition, [&originals, &copies]).await?
        {
            return Err(Stop::Stuck(TableRole::Metadata, RebuildReason::FileGone));
        }
        if listed.inflight.contains(partition) {
            unfinished.insert(folder, Digest::default().with(&originals));
        }
        let mut copies: BTreeMap<String, Object> =
            copies.into_iter().map(|it| (it.key.clone(), it)).collect();
        let mut writes = Vec::new();
        for original in &originals {
            let is_lacking = copies
                .remove(&original.key)
                .is_none_or(|copy| original.may_differ_from(&copy));
            let is_wanted = match DataObject::of(&original.key) {
                DataObject::File(file) => metadata.source().counts(&file),
                kind => kind.is_always_copied(),
            };
            writes.extend((is_lacking && is_wanted).then(|| Write::copy(original)));
        }
        stages.add(Step::NewIndexFiles, writes);
        if listed.available.contains(partition) {
            let files = originals.iter().filter_map(|it| DataFile::parse(&it.key));
            let oldest = files.map(|file| file.time).min();
            copies.retain(|key, _| !may_be_of_this_index(key, oldest));
        }
        // What is left went with an earlier index of this name.
        stages.add(
            Step::RemoveDroppedIndex,
            copies.into_keys().map(Write::delete),
        );
    }
    set_unfinished_indexes(cursor, unfinished);
    Ok(metadata.nest(stages))
}

/// Whether both sides lack this index's marker, the commit that built it, or a file of it that a new
/// commit names. The `listings` are later than the observation, so even a clean may have taken one.
async fn lacks_a_file(metadata: &TableDiff, index: &str, listings: [&[Object]; 2]) -> Result<bool> {
    let listed = BTreeSet::from_iter(listings.into_iter().flatten().map(|it| it.key.as_str()));
    let keys = || listed.iter().copied();
    if unmarked_indexes(keys()).contains(index)
        || unbuilt_indexes(metadata.source(), keys()).contains(index)
    {
        return Ok(true);
    }
    let is_lacking = |key: &str| logical_partition(key) == index && !listed.contains(key);
    for commit in metadata.diff.completions() {
        if let Some(files) = InstantFiles::of(metadata.source(), commit, 0..usize::MAX).await?
            && files.copies().any(|it| is_lacking(&it.key))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a finished index whose files begin at `oldest` may have lost this one. If a clean or a
/// rollback took it, that instant's plan removes the copy.
fn may_be_of_this_index(key: &str, oldest: Option<&str>) -> bool {
    is_partition_marker(key) || DataFile::parse(key).is_some_and(|it| Some(it.time) >= oldest)
}
