//! Leases, checkpoints and small shared documents.
//!
//! A table is known by its mirror's location, because that is what a lease protects.

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::problem::{Problem, Result};
use crate::state::checkpoint::{Checkpoint, TableState};
use crate::storage::location::Location;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Unique to one pass.
    pub owner: String,
    /// `None` lasts until it is released or unlocked.
    pub expires: Option<Time>,
}

impl Lease {
    /// What `unlock` leaves: nobody's and expired, so the next pass knows that one broke off.
    pub fn unlocked() -> Self {
        Self {
            owner: "unlocked".to_owned(),
            expires: Some(Time::UNIX_EPOCH),
        }
    }

    pub fn is_live(&self, now: Time) -> bool {
        self.expires.is_none_or(|expires| expires > now)
    }
}

/// What an operator asked for. Stored apart from the checkpoint, so that no pass overwrites it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Controls {
    pub paused: bool,
    pub resync: Option<Resync>,
}

/// A request to compare everything again and to accept the source as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resync {
    pub requested: Time,
    /// Compare content, not only sizes.
    pub deep: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRecord {
    pub mirror: Location,
    pub checkpoint: Checkpoint,
    pub controls: Controls,
    /// Expired or not; `None` once released.
    pub lease: Option<Lease>,
}

impl TableRecord {
    pub fn new(mirror: Location) -> Self {
        Self {
            mirror,
            checkpoint: Checkpoint::default(),
            controls: Controls::default(),
            lease: None,
        }
    }

    pub fn state(&self) -> TableState {
        match self.checkpoint.state {
            state if state == TableState::Promoted || !self.controls.paused => state,
            _ => TableState::Paused,
        }
    }

    /// Since when the table stands still though it has work: its passes get nowhere, or the last
    /// one never let go of its lease.
    pub fn stalled_since(&self, now: Time) -> Option<Time> {
        let stall = self.checkpoint.stall.as_ref().filter(|it| it.passes > 1);
        let expired = self.lease.as_ref().filter(|lease| !lease.is_live(now));
        // A lease that was unlocked, or whose process has gone, does not say when.
        let broke_off = expired.and_then(|lease| lease.expires.max(self.checkpoint.last_contact));
        (stall.map(|it| it.since)).or(broke_off.filter(|at| *at > Time::UNIX_EPOCH))
    }

    /// The resync that no pass has finished yet.
    pub fn pending_resync(&self) -> Option<&Resync> {
        let resync = self.controls.resync.as_ref()?;
        (self.checkpoint.resynced != Some(resync.requested)).then_some(resync)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Acquired {
    /// The record as it was *before*: a lease in it means that the last pass broke off.
    Taken(Box<TableRecord>),
    /// The holder's dirty flag is now set, so it will go again.
    Busy(Lease),
}

/// What becomes of the lease when a checkpoint is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// Keep it, and its dirty flag.
    Keep,
    /// Release it, unless it is dirty: then keep it and clear the flag.
    ReleaseIfClean,
    /// Release it, dirty or not; the caller arranges another pass.
    Release,
    /// Keep it until this time, as a write may still land.
    ExpireAt(Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Done,
    /// Only for [`Then::ReleaseIfClean`]: the checkpoint is saved and the lease is kept.
    Dirty,
    /// The caller no longer owns the lease, and nothing was saved.
    Lost,
}

/// Every method is atomic, and every read is strongly consistent.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// `sqlite`, `dynamodb` or `memory`.
    fn kind(&self) -> &'static str;

    /// Whether other machines use it too, so that a lease does not end with its process.
    fn is_shared(&self) -> bool {
        is_shared_kind(self.kind())
    }

    /// Takes the lease if it is free, expired at `now` or already this owner's, and clears the
    /// dirty flag. Otherwise sets the flag, on condition that the lease is still held.
    async fn acquire(&self, mirror: &Location, lease: &Lease, now: Time) -> Result<Acquired>;

    async fn save(
        &self,
        mirror: &Location,
        owner: &str,
        checkpoint: &Checkpoint,
        then: Then,
    ) -> Result<Saved>;

    /// Replaces the lease, if there is one, by [`Lease::unlocked`], and returns it.
    async fn unlock(&self, mirror: &Location) -> Result<Option<Lease>>;

    /// Makes the record if there is none.
    async fn set_controls(&self, mirror: &Location, controls: &Controls) -> Result<()>;

    async fn table(&self, mirror: &Location) -> Result<Option<TableRecord>>;

    /// Every record, sorted by mirror.
    async fn tables(&self) -> Result<Vec<TableRecord>>;

    async fn forget(&self, mirror: &Location) -> Result<()>;

    async fn put_document(&self, collection: &str, id: &str, json: &str) -> Result<()>;

    async fn delete_document(&self, collection: &str, id: &str) -> Result<()>;

    /// Each id with its JSON, sorted by id.
    async fn documents(&self, collection: &str) -> Result<Vec<(String, String)>>;
}

/// [`StateStore::is_shared`], for the kind that a marker names.
pub(crate) fn is_shared_kind(kind: &str) -> bool {
    kind == "dynamodb"
}

/// Reads and decodes a collection. One unreadable document fails it.
pub async fn load_all<T: DeserializeOwned>(
    state: &dyn StateStore,
    collection: &str,
) -> Result<Vec<T>> {
    load_each(state, collection).await?.into_iter().collect()
}

/// Reads a collection, and decodes each document by itself.
pub async fn load_each<T: DeserializeOwned>(
    state: &dyn StateStore,
    collection: &str,
) -> Result<Vec<Result<T>>> {
    let decode = |(id, json): (String, String)| {
        serde_json::from_str(&json).map_err(|error| {
            Problem::invalid(
                format!("{collection} {id}"),
                format!("its item in the state store cannot be read: {error}"),
                "Delete that item and make it again",
            )
        })
    };
    let documents = state.documents(collection).await?;
    Ok(documents.into_iter().map(decode).collect())
}
