//! Files that readers and writers need and that no commit names.

use lakemirror_engine::location::stays_inside;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Problem, Reader, Result};

use super::data_file::is_scratch;
use super::layout::{PROPERTIES, file_name};
use super::properties::Properties;
use super::timeline::{Timeline, is_digits, is_initial};

const INDEX_DEFINITIONS: &str = ".hoodie/.index_defs/";
pub(crate) const SCHEMA_HISTORY: &str = ".hoodie/.schema/";
const WHOLE_FOLDERS: [&str; 3] = [SCHEMA_HISTORY, INDEX_DEFINITIONS, ".hoodie/.bucket_index/"];
/// Most of it is a running writer's own state.
const AUX_FOLDER: &str = ".hoodie/.aux/";
const BOOTSTRAP_INDEX: &str = ".hoodie/.aux/.bootstrap/";
/// Flink's `HoodieCatalog` cannot open a table without it.
const FLINK_OPTIONS: &str = ".hoodie/.aux/table_option.properties";
const INDEX_DEFINITIONS_PATH: &str = "hoodie.table.index.defs.path";

/// The schema history, index definitions, bucket index, bootstrap index and Flink's options.
pub(crate) fn is_auxiliary(key: &str, properties: &Properties) -> bool {
    let mut folders = WHOLE_FOLDERS.iter().chain(&[BOOTSTRAP_INDEX]);
    !is_scratch(file_name(key))
        && (folders.any(|folder| key.starts_with(folder))
            || key == FLINK_OPTIONS
            || index_definitions(properties) == Some(key))
}

pub(crate) async fn list(table: &Reader, properties: &Properties) -> Result<Vec<Object>> {
    let mut prefixes = [&WHOLE_FOLDERS[..], &[AUX_FOLDER]].concat();
    match properties.get(INDEX_DEFINITIONS_PATH) {
        None | Some("") => {}
        Some(path) if !stays_inside(path) => {
            let cause = format!("{INDEX_DEFINITIONS_PATH} is `{path}`, which escapes the table");
            return Err(Problem::invalid(
                table.url(PROPERTIES),
                cause,
                "Correct that property in the source",
            ));
        }
        Some(path) if prefixes.iter().any(|folder| path.starts_with(folder)) => {}
        Some(path) => prefixes.push(path),
    }
    let listings: Vec<_> = prefixes.into_iter().map(|it| table.objects(it)).collect();
    let objects = read_all(listings).await?.into_iter().flatten();
    Ok(objects
        .filter(|object| is_auxiliary(&object.key, properties))
        .collect())
}

/// The file of index definitions, if the properties name one.
pub(crate) fn index_definitions(properties: &Properties) -> Option<&str> {
    let path = properties.get(INDEX_DEFINITIONS_PATH);
    path.filter(|path| stays_inside(path))
}

/// Whether the table has stopped using this file of index definitions.
pub(crate) fn is_dropped_definition(key: &str, properties: &Properties) -> bool {
    key.starts_with(INDEX_DEFINITIONS) && index_definitions(properties) != Some(key)
}

/// It is rewritten in place, so only its content tells whether a copy is current.
pub(crate) fn is_rewritten(key: &str) -> bool {
    key.starts_with(INDEX_DEFINITIONS) || key == FLINK_OPTIONS
}

/// The time of the instant that wrote a schema or a bucket configuration.
pub(crate) fn instant_of(key: &str) -> Option<&str> {
    let (time, _) = file_name(key).split_once(['.', '_'])?;
    (is_digits(time) && !is_initial(time)).then_some(time)
}

/// Whether the file's instant is pending, or began after `timeline` was listed. Any other file
/// takes effect, even one that a rollback left (`PartitionBucketIndexHashingConfig`).
pub(crate) fn awaits_its_instant(key: &str, timeline: &Timeline) -> bool {
    instant_of(key).is_some_and(|time| {
        let mut writes = timeline.at(time).filter(|it| it.id.action.is_write());
        let newest = timeline.iter().next_back();
        writes.any(|it| !it.is_completed()) || newest.is_none_or(|it| it.id.time.as_str() < time)
    })
}
