//! The record in each mirrored table that says whose mirror it is.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::clock::Time;
use crate::format::Scope;
use crate::problem::{Problem, Result};
use crate::state::is_shared_kind;
use crate::state::kept::Retention;
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;

pub const MARKER_VERSION: u32 = 1;
const MARKER_LIMIT: u64 = 1 << 20;
const RETENTION: &str = "retention";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marker {
    pub version: u32,
    pub source: Location,
    pub format: String,
    pub scope: Scope,
    /// From 1; raised each time the source is re-created.
    pub generation: u32,
    /// [`crate::StateStore::kind`] of the store whose leases protect this mirror.
    pub state_store: String,
    /// The fence: no pass changes a promoted table.
    #[serde(default)]
    pub promoted: Option<Time>,
    /// The fence stands, and the replica is not yet ready for a writer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub promoting: bool,
    /// Files that were here before have not all been checked yet.
    #[serde(default)]
    pub adopting: bool,
    /// The generation before this one is kept, and not yet cleared away.
    #[serde(default)]
    pub retiring: bool,
    /// The redo plan has begun and must be finished first.
    #[serde(default)]
    pub redo: bool,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// A marker and the ETag that the next write of it must match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMarker {
    pub marker: Marker,
    pub etag: String,
}

/// What a mirror is going through. Of several things under way, it is the one that comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// It is a table of its own.
    Promoted,
    /// It is fenced, and not yet ready for a writer.
    Promoting,
    /// The redo plan must be finished.
    Redoing,
    /// The generation before this one must be cleared away.
    Retiring,
    /// Files that were here before must be checked.
    Adopting,
    Following,
}

impl Marker {
    /// The one that is being cleared away, while the marker says `retiring`.
    pub(crate) fn previous_generation(&self) -> u32 {
        self.generation.saturating_sub(1)
    }

    pub fn phase(&self) -> Phase {
        match self.promoted {
            Some(_) if self.promoting => Phase::Promoting,
            Some(_) => Phase::Promoted,
            None if self.redo => Phase::Redoing,
            None if self.retiring => Phase::Retiring,
            None if self.adopting => Phase::Adopting,
            None => Phase::Following,
        }
    }

    pub fn retention(&self) -> Option<Retention> {
        Retention::deserialize(self.unknown.get(RETENTION)?).ok()
    }

    /// `asked` is [`crate::Subscription::retain`].
    pub(crate) fn retain(&mut self, asked: Option<std::time::Duration>) {
        if let Some(retention) = Retention::after(self.retention(), asked) {
            let json = serde_json::json!(retention);
            self.unknown.insert(RETENTION.to_owned(), json);
        }
    }

    /// Writers may be at work on the table.
    pub fn is_writable(&self) -> bool {
        self.phase() == Phase::Promoted
    }

    /// The mirror is between two timelines, and may be no table. A promotion can meet it so.
    pub(crate) fn is_switching(&self) -> bool {
        self.redo || self.retiring
    }

    /// The leases that protect it are in a [shared](crate::StateStore::is_shared) state store.
    pub fn has_shared_state(&self) -> bool {
        is_shared_kind(&self.state_store)
    }

    /// Of a first generation, with nothing under way.
    pub fn new(source: Location, format: &str, scope: Scope, state_store: &str) -> Self {
        Self {
            version: MARKER_VERSION,
            source,
            format: format.to_owned(),
            scope,
            generation: 1,
            state_store: state_store.to_owned(),
            promoted: None,
            promoting: false,
            adopting: false,
            retiring: false,
            redo: false,
            unknown: Map::new(),
        }
    }

    pub async fn read(mirror: &Reader) -> Result<Option<StoredMarker>> {
        let Some(fetched) = mirror.read(reserved::MARKER, MARKER_LIMIT).await? else {
            return Ok(None);
        };
        let url = mirror.url(reserved::MARKER);
        let unreadable = |error: serde_json::Error| {
            let remedy = "Put it back, or delete it and run `lakemirror sync --adopt`";
            Problem::invalid(&url, format!("the marker cannot be read: {error}"), remedy)
        };
        let json: Value = serde_json::from_slice(&fetched.bytes).map_err(unreadable)?;
        if let Some(version) = json["version"]
            .as_u64()
            .filter(|v| *v > MARKER_VERSION.into())
        {
            let cause = format!("a later release wrote this mirror (marker version {version})");
            return Err(Problem::refused(&url, cause, "Upgrade lakemirror"));
        }
        Ok(Some(StoredMarker {
            marker: serde_json::from_value(json).map_err(unreadable)?,
            etag: fetched.object.etag,
        }))
    }

    pub fn to_bytes(&self) -> Bytes {
        format!("{:#}\n", serde_json::json!(self)).into()
    }
}
