//! What happened to a table, in terms that every format can fill in.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::problem::{Problem, Result};
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::store::Object;

/// Which instants to read. A format may use it to skip files; it need not filter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    pub since: Option<Time>,
    /// The first moment that is not wanted.
    pub before: Option<Time>,
    /// Also what a mirror set aside, and its older generations.
    pub kept: bool,
}

impl Query {
    /// Whether anything from `oldest` to `newest`, both included, is wanted.
    pub fn overlaps(&self, oldest: Time, newest: Time) -> bool {
        self.since.is_none_or(|since| since <= newest)
            && self.before.is_none_or(|before| oldest < before)
    }

    /// An instant without a time, such as a bootstrap, is older than all others.
    pub fn covers(&self, started: Option<Time>) -> bool {
        let time = started.unwrap_or(Time::MIN_UTC);
        self.overlaps(time, time)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Such as `Hudi 9, merge-on-read`.
    pub description: String,
    /// The format writes an instant for each clean, so that having none means something.
    pub records_cleans: bool,
    /// Each once, oldest first.
    pub instants: Vec<Instant>,
    /// Damaged files. Whatever else could be read is in `instants`.
    pub damage: Vec<Problem>,
    /// Sentences on what cannot be known here.
    pub caveats: Vec<String>,
}

/// A Hudi instant or a Paimon snapshot.
// `packed::Head` repeats its first fields, in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instant {
    /// Digits, as `yyyyMMddHHmmssSSS`.
    pub requested: String,
    pub completed: Option<String>,
    /// The format's own name for it, where that is not `requested`: `snapshot 12`.
    pub label: Option<String>,
    /// The format's own word, in lower case.
    pub action: String,
    /// The writer's own word, in lower case: `upsert`.
    pub operation: Option<String>,
    pub kind: Kind,
    pub state: State,
    pub archived: bool,
    pub origin: Origin,
    #[serde(with = "chrono::serde::ts_milliseconds_option")]
    pub started: Option<Time>,
    pub duration: Option<TimeDelta>,
    /// `None` where the metadata is damaged or missing.
    pub changes: Option<Changes>,
    pub damaged: bool,
}

/// What an instant is for, whatever its format calls it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It changes rows.
    Write,
    /// It merges deltas into base files, and so ends a backlog.
    Compaction,
    /// It rewrites the same rows in another way.
    Clustering,
    Clean,
    /// A rollback or a restore.
    Undo,
    Index,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Requested,
    Inflight,
    #[default]
    Completed,
}

/// Where an instant was found. The number is a generation of the mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    /// In the table as it was before its source was re-created.
    Retired(u32),
    /// The source undid or overwrote it.
    SetAside(u32),
    #[default]
    Live,
}

/// What an instant did; for a pending one, what it plans.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// Each name once. An unpartitioned table has one, with an empty name.
    pub partitions: Vec<PartitionChange>,
    /// Files written, deltas included.
    pub written: Files,
    /// Written files that a compaction has to merge: Hudi's logs, Paimon's level 0.
    pub deltas: Files,
    /// Of the written files that are no deltas.
    pub sizes: Sizes,
    /// Files deleted, or taken out of the table.
    pub files_removed: u64,
    pub records: Records,
    /// The instants that it takes back.
    pub undoes: Vec<String>,
    /// The index partitions that it builds.
    pub indexes: Vec<String>,
    pub batch: Option<Batch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionChange {
    pub name: String,
    pub effect: Effect,
    pub written: Files,
}

/// Of several effects on one partition, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A pending instant names it.
    Planned,
    Written,
    /// Old versions of its files were deleted.
    Cleaned,
    RolledBack,
    /// Its files gave way to new ones.
    Replaced,
    /// Its files were taken out of the table, and none came in their place.
    Dropped,
    /// A clean deleted its folder.
    Deleted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub count: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Files {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    /// All in the written files, also those that were only carried over.
    pub written: u64,
    /// `None` where the format does not say.
    pub inserted: Option<u64>,
    pub updated: Option<u64>,
    pub deleted: Option<u64>,
}

/// How many files are under each of [`Sizes::BOUNDS`], and how many above the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes(pub [u64; Sizes::BOUNDS.len() + 1]);

impl Sizes {
    pub const BOUNDS: [u64; 6] = [
        10_000,
        100_000,
        1_000_000,
        10_000_000,
        100_000_000,
        1_000_000_000,
    ];

    pub fn count(&mut self, size: u64) {
        self.0[Self::BOUNDS.partition_point(|bound| *bound <= size)] += 1;
    }
}

/// An instant's place in a run of cleans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// From 0.
    pub index: u64,
    pub total: u64,
    /// The commit that the run keeps. With `total`, it names the run.
    pub retains: String,
}

/// An object under `.lakemirror/`, and the key that it had in the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    pub original: String,
    pub object: Object,
}

/// All that a mirror set aside or retired. A source has nothing.
pub async fn list_kept(table: &Reader) -> Result<BTreeMap<Origin, Vec<Kept>>> {
    let (aside, retired) = futures::try_join!(
        table.objects(reserved::ASIDE),
        table.objects(reserved::GENERATIONS)
    )?;
    let mut kept = BTreeMap::<_, Vec<_>>::new();
    for object in aside.into_iter().chain(retired) {
        if let Some((generation, original)) = reserved::original(&object.key) {
            let origin = match object.key.starts_with(reserved::ASIDE) {
                true => Origin::SetAside(generation),
                false => Origin::Retired(generation),
            };
            let file = Kept { original, object };
            kept.entry(origin).or_default().push(file);
        }
    }
    Ok(kept)
}

/// A moment as the digits of [`Instant::requested`].
pub fn digits(time: Time) -> String {
    time.format("%Y%m%d%H%M%S%3f").to_string()
}

/// The moment that 14 or more digits name, taken as UTC. Digits after the 17th are a suffix.
pub fn parse_digits(digits: &str) -> Option<Time> {
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let append = |number: u32, digit: &u8| number * 10 + u32::from(digit - b'0');
    let number =
        |range: std::ops::Range<usize>| Some(digits.as_bytes().get(range)?.iter().fold(0, append));
    let year = number(0..4)?.try_into().ok()?;
    let day = chrono::NaiveDate::from_ymd_opt(year, number(4..6)?, number(6..8)?)?;
    let (hour, minute, second) = (number(8..10)?, number(10..12)?, number(12..14)?);
    let time = day.and_hms_milli_opt(hour, minute, second, number(14..17).unwrap_or(0))?;
    Some(time.and_utc())
}
