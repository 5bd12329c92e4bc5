//! A table's commits, for `timeline` and `report`.
//!
//! Paimon forgets a snapshot when it expires. A mirror sets it aside, and so shows it still.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::history::{
    Changes, Effect, Files, History, Instant, Kept, Kind, Origin, PartitionChange, Query, digits,
    list_kept,
};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Problem, Reader, Result, Time};

use crate::layout::File;
use crate::manifests::{Flaw, Root, read_avro};
use crate::metadata::{self, DecodeError, Entry, JSON_LIMIT, Schema, Snapshot};
use crate::names::{Branch, Chain, Item, Name};
use crate::partition::Partitioning;
use crate::records::Records;

const DAMAGE_REMEDY: &str = "Run `lakemirror verify` on this table";

struct Commit {
    root: Root,
    origin: Origin,
    /// Its snapshot has expired.
    archived: bool,
    tags: Vec<String>,
}

impl Commit {
    fn new(root: Root, origin: Origin) -> Self {
        let archived = origin == Origin::Live
            && !matches!(root.name.item, Item::Numbered(Chain::Snapshots, _));
        Self {
            root,
            origin,
            archived,
            tags: Vec::new(),
        }
    }

    fn time(&self) -> Option<Time> {
        Time::from_timestamp_millis(self.root.snapshot.time_millis)
    }

    fn label(&self) -> String {
        let label = self.root.label();
        self.tags
            .iter()
            .fold(label, |label, tag| format!("{label}, tag {tag}"))
    }
}

pub async fn read(table: &Reader, query: &Query) -> Result<History> {
    let (mut records, kept) = futures::try_join!(Records::list(table, false), list_kept(table))?;
    let schema = records.schema(&Branch::Main).await?;
    let mut history = History {
        description: match schema.primary_keys.is_empty() {
            true => "Paimon, append table".to_owned(),
            false => "Paimon, primary-key table".to_owned(),
        },
        caveats: vec!["Paimon records neither durations, nor expiries and rollbacks.".to_owned()],
        ..History::default()
    };
    let names = records.root_names();
    records.load(names.clone()).await?;
    let mut commits = Vec::new();
    for name in names.iter().filter(|name| !records.has_gone(name)) {
        match records.root(name) {
            Ok(root) => commits.push(Commit::new(root, Origin::Live)),
            Err(error) => history.damage.push(records.undecodable(name, &error)),
        }
    }

    let retired = read_retired_schemas(table, &kept).await?;
    let mut aside = read_kept_commits(table, &kept, query).await?;
    for branch in records.branches() {
        let oldest = commits
            .iter()
            .find(|commit| commit.root.name.branch == branch && !commit.archived);
        if let Some(oldest) = oldest {
            let is_current =
                |origin| matches!(origin, Origin::SetAside(it) if !retired.contains_key(&it));
            revive_expired(
                &oldest.root,
                aside.iter_mut().filter(|commit| is_current(commit.origin)),
            );
        }
    }
    commits.extend(
        aside
            .into_iter()
            .filter(|commit| query.kept || commit.origin == Origin::Live),
    );
    let mut commits = merge_copies(commits);
    commits.retain(|commit| query.covers(commit.time()));

    let places = kept
        .values()
        .flatten()
        .map(|kept| (kept.original.as_str(), kept.object.key.as_str()));
    let deltas = Deltas {
        table,
        kept: places.collect(),
    };
    let schema_of = |commit: &Commit| match commit.origin {
        Origin::Retired(it) | Origin::SetAside(it) => retired.get(&it).unwrap_or(&schema),
        Origin::Live => &schema,
    };
    let instants = read_all(
        commits
            .iter()
            .map(|commit| deltas.instant(commit, schema_of(commit))),
    )
    .await?;
    for (instant, damage) in instants {
        history.instants.push(instant);
        history.damage.extend(damage);
    }
    Ok(history)
}

type KeptObjects = BTreeMap<Origin, Vec<Kept>>;

