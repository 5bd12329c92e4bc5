//! The first half of a rebuild: comparing both sides' data by listing, a range of keys at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::reserved::short_digest;
use lakemirror_engine::{Context, Cursor, Depth, Next, Plan, Result, Time, Transfer, Write};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::indexes::Indexes;
use super::losses::Losses;
use super::part::Part;
use super::range::Range;
use super::switch::CatchUp;
use crate::data_file::{DataFile, is_partition_marker};
use crate::layout::METADATA_TABLE;
use crate::listing::Digest;
use crate::sync::differs;
use crate::timeline::{Instant, InstantFile};

const SCAN_VERSION: u32 = 1;
/// One invocation copies this much well within its deadline; more is shared out.
const SHARE_ABOVE_FILES: usize = 10_000;
const SHARE_ABOVE_BYTES: u64 = 32 << 30;
const SHARE_POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Scan {
    version: u32,
    pub baseline: Baseline,
    /// Where the last range ended.
    after: Option<String>,
    is_finished: bool,
    files: usize,
    started: Time,
    /// How many lists of removals wait in the mirror.
    deferred: usize,
    /// Pending instants that had files removed: their next attempt may use the same names.
    pub retried: BTreeSet<String>,
    /// The oldest time of a file that was left out though no instant was listed for it.
    pub passed_over: Option<String>,
    may_share: bool,
    has_shared: bool,
}

/// The source as it was when a scan began. The scan finds the files of all that was completed then.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Baseline {
    properties: String,
    pub newest: String,
    last_completion: (Option<String>, Option<Time>),
    pub last_commit: Option<String>,
    pub pending: BTreeSet<String>,
    pub archives: Option<(u64, Digest)>,
    pub manifest_version: u64,
}

impl Baseline {
    fn of(data: &Part, part: &Part) -> Self {
        let source = part.source();
        let completions = source.files().filter(|file| file.is_completed());
        Self {
            properties: properties_digest(data, part),
            newest: source
                .iter()
                .next_back()
                .map(|it| it.id.time.clone())
                .unwrap_or_default(),
            last_completion: completions.map(completion).max().unwrap_or_default(),
            last_commit: source.last_commit().map(|it| it.id.time.clone()),
            // A deltacommit takes the time of its commit, and may begin long after that.
            pending: (source.iter().chain(data.source().iter()))
                .filter(|it| {
                    !it.is_completed() && !source.at(&it.id.time).any(Instant::is_completed)
                })
                .map(|it| it.id.time.clone())
                .collect(),
            manifest_version: part.pair.source.version(),
            archives: part.changes.archives.seen,
        }
    }

    pub fn precedes(&self, completed: &InstantFile) -> bool {
        let time = &completed.name.requested;
        *time > self.newest
            || self.pending.contains(time)
            || completion(completed) > self.last_completion
    }
}

fn completion(file: &InstantFile) -> (Option<String>, Option<Time>) {
    let (named, modified, _) = file.completion_order();
    (named.map(str::to_owned), modified)
}

fn properties_digest(data: &Part, part: &Part) -> String {
    let text =
        |part: &Part| String::from_utf8_lossy(&part.pair.source.file.fetched.bytes).into_owned();
    short_digest(&(text(data) + &text(part)))
}

fn field(root: &str) -> &'static str {
    if root.is_empty() {
        "scan"
    } else {
        "metadataTableScan"
    }
}

impl Scan {
    pub fn load(cursor: &Cursor, part: &Part) -> Option<Self> {
        cursor
            .get::<Self>(field(part.root))
            .filter(|scan| scan.version == SCAN_VERSION)
    }

    /// Of the data table or of its metadata table.
    pub fn is_under_way(cursor: &Cursor) -> bool {
        let is_stored = |root: &&str| cursor.get::<IgnoredAny>(field(root)).is_some();
        ["", METADATA_TABLE].iter().any(is_stored)
    }

    pub fn forget(cursor: &mut Cursor, root: &str) {
        cursor.remove(field(root));
    }

    fn start(context: &Context<'_>, data: &Part, part: &Part, may_share: bool) -> Self {
        Self {
            version: SCAN_VERSION,
            baseline: Baseline::of(data, part),
            after: None,
            is_finished: false,
            files: 0,
            started: context.now,
            deferred: 0,
            retried: BTreeSet::new(),
            passed_over: None,
            may_share,
            has_shared: false,
        }
    }

    pub fn deferred_names(&self, part: &Part) -> Vec<String> {
        (0..self.deferred)
            .map(|number| self.deferred_name(part, number))
            .collect()
    }

    fn deferred_name(&self, part: &Part, number: usize) -> String {
        format!(
            "{}-{}-{number}",
            field(part.root),
            self.started.timestamp_millis()
        )
    }
}

pub(super) enum Progress<'p> {
    Next(Box<Plan>),
    Finished(Box<CatchUp<'p>>),
}

/// Plans the next range, or starts over if the source has outrun the scan. Copies are never lost.
pub(super) async fn advance<'p>(
    context: &Context<'_>,
    data: &Part,
    part: &'p Part,
) -> Result<Progress<'p>> {
    let stored = Scan::load(context.cursor, part);
    let scan = match stored.filter(|scan| scan.baseline.properties == properties_digest(data, part))
    {
        None => Scan::start(context, data, part, context.can_share),
        Some(scan) if !scan.is_finished => scan,
        Some(scan) if scan.has_shared && context.shares_pending => {
            let reason = format!(
                "other invocations are copying their shares of {} files",
                scan.files
            );
            let mut plan = super::idle(context, Next::Recheck(reason, SHARE_POLL));
            plan.backfill = true;
            return Ok(Progress::Next(Box::new(plan)));
        }
        // Nothing vouches for a share, so a second scan checks them all.
        Some(scan) if scan.has_shared => Scan::start(context, data, part, false),
        Some(scan) => match CatchUp::find(context, data, part, scan).await? {
            Some(catch_up) => return Ok(Progress::Finished(Box::new(catch_up))),
            None => Scan::start(context, data, part, false),
        },
    };
    Ok(Progress::Next(Box::new(
        next_range(context, data, part, scan).await?,
    )))
}

