//! Small invented tables, for situations that no recording has.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use apache_avro::types::Value as Avro;
use bytes::Bytes;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::reading::PROPERTIES;
use crate::rig::Rig;

pub const P6: &str = "hoodie.database.name=d\nhoodie.table.name=t\nhoodie.table.type=COPY_ON_WRITE\n\
    hoodie.table.version=6\nhoodie.timeline.layout.version=1\nhoodie.archivelog.folder=archived\n";
pub const HISTORY: &str = ".hoodie/timeline/history/";

pub fn p8() -> String {
    P6.replace("version=6", "version=8")
        .replace("version=1", "version=2")
        .replace("archived", "history")
        + "hoodie.timeline.path=timeline\nhoodie.timeline.history.path=history\n"
}

/// The `n`th instant time.
pub fn t(n: u32) -> String {
    format!("202603011{n:08}")
}

/// The base file that instant `n` writes in the only file group.
pub fn f(n: u32) -> String {
    format!("p/f1-0_0-1-1_{}.parquet", t(n))
}

pub fn commit_json(paths: &[String]) -> String {
    let mut partitions: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for path in paths {
        let partition = path.rsplit_once('/').map_or("", |(partition, _)| partition);
        partitions
            .entry(partition)
            .or_default()
            .push(json!({"path": path, "fileSizeInBytes": 4}));
    }
    json!({"partitionToWriteStats": partitions}).to_string()
}

/// A container whose schema is taken from the value. Objects under `maps` become Avro maps.
pub fn avro(value: &Value, maps: &[&str]) -> Bytes {
    fn schema(value: &Value, name: &str, maps: &[&str]) -> Value {
        let of_first = |first: Option<&Value>| {
            first.map_or(json!("string"), |it| {
                schema(it, &format!("{name}Item"), maps)
            })
        };
        match value {
            Value::Bool(_) => json!("boolean"),
            Value::Number(_) => json!("long"),
            Value::Array(items) => json!({"type": "array", "items": of_first(items.first())}),
            Value::Object(entries) if maps.contains(&name) => {
                json!({"type": "map", "values": of_first(entries.values().next())})
            }
            Value::Object(fields) => {
                let fields: Vec<Value> = fields
                    .iter()
                    .map(|(name, it)| json!({"name": name, "type": schema(it, name, maps)}))
                    .collect();
                json!({"type": "record", "name": name, "fields": fields})
            }
            _ => json!("string"),
        }
    }
    let schema = apache_avro::Schema::parse(schema(value, "Root", maps)).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    writer
        .append_value(
            Avro::try_from(value.clone())
                .unwrap()
                .resolve(&schema)
                .unwrap(),
        )
        .unwrap();
    writer.into_inner().unwrap().into()
}

pub fn clean_metadata(paths: &[String], retained: u32, extra: &Value) -> Bytes {
    let mut names: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (partition, name) in paths.iter().filter_map(|path| path.rsplit_once('/')) {
        names.entry(partition).or_default().push(name);
    }
    let partitions: BTreeMap<_, _> = names
        .into_iter()
        .map(|(partition, names)| {
            (
                partition,
                json!({"deletePathPatterns": names, "isPartitionDeleted": false}),
            )
        })
        .collect();
    let metadata = json!({"earliestCommitToRetain": t(retained), "partitionMetadata": partitions, "extraMetadata": extra});
    avro(&metadata, &["partitionMetadata", "extraMetadata"])
}

/// `deleted`, `failed` and `commands` lie in one partition.
pub fn rollback_metadata(
    target: u32,
    partition: &str,
    deleted: &[String],
    failed: &[String],
    commands: &[String],
) -> Bytes {
    let absolute = |path: &String| format!("s3://src/t/{path}");
    let logs = |paths: &[String]| -> BTreeMap<String, u32> {
        paths.iter().map(|path| (absolute(path), 4)).collect()
    };
    let files = json!({
        "successDeleteFiles": deleted.iter().map(absolute).collect::<Vec<_>>(),
        "logFilesFromFailedCommit": logs(failed),
        "rollbackLogFiles": logs(commands),
    });
    let metadata = json!({"commitsRollback": [t(target)], "partitionMetadata": {partition: files}});
    avro(
        &metadata,
        &[
            "partitionMetadata",
            "logFilesFromFailedCommit",
            "rollbackLogFiles",
        ],
    )
}

/// Writes a table, or its metadata table, one request at a time.
pub struct Writer<'r> {
    pub rig: &'r Rig,
    pub root: &'static str,
    pub is_v2: bool,
}

impl<'r> Writer<'r> {
    pub fn create(rig: &'r Rig, root: &'static str, properties: &str) -> Self {
        rig.put(&format!("{root}{PROPERTIES}"), properties.to_owned());
        let is_v2 = properties.contains("layout.version=2");
        Self { rig, root, is_v2 }
    }

