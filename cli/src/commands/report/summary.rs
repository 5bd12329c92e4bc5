//! The figures of a table or a lake, in a size that its history does not affect.

use std::collections::BTreeMap;

use lakemirror_engine::Time;
use lakemirror_engine::history::{Instant, Kind, PackedInstant, Sizes, State};

use super::activity::{Activity, Bucket};

const LARGEST_SHOWN: usize = 8;
/// A file under this size is small: the first four classes of [`Sizes`].
pub const SMALL_FILE: u64 = Sizes::BOUNDS[SMALL_CLASSES - 1];
pub const SMALL_CLASSES: usize = 4;

#[derive(Clone, Default)]
pub struct Summary {
    pub activity: Activity,
    pub sizes: Sizes,
    /// The partitions that most bytes were written to, the largest first.
    pub largest: Vec<(String, u64)>,
    /// How many were written to.
    pub partitions: u64,
    pub files_cleaned: u64,
    pub has_deltas: bool,
    pub last_write: Option<Time>,
}

impl Summary {
    pub fn of(instants: &[PackedInstant]) -> Self {
        let (mut summary, mut backlog) = (Self::default(), 0.0);
        let mut partitions = BTreeMap::<String, u64>::new();
        let instants = instants.iter().map(PackedInstant::unpack);
        for instant in instants.filter(|it| it.state == State::Completed) {
            let mut bucket = bucket(&instant);
            if instant.kind == Kind::Compaction {
                bucket.backlog_change = -backlog;
            }
            if let Some(time) = instant.started {
                backlog += bucket.backlog_change;
                summary.activity.add(time, bucket);
            }
            if instant.kind == Kind::Write {
                summary.last_write = summary.last_write.max(instant.started);
            }
            let Some(changes) = instant.changes else {
                continue;
            };
            summary.add_sizes(&changes.sizes);
            summary.has_deltas |= changes.deltas.count > 0;
            if instant.kind == Kind::Clean {
                summary.files_cleaned = summary.files_cleaned.saturating_add(changes.files_removed);
            }
            for partition in changes
                .partitions
                .into_iter()
                .filter(|it| it.written.bytes > 0)
            {
                let bytes = partitions.entry(partition.name).or_default();
                *bytes = bytes.saturating_add(partition.written.bytes);
            }
        }
        summary.partitions = partitions.len() as u64;
        summary.rank(partitions.into_iter());
        summary
    }

    pub fn add_table(&mut self, name: &str, table: &Self) {
        self.activity.merge(&table.activity);
        self.add_sizes(&table.sizes);
        self.rank(table.largest.iter().map(|(partition, bytes)| {
            (
                format!("{name}/{partition}")
                    .trim_end_matches('/')
                    .to_owned(),
                *bytes,
            )
        }));
        self.partitions += table.partitions;
        self.files_cleaned = self.files_cleaned.saturating_add(table.files_cleaned);
        self.has_deltas |= table.has_deltas;
        self.last_write = self.last_write.max(table.last_write);
    }

    fn add_sizes(&mut self, sizes: &Sizes) {
        for (total, count) in self.sizes.0.iter_mut().zip(sizes.0) {
            *total += count;
        }
    }

    fn rank(&mut self, partitions: impl Iterator<Item = (String, u64)>) {
        self.largest.extend(partitions);
        self.largest
            .sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        self.largest.truncate(LARGEST_SHOWN);
        self.largest.shrink_to_fit();
    }

    pub fn bytes(&self) -> f64 {
        let total = self.activity.total();
        total.written_bytes + total.rewritten_bytes
    }

    pub fn base_files(&self) -> u64 {
        self.sizes.0.iter().sum()
    }

    pub fn small_files(&self) -> u64 {
        self.sizes.0[..SMALL_CLASSES].iter().sum()
    }
}

fn bucket(instant: &Instant) -> Bucket {
    let changes = instant.changes.as_ref();
    let bytes = changes.map_or(0.0, |it| it.written.bytes as f64);
    let mut bucket = Bucket::default();
    match instant.kind {
        Kind::Write => {
            (bucket.writes, bucket.written_bytes) = (1.0, bytes);
            bucket.backlog_change = changes.map_or(0.0, |it| it.deltas.count as f64);
            if let Some(seconds) = instant.duration.map(|it| it.as_seconds_f64()) {
                (bucket.timed, bucket.seconds, bucket.longest) = (1.0, seconds, seconds);
            }
        }
        Kind::Compaction | Kind::Clustering => {
            (bucket.services, bucket.rewritten_bytes) = (1.0, bytes)
        }
        Kind::Clean => bucket.cleans = 1.0,
        Kind::Undo => bucket.undos = 1.0,
        Kind::Index | Kind::Other => bucket.rewritten_bytes = bytes,
    }
    bucket
}

/// `37%`.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole.max(1.0) {
        share if 0.0 < share && share < 1.0 => "<1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}
