//! Recognising tables of formats that are not mirrored, so that they can be named.

use crate::problem::Result;
use crate::storage::reader::Reader;
use crate::storage::store::{ListRequest, Page};

pub(super) const DELTA: &str = "delta";
pub(super) const DELTA_LOG: &str = "_delta_log/";
const ICEBERG_METADATA: &str = "metadata/";
const FILE_KINDS: [(&str, &str); 2] = [(".parquet", "parquet"), (".orc", "orc")];

/// The formats that have metadata in `folder`, given the first page of its delimited listing.
pub(super) async fn metadata_kinds(
    folder: &Reader,
    first_page: &Page,
) -> Result<Vec<&'static str>> {
    let is_listed = |name: &str| first_page.folders.iter().any(|it| it == name);
    // Partitions can fill the first page.
    let may_follow = |name: &str| {
        first_page.next.is_some()
            && first_page
                .folders
                .last()
                .is_none_or(|it| it.as_str() < name)
    };
    let files = async |name: &str| {
        let page = folder.full_page(&ListRequest::delimited(name)).await;
        page.map(|page| page.objects)
    };
    let mut kinds = Vec::new();
    if is_listed(DELTA_LOG) || (may_follow(DELTA_LOG) && !files(DELTA_LOG).await?.is_empty()) {
        kinds.push(DELTA);
    }
    if (is_listed(ICEBERG_METADATA) || may_follow(ICEBERG_METADATA))
        && (files(ICEBERG_METADATA).await?.iter()).any(|it| is_iceberg_metadata(&it.key))
    {
        kinds.push("iceberg");
    }
    Ok(kinds)
}

/// Table metadata, or one of the manifests (`UUID-m0.avro`) that can fill a page before it.
fn is_iceberg_metadata(key: &str) -> bool {
    let manifest = key
        .strip_suffix(".avro")
        .and_then(|it| it.rsplit_once("-m"));
    key.ends_with(".metadata.json")
        || key.ends_with(".metadata.json.gz")
        || manifest.is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

/// The kinds of data file that lie in a folder itself.
pub(super) fn file_kinds(page: &Page) -> impl Iterator<Item = &'static str> {
    let has = |ending: &str| page.objects.iter().any(|it| it.key.ends_with(ending));
    (FILE_KINDS.into_iter()).filter_map(move |(ending, kind)| has(ending).then_some(kind))
}

/// `path` without the last folders that look like partitions: `day=1`, `2024/03`, `2024-03-01`.
pub(super) fn above_partitions(mut path: &str) -> &str {
    loop {
        let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_date = name.chars().all(|c| c.is_ascii_digit() || c == '-');
        if name.is_empty() || !(is_date || name.contains('=')) {
            return path;
        }
        path = above;
    }
}
