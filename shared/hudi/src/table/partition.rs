//! A partition's folder, and the marker without which readers that list files do not see it
//! (`FileSystemBackedTableMetadata`).

use std::collections::BTreeSet;

use lakemirror_engine::location::join_key;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Object, Reader, Result};

use super::data_file::{PARTITION_MARKER, is_partition_marker, logical_partition, split_folder};
use super::properties::Properties;
use super::state::TableRole;

/// The folder that holds a file's marker. In a metadata table's bucketed layout it lies one level
/// above the file.
pub(crate) fn of(role: TableRole, key: &str) -> String {
    match role {
        TableRole::Data => split_folder(key).0.to_owned(),
        TableRole::Metadata => logical_partition(key).to_owned(),
    }
}

/// The objects directly in a partition's folder.
pub(crate) async fn objects(table: &Reader, folder: &str) -> Result<Vec<Object>> {
    let prefix = match folder {
        "" => String::new(),
        folder => format!("{folder}/"),
    };
    Ok(table.list(ListRequest::delimited(prefix)).await?.objects)
}

/// The markers that a table has of these partitions, in whichever format.
pub(crate) async fn markers<'f>(
    table: &Reader,
    folders: impl IntoIterator<Item = &'f String>,
) -> Result<Vec<Object>> {
    let prefixes: Vec<String> = folders
        .into_iter()
        .map(|folder| join_key(folder, PARTITION_MARKER))
        .collect();
    let listings: Vec<_> = prefixes.iter().map(|it| table.objects(it)).collect();
    let objects = read_all(listings).await?.into_iter().flatten();
    Ok(objects.filter(|it| is_partition_marker(&it.key)).collect())
}

/// Those of `folders` that have no marker of the format that the properties ask for.
pub(crate) async fn unmarked(
    table: &Reader,
    properties: &Properties,
    folders: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let name = marker_name(properties);
    let keys: Vec<String> = folders.iter().map(|it| join_key(it, &name)).collect();
    let heads: Vec<_> = keys.iter().map(|key| table.head(key)).collect();
    let found = folders.iter().zip(read_all(heads).await?);
    let unmarked = found.filter(|(_, marker)| marker.is_none());
    Ok(unmarked.map(|(folder, _)| folder.clone()).collect())
}

/// As `HoodieTableConfig.getPartitionMetafileFormat` has it.
fn marker_name(properties: &Properties) -> String {
    let in_base_format = properties
        .get("hoodie.partition.metafile.use.base.format")
        .is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let format = properties.get("hoodie.table.base.file.format");
    match in_base_format {
        true => format!(
            "{PARTITION_MARKER}.{}",
            format.unwrap_or("parquet").to_lowercase()
        ),
        false => PARTITION_MARKER.to_owned(),
    }
}
