//! Streams JSON and Avro metadata as paths and leaves, in memory that the size does not affect.
//!
//! One commit is one Avro record and can have hundreds of MB, which no reader of whole values can
//! hold. Fields are met by name, so files of every Hudi release decode alike.

pub mod avro;
mod json;

use std::io::BufRead;

use crate::Malformed;

/// Stands for any item of an array in a path.
pub const ITEM: &str = "[]";
const DEEPEST: usize = 24;

/// Nulls and binary values are passed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf<'a> {
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Flag(bool),
    /// The record or map at this path is over.
    End,
}

/// Gets each leaf with the field names, map keys and [`ITEM`]s that lead to it.
pub type Visit<'v> = dyn FnMut(&[&str], Leaf<'_>) + 'v;

/// Walks an instant's content: an Avro container or JSON. An empty file is malformed.
pub fn walk(mut input: impl BufRead, visit: &mut Visit<'_>) -> Result<(), Malformed> {
    match input.fill_buf()?.first() {
        None => Err(Malformed::new("it is empty")),
        Some(b'O') => avro::walk_container(&mut input, visit),
        Some(_) => json::walk(input, visit),
    }
}

/// The path so far. It borrows its segments, as a large commit has millions of leaves.
struct Trail<'t, 'v> {
    segments: [&'t str; DEEPEST],
    depth: usize,
    visit: &'t mut Visit<'v>,
}

impl<'t, 'v> Trail<'t, 'v> {
    fn new(visit: &'t mut Visit<'v>) -> Self {
        Self {
            segments: [""; DEEPEST],
            depth: 0,
            visit,
        }
    }

    fn enter(&mut self, segment: &'t str) -> Result<(), Malformed> {
        let slot = self.segments.get_mut(self.depth);
        *slot.ok_or_else(|| Malformed::new("it is nested too deeply"))? = segment;
        self.depth += 1;
        Ok(())
    }

    fn leave(&mut self) {
        self.depth -= 1;
    }

    /// A trail that has entered a key from the input, which does not live as long as this one.
    fn under<'k>(&'k mut self, key: &'k str) -> Result<Trail<'k, 'v>, Malformed> {
        let mut inner = Trail {
            segments: self.segments,
            depth: self.depth,
            visit: &mut *self.visit,
        };
        inner.enter(key)?;
        Ok(inner)
    }

    fn emit(&mut self, leaf: Leaf<'_>) {
        (self.visit)(&self.segments[..self.depth], leaf);
    }
}