/// A schema of each earlier generation, which says how its partitions are named.
async fn read_retired_schemas(table: &Reader, kept: &KeptObjects) -> Result<BTreeMap<u32, Schema>> {
    let is_schema = |kept: &&Kept| {
        Name::parse(&kept.original)
            .is_some_and(|name| name.branch == Branch::Main && matches!(name.item, Item::Schema(_)))
    };
    let mut schemas = BTreeMap::new();
    for (origin, objects) in kept {
        if let Origin::Retired(generation) = *origin
            && let Some(kept) = objects.iter().find(is_schema)
            && let Some(fetched) = table.read(&kept.object.key, JSON_LIMIT).await?
            && let Ok(schema) = Schema::decode(&fetched.bytes)
        {
            schemas.insert(generation, schema);
        }
    }
    Ok(schemas)
}

/// What was set aside because it could not be decoded is passed over: it was no commit.
async fn read_kept_commits(
    table: &Reader,
    kept: &KeptObjects,
    query: &Query,
) -> Result<Vec<Commit>> {
    let all = kept
        .iter()
        .flat_map(|(origin, objects)| objects.iter().map(|kept| (*origin, kept)));
    let wanted = all
        .filter(|(origin, _)| query.kept || matches!(origin, Origin::SetAside(_)))
        // A commit is older than any copy of it.
        .filter(|(_, kept)| {
            query
                .since
                .is_none_or(|since| since.timestamp() <= kept.object.modified.timestamp())
        })
        .filter_map(|(origin, kept)| Some((origin, Name::parse(&kept.original)?, &kept.object.key)))
        .filter(|(_, name, _)| name.item.is_root());
    let commits = read_all(wanted.map(|(origin, name, key)| async move {
        let fetched = table.read(key, JSON_LIMIT).await?;
        let snapshot = fetched.and_then(|fetched| Snapshot::decode(&fetched.bytes).ok());
        Ok(snapshot.map(|snapshot| Commit::new(Root { name, snapshot }, origin)))
    }));
    Ok(commits.await?.into_iter().flatten().collect())
}

/// Tells expired snapshots from undone ones. Going down from the oldest live snapshot, the
/// ancestor with each id is the last one that was committed before its successor.
fn revive_expired<'c>(oldest: &Root, aside: impl Iterator<Item = &'c mut Commit>) {
    let is_snapshot = |name: &Name| {
        name.branch == oldest.name.branch
            && matches!(name.item, Item::Numbered(Chain::Snapshots, _))
    };
    let mut candidates: Vec<_> = aside
        .filter(|commit| is_snapshot(&commit.root.name))
        .collect();
    let place = |snapshot: &Snapshot| (snapshot.id, snapshot.time_millis);
    candidates.sort_by_key(|commit| place(&commit.root.snapshot));
    let mut successor = place(&oldest.snapshot);
    for commit in candidates.into_iter().rev() {
        let (id, time) = place(&commit.root.snapshot);
        if id < successor.0 && time <= successor.1 {
            (commit.origin, commit.archived) = (Origin::Live, true);
            successor = (id, time);
        }
    }
}

/// One commit can be a snapshot, a changelog, tags and the start of branches. Its delta list is
/// its own. Returns each once, oldest first.
fn merge_copies(mut commits: Vec<Commit>) -> Vec<Commit> {
    commits.sort_by_key(|commit| {
        (
            commit.origin != Origin::Live,
            commit.root.name.branch != Branch::Main,
            commit.archived,
        )
    });
    let mut merged = BTreeMap::<_, Commit>::new();
    for commit in commits {
        let Snapshot {
            time_millis,
            id,
            delta_manifest_list,
            ..
        } = &commit.root.snapshot;
        let tag = match &commit.root.name.item {
            Item::Tag(tag) if commit.origin == Origin::Live => Some(tag.clone()),
            _ => None,
        };
        let first = merged
            .entry((*time_millis, *id, delta_manifest_list.clone()))
            .or_insert(commit);
        first
            .tags
            .extend(tag.filter(|tag| !first.tags.contains(tag)));
    }
    merged.into_values().collect()
}

struct Deltas<'a> {
    table: &'a Reader,
    /// Where each object that was set aside now lies, by its original key.
    kept: BTreeMap<&'a str, &'a str>,
}

type Decoded<T> = std::result::Result<Vec<T>, Flaw>;

