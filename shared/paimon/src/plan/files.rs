//! What a plan does besides publishing records.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Condition, Object, Problem, Stage, Transfer, Write};

use super::piece::Piece;
use crate::layout::Tier;
use crate::step::Step;

#[derive(Default)]
pub struct Files {
    /// Write-once files, which come before the records that name them.
    pub copies: BTreeMap<String, Transfer>,
    /// The bytes of some lists among them, which a busy source expires while a piece is copied.
    pub lists: BTreeMap<String, Bytes>,
    /// The keys of those that the mirror's records already name.
    pub lost: BTreeSet<String>,
    /// Unknown objects, which come last, so that they never delay a commit.
    pub others: Vec<Transfer>,
    /// Data that may exist nowhere else. It is set aside before anything changes, because a later
    /// plan could no longer tell it from what has expired.
    pub precious: Vec<Object>,
    /// What no record reaches any more.
    pub garbage: Vec<Object>,
    /// There is more, which stays while the source's newest snapshots are not whole.
    pub spares_garbage: bool,
    /// How many incoming roots are not whole.
    pub refused: usize,
    pub warnings: Vec<Problem>,
    /// Warnings that an operation under way in the source would explain.
    pub doubts: Vec<Problem>,
    /// `None` if these are the files of the whole table.
    pub piece: Option<Piece>,
}

impl Files {
    pub fn copy(&mut self, transfer: Transfer) {
        self.copies.insert(transfer.key.clone(), transfer);
    }
}

/// Each file before the one that names it, as `FileStoreCommitImpl` writes them.
pub fn copy_in_order(
    copies: &[Transfer],
    lists: &BTreeMap<String, Bytes>,
    stages: &mut Vec<Stage>,
) {
    let bring = |copy: &Transfer| match lists.get(&copy.key) {
        Some(bytes) => Write::Put {
            key: copy.key.clone(),
            bytes: bytes.clone(),
            condition: Condition::Always,
        },
        None => Write::Copy(copy.clone()),
    };
    for tier in [Tier::Data, Tier::Manifest, Tier::List] {
        let of_tier = copies.iter().filter(|copy| Tier::of(&copy.key) == tier);
        stages.together(Step::copying(tier).into(), of_tier.map(bring));
    }
}

pub fn delete_in_order(garbage: &[Object], stages: &mut Vec<Stage>) {
    for tier in [Tier::List, Tier::Manifest, Tier::Data] {
        let of_tier = garbage.iter().filter(|it| Tier::of(&it.key) == tier);
        let deletes = of_tier.map(|object| Write::delete(&object.key));
        stages.together(Step::UnreachableFile.into(), deletes);
    }
}
