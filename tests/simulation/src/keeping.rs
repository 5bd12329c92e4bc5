//! The promise of a retention at each write: what leaves is kept for the whole window.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use lakemirror_engine::{Time, reserved};

use crate::model::{MirrorWrite, Model, Verdict};

/// What a replica has kept and shown so far.
#[derive(Default)]
pub(crate) struct Keeping {
    /// Each with its key in the table.
    ever_kept: BTreeSet<(String, Bytes)>,
    /// The model's names of the commits that were the replica's newest, each with when it last was.
    pub shown: BTreeMap<String, Time>,
    pub newest: Option<String>,
}

impl Keeping {
    /// The model has judged `write` already.
    pub fn check_write(
        &mut self,
        model: &dyn Model,
        write: &MirrorWrite<'_>,
        (now, window): (Time, Duration),
    ) -> Verdict {
        let before = std::mem::replace(&mut self.newest, model.newest_commit());
        for commit in before.iter().chain(&self.newest) {
            self.shown.insert(commit.clone(), now);
        }
        if let (Some((_, key)), Some(bytes)) = (reserved::original(write.key), write.after) {
            self.ever_kept.insert((key, bytes.clone()));
        }
        let Some(bytes) = write.before.filter(|_| write.after.is_none()) else {
            return Ok(());
        };
        match reserved::left_at(write.key) {
            Some(left) if now < left + window => Err("it expires inside the window".to_owned()),
            None if model.holds_rows(write.key)
                && !self
                    .ever_kept
                    .contains(&(write.key.to_owned(), bytes.clone())) =>
            {
                Err("it left the replica, and was not kept".to_owned())
            }
            _ => Ok(()),
        }
    }
}
