//! Noting the order in which V1 writes completed, which neither a copy in a bucket nor an archive keeps.

use lakemirror_engine::{Condition, Stage, Time, Write};

use super::table_diff::TableDiff;
use crate::step::{Step, Steps};
use crate::table::late_writes::{self, LateWrite};
use crate::table::writer_clock::observed_offset;

/// For the late writes that the replica is about to get.
pub(super) fn notes(data: &TableDiff) -> Vec<Stage> {
    let (mut stages, source) = (Vec::new(), data.source());
    // In a table that was itself copied or converted, the files' times say nothing.
    if source.layout().is_v1()
        && !data.observed.switches_layout()
        && let Some(offset) = observed_offset(source.timeline(), Time::MIN_UTC)
    {
        let completions = data.diff.completions();
        let is_new = |late: &LateWrite| completions.iter().any(|it| it.name.requested == late.time);
        let note = |late: LateWrite| Write::Put {
            key: late.key(),
            bytes: Default::default(),
            condition: Condition::Always,
        };
        let late = late_writes::of(source.timeline(), offset).into_iter();
        stages.add(Step::NoteOrder, late.filter(is_new).map(note));
    }
    stages
}
