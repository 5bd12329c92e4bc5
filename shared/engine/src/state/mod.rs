//! What is kept beside the mirrors: leases, checkpoints and subscriptions.

pub(crate) mod catalogs;
pub(crate) mod checkpoint;
pub(crate) mod kept;
pub(crate) mod scrubs;
pub(crate) mod skipped;
mod store;
pub(crate) mod subscription;

pub use skipped::{Skipped, SkippedRecord};
pub(crate) use store::is_shared_kind;
pub use store::{
    Acquired, Controls, Lease, Resync, Saved, StateStore, TableRecord, Then, load_all, load_each,
};
