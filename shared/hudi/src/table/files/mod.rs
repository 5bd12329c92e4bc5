//! Which data files a table needs, and why each other one is there.

mod failed_logs;
mod index;
mod named;
mod range;
pub(crate) mod record_index;
mod written;

pub(crate) use failed_logs::is_failed_log;
pub(crate) use index::{FileIndex, FileStatus};
pub(crate) use named::Named;
pub(crate) use range::{FILES_PER_RANGE, Holder, data_objects};
pub(crate) use written::InstantFiles;
