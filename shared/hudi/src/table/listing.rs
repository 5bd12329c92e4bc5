//! One side's timeline as storage shows it.

use std::collections::BTreeMap;

use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Fetched, Object, ProblemKind, Reader, Result};

use crate::table::layout::{ARCHIVE_PREFIX, Key, Layout, META};
use crate::table::manifest::{Manifest, VERSION_LIMIT, parse_version};
use crate::table::timeline::{InstantFile, Timeline};

/// One listing of the active timeline. In V2 it covers the history folder too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    pub timeline: Timeline,
    pub manifests: BTreeMap<u64, Object>,
    /// History parquets, by key.
    pub history_files: BTreeMap<String, Object>,
    /// V1 only: there is a folder where an upgrade would put the instants.
    pub has_v2_folder: bool,
    /// It shows one moment.
    pub snapshot: bool,
    pub digest: Digest,
}

impl Listed {
    pub async fn read(table: &Reader, layout: &Layout) -> Result<Self> {
        Ok(Self::read_with_properties(table, layout).await?.0)
    }

    /// A listing in layout V1 shows `hoodie.properties` too.
    pub(crate) async fn read_with_properties(
        table: &Reader,
        layout: &Layout,
    ) -> Result<(Self, Option<Object>)> {
        let request = match layout {
            // Instants start with a digit, which sorts after any number of archive files.
            Layout::V1 { .. } => ListRequest::delimited(META).after(format!("{META}0")),
            Layout::V2 { timeline, .. } => ListRequest::recursive(timeline),
        };
        let listing = table.list(request).await?;
        let v2 = Layout::default_v2();
        let mut listed = Self {
            has_v2_folder: listing
                .folders
                .iter()
                .any(|folder| folder == v2.instants_folder()),
            snapshot: listing.snapshot,
            ..Self::default()
        };
        let mut properties = None;
        for object in listing.objects {
            let key = layout.classify(&object.key);
            if !matches!(key, Key::Properties | Key::NotOurs) {
                listed.digest.add(&object);
            }
            match key {
                Key::Instant(name) => listed.timeline.add(InstantFile { name, object }),
                Key::Manifest(version) => drop(listed.manifests.insert(version, object)),
                Key::HistoryFile(_) => {
                    drop(listed.history_files.insert(object.key.clone(), object))
                }
                Key::Properties => properties = Some(object),
                Key::Archive(_) | Key::Version | Key::NotOurs => {}
            }
        }
        Ok((listed, properties))
    }

    /// The live manifest's number, or 0. Without a readable `_version_` Hudi takes the highest.
    pub fn live_version(&self, version_file: Option<&Fetched>) -> u64 {
        let named = version_file.and_then(|fetched| parse_version(&fetched.bytes));
        named
            .or_else(|| self.manifests.keys().next_back().copied())
            .unwrap_or(0)
    }
}

/// `None` in layout V1, without a request.
pub async fn read_version_file(table: &Reader, layout: &Layout) -> Result<Option<Fetched>> {
    match layout {
        Layout::V1 { .. } => Ok(None),
        Layout::V2 { .. } => table.read(&layout.version_key(), VERSION_LIMIT).await,
    }
}

/// The files that hold archived instants, roughly oldest first. `version` is that of the live
/// manifest, or 0. `None` if that cannot be read.
pub(crate) async fn history_keys(
    table: &Reader,
    layout: &Layout,
    version: u64,
) -> Result<Option<Vec<String>>> {
    if version == 0 {
        let archives = list_archives(table, layout).await?;
        return Ok(Some(archives.into_iter().map(|it| it.key).collect()));
    }
    match Manifest::read(table, layout, version).await {
        Err(problem) if problem.kind == ProblemKind::Invalid => Ok(None),
        read => Ok(read?.map(|it| it.files.into_iter().map(|file| file.key).collect())),
    }
}

/// The same for the layout that a table had before an upgrade or a downgrade. A parquet that the
/// live manifest does not name is a dead archiver's, and its instants stayed active.
pub(crate) async fn former_history_keys(table: &Reader, former: &Layout) -> Result<Vec<String>> {
    let version = match former {
        Layout::V1 { .. } => 0,
        Layout::V2 { .. } => {
            let version_file = read_version_file(table, former).await?;
            (Listed::read(table, former).await?).live_version(version_file.as_ref())
        }
    };
    let keys = history_keys(table, former, version).await?;
    Ok(keys.unwrap_or_default())
}

/// Every V1 archive file in the order of its number, those in `.hoodie/` itself first.
pub async fn list_archives(table: &Reader, layout: &Layout) -> Result<Vec<Object>> {
    let Layout::V1 { archive } = layout else {
        return Ok(Vec::new());
    };
    let mut folders = vec![META, archive];
    folders.dedup();
    let list = |folder| async move {
        let objects = table.objects(&format!("{folder}{ARCHIVE_PREFIX}")).await?;
        let mut numbered: Vec<(u64, Object)> = objects
            .into_iter()
            .filter_map(|object| match layout.classify(&object.key) {
                Key::Archive(number) => Some((number, object)),
                _ => None,
            })
            .collect();
        numbered.sort_by_key(|(number, _)| *number);
        Ok(numbered)
    };
    let listed = lakemirror_engine::reader::read_all(folders.into_iter().map(list)).await?;
    Ok(listed
        .into_iter()
        .flatten()
        .map(|(_, object)| object)
        .collect())
}

/// Stands for a set of objects and their ETags, whatever the order they are added in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Digest(u64);

impl Digest {
    pub fn add(&mut self, object: &Object) {
        let digest = short_digest(&[&object.key, " ", &object.etag].concat());
        self.0 ^= u64::from_str_radix(&digest, 16).unwrap_or_default();
    }

    /// Takes back [`Digest::add`].
    pub fn remove(&mut self, object: &Object) {
        self.add(object);
    }

    pub fn with<'o>(mut self, objects: impl IntoIterator<Item = &'o Object>) -> Self {
        objects.into_iter().for_each(|object| self.add(object));
        self
    }
}
