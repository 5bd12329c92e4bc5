//! The one way in which a replica of a version 6 table can read wrongly.
//!
//! Hudi 1.x takes a V1 instant's completion time from its file's modification time
//! (`InstantGeneratorV1`), which S3 resets on a copy. It then gives the logs of base instant B to
//! a newer base file if B was *copied* after that file was requested. Folders keep the times, and
//! a mirror that follows the source copies B in time; a first copy or a long catch-up in a bucket
//! does not.

use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::{Problem, Reader, Result, Time};

use super::data_file::{is_change_data, is_data_path, key_in_partition};
use super::instant::walk_file;
use super::state::TableState;
use super::timeline::{Action, Instant, InstantFile};

#[derive(Default)]
struct Slice {
    base: String,
    partition: String,
    log: String,
}

/// Warns of a log of `table` that readers of its `replica` can misplace. `table` is the source or
/// the replica itself. `copied_at` tells when a completed instant reached the replica, and
/// `requested_at` when a compaction was planned.
pub(crate) async fn warning(
    table: &TableState,
    replica: &Reader,
    copied_at: impl Fn(&Instant) -> Option<Time>,
    requested_at: impl Fn(&InstantFile) -> Option<Time>,
) -> Result<Option<Problem>> {
    let (timeline, properties) = (table.timeline(), table.properties());
    if !(properties.layout.is_v1()
        && properties.is_merge_on_read()
        && replica.location().bucket().is_some())
    {
        return Ok(None);
    }
    let plans = timeline.iter().filter_map(Instant::plan);
    let plans = plans.filter(|plan| plan.name.action == Action::Compaction);
    for plan in plans.collect::<Vec<_>>() {
        let requested = requested_at(plan);
        let is_late = |base: &Instant| {
            base.id.action.is_write()
                && base.is_completed()
                && base.id.time < plan.name.requested
                && copied_at(base)
                    .zip(requested)
                    .is_some_and(|(copied, requested)| copied > requested)
        };
        if !timeline.iter().any(is_late) {
            continue;
        }
        let mut slices = compacted_slices(table, plan).await?;
        slices.retain(|slice| !slice.log.is_empty() && timeline.at(&slice.base).any(is_late));
        // A cleaner takes the slices of one base instant together, as a rule.
        slices.sort_by(|a, b| a.base.cmp(&b.base));
        slices.dedup_by(|a, b| a.base == b.base);
        for slice in slices {
            let key = key_in_partition(&slice.partition, &slice.log);
            if is_data_path(&key) && table.reader.head(&key).await?.is_some() {
                let compaction = &plan.name.requested;
                return Ok(Some(stale_logs(replica, &key, &slice.base, compaction)));
            }
        }
    }
    Ok(None)
}

async fn compacted_slices(table: &TableState, plan: &InstantFile) -> Result<Vec<Slice>> {
    let (mut slice, mut slices) = (Slice::default(), Vec::new());
    let visit = |path: &[&str], leaf: Leaf<'_>| match (path, leaf) {
        (["operations", ITEM, "baseInstantTime"], Leaf::Text(text)) => {
            text.clone_into(&mut slice.base)
        }
        (["operations", ITEM, "partitionPath"], Leaf::Text(text)) => {
            text.clone_into(&mut slice.partition)
        }
        (["operations", ITEM, "deltaFilePaths", ITEM], Leaf::Text(text))
            if !is_change_data(text) =>
        {
            text.clone_into(&mut slice.log)
        }
        (["operations", ITEM], Leaf::End) => slices.push(std::mem::take(&mut slice)),
        _ => {}
    };
    let _ = walk_file(&table.reader, &plan.object.key, visit).await?;
    Ok(slices)
}

fn stale_logs(replica: &Reader, log: &str, base: &str, compaction: &str) -> Problem {
    Problem::invalid(
        replica.url(log),
        format!(
            "Hudi 1.x readers and writers may merge this old log over the newer base file, and return stale rows: \
             instant {base} reached the replica after compaction {compaction} was requested, and table version 6 \
             takes completion times from modification times. This lasts until {base} is archived or its file slices are cleaned"
        ),
        "Until then use Hudi 0.x, hudi-rs or read-optimized queries on the replica, and do not let Hudi 1.x upgrade it",
    )
}
