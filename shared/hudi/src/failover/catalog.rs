//! What a catalog's entry must say of a replica, and the statements that point one at it.

use lakemirror_engine::promotion::CatalogTerms;
use lakemirror_engine::{Reader, Result};

use crate::table::metadata_table::{FILES, Indexes};
use crate::table::properties::PropertiesFile;
use crate::table::state::TableState;

/// Hudi's sync skips the partitions of commits up to these, which the replica may never have got.
const SYNC_MARKS: &[&str] = &["last_commit_time_sync", "last_commit_completion_time_sync"];
/// Has Athena take a table's files from its metadata table.
const METADATA_LISTING: &str = "hudi.metadata-listing-enabled";

pub(crate) async fn catalog_terms(table: &Reader) -> Result<Option<CatalogTerms>> {
    let Ok(file) = PropertiesFile::read(table).await? else {
        return Ok(None);
    };
    let lists_files = Indexes::of(&file.properties).available.contains(FILES);
    Ok(Some(CatalogTerms {
        stale_parameters: SYNC_MARKS,
        overrides: match lists_files {
            true => &[],
            false => &[(METADATA_LISTING, "FALSE")],
        },
        ..CatalogTerms::default()
    }))
}

/// The first is a statement, and never a comment.
pub(super) fn statements(table: &TableState) -> Vec<String> {
    let properties = table.properties();
    let is_set = |value: &&str| !value.is_empty();
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    let database = properties.get("hoodie.database.name").filter(is_set);
    let database = database.map(|it| quoted(it) + ".").unwrap_or_default();
    let location = table.reader.location().without_server().to_string();
    let location = location.replace('\\', "\\\\").replace('\'', "\\'");
    let alter = |suffix: &str| {
        let name = quoted(&format!("{}{suffix}", properties.name));
        format!("ALTER TABLE {database}{name} SET LOCATION '{location}';")
    };
    let mut statements = vec![alter("")];
    if properties.is_merge_on_read() {
        statements.push("-- If Hive sync registered these too:".to_owned());
        statements.extend([alter("_ro"), alter("_rt")]);
    }
    statements.push("-- Run in Spark SQL. Other engines leave the SerDe property `path` as it is, and Spark would go on reading the source.".to_owned());
    let partition_fields = properties.get("hoodie.table.partition.fields");
    if partition_fields.filter(is_set).is_some() {
        statements.push("-- Hive and Trino read each partition's own location: then run Hudi's Hive sync on the new location, with hoodie.meta.sync.incremental=false.".to_owned());
    }
    statements
}
