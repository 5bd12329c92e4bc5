//! Glue's actions, within its limits. A [`Catalog`] only reads; an [`Editor`] also writes.

mod batches;
mod editor;
mod patience;
mod reading;

pub(crate) use batches::{Batch, Input};
pub use editor::Writing;
pub(crate) use editor::{Editor, Written, until_settled};
pub(crate) use reading::Catalog;
