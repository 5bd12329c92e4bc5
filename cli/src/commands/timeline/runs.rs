//! A clean that its writer split into batches is one run.

use std::collections::{BTreeMap, BTreeSet};

use lakemirror_engine::history::{Batch, Instant, Kind, Origin, PackedInstant, State};

/// Batches of one run keep the same commit, and agree on how many they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    origin: Origin,
    pub retains: String,
    pub total: u64,
}

impl RunId {
    pub fn of(instant: &Instant) -> Option<Self> {
        batch(instant).map(|batch| Self {
            origin: instant.origin,
            retains: batch.retains.clone(),
            total: batch.total,
        })
    }
}

pub fn batch(instant: &Instant) -> Option<&Batch> {
    instant.changes.as_ref()?.batch.as_ref()
}

/// Those of `instants` that are batches, each with its run.
pub fn batches(instants: &[PackedInstant]) -> impl Iterator<Item = (RunId, Instant)> {
    let cleans = instants.iter().filter(|it| it.head().kind == Kind::Clean);
    (cleans.map(PackedInstant::unpack)).filter_map(|it| Some((RunId::of(&it)?, it)))
}

/// The completed batches of each run.
pub struct Runs(BTreeMap<RunId, BTreeSet<u64>>);

impl Runs {
    pub fn of(instants: &[PackedInstant]) -> Self {
        let mut runs = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, instant) in batches(instants) {
            let done = batch(&instant).filter(|_| instant.state == State::Completed);
            runs.entry(id).or_default().extend(done.map(|it| it.index));
        }
        Self(runs)
    }

    pub fn done(&self, run: &RunId) -> u64 {
        self.0.get(run).map_or(0, |done| done.len() as u64)
    }

    pub fn any_unfinished(&self) -> bool {
        self.0.keys().any(|run| self.done(run) < run.total)
    }
}
