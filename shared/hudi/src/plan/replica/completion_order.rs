//! Noting the order in which V1 writes completed, which neither a copy in a bucket nor an archive keeps.

use std::collections::BTreeSet;

use lakemirror_engine::{Condition, Stage, Time, Write};

use super::table_diff::TableDiff;
use crate::step::{Step, Steps};
use crate::table::late_writes::{self, LateWrite};
use crate::table::timeline::{Instant, Timeline};
use crate::table::writer_clock::observed_offset;

/// For the late writes that the replica is about to get, be it only in an archive.
pub(super) fn notes(data: &TableDiff) -> Vec<Stage> {
    let (source, mirror) = (data.source().timeline(), data.observed.mirror.timeline());
    let is_v1 = data.source().layout().is_v1();
    let mut late = Vec::new();
    // The files' times say nothing in a table that was itself copied or converted, nor of two
    // completions within one of S3's whole seconds.
    if is_v1 || data.observed.switches_layout() {
        late.extend(overtaken(mirror));
    }
    if is_v1 && let Some(offset) = observed_offset(source, Time::MIN_UTC) {
        late.extend(late_writes::of(data.source(), offset));
    }
    // A broken first copy has pending files of writes that had completed before its commits.
    let is_archived = |time: &str| {
        let mut archived = data.diff.removals.archived.iter();
        data.observed.mirror.is_table() && archived.any(|it| it.name.requested == time)
    };
    late.retain(|LateWrite { time, .. }| {
        !mirror.has_completed_at(time) && (source.has_completed_at(time) || is_archived(time))
    });
    let note = |key: String| Write::Put {
        key,
        bytes: Default::default(),
        condition: Condition::Always,
    };
    let keys = BTreeSet::from_iter(late.iter().map(LateWrite::key));
    let mut stages = Vec::new();
    stages.add(Step::NoteOrder, keys.into_iter().map(note));
    stages
}

/// The writes that the replica has as pending, beside a later one that has completed. They follow
/// that one, and any that the replica got since.
fn overtaken(mirror: &Timeline) -> Vec<LateWrite> {
    let Some(last) = mirror.last_commit() else {
        return Vec::new();
    };
    let stored = |write: &Instant| write.completed().map(|file| file.object.modified);
    let writes = mirror.iter().filter(|it| it.id.action.is_write());
    let (completed, pending): (Vec<_>, Vec<_>) = writes.partition(|it| it.is_completed());
    let newest = Vec::from_iter(completed.iter().filter(|it| stored(it) >= stored(last)));
    let mut late = Vec::new();
    for write in pending.iter().filter(|it| it.id < last.id) {
        late.extend(newest.iter().map(|it| LateWrite {
            time: write.id.time.clone(),
            follows: it.id.time.clone(),
        }));
    }
    late
}
