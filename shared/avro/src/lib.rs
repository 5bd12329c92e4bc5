//! The Avro reader of every table format. Fields are met by name, so that files of every release
//! decode alike, and memory follows the bytes that are there, never a length that they declare.
//!
//! [`walk`] streams leaves, for a Hudi commit: one record that can have hundreds of MB, which no
//! reader of whole values can hold. [`read_records`] gives whole records with their binary values,
//! for the many small rows of a Paimon manifest. `apache_avro` only decompresses blocks.

#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr
)]

mod container;
mod decoder;
mod json;
mod leaves;
mod records;
mod schema;
mod stream;

use std::io::BufRead;

pub use leaves::{ITEM, Leaf, Visit};
pub use records::{FromValue, Record, Value, read_records};
pub use schema::Schema;

/// Walks an Avro container or a JSON object, as Hudi writes either under one name. An empty file
/// is malformed.
pub fn walk(mut input: impl BufRead, visit: &mut Visit<'_>) -> Result<(), Malformed> {
    match input.fill_buf()?.first() {
        None => Err(Malformed::new("it is empty")),
        Some(b'O') => stream::walk(&mut input, visit),
        Some(_) => json::walk(input, visit),
    }
}

/// Why some bytes are not what their name promises.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Malformed {
    pub fn new(cause: impl ToString) -> Self {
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
