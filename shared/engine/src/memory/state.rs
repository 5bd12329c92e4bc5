use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use async_trait::async_trait;

use super::lock;
use crate::clock::Time;
use crate::problem::Result;
use crate::state::checkpoint::Checkpoint;
use crate::state::{Acquired, Controls, Lease, Saved, StateStore, TableRecord, Then};
use crate::storage::location::Location;

#[derive(Default)]
pub struct MemoryState(Mutex<Records>);

#[derive(Default)]
struct Records {
    tables: BTreeMap<Location, TableRecord>,
    dirty: BTreeSet<Location>,
    documents: BTreeMap<String, BTreeMap<String, String>>,
}

impl Records {
    fn entry(&mut self, mirror: &Location) -> &mut TableRecord {
        let new = || TableRecord::new(mirror.clone());
        self.tables.entry(mirror.clone()).or_insert_with(new)
    }
}

#[async_trait]
impl StateStore for MemoryState {
    fn kind(&self) -> &'static str {
        "memory"
    }

    async fn acquire(&self, mirror: &Location, lease: &Lease, now: Time) -> Result<Acquired> {
        let mut records = lock(&self.0);
        let before = records.entry(mirror).clone();
        if let Some(held) = &before.lease
            && held.is_live(now)
            && held.owner != lease.owner
        {
            records.dirty.insert(mirror.clone());
            return Ok(Acquired::Busy(held.clone()));
        }
        records.dirty.remove(mirror);
        records.entry(mirror).lease = Some(lease.clone());
        Ok(Acquired::Taken(Box::new(before)))
    }

    async fn save(
        &self,
        mirror: &Location,
        owner: &str,
        checkpoint: &Checkpoint,
        then: Then,
    ) -> Result<Saved> {
        let Records { tables, dirty, .. } = &mut *lock(&self.0);
        let Some(record) = tables.get_mut(mirror) else {
            return Ok(Saved::Lost);
        };
        let Some(lease) = record.lease.as_mut().filter(|lease| lease.owner == owner) else {
            return Ok(Saved::Lost);
        };
        record.checkpoint = checkpoint.clone();
        match then {
            Then::Keep => {}
            Then::ExpireAt(time) => lease.expires = Some(time),
            Then::ReleaseIfClean if dirty.remove(mirror) => return Ok(Saved::Dirty),
            Then::ReleaseIfClean | Then::Release => record.lease = None,
        }
        Ok(Saved::Done)
    }

    async fn unlock(&self, mirror: &Location) -> Result<Option<Lease>> {
        let mut records = lock(&self.0);
        let lease = records
            .tables
            .get_mut(mirror)
            .and_then(|record| record.lease.as_mut());
        Ok(lease.map(|lease| std::mem::replace(lease, Lease::unlocked())))
    }

    async fn set_controls(&self, mirror: &Location, controls: &Controls) -> Result<()> {
        lock(&self.0).entry(mirror).controls = controls.clone();
        Ok(())
    }

    async fn table(&self, mirror: &Location) -> Result<Option<TableRecord>> {
        Ok(lock(&self.0).tables.get(mirror).cloned())
    }

    async fn tables(&self) -> Result<Vec<TableRecord>> {
        Ok(lock(&self.0).tables.values().cloned().collect())
    }

    async fn forget(&self, mirror: &Location) -> Result<()> {
        lock(&self.0).tables.remove(mirror);
        Ok(())
    }

    async fn put_document(&self, collection: &str, id: &str, json: &str) -> Result<()> {
        let mut records = lock(&self.0);
        let documents = records.documents.entry(collection.to_owned()).or_default();
        documents.insert(id.to_owned(), json.to_owned());
        Ok(())
    }

    async fn delete_document(&self, collection: &str, id: &str) -> Result<()> {
        if let Some(documents) = lock(&self.0).documents.get_mut(collection) {
            documents.remove(id);
        }
        Ok(())
    }

    async fn documents(&self, collection: &str) -> Result<Vec<(String, String)>> {
        let documents = lock(&self.0).documents.get(collection).cloned();
        Ok(documents.into_iter().flatten().collect())
    }
}
