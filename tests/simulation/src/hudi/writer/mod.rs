//! A Hudi writer that makes one request at a time, in the orders recorded from real Hudi.
//!
//! Several writers share a lock for completing, archiving and undoing, so their steps interleave
//! between those.

mod archival;
mod cleaning;
mod commits;
mod config;
mod lifecycle;
mod metadata_table;
mod requests;
mod story;
mod undoing;

use std::collections::BTreeMap;
use std::sync::Arc;

use lakemirror_engine::Scope;

use self::config::Config;
use super::encoding::metadata::Content;
use super::image::{DataFile, Group, Image, Partition};
use super::names::{Instant, Stamp};
use super::record::Record;
use crate::model::Setup;
use crate::rng::Rng;

/// What stressing adds to an operation's weight.
const STRESS: usize = 10;
/// How many sets of details are tried before a story counts as impossible.
const TELLINGS: usize = 500;
const PARTITIONS: [Partition; 3] = ["p=a", "p=b", "q/r"];

/// How fast the writer goes. Only a story changes that.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tempo {
    Usual,
    /// A mirror seldom sees anything between the first request and the last.
    Hurried,
    /// A mirror mostly sees each moment at which an operation can pause.
    Dawdling,
}

/// A write that has been requested and is not completed.
struct Job {
    instant: Instant,
    /// The groups that it writes to, or replaces.
    groups: Vec<Group>,
    replaced: Vec<Group>,
    files: Vec<Arc<DataFile>>,
    /// What a retried task left, which the writer deletes just before it commits.
    strays: Vec<Arc<DataFile>>,
    /// Its writer died, so it can only be rolled back.
    failed: bool,
}

/// A clean that has been planned.
struct Clean {
    instant: Instant,
    files: Vec<Arc<DataFile>>,
    dropped: Vec<Partition>,
    retained: Stamp,
}

struct Savepoint {
    stamp: Stamp,
    files: Vec<Arc<DataFile>>,
    /// The metadata table can still be rolled back this far.
    metadata_intact: bool,
}

/// What is forgotten when the table is removed.
#[derive(Default)]
struct Memory {
    jobs: Vec<Job>,
    clean: Option<Clean>,
    indexing: Option<(Instant, Partition)>,
    savepoint: Option<Savepoint>,
    /// The visible files after each commit that still counts, in order of completion.
    snapshots: Vec<(Instant, Vec<Arc<DataFile>>)>,
    /// What each instant's files hold, by table role, instant and state.
    contents: [BTreeMap<Instant, [Option<Content>; 3]>; 2],
    completions: [BTreeMap<Instant, Stamp>; 2],
    /// The number of the last V1 archive, by table role.
    archives: [u32; 2],
}

pub struct Writer {
    rng: Rng,
    scope: Scope,
    stressed: &'static [&'static str],
    /// Milliseconds into the run.
    clock: u64,
    /// The longest pause between two requests.
    pace: u64,
    tempo: Tempo,
    serial: u32,
    config: Config,
    memory: Memory,
    source: Image,
    record: Record,
}

/// Does nothing, and says so, where Hudi would refuse or find nothing to do.
type Operation = fn(&mut Writer) -> Option<()>;

/// Each with the word that stresses it, its weight, and the percentage of runs that have it.
/// `version 6`, `version 9`, `empty start`, `task retries`, `slow restores`, `removal` and the words
/// of [`Config::draw`] can be stressed too.
const OPERATIONS: &[(&str, Operation, usize, u64)] = &[
    ("commit", Writer::commit, 8, 100),
    ("concurrency", Writer::begin_commit, 4, 70),
    ("concurrency", Writer::finish_any_job, 4, 100),
    ("failure", Writer::fail_job, 2, 50),
    ("failure", Writer::roll_back_failed, 2, 100),
    ("rollback", Writer::roll_back_completed, 2, 40),
    ("compaction", Writer::begin_compaction, 3, 80),
    ("replacement", Writer::begin_clustering, 1, 40),
    ("replacement", Writer::overwrite_partition, 1, 40),
    ("clean", Writer::clean, 4, 85),
    ("archival", Writer::archive, 6, 90),
    ("archival", Writer::merge_archives, 2, 20),
    ("restore", Writer::savepoint_or_restore, 3, 30),
    ("properties", Writer::rewrite_properties, 1, 40),
    ("upgrade", Writer::change_version, 1, 25),
    ("re-creation", Writer::recreate, 1, 15),
    ("metadata table", Writer::maintain_metadata_table, 4, 100),
    ("index", Writer::add_or_drop_index, 3, 50),
    ("no metadata table", Writer::drop_metadata_table, 1, 15),
];

/// Writes a table's whole life, and returns its record and its last state.
pub fn write(mut rng: Rng, setup: Setup) -> (Record, Image) {
    let writer = match setup.story {
        None => improvise(rng, setup),
        Some(story) => {
            let mut tellings = (0..TELLINGS).map(|_| Writer::new(rng.fork(), setup));
            let told = tellings.find_map(|mut writer| writer.tell(story).map(|()| writer));
            told.unwrap_or_else(|| panic!("Hudi cannot do {story:?}"))
        }
    };
    (writer.record, writer.source)
}

fn improvise(mut rng: Rng, setup: Setup) -> Writer {
    let stressed = setup.stressed;
    let mut operations = Vec::new();
    for &(word, operation, weight, runs) in OPERATIONS {
        if stressed.contains(&word) {
            operations.extend(std::iter::repeat_n(operation, weight + STRESS));
        } else if rng.percent(runs) {
            operations.extend(std::iter::repeat_n(operation, weight));
        }
    }
    let (mut left, idle) = (rng.within(6..=20), rng.pick(&[50, 400, 2000]));
    let mut writer = Writer::new(rng, setup);
    writer.create();
    while left > 0 {
        if writer.rng.pick(&operations)(&mut writer).is_some() {
            writer.clock += writer.rng.within(0..=idle);
            left -= 1;
        }
    }
    if stressed.contains(&"removal") {
        writer.remove_everything();
    } else if writer.rng.percent(15) {
        writer.damage();
    }
    writer
}

impl Writer {
    fn new(mut rng: Rng, setup: Setup) -> Self {
        Self {
            pace: rng.pick(&[2, 12, 40]),
            tempo: Tempo::Usual,
            rng,
            scope: setup.scope,
            stressed: setup.stressed,
            clock: Stamp::FIRST_REAL,
            serial: 0,
            config: Config::default(),
            memory: Memory::default(),
            source: Image::default(),
            record: Record::default(),
        }
    }
}
