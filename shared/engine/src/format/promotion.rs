//! What a format says about making a replica writable, and about going back.

use serde::Serialize;

use crate::clock::Time;
use crate::format::plan::Stage;
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PromotionOptions {
    /// Drop the indexes that a writer can rebuild, in a format that keeps them in a table.
    pub without_metadata_table: bool,
}

/// What must change before a writer may use a replica, found from the replica alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Promotion {
    /// They cannot copy from the source. The engine applies them and asks again, until there are
    /// none, so a large job may come in pieces. After a crash at any write, asking again must
    /// give what is left.
    pub stages: Vec<Stage>,
    /// Nothing is left once they have landed, so the engine need not ask again.
    pub is_complete: bool,
    /// The newest commit that the replica shows.
    pub last_commit: Option<Commit>,
    /// Where a streaming writer had got to in its input, as that commit or an earlier one records.
    pub stream_checkpoint: Option<String>,
    pub warnings: Vec<Problem>,
    /// SQL that points a catalog at the replica; a line that starts with `--` is a comment.
    pub catalog_statements: Vec<String>,
}

/// A change to a table's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Commit {
    /// As the format's users name it: an instant time, `snapshot 12`.
    pub id: String,
    pub action: String,
    /// When it completed, if that is known.
    pub time: Option<Time>,
}

/// How a catalog's entry for a replica differs from its source's, besides the locations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CatalogTerms {
    /// Table parameters that are true of the source alone.
    pub stale_parameters: &'static [&'static str],
    /// Values for table parameters, where the entry has them.
    pub overrides: &'static [(&'static str, &'static str)],
    /// A table parameter which says that the entry's partitions are no folders.
    pub virtual_partitions_parameter: Option<&'static str>,
    /// Only a folder called `key=value` can be a partition.
    pub has_named_partitions: bool,
}
