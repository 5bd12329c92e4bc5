//! The contents of instant files and of the properties.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::avro::{Schema, array, map, optional, record};
use crate::hudi::image::{DataFile, Group, Partition, Properties, Role};
use crate::hudi::names::{Instant, Kind, Layout, Stamp, State, TableRole};

/// Plans hold absolute paths.
const BASE: &str = "s3://source/t/";

/// A record that an instant file holds.
#[derive(Clone)]
pub struct Content {
    schema: &'static Schema,
    pub value: Arc<Value>,
    /// Layout V1 writes it as JSON.
    is_commit: bool,
}

impl Content {
    fn new(schema: &'static Schema, value: Value) -> Self {
        Self {
            schema,
            value: Arc::new(value),
            is_commit: false,
        }
    }

    pub fn bytes(&self, layout: Layout) -> Bytes {
        match self.is_commit && layout == Layout::V1 {
            true => self.value.to_string().into(),
            false => self.schema.container(&self.value),
        }
    }
}

type Files = [Arc<DataFile>];

fn string() -> Value {
    "string".into()
}

fn file_id(group: Group) -> String {
    format!("g{}-0", group.id)
}

fn absolute(table_role: TableRole, file: &DataFile) -> String {
    format!("{BASE}{}{}", table_role.root(), file.path())
}

fn by_partition(
    files: &Files,
    entry: impl Fn(Partition, Vec<&Arc<DataFile>>) -> Value,
) -> Map<String, Value> {
    let mut partitions = Map::new();
    for partition in files.iter().map(|file| file.group.partition) {
        if !partitions.contains_key(partition) {
            let inside = files.iter().filter(|it| it.group.partition == partition);
            partitions.insert(partition.to_owned(), entry(partition, inside.collect()));
        }
    }
    partitions
}

fn instant_info(instant: Instant) -> Value {
    let action = instant.kind.action(State::Completed, Layout::V1);
    json!({"commitTime": instant.stamp.to_string(), "action": action})
}

fn instant_info_schema() -> Value {
    let fields = [("commitTime", string()), ("action", string())];
    record("HoodieInstantInfo", &fields)
}

pub fn commit_schema(name: &str, replaces: bool) -> Value {
    // An archive's schema has both kinds of commit, and may define a name only once.
    let stat = record(
        &format!("{name}Stat"),
        &[
            ("fileId", optional("string")),
            ("path", optional("string")),
            ("prevCommit", optional("string")),
            ("partitionPath", optional("string")),
            ("fileSizeInBytes", optional("long")),
            ("cdcStats", optional(map("long"))),
        ],
    );
    let mut fields = vec![
        ("partitionToWriteStats", optional(map(array(stat)))),
        ("operationType", optional("string")),
    ];
    if replaces {
        fields.push(("partitionToReplaceFileIds", optional(map(array("string")))));
    }
    record(name, &fields)
}

pub fn commit(kind: Kind, files: &Files, replaced: &[Group]) -> Content {
    static COMMIT: LazyLock<Schema> =
        LazyLock::new(|| Schema::new(commit_schema("HoodieCommitMetadata", false)));
    static REPLACE: LazyLock<Schema> =
        LazyLock::new(|| Schema::new(commit_schema("HoodieReplaceCommitMetadata", true)));
    let stat = |file: &Arc<DataFile>| {
        let is_changes = |it: &&Arc<DataFile>| it.role == Role::Changes && it.group == file.group;
        let changes = files.iter().find(is_changes);
        json!({
            "fileId": file_id(file.group),
            "path": file.path(),
            "prevCommit": file.previous.map_or("null".to_owned(), |it| it.to_string()),
            "partitionPath": file.group.partition,
            "fileSizeInBytes": file.size,
            "cdcStats": changes.map(|it| json!({it.path(): it.size})),
        })
    };
    let stats = by_partition(files, |_, files| {
        let named = files.into_iter().filter(|it| it.role != Role::Changes);
        named.map(stat).collect()
    });
    let operation = match kind {
        Kind::Compaction => "COMPACT",
        Kind::Clustering => "CLUSTER",
        Kind::Overwrite if files.is_empty() => "DELETE_PARTITION",
        Kind::Overwrite => "INSERT_OVERWRITE",
        _ => "UPSERT",
    };
    let mut value = json!({"partitionToWriteStats": stats, "operationType": operation});
    let replaces = matches!(kind, Kind::Clustering | Kind::Overwrite);
    if replaces {
        let ids = |partition| {
            let inside = replaced.iter().filter(|it| it.partition == partition);
            Value::from_iter(inside.map(|group| file_id(*group)))
        };
        let partitions = replaced.iter().map(|it| (it.partition, ids(it.partition)));
        value["partitionToReplaceFileIds"] = partitions.collect();
    }
    Content {
        is_commit: true,
        ..Content::new(if replaces { &REPLACE } else { &COMMIT }, value)
    }
}