impl Deltas<'_> {
    async fn decode<T>(
        &self,
        mut file: File,
        decode: fn(&[u8]) -> Result<Vec<T>, DecodeError>,
    ) -> Result<Decoded<T>> {
        if let Some(&kept) = self.kept.get(&*file.key) {
            file.key = kept.into();
        }
        read_avro(&[self.table], &file, decode).await
    }

    async fn entries(&self, root: &Root) -> Result<Decoded<Entry>> {
        let rows = match self
            .decode(root.delta_list(), metadata::decode_list)
            .await?
        {
            Ok(rows) => rows,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let manifests = rows
            .iter()
            .map(|row| File::manifest(&row.name, Some(row.size)));
        let decoded =
            read_all(manifests.map(|file| self.decode(file, metadata::decode_manifest))).await?;
        Ok(decoded
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .map(|manifests| manifests.concat()))
    }

    async fn instant(
        &self,
        commit: &Commit,
        schema: &Schema,
    ) -> Result<(Instant, Option<Problem>)> {
        let snapshot = &commit.root.snapshot;
        let kind = match snapshot.commit_kind.as_str() {
            "APPEND" | "OVERWRITE" => Kind::Write,
            "COMPACT" if schema.primary_keys.is_empty() => Kind::Clustering,
            "COMPACT" => Kind::Compaction,
            _ => Kind::Other,
        };
        let entries = self.entries(&commit.root).await?;
        // A changelog outlives its delta manifests as a matter of course.
        let flaw = entries
            .as_ref()
            .err()
            .filter(|_| !commit.root.is_changelog());
        let damage = flaw.map(|flaw| {
            Problem::invalid(
                self.table.url(&flaw.key),
                format!("it {}", flaw.cause),
                DAMAGE_REMEDY,
            )
        });
        let time = digits(commit.time().unwrap_or_default());
        let instant = Instant {
            completed: Some(time.clone()),
            requested: time,
            label: Some(commit.label()),
            action: snapshot.commit_kind.to_lowercase(),
            operation: snapshot.operation.as_deref().map(str::to_lowercase),
            kind,
            archived: commit.archived,
            origin: commit.origin,
            started: commit.time(),
            changes: entries.ok().map(|entries| summarise(&entries, schema)),
            damaged: damage.is_some(),
            ..Instant::default()
        };
        Ok((instant, damage))
    }
}

fn summarise(entries: &[Entry], schema: &Schema) -> Changes {
    // Files that were migrated from Hive have the same names in every partition.
    fn place(entry: &Entry) -> (&[u8], i32, &str) {
        (&entry.partition, entry.bucket, &entry.file.name)
    }
    let places = |added| -> BTreeSet<_> {
        let of_kind = entries.iter().filter(|entry| entry.added == added);
        of_kind.map(place).collect()
    };
    // An upgrade deletes and adds one file, and writes nothing.
    let upgraded = &places(true) & &places(false);
    let mut changes = Changes::default();
    let mut partitions = BTreeMap::<&[u8], (Files, bool)>::new();
    for entry in entries
        .iter()
        .filter(|entry| !upgraded.contains(&place(entry)))
    {
        let (written, lost_files) = partitions.entry(&entry.partition).or_default();
        if !entry.added {
            *lost_files = true;
            changes.files_removed += 1;
            continue;
        }
        let file = Files {
            count: 1,
            bytes: entry.file.size.try_into().unwrap_or(0),
        };
        *written += file;
        changes.written += file;
        let rows = entry.file.row_count.try_into().unwrap_or(0);
        changes.records.written = changes.records.written.saturating_add(rows);
        match entry.file.level == 0 && !schema.primary_keys.is_empty() {
            true => changes.deltas += file,
            false => changes.sizes.count(file.bytes),
        }
    }
    let partitioning = Partitioning::of(schema);
    changes
        .partitions
        .extend(
            partitions
                .into_iter()
                .map(|(row, (written, lost_files))| PartitionChange {
                    name: partitioning.folder(row),
                    effect: match (lost_files, written.count) {
                        (false, _) => Effect::Written,
                        (true, 0) => Effect::Dropped,
                        (true, _) => Effect::Replaced,
                    },
                    written,
                }),
        );
    changes
}
