//! The metadata table's partitions: each is listed in the properties only while its files are there.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::plan::Stages;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Fetched, Object, Problem, Reader, Result, Stage, Write};

use super::part::Part;
use crate::data_file::{DataFile, is_data_path, is_partition_marker, logical_partition};
use crate::java_properties::with_value;
use crate::layout::{META, PROPERTIES};
use crate::properties::{INFLIGHT_PARTITIONS, PARTITIONS, Properties};

/// Logical partitions, as the data table's properties list them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Indexes {
    pub available: BTreeSet<String>,
    pub inflight: BTreeSet<String>,
}

impl Indexes {
    pub fn of(properties: &Properties) -> Self {
        Self {
            available: properties.list(PARTITIONS),
            inflight: properties.list(INFLIGHT_PARTITIONS),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.available.is_empty() && self.inflight.is_empty()
    }

    /// Whether a path of the metadata table lies in a listed partition.
    pub fn covers(&self, path: &str) -> bool {
        let partition = logical_partition(path);
        self.available.contains(partition) || self.inflight.contains(partition)
    }

    /// Those of the replica that the source still has, in the same state or further on.
    pub(super) fn kept(data: &Part) -> Self {
        let source = Self::of(data.pair.source.properties());
        let mut kept = data
            .pair
            .mirror
            .properties
            .as_ref()
            .map(Self::of)
            .unwrap_or_default();
        kept.available
            .retain(|partition| source.available.contains(partition));
        kept.inflight.retain(|partition| source.covers(partition));
        kept
    }

    /// The same properties file, listing these partitions.
    pub fn written_into(&self, table: &Reader, properties: &Bytes) -> Result<Bytes> {
        let joined =
            |partitions: &BTreeSet<String>| Vec::from_iter(partitions.iter().cloned()).join(",");
        with_value(properties, PARTITIONS, &joined(&self.available))
            .and_then(|bytes| with_value(&bytes, INFLIGHT_PARTITIONS, &joined(&self.inflight)))
            .map(Bytes::from)
            .map_err(|cause| {
                Problem::invalid(
                    table.url(PROPERTIES),
                    cause,
                    "Put back the file that Hudi wrote",
                )
            })
    }
}

/// The source's properties, without their indexes if the replica has no metadata table.
pub(super) fn wanted_properties(data: &Part, with_metadata_table: bool) -> Result<Bytes> {
    let source = &data.pair.source;
    match with_metadata_table || Indexes::of(source.properties()).is_empty() {
        true => Ok(source.file.fetched.bytes.clone()),
        false => Indexes::default().written_into(&source.reader, &source.file.fetched.bytes),
    }
}

/// Replaces a properties file if it differs, keeping the earlier bytes.
pub(super) fn put_properties(stages: &mut Vec<Stage>, current: Option<&Fetched>, wanted: Bytes) {
    if current.is_none_or(|current| current.bytes != wanted) {
        let current = current.map(|current| &current.object);
        stages.together("set aside", current.map(Write::set_aside));
        stages.together("properties", [Write::replace(PROPERTIES, wanted, current)]);
    }
}

/// Makes the replica's own properties list only `kept`. Returns whether that changes them.
pub(super) fn narrow(stages: &mut Vec<Stage>, data: &Part, kept: &Indexes) -> Result<bool> {
    let mirror = &data.pair.mirror;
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
pub(super) async fn remove_dropped(data: &Part, metadata: &Part) -> Result<Vec<Stage>> {
    let (listed, mirror) = (
        Indexes::of(data.pair.source.properties()),
        &metadata.pair.mirror.reader,
    );
    let mut stages = Vec::new();
    for folder in folders(mirror).await? {
        if folder != META && !listed.covers(&folder) {
            let files = mirror.objects(&folder).await?;
            stages.together(
                "remove a dropped index",
                files.into_iter().map(|file| Write::delete(file.key)),
            );
        }
    }
    Ok(metadata.nest(stages))
}

/// Compares by listing the partitions that the replica does not offer yet. No commit names their
/// placeholders, and a missing one would send lookups to the wrong file group.
pub(super) async fn fill_new(data: &Part, metadata: &Part) -> Result<Vec<Stage>> {
    let (listed, offered) = (
        Indexes::of(data.pair.source.properties()),
        Indexes::kept(data).available,
    );
    let (source, mirror) = (&metadata.pair.source.reader, &metadata.pair.mirror.reader);
    let mut stages = Vec::new();
    for partition in listed
        .available
        .union(&listed.inflight)
        .filter(|it| !offered.contains(*it))
        .collect::<Vec<_>>()
    {
        if !is_data_path(partition) {
            let cause =
                format!("it lists the metadata partition `{partition}`, which escapes the table");
            return Err(Problem::invalid(
                data.pair.source.reader.url(PROPERTIES),
                cause,
                "Correct that property in the source",
            ));
        }
        let folder = format!("{partition}/");
        let (originals, copies) =
            futures::try_join!(source.objects(&folder), mirror.objects(&folder))?;
        let mut copies: BTreeMap<String, Object> =
            copies.into_iter().map(|it| (it.key.clone(), it)).collect();
        let mut writes = Vec::new();
        for original in originals {
            let is_lacking = copies
                .remove(&original.key)
                .is_none_or(|copy| original.may_differ_from(&copy));
            let is_wanted = is_partition_marker(&original.key)
                || DataFile::parse(&original.key).is_some_and(|it| metadata.wants(&it));
            writes.extend((is_lacking && is_wanted).then(|| Write::copy(&original)));
        }
        writes.extend(copies.into_keys().map(Write::delete));
        stages.together("files of a new index", writes);
    }
    Ok(metadata.nest(stages))
}
