//! What became of each entry.

use std::ops::AddAssign;

use lakemirror_engine::{CatalogLocation, Location, Problem};
use serde::Serialize;

use crate::definition::Name;

/// The entries that there is work for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// Sorted.
    pub entries: Vec<Name>,
    /// Databases that could not be read; the others were.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Created,
    Updated,
    Dropped,
    Unchanged,
    /// Its location has no whole replica, so it is left as it is.
    NoReplica,
    /// Its replica no longer follows the source, and so neither does it.
    Held,
    /// Its replica has writers of its own, who keep it.
    Promoted,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Partitions {
    pub created: usize,
    pub updated: usize,
    pub dropped: usize,
    /// Their folders are not in the table.
    pub absent: usize,
}

impl Partitions {
    pub fn written(&self) -> usize {
        self.created + self.updated + self.dropped
    }
}

impl AddAssign for Partitions {
    fn add_assign(&mut self, other: Self) {
        self.created += other.created;
        self.updated += other.updated;
        self.dropped += other.dropped;
        self.absent += other.absent;
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub catalog: CatalogLocation,
    #[serde(flatten)]
    pub entry: Name,
    /// The table that the entry is to name.
    pub location: Option<Location>,
    pub result: Outcome,
    pub partitions: Partitions,
    pub warnings: Vec<Problem>,
    pub problem: Option<Problem>,
}

impl Report {
    pub(crate) fn new(catalog: &CatalogLocation, entry: Name) -> Self {
        Self {
            catalog: catalog.clone(),
            entry,
            location: None,
            result: Outcome::Unchanged,
            partitions: Partitions::default(),
            warnings: Vec::new(),
            problem: None,
        }
    }

    pub(crate) fn end(mut self, ended: Result<(), Problem>) -> Self {
        self.result = match self.result {
            _ if ended.is_err() => Outcome::Failed,
            Outcome::Unchanged if self.partitions.written() > 0 => Outcome::Updated,
            result => result,
        };
        self.problem = ended.err();
        self
    }
}
