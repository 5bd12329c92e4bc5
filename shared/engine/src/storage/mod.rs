//! Places and objects: what a store must do, and bounded ways to read one.

pub mod holdings;
mod abilities;
pub mod join;
pub mod location;
pub mod pace;
pub mod reader;
pub mod reserved;
pub mod retry;
pub mod spool;
mod service;
pub mod store;
