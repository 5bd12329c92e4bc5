//! What a table's options (`CoreOptions`) mean for a copy of its folder.

use std::collections::BTreeSet;

use lakemirror_engine::{Problem, Reader, Result, Scope};

use crate::metadata::Schema;
use crate::names::Branch;

pub const NOT_AVRO_REMEDY: &str =
    "Rewrite the table with 'manifest.format' = 'avro', or leave it out with --exclude";
pub const EXTERNAL_REMEDY: &str =
    "Rewrite the table with all its files inside its folder, or leave it out with --exclude";
const TYPE_REMEDY: &str = "Leave it out with --exclude, and copy its folder with another tool";

fn value_of<'s>(schema: &'s Schema, option: &str) -> Option<&'s str> {
    schema.option(option).filter(|it| !it.trim().is_empty())
}

/// Whether snapshots describe the table. For the other `TableType`s the content is whatever lies
/// in the folder.
pub fn has_snapshots(schema: &Schema) -> bool {
    let is = |kind| schema.option_is("type", kind);
    value_of(schema, "type").is_none() || is("table") || is("materialized-table")
}

pub fn produces_changelogs(schema: &Schema) -> bool {
    let producer = "changelog-producer";
    value_of(schema, producer).is_some() && !schema.option_is(producer, "none")
}

/// Refuses a table whose content its snapshots do not name, or its folder does not hold.
pub fn refuse_unsupported(table: &Reader, schema: &Schema, scope: Scope) -> Result<()> {
    let strategy = "data-file.external-paths.strategy";
    let writes_outside =
        value_of(schema, strategy).is_some() && !schema.option_is(strategy, "none");
    let external = ("external paths are not supported", EXTERNAL_REMEDY);
    let refusals = [
        (
            "type",
            !has_snapshots(schema),
            ("only tables with snapshots are supported", TYPE_REMEDY),
        ),
        (
            "manifest.format",
            !schema.option_is("manifest.format", "avro"),
            ("only Avro manifests are supported", NOT_AVRO_REMEDY),
        ),
        ("data-file.external-paths", writes_outside, external),
        ("global-index.external-path", true, external),
        (
            "blob-external-storage-path",
            scope == Scope::Table,
            external,
        ),
    ];
    for (option, is_refused, (why, remedy)) in refusals {
        if let Some(value) = value_of(schema, option).filter(|_| is_refused) {
            let cause = format!("its option '{option}' is '{value}', and {why}");
            return Err(Problem::invalid(table.location(), cause, remedy));
        }
    }
    Ok(())
}

/// A warning for each option whose columns hold references, inside data files, to other places.
pub fn outside_blobs(table: &Reader, schema: &Schema) -> Vec<Problem> {
    let options = [
        "blob-descriptor-field",
        "blob.stored-descriptor-fields",
        "blob-view-field",
    ];
    let warning = |option| {
        let columns = value_of(schema, option)?;
        let cause = format!(
            "its option '{option}' is '{columns}', so rows refer to blobs outside the table, \
             which a replica reads from where they are"
        );
        let remedy = "Replicate those blobs too, if the replica must do without the source";
        Some(Problem::invalid(table.location(), cause, remedy))
    };
    options.into_iter().filter_map(warning).collect()
}

/// The branches that a read of the main branch opens too (`FileStoreTableFactory`).
pub fn branches_read(schema: &Schema) -> BTreeSet<Branch> {
    let mut options = vec!["scan.fallback-branch", "scan.primary-branch"];
    if schema.is_on("chain-table.enabled") {
        options.extend([
            "scan.fallback-snapshot-branch",
            "scan.fallback-delta-branch",
        ]);
    }
    let names = options.into_iter().filter_map(|it| value_of(schema, it));
    (names.filter(|name| *name != "main"))
        .map(|name| Branch::Named(name.to_owned()))
        .collect()
}
