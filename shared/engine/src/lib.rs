//! The part of lakemirror that knows no table format and no cloud.
//!
//! A [`Format`] reads a source and its mirror and returns a [`Plan`]. The [`Engine`] takes the
//! table's lease, applies the plan and saves a [`Checkpoint`]. Storage, state and time are
//! injected, so the same code runs in the function, the CLI and the simulation.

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

// Each module uses only those above it.
pub mod clock;
pub mod problem;

mod storage;

pub mod format;

pub mod state;

pub mod discovery;
pub mod memory;
mod mirror;

pub mod work;

pub mod engine;

mod pass;

pub mod failover;
pub mod fleet;
pub mod recovery;

mod paths;

pub use paths::*;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
