//! Places and objects: what a store must do, and bounded ways to read one.

pub mod join;
pub mod location;
pub mod reader;
pub mod reserved;
pub mod retry;
pub mod store;
