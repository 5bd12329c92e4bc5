//! The writes of a pass, and their order. Only `format.rs` uses this.

mod ahead;
mod look;
mod order;
mod pending_only;
mod replica;
mod schedule;
mod scrub;
mod timeline;

pub(crate) use look::plan;
pub(crate) use replica::is_unchanged;
pub(crate) use scrub::scrub;
