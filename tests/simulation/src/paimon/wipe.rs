//! An `rm -r` of the source, and what a mirror could know of it while it ran.

use std::collections::BTreeSet;

use super::keys::{Root, numbered};
use super::table::Commit;
use crate::{Files, SourceRequest};

pub struct Wipe {
    /// Its first request.
    pub began: usize,
    /// The source before that request.
    pub source: Files,
}

impl Wipe {
    /// The keys that it had deleted once `played` requests were made, in order.
    fn deleted<'s>(
        &self,
        script: &'s [SourceRequest],
        played: usize,
    ) -> impl Iterator<Item = &'s str> {
        let requests = script[self.began..played].iter().take(self.source.len());
        requests.map(|request| request.key.as_str())
    }

    /// Whether there was a moment at which all of `gone` were deleted, and `whole` was the main
    /// branch's newest snapshot, with each key that `is_seen` of those it needs.
    pub fn had_moment(
        &self,
        script: &[SourceRequest],
        played: usize,
        gone: &BTreeSet<&str>,
        whole: &Commit,
        is_seen: impl Fn(&str) -> bool,
    ) -> bool {
        let own = format!("snapshot/snapshot-{}", whole.id);
        let is_later =
            |key: &&str| numbered(key).is_some_and(|it| it > ("snapshot/snapshot", whole.id));
        let mut awaited = gone.clone();
        awaited.extend(self.source.keys().map(String::as_str).filter(is_later));
        for key in self.deleted(script, played) {
            if key == own || whole.needs.contains(key) && is_seen(key) {
                return false;
            }
            awaited.remove(key);
            if awaited.is_empty() {
                return self.source.get(&own) == Some(&whole.bytes);
            }
        }
        false
    }

    /// The snapshots and tags that the source had when it began.
    pub fn roots(&self) -> impl Iterator<Item = (&String, &bytes::Bytes)> {
        let is_root = |key: &str| matches!(Root::of(key), Some(Root::Snapshot(_) | Root::Tag(_)));
        self.source.iter().filter(move |(key, _)| is_root(key))
    }
}
