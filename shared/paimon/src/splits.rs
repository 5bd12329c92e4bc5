//! Plans the splits of an append table as Paimon's own batch scan does.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Problem, Reader, Result, Scope};
use lakemirror_paimon_split::{DataFile, DataSplit, DeletionFile, Version};

use crate::inventory::{Inventory, find_stand_ins};
use crate::layout::{File, Layout};
use crate::manifests::{Root, read_avro, refuse_external};
use crate::metadata::{self, DecodeError, Entry, IndexEntry, Schema};
use crate::names::{Branch, Chain, Item, last_segment};
use crate::options;
use crate::records::Records;

const TARGET_SIZE: (&str, i64) = ("source.split.target-size", 128 << 20);
const OPEN_FILE_COST: (&str, i64) = ("source.split.open-file-cost", 4 << 20);

/// Which state of a table to plan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum At {
    #[default]
    Newest,
    Snapshot(u64),
    Tag(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PlannedSplits {
    /// `None` for a table without a commit.
    pub snapshot: Option<u64>,
    pub splits: Vec<DataSplit>,
    /// Files that the splits name and the table lacks, as a mirror in scope `timeline` does.
    pub absent: Vec<String>,
}

/// Reads the table's manifests, and names its files under the table's own location.
pub async fn plan_splits(table: &Reader, at: &At) -> Result<PlannedSplits> {
    let mut records = Records::list(table, false).await?;
    let schema = records.schema(&Branch::Main).await?;
    if let Some(kind) = unplannable_kind(&schema) {
        return Err(Problem::invalid(
            table.location(),
            format!("it is {kind}, and only append tables can be planned"),
            "Plan its splits with Paimon, and move them with `lakemirror splits retarget`",
        ));
    }
    let Some(root) = choose(&mut records, at).await? else {
        return Ok(PlannedSplits::default());
    };
    let mut planner = Planner {
        table,
        layout: Layout::of(&schema),
        inventory: Inventory::list(table, Scope::Table).await?,
        absent: Vec::new(),
    };
    let buckets = planner.live_buckets(&root).await?;
    let indexes = planner.vector_indexes(&root, &schema).await?;
    planner.find_stand_ins(&buckets, indexes.as_deref().unwrap_or_default());
    let mut vectors = (indexes.map(|indexes| planner.deletion_vectors(&indexes))).transpose()?;
    let mut splits = Vec::new();
    for entries in buckets {
        let mut bucket_path = String::new();
        for entry in &entries {
            for file in planner.layout.files_of(entry) {
                last_segment(&planner.locate(&file)?)
                    .0
                    .clone_into(&mut bucket_path);
            }
        }
        let Some(first) = entries.first().cloned() else {
            continue;
        };
        let files = entries.into_iter().map(|entry| entry.file).collect();
        let packed = pack(files, &schema).map_err(|cause| {
            Problem::invalid(table.location(), cause, "Plan its splits with Paimon")
        })?;
        for groups in packed {
            let raw_convertible = groups.iter().all(|group| group.len() == 1);
            let data_files = groups.concat();
            let deletion_files = vectors.as_mut().map(|vectors| {
                let key =
                    |file: &DataFile| (first.partition.clone(), first.bucket, file.name.clone());
                data_files
                    .iter()
                    .map(|file| vectors.remove(&key(file)))
                    .collect()
            });
            splits.push(DataSplit {
                version: Version::V9,
                snapshot_id: root.snapshot.id.cast_signed(),
                partition: first.partition.clone(),
                bucket: first.bucket,
                bucket_path: bucket_path.clone(),
                total_buckets: Some(first.total_buckets),
                before_files: Vec::new(),
                before_deletion_files: None,
                data_files,
                deletion_files,
                streaming: false,
                raw_convertible,
            });
        }
    }
    Ok(PlannedSplits {
        snapshot: Some(root.snapshot.id),
        splits,
        absent: planner.absent,
    })
}

/// Tables whose right splits take more than one snapshot's manifests.
fn unplannable_kind(schema: &Schema) -> Option<String> {
    let other_branch = ["scan.fallback-branch", "scan.primary-branch"];
    Some(match schema.option("type") {
        Some(kind) if !options::has_snapshots(schema) => format!("a table of type {kind}"),
        _ if !schema.primary_keys.is_empty() => "a primary-key table".to_owned(),
        _ if schema.is_on("chain-table.enabled") => "a chain table".to_owned(),
        _ if schema.is_on("query-auth.enabled") => "a table with query authorisation".to_owned(),
        _ => format!(
            "a table with {}",
            other_branch.iter().find(|it| schema.option(it).is_some())?
        ),
    })
}

async fn choose(records: &mut Records<'_>, at: &At) -> Result<Option<Root>> {
    let name = match at {
        At::Snapshot(id) => Branch::Main.name(Item::Numbered(Chain::Snapshots, *id)),
        At::Tag(tag) => Branch::Main.name(Item::Tag(tag.clone())),
        At::Newest => match records.newest_snapshot(&Branch::Main) {
            Some(newest) => newest,
            None => return Ok(None),
        },
    };
    records.load([name.clone()]).await?;
    if records.bytes(&name).is_none() {
        return Err(Problem::invalid(
            records.reader.url(&name.to_string()),
            "the table has no such snapshot or tag",
            "Choose one that `lakemirror timeline` lists",
        ));
    }
    records
        .root(&name)
        .map(Some)
        .map_err(|error| records.undecodable(&name, &error))
}

struct Planner<'a> {
    table: &'a Reader,
    layout: Layout,
    inventory: Inventory,
    absent: Vec<String>,
}

