//! What commits, cleans, rollbacks and restores say.

pub mod clean;
pub mod commit;
mod read;
pub mod undo;

pub use read::{Unreadable, damaged, read_commit, walk_file};
