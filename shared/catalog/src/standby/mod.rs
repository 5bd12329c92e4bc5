//! Keeping an entry in a standby catalog for each entry of the source's that has a replica.
//!
//! The entries themselves say which are ours, so no state is kept, and runs may overlap.

mod copies;
mod entries;
mod partitions;
mod withdrawal;

pub use copies::Standby;
pub use withdrawal::withdraw;
