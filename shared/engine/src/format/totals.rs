//! Counting what was written.

use serde::{Deserialize, Serialize};

use crate::format::plan::Write;

/// Writes to a mirror, its marker aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    /// Objects copied or put.
    pub copied: u64,
    pub bytes: u64,
    pub deleted: u64,
    pub set_aside: u64,
}

impl Totals {
    pub(crate) fn objects(&self) -> u64 {
        self.copied + self.deleted + self.set_aside
    }

    pub fn count(&mut self, write: &Write) {
        match write {
            Write::Copy(_) | Write::Put { .. } | Write::Unstage(_) => {
                self.copied += 1;
                self.bytes = self.bytes.saturating_add(write.size());
            }
            Write::Delete { .. } => self.deleted += 1,
            Write::SetAside(_) | Write::Retire(_) => self.set_aside += 1,
            Write::Stage(_) | Write::Defer { .. } | Write::RunDeferred { .. } => {}
        }
    }
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.copied += other.copied;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.deleted += other.deleted;
        self.set_aside += other.set_aside;
    }
}

/// A number of objects, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Amount {
    pub files: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn count(&mut self, size: u64) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
