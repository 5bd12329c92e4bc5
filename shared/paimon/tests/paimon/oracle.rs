//! Says what a snapshot needs, with `apache_avro` and by file name alone, so that it shares no
//! decoder and no path rule with the code under test.

use std::collections::{BTreeMap, BTreeSet};

use apache_avro::types::Value;
use bytes::Bytes;
use lakemirror_engine::Scope;
use lakemirror_test_support::{Op, Recording};

pub type Files = BTreeMap<String, Bytes>;

pub struct Oracle {
    /// The keys that each snapshot, tag and changelog of a recording needs, by its content.
    needs: BTreeMap<Bytes, BTreeSet<String>>,
    scope: Scope,
}

fn file_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap()
}

/// The folder of the line that a snapshot or tag belongs to.
pub fn line_of_root(key: &str) -> Option<&str> {
    let (line, _) = key
        .split_once("snapshot/snapshot-")
        .or(key.split_once("tag/tag-"))?;
    Some(line)
}

pub fn is_record(key: &str) -> bool {
    let folder = key.rsplit('/').nth(1);
    matches!(folder, Some("schema" | "snapshot" | "changelog" | "tag"))
}

fn rows(bytes: &[u8]) -> Vec<serde_json::Value> {
    let reader = apache_avro::Reader::new(bytes).unwrap();
    reader
        .map(|row: Result<Value, _>| row.unwrap().try_into().unwrap())
        .collect()
}

fn names(row: &serde_json::Value) -> Vec<String> {
    let extras = row["_EXTRA_FILES"].as_array().into_iter().flatten();
    let all = std::iter::once(&row["_FILE_NAME"]).chain(extras);
    all.map(|name| name.as_str().unwrap().to_owned()).collect()
}

impl Oracle {
    pub fn new(recording: &Recording, scope: Scope) -> Self {
        let puts = recording.ops().filter_map(|op| match op {
            Op::Put { key, bytes, .. } => Some((key.as_str(), bytes)),
            Op::Delete { .. } => None,
        });
        let puts: Vec<_> = puts.collect();
        let by_name: BTreeMap<_, _> = puts.iter().map(|&put| (file_name(put.0), put)).collect();
        let mut decoded = BTreeMap::new();
        let mut read = |name: &str| -> Vec<serde_json::Value> {
            decoded
                .entry(name.to_owned())
                .or_insert_with(|| rows(by_name[name].1))
                .clone()
        };
        let mut needs = BTreeMap::new();
        for (_, bytes) in puts.iter().filter(|(key, _)| line_of_root(key).is_some()) {
            let snapshot: serde_json::Value = serde_json::from_slice(bytes).unwrap();
            let (mut named, mut live) = (Vec::new(), BTreeMap::new());
            for list in
                ["baseManifestList", "deltaManifestList"].map(|it| snapshot[it].as_str().unwrap())
            {
                named.push(list.to_owned());
                for manifest in read(list).iter().map(names) {
                    for entry in read(&manifest[0]) {
                        let identity = (names(&entry["_FILE"]), entry["_FILE"]["_LEVEL"].as_i64());
                        *live.entry(identity).or_insert(true) &= entry["_KIND"] == 0;
                    }
                    named.extend(manifest);
                }
            }
            named.extend(
                live.into_iter()
                    .filter(|(_, live)| *live)
                    .flat_map(|((names, _), _)| names),
            );
            if let Some(index) = snapshot["indexManifest"].as_str() {
                named.push(index.to_owned());
                named.extend(read(index).iter().flat_map(names));
            }
            named.extend(snapshot["statistics"].as_str().map(str::to_owned));
            let keys = named.iter().filter_map(|name| by_name.get(name.as_str()));
            needs.insert(
                (*bytes).clone(),
                keys.map(|(key, _)| (*key).to_owned()).collect(),
            );
        }
        Self { needs, scope }
    }

    pub fn without_recording(scope: Scope) -> Self {
        let needs = BTreeMap::new();
        Self { needs, scope }
    }

    pub fn in_scope(&self, key: &str) -> bool {
        self.scope == Scope::Table || is_record(key) || key.starts_with("manifest/")
    }

    /// The keys in scope that the snapshots and tags among `files` need.
    pub fn needed(&self, files: &Files) -> BTreeSet<String> {
        let mut needed = BTreeSet::new();
        for (key, bytes) in files {
            let Some(line) = line_of_root(key) else {
                continue;
            };
            let snapshot: serde_json::Value = serde_json::from_slice(bytes).unwrap();
            needed.insert(format!("{line}schema/schema-{}", snapshot["schemaId"]));
            needed.extend(
                self.needs[bytes]
                    .iter()
                    .filter(|key| self.in_scope(key))
                    .cloned(),
            );
        }
        needed
    }

    /// Every snapshot and tag is whole, and no LATEST dangles.
    pub fn check(&self, mirror: &Files) -> Result<(), String> {
        let hinted = mirror.iter().filter_map(|(key, id)| {
            let line = key.strip_suffix("snapshot/LATEST")?;
            Some(format!(
                "{line}snapshot/snapshot-{}",
                str::from_utf8(id).unwrap()
            ))
        });
        match self
            .needed(mirror)
            .into_iter()
            .chain(hinted)
            .find(|key| !mirror.contains_key(key))
        {
            Some(key) => Err(format!("the mirror names {key} and lacks it")),
            None => Ok(()),
        }
    }
}
