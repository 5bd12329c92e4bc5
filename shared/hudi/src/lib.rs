//! Every Apache Hudi file name and byte that lakemirror knows: table versions 6 to 9.
//!
//! The public modules decode. [`Hudi`] observes a source and its mirror and plans the writes.

#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod audit;
pub mod data_file;
pub mod document;
mod failover;
mod format;
mod glance;
pub mod history;
mod inspect;
mod inventory;
pub mod java_properties;
pub mod layout;
pub mod listing;
pub mod metadata;
pub mod properties;
mod replica;
pub mod routing;
mod side;
mod sync;
pub mod timeline;
mod verify;

pub use format::Hudi;

/// Why some bytes are not what their name promises.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl From<std::io::Error> for Malformed {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::new("it is cut short"),
            _ => Self::new(error),
        }
    }
}
