//! One instant as a line of `--json`. What is not known is null.

use lakemirror_engine::history::{Instant, Kind, Origin, PackedInstant, PartitionChange, State};
use serde::{Serialize, Serializer};

use super::runs::{RunId, Runs, batch};
use crate::output::{LINES_PER_WRITE, Output};

pub fn print(output: &Output, table: &str, instants: &[PackedInstant], runs: &Runs) {
    for instants in instants.chunks(LINES_PER_WRITE) {
        let instants = Vec::from_iter(instants.iter().map(PackedInstant::unpack));
        output.json_lines(instants.iter().map(|it| Line::new(table, it, runs)));
    }
}

#[derive(Serialize)]
struct Line<'a> {
    table: &'a str,
    requested: &'a str,
    completed: Option<&'a str>,
    action: &'a str,
    state: State,
    archived: bool,
    operation: Option<&'a str>,
    kind: Kind,
    duration_ms: Option<i64>,
    partitions: Option<Names<'a>>,
    effects: Option<Effects<'a>>,
    files: Option<u64>,
    files_removed: Option<u64>,
    bytes: Option<u64>,
    records: Option<u64>,
    inserted: Option<u64>,
    updated: Option<u64>,
    deleted: Option<u64>,
    damaged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    undoes: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    indexes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<Run<'a>>,
    #[serde(flatten)]
    kept: Option<Kept>,
}

struct Names<'a>(&'a [PartitionChange]);

impl Serialize for Names<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|it| &it.name))
    }
}

struct Effects<'a>(&'a [PartitionChange]);

impl Serialize for Effects<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|it| (&it.name, it.effect)))
    }
}

#[derive(Serialize)]
struct Run<'a> {
    batch: u64,
    batches: u64,
    done: u64,
    retains: &'a str,
}

#[derive(Serialize)]
struct Kept {
    kept: &'static str,
    generation: u32,
}

impl<'a> Line<'a> {
    fn new(table: &'a str, instant: &'a Instant, runs: &Runs) -> Self {
        let changes = instant.changes.as_ref();
        let partitions = changes.map(|it| it.partitions.as_slice());
        let done = changes.filter(|_| instant.state == State::Completed);
        let kept = |kept, generation| Some(Kept { kept, generation });
        Self {
            table,
            requested: &instant.requested,
            completed: instant.completed.as_deref(),
            action: &instant.action,
            state: instant.state,
            archived: instant.archived,
            operation: instant.operation.as_deref(),
            kind: instant.kind,
            duration_ms: instant.duration.map(|it| it.num_milliseconds()),
            partitions: partitions.map(Names),
            effects: partitions.map(Effects),
            files: done.map(|it| it.written.count),
            files_removed: done.map(|it| it.files_removed),
            bytes: done.map(|it| it.written.bytes),
            records: done.map(|it| it.records.written),
            inserted: done.and_then(|it| it.records.inserted),
            updated: done.and_then(|it| it.records.updated),
            deleted: done.and_then(|it| it.records.deleted),
            damaged: instant.damaged,
            label: instant.label.as_deref(),
            undoes: changes.map_or(&[], |it| &it.undoes),
            indexes: changes.map_or(&[], |it| &it.indexes),
            run: batch(instant)
                .zip(RunId::of(instant))
                .map(|(batch, id)| Run {
                    batch: batch.index,
                    batches: batch.total,
                    done: runs.done(&id),
                    retains: &batch.retains,
                }),
            kept: match instant.origin {
                Origin::Live => None,
                Origin::SetAside(generation) => kept("set_aside", generation),
                Origin::Retired(generation) => kept("older_generation", generation),
            },
        }
    }
}
