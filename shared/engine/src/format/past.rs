//! What a format says about the earlier states of a table, from a mirror's holdings alone.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::format::activity::Records;
use crate::format::totals::Amount;
use crate::problem::{Problem, Result};
use crate::storage::spool::Spool;
use crate::storage::store::{Object, Transfer};

/// A commit that a table can be restored to, if its files are still there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Point {
    /// As the format's users name it: an instant's time, a snapshot's id.
    pub id: String,
    /// The digits that `timeline` prints for it.
    pub requested: String,
    /// On the writer's clock, taken as UTC.
    pub completed: Time,
    /// When the source took it back.
    pub undone: Option<Time>,
    pub generation: u32,
    pub action: String,
    pub operation: Option<String>,
    pub records: Records,
    /// The commit before it is one that the mirror never saw.
    pub follows_gap: bool,
}

impl Point {
    /// Whether the source had not taken it back by `time`.
    pub fn stands_at(&self, time: Time) -> bool {
        self.undone.is_none_or(|undone| time < undone)
    }
}

/// Why a point cannot be restored: a lower-case clause without a full stop.
pub type Lack = String;

/// One object of a restored table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub key: String,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Content {
    /// An object of the mirror.
    Copy(Transfer),
    /// The first bytes of one, for a log that grew later.
    Start(Transfer, u64),
    Bytes(Vec<u8>),
}

impl Piece {
    pub fn copy(key: impl Into<String>, from: &Object) -> Self {
        Self {
            key: key.into(),
            content: Content::Copy(from.into()),
        }
    }

    pub fn bytes(key: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            content: Content::Bytes(bytes.into()),
        }
    }

    pub fn size(&self) -> u64 {
        match &self.content {
            Content::Copy(from) => from.size,
            Content::Start(_, length) => *length,
            Content::Bytes(bytes) => bytes.len() as u64,
        }
    }
}

/// All objects of a restored table, and their order.
#[derive(Default)]
pub struct Recipe {
    pub(crate) files: Spool<Piece>,
    pub(crate) metadata: Vec<Piece>,
    pub(crate) amount: Amount,
    pub warnings: Vec<Problem>,
}

impl Recipe {
    /// These are written first, and in any order.
    pub fn add(&mut self, piece: &Piece) {
        self.amount.count(piece.size());
        self.files.push(piece);
    }

    /// These follow, one at a time. The last makes the destination a table.
    pub fn then(&mut self, piece: Piece) {
        self.amount.count(piece.size());
        self.metadata.push(piece);
    }
}

/// What had become of a data file by some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It was written by then. Unless it is also `Needed`, it was superseded, dropped or undone.
    Written,
    /// The table of that moment needs it, or a later one.
    Needed,
}

/// The commits of one generation of a table.
#[async_trait]
pub trait Past: Send + Sync {
    /// In the order of their completion. The other methods take an index into these.
    fn points(&self) -> &[Point];

    /// What each point lacks.
    async fn lacks(&self) -> Result<Vec<Option<Lack>>>;

    async fn recipe(&self, point: usize) -> Result<Result<Recipe, Lack>>;

    /// Tells `hear` of data files by their keys, as of the moment `by` and of the point that stood
    /// then.
    async fn fates(
        &self,
        point: Option<usize>,
        by: Time,
        hear: &mut (dyn for<'k> FnMut(&'k str, Fate) + Send),
    ) -> Result<()>;
}