/// By partition, bucket and data file.
type Vectors = BTreeMap<(Vec<u8>, i32, String), DeletionFile>;

impl Planner<'_> {
    async fn read<T>(
        &self,
        file: File,
        decode: fn(&[u8]) -> Result<Vec<T>, DecodeError>,
    ) -> Result<Vec<T>> {
        read_avro(&[self.table], &file, decode)
            .await?
            .map_err(|flaw| {
                let remedy = "Run `lakemirror verify` on this table";
                Problem::invalid(
                    self.table.url(&flaw.key),
                    format!("it {}", flaw.cause),
                    remedy,
                )
            })
    }

    fn find_stand_ins(&mut self, buckets: &[Vec<Entry>], indexes: &[IndexEntry]) {
        let layout = &self.layout;
        let data = buckets.iter().flatten().flat_map(|it| layout.files_of(it));
        let files: Vec<File> = data
            .chain(indexes.iter().map(|it| layout.index_file(it)))
            .collect();
        find_stand_ins(&mut [&mut self.inventory], &layout.partitioning, &files);
    }

    /// The absolute path of a file.
    fn locate(&mut self, file: &File) -> Result<String> {
        refuse_external(self.table, file)?;
        let found = self.inventory.find(file).map(|object| object.key.as_str());
        let path = self
            .table
            .url(found.unwrap_or(&file.key))
            .without_server()
            .to_string();
        if found.is_none() {
            self.absent.push(path.clone());
        }
        Ok(path)
    }

    /// The live entries of each bucket, all in the order of their commits.
    async fn live_buckets(&self, root: &Root) -> Result<Vec<Vec<Entry>>> {
        let lists = root
            .live_lists()
            .into_iter()
            .map(|list| self.read(list, metadata::decode_list));
        let manifests = read_all(lists).await?.concat().into_iter();
        let manifests = manifests.map(|row| File::manifest(&row.name, Some(row.size)));
        let entries =
            read_all(manifests.map(|file| self.read(file, metadata::decode_manifest))).await?;
        let (added, deleted): (Vec<Entry>, Vec<Entry>) =
            entries.into_iter().flatten().partition(|entry| entry.added);

        let identity = |Entry {
                            partition,
                            bucket,
                            file,
                            ..
                        }: &Entry| {
            let indexes = (file.extra_files.clone(), file.embedded_index.clone());
            (
                partition.clone(),
                *bucket,
                file.level,
                file.name.clone(),
                indexes,
            )
        };
        let deleted: BTreeSet<_> = deleted.iter().map(identity).collect();
        let mut buckets = BTreeMap::<_, Vec<Entry>>::new();
        for entry in added
            .into_iter()
            .filter(|entry| !deleted.contains(&identity(entry)))
        {
            buckets
                .entry((entry.partition.clone(), entry.bucket))
                .or_default()
                .push(entry);
        }
        Ok(buckets.into_values().collect())
    }

    /// The index files that hold deletion vectors; `None` for a table without such vectors.
    async fn vector_indexes(
        &self,
        root: &Root,
        schema: &Schema,
    ) -> Result<Option<Vec<IndexEntry>>> {
        if !schema.is_on("deletion-vectors.enabled") {
            return Ok(None);
        }
        let mut entries = match root.index_manifest() {
            Some(manifest) => self.read(manifest, metadata::decode_index_manifest).await?,
            None => Vec::new(),
        };
        entries.retain(|entry| entry.added && !entry.deletion_ranges.is_empty());
        Ok(Some(entries))
    }

    fn deletion_vectors(&mut self, indexes: &[IndexEntry]) -> Result<Vectors> {
        let mut vectors = Vectors::new();
        for entry in indexes {
            let path = self.locate(&self.layout.index_file(entry))?;
            for range in &entry.deletion_ranges {
                let vector = DeletionFile {
                    path: path.clone(),
                    offset: range.offset,
                    length: range.length,
                    cardinality: range.cardinality,
                };
                vectors.insert(
                    (
                        entry.partition.clone(),
                        entry.bucket,
                        range.data_file.clone(),
                    ),
                    vector,
                );
            }
        }
        Ok(vectors)
    }
}

