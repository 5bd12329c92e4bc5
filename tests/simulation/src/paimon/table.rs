//! What the model knows of the table that it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use lakemirror_engine::Time;

/// A write-once file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub key: String,
    pub size: usize,
}

impl Stored {
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataFile {
    pub stored: Stored,
    pub extra: Option<Stored>,
    pub partition: u64,
    pub level: i32,
}

impl DataFile {
    pub fn keys(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.stored)
            .chain(&self.extra)
            .map(|file| file.key.clone())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub added: bool,
    pub file: DataFile,
}

/// One snapshot. Tags and changelogs of it have the same bytes.
#[derive(Debug, Default)]
pub struct Commit {
    pub id: u64,
    pub time: Time,
    pub bytes: Bytes,
    pub schema_id: u64,
    pub schema: Bytes,
    pub manifests: Vec<Stored>,
    pub live: Vec<DataFile>,
    /// The index manifest and its one index file.
    pub index: Option<[Stored; 2]>,
    /// Every key that a read of this snapshot needs.
    pub needs: BTreeSet<String>,
    /// The keys of its changelog, if the table makes one.
    pub changelog: BTreeSet<String>,
    /// What a long-lived changelog of it keeps: its changelog, or in a table that makes none its
    /// lists, their manifests and the files that it added.
    pub changes: BTreeSet<String>,
    pub delta_list: String,
}

impl Commit {
    pub fn name(&self) -> String {
        format!("snapshot {} of {}", self.id, self.time)
    }
}

pub type Chain = BTreeMap<u64, Arc<Commit>>;

/// The main line or a branch.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub schemas: Vec<Bytes>,
    pub snapshots: Chain,
    pub changelogs: Chain,
    pub tags: BTreeMap<String, Arc<Commit>>,
    /// Expiry never looks below this.
    pub earliest: u64,
}

impl Line {
    pub fn newest(&self) -> Option<Arc<Commit>> {
        self.snapshots.values().next_back().cloned()
    }

    pub fn retained(&self) -> Vec<Arc<Commit>> {
        self.snapshots
            .range(self.earliest..)
            .map(|(_, commit)| commit.clone())
            .collect()
    }

    /// What Paimon spares when it deletes files. It looks at no other line.
    pub fn reached(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for snapshot in self.retained() {
            keys.extend(snapshot.needs.iter().chain(&snapshot.changelog).cloned());
        }
        keys.extend(self.tags.values().flat_map(|tag| &tag.needs).cloned());
        keys.extend(self.changelogs.values().flat_map(|it| &it.changes).cloned());
        keys
    }
}
