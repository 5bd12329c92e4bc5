//! One pass over one table: take the lease, plan and write in rounds, save the checkpoint.

mod apply;
mod decide;
mod fan_out;
mod late_deletes;
pub mod lease;
mod preview;
mod removals;
mod retention;
mod retire;
pub mod run;
mod setback;
mod stages;
pub(crate) mod table;
pub mod writer;
