//! The entries of a Glue Data Catalog: registering replicas in a standby catalog, and pointing a
//! catalog at the tables that have taken over.
//!
//! Entries are found by their locations, and are kept as the JSON that Glue gave.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

// Each module uses only those above it.
mod places;

mod definition;
mod folders;

mod glue;
mod report;

mod handover;
mod standby;

pub use definition::Name;
pub use glue::Writing;
pub use handover::{Handover, Move};
pub use report::{Outcome, Partitions, Report, Survey};
pub use standby::{Standby, withdraw};
