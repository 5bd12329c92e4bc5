//! A table as the meanings of its objects. The writer states each meaning when it makes the bytes,
//! so that neither the source nor the mirror is ever parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use bytes::Bytes;

use super::names::{Instant, Kind, Layout, Stamp, State, TableRole};

pub type Partition = &'static str;

pub struct Object {
    pub key: String,
    pub bytes: Bytes,
    pub table_role: TableRole,
    /// Raised each time the table is re-created.
    pub generation: usize,
    pub meaning: Meaning,
}

#[derive(Clone)]
pub enum Meaning {
    Properties(Properties),
    Instant(InstantFile),
    /// A history parquet, with its instants.
    Parquet(Vec<Instant>),
    Manifest(u32, Vec<Arc<Object>>),
    /// `_version_`.
    Pointer(u32),
    /// A V1 archive, with its instants.
    Archive(Vec<Instant>),
    PartitionMarker(Partition),
    File(Arc<DataFile>),
    IndexDefinitions,
    /// Backups, markers and temporary files, which no mirror may hold.
    Scratch,
}

#[derive(Clone, Default)]
pub struct Properties {
    pub version: u8,
    /// Rises with every rewrite.
    pub serial: u32,
    /// Partitions of the metadata table that readers may use.
    pub available: Vec<Partition>,
    pub inflight: Vec<Partition>,
    pub names_index_definitions: bool,
}

#[derive(Clone)]
pub struct InstantFile {
    pub layout: Layout,
    pub instant: Instant,
    pub state: State,
    pub effect: Effect,
}

/// What a completed instant tells a reader, besides that it is completed.
#[derive(Clone, Default)]
pub struct Effect {
    pub replaced: Vec<Group>,
    pub undone: Vec<Stamp>,
}

/// A file group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub id: u32,
    pub partition: Partition,
}

pub struct DataFile {
    /// Unique in a run.
    pub serial: u32,
    pub name: String,
    pub size: usize,
    pub group: Group,
    /// The instant of the base file that it belongs to.
    pub slice: Stamp,
    /// The instant that wrote it.
    pub by: Stamp,
    pub role: Role,
    /// The slice before it, if its group had one.
    pub previous: Option<Stamp>,
    pub entries: Entries,
}

impl DataFile {
    /// Relative to its table.
    pub fn path(&self) -> String {
        format!("{}/{}", self.group.partition, self.name)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Base,
    Log,
    /// A version 6 log whose command block cancels an instant's logs.
    Cancel(Stamp),
    /// An empty log through which a file group of the metadata table exists.
    Placeholder,
    /// Change data, named only in `cdcStats`.
    Changes,
}

/// What a file of the metadata table holds.
#[derive(Clone, Default)]
pub struct Entries {
    pub added: Vec<Arc<DataFile>>,
    pub removed: Vec<u32>,
    /// In an index: the commits whose records it knows.
    pub commits: Vec<Stamp>,
}

/// An instant's files, by [`State`].
pub type States = [Option<Arc<Object>>; 3];

#[derive(Default)]
pub struct TableImage {
    pub properties: Option<Properties>,
    timelines: [BTreeMap<Instant, States>; 2],
    pub pointer: Option<u32>,
    pub manifests: BTreeMap<u32, Vec<Arc<Object>>>,
    /// Parquets and V1 archives, by key.
    pub parquets: BTreeMap<String, Arc<Object>>,
    pub archives: BTreeMap<String, Arc<Object>>,
    pub partitions: BTreeSet<Partition>,
    pub files: BTreeMap<u32, Arc<DataFile>>,
}

#[derive(Default)]
pub struct Image {
    pub objects: BTreeMap<String, Arc<Object>>,
    tables: [TableImage; 2],
}

impl Index<TableRole> for Image {
    type Output = TableImage;

    fn index(&self, table_role: TableRole) -> &TableImage {
        &self.tables[table_role as usize]
    }
}

impl IndexMut<TableRole> for Image {
    fn index_mut(&mut self, table_role: TableRole) -> &mut TableImage {
        &mut self.tables[table_role as usize]
    }
}

impl Object {
    /// The instants in a parquet or an archive.
    pub fn archived(&self) -> &[Instant] {
        match &self.meaning {
            Meaning::Parquet(instants) | Meaning::Archive(instants) => instants,
            _ => &[],
        }
    }

