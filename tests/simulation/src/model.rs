//! What a table format supplies: a writer's script, and a judge of the mirror.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lakemirror_engine::past::Point;
use lakemirror_engine::{Checkpoint, Format, Scope, reserved};

use crate::excuse::Granted;
use crate::rng::Rng;

/// A table's objects, by key relative to the table.
pub type Files = BTreeMap<String, Bytes>;

/// An error says which promise was broken.
pub type Verdict = Result<(), String>;

/// The subscription under test.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub scope: Scope,
    /// A re-created source replaces the mirror. Always true in scope `timeline`.
    pub follows_recreated: bool,
    /// The model's own words for what every script should be full of. Usually none.
    pub stressed: &'static [&'static str],
    /// The model's own words for a life's operations, in order. Usually none: the seed picks them.
    pub story: Option<&'static str>,
}

/// One request of the table's writer.
#[derive(Clone, Debug)]
pub struct SourceRequest {
    /// Since [`crate::START`]. A request to the mirror takes about 10 ms.
    pub at: Duration,
    pub key: String,
    /// `None` deletes.
    pub bytes: Option<Bytes>,
}

/// A write that has just landed in the mirror, `.lakemirror/` included.
pub struct MirrorWrite<'a> {
    pub key: &'a str,
    pub before: Option<&'a Bytes>,
    pub after: Option<&'a Bytes>,
    pub mirror: &'a Files,
    /// How many requests of the script have been made.
    pub played: usize,
    /// How many had been made when the writing invocation began.
    pub played_at_start: usize,
}

impl MirrorWrite<'_> {
    /// It removes kept data, which the harness judges by the clock.
    pub(crate) fn is_expiry(&self) -> bool {
        self.after.is_none() && self.key.starts_with(reserved::KEPT)
    }
}

/// The script is over and the queue is empty.
pub struct Ending<'a> {
    pub source: &'a Files,
    pub mirror: &'a Files,
    pub checkpoint: &'a Checkpoint,
    /// A sweep has run. Otherwise no event was lost, and events alone got the mirror this far.
    pub swept: bool,
}

/// A model never uses the planner's parsers: it knows what it wrote.
pub trait Model: Send + 'static {
    /// The planner under test.
    fn format() -> Arc<dyn Format>
    where
        Self: Sized;

    fn generate(rng: Rng, setup: Setup) -> Self
    where
        Self: Sized;

    /// In order of time.
    fn script(&self) -> &[SourceRequest];

    /// Judges a download from the source.
    fn check_read(&self, _key: &str) -> Verdict {
        Ok(())
    }

    fn check_write(&mut self, write: &MirrorWrite<'_>) -> Verdict;

    /// The mirror must have converged, or be held for a good reason.
    fn check_end(&self, ending: &Ending<'_>) -> Verdict;

    /// Whether a retention must keep what the replica has at `key`.
    fn holds_rows(&self, _key: &str) -> bool {
        false
    }

    /// A name for the commit that a reader of the replica now gets.
    fn newest_commit(&self) -> Option<String> {
        None
    }

    /// Judges a table that was restored as of `point`, and returns the name of its commit.
    fn check_restored(&self, point: &Point, _table: &Files) -> Result<String, String> {
        Err(format!("the model has no commit {}", point.id))
    }

    /// Whether a commit that the replica showed may be no point to restore.
    fn excuses_absence(&self, _commit: &str) -> bool {
        false
    }

    /// Whether the source lost something that passes go by, so that only a scrub could find the rest.
    fn excuses_mending(&self) -> bool {
        false
    }

    /// What the judge has had to excuse in this run.
    fn excuses(&self) -> BTreeSet<Granted> {
        BTreeSet::new()
    }

    /// See [`crate::Tally::offline_writes`].
    fn offline_writes(&self) -> u64 {
        0
    }
}
