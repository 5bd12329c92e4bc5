//! Places and objects: what a store must do, and bounded ways to read one.

mod abilities;
pub mod holdings;
pub mod join;
pub mod location;
pub mod pace;
mod pages;
pub mod reader;
pub mod reserved;
pub mod retry;
mod service;
pub mod spool;
pub mod store;
