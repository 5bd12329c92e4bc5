//! Comparing a Hudi mirror with its source, and with what its own metadata names.
//!
//! The data table and its metadata table are checked by the same code. Either side may move
//! meanwhile, so an object is looked at once more before it is called damaged.

mod accounts;
mod comparison;
mod findings;
mod history;
mod instants;
mod metadata;
mod soundness;
mod tables;

pub(crate) use tables::verify;