/// An inflight file: a profile of the workload, whose stats name no file.
pub fn workload(partitions: usize) -> Content {
    let stats =
        Value::from_iter((0..partitions).map(|it| (format!("p={it}"), json!([{"fileId": ""}]))));
    let value = json!({"partitionToWriteStats": stats, "operationType": "UPSERT"});
    Content {
        value: Arc::new(value),
        ..commit(Kind::Commit, &[], &[])
    }
}

pub fn compaction_plan(inputs: &Files) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [
            ("baseInstantTime", optional("string")),
            ("deltaFilePaths", optional(array("string"))),
            ("dataFilePath", optional("string")),
            ("fileId", optional("string")),
            ("partitionPath", optional("string")),
        ];
        let operations = array(record("HoodieCompactionOperation", &fields));
        let fields = [("operations", optional(operations))];
        Schema::new(record("HoodieCompactionPlan", &fields))
    });
    let operation = |group: Group| {
        let files = || inputs.iter().filter(|file| file.group == group);
        let logs = files().filter(|file| file.role == Role::Log);
        json!({
            "baseInstantTime": files().map(|file| file.slice).min().map(|it| it.to_string()),
            "deltaFilePaths": Value::from_iter(logs.map(|log| log.name.as_str())),
            "dataFilePath": files().find(|file| file.role == Role::Base).map(|base| &base.name),
            "fileId": file_id(group),
            "partitionPath": group.partition,
        })
    };
    let groups: BTreeSet<Group> = inputs.iter().map(|file| file.group).collect();
    let operations: Value = groups.into_iter().map(operation).collect();
    Content::new(&SCHEMA, json!({"operations": operations}))
}

pub fn replace_plan(kind: Kind) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [("operationType", optional("string"))];
        Schema::new(record("HoodieRequestedReplaceMetadata", &fields))
    });
    let operation = (kind == Kind::Clustering).then_some("CLUSTER");
    Content::new(&SCHEMA, json!({"operationType": operation}))
}

pub fn clean_plan(table_role: TableRole, files: &Files, dropped: &[Partition]) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let file = record("HoodieCleanFileInfo", &[("filePath", optional("string"))]);
        let fields = [
            (
                "filePathsToBeDeletedPerPartition",
                optional(map(array(file))),
            ),
            ("partitionsToBeDeleted", optional(array("string"))),
        ];
        Schema::new(record("HoodieCleanerPlan", &fields))
    });
    let paths = by_partition(files, |_, files| {
        let info = |file: &Arc<DataFile>| json!({"filePath": absolute(table_role, file)});
        files.into_iter().map(info).collect()
    });
    let value =
        json!({"filePathsToBeDeletedPerPartition": paths, "partitionsToBeDeleted": dropped});
    Content::new(&SCHEMA, value)
}

