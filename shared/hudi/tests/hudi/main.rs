//! The Hudi planner under the real engine, on in-memory buckets.

mod accounts;
mod cleans;
mod costs;
mod failover;
mod glance;
mod history;
mod lives;
mod metadata_table;
mod one_answer;
mod parsers;
mod reading;
mod recordings;
mod replica_cases;
mod rig;
mod scrub;
mod timeline_cases;
mod unclosed_archive;
mod unrecorded;
mod vanished_writes;
mod verify;
mod writing;
