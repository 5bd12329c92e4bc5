//! The snapshots and schemas of one generation, and which of them stood at each moment.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use lakemirror_engine::history::{Records, digits};
use lakemirror_engine::past::{Holdings, Lack, Place, Point};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Object, Result, Time};
use serde::Deserialize;

use super::schemas::{AsideTimes, SavedSchema};
use crate::manifests::Root;
use crate::metadata::{JSON_LIMIT, Schema, Snapshot};
use crate::names::{Branch, Chain, Item, Name};
use crate::options::branches_read;

/// Records that are held in memory, undecoded, at a time.
const READS_AT_ONCE: usize = 1000;

pub struct Commit {
    /// Named as a snapshot, though only a tag may be left of it.
    pub root: Root,
    pub object: Object,
    pub time: Time,
    undone: Option<Time>,
    /// The table itself has it, as a snapshot or a tag.
    is_in_table: bool,
    /// No snapshot file of it is left.
    is_only_tagged: bool,
    rows: u64,
}

/// One branch of a restored table.
pub struct BranchState<'c> {
    pub branch: Branch,
    pub head: Option<&'c Commit>,
    /// By id.
    pub schemas: BTreeMap<u64, &'c SavedSchema>,
}

pub struct Commits {
    /// Of all branches, oldest first.
    commits: Vec<Commit>,
    /// An id is used again after a fast-forward. The table's own comes first.
    schemas: BTreeMap<(Branch, u64), Vec<SavedSchema>>,
    newest_schema: Schema,
    times: AsideTimes,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    delta_record_count: Option<i64>,
}

impl Commits {
    /// `None` if that generation was no Paimon table.
    pub async fn read(holdings: &Holdings, generation: u32) -> Result<Option<Self>> {
        let mut records = Vec::new();
        for held in holdings.iter() {
            let held = held?;
            let name = Name::parse(&held.key).filter(|_| held.generation == generation);
            records.extend(name.map(|name| (name, held)));
        }
        records.sort_by_key(|(name, held)| (held.place, matches!(name.item, Item::Tag(_))));
        let (mut commits, mut hints) = (BTreeMap::new(), BTreeMap::new());
        let mut schemas = BTreeMap::<_, Vec<_>>::new();
        records.retain(|(name, held)| match name.item {
            Item::Latest(Chain::Snapshots) => {
                hints
                    .entry(name.branch.clone())
                    .or_insert(held.object.modified);
                false
            }
            Item::Schema(_) | Item::Tag(_) | Item::Numbered(Chain::Snapshots, _) => true,
            _ => false,
        });
        let reader = holdings.reader();
        for records in records.chunks(READS_AT_ONCE) {
            let contents = read_all(
                records
                    .iter()
                    .map(|(_, held)| reader.read(&held.object.key, JSON_LIMIT)),
            )
            .await?;
            for ((name, held), fetched) in records.iter().zip(contents) {
                // One that has expired since the listing was set aside first, and so is listed twice.
                let bytes = fetched.map(|it| it.bytes).unwrap_or_default();
                let (object, branch) = (held.object.clone(), name.branch.clone());
                let is_in_table = matches!(held.place, Place::Live | Place::Retired);
                // What cannot be decoded was never a commit.
                if let Item::Schema(id) = name.item {
                    let saved = Schema::decode(&bytes).map(|schema| SavedSchema {
                        schema,
                        object,
                        is_in_table,
                    });
                    schemas.entry((branch, id)).or_default().extend(saved.ok());
                } else if let Ok(snapshot) = Snapshot::decode(&bytes) {
                    let counts: Counts = serde_json::from_slice(&bytes).unwrap_or_default();
                    let time =
                        Time::from_timestamp_millis(snapshot.time_millis).unwrap_or_default();
                    let identity = (
                        time,
                        snapshot.id,
                        branch.clone(),
                        snapshot.delta_manifest_list.clone(),
                    );
                    let is_tag = matches!(name.item, Item::Tag(_));
                    let name = branch.name(Item::Numbered(Chain::Snapshots, snapshot.id));
                    let commit = commits.entry(identity).or_insert(Commit {
                        root: Root { name, snapshot },
                        object,
                        time,
                        undone: None,
                        is_in_table,
                        is_only_tagged: true,
                        rows: counts.delta_record_count.map_or(0, i64::unsigned_abs),
                    });
                    commit.is_only_tagged &= is_tag;
                }
            }
        }
        let of_main = schemas
            .iter()
            .filter(|((branch, _), _)| *branch == Branch::Main);
        let newest = of_main
            .flat_map(|(_, versions)| versions.first())
            .max_by_key(|it| it.is_in_table);
        let Some(newest_schema) = newest.map(|it| it.schema.clone()) else {
            return Ok(None);
        };
        let mut commits: Vec<Commit> = commits.into_values().collect();
        drop_stray_tags(&mut commits);
        mark_undone(&mut commits, &hints);
        Ok(Some(Self {
            commits,
            schemas,
            newest_schema,
            times: AsideTimes::of(&reader),
        }))
    }

