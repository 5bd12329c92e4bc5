//! One completed write, and what it did to files.

use lakemirror_engine::history::Records;
use lakemirror_engine::past::{Point, Spot};
use lakemirror_engine::{Object, Time, Transfer};
use serde::{Deserialize, Serialize};

use crate::table::data_file::FileGroup;
use crate::table::data_file::is_change_data;
use crate::table::timeline::Action;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    Wrote(File),
    Replaced(FileGroup),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct File {
    pub key: String,
    /// 0 if the commit does not say.
    pub size: u64,
    /// The time of the file slice that the write built on.
    pub previous: Option<String>,
    /// Where the mirror has it.
    pub copy: Option<Transfer>,
    /// A log that still carries the time of an unscheduled compaction, as Hudi 1.x leaves it.
    pub is_stranded: bool,
}

impl File {
    /// A snapshot does not read it.
    pub fn is_change_data(&self) -> bool {
        is_change_data(&self.key)
    }
}

/// Where the content of a completed instant lies.
#[derive(Clone, Debug)]
pub(super) enum Body {
    /// A completed file, and the key that Hudi gave it.
    File { key: String, object: Object },
    /// In an archive file or a history parquet, which Hudi knew by `name`.
    Row {
        key: String,
        name: String,
        /// The row is a completed file of layout V2, byte for byte.
        is_whole_file: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Commit {
    pub requested: String,
    /// As layout V2 names it.
    pub completion: Option<String>,
    /// On the writer's clock. It is the requested time where nothing better is known.
    pub completed: Time,
    pub undone: Option<Time>,
    pub action: Action,
    pub operation: Option<String>,
    pub records: Records,
    /// Readers take the table's schema from the last such commit (`TableSchemaResolver`).
    pub sets_schema: bool,
    pub has_schema_history: bool,
    /// None for a commit that only its files tell of.
    pub bodies: Vec<Body>,
    /// Its changes, in the ledger's spool.
    pub chunks: Vec<Spot>,
}

impl Commit {
    pub fn new(requested: &str, action: Action) -> Self {
        Self {
            requested: requested.to_owned(),
            completion: None,
            completed: moment(requested),
            undone: None,
            action,
            operation: None,
            records: Records::default(),
            sets_schema: false,
            has_schema_history: false,
            bodies: Vec::new(),
            chunks: Vec::new(),
        }
    }

    pub fn is_recorded(&self) -> bool {
        !self.bodies.is_empty()
    }

    pub fn stands_at(&self, time: Time) -> bool {
        self.undone.is_none_or(|undone| time < undone)
    }

    pub fn point(&self, generation: u32, follows_gap: bool) -> Point {
        Point {
            id: self.requested.clone(),
            requested: self.requested.clone(),
            completed: self.completed,
            undone: self.undone,
            generation,
            action: self.action.name().to_owned(),
            operation: self.operation.clone(),
            records: self.records,
            follows_gap,
        }
    }
}

/// A bootstrap's time is no date, and comes before all others.
pub(super) fn moment(time: &str) -> Time {
    lakemirror_engine::history::parse_digits(time).unwrap_or(Time::UNIX_EPOCH)
}
