//! Reads the lists and manifests behind snapshots, each once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::Fault;
use lakemirror_engine::{Problem, Reader, Result, Scope};

use crate::layout::{File, Layout};
use crate::metadata::{self, AVRO_LIMIT, DecodeError, Snapshot};
use crate::names::{Branch, Chain, Item, Name};
use crate::options::{EXTERNAL_REMEDY, NOT_AVRO_REMEDY};
use crate::view::View;

/// The most bytes of manifests that are read at once, unless one alone is larger.
const BYTES_AT_ONCE: u64 = 32 << 20;

/// A snapshot, a tag or a changelog: a record that keeps files alive.
#[derive(Debug, Clone)]
pub struct Root {
    pub name: Name,
    pub snapshot: Snapshot,
}

impl Root {
    pub fn is_changelog(&self) -> bool {
        matches!(self.name.item, Item::Numbered(Chain::Changelogs, _))
    }

    pub fn is_snapshot(&self) -> bool {
        matches!(self.name.item, Item::Numbered(Chain::Snapshots, _))
    }

    /// `snapshot 3`, or `snapshot 3 of branch dev`.
    pub fn label(&self) -> String {
        match &self.name.branch {
            Branch::Main => format!("snapshot {}", self.snapshot.id),
            Branch::Named(branch) => format!("snapshot {} of branch {branch}", self.snapshot.id),
        }
    }

    pub fn schema(&self) -> Name {
        self.name.branch.name(Item::Schema(self.snapshot.schema_id))
    }

    /// Without a changelog producer, a changelog keeps the files that its snapshot appended
    /// (`SnapshotDeletion`).
    pub fn keeps_appends(&self) -> bool {
        self.is_changelog() && self.changelog_list().is_none()
    }

    pub fn base_list(&self) -> File {
        File::manifest(
            &self.snapshot.base_manifest_list,
            self.snapshot.base_manifest_list_size,
        )
    }

    pub fn delta_list(&self) -> File {
        File::manifest(
            &self.snapshot.delta_manifest_list,
            self.snapshot.delta_manifest_list_size,
        )
    }

    /// A tag names one too, but does not keep it from expiring.
    pub fn changelog_list(&self) -> Option<File> {
        let name = self.snapshot.changelog_manifest_list.as_ref()?;
        let size = self.snapshot.changelog_manifest_list_size;
        (!matches!(self.name.item, Item::Tag(_))).then(|| File::manifest(name, size))
    }

    pub fn index_manifest(&self) -> Option<File> {
        let name = self
            .snapshot
            .index_manifest
            .as_ref()
            .filter(|_| !self.is_changelog())?;
        Some(File::manifest(name, None))
    }

    /// The lists whose manifests add up to the table's live files; a changelog has none.
    pub fn live_lists(&self) -> Vec<File> {
        if self.is_changelog() {
            vec![]
        } else {
            vec![self.base_list(), self.delta_list()]
        }
    }
}

/// A named file that is missing, short or undecodable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub key: String,
    pub fault: Fault,
    /// Follows the key in a sentence, such as `is missing`.
    pub cause: String,
}

impl Flaw {
    pub fn missing(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            fault: Fault::Dangling,
            cause: "is missing".to_owned(),
        }
    }

    pub fn undecodable(key: &str, error: &DecodeError) -> Self {
        let why = match error {
            DecodeError::NotAvro(format) => format,
            DecodeError::Damaged(cause) => cause.as_str(),
        };
        Self {
            key: key.to_owned(),
            fault: Fault::Unreadable,
            cause: format!("cannot be decoded ({why})"),
        }
    }

    /// The warning for a mirrored root that this flaw breaks, and that no copy can mend.
    pub fn on_both_sides(&self, mirror: &Reader, root: &Name) -> Problem {
        Problem::invalid(
            mirror.url(&root.to_string()),
            format!(
                "{} {}, and the source has no whole copy",
                self.key, self.cause
            ),
            "Put that file back in the source, or drop this snapshot or tag there",
        )
    }

    pub fn short(file: &File, size: u64) -> Self {
        Self {
            key: file.key.to_string(),
            fault: Fault::Differing,
            cause: format!(
                "has {size} bytes instead of {}",
                file.size.unwrap_or_default()
            ),
        }
    }
}

