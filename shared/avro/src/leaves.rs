//! What a walk tells its visitor: each leaf of a document, with the path that leads to it.

use crate::Malformed;

/// Stands for any item of an array in a path.
pub const ITEM: &str = "[]";
pub(crate) const DEEPEST: usize = 24;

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

/// The path so far. It borrows its segments, as a large commit has millions of leaves.
pub(crate) struct Trail<'t, 'v> {
    segments: [&'t str; DEEPEST],
    depth: usize,
    visit: &'t mut Visit<'v>,
}

impl<'t, 'v> Trail<'t, 'v> {
    pub fn new(visit: &'t mut Visit<'v>) -> Self {
        Self {
            segments: [""; DEEPEST],
            depth: 0,
            visit,
        }
    }

    pub fn enter(&mut self, segment: &'t str) -> Result<(), Malformed> {
        let slot = self.segments.get_mut(self.depth);
        *slot.ok_or_else(|| Malformed::new("it is nested too deeply"))? = segment;
        self.depth += 1;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    /// A trail that has entered a key from the input, which does not live as long as this one.
    pub fn under<'k>(&'k mut self, key: &'k str) -> Result<Trail<'k, 'v>, Malformed> {
        let mut inner = Trail {
            segments: self.segments,
            depth: self.depth,
            visit: &mut *self.visit,
        };
        inner.enter(key)?;
        Ok(inner)
    }

    pub fn emit(&mut self, leaf: Leaf<'_>) {
        (self.visit)(&self.segments[..self.depth], leaf);
    }
}
