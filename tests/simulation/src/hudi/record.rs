//! What the writer did and when. A moment is the index of a request in the script.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::image::{DataFile, Group, Object};
use super::names::{Instant, Stamp};
use super::reading::Snapshot;
use crate::model::SourceRequest;

/// A moment that never comes.
pub const NEVER: usize = usize::MAX;

/// An instant of the data table.
pub struct Life {
    pub generation: usize,
    pub began: usize,
    pub completed: usize,
    /// Its completed file is deleted, for whatever reason.
    pub left: usize,
    /// A plan names it as its victim, or it is a savepoint that is being deleted.
    pub condemned: usize,
    /// Its completed file is deleted as undone.
    pub undone: usize,
    /// Its completed file is deleted for no reason.
    pub lost: usize,
    /// A history file or a manifest that leads to it is deleted for no reason.
    pub history_lost: usize,
    /// Hudi 0.15 has deleted it and not yet closed its archive.
    pub in_limbo: Range<usize>,
    /// A downgrade rewrote it, and so its modification time.
    pub rewritten: usize,
}

impl Life {
    pub fn has_been_in_limbo(&self, played: usize) -> bool {
        !self.in_limbo.is_empty() && self.in_limbo.start < played
    }
}

/// An upgrade or a downgrade.
pub struct Conversion {
    pub began: usize,
    /// Of the last properties before it.
    pub serial: u32,
}

/// A restore, and the instant times that it takes back.
pub struct Restore {
    pub began: usize,
    pub range: Range<Stamp>,
}

/// A table from its creation to its removal.
pub struct Generation {
    pub created: usize,
    /// Someone starts to delete what Hudi needs.
    pub damaged: usize,
    /// What was deleted from then on, and when.
    pub losses: Vec<(usize, Arc<Object>)>,
    pub conversions: Vec<Conversion>,
}

/// What a query of the source returned from some moment on.
pub struct Reading {
    pub since: usize,
    pub generation: usize,
    pub snapshot: Snapshot,
}

#[derive(Default)]
pub struct Record {
    pub script: Vec<SourceRequest>,
    /// Everything that was ever put, by key, oldest first.
    pub versions: BTreeMap<String, Vec<(usize, Arc<Object>)>>,
    pub lives: BTreeMap<Instant, Life>,
    pub generations: Vec<Generation>,
    pub readings: Vec<Reading>,
    /// When a clean or a rollback came to name a data file, by serial.
    pub doomed: BTreeMap<u32, usize>,
    /// Files that went with their folder, and that no plan names.
    pub unnamed: BTreeSet<u32>,
    /// Every file of the data table, by serial.
    pub files: BTreeMap<u32, Arc<DataFile>>,
    /// When each was deleted, for whatever reason.
    pub removed: Vec<(usize, Arc<DataFile>)>,
    /// Each file group that was replaced, and by which instant.
    pub replaced: Vec<(Group, Stamp)>,
    pub restores: Vec<Restore>,
}

impl Record {
    /// What the source had put at `key` among its first `played` requests, newest first.
    pub fn versions_of(
        &self,
        key: &str,
        played: usize,
    ) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let versions = self.versions.get(key).into_iter().flatten().rev();
        versions.filter_map(move |(put, object)| (*put < played).then_some(object))
    }

    pub fn identify(&self, key: &str, bytes: &Bytes, played: usize) -> Option<Arc<Object>> {
        let mut versions = self.versions_of(key, played);
        versions.find(|object| object.bytes == bytes).cloned()
    }

    pub fn is_succeeded(&self, generation: usize, played: usize) -> bool {
        let next = self.generations.get(generation + 1);
        next.is_some_and(|next| next.created < played)
    }

    pub fn is_damaged(&self, generation: usize, played: usize) -> bool {
        self.generations[generation].damaged < played
    }

    pub fn last_snapshot(&self, generation: usize) -> Option<&Snapshot> {
        let last = self.readings.iter().rfind(|it| it.generation == generation);
        last.map(|reading| &reading.snapshot)
    }

    /// The commits whose records are in a table with these active commits.
    pub fn commits_behind(&self, active: &[Instant]) -> Vec<Stamp> {
        let Some(first) = active.first() else {
            return Vec::new();
        };
        let generation = self.lives[first].generation;
        let archived = self.lives.range(..first).filter(|(instant, life)| {
            instant.kind.is_write()
                && life.generation == generation
                && life.completed != NEVER
                && life.undone == NEVER
        });
        let commits = archived.map(|(instant, _)| instant).chain(active);
        commits.map(|instant| instant.stamp).collect()
    }
}
