//! Every Apache Paimon file name and byte.
//!
//! A table is a few *records* whose names are used again (`names`), and write-once files that the
//! records reach through manifests (`walk`). `diff` compares the records of two sides by content,
//! `plan` finds the files between them and orders the writes, and `kinds` says what every other
//! object is. [`plan_splits`] and [`split`] serve readers after a failover.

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
mod cursor;
mod diff;
mod examine;
mod failover;
mod format;
mod inventory;
mod kinds;
mod layout;
mod manifests;
mod margin;
pub mod metadata;
mod names;
mod options;
mod partition;
mod past;
mod plan;
mod records;
mod scrub;
mod splits;
mod step;
mod survey;
mod verify;
mod view;
mod walk;

pub use format::Paimon;
pub use lakemirror_paimon_split as split;
pub use splits::{At, PlannedSplits, plan_splits};
