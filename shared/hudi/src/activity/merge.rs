//! Instants from any number of files, each kept once.

use std::cmp::Ordering;

use lakemirror_engine::history::{Instant, Kind, Origin, PackedInstant, State, parse_digits};
use lakemirror_engine::{Problem, Reader};

use crate::table::timeline::{self, Action};

#[derive(Default)]
pub(super) struct Merged {
    /// In the order of their reading, until they are sorted.
    records: Vec<PackedInstant>,
    pub damage: Vec<Problem>,
    /// Keys that were listed or named, and then not there.
    pub gone: Vec<String>,
}

/// By requested time, and then by the action as completed. Records of one instant are equal.
fn order(a: &PackedInstant, b: &PackedInstant) -> Ordering {
    let action = |it: &PackedInstant| Action::parse(it.head().action).completes_as();
    (a.requested().cmp(b.requested())).then_with(|| action(a).cmp(&action(b)))
}

/// The time from request to completion counts for more than the one that the metadata gives.
fn pack(mut instant: Instant) -> PackedInstant {
    let finished = instant.completed.as_deref().and_then(parse_digits);
    let span = (finished.zip(instant.started)).map(|(end, start)| end - start);
    let span = span.filter(|span| *span >= chrono::TimeDelta::zero());
    instant.duration = span.or(instant.duration);
    PackedInstant::new(&instant)
}

/// What an instant's name alone says.
pub(super) fn named(requested: &str, action: &Action, state: timeline::State) -> Instant {
    let state = match state {
        timeline::State::Requested => State::Requested,
        timeline::State::Inflight => State::Inflight,
        timeline::State::Completed => State::Completed,
    };
    let shown = match state {
        State::Completed => &action.completes_as(),
        _ => action,
    };
    Instant {
        requested: requested.to_owned(),
        action: shown.name().to_owned(),
        kind: kind(action),
        state,
        started: parse_digits(requested),
        ..Instant::default()
    }
}

pub(super) fn kind(action: &Action) -> Kind {
    match action {
        Action::Commit | Action::DeltaCommit | Action::ReplaceCommit => Kind::Write,
        Action::Compaction => Kind::Compaction,
        Action::Clustering => Kind::Clustering,
        Action::Clean => Kind::Clean,
        Action::Rollback | Action::Restore => Kind::Undo,
        Action::Indexing => Kind::Index,
        _ => Kind::Other,
    }
}

impl Merged {
    pub fn add(&mut self, instant: Instant) {
        let record = pack(instant);
        match self.records.last_mut() {
            // A V1 archive has a record for each state.
            Some(last) if order(last, &record).is_eq() => *last = merge(last, &record),
            _ => self.records.push(record),
        }
    }

    /// Of two records in one state, the one already here counts.
    pub fn absorb(&mut self, mut later: Self) {
        self.records.append(&mut later.records);
        self.damage.append(&mut later.damage);
        self.gone.append(&mut later.gone);
    }

    /// Leaves one record for each instant, oldest first.
    fn sort(&mut self) {
        self.records.sort_by(order);
        self.records.dedup_by(|later, known| {
            let is_same = order(later, known).is_eq();
            if is_same {
                *known = merge(known, later);
            }
            is_same
        });
    }

    /// Leaves out earlier bytes of instants that `live` still has, such as a rewritten inflight
    /// file. One that completed at another time was undone and done again, and stays.
    pub fn forget_copies_of(&mut self, live: &mut Self) {
        self.sort();
        live.sort();
        self.records.retain(|record| {
            let place = live.records.binary_search_by(|it| order(it, record));
            let (kept, live) = (record.head(), place.ok().map(|it| live.records[it].head()));
            live.is_none_or(|live| {
                kept.state == State::Completed
                    && (live.state != State::Completed
                        || kept.completed.is_some() && kept.completed != live.completed)
            })
        });
    }

    pub fn into_instants(mut self, origin: Origin) -> Vec<PackedInstant> {
        self.sort();
        if origin != Origin::Live {
            for record in &mut self.records {
                *record = PackedInstant::new(&Instant {
                    origin,
                    ..record.unpack()
                });
            }
        }
        self.records
    }
}

fn merge(known: &PackedInstant, other: &PackedInstant) -> PackedInstant {
    let (mut known, mut other) = (known.unpack(), other.unpack());
    if other.state > known.state {
        std::mem::swap(&mut known, &mut other);
    }
    // A compaction completes as a plain commit; only its plan is sure to say what it was.
    if known.kind == Kind::Write {
        known.kind = other.kind;
    }
    known.operation = known.operation.take().or(other.operation);
    if known.state == other.state {
        known.completed = known.completed.take().or(other.completed);
        known.duration = known.duration.or(other.duration);
        if known.changes.is_none() && other.changes.is_some() {
            (known.changes, known.damaged) = (other.changes, other.damaged);
        }
    }
    pack(known)
}

pub(super) fn damaged(table: &Reader, key: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(
        table.url(key),
        format!("the file is damaged: {cause}"),
        "What it holds is left out; check the job that wrote it",
    )
}
