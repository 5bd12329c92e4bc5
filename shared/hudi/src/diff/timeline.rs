//! Every difference between two timelines, each removal with its cause.

use std::collections::BTreeSet;

use lakemirror_engine::{Depth, Object, Problem, Result, Time};

use super::content::differs;
use super::cursor::TimelineCursor;
use super::history::HistoryDiff;
use super::lineage::{self, Lineage};
use super::observation::Observation;
use super::removals::Removals;
use crate::table::instant::damaged;
use crate::table::layout::PROPERTIES;
use crate::table::state::{TableRole, TableState};
use crate::table::timeline::{Action, InstantFile, is_initial};

pub(crate) struct TimelineDiff {
    /// Source files that the mirror lacks or has with other bytes, in requested order.
    pub additions: Vec<InstantFile>,
    /// The mirror's earlier bytes of some additions.
    pub overwritten: Vec<InstantFile>,
    pub removals: Removals,
    pub history: HistoryDiff,
    pub warnings: Vec<Problem>,
}

impl TimelineDiff {
    /// Holds the table for a loss that nothing explains.
    ///
    /// A healthy source looks damaged for a moment: during an upgrade, and as Hudi 0.x deletes
    /// archived instants before it closes their archive file (`HoodieTimelineArchiver`). One that is
    /// being removed can look re-created. While that may be all that happened and the caller
    /// `may_wait`, the answer is `None`.
    pub async fn find(
        observed: &Observation,
        hints: &BTreeSet<String>,
        may_wait: bool,
    ) -> Result<Option<Self>> {
        let may_wait = may_wait && !observed.depth.is_resync();
        match &observed.moved_file {
            Some(_) if may_wait => return Ok(None),
            Some(key) => {
                return Err(Problem::held(
                    observed.source.reader.url(key),
                    "an upgrade or downgrade has moved instants and has not yet changed hoodie.properties",
                    "The mirror follows when Hudi finishes; if that job died, run it again",
                ));
            }
            None => {}
        }
        let mut history = HistoryDiff::find(observed, hints).await?;
        let Some(removals) = Removals::find(observed, &mut history, may_wait).await? else {
            return Ok(None);
        };
        if may_wait
            && !history.archives.copies.is_empty()
            && may_predate_its_archives(&observed.source).await?
        {
            return Ok(None);
        }
        if may_wait && history.lacks_converted_history(observed).await? {
            return Ok(None);
        }
        let mut lost = removals.lost.clone();
        lost.extend(history.lost_file(observed).await?);
        lost.extend(lineage::foreign_history(observed, &mut history).await?);
        if !lost.is_empty() {
            let lineage = Lineage::of(observed, removals.shares_an_instant).await?;
            if may_wait && lineage == Lineage::SeemsRecreated {
                return Ok(None);
            }
            check_losses(observed, &lost, lineage, &history)?;
        }
        let mut warnings = source_warnings(&observed.source);
        let unreadable = history.search.damaged.iter();
        warnings.extend(unreadable.map(|(key, why)| damaged(&observed.source.reader, key, why)));
        let mut diff = Self {
            additions: Vec::new(),
            overwritten: Vec::new(),
            removals,
            history,
            warnings,
        };
        diff.find_additions(observed).await?;
        Ok(Some(diff))
    }

    /// What to remember once these changes have landed.
    pub fn cursor(&self, observed: &Observation) -> TimelineCursor {
        let source = &observed.source;
        TimelineCursor {
            layout: Some(source.layout().clone()),
            properties_etag: Some(source.file.fetched.object.etag.clone()),
            manifest_version: source.history_version(),
            timeline_digest: Some(source.listed.digest),
            archives: self.history.archives.seen,
        }
    }

    /// The additions that complete an instant, in the order of their completion.
    pub fn completions(&self) -> Vec<&InstantFile> {
        let completed = self.additions.iter().filter(|file| file.is_completed());
        let mut files: Vec<&InstantFile> = completed.collect();
        files.sort_by_key(|file| file.completion_order());
        files
    }

    /// When the source stored the oldest completion to copy, or else the oldest other file. A stack
    /// that wakes on completions leaves the others until then.
    pub fn oldest(&self) -> Option<Time> {
        let completed = self.additions.iter().filter(|file| file.is_completed());
        let history = self.history.copies().map(|(original, _)| original);
        let instants = self.additions.iter().map(|file| &file.object);
        (completed.map(|file| file.object.modified).min())
            .or_else(|| instants.chain(history).map(|object| object.modified).min())
    }

