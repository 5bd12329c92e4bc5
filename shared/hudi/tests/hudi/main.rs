//! The Hudi planner under the real engine, on in-memory buckets.

mod cleans;
mod costs;
mod failover;
mod glance;
mod history;
mod metadata_table;
mod parsers;
mod reading;
mod recordings;
mod replica_cases;
mod rig;
mod timeline_cases;
mod verify;
mod writing;
