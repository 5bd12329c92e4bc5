//! Every object that a table's folder holds, found by the key that it had in the table.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use crate::clock::Time;
use crate::problem::Result;
use crate::storage::join::Pairs;
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::spool::{Spool, Spot};
use crate::storage::store::{
    Download, ListRequest, Object, Page, ReadStore, StoreError, StoreErrorKind, StoreResult,
};

/// Of several copies, the one in the first place is the least likely to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Place {
    /// In the table itself.
    Live,
    /// With the metadata of a table that was re-created.
    Retired,
    /// Undone, overwritten or lost by the source.
    Aside,
    /// Removed by the source, and not yet expired.
    Kept,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// The key that it has, or had, in the table.
    pub key: String,
    pub place: Place,
    /// The mirror's generation when it came to its place.
    pub generation: u32,
    /// Where it is now.
    pub object: Object,
}

impl Held {
    /// `None` for lakemirror's own records.
    pub(crate) fn of(object: Object, live_generation: u32) -> Option<Self> {
        let place = match &object.key {
            key if key.starts_with(reserved::KEPT) => Place::Kept,
            key if key.starts_with(reserved::ASIDE) => Place::Aside,
            key if key.starts_with(reserved::GENERATIONS) => Place::Retired,
            key if reserved::is_reserved(key) => return None,
            _ => Place::Live,
        };
        let (generation, key) = match place {
            Place::Live => (live_generation, object.key.clone()),
            _ => reserved::original(&object.key)?,
        };
        Some(Self {
            key,
            place,
            generation,
            object,
        })
    }
}

/// Hashes of names, in order, each with an object that has that name.
type Index = Vec<(u64, Spot)>;

/// One listing. It takes 16 bytes of memory for an object, and the rest lies in a temporary file.
pub struct Holdings {
    store: Arc<dyn ReadStore>,
    objects: Spool<Object>,
    by_key: Index,
    by_file_name: OnceLock<Result<Index>>,
    /// That of the live table.
    pub generation: u32,
    /// When the listing began.
    pub listed: Time,
}

impl Holdings {
    /// `store` is rooted at the table.
    pub async fn list(store: Arc<dyn ReadStore>, generation: u32, now: Time) -> Result<Self> {
        let reader = Reader::new(store.clone());
        let (mut objects, mut by_key) = (Spool::default(), Index::new());
        let mut add = |object: Object| {
            if let Some(held) = Held::of(object, generation) {
                by_key.push((hash(&held.key), objects.push(&held.object)));
            }
        };
        // The table first: a file that a pass moves meanwhile is then met twice, not never.
        let mut live = Pairs::new(None, &reader, "");
        while let Some(pair) = live.next().await? {
            pair.mirror.into_iter().for_each(&mut add);
        }
        reader.each_object(reserved::FOLDER, &mut add).await?;
        by_key.sort_unstable();
        Ok(Self {
            store,
            objects,
            by_key,
            by_file_name: OnceLock::new(),
            generation,
            listed: now,
        })
    }

    /// It takes the keys of [`Held::object`].
    pub fn reader(&self) -> Reader {
        Reader::new(self.store.clone())
    }

    /// Reads a write-once file by its key in the table, wherever it is now.
    pub fn overlay(self: &Arc<Self>) -> Reader {
        Reader::new(self.clone())
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Held>> + Send {
        let held = |object| Held::of(object, self.generation);
        self.objects
            .iter()
            .filter_map(move |it| it.map(held).transpose())
    }

    /// All that had this key, the safest place first.
    pub fn copies(&self, key: &str) -> Result<Vec<Held>> {
        self.find(&self.by_key, key, |held| held.key == key)
    }

    /// All whose key ends in the same file name as `key`.
    pub fn namesakes(&self, key: &str) -> Result<Vec<Held>> {
        let index = self.by_file_name.get_or_init(|| {
            let mut index = Index::new();
            for read in self.objects.spots() {
                let (spot, object) = read?;
                let held = Held::of(object, self.generation);
                index.extend(held.map(|it| (hash(file_name(&it.key)), spot)));
            }
            index.sort_unstable();
            Ok(index)
        });
        let (index, name) = (index.as_ref().map_err(Clone::clone)?, file_name(key));
        self.find(index, name, |held| file_name(&held.key) == name)
    }

    fn find(
        &self,
        index: &Index,
        name: &str,
        is_named: impl Fn(&Held) -> bool,
    ) -> Result<Vec<Held>> {
        let (wanted, mut found) = (hash(name), Vec::new());
        let first = index.partition_point(|(hash, _)| *hash < wanted);
        for (_, spot) in index[first..].iter().take_while(|it| it.0 == wanted) {
            let held = Held::of(self.objects.get(*spot)?, self.generation);
            found.extend(held.filter(&is_named));
        }
        found.sort_by_key(|held| held.place);
        Ok(found)
    }

    /// The largest, as a file that was cut short is set aside when it is mended.
    fn best_copy(&self, key: &str) -> StoreResult<Option<Object>> {
        let copies = self.copies(key).map_err(|problem| {
            StoreError::new(StoreErrorKind::Other, "read", problem.object, problem.cause)
        })?;
        let objects = copies.into_iter().rev().map(|held| held.object);
        Ok(objects.max_by_key(|object| object.size))
    }
}

#[async_trait]
impl ReadStore for Holdings {
    fn location(&self) -> &Location {
        self.store.location()
    }

    async fn list(&self, request: &ListRequest) -> StoreResult<Page> {
        self.store.list(request).await
    }

    async fn head(&self, key: &str) -> StoreResult<Option<Object>> {
        self.best_copy(key)
    }

    async fn get(&self, key: &str) -> StoreResult<Option<Download>> {
        match self.best_copy(key)? {
            Some(object) => self.store.get(&object.key).await,
            None => Ok(None),
        }
    }
}

fn file_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}
