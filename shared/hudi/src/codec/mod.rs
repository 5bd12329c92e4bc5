//! Bytes to values and back. Nothing here reads storage or knows a table.

pub mod clean_plan;
pub mod history_rows;
pub mod java_properties;
pub mod log_blocks;
pub mod schemaless;