    /// The key of a file of instant `n`, such as `commit` or `clean.inflight`.
    pub fn key(&self, n: u32, suffix: &str) -> String {
        let is_completed = !suffix.ends_with("requested") && !suffix.ends_with("inflight");
        match self.is_v2 {
            true if is_completed => {
                format!("{}.hoodie/timeline/{}_{}.{suffix}", self.root, t(n), t(n))
            }
            true => format!("{}.hoodie/timeline/{}.{suffix}", self.root, t(n)),
            false => format!("{}.hoodie/{}.{suffix}", self.root, t(n)),
        }
    }

    pub fn begin(&self, n: u32, action: &str) {
        let inflight = if action == "commit" {
            "inflight".to_owned()
        } else {
            format!("{action}.inflight")
        };
        let plan = if matches!(action, "commit" | "deltacommit") {
            ""
        } else {
            "{}"
        };
        self.rig
            .put(&self.key(n, &format!("{action}.requested")), plan);
        self.rig.put(&self.key(n, &inflight), "");
    }

    pub fn put_files(&self, paths: &[String]) {
        for path in paths {
            let partition = if self.root.is_empty() {
                path.rsplit_once('/')
            } else {
                path.split_once('/')
            };
            let marker = format!(
                "{}{}/.hoodie_partition_metadata",
                self.root,
                partition.unwrap().0
            );
            if self
                .rig
                .memory()
                .bytes(&self.rig.subscription.source, &marker)
                .is_none()
            {
                self.rig.put(&marker, "partitionDepth=1");
            }
            self.rig.put(&format!("{}{path}", self.root), "PAR1");
        }
    }

    /// `action` as it is while pending.
    pub fn write(&self, n: u32, action: &str, paths: &[String]) {
        self.begin(n, action);
        self.put_files(paths);
        let completed = match action {
            "compaction" => "commit",
            "logcompaction" => "deltacommit",
            other => other,
        };
        self.rig.put(&self.key(n, completed), commit_json(paths));
    }

    pub fn commits(&self, instants: impl IntoIterator<Item = u32>) {
        instants
            .into_iter()
            .for_each(|n| self.write(n, "commit", &[f(n)]));
    }

    pub fn clean(&self, n: u32, paths: &[String], extra: &Value) {
        self.begin(n, "clean");
        for path in paths {
            self.rig.memory().remove(
                &self.rig.subscription.source,
                &format!("{}{path}", self.root),
            );
        }
        self.rig
            .put(&self.key(n, "clean"), clean_metadata(paths, n - 1, extra));
    }

    /// Removes every file of instant `n` from the active timeline.
    pub fn forget(&self, n: u32) {
        self.rig
            .remove(self.key(n, "inflight").trim_end_matches(".inflight"));
    }

    /// Moves the completed instants in `range` into a first V2 history file.
    pub fn archive(&self, range: RangeInclusive<u32>) {
        let (folder, source) = (format!("{}.hoodie/timeline/", self.root), self.rig.source());
        let mut columns: [Vec<ByteArray>; 4] = Default::default();
        for n in range.clone() {
            let prefix = format!("{folder}{}_", t(n));
            for (key, bytes) in source.iter().filter(|(key, _)| key.starts_with(&prefix)) {
                let (completion, action) = key[prefix.len()..].split_once('.').unwrap();
                let row = [
                    t(n).as_bytes(),
                    completion.as_bytes(),
                    action.as_bytes(),
                    bytes,
                ]
                .map(Vec::from);
                columns
                    .iter_mut()
                    .zip(row)
                    .for_each(|(column, value)| column.push(value.into()));
            }
        }
        let schema = "message row { required binary instantTime; required binary completionTime; \
                      required binary action; required binary metadata; }";
        let schema = parse_message_type(schema).unwrap().into();
        let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        for values in &columns {
            let mut column = group.next_column().unwrap().unwrap();
            column
                .typed::<ByteArrayType>()
                .write_batch(values, None, None)
                .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
        let bytes = file.into_inner().unwrap();
        let name = format!("{}_{}_0.parquet", t(*range.start()), t(*range.end()));
        let manifest = json!({"files": [{"fileName": name, "fileLen": bytes.len()}]});
        self.rig.put(&format!("{folder}history/{name}"), bytes);
        self.rig
            .put(&format!("{folder}history/manifest_1"), manifest.to_string());
        self.rig.put(&format!("{folder}history/_version_"), "1");
        range.for_each(|n| self.forget(n));
    }

    /// Makes `ranges` the live history. Its parquets hold only their magic.
    pub fn set_history(&self, version: u64, ranges: &[(u32, u32, u32)]) {
        let names: Vec<String> = ranges
            .iter()
            .map(|(first, last, level)| format!("{}_{}_{level}.parquet", t(*first), t(*last)))
            .collect();
        for name in names
            .iter()
            .filter(|name| !self.rig.source().contains_key(&format!("{HISTORY}{name}")))
        {
            self.rig.put(&format!("{HISTORY}{name}"), "PAR1");
        }
        let files: Vec<Value> = names
            .iter()
            .map(|name| json!({"fileName": name, "fileLen": 4}))
            .collect();
        self.rig.put(
            &format!("{HISTORY}manifest_{version}"),
            json!({"files": files}).to_string(),
        );
        self.rig
            .put(&format!("{HISTORY}_version_"), version.to_string());
    }
}
