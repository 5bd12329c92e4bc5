//! Metadata without its schema. When Hudi 1.0 upgrades a table, it moves each V1 archive record
//! into the history as a bare Avro value, in the shape of that release's classes.

use std::sync::LazyLock;

use serde_json::{Value, json};

use lakemirror_avro::Malformed;
use lakemirror_avro::Schema;
use lakemirror_avro::Visit;

type Lazy = LazyLock<Result<Schema, Malformed>>;

static COMMIT: Lazy = LazyLock::new(|| parse(&commit()));
static REPLACE_COMMIT: Lazy = LazyLock::new(|| {
    let replaced = ("partitionToReplaceFileIds", optional(map(texts())));
    parse(&[commit(), vec![replaced]].concat())
});
static CLEAN: Lazy = LazyLock::new(|| parse(&clean()));
static ROLLBACK: Lazy = LazyLock::new(|| parse(&rollback()));

/// `action` is as completed.
pub fn walk(action: &str, mut bytes: &[u8], visit: &mut Visit<'_>) -> Result<(), Malformed> {
    let unknown = || Malformed::new("it is neither Avro nor JSON");
    let schema = match action {
        "commit" | "deltacommit" => &COMMIT,
        "replacecommit" => &REPLACE_COMMIT,
        "clean" => &CLEAN,
        "rollback" => &ROLLBACK,
        _ => return Err(unknown()),
    };
    let schema = schema.as_ref().map_err(Malformed::clone)?;
    let walked = schema.walk(&mut bytes, 1, visit);
    walked
        .ok()
        .filter(|()| bytes.is_empty())
        .ok_or_else(unknown)
}

type Fields = Vec<(&'static str, Value)>;

fn commit() -> Fields {
    let text = |names| alike(names, &optional(json!("string")));
    let long = |names| alike(names, &optional(json!("long")));
    let times = long("totalScanTime totalCreateTime totalUpsertTime");
    let write_stat = [
        text("fileId path prevCommit"),
        long("numWrites numDeletes numUpdateWrites totalWriteBytes totalWriteErrors"),
        text("partitionPath"),
        long("totalLogRecords totalLogFiles totalUpdatedRecordsCompacted numInserts"),
        long("totalLogBlocks totalCorruptLogBlock totalRollbackBlocks fileSizeInBytes"),
        long("logVersion logOffset"),
        text("baseFile"),
        alike("logFiles", &optional(texts())),
        alike("cdcStats", &optional(map(json!("long")))),
        text("prevBaseFile"),
        long("minEventTime maxEventTime"),
        alike("runtimeStats", &optional(record(&times))),
        long("totalLogFilesCompacted totalLogReadTimeMs totalLogSizeCompacted"),
        text("tempPath"),
        long("numUpdates"),
    ];
    let write_stats = map(array(record(&write_stat.concat())));
    vec![
        ("partitionToWriteStats", optional(write_stats)),
        ("compacted", optional(json!("boolean"))),
        ("extraMetadata", optional(map(json!("string")))),
        ("version", json!(["int", "null"])),
        ("operationType", optional(json!("string"))),
    ]
}

fn clean() -> Fields {
    let partition = [
        alike("partitionPath policy", &json!("string")),
        alike(
            "deletePathPatterns successDeleteFiles failedDeleteFiles",
            &texts(),
        ),
        alike("isPartitionDeleted", &optional(json!("boolean"))),
    ];
    let partitions = map(record(&partition.concat()));
    vec![
        ("startCleanTime", json!("string")),
        ("timeTakenInMillis", json!("long")),
        ("totalFilesDeleted", json!("int")),
        ("earliestCommitToRetain", json!("string")),
        ("lastCompletedCommitTimestamp", json!("string")),
        ("partitionMetadata", partitions.clone()),
        ("version", json!(["int", "null"])),
        ("bootstrapPartitionMetadata", optional(partitions)),
        ("extraMetadata", optional(map(json!("string")))),
    ]
}

fn rollback() -> Fields {
    let partition = [
        alike("partitionPath", &json!("string")),
        alike("successDeleteFiles failedDeleteFiles", &texts()),
        alike(
            "rollbackLogFiles logFilesFromFailedCommit",
            &optional(map(json!("long"))),
        ),
    ];
    let instant = alike("commitTime action", &json!("string"));
    vec![
        ("startRollbackTime", json!("string")),
        ("timeTakenInMillis", json!("long")),
        ("totalFilesDeleted", json!("int")),
        ("commitsRollback", texts()),
        ("partitionMetadata", map(record(&partition.concat()))),
        ("version", json!(["int", "null"])),
        ("instantsRollback", array(record(&instant))),
    ]
}

fn parse(fields: &[(&str, Value)]) -> Result<Schema, Malformed> {
    Schema::parse(record(fields).to_string().as_bytes())
}

fn alike(names: &'static str, kind: &Value) -> Fields {
    names.split(' ').map(|name| (name, kind.clone())).collect()
}

fn record(fields: &[(&str, Value)]) -> Value {
    let fields = fields
        .iter()
        .map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "fields": fields.collect::<Value>()})
}

fn optional(kind: Value) -> Value {
    json!(["null", kind])
}

fn map(values: Value) -> Value {
    json!({"type": "map", "values": values})
}

fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn texts() -> Value {
    array(json!("string"))
}
