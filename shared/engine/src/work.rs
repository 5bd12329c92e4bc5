//! Messages that lakemirror sends to itself.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::discovery::Search;
use crate::format::Depth;
use crate::problem::Result;
use crate::state::subscription::{Subscription, Table};
use crate::storage::store::Transfer;

/// `subscription` is a [`crate::Subscription::id`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "lakemirror", rename_all = "snake_case")]
pub enum Work {
    /// Run a pass.
    Table {
        subscription: String,
        table: Table,
        #[serde(default)]
        depth: Depth,
        /// The sweep found a change to a table that was thought to be in sync.
        #[serde(default)]
        unannounced: bool,
        /// How many messages in a row led to this one.
        #[serde(default)]
        hops: u32,
    },
    /// Make a share of a large copy, with `Engine::copy_share`.
    Share { subscription: String, share: Share },
    /// Sweep one subscription, or all.
    Sweep {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subscription: Option<String>,
        /// Where to go on from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        position: Option<Position>,
    },
    /// Count the tables in each state, for alarms.
    Census,
    /// Bring a subscription's standby catalog up to date.
    Catalog {
        subscription: String,
        /// The database and name of the last entry that this round has done.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        after: Option<(String, String)>,
    },
}

impl Work {
    pub fn table(subscription: &Subscription, table: Table, depth: Depth) -> Self {
        Self::Table {
            subscription: subscription.id(),
            table,
            depth,
            unannounced: false,
            hops: 0,
        }
    }

    pub fn sweep(subscription: Option<String>) -> Self {
        Self::Sweep {
            subscription,
            position: None,
        }
    }

    /// `None` for work on all subscriptions.
    pub fn subscription(&self) -> Option<&str> {
        match self {
            Self::Table { subscription, .. } | Self::Share { subscription, .. } => {
                Some(subscription)
            }
            Self::Sweep { subscription, .. } => subscription.as_deref(),
            Self::Catalog { subscription, .. } => Some(subscription),
            Self::Census => None,
        }
    }
}

/// Copies that need no lease: write-once files that no published commit names yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub id: String,
    pub table: Table,
    pub generation: u32,
    pub files: Vec<Transfer>,
}

/// How far a sweep of one subscription has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub(crate) started: Time,
    pub(crate) next: Remaining,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) excuses_events: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Remaining {
    /// Check known tables, from this path on.
    Known(String),
    Search(Search),
}

impl Position {
    pub fn start(now: Time) -> Self {
        Self {
            started: now,
            next: Remaining::Known(String::new()),
            excuses_events: false,
        }
    }

    /// For a source whose events may not have begun yet: no change counts as missed.
    pub fn excusing_events(self) -> Self {
        Self {
            excuses_events: true,
            ..self
        }
    }
}

#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, work: Vec<Work>, delay: Duration) -> Result<()>;
}
