//! Instants and their file names, as the model states them.

use std::fmt;

/// An instant time: milliseconds into the run, and the three digits that a version 6 metadata
/// table appends. Times in the first second stand for Hudi's initial ones, such as `00…010`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub millis: u64,
    pub suffix: u8,
}

impl Stamp {
    pub const FIRST_REAL: u64 = 1000;

    pub fn at(millis: u64) -> Self {
        Self { millis, suffix: 0 }
    }

    pub fn is_initial(self) -> bool {
        self.millis < Self::FIRST_REAL
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_initial() {
            return write!(f, "{:017}", self.millis);
        }
        let (minutes, millis) = (self.millis / 60_000, self.millis % 60_000);
        let clock = (minutes / 60 * 100 + minutes % 60) * 100_000 + millis;
        write!(f, "20260301{clock:09}")?;
        match self.suffix {
            0 => Ok(()),
            suffix => write!(f, "{suffix:03}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Commit,
    DeltaCommit,
    Compaction,
    Clustering,
    Overwrite,
    Clean,
    Rollback,
    Restore,
    Savepoint,
    Indexing,
}

impl Kind {
    /// It decides which data files a reader sees.
    pub fn is_write(self) -> bool {
        self <= Self::Overwrite
    }

    pub fn action(self, state: State, layout: Layout) -> &'static str {
        let pending = state != State::Completed;
        match self {
            Self::Compaction if pending => "compaction",
            Self::Clustering if pending && layout == Layout::V2 => "clustering",
            Self::Commit | Self::Compaction => "commit",
            Self::DeltaCommit => "deltacommit",
            Self::Clustering | Self::Overwrite => "replacecommit",
            Self::Clean => "clean",
            Self::Rollback => "rollback",
            Self::Restore => "restore",
            Self::Savepoint => "savepoint",
            Self::Indexing => "indexing",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant {
    pub stamp: Stamp,
    pub kind: Kind,
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.stamp, self.kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Requested,
    Inflight,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    V1,
    V2,
}

impl Layout {
    pub fn of_version(version: u8) -> Self {
        if version < 8 { Self::V1 } else { Self::V2 }
    }

    pub fn other(self) -> Self {
        match self {
            Self::V1 => Self::V2,
            Self::V2 => Self::V1,
        }
    }
}

/// The table itself, or its metadata table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableRole {
    Data,
    Metadata,
}

impl TableRole {
    pub fn root(self) -> &'static str {
        match self {
            Self::Data => "",
            Self::Metadata => ".hoodie/metadata/",
        }
    }

    pub fn properties(self) -> String {
        format!("{}.hoodie/hoodie.properties", self.root())
    }

    pub fn history(self, name: &str) -> String {
        format!("{}.hoodie/timeline/history/{name}", self.root())
    }

    pub fn archive(self, number: u32) -> String {
        let root = self.root();
        format!("{root}.hoodie/archived/.commits_.archive.{number}_1-0-1")
    }

    /// `completion` is used only for a completed instant in layout V2.
    pub fn instant(
        self,
        layout: Layout,
        instant: Instant,
        state: State,
        completion: Stamp,
    ) -> String {
        let (root, stamp) = (self.root(), instant.stamp);
        let action = instant.kind.action(state, layout);
        let folder = match layout {
            Layout::V1 => ".hoodie/",
            Layout::V2 => ".hoodie/timeline/",
        };
        match state {
            State::Requested => format!("{root}{folder}{stamp}.{action}.requested"),
            State::Inflight if action == "commit" => format!("{root}{folder}{stamp}.inflight"),
            State::Inflight => format!("{root}{folder}{stamp}.{action}.inflight"),
            State::Completed if layout == Layout::V1 => format!("{root}{folder}{stamp}.{action}"),
            State::Completed => format!("{root}{folder}{stamp}_{completion}.{action}"),
        }
    }
}
