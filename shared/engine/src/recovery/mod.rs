//! Going back in time with a replica: restoring a commit, repairing a source, and erasing.

mod backup;
mod erasure;
mod mended;
mod purge;
mod repair;
mod restore;

pub use backup::{Backup, Moment, Wanted};
pub use erasure::{Remnant, Whereabouts};
pub use purge::{Purge, PurgeTerms};
pub use repair::Repair;
pub use restore::{Restoration, Restored};
