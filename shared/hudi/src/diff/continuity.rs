//! Whether a mirror has seen every commit that its source has archived.

use std::collections::BTreeSet;

use lakemirror_engine::Result;

use super::lineage::may_be_another_empty_table;
use super::observation::Observation;
use super::timeline::TimelineDiff;
use super::undoing::Undoing;
use crate::table::archive_search::ArchiveSearch;
use crate::table::instant::is_clustering;
use crate::table::listing::list_archives;
use crate::table::timeline::{Action, Instant, InstantId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Continuity {
    Whole,
    /// An instant may have come and gone unseen, so only a listing can tell what it did to files.
    Gap,
}

impl Continuity {
    pub async fn of(observed: &Observation, diff: &TimelineDiff) -> Result<Self> {
        let has_gap = may_hide_a_gap(observed, diff).await?
            || may_have_foreign_files(observed, diff)
            || lacks_a_compaction_plan(observed, diff)
            || archived_unseen(observed, diff).await?;
        Ok(if has_gap { Self::Gap } else { Self::Whole })
    }
}

/// Hudi 0.x deletes archived commits before their archive appears, so V1 history cannot prove
/// that none was missed. Only a mirror that shows the oldest commit or a later one, with nothing
/// pending before the oldest, has missed none.
async fn may_hide_a_gap(observed: &Observation, diff: &TimelineDiff) -> Result<bool> {
    let (source, mirror) = (observed.source.timeline(), observed.mirror.timeline());
    // A deltacommit that waits for its commit is neither shown nor about to be.
    let completions = diff.completions();
    let is_due =
        |id: &InstantId| mirror.has_completed(id) || completions.iter().any(|it| it.id() == *id);
    let mut commits = source
        .completed()
        .filter(|it| it.id.action.is_write() && is_due(&it.id));
    let Some(oldest) = commits.next().filter(|_| observed.source.layout().is_v1()) else {
        return Ok(false);
    };
    let earlier = mirror.iter().take_while(|it| it.id < oldest.id);
    // A mirror without commits that saw this one begin saw that there were none before it.
    let saw_it_begin = mirror.last_commit().is_none() && mirror.get(&oldest.id).is_some();
    let mut shown = mirror.completed().filter(|it| it.id.action.is_write());
    if !(shown.any(|it| it.id >= oldest.id && source.has_completed(&it.id)) || saw_it_begin) {
        return Ok(true);
    }
    let is_gone = |it: &&Instant| {
        it.id.action.is_write() && !it.is_completed() && source.get(&it.id).is_none()
    };
    Ok(!were_rolled_back(observed, earlier.filter(is_gone).collect()).await?)
}

/// A pass can break off before it removes the pending files of a write that was rolled back. A
/// table service may have run again under the same time.
async fn were_rolled_back(observed: &Observation, mut writes: Vec<&Instant>) -> Result<bool> {
    for write in &writes {
        let is_service = match write.id.action {
            Action::ReplaceCommit => {
                write.plan().is_none() || is_clustering(&observed.mirror.reader, write).await?
            }
            _ => !(write.files.iter()).all(|it| it.name.action.is_plain_write()),
        };
        if is_service {
            return Ok(false);
        }
    }
    let (source, mirror) = (&observed.source, &observed.mirror);
    let is_rollback = |it: &&Instant| it.id.action == Action::Rollback;
    // The source may have archived a rollback that the mirror shows.
    for (table, timeline) in [
        (&source.reader, source.timeline()),
        (&mirror.reader, mirror.timeline()),
    ] {
        for rollback in Vec::from_iter(timeline.completed().filter(is_rollback)) {
            if writes.iter().any(|it| it.id.time < rollback.id.time) {
                let undoing = Undoing::read_in(table, timeline, rollback).await?;
                writes.retain(|it| !undoing.takes_back(&it.id.time));
            }
        }
    }
    Ok(writes.is_empty())
}

/// Archival deletes a plan before its commit. In layout V1, readers need a compaction's plan to find
/// the logs of a write that completed while it was pending (`HoodieFileGroup.isFileSliceCommitted`).
pub(crate) fn lacks_a_compaction_plan(observed: &Observation, diff: &TimelineDiff) -> bool {
    let timelines = [observed.source.timeline(), observed.mirror.timeline()];
    let is_planned = |id: &InstantId| {
        timelines
            .iter()
            .any(|it| it.get(id).is_some_and(|it| it.plan().is_some()))
    };
    let mut newest_delta = "";
    observed.source.layout().is_v1()
        && diff.completions().into_iter().any(|file| {
            let time = file.name.requested.as_str();
            if file.name.action == Action::DeltaCommit {
                newest_delta = newest_delta.max(time);
            }
            file.name.action == Action::Commit && time < newest_delta && !is_planned(&file.id())
        })
}

/// An earlier table's first write went with that table, and its files may have been copied. Readers
/// take a file older than the first commit for committed (`HoodieFileGroup.isFileSliceCommitted`).
fn may_have_foreign_files(observed: &Observation, diff: &TimelineDiff) -> bool {
    let source = observed.source.timeline();
    may_be_another_empty_table(observed)
        && observed.mirror.timeline().iter().any(|it| {
            it.id.action.is_write() && source.get(&it.id).is_none() && !diff.took_back(&it.id.time)
        })
}

/// The source's new history holds an instant that the mirror never showed.
async fn archived_unseen(observed: &Observation, diff: &TimelineDiff) -> Result<bool> {
    let (source, mirror, history) = (&observed.source, &observed.mirror, &diff.history);
    let (new_keys, mut fresh) = (
        history.new_keys(observed),
        ArchiveSearch::new(&source.reader),
    );
    let added = match history.search.tried == new_keys.iter().cloned().collect() {
        true => &history.search,
        false => fresh.read(&new_keys).await.map(|_| &fresh)?,
    };
    let is_active = |time: &str| {
        let timelines = [mirror.timeline(), source.timeline()];
        (timelines.iter()).any(|timeline| timeline.has_completed_at(time))
    };
    // A restore has the files compared by listing. An earlier rollback that a V1 archival had deleted
    // by then was taken for erased.
    let restore = (mirror.timeline().completed()).rfind(|it| it.id.action == Action::Restore);
    let predates_restore = |time: &str| restore.is_some_and(|it| time < it.id.time.as_str());
    let archived = (added.contents.archived.iter())
        .filter(|(time, action)| **action != Action::Rollback || !predates_restore(time))
        .map(|(time, _)| time.as_str());
    let unseen: BTreeSet<&str> = archived.filter(|time| !is_active(time)).collect();
    // A merged file repeats what the mirror's own history holds.
    let mut earlier = ArchiveSearch::new(&mirror.reader);
    let replaced = history.lsm.replaced.iter().map(|file| file.key.clone());
    earlier.in_any(&Vec::from_iter(replaced), &unseen).await?;
    (earlier.in_archives(&history.archives.mirror_keys, &unseen)).await?;
    // A probe knows only the newest archives, and a merge repeats older ones too.
    let is_partial = source.layout().is_v1() && !history.archives.complete;
    if is_partial
        && !unseen
            .iter()
            .all(|time| earlier.contents.archived.contains_key(*time))
    {
        let archives = list_archives(&mirror.reader, source.layout()).await?;
        let newest_first: Vec<String> = archives.into_iter().rev().map(|it| it.key).collect();
        earlier.in_archives(&newest_first, &unseen).await?;
    }
    let is_repeated = |time: &&str| earlier.contents.archived.contains_key(*time);
    Ok(!added.damaged.is_empty()
        || !unseen.iter().all(is_repeated)
        || added.was_outrun(source).await?)
}