    pub fn effect(&self) -> Option<&Effect> {
        match &self.meaning {
            Meaning::Instant(file) => Some(&file.effect),
            _ => None,
        }
    }
}

impl Image {
    /// Returns what the key held before.
    pub fn put(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        let before = self.delete(&object.key);
        let (table, key) = (&mut self[object.table_role], object.key.clone());
        match &object.meaning {
            Meaning::Properties(properties) => table.properties = Some(properties.clone()),
            Meaning::Instant(file) => {
                let states = table.timelines[file.layout as usize].entry(file.instant);
                states.or_default()[file.state as usize] = Some(object.clone());
            }
            Meaning::Parquet(_) => drop(table.parquets.insert(key.clone(), object.clone())),
            Meaning::Archive(_) => drop(table.archives.insert(key.clone(), object.clone())),
            Meaning::Manifest(number, files) => {
                drop(table.manifests.insert(*number, files.clone()))
            }
            Meaning::Pointer(number) => table.pointer = Some(*number),
            Meaning::PartitionMarker(partition) => drop(table.partitions.insert(partition)),
            Meaning::File(file) => drop(table.files.insert(file.serial, file.clone())),
            Meaning::IndexDefinitions | Meaning::Scratch => {}
        }
        self.objects.insert(key, object);
        before
    }

    pub fn delete(&mut self, key: &str) -> Option<Arc<Object>> {
        let object = self.objects.remove(key)?;
        let table = &mut self[object.table_role];
        match &object.meaning {
            Meaning::Properties(_) => table.properties = None,
            Meaning::Instant(file) => {
                let timeline = &mut table.timelines[file.layout as usize];
                let states = timeline.entry(file.instant).or_default();
                states[file.state as usize] = None;
                if states.iter().all(Option::is_none) {
                    timeline.remove(&file.instant);
                }
            }
            Meaning::Parquet(_) => drop(table.parquets.remove(key)),
            Meaning::Archive(_) => drop(table.archives.remove(key)),
            Meaning::Manifest(number, _) => drop(table.manifests.remove(number)),
            Meaning::Pointer(_) => table.pointer = None,
            Meaning::PartitionMarker(partition) => drop(table.partitions.remove(partition)),
            Meaning::File(file) => drop(table.files.remove(&file.serial)),
            Meaning::IndexDefinitions | Meaning::Scratch => {}
        }
        Some(object)
    }
}

impl TableImage {
    /// `None` without properties: it is not a table.
    pub fn layout(&self) -> Option<Layout> {
        Some(Layout::of_version(self.properties.as_ref()?.version))
    }

    pub fn timeline(&self, layout: Layout) -> &BTreeMap<Instant, States> {
        &self.timelines[layout as usize]
    }

    /// The instants in the folder that the properties select, oldest first.
    pub fn active(&self) -> impl Iterator<Item = (&Instant, &States)> {
        let layout = self.layout();
        layout.into_iter().flat_map(|layout| self.timeline(layout))
    }

    pub fn completed(&self) -> impl Iterator<Item = (Instant, &Arc<Object>)> {
        self.active()
            .filter_map(|(instant, [_, _, completed])| Some((*instant, completed.as_ref()?)))
    }

    pub fn completed_writes(&self) -> Vec<Instant> {
        let completed = self.completed().map(|(instant, _)| instant);
        completed.filter(|it| it.kind.is_write()).collect()
    }

    pub fn pending(&self) -> impl Iterator<Item = Instant> {
        self.active()
            .filter_map(|(instant, [_, _, completed])| completed.is_none().then_some(*instant))
    }

    pub fn has_plan(&self, stamp: Stamp, kind: Kind) -> bool {
        let states = |layout| self.timeline(layout).get(&Instant { stamp, kind });
        let states = self.layout().and_then(states);
        states.is_some_and(|[requested, ..]| requested.is_some())
    }

    /// Without `_version_`, Hudi takes the highest manifest.
    pub fn live_manifest(&self) -> Option<u32> {
        self.pointer
            .or_else(|| self.manifests.keys().next_back().copied())
    }

    pub fn live_parquets(&self) -> &[Arc<Object>] {
        let manifest = self.live_manifest().and_then(|it| self.manifests.get(&it));
        manifest.map_or(&[], Vec::as_slice)
    }

    /// The archived instants that a reader of this layout finds.
    pub fn history(&self, layout: Layout) -> BTreeSet<Instant> {
        let files: Vec<&Arc<Object>> = match layout {
            Layout::V1 => self.archives.values().collect(),
            Layout::V2 => self.live_parquets().iter().collect(),
        };
        let instants = files.into_iter().flat_map(|file| file.archived());
        instants.copied().collect()
    }

    /// Every completed instant that a reader finds, active or archived.
    pub fn shown(&self) -> BTreeSet<Instant> {
        let mut shown = self.layout().map(|it| self.history(it)).unwrap_or_default();
        shown.extend(self.completed().map(|(instant, _)| instant));
        shown
    }
}
