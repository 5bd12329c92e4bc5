//! What happened to a table, for `timeline` and `report`: its active timeline, V1 archives and V2
//! history as one list.

mod active;
mod archived;
mod completion_times;
mod merge;
mod read;
mod summarize;

pub(crate) use read::read;
pub(crate) use summarize::Summary;
