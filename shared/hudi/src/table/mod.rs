//! Whatever is true of one Hudi table, whoever asks. Nothing here knows a mirror's plan.

pub mod archive;
pub mod archive_search;
pub mod auxiliary;
pub mod data_file;
pub mod files;
pub mod instant;
pub(crate) mod late_writes;
pub mod layout;
pub mod listing;
pub mod manifest;
pub mod metadata_table;
pub mod objects;
pub mod partition;
pub mod properties;
pub mod stale_logs;
pub mod state;
pub mod support;
pub mod timeline;
pub(crate) mod vanished_writes;
pub mod writer_clock;
