//! Hudi's rules for reading a table, with and without its metadata table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::image::{DataFile, Entries, Group, Image, Partition, Role, TableImage};
use super::names::{Kind, Layout, Stamp, TableRole};

pub const FILES: Partition = "files";
/// Keys are hashed over the file groups that a reader finds, so it must find them all.
pub const INDEX_GROUPS: usize = 2;

/// The serials of the files that a query reads, in order.
pub type Snapshot = Vec<u32>;

/// Which instants a reader takes as committed.
pub struct Commits {
    active: Vec<Stamp>,
}

impl Commits {
    pub fn of(table: &TableImage) -> Self {
        let writes = table.completed_writes();
        let active = writes.into_iter().map(|it| it.stamp).collect();
        Self { active }
    }

    /// Completed, or older than the first active commit.
    pub fn contain(&self, stamp: Stamp) -> bool {
        match self.active.binary_search(&stamp) {
            Ok(_) => true,
            Err(place) => place == 0 && !self.active.is_empty(),
        }
    }
}

/// The latest committed base file of each file group, and the committed logs that follow it.
fn visible_among(table: &TableImage, files: &[&Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    let commits = Commits::of(table);
    let effects = table.completed().filter_map(|(_, file)| file.effect());
    let replaced: Vec<Group> = effects.flat_map(|it| it.replaced.clone()).collect();
    let (mut bases, mut cancelled) = (BTreeMap::new(), Vec::new());
    for file in files {
        match file.role {
            Role::Base if commits.contain(file.by) => {
                let latest = bases.entry(file.group.id).or_insert(file.slice);
                *latest = file.slice.max(*latest);
            }
            Role::Cancel(target) => cancelled.push((file.group.id, target)),
            _ => {}
        }
    }
    // A version 6 log is named after its slice, which must be committed or a planned compaction.
    let has_slice = |log: &DataFile| {
        table.layout() == Some(Layout::V2)
            || commits.contain(log.slice)
            || table.has_plan(log.slice, Kind::Compaction)
    };
    let is_visible = |file: &DataFile| {
        let base = bases.get(&file.group.id);
        let current = match file.role {
            Role::Base => base == Some(&file.slice),
            Role::Log => {
                base.is_none_or(|base| *base <= file.slice)
                    && commits.contain(file.by)
                    && has_slice(file)
                    && !cancelled.contains(&(file.group.id, file.by))
            }
            Role::Cancel(_) | Role::Placeholder | Role::Changes => false,
        };
        current && !replaced.contains(&file.group)
    };
    let visible = files.iter().filter(|file| is_visible(file));
    visible.map(|file| Arc::clone(file)).collect()
}

/// What a reader finds by listing. A folder without a partition marker is no partition.
pub fn visible(table: &TableImage) -> Vec<Arc<DataFile>> {
    let listed = |file: &&Arc<DataFile>| table.partitions.contains(file.group.partition);
    let files: Vec<_> = table.files.values().filter(listed).collect();
    visible_among(table, &files)
}

pub fn snapshot(files: &[Arc<DataFile>]) -> Snapshot {
    files.iter().map(|file| file.serial).collect()
}

/// Adds up files of the metadata table, oldest first.
pub fn merge<'a>(files: impl Iterator<Item = &'a Arc<DataFile>>) -> Entries {
    let (mut listed, mut commits) = (BTreeMap::new(), BTreeSet::new());
    for file in files {
        let entries = &file.entries;
        listed.extend(entries.added.iter().map(|it| (it.serial, it.clone())));
        for serial in &entries.removed {
            listed.remove(serial);
        }
        commits.extend(&entries.commits);
    }
    Entries {
        added: listed.into_values().collect(),
        removed: Vec::new(),
        commits: commits.into_iter().collect(),
    }
}

/// The two generations of Hudi trust different logs of the metadata table.
#[derive(Clone, Copy, Debug)]
enum Release {
    Zero,
    One,
}

fn trusted(data: &TableImage, release: Release, files: &[Arc<DataFile>]) -> Vec<Arc<DataFile>> {
    let mut settled = BTreeSet::new();
    for (instant, file) in data.completed() {
        settled.insert(instant.stamp);
        settled.extend(file.effect().iter().flat_map(|effect| &effect.undone));
    }
    let pending: Vec<Stamp> = data.pending().map(|instant| instant.stamp).collect();
    let is_trusted = |file: &&Arc<DataFile>| {
        file.role == Role::Base
            || file.by.is_initial()
            || settled.contains(&file.by)
            || match release {
                Release::Zero => file.by.suffix != 0,
                Release::One => !pending.contains(&file.by),
            }
    };
    files.iter().filter(is_trusted).cloned().collect()
}

/// Checks that reading through the metadata table gives `expected`, as listing does, and that
/// each available index knows exactly `commits`.
pub fn check_metadata_table(
    image: &Image,
    expected: &Snapshot,
    commits: &[Stamp],
) -> Result<(), String> {
    let (data, metadata) = (&image[TableRole::Data], &image[TableRole::Metadata]);
    let Some(properties) = &data.properties else {
        return Ok(());
    };
    // Readers fall back to listing when the metadata table is absent.
    if !properties.available.contains(&FILES) || metadata.completed().next().is_none() {
        return Ok(());
    }
    let files = visible(metadata);
    let releases: &[Release] = match data.layout() {
        Some(Layout::V1) => &[Release::Zero, Release::One],
        _ => &[Release::One],
    };
    for &release in releases {
        let files = trusted(data, release, &files);
        for &partition in &properties.available {
            let entries = merge(files.iter().filter(|it| it.group.partition == partition));
            if partition == FILES {
                let listed: Vec<_> = entries.added.iter().collect();
                let found = snapshot(&visible_among(data, &listed));
                if found != *expected {
                    return Err(format!(
                        "through the metadata table, release {release:?} reads files {found:?}, but a listing reads {expected:?}"
                    ));
                }
            } else {
                check_index(metadata, partition, &entries.commits, commits)?;
            }
        }
    }
    Ok(())
}

fn check_index(
    metadata: &TableImage,
    index: Partition,
    known: &[Stamp],
    commits: &[Stamp],
) -> Result<(), String> {
    let groups = metadata.files.values().map(|file| file.group);
    let groups: BTreeSet<Group> = groups.filter(|it| it.partition == index).collect();
    if groups.len() != INDEX_GROUPS {
        return Err(format!("index {index} lacks a file group"));
    }
    if let Some(ahead) = known.iter().find(|stamp| !commits.contains(stamp)) {
        return Err(format!("index {index} exposes the uncommitted {ahead}"));
    }
    match commits.iter().find(|stamp| !known.contains(stamp)) {
        Some(behind) => Err(format!("index {index} lacks the commit {behind}")),
        None => Ok(()),
    }
}
