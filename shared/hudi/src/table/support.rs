//! What a replica cannot hold. Such a table is refused by name, or copied with a warning.

use lakemirror_engine::{Problem, Reader, Result};

use super::data_file::is_data_path;
use super::layout::PROPERTIES;
use super::properties::Properties;

const TIMELINE_ONLY: &str = "Exclude the table, or mirror it in scope `timeline`";
/// `ExternalFilePathUtil` adds it, with the commit's time, to the name of another format's file.
const EXTERNAL_FILE: &str = "_hudiext";

/// From Hudi 1.1 a plug-in can supply the timeline and the listing of files.
pub(crate) fn check_format(table: &Reader, properties: &Properties) -> Result<()> {
    match properties.get("hoodie.table.format") {
        Some(format) if !format.is_empty() && !format.eq_ignore_ascii_case("native") => {
            let cause = format!(
                "hoodie.table.format is `{format}`, and a replica holds only the native format's metadata"
            );
            Err(Problem::invalid(
                table.url(PROPERTIES),
                cause,
                TIMELINE_ONLY,
            ))
        }
        _ => Ok(()),
    }
}

pub(crate) fn is_external(path: &str) -> bool {
    path.ends_with(EXTERNAL_FILE)
}

/// Refuses a path that `instant` names and that is no file of the table's own.
pub(crate) fn check_path(table: &Reader, instant: &str, path: &str) -> Result<()> {
    let (what, remedy) = if !is_data_path(path) {
        (
            "which lies outside the table's data",
            "A replica holds only files under the table's path: exclude the table, or mirror it in scope `timeline`",
        )
    } else if is_external(path) {
        (
            "so the table is Hudi metadata over another format's files, as XTable writes it",
            TIMELINE_ONLY,
        )
    } else {
        return Ok(());
    };
    let cause = format!("it names `{path}`, {what}");
    Err(Problem::invalid(table.url(instant), cause, remedy))
}

pub(crate) fn bootstrap_warning(properties: &Properties) -> Option<Problem> {
    let outside = properties.get("hoodie.bootstrap.base.path")?;
    (!outside.is_empty()).then(|| {
        Problem::invalid(
            outside,
            "the table was bootstrapped from this place, outside its path, and the replica reads those files from there too",
            "Protect that data separately, or rewrite the table so that it holds its own files",
        )
    })
}

/// Whether an Avro schema has a BLOB column (`HoodieSchema`), whose rows can name outside objects.
pub(crate) fn has_blobs(schema: &str) -> bool {
    let types = schema.split("\"logicalType\"").skip(1);
    let mut values = types.map(|rest| rest.trim_start_matches([' ', ':']));
    values.any(|value| value.starts_with("\"blob\""))
}

pub(crate) fn was_created_with_blobs(properties: &Properties) -> bool {
    let schema = properties.get("hoodie.table.create.schema");
    schema.is_some_and(has_blobs)
}

pub(crate) fn blob_warning(table: &Reader) -> Problem {
    Problem::invalid(
        table.location(),
        "it has a BLOB column, and the replica reads a blob with an external path from where it is",
        "Protect those objects separately",
    )
}

/// For an object that is not copied, though no rule says that it is not needed.
pub(crate) fn not_copied(table: &Reader, key: &str) -> Problem {
    Problem::invalid(
        table.url(key),
        "lakemirror does not know this object and cannot copy it safely, so the replica lacks it",
        "If the table needs it, copy it by hand; `lakemirror verify --explain` lists all such objects",
    )
}
