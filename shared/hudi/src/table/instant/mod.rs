//! What commits, cleans, rollbacks and restores say.

pub mod clean;
mod clustering;
pub mod commit;
mod read;
pub mod undo;

pub(crate) use clustering::is_clustering;
pub use read::{Unreadable, damaged, read_commit, walk_file};