/// Files that hold different columns of the same rows, and so must be read together.
type Group = Vec<DataFile>;

/// Packs one bucket's files, in order, into splits of about the table's target size.
fn pack(mut files: Vec<DataFile>, schema: &Schema) -> Result<Vec<Vec<Group>>, String> {
    let (target, open_cost) = (
        size_option(schema, TARGET_SIZE)?,
        size_option(schema, OPEN_FILE_COST)?,
    );
    let groups = if schema.is_on("data-evolution.enabled") {
        group_by_rows(files)?
    } else {
        files.sort_by_key(|file| file.min_sequence);
        files.into_iter().map(|file| vec![file]).collect()
    };
    let mut splits: Vec<Vec<Group>> = Vec::new();
    let mut filled = 0i64;
    for group in groups {
        let weight = group
            .iter()
            .map(|file| file.size)
            .fold(0, i64::saturating_add)
            .max(open_cost);
        filled = filled.saturating_add(weight);
        match splits.last_mut().filter(|_| filled <= target) {
            Some(split) => split.push(group),
            None => {
                filled = weight;
                splits.push(vec![group]);
            }
        }
    }
    Ok(splits)
}

/// Merges overlapping ranges of row ids. Inside a group, files keep the order of their commits.
fn group_by_rows(files: Vec<DataFile>) -> Result<Vec<Group>, String> {
    let mut ranges = Vec::new();
    for (order, file) in files.into_iter().enumerate() {
        let first = file
            .first_row_id
            .ok_or_else(|| format!("{} has no first row id", file.name))?;
        ranges.push((first, first.saturating_add(file.row_count), order, file));
    }
    ranges.sort_by_key(|(first, end, ..)| (*first, *end));
    let mut groups: Vec<BTreeMap<usize, DataFile>> = Vec::new();
    let mut covered = i64::MIN;
    for (first, end, order, file) in ranges {
        match groups.last_mut().filter(|_| first < covered) {
            Some(group) => drop(group.insert(order, file)),
            None => groups.push([(order, file)].into()),
        }
        covered = covered.max(end);
    }
    Ok(groups
        .into_iter()
        .map(|group| group.into_values().collect())
        .collect())
}

/// Paimon's `MemorySize`: a number and a binary unit, such as `128 mb`.
fn size_option(schema: &Schema, (option, default): (&str, i64)) -> Result<i64, String> {
    let Some(text) = schema.option(option).map(str::trim) else {
        return Ok(default);
    };
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let letter = unit
        .trim()
        .chars()
        .next()
        .unwrap_or('b')
        .to_ascii_lowercase();
    let factor = "bkmgt".find(letter).map(|power| 1i64 << (10 * power));
    let number = text[..text.len() - unit.len()].parse::<i64>().ok();
    let size = number
        .zip(factor)
        .and_then(|(number, factor)| number.checked_mul(factor));
    size.ok_or_else(|| format!("its option '{option}' is '{text}', which is no size"))
}