/// The mirror was a table of its own, with commits that the source never had.
pub(super) fn is_failback(context: &Context<'_>) -> bool {
    context.adopting && context.depth == Depth::Resync
}

/// A file from before the two parted. The source's is a copy of it and looks newer, but reading
/// every such file to compare them would cost as much as copying the table.
fn is_common(part: &Part, key: &str) -> bool {
    let is_redone = |time: &str| {
        part.changes
            .additions
            .iter()
            .any(|file| file.name.requested == time)
    };
    !part.is_metadata_table()
        && DataFile::parse(key).is_some_and(|file| {
            part.pair.mirror.timeline().is_committed(file.time) && !is_redone(file.time)
        })
}

/// A version 6 rollback cancels a commit's logs by adding one to the same slice, and its name does
/// not tell. So a log for a slice that readers of the replica use waits for the switch.
fn may_cancel_what_is_shown(part: &Part, key: &str) -> bool {
    let mirror = &part.pair.mirror;
    let last = mirror.timeline().last_commit();
    mirror
        .properties
        .as_ref()
        .is_some_and(|own| own.version < 8)
        && DataFile::parse(key)
            .zip(last)
            .is_some_and(|(file, last)| file.is_log && file.time <= last.id.time.as_str())
}

async fn next_range(
    context: &Context<'_>,
    data: &Part,
    part: &Part,
    mut scan: Scan,
) -> Result<Plan> {
    let (source, mirror) = (&part.pair.source.reader, &part.pair.mirror.reader);
    let files_per_plan = context.settings.files_per_plan.get();
    let mut range = Range::list(part, scan.after.take(), files_per_plan).await?;
    let indexes = part
        .is_metadata_table()
        .then(|| Indexes::of(data.pair.source.properties()));
    range
        .source
        .retain(|key, _| indexes.as_ref().is_none_or(|indexes| indexes.covers(key)));
    let losses = Losses::find(context, part, &range, indexes.as_ref()).await?;

    let mut copies: Vec<Transfer> = Vec::new();
    for (key, original) in &range.source {
        let is_wanted = is_partition_marker(key)
            || losses.named.contains(key)
            || DataFile::parse(key).is_some_and(|it| part.wants(&it));
        match range.mirror.get(key) {
            _ if !is_wanted => {
                let time = DataFile::parse(key).map(|file| file.time);
                let unlisted = time.filter(|time| part.source().at(time).next().is_none());
                let unlisted = unlisted.filter(|time| *time < scan.baseline.newest.as_str());
                scan.passed_over = scan
                    .passed_over
                    .take()
                    .into_iter()
                    .chain(unlisted.map(str::to_owned))
                    .min();
            }
            Some(copy)
                if is_failback(context) && copy.size == original.size && is_common(part, key) => {}
            Some(copy) if !differs((source, original), (mirror, copy), context.depth).await? => {}
            _ => copies.push(original.into()),
        }
    }
    let withheld: Vec<Transfer> = copies
        .extract_if(.., |copy| may_cancel_what_is_shown(part, &copy.key))
        .collect();
    let mut plan = super::idle(context, Next::More);
    let bytes = copies
        .iter()
        .fold(0u64, |sum, copy| sum.saturating_add(copy.size));
    let is_large =
        copies.len() > SHARE_ABOVE_FILES.min(files_per_plan / 2) || bytes > SHARE_ABOVE_BYTES;
    if scan.may_share && context.can_share && is_large {
        scan.has_shared = true;
        plan.shared = copies
            .drain(..)
            .map(|copy| Transfer {
                key: part.outer(&copy.key),
                ..copy
            })
            .collect();
    }

    let (mut stages, mut removals) = (Vec::new(), Vec::new());
    stages.together("data files", copies.into_iter().map(Write::Copy));
    stages.together("set aside", losses.to_keep.iter().map(Write::set_aside));
    removals.together(
        "remove files that the source dropped",
        losses.to_remove.iter().map(Write::delete),
    );
    stages.together(
        "stage version 6 logs",
        withheld.iter().cloned().map(Write::Stage),
    );
    removals.together("version 6 logs", withheld.into_iter().map(Write::Unstage));
    if part.pair.mirror.is_live() && !removals.is_empty() {
        // The old snapshot needs them until the switch.
        let name = scan.deferred_name(part, scan.deferred);
        stages.together(
            "note removals",
            [Write::Defer {
                name,
                stages: removals,
            }],
        );
        scan.deferred += 1;
        let times = losses
            .to_remove
            .iter()
            .filter_map(|key| Some(DataFile::parse(key)?.time));
        let is_pending = |time: &&str| {
            part.source()
                .at(time)
                .any(|instant| !instant.is_completed())
        };
        scan.retried
            .extend(times.filter(is_pending).map(str::to_owned));
    } else {
        stages.extend(removals);
    }

    scan.files += range.source.len();
    scan.is_finished = range.end.is_none();
    scan.after = range.end;
    plan.stages = part.nest(stages);
    plan.warnings = losses.warnings;
    plan.backfill = true;
    let what = if part.is_metadata_table() {
        "the metadata table"
    } else {
        "data"
    };
    plan.progress = Some(format!("comparing {what}: {} files listed", scan.files));
    plan.cursor.set(field(part.root), scan);
    Ok(plan)
}
