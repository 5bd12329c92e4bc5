//! A Paimon writer's requests, in the order in which the Java library makes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::avro;
use super::table::{Commit, DataFile, Entry, Line, Stored};
use crate::{Files, Rng, START, SourceRequest};

pub const MAIN: &str = "";

#[derive(Clone, Copy)]
pub enum Change {
    Append,
    /// Replaces some of the oldest files.
    Compact,
    Overwrite,
    /// Deletes a file from one level, and adds it to the next.
    Upgrade,
}

pub struct Writer {
    pub rng: Rng,
    pub script: Vec<SourceRequest>,
    pub source: Files,
    /// By folder: [`MAIN`], or `branch/branch-NAME/`.
    pub lines: BTreeMap<String, Line>,
    /// Every commit that was ever made, by its bytes.
    pub commits: BTreeMap<Bytes, Arc<Commit>>,
    /// For each commit, the requests with which the source began to take it back.
    pub undone: Vec<(usize, Bytes)>,
    pub makes_changelogs: bool,
    pub retains_changelogs: bool,
    /// Its data files have the same names in every partition, as after a migration from Hive.
    pub repeats_names: bool,
    pub favours_branches: bool,
    files_by_partition: [u64; 2],
    now: Duration,
    names: u64,
}

impl Writer {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            makes_changelogs: rng.percent(40),
            retains_changelogs: rng.percent(30),
            repeats_names: rng.percent(20),
            favours_branches: false,
            files_by_partition: [0; 2],
            rng,
            script: Vec::new(),
            source: Files::new(),
            lines: BTreeMap::new(),
            commits: BTreeMap::new(),
            undone: Vec::new(),
            now: Duration::ZERO,
            names: 0,
        }
    }

    pub fn pause(&mut self) {
        let longest = self.rng.pick(&[20, 500, 6000]);
        self.now += self.rng.millis(0..=longest);
    }

    /// Long enough for an undisturbed mirror to see each operation alone.
    pub fn rest(&mut self) {
        self.now += Duration::from_secs(5);
    }

    fn request(&mut self, key: String, bytes: Option<Bytes>) {
        let longest = if self.rng.percent(5) { 700 } else { 25 };
        self.now += self.rng.millis(1..=longest);
        self.script.push(SourceRequest {
            at: self.now,
            key,
            bytes,
        });
    }

    pub fn put(&mut self, key: String, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.source.insert(key.clone(), bytes.clone());
        self.request(key, Some(bytes));
    }

    pub fn delete(&mut self, key: String) {
        if self.source.remove(&key).is_some() {
            self.request(key, None);
        }
    }

    pub fn line(&mut self, folder: &str) -> &mut Line {
        self.lines.entry(folder.to_owned()).or_default()
    }

    pub fn unique(&mut self) -> u64 {
        self.names += 1;
        self.names
    }

    fn store(&mut self, prefix: &str, bytes: Option<Bytes>) -> Stored {
        let key = format!("{prefix}-{}", self.unique());
        let bytes = bytes.unwrap_or_else(|| key.clone().into());
        let size = bytes.len();
        self.put(key.clone(), bytes);
        Stored { key, size }
    }

    pub fn add_schema(&mut self, folder: &str) {
        let id = self.line(folder).schemas.len();
        let schema = json!({
            "id": id,
            "fields": [{"id": 0, "name": "p", "type": "INT"}],
            "partitionKeys": ["p"],
            "primaryKeys": [],
            "options": {"changelog-producer": if self.makes_changelogs { "input" } else { "none" }},
            // Of one length, so that only their content tells two schemas apart.
            "timeMillis": (START + self.now).timestamp_millis(),
        });
        let bytes = Bytes::from(schema.to_string());
        self.line(folder).schemas.push(bytes.clone());
        self.put(format!("{folder}schema/schema-{id}"), bytes);
    }

    fn data_file(&mut self, kind: &str) -> DataFile {
        let partition = self.rng.within(0..=1);
        let prefix = format!("p={partition}/bucket-0/{kind}");
        let extra = self
            .rng
            .percent(20)
            .then(|| self.store(&format!("{prefix}-extra"), None));
        let stored = if self.repeats_names {
            let count = &mut self.files_by_partition[partition as usize];
            *count += 1;
            let key = format!("{prefix}-part-{count}");
            self.put(key.clone(), key.clone());
            Stored {
                size: key.len(),
                key,
            }
        } else {
            self.store(&prefix, None)
        };
        DataFile {
            stored,
            extra,
            partition,
            level: 0,
        }
    }

    fn manifest(&mut self, entries: &[Entry]) -> Stored {
        self.store("manifest/manifest", Some(avro::manifest(entries)))
    }

    fn list(&mut self, manifests: &[Stored]) -> Stored {
        self.store("manifest/manifest-list", Some(avro::list(manifests.iter())))
    }

    fn entries(&mut self, change: Change, live: &[DataFile]) -> Vec<Entry> {
        let entry = |added, file| Entry { added, file };
        let (replaced, added) = match (change, live.first()) {
            (Change::Upgrade, Some(file)) => (
                1,
                DataFile {
                    level: file.level + 1,
                    ..file.clone()
                },
            ),
            (Change::Overwrite, _) => (live.len(), self.data_file("data")),
            (Change::Compact, Some(_)) => (1 + self.rng.index(live.len()), self.data_file("data")),
            _ => (0, self.data_file("data")),
        };
        let removed = live[..replaced]
            .iter()
            .map(|file| entry(false, file.clone()));
        removed.chain([entry(true, added)]).collect()
    }

    pub fn commit(&mut self, folder: &str) {
        let change = match self.rng.within(0..=5) {
            0 => Change::Upgrade,
            1 | 2 => Change::Compact,
            _ => Change::Append,
        };
        self.commit_change(folder, change);
    }

    pub fn commit_change(&mut self, folder: &str, change: Change) {
        let parent = self.line(folder).newest().unwrap_or_default();
        let entries = self.entries(change, &parent.live);
        let (added, removed): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.added);
        let mut live = parent.live[removed.len()..].to_vec();
        live.extend(added.iter().map(|entry| entry.file.clone()));

        let mut manifests = parent.manifests.clone();
        if manifests.len() > 2 && self.rng.percent(40) {
            let merged = parent.live.iter().map(|file| Entry {
                added: true,
                file: file.clone(),
            });
            manifests = vec![self.manifest(&merged.collect::<Vec<_>>())];
        }
        let base = self.list(&manifests);
        let own = self.manifest(&entries);
        let delta = self.list(std::slice::from_ref(&own));
        manifests.push(own);
        // A producer may have nothing to say of a commit that only rewrites files.
        let has_changelog = self.makes_changelogs && (removed.is_empty() || self.rng.percent(50));
        let (changelog_list, changelog) = has_changelog.then(|| self.changelog()).unzip();
        let changelog = changelog.unwrap_or_default();
        let changes = match self.makes_changelogs {
            true => changelog.clone(),
            false => ([&base, &delta].into_iter().chain(&manifests))
                .map(|file| file.key.clone())
                .chain(added.iter().flat_map(|entry| entry.file.keys()))
                .collect(),
        };
        let index = self
            .rng
            .percent(25)
            .then(|| self.index())
            .or(parent.index.clone());

        let schemas = &self.line(folder).schemas;
        let (schema_id, schema) = (schemas.len() as u64 - 1, schemas[schemas.len() - 1].clone());
        let (id, time) = (parent.id + 1, START + self.now);
        let snapshot = json!({
            "id": id,
            "schemaId": schema_id,
            "baseManifestList": base.name(),
            "deltaManifestList": delta.name(),
            "changelogManifestList": changelog_list.as_ref().map(Stored::name),
            "indexManifest": index.as_ref().map(|[manifest, _]| manifest.name()),
            "commitKind": "APPEND",
            "timeMillis": time.timestamp_millis(),
        });
        let metadata = [&base, &delta]
            .into_iter()
            .chain(&manifests)
            .chain(index.iter().flatten());
        let data = live.iter().flat_map(DataFile::keys);
        let commit = Arc::new(Commit {
            id,
            time,
            // Padded, so that only their content tells two uses of an id apart.
            bytes: format!("{:256}", snapshot.to_string()).into(),
            needs: metadata.map(|file| file.key.clone()).chain(data).collect(),
            changelog,
            changes,
            delta_list: delta.key,
            schema_id,
            schema,
            manifests,
            live,
            index,
        });
        self.commits.insert(commit.bytes.clone(), commit.clone());
        let staged = format!("{folder}snapshot/.snapshot-{id}.{}.tmp", self.unique());
        self.put(staged.clone(), commit.bytes.clone());
        self.put_snapshot(folder, &commit);
        self.delete(staged);
        self.hint(folder, "LATEST", id);
    }

    fn changelog(&mut self) -> (Stored, BTreeSet<String>) {
        let file = self.data_file("changelog");
        let mut keys: BTreeSet<String> = file.keys().collect();
        let manifest = self.manifest(&[Entry { added: true, file }]);
        let list = self.list(std::slice::from_ref(&manifest));
        keys.extend([manifest.key, list.key.clone()]);
        (list, keys)
    }

    fn index(&mut self) -> [Stored; 2] {
        let file = self.store("index/index", None);
        [
            self.store("manifest/index-manifest", Some(avro::index_manifest(&file))),
            file,
        ]
    }

    pub fn put_snapshot(&mut self, folder: &str, commit: &Arc<Commit>) {
        self.line(folder)
            .snapshots
            .insert(commit.id, commit.clone());
        self.put(
            format!("{folder}snapshot/snapshot-{}", commit.id),
            commit.bytes.clone(),
        );
    }

    pub fn hint(&mut self, folder: &str, hint: &str, id: u64) {
        if hint == "EARLIEST" {
            self.line(folder).earliest = id;
        }
        self.put(format!("{folder}snapshot/{hint}"), id.to_string());
    }

    pub fn is_whole(&self, commit: &Commit) -> bool {
        commit.needs.iter().all(|key| self.source.contains_key(key))
    }
}