    /// A rollback or a restore says that it took back the write of this time.
    pub fn took_back(&self, time: &str) -> bool {
        self.history.search.contents.undone.contains(time)
            || self.removals.undoings_of(time).next().is_some()
    }

    async fn find_additions(&mut self, observed: &Observation) -> Result<()> {
        let (source, mirror) = (&observed.source, &observed.mirror);
        let archived: BTreeSet<_> = self.removals.archived.iter().map(InstantFile::id).collect();
        for instant in (source.timeline().iter()).filter(|it| !archived.contains(&it.id)) {
            let mirrored = mirror.timeline().get(&instant.id);
            for file in &instant.files {
                if let Some(copy) = mirrored.and_then(|it| it.file(&file.object.key)) {
                    let (original, own) = (&file.object, &copy.object);
                    let sides = ((&source.reader, original), (&mirror.reader, own));
                    let depth = match may_be_an_earlier_builds(observed, copy) {
                        true => Depth::DeepResync,
                        false => observed.depth,
                    };
                    if !differs(sides.0, sides.1, depth).await? {
                        continue;
                    }
                    self.overwritten.push(copy.clone());
                }
                self.additions.push(file.clone());
            }
        }
        Ok(())
    }
}

/// In layout V1 every build of a metadata table names its first deltacommit alike, and a staged
/// copy lands long after it was read. Until both sides share a later instant, only bytes can tell.
fn may_be_an_earlier_builds(observed: &Observation, copy: &InstantFile) -> bool {
    let (source, mirror) = (observed.source.timeline(), observed.mirror.timeline());
    let mut later = mirror.completed().filter(|it| !is_initial(&it.id.time));
    observed.source.role == TableRole::Metadata
        && copy.is_completed()
        && copy.name.completion.is_none()
        && is_initial(&copy.name.requested)
        && !later.any(|it| source.has_completed(&it.id))
}

/// Archives are listed last. By then they may be a new table's, which uses their names again, or
/// hold the first commits of a table that was listed without any.
async fn may_predate_its_archives(source: &TableState) -> Result<bool> {
    let is_empty = source.timeline().last_commit().is_none();
    Ok(!source.is_current().await? || (is_empty && source.has_moved().await?))
}

fn check_losses(
    observed: &Observation,
    lost: &[Object],
    lineage: Lineage,
    history: &HistoryDiff,
) -> Result<()> {
    let accepts_losses = observed.depth.is_resync();
    // A history that went back cannot be continued, so accepting it starts a generation too.
    let is_recreated = matches!(lineage, Lineage::Recreated | Lineage::SeemsRecreated);
    if is_recreated || (accepts_losses && history.lsm.fell) {
        return Err(lineage::recreated(observed));
    }
    let Some((first, rest)) = lost.split_first().filter(|_| !accepts_losses) else {
        return Ok(());
    };
    let others = match rest.len() {
        0 => String::new(),
        more => format!(" with {more} more"),
    };
    Err(Problem::held(
        observed.source.reader.url(&first.key),
        format!(
            "it vanished from the source{others}, and no archival, rollback or restore explains that"
        ),
        "The mirror keeps everything: run `lakemirror repair` to put back what vanished, or `lakemirror resync` to accept the loss",
    ))
}

fn source_warnings(source: &TableState) -> Vec<Problem> {
    let (timeline, mut warnings) = (source.timeline(), Vec::new());
    if source.file.is_backup() {
        warnings.push(Problem::invalid(
            source.reader.url(PROPERTIES),
            "it is missing or damaged, so hoodie.properties.backup was used",
            "If no writer is updating it now, copy the backup over it",
        ));
    }
    let empty = timeline.files().filter(|file| file.lacks_content());
    warnings.extend(empty.map(|file| damaged(&source.reader, &file.object.key, "it is empty")));
    let abandoned = timeline.iter().filter(|it| {
        it.id.action == Action::Restore && !it.is_completed() && !timeline.is_running(it)
    });
    warnings.extend(abandoned.filter_map(|it| it.files.first()).map(|file| {
        Problem::invalid(
            source.reader.url(&file.object.key),
            "this restore never finished, and commits went on after it",
            "The mirror follows them; check that the source has the rows that it should",
        )
    }));
    warnings
}
