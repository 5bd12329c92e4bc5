//! The plan of a clean that deletes nothing.

use apache_avro::types::Value;
use apache_avro::{Schema, Writer};
use bytes::Bytes;
use lakemirror_avro::Malformed;
use serde_json::json;

/// Hudi resolves a file against its own `HoodieCleanerPlan`, so fields with a default are left
/// out. It iterates over the files to delete, so those are empty and not null.
pub fn without_files(earliest_commit_to_retain: &str) -> Result<Bytes, Malformed> {
    let field = |name: &str, kind| json!({"name": name, "type": kind});
    let record = |name: &str, fields| {
        let namespace = "org.apache.hudi.avro.model";
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
    };
    let instant_fields = ["timestamp", "action", "state"].map(|name| field(name, json!("string")));
    let instant = record("HoodieActionInstant", json!(instant_fields));
    let file = record("HoodieCleanFileInfo", json!([]));
    let files = json!({"type": "map", "values": {"type": "array", "items": file}});
    let fields = json!([
        field("earliestInstantToRetain", json!(["null", instant])),
        field("policy", json!("string")),
        field("version", json!("int")),
        field("filePathsToBeDeletedPerPartition", files),
    ]);
    let retained = json!({
        "timestamp": earliest_commit_to_retain, "action": "commit", "state": "COMPLETED"
    });
    let plan = json!({
        "earliestInstantToRetain": (!earliest_commit_to_retain.is_empty()).then_some(retained),
        "policy": "KEEP_LATEST_COMMITS",
        "version": 2,
        "filePathsToBeDeletedPerPartition": {},
    });
    let encode = || {
        let schema = Schema::parse(record("HoodieCleanerPlan", fields))?;
        let mut writer = Writer::builder()
            .schema(&schema)
            .writer(Vec::new())
            .marker([0; 16])
            .build()?;
        writer.append_value(Value::try_from(plan)?.resolve(&schema)?)?;
        writer.into_inner()
    };
    encode().map(Bytes::from).map_err(Malformed::new)
}
