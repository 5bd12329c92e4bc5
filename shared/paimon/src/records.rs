//! The records that one side holds, and their content once it is read.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Object, Problem, Reader, Result};

use crate::manifests::Root;
use crate::metadata::{DecodeError, JSON_LIMIT, Schema, Snapshot};
use crate::names::{BRANCHES, Branch, Chain, Item, Name};
use crate::options;

/// How often a listing that shows no single moment is repeated for two to agree.
const LISTING_ATTEMPTS: usize = 8;

pub struct Records<'a> {
    pub reader: &'a Reader,
    objects: BTreeMap<Name, Object>,
    /// `None` for a record that went after the listing.
    content: BTreeMap<Name, Option<Bytes>>,
    /// The records of branches that are half made or half dropped, once they are set apart.
    partial: BTreeMap<Name, Object>,
    /// A record or a listing changed while it was read, so this shows no state that the table had.
    pub torn: bool,
}

impl<'a> Records<'a> {
    /// Lists every record that can change what a reader sees, and consumers if asked.
    pub async fn list(reader: &'a Reader, with_consumers: bool) -> Result<Self> {
        let mut folders = vec!["snapshot/", "changelog/", "tag/", BRANCHES];
        folders.extend(with_consumers.then_some("consumer/"));
        let mut records = Self::list_folders(reader, &folders).await?;
        // Afterwards, so that no listed snapshot is newer than the listed schemas.
        records.absorb(Self::list_folders(reader, &["schema/"]).await?);
        records
            .objects
            .retain(|name, _| with_consumers || !matches!(name.item, Item::Consumer(_)));
        Ok(records)
    }

    /// Schemas and snapshots in one request, if its page reaches past them both. What lies between
    /// them, such as a partition `shard=1`, may fill it.
    pub async fn list_schemas_and_snapshots(reader: &'a Reader) -> Result<Self> {
        let page = reader.page(&ListRequest::recursive("s")).await?;
        let last = page.objects.last().map_or("", |object| object.key.as_str());
        // `0` follows `/`.
        let is_covered = |folder: &&str| page.next.is_none() || *last >= *folder.replace('/', "0");
        let (covered, rest): (Vec<&str>, Vec<&str>) =
            ["schema/", "snapshot/"].into_iter().partition(is_covered);
        let mut records = Self::list_folders(reader, &rest).await?;
        let listed = (page.objects.into_iter())
            .filter(|it| covered.iter().any(|folder| it.key.starts_with(folder)));
        records
            .objects
            .extend(listed.filter_map(|object| Some((Name::parse(&object.key)?, object))));
        records.torn |= !page.snapshot;
        Ok(records)
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.torn |= other.torn;
    }

