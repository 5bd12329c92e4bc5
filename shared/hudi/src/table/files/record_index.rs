//! A partitioned record index gets file groups for each new data partition during an ordinary
//! commit (`HoodieBackedTableMetadataWriter.initializeNewFileGroupsForPartitionedRLI`). Lookups
//! hash a key over the groups that they find, so an empty one matters, and no commit names it.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::location::join_key;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Reader, Result};

use crate::table::data_file::DataFile;

pub(crate) const RECORD_INDEX: &str = "record_index";
/// Its file ids are this, the escaped data partition if it is partitioned, and two numbers
/// (`HoodieTableMetadataUtil.getFileIDForFileGroup`).
const FILE_ID: &str = "record-index-";
/// Besides control characters (`PartitionPathEncodeUtils.escapeFileName`).
const ESCAPED: &str = "\"#%'*/:=?\\{[]^_-";

/// What starts the keys of a data partition's logs in the record index.
pub(crate) fn prefix_of_partition(folder: &str) -> String {
    let escape = |c: char| match c.is_ascii_control() || ESCAPED.contains(c) {
        true => format!("%{:02X}", u32::from(c)),
        false => c.to_string(),
    };
    let escaped: String = folder.chars().map(escape).collect();
    format!("{RECORD_INDEX}/.{FILE_ID}{escaped}")
}

/// The same, for the partition that a log of the metadata table indexes, if there is one.
pub(super) fn prefix_of_log(key: &str) -> Option<String> {
    let log = DataFile::parse(key).filter(|it| it.is_log)?;
    let partition = log.file_id.strip_prefix(FILE_ID)?.rsplitn(3, '-').nth(2)?;
    Some(join_key(log.folder, &format!(".{FILE_ID}{partition}-")))
}

/// The placeholders under these prefixes that the commit of this time made.
pub(crate) async fn placeholders(
    metadata_table: &Reader,
    prefixes: &BTreeSet<String>,
    time: &str,
) -> Result<Vec<Object>> {
    let listings: Vec<_> = prefixes
        .iter()
        .map(|it| metadata_table.objects(it))
        .collect();
    let listed = read_all(listings).await?.into_iter().flatten();
    let is_new = |it: &Object| {
        DataFile::parse(&it.key).is_some_and(|it| it.is_placeholder && it.time == time)
    };
    // One prefix can start another.
    let by_key: BTreeMap<_, _> = listed
        .filter(is_new)
        .map(|it| (it.key.clone(), it))
        .collect();
    Ok(by_key.into_values().collect())
}
