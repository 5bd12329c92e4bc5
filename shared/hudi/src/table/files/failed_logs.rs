//! Logs below version 8 that no instant names. Only their blocks tell who wrote them.

use lakemirror_engine::Result;

use crate::codec::log_blocks::block_instants;
use crate::table::state::TableState;
use crate::table::timeline::{Action, Timeline};

/// Whether all blocks of such a log are of writes that never completed, and nothing lists it.
pub(crate) async fn is_failed_log(table: &TableState, key: &str) -> Result<bool> {
    let timeline = table.timeline();
    // A restore leaves the logs that it cancels and its own, under times that no instant has. The
    // metadata table lists them. Below version 6 a rollback does not name the logs that it cancels
    // either, and a compaction's plan may.
    let has_cancelled_logs = table.properties().version < 6
        || (timeline.completed()).any(|it| it.id.action == Action::Restore);
    let counts = |time: &String| {
        let is_unlisted = timeline.at(time).next().is_none();
        timeline.is_committed(time)
            || timeline.has_completed_at(time)
            || (has_cancelled_logs && is_unlisted && !follows_all(timeline, time))
    };
    let times = (table.reader.spool(key).await?).map(|it| block_instants(it.into_read()));
    Ok(matches!(times, Some(Ok(times)) if !times.is_empty() && !times.keys().any(counts)))
}

/// A restore's own rollbacks have later times than the restore.
fn follows_all(timeline: &Timeline, time: &str) -> bool {
    let newest = timeline.completed().last();
    newest.is_none_or(|it| it.id.action != Action::Restore && it.id.time.as_str() < time)
}
