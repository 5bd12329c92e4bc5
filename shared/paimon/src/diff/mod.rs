//! How the records of a source and its mirror differ, and whether Paimon could have done that.

pub mod losses;
mod records;
mod refill;
pub mod schemas;

pub use records::{RecordDiff, is_unordered, is_watched, load};
pub use refill::may_be_refilled;