    pub async fn list_folders(reader: &'a Reader, folders: &[&str]) -> Result<Self> {
        let listings = read_all(folders.iter().map(|folder| list_steadily(reader, folder))).await?;
        Ok(Self {
            reader,
            torn: listings.iter().any(|(_, steady)| !steady),
            objects: listings
                .into_iter()
                .flat_map(|(objects, _)| objects)
                .collect(),
            content: BTreeMap::new(),
            partial: BTreeMap::new(),
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Name, &Object)> {
        self.objects.iter()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &Name> {
        self.objects.keys()
    }

    pub fn get(&self, name: &Name) -> Option<&Object> {
        self.objects.get(name)
    }

    pub fn has(&self, name: &Name) -> bool {
        self.objects.contains_key(name)
    }

    pub fn branches(&self) -> BTreeSet<Branch> {
        self.names().map(|name| name.branch.clone()).collect()
    }

    /// Hides the branches that no reader could open: those without a schema, or without that of
    /// their newest snapshot, which must be loaded. `FileSystemBranchManager.createBranch` writes
    /// schemas last, and before 1.0 only the one in force, so a branch need not have `schema-0`.
    pub fn set_apart_partial_branches(&mut self) {
        let is_whole = |branch: &Branch| {
            let newest = self.newest_snapshot(branch);
            match newest.and_then(|name| self.root(&name).ok()) {
                Some(root) => self.has(&root.schema()),
                None => !self.schema_ids(branch).is_empty(),
            }
        };
        let mut partial = self.branches();
        partial.retain(|branch| *branch != Branch::Main && !is_whole(branch));
        let records = (self.objects).extract_if(.., |name, _| partial.contains(&name.branch));
        self.partial.extend(records);
    }

    /// Those that were set apart. One that has only hints and consumers left is gone.
    pub fn partial_branches(&self) -> BTreeSet<Branch> {
        let names = self.partial.keys().filter(|name| !name.item.is_pointer());
        names.map(|name| name.branch.clone()).collect()
    }

    pub fn has_changelogs(&self) -> bool {
        self.names().any(|name| match name.item {
            Item::Numbered(chain, _) | Item::Latest(chain) | Item::Earliest(chain) => {
                chain == Chain::Changelogs
            }
            _ => false,
        })
    }

    pub fn root_names(&self) -> Vec<Name> {
        let roots = self.names().filter(|name| name.item.is_root());
        roots.cloned().collect()
    }

    /// The newest snapshots that a read of the table goes through: that of the main branch, and
    /// those of the branches that its options name. If the main branch has none, the table's data
    /// lies in its branches, and each counts.
    pub fn heads(&self, schema: &Schema) -> Vec<Name> {
        let branches = match self.newest_snapshot(&Branch::Main) {
            Some(_) => &options::branches_read(schema) | &[Branch::Main].into(),
            None => self.branches(),
        };
        let newest = branches.iter().map(|branch| self.newest_snapshot(branch));
        newest.flatten().collect()
    }

    /// The oldest schema of the main branch. Users delete those that nothing uses any more.
    pub fn first_schema(&self) -> Option<Name> {
        let id = self.schema_ids(&Branch::Main).pop_first()?;
        Some(Branch::Main.name(Item::Schema(id)))
    }

    pub fn ids(&self, branch: &Branch, chain: Chain) -> BTreeSet<u64> {
        self.numbered(branch, |id| Item::Numbered(chain, id))
    }

    pub fn schema_ids(&self, branch: &Branch) -> BTreeSet<u64> {
        self.numbered(branch, Item::Schema)
    }

    fn numbered(&self, branch: &Branch, item: impl Fn(u64) -> Item) -> BTreeSet<u64> {
        let range = self
            .objects
            .range(branch.name(item(0))..=branch.name(item(u64::MAX)));
        let id = |(name, _): (&Name, _)| match name.item {
            Item::Schema(id) | Item::Numbered(_, id) => Some(id),
            _ => None,
        };
        range.filter_map(id).collect()
    }

    pub fn newest_snapshot(&self, branch: &Branch) -> Option<Name> {
        let id = self.ids(branch, Chain::Snapshots).pop_last()?;
        Some(branch.name(Item::Numbered(Chain::Snapshots, id)))
    }

    /// Stands for the chosen records. Of a hint only its presence counts: it moves after the
    /// change that it tells of, when the mirror has already worked out its own.
    pub fn digest(&self, chosen: impl Fn(&Name) -> bool) -> String {
        let records = (self.iter().chain(&self.partial)).filter(|(name, _)| chosen(name));
        let sorted: BTreeMap<&Name, &Object> = records.collect();
        let text = sorted
            .iter()
            .map(|(name, object)| match name.item.is_pointer() {
                true => format!("{}\0", object.key),
                false => format!("{}\0{}\0", object.key, object.etag),
            });
        short_digest(&text.collect::<String>())
    }

    /// Reads those of `names` that are listed and not read yet.
    pub async fn load(&mut self, names: impl IntoIterator<Item = Name>) -> Result<()> {
        let unread = |name: &Name| self.has(name) && !self.content.contains_key(name);
        let wanted: BTreeSet<Name> = names.into_iter().filter(unread).collect();
        let keys: Vec<String> = wanted.iter().map(Name::to_string).collect();
        let fetched = read_all(keys.iter().map(|key| self.reader.read(key, JSON_LIMIT))).await?;
        for (name, fetched) in wanted.into_iter().zip(fetched) {
            self.torn |= match (&fetched, self.get(&name)) {
                (Some(now), Some(listed)) => {
                    !name.item.is_pointer() && now.object.etag != listed.etag
                }
                // A root that has gone is just left out, but the others depend on a schema.
                _ => matches!(name.item, Item::Schema(_)),
            };
            self.content
                .insert(name, fetched.map(|fetched| fetched.bytes));
        }
        Ok(())
    }

    /// The content of a loaded record, unless it has gone since the listing.
    pub fn bytes(&self, name: &Name) -> Option<&Bytes> {
        self.content.get(name)?.as_ref()
    }

    pub fn has_gone(&self, name: &Name) -> bool {
        self.content.get(name).is_some_and(Option::is_none)
    }

    /// Whether any record went between its listing and its reading.
    pub fn lost_any(&self) -> bool {
        self.content.values().any(Option::is_none)
    }

    /// Decodes a loaded snapshot, changelog or tag.
    pub fn root(&self, name: &Name) -> Result<Root, DecodeError> {
        let snapshot = Snapshot::decode(self.bytes(name).map_or(&[], |bytes| bytes))?;
        match name.item {
            Item::Numbered(_, id) if id != snapshot.id => Err(DecodeError::Damaged(format!(
                "it holds snapshot {}",
                snapshot.id
            ))),
            _ => Ok(Root {
                name: name.clone(),
                snapshot,
            }),
        }
    }

    /// Those of the loaded `names` that are roots and can be decoded, by ascending snapshot id.
    pub fn roots<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Vec<Root> {
        let names = names.into_iter().filter(|name| name.item.is_root());
        let mut roots: Vec<Root> = names.filter_map(|name| self.root(name).ok()).collect();
        roots.sort_by_key(|root| root.snapshot.id);
        roots
    }

    /// The id in a loaded hint. Paimon too ignores a hint that it cannot parse.
    pub fn hint(&self, name: &Name) -> Option<u64> {
        parse_hint(self.bytes(name)?)
    }

    /// A snapshot below EARLIEST has expired in all but name, so its being broken is no news.
    /// `FileSystemBranchManager.fastForward` leaves such ones, as it copies the branch's hint.
    pub fn is_below_earliest(&self, name: &Name) -> bool {
        let Item::Numbered(Chain::Snapshots, id) = name.item else {
            return false;
        };
        let earliest = self.hint(&name.branch.name(Item::Earliest(Chain::Snapshots)));
        let exists = |id| self.has(&name.branch.name(Item::Numbered(Chain::Snapshots, id)));
        earliest.is_some_and(|earliest| id < earliest && exists(earliest))
    }

    /// The newest schema of a branch, whose options are the ones in force.
    pub async fn schema(&mut self, branch: &Branch) -> Result<Schema> {
        let name = branch.name(Item::Schema(
            self.schema_ids(branch).pop_last().unwrap_or(0),
        ));
        self.load([name.clone()]).await?;
        let Some(bytes) = self.bytes(&name) else {
            return Err(Problem::invalid(
                self.reader.url(&name.to_string()),
                "there is no such schema",
                "Check that this is the folder of a Paimon table",
            ));
        };
        Schema::decode(bytes).map_err(|error| self.undecodable(&name, &error))
    }

    pub fn undecodable(&self, name: &Name, error: &DecodeError) -> Problem {
        Problem::invalid(
            self.reader.url(&name.to_string()),
            error,
            "Put the right file back",
        )
    }
}

/// Pages and directory reads show no single moment: across a rollback they could pair a snapshot
/// from before it with one from after. Two that agree show no such pair.
async fn list_steadily(reader: &Reader, folder: &str) -> Result<(BTreeMap<Name, Object>, bool)> {
    let mut previous = None;
    for _ in 0..LISTING_ATTEMPTS {
        let listing = reader.list(ListRequest::recursive(folder)).await?;
        let parse = |object: Object| Some((Name::parse(&object.key)?, object));
        let objects: BTreeMap<_, _> = listing.objects.into_iter().filter_map(parse).collect();
        if listing.snapshot || previous.as_ref() == Some(&objects) {
            return Ok((objects, true));
        }
        previous = Some(objects);
    }
    Ok((previous.unwrap_or_default(), false))
}

/// The id in a LATEST or EARLIEST file.
pub fn parse_hint(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}