/// A row of a list.
#[derive(Clone)]
pub struct Listed {
    pub manifest: File,
    entries: u64,
    pub sidecars: Vec<File>,
}

/// One file that a manifest adds or removes.
pub struct Change {
    pub file: File,
    pub level: i32,
    pub added: bool,
    pub from_compaction: bool,
    /// The schema that the file was written with, and is read with.
    pub schema_id: i64,
}

type Decoded<T> = std::result::Result<Vec<T>, Flaw>;
type Cache<T> = BTreeMap<File, Decoded<T>>;

pub struct Manifests<'a> {
    /// Tried in order; these files never change, so any whole copy will do.
    readers: Vec<&'a Reader>,
    pub layout: Layout,
    pub scope: Scope,
    /// Files outside it are dropped as they are decoded, but for those with a lookalike inside.
    pub view: View,
    lists: Cache<Listed>,
    list_bytes: BTreeMap<Arc<str>, Bytes>,
    /// For a changelog's delta list: whether the first reader that has the changelog has it too.
    has_delta_list: BTreeMap<File, bool>,
    changes: Cache<Change>,
    indexes: Cache<File>,
}

impl<'a> Manifests<'a> {
    pub fn new(readers: Vec<&'a Reader>, layout: Layout, scope: Scope) -> Self {
        Self {
            readers,
            layout,
            scope,
            view: View::All,
            lists: Cache::new(),
            list_bytes: BTreeMap::new(),
            has_delta_list: BTreeMap::new(),
            changes: Cache::new(),
            indexes: Cache::new(),
        }
    }

    /// The same lists, and no manifest yet.
    pub fn narrowed(&self, view: View) -> Self {
        Self {
            view,
            lists: self.lists.clone(),
            list_bytes: self.list_bytes.clone(),
            has_delta_list: self.has_delta_list.clone(),
            ..Self::new(self.readers.clone(), self.layout.clone(), self.scope)
        }
    }

    /// Views in each of which [`Self::load`] keeps about `most` entries.
    pub async fn shards(
        &mut self,
        roots: &[Root],
        anchor: Option<&Root>,
        most: usize,
    ) -> Result<Vec<View>> {
        self.load_lists(roots.iter().chain(anchor)).await?;
        let wanted = self.wanted(roots, anchor);
        let rows = self.lists.values().flatten().flatten();
        let entries: BTreeMap<&File, u64> = (rows.filter(|row| wanted.contains(&row.manifest)))
            // An entry takes at least a byte, whatever a damaged list says.
            .map(|row| {
                (
                    &row.manifest,
                    row.entries
                        .min(row.manifest.size.unwrap_or(0))
                        .min(AVRO_LIMIT),
                )
            })
            .collect();
        let count = entries.values().sum::<u64>().div_ceil(most as u64).max(1);
        Ok((0..count)
            .map(|index| View::Shard { index, count })
            .collect())
    }

    /// Reads what a walk over `roots` needs. A walk that starts from `anchor` never opens a
    /// manifest that the anchor and all the roots share, which is nearly all of a large table.
    pub async fn load(&mut self, roots: &[Root], anchor: Option<&Root>) -> Result<()> {
        let all = || roots.iter().chain(anchor);
        self.load_lists(all()).await?;
        if self.scope == Scope::Timeline {
            return Ok(());
        }
        self.load_manifests(self.wanted(roots, anchor)).await?;
        let (layout, view) = (&self.layout, &self.view);
        let indexes = all().filter_map(Root::index_manifest).collect();
        fill(&mut self.indexes, &self.readers, indexes, |_, bytes| {
            let entries = metadata::decode_index_manifest(bytes)?;
            let added = entries.iter().filter(|entry| entry.added);
            let files = added.map(|entry| layout.index_file(entry));
            Ok(files.filter(|file| is_kept(file, view, layout)).collect())
        })
        .await
    }

    pub async fn load_manifests(&mut self, manifests: BTreeSet<File>) -> Result<()> {
        let (layout, view) = (&self.layout, &self.view);
        fill(&mut self.changes, &self.readers, manifests, |_, bytes| {
            decode_changes(bytes, layout, |file| is_kept(file, view, layout))
        })
        .await
    }