pub fn clean(stamp: Stamp, retained: Stamp, files: &Files, dropped: &[Partition]) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [
            ("partitionPath", string()),
            ("deletePathPatterns", array("string")),
            ("successDeleteFiles", array("string")),
            ("failedDeleteFiles", array("string")),
            ("isPartitionDeleted", optional("boolean")),
        ];
        let partition = record("HoodieCleanPartitionMetadata", &fields);
        let fields = [
            ("startCleanTime", string()),
            ("earliestCommitToRetain", string()),
            ("partitionMetadata", map(partition)),
            ("extraMetadata", optional(map("string"))),
        ];
        Schema::new(record("HoodieCleanMetadata", &fields))
    });
    let partitions = by_partition(files, |partition, files| {
        let names: Value = files.iter().map(|file| file.name.as_str()).collect();
        json!({
            "partitionPath": partition,
            "deletePathPatterns": names,
            "successDeleteFiles": names,
            "failedDeleteFiles": [],
            "isPartitionDeleted": dropped.contains(&partition),
        })
    });
    let value = json!({
        "startCleanTime": stamp.to_string(),
        "earliestCommitToRetain": retained.to_string(),
        "partitionMetadata": partitions,
    });
    Content::new(&SCHEMA, value)
}

pub fn rollback_plan(table_role: TableRole, target: Instant, deleted: &Files) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [
            ("partitionPath", string()),
            ("filesToBeDeleted", array("string")),
        ];
        let request = record("HoodieRollbackRequest", &fields);
        let fields = [
            ("instantToRollback", optional(instant_info_schema())),
            ("RollbackRequests", optional(array(request))),
        ];
        Schema::new(record("HoodieRollbackPlan", &fields))
    });
    let request = |file: &Arc<DataFile>| json!({"partitionPath": file.group.partition, "filesToBeDeleted": [absolute(table_role, file)]});
    let requests: Value = deleted.iter().map(request).collect();
    let value = json!({"instantToRollback": instant_info(target), "RollbackRequests": requests});
    Content::new(&SCHEMA, value)
}

pub(super) fn rollback_schema() -> Value {
    let fields = [
        ("partitionPath", string()),
        ("successDeleteFiles", array("string")),
        ("failedDeleteFiles", array("string")),
        ("rollbackLogFiles", optional(map("long"))),
        ("logFilesFromFailedCommit", optional(map("long"))),
    ];
    let partition = record("HoodieRollbackPartitionMetadata", &fields);
    let fields = [
        ("startRollbackTime", string()),
        ("commitsRollback", array("string")),
        ("partitionMetadata", map(partition)),
        ("instantsRollback", array(instant_info_schema())),
    ];
    record("HoodieRollbackMetadata", &fields)
}

/// What a rollback did to the files of its target.
#[derive(Default)]
pub struct Undoing {
    pub deleted: Vec<Arc<DataFile>>,
    /// Version 6 keeps the failed logs, and adds logs that cancel them.
    pub failed_logs: Vec<Arc<DataFile>>,
    pub command_logs: Vec<Arc<DataFile>>,
}

pub fn rollback(
    table_role: TableRole,
    stamp: Stamp,
    target: Instant,
    undoing: &Undoing,
) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(rollback_schema()));
    let touched = [&undoing.deleted[..], &undoing.command_logs].concat();
    let partitions = by_partition(&touched, |partition, _| {
        let inside = |file: &&Arc<DataFile>| file.group.partition == partition;
        let deleted = undoing.deleted.iter().filter(inside);
        let commands = undoing.command_logs.iter().filter(inside);
        let failed = undoing.failed_logs.iter().filter(inside);
        json!({
            "partitionPath": partition,
            "successDeleteFiles": Value::from_iter(deleted.map(|it| absolute(table_role, it))),
            "failedDeleteFiles": [],
            "rollbackLogFiles": Value::from_iter(commands.map(|it| (absolute(table_role, it), it.size))),
            // Hudi records 1 here, not the size.
            "logFilesFromFailedCommit": Value::from_iter(failed.map(|it| (it.name.clone(), 1))),
        })
    });
    let value = json!({
        "startRollbackTime": stamp.to_string(),
        "commitsRollback": [target.stamp.to_string()],
        "partitionMetadata": partitions,
        "instantsRollback": [instant_info(target)],
    });
    Content::new(&SCHEMA, value)
}

