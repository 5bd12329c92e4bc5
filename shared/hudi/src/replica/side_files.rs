//! Files that readers and writers need and that no commit names.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::location::{join_key, stays_inside};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Depth, Object, Problem, Reader, Result};

use crate::data_file::{PARTITION_MARKER, is_partition_marker, is_scratch};
use crate::layout::{PROPERTIES, file_name};
use crate::properties::Properties;
use crate::sync::{Pair, differs};

const INDEX_DEFINITIONS: &str = ".hoodie/.index_defs/";
const FOLDERS: [&str; 4] = [
    ".hoodie/.schema/",
    INDEX_DEFINITIONS,
    ".hoodie/.bucket_index/",
    ".hoodie/.aux/.bootstrap/",
];
const INDEX_DEFINITIONS_PATH: &str = "hoodie.table.index.defs.path";

#[derive(Default)]
pub(super) struct SideFiles {
    pub copies: Vec<Object>,
    pub gone: Vec<Object>,
}

/// The schema history, index definitions, bucket index and bootstrap index.
pub(crate) async fn list(table: &Reader, properties: &Properties) -> Result<Vec<Object>> {
    let mut prefixes = FOLDERS.to_vec();
    match properties
        .get(INDEX_DEFINITIONS_PATH)
        .filter(|path| !path.is_empty())
    {
        Some(path) if !stays_inside(path) => {
            let cause = format!("{INDEX_DEFINITIONS_PATH} is `{path}`, which escapes the table");
            return Err(Problem::invalid(
                table.url(PROPERTIES),
                cause,
                "Correct that property in the source",
            ));
        }
        Some(path) if !FOLDERS.iter().any(|folder| path.starts_with(folder)) => prefixes.push(path),
        _ => {}
    }
    let listings: Vec<_> = prefixes
        .into_iter()
        .map(|prefix| table.objects(prefix))
        .collect();
    let objects = read_all(listings).await?.into_iter().flatten();
    Ok(objects
        .filter(|object| !is_scratch(file_name(&object.key)))
        .collect())
}

impl SideFiles {
    /// Without `with_gone`, the mirror is listed only if the source has any.
    pub async fn compare(pair: &Pair, with_gone: bool) -> Result<Self> {
        let (source, mirror, properties) = (
            &pair.source.reader,
            &pair.mirror.reader,
            pair.source.properties(),
        );
        let originals = list(source, properties).await?;
        let mut side = Self::default();
        if originals.is_empty() && !with_gone {
            return Ok(side);
        }
        let mut copies: BTreeMap<String, Object> = list(mirror, properties)
            .await?
            .into_iter()
            .map(|it| (it.key.clone(), it))
            .collect();
        for original in originals {
            // It is rewritten in place, and a switch that was finished late makes an old copy look new.
            let depth = match original.key.starts_with(INDEX_DEFINITIONS) {
                true => Depth::DeepResync,
                false => pair.depth,
            };
            match copies.remove(&original.key) {
                Some(copy) if !differs((source, &original), (mirror, &copy), depth).await? => {}
                _ => side.copies.push(original),
            }
        }
        side.gone = copies.into_values().collect();
        Ok(side)
    }
}

pub(super) fn index_definitions(properties: &Properties) -> Option<&str> {
    let path = properties.get(INDEX_DEFINITIONS_PATH);
    path.filter(|path| stays_inside(path))
}

/// They change without an instant or a change of the properties.
pub(super) async fn index_definitions_differ(pair: &Pair) -> Result<bool> {
    let Some(path) = index_definitions(pair.source.properties()) else {
        return Ok(false);
    };
    let (original, copy) =
        futures::try_join!(pair.source.reader.head(path), pair.mirror.reader.head(path))?;
    Ok(original.is_some_and(|original| copy.is_none_or(|copy| original.may_differ_from(&copy))))
}

/// The source's markers of these partitions.
pub(super) async fn markers(source: &Reader, folders: &BTreeSet<String>) -> Result<Vec<Object>> {
    let prefixes: Vec<String> = folders
        .iter()
        .map(|folder| join_key(folder, PARTITION_MARKER))
        .collect();
    let listings: Vec<_> = prefixes
        .iter()
        .map(|prefix| source.objects(prefix))
        .collect();
    let objects = read_all(listings).await?.into_iter().flatten();
    Ok(objects
        .filter(|object| is_partition_marker(&object.key))
        .collect())
}

/// The source's markers of those partitions that the mirror has none for.
pub(super) async fn lacking_markers(
    pair: &Pair,
    folders: &BTreeSet<String>,
) -> Result<Vec<Object>> {
    let keys: Vec<String> = folders
        .iter()
        .map(|folder| join_key(folder, PARTITION_MARKER))
        .collect();
    let heads: Vec<_> = keys
        .iter()
        .map(|key| pair.mirror.reader.head(key))
        .collect();
    let present = read_all(heads).await?;
    let lacking = folders
        .iter()
        .zip(present)
        .filter(|(_, present)| present.is_none());
    let lacking: BTreeSet<String> = lacking.map(|(folder, _)| folder.clone()).collect();
    markers(&pair.source.reader, &lacking).await
}