    /// The manifests that a walk opens. Their lists must be loaded.
    fn wanted(&self, roots: &[Root], anchor: Option<&Root>) -> BTreeSet<File> {
        if self.scope == Scope::Timeline {
            return BTreeSet::new();
        }
        let live = |root: &Root| self.listed_in(root.live_lists());
        let mut shared = anchor.map(live).unwrap_or_default();
        let mut wanted = BTreeSet::new();
        for root in roots.iter().chain(anchor) {
            let manifests = live(root);
            if !root.is_changelog() {
                shared.retain(|manifest| manifests.contains(manifest));
            }
            wanted.extend(manifests);
        }
        let mut wanted = &wanted - &shared;
        wanted.extend(self.listed_in(roots.iter().filter_map(|it| self.change_list(it))));
        wanted
    }

    pub async fn load_lists(&mut self, roots: impl Iterator<Item = &Root>) -> Result<()> {
        let roots: Vec<&Root> = roots.collect();
        self.look_for_delta_lists(&roots).await?;
        let of_root = |root: &&Root| {
            let lists = [root.live_lists(), self.kept_lists(root)].concat();
            lists.into_iter().chain(root.changelog_list())
        };
        let lists = roots.iter().flat_map(of_root).collect();
        let kept = Mutex::new(&mut self.list_bytes);
        fill(&mut self.lists, &self.readers, lists, |list, bytes| {
            let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
            kept.insert(list.key.clone(), Bytes::copy_from_slice(bytes));
            let listed = |(row, entries): (metadata::ManifestName, u64)| Listed {
                manifest: File::manifest(&row.name, Some(row.size)),
                entries,
                sidecars: row
                    .extra_files
                    .iter()
                    .map(|name| File::manifest(name, None))
                    .collect(),
            };
            Ok(metadata::decode_counted_list(bytes)?
                .into_iter()
                .map(listed)
                .collect())
        })
        .await
    }

    async fn look_for_delta_lists(&mut self, roots: &[&Root]) -> Result<()> {
        let is_open = |root: &&&Root| {
            root.is_changelog() && !self.has_delta_list.contains_key(&root.delta_list())
        };
        let look = async |root: &Root| {
            let (list, record) = (root.delta_list(), root.name.to_string());
            for (place, reader) in self.readers.iter().enumerate() {
                let has_list = reader.head(&list.key).await?.is_some();
                if has_list && place > 0 {
                    // An earlier plan may have removed one of the two, as the source had.
                    return Ok((list, reader.head(&root.base_list().key).await?.is_some()));
                }
                if has_list || reader.head(&record).await?.is_some() {
                    return Ok((list, has_list));
                }
            }
            Ok((list, false))
        };
        let looks = Vec::from_iter(roots.iter().filter(is_open).map(|root| look(root)));
        let found = read_all(looks).await?;
        self.has_delta_list.extend(found);
        Ok(())
    }

    /// The lists that outlive a snapshot with its changelog: both or none. They go with a changelog
    /// producer (`SnapshotDeletion`), in Paimon 0.8, and with a tag of that snapshot. A replica must
    /// have just those that its source has: `ChangelogDeletion` deletes the manifests, live or not,
    /// that an expiring changelog's lists name and the next one's do not.
    pub fn kept_lists(&self, root: &Root) -> Vec<File> {
        match root.is_changelog() && self.has_delta_list.get(&root.delta_list()) != Some(&false) {
            true => vec![root.base_list(), root.delta_list()],
            false => Vec::new(),
        }
    }

    /// The list of the files that a streaming reader takes as this commit's changes.
    pub fn change_list(&self, root: &Root) -> Option<File> {
        root.changelog_list()
            .or_else(|| self.kept_lists(root).pop())
    }

    pub fn listed_in(&self, lists: impl IntoIterator<Item = File>) -> BTreeSet<File> {
        let rows = lists
            .into_iter()
            .filter_map(|list| self.list(&list).ok())
            .flatten();
        rows.map(|row| row.manifest.clone()).collect()
    }