    pub fn all(&self) -> &[Commit] {
        &self.commits
    }

    pub fn newest_schema(&self) -> &Schema {
        &self.newest_schema
    }

    /// The commits of the branches that a read of the table goes through, each with its index.
    pub fn points(&self, generation: u32) -> Vec<(usize, Point)> {
        let read = &branches_read(&self.newest_schema) | &[Branch::Main].into();
        let (mut points, mut seen) = (Vec::new(), BTreeSet::new());
        // A branch that is made from a tag starts with a copy of that snapshot.
        let mut copied = BTreeSet::new();
        for (index, commit) in self.commits.iter().enumerate() {
            let Root { name, snapshot } = &commit.root;
            seen.insert((&name.branch, snapshot.id));
            if !(read.contains(&name.branch) && copied.insert(&snapshot.delta_manifest_list)) {
                continue;
            }
            let point = Point {
                id: match &name.branch {
                    Branch::Main => snapshot.id.to_string(),
                    Branch::Named(branch) => format!("{} of branch {branch}", snapshot.id),
                },
                requested: digits(commit.time),
                completed: commit.time,
                undone: commit.undone,
                generation,
                action: snapshot.commit_kind.to_lowercase(),
                operation: snapshot.operation.as_deref().map(str::to_lowercase),
                records: Records {
                    written: commit.rows,
                    ..Records::default()
                },
                follows_gap: snapshot.id > 1 && !seen.contains(&(&name.branch, snapshot.id - 1)),
            };
            points.push((index, point));
        }
        points
    }

    /// The newest snapshot of each branch at that moment.
    pub fn heads_at(&self, time: Time) -> Vec<&Commit> {
        let branches: BTreeSet<&Branch> =
            self.commits.iter().map(|it| &it.root.name.branch).collect();
        branches
            .into_iter()
            .filter_map(|branch| self.head(branch, time))
            .collect()
    }

    fn head(&self, branch: &Branch, time: Time) -> Option<&Commit> {
        let mut earlier = self.commits[..self.commits.partition_point(|it| it.time <= time)].iter();
        earlier.rfind(|it| {
            it.root.name.branch == *branch && it.undone.is_none_or(|undone| time < undone)
        })
    }

    /// The table as of one commit: the main branch first, and then those that its options name.
    pub fn state(&self, index: usize) -> Result<Vec<BranchState<'_>>, Lack> {
        let main = self.branch_state(Branch::Main, &self.commits[index])?;
        let newest = main.schemas.values().next_back();
        let others = newest
            .map(|it| branches_read(&it.schema))
            .unwrap_or_default();
        let others = others
            .into_iter()
            .map(|it| self.branch_state(it, &self.commits[index]));
        std::iter::once(Ok(main)).chain(others).collect()
    }

    fn branch_state<'c>(
        &'c self,
        branch: Branch,
        cut: &'c Commit,
    ) -> Result<BranchState<'c>, Lack> {
        let is_own = cut.root.name.branch == branch;
        let head = if is_own {
            Some(cut)
        } else {
            self.head(&branch, cut.time)
        };
        let of_branch = |it: &&Commit| it.root.name.branch == branch && it.time > cut.time;
        let next = (!is_own)
            .then(|| self.commits.iter().find(of_branch))
            .flatten();
        if next.is_some_and(|next| {
            next.root.snapshot.id > head.map_or(0, |it| it.root.snapshot.id) + 1
        }) {
            return Err(format!(
                "the mirror never saw the snapshot that {} had then",
                describe(&branch)
            ));
        }
        let existed = |saved: &&SavedSchema| {
            (saved.schema.time_millis).is_none_or(|time| time <= cut.time.timestamp_millis())
        };
        let own_id = head.map(|it| it.root.snapshot.schema_id);
        let mut schemas = BTreeMap::new();
        for ((_, id), versions) in self
            .schemas
            .range((branch.clone(), 0)..=(branch.clone(), u64::MAX))
        {
            let then = versions
                .iter()
                .rev()
                .filter(existed)
                .max_by_key(|it| it.schema.time_millis);
            // A fast-forward can replace a schema with an older one.
            let stands = head.is_some_and(|it| it.undone.is_none());
            let current = versions
                .first()
                .filter(|it| stands && it.is_in_table && existed(it));
            let beside = head.filter(|it| !it.is_in_table).and_then(|head| {
                self.times
                    .beside(&head.object, versions.iter().filter(existed))
            });
            // The newest schema decides columns and options, so none may be later than the cut.
            let saved = match own_id.is_some_and(|own| *id <= own) {
                true => beside.or(current).or(then).or(versions.first()),
                false => then.filter(|it| !is_own && it.schema.time_millis.is_some()),
            };
            schemas.extend(saved.map(|it| (*id, it)));
        }
        // Users delete old schemas that no file uses, and before 1.0 a branch starts without them.
        let oldest = schemas.keys().next().filter(|_| branch == Branch::Main);
        let first = oldest.copied().into_iter().chain(own_id).min().unwrap_or(0);
        let lacking = own_id.and_then(|own| (first..=own).find(|id| !schemas.contains_key(id)));
        match lacking.or(schemas.is_empty().then_some(0)) {
            Some(id) => Err(format!(
                "the mirror lacks schema {id} of {}",
                describe(&branch)
            )),
            None => Ok(BranchState {
                branch,
                head,
                schemas,
            }),
        }
    }
}

