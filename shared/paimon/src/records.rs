//! The records that one side holds, and their content once it is read.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::reader::read_all;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Object, Problem, Reader, Result};

use crate::manifests::Root;
use crate::metadata::{DecodeError, JSON_LIMIT, Schema, Snapshot};
use crate::names::{BRANCHES, Chain, Item, Line, Name};

/// How often a listing that shows no single moment is repeated for two to agree.
const LISTING_ATTEMPTS: usize = 8;

pub struct Records<'a> {
    pub reader: &'a Reader,
    objects: BTreeMap<Name, Object>,
    /// `None` for a record that went after the listing.
    content: BTreeMap<Name, Option<Bytes>>,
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

    pub fn lines(&self) -> BTreeSet<Line> {
        self.names().map(|name| name.line.clone()).collect()
    }

    /// Forgets branches without a first schema, which are being made or dropped.
    pub fn forget_partial_branches(&mut self) {
        let mut partial = self.lines();
        partial.retain(|line| *line != Line::Main && !self.has(&line.name(Item::Schema(0))));
        self.objects.retain(|name, _| !partial.contains(&name.line));
    }

    pub fn ids(&self, line: &Line, chain: Chain) -> BTreeSet<u64> {
        self.numbered(line, |id| Item::Link(chain, id))
    }

    pub fn schema_ids(&self, line: &Line) -> BTreeSet<u64> {
        self.numbered(line, Item::Schema)
    }

    fn numbered(&self, line: &Line, item: impl Fn(u64) -> Item) -> BTreeSet<u64> {
        let range = self
            .objects
            .range(line.name(item(0))..=line.name(item(u64::MAX)));
        let id = |(name, _): (&Name, _)| match name.item {
            Item::Schema(id) | Item::Link(_, id) => Some(id),
            _ => None,
        };
        range.filter_map(id).collect()
    }

    pub fn newest_snapshot(&self, line: &Line) -> Option<Name> {
        let id = self.ids(line, Chain::Snapshots).pop_last()?;
        Some(line.name(Item::Link(Chain::Snapshots, id)))
    }

    /// Stands for the chosen records. Of a hint only its presence counts: it moves after the
    /// change that it tells of, when the mirror has already worked out its own.
    pub fn digest(&self, chosen: impl Fn(&Name) -> bool) -> String {
        let lines = self.iter().filter(|(name, _)| chosen(name));
        let lines = lines.map(|(name, object)| match name.item.is_pointer() {
            true => format!("{}\0", object.key),
            false => format!("{}\0{}\0", object.key, object.etag),
        });
        short_digest(&lines.collect::<String>())
    }

    /// Reads those of `names` that are listed and not read yet.
    pub async fn load(&mut self, names: impl IntoIterator<Item = Name>) -> Result<()> {
        let unread = |name: &Name| self.has(name) && !self.content.contains_key(name);
        let wanted: BTreeSet<Name> = names.into_iter().filter(unread).collect();
        let keys: Vec<String> = wanted.iter().map(Name::to_string).collect();
        let fetched = read_all(keys.iter().map(|key| self.reader.read(key, JSON_LIMIT))).await?;
        for (name, fetched) in wanted.into_iter().zip(fetched) {
            if let (Some(now), Some(listed)) = (&fetched, self.get(&name)) {
                self.torn |= !name.item.is_pointer() && now.object.etag != listed.etag;
            }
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
            Item::Link(_, id) if id != snapshot.id => Err(DecodeError::Damaged(format!(
                "it holds snapshot {}",
                snapshot.id
            ))),
            _ => Ok(Root {
                name: name.clone(),
                snapshot,
            }),
        }
    }

    /// The id in a loaded hint. Paimon too ignores a hint that it cannot parse.
    pub fn hint(&self, name: &Name) -> Option<u64> {
        str::from_utf8(self.bytes(name)?).ok()?.trim().parse().ok()
    }

    /// A snapshot below EARLIEST has expired in all but name, so its being broken is no news.
    pub fn is_stranded(&self, name: &Name) -> bool {
        let Item::Link(Chain::Snapshots, id) = name.item else {
            return false;
        };
        let earliest = self.hint(&name.line.name(Item::Earliest(Chain::Snapshots)));
        let exists = |id| self.has(&name.line.name(Item::Link(Chain::Snapshots, id)));
        earliest.is_some_and(|earliest| id < earliest && exists(earliest))
    }

    /// The newest schema of a line, whose options are the ones in force.
    pub async fn schema(&mut self, line: &Line) -> Result<Schema> {
        let name = line.name(Item::Schema(self.schema_ids(line).pop_last().unwrap_or(0)));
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