    /// Every row of the manifests that were read.
    pub fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.values().flatten().flatten()
    }

    /// Every data and index file that those manifests name, live or not.
    pub fn named_files(&self) -> impl Iterator<Item = &File> {
        let indexes = self.indexes.values().flatten().flatten();
        self.all_changes().map(|change| &change.file).chain(indexes)
    }

    pub fn list(&self, list: &File) -> std::result::Result<&[Listed], Flaw> {
        cached(&self.lists, list)
    }

    /// The list with this key, if it was read.
    pub fn bytes_of_list(&self, key: &str) -> Option<&Bytes> {
        self.list_bytes.get(key)
    }

    pub fn changes(&self, manifest: &File) -> std::result::Result<&[Change], Flaw> {
        cached(&self.changes, manifest)
    }

    pub fn index_files(&self, manifest: &File) -> std::result::Result<&[File], Flaw> {
        cached(&self.indexes, manifest)
    }
}

fn is_kept(file: &File, view: &View, layout: &Layout) -> bool {
    view.shows(file) || view.lookalikes(file, &layout.partitioning).next().is_some()
}

pub fn decode_changes(
    bytes: &[u8],
    layout: &Layout,
    is_wanted: impl Fn(&File) -> bool,
) -> Result<Vec<Change>, DecodeError> {
    let changes = metadata::map_manifest(bytes, |entry| {
        let files = layout.files_of(&entry).into_iter().filter(&is_wanted);
        Box::from_iter(files.map(|file| Change {
            file,
            level: entry.file.level,
            added: entry.added,
            from_compaction: entry.file.source == Some(1),
            schema_id: entry.file.schema_id,
        }))
    });
    Ok(changes?
        .into_iter()
        .flat_map(<[Change]>::into_vec)
        .collect())
}

fn cached<'c, T>(cache: &'c Cache<T>, file: &File) -> std::result::Result<&'c [T], Flaw> {
    match cache.get(file) {
        Some(Ok(rows)) => Ok(rows),
        Some(Err(flaw)) => Err(flaw.clone()),
        None => Err(Flaw::missing(&file.key)),
    }
}

async fn fill<T>(
    cache: &mut Cache<T>,
    readers: &[&Reader],
    mut files: BTreeSet<File>,
    decode: impl Fn(&File, &[u8]) -> Result<Vec<T>, DecodeError>,
) -> Result<()> {
    files.retain(|file| !cache.contains_key(file));
    let mut files = files.into_iter().peekable();
    while let Some(first) = files.next() {
        let (mut bytes, mut batch) = (first.size.unwrap_or(0), vec![first]);
        while let Some(file) =
            files.next_if(|it| bytes.saturating_add(it.size.unwrap_or(0)) <= BYTES_AT_ONCE)
        {
            bytes += file.size.unwrap_or(0);
            batch.push(file);
        }
        let decode = &decode;
        let read = |file| read_avro(readers, file, move |bytes| decode(file, bytes));
        let decoded = read_all(batch.iter().map(read)).await?;
        cache.extend(batch.into_iter().zip(decoded));
    }
    Ok(())
}

/// Decodes the first whole copy of a list or a manifest.
pub async fn read_avro<T>(
    readers: &[&Reader],
    file: &File,
    decode: impl Fn(&[u8]) -> Result<Vec<T>, DecodeError>,
) -> Result<Decoded<T>> {
    let mut flaw = Flaw::missing(&file.key);
    for reader in readers {
        refuse_external(reader, file)?;
        let Some(fetched) = reader.read(&file.key, AVRO_LIMIT).await? else {
            continue;
        };
        match decode(&fetched.bytes) {
            Err(error @ DecodeError::NotAvro(_)) => {
                return Err(Problem::invalid(
                    reader.url(&file.key),
                    error,
                    NOT_AVRO_REMEDY,
                ));
            }
            // A file that was cut between two blocks still decodes.
            _ if !file.fits(fetched.object.size) => flaw = Flaw::short(file, fetched.object.size),
            Ok(rows) => return Ok(Ok(rows)),
            Err(error) => flaw = Flaw::undecodable(&file.key, &error),
        }
    }
    Ok(Err(flaw))
}

pub fn refuse_external(table: &Reader, file: &File) -> Result<()> {
    if !file.external {
        return Ok(());
    }
    let cause = format!(
        "its metadata names an external path, {:?}, which a replica would go on reading from there",
        file.key
    );
    Err(Problem::invalid(table.location(), cause, EXTERNAL_REMEDY))
}
