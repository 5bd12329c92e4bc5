//! Every Apache Hudi file name and byte that lakemirror knows: table versions 3 to 9.
//!
//! [`Hudi`] observes a source and its mirror and plans the writes. The public modules decode.
//!
//! Imports run one way: `codec` turns bytes into values, `table` says what is true of one table,
//! `diff` compares two, and `plan` orders the writes. `verify`, `failover`, `activity` and `past`
//! only ask `table` and `diff`.

#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod activity;
mod codec;
mod diff;
mod failover;
mod format;
mod margin;
mod past;
mod plan;
mod public_paths;
pub mod routing;
mod step;
mod table;
mod verify;

pub use format::Hudi;
pub use public_paths::*;