pub fn restore_plan(savepoint: Stamp, victims: &[Instant]) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [
            ("instantsToRollback", array(instant_info_schema())),
            ("savepointToRestoreTimestamp", optional("string")),
        ];
        Schema::new(record("HoodieRestorePlan", &fields))
    });
    let value = json!({
        "instantsToRollback": Value::from_iter(victims.iter().copied().map(instant_info)),
        "savepointToRestoreTimestamp": savepoint.to_string(),
    });
    Content::new(&SCHEMA, value)
}

pub fn restore(stamp: Stamp, rollbacks: &[(Instant, Content)]) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [
            ("startRestoreTime", string()),
            ("instantsToRollback", array("string")),
            ("hoodieRestoreMetadata", map(array(rollback_schema()))),
        ];
        Schema::new(record("HoodieRestoreMetadata", &fields))
    });
    let victims = rollbacks.iter().map(|(victim, _)| victim.stamp.to_string());
    let nested = rollbacks.iter().map(|(_, it)| json!([*it.value]));
    let value = json!({
        "startRestoreTime": stamp.to_string(),
        "instantsToRollback": Value::from_iter(victims.clone()),
        "hoodieRestoreMetadata": Value::from_iter(victims.zip(nested)),
    });
    Content::new(&SCHEMA, value)
}

pub fn savepoint() -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [("savepointedBy", string())];
        Schema::new(record("HoodieSavepointMetadata", &fields))
    });
    Content::new(&SCHEMA, json!({"savepointedBy": "model"}))
}

pub fn index_plan(index: Partition) -> Content {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let fields = [("metadataPartitionPath", optional("string"))];
        let infos = array(record("HoodieIndexPartitionInfo", &fields));
        let fields = [("indexPartitionInfos", optional(infos))];
        Schema::new(record("HoodieIndexPlan", &fields))
    });
    let value = json!({"indexPartitionInfos": [{"metadataPartitionPath": index}]});
    Content::new(&SCHEMA, value)
}

pub fn properties(table_role: TableRole, merge_on_read: bool, properties: &Properties) -> Bytes {
    let Properties {
        version,
        serial,
        available,
        inflight,
        names_index_definitions,
    } = properties;
    let kind = match merge_on_read || table_role == TableRole::Metadata {
        true => "MERGE_ON_READ",
        false => "COPY_ON_WRITE",
    };
    let layout = match Layout::of_version(*version) {
        Layout::V1 => "layout.version=1\nhoodie.archivelog.folder=archived",
        Layout::V2 => {
            "layout.version=2\nhoodie.archivelog.folder=history\n\
             hoodie.timeline.path=timeline\nhoodie.timeline.history.path=history"
        }
    };
    // The checksum is the CRC32 of `database.table`.
    let (name, checksum) = match table_role {
        TableRole::Data => ("t", 3_975_153_383_u32),
        TableRole::Metadata => ("t_metadata", 4_229_199_345),
    };
    let definitions = match names_index_definitions {
        true => "hoodie.table.index.defs.path=.hoodie/.index_defs/index.json\n",
        false => "",
    };
    let (available, inflight) = (available.join(","), inflight.join(","));
    format!(
        "#Update {serial}\nhoodie.database.name=d\nhoodie.table.name={name}\n\
         hoodie.table.type={kind}\nhoodie.table.version={version}\nhoodie.timeline.{layout}\n\
         {definitions}hoodie.table.metadata.partitions={available}\n\
         hoodie.table.metadata.partitions.inflight={inflight}\nhoodie.table.checksum={checksum}\n"
    )
    .into()
}
