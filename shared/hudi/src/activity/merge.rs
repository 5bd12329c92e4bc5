//! Instants from any number of files, each kept once.

use lakemirror_engine::history::{Instant, Kind, Origin, State, parse_digits};
use lakemirror_engine::{Problem, Reader};

use crate::table::timeline::{self, Action};

#[derive(Default)]
pub(super) struct Merged {
    /// In the order of their reading, until they are sorted. Boxed, as sorting moves them.
    records: Vec<Record>,
    pub damage: Vec<Problem>,
    /// Keys that were listed or named, and then not there.
    pub gone: Vec<String>,
}

struct Record {
    /// As completed.
    action: Action,
    instant: Box<Instant>,
}

impl Record {
    fn id(&self) -> (&str, &Action) {
        (&self.instant.requested, &self.action)
    }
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
        let action = Action::parse(&instant.action).completes_as();
        match self.records.last_mut() {
            // A V1 archive has a record for each state.
            Some(last) if last.id() == (&instant.requested, &action) => {
                merge(&mut last.instant, instant)
            }
            _ => self.records.push(Record {
                action,
                instant: Box::new(instant),
            }),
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
        self.records.sort_by(|a, b| a.id().cmp(&b.id()));
        self.records.dedup_by(|later, known| {
            let is_same = later.id() == known.id();
            if is_same {
                merge(&mut known.instant, std::mem::take(&mut later.instant));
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
            let place = live
                .records
                .binary_search_by(|it| it.id().cmp(&record.id()));
            let (kept, live) = (
                &record.instant,
                place.ok().map(|it| &live.records[it].instant),
            );
            live.is_none_or(|live| {
                kept.state == State::Completed
                    && (live.state != State::Completed
                        || kept.completed.is_some() && kept.completed != live.completed)
            })
        });
    }

    pub fn into_instants(mut self, origin: Origin) -> impl Iterator<Item = Instant> {
        self.sort();
        self.records
            .into_iter()
            .map(move |Record { mut instant, .. }| {
                let finished = instant.completed.as_deref().and_then(parse_digits);
                let span = finished
                    .zip(instant.started)
                    .map(|(end, start)| end - start);
                let span = span.filter(|span| *span >= chrono::TimeDelta::zero());
                instant.duration = span.or(instant.duration);
                instant.origin = origin;
                *instant
            })
    }
}

fn merge(known: &mut Instant, mut other: Instant) {
    if other.state > known.state {
        std::mem::swap(known, &mut other);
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
}

pub(super) fn damaged(table: &Reader, key: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::invalid(
        table.url(key),
        format!("the file is damaged: {cause}"),
        "What it holds is left out; check the job that wrote it",
    )
}