fn describe(branch: &Branch) -> String {
    match branch {
        Branch::Main => "the main branch".to_owned(),
        Branch::Named(name) => format!("branch {name}"),
    }
}

/// Paimon 1.0 writes a branch's automatic tags among those of the main branch. One shows by an id
/// that the main branch has not reached, or has given to another snapshot.
fn drop_stray_tags(commits: &mut Vec<Commit>) {
    let is_on_main = |it: &Commit| it.root.name.branch == Branch::Main;
    if commits.iter().all(is_on_main) {
        return;
    }
    let own = commits
        .iter()
        .filter(|it| is_on_main(it) && !it.is_only_tagged);
    let highest = own.clone().map(|it| it.root.snapshot.id).max();
    // A snapshot that has left the table may have been undone, and its id been used again.
    let mut taken_until = BTreeMap::new();
    for it in own {
        let until = if it.is_in_table {
            Time::MAX_UTC
        } else {
            it.time
        };
        let known = taken_until.entry(it.root.snapshot.id).or_insert(until);
        *known = until.max(*known);
    }
    commits.retain(|it| {
        let id = it.root.snapshot.id;
        let is_taken = taken_until.get(&id).is_some_and(|until| it.time < *until);
        let is_stray = Some(id) > highest || (it.is_in_table && is_taken);
        !(is_on_main(it) && it.is_only_tagged && is_stray)
    });
}

/// Tells expired snapshots from undone ones. Going back from a branch's newest snapshot, each
/// ancestor has a lower id than its successor. `hints` say when each `LATEST` was written.
///
/// Paimon does not record a rollback, so an undone snapshot stands until the branch went on.
fn mark_undone(commits: &mut [Commit], hints: &BTreeMap<Branch, Time>) {
    let in_table: BTreeSet<Name> = commits
        .iter()
        .filter(|it| it.is_in_table)
        .map(|it| it.root.name.clone())
        .collect();
    // A fast-forward brings snapshots that are older than those which it undoes.
    let mut highest = BTreeMap::<Branch, u64>::new();
    let is_overtaken = Vec::from_iter(commits.iter().map(|commit| {
        let Root { name, snapshot } = &commit.root;
        let highest = highest.entry(name.branch.clone()).or_default();
        if commit.is_in_table && !commit.is_only_tagged {
            *highest = snapshot.id.max(*highest);
        }
        snapshot.id < *highest
    }));
    let mut successors = BTreeMap::<Branch, (u64, Time)>::new();
    let mut later = BTreeMap::<Name, Time>::new();
    for (commit, is_overtaken) in commits.iter_mut().zip(is_overtaken).rev() {
        let (name, id) = (&commit.root.name, commit.root.snapshot.id);
        let successor = successors.get(&name.branch).copied();
        let is_ancestor = successor.is_some_and(|(next, _)| id < next)
            && !in_table.contains(name)
            && !is_overtaken;
        if commit.is_in_table || is_ancestor {
            successors.insert(name.branch.clone(), (id, commit.time));
        } else {
            let lower =
                later.range(name.branch.name(Item::Numbered(Chain::Snapshots, 0))..=name.clone());
            let went_on = lower
                .map(|(_, time)| *time)
                .chain(successor.map(|it| it.1))
                .min();
            let undone = went_on
                .or(hints.get(&name.branch).copied())
                .unwrap_or_default();
            commit.undone = Some(undone.max(commit.time + TimeDelta::milliseconds(1)));
        }
        // Only undone snapshots can follow an undone one with an id that is not higher.
        match commit.undone {
            Some(_) => drop(later.insert(name.clone(), commit.time)),
            None => later.retain(|other, _| other.branch != name.branch),
        }
    }
}
