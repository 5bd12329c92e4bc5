//! The cause of each instant that the mirror has and the source lacks.

use std::collections::BTreeSet;

use lakemirror_engine::{Object, Result};

use super::history::HistoryDiff;
use super::lineage::keeps_its_properties;
use super::observation::Observation;
use super::undoing::Undoing;
use crate::table::archive_search::ArchiveSearch;
use crate::table::layout::{HistoryFileName, file_name};
use crate::table::listing::former_history_keys;
use crate::table::timeline::{Action, Instant, InstantFile, is_initial};

/// The mirror's instant files that the source no longer has.
#[derive(Default)]
pub(crate) struct Removals {
    /// Rolled back, restored over, withdrawn by Hudi without a record, or lost.
    pub undone: Vec<InstantFile>,
    /// In the source's history, oldest first.
    pub archived: Vec<InstantFile>,
    /// Archived by all appearances, but the history file cannot be read: these are kept too.
    pub presumed: Vec<InstantFile>,
    /// The same instants are now in another layout.
    pub moved: Vec<InstantFile>,
    pub undoings: Vec<Undoing>,
    /// The completed files among `undone` that nothing explains.
    pub(super) lost: Vec<Object>,
    /// The source has, archived or took back one of the mirror's instants.
    pub(super) shares_an_instant: bool,
    /// Times that only the source's former history holds.
    unconverted: BTreeSet<String>,
}

enum Evidence {
    Gathered,
    /// An archive may be about to appear.
    TooEarly,
    /// The archives were only probed, and that does not suffice.
    NeedsEveryArchive,
}

impl Removals {
    /// The rollbacks and restores that take back `time`.
    pub fn undoings_of(&self, time: &str) -> impl Iterator<Item = &Undoing> {
        self.undoings.iter().filter(move |it| it.takes_back(time))
    }

    /// `None` if it is too early to tell, and the caller `may_wait`.
    pub(super) async fn find(
        observed: &Observation,
        history: &mut HistoryDiff,
        may_wait: bool,
    ) -> Result<Option<Self>> {
        let mut removals = Self::default();
        loop {
            match (removals.gather_evidence(observed, history, may_wait)).await? {
                Evidence::Gathered => break,
                Evidence::TooEarly => return Ok(None),
                Evidence::NeedsEveryArchive => history.list_archives(observed).await?,
            }
        }
        removals.sort(observed, &history.search);
        Ok(Some(removals))
    }

    /// Reads rollbacks, restores and history until what vanished is explained, or nothing is left
    /// to read.
    async fn gather_evidence(
        &mut self,
        observed: &Observation,
        history: &mut HistoryDiff,
        may_wait: bool,
    ) -> Result<Evidence> {
        let (source, mirror) = (observed.source.timeline(), observed.mirror.timeline());
        let vanished: Vec<&Instant> = mirror
            .iter()
            .filter(|instant| has_vanished(observed, instant))
            .collect();
        if vanished.is_empty() {
            return Ok(Evidence::Gathered);
        }
        let rollbacks = vanished.iter().filter(|it| is_completed_rollback(it));
        let rollbacks: Vec<&str> = rollbacks.map(|it| it.id.time.as_str()).collect();
        self.undoings = Undoing::read_new(observed, rollbacks.first().copied()).await?;
        // A rollback in a restore's range may have been archived before the restore began.
        if self.undoings.iter().any(|it| it.action == Action::Restore) && !rollbacks.is_empty() {
            let keys = history.source_keys(observed).await?;
            let times = rollbacks.into_iter().collect();
            history.search.where_expected(&keys, &times).await?;
            if may_wait && self.may_await_an_archive(observed, &vanished, &history.search) {
                return Ok(Evidence::TooEarly);
            }
        }
        let open: Vec<&Instant> = vanished
            .into_iter()
            .filter(|it| {
                !self.is_taken_back(it, &history.search) && it.id.action != Action::Savepoint
            })
            .collect();
        let Some(newest) = open.last() else {
            return Ok(Evidence::Gathered);
        };
        let needs_cause = open.iter().filter(|it| it.is_completed());
        let required: BTreeSet<&str> = needs_cause.map(|it| it.id.time.as_str()).collect();
        // Older commits that are still listed matter too: removing around them would leave a hole.
        let older = source
            .completed()
            .take_while(|it| it.id < newest.id)
            .filter(|it| it.id.action.is_write());
        let wanted: BTreeSet<&str> = older
            .chain(open.iter().copied())
            .map(|it| it.id.time.as_str())
            .collect();
        let keys = history.source_keys(observed).await?;
        if !observed.source.layout().is_v1() {
            history.search.in_spanning(&keys, &wanted).await?;
            history.search.in_any(&keys, &required).await?;
            self.unconverted = in_former_history(observed, &open, &history.search).await?;
            return Ok(Evidence::Gathered);
        }
        history.search.read(&keys[..keys.len().min(1)]).await?;
        history.search.in_archives(&keys, &required).await?;
        if (history.archives.overlooked(observed, &history.search.tried)).await? {
            return Ok(Evidence::NeedsEveryArchive);
        }
        self.unconverted = in_former_history(observed, &open, &history.search).await?;
        let is_unmet = |it: &&Instant| {
            it.is_completed()
                && !history.search.contents.mentions(&it.id.time)
                && !self.unconverted.contains(&it.id.time)
        };
        let unmet: Vec<&Instant> = open.into_iter().filter(is_unmet).collect();
        if unmet.is_empty() {
            return Ok(Evidence::Gathered);
        }
        let has_survivor = mirror.iter().any(|it| !has_vanished(observed, it));
        let looks_archived = source.last_commit().is_some()
            && (has_survivor || keeps_its_properties(observed))
            && unmet.iter().all(|it| is_oldest_of_its_kind(observed, it));
        Ok(
            match may_wait && looks_archived && history.search.damaged.is_empty() {
                true => Evidence::TooEarly,
                false if history.archives.complete => Evidence::Gathered,
                false => Evidence::NeedsEveryArchive,
            },
        )
    }

    /// Whether a rollback that an earlier restore may have erased can as well be in a V1 archive that
    /// is not closed yet. A new restore is not kept waiting for that.
    fn may_await_an_archive(
        &self,
        observed: &Observation,
        vanished: &[&Instant],
        search: &ArchiveSearch,
    ) -> bool {
        let is_shown = |time| observed.mirror.timeline().has_completed_at(time);
        let mut restores = (self.undoings.iter()).filter(|it| it.action == Action::Restore);
        let mut rollbacks = vanished.iter().filter(|it| is_completed_rollback(it));
        observed.source.layout().is_v1()
            && restores.all(|it| is_shown(&it.time))
            && rollbacks
                .any(|it| self.is_taken_back(it, search) && is_oldest_of_its_kind(observed, it))
    }

    fn is_taken_back(&self, instant: &Instant, search: &ArchiveSearch) -> bool {
        let time = &instant.id.time;
        let may_be_undone = !matches!(instant.id.action, Action::Clean | Action::Restore)
            && !search.contents.archived.contains_key(time);
        may_be_undone && self.undoings_of(time).next().is_some()
    }

    fn sort(&mut self, observed: &Observation, search: &ArchiveSearch) {
        let (source, folder) = (
            observed.source.timeline(),
            observed.source.layout().instants_folder(),
        );
        let history = &search.contents;
        // The source deletes archived commits in any order; the mirror waits for the oldest.
        let lingering = source.completed().find(|it| {
            it.id.action.is_write()
                && history.archived.contains_key(&it.id.time)
                && observed.mirror.timeline().has_completed(&it.id)
        });
        for instant in observed.mirror.timeline().iter() {
            let (original, time) = (source.get(&instant.id), instant.id.time.as_str());
            let is_listed = |file: &InstantFile| {
                [original, observed.too_new.get(&instant.id)]
                    .into_iter()
                    .flatten()
                    .any(|it| it.file(&file.object.key).is_some())
            };
            let gone = instant
                .files
                .iter()
                .filter(|file| !is_listed(file))
                .cloned();
            let mut has_cause = true;
            if !has_vanished(observed, instant) {
                for file in gone {
                    let is_here =
                        file.object.key.strip_suffix(file_name(&file.object.key)) == Some(folder);
                    if !is_here {
                        self.moved.push(file);
                    } else if file.is_completed() || !instant.is_completed() {
                        // Completed again under a new time, or a failed attempt was cleared.
                        self.undone.push(file);
                    }
                }
            } else if self.is_taken_back(instant, search) {
                match is_completed_rollback(instant) {
                    // A restore erases it file by file, and its plan alone would be run again.
                    true => self.undone.extend(instant.files.iter().cloned()),
                    false => self.undone.extend(gone),
                }
            } else if history.archived.contains_key(time) && instant.id.action != Action::Savepoint
            {
                if !(instant.id.action.is_write() && lingering.is_some_and(|it| it.id < instant.id))
                {
                    // Pages of one listing can show its pending files, and not the completed one.
                    self.archived.extend(instant.files.iter().cloned());
                }
            } else if history.undone.contains(time) {
                self.undone.extend(gone);
            } else if instant.goes_without_record() {
                has_cause = false;
                self.undone.extend(gone);
            } else if self.unconverted.contains(time)
                || is_presumed_archived(observed, search, instant)
            {
                self.presumed.extend(gone);
            } else {
                has_cause = false;
                self.lost
                    .extend(instant.completed().map(|file| file.object.clone()));
                self.undone.extend(gone);
            }
            self.shares_an_instant |=
                has_cause && !is_initial(time) && (instant.is_completed() || original.is_some());
        }
    }
}

/// Of the `open` instants that `searched` lacks, those that the source archived before it changed its
/// layout. A downgrade leaves some out, and either change can write history where Hudi does not look.
async fn in_former_history(
    observed: &Observation,
    open: &[&Instant],
    searched: &ArchiveSearch,
) -> Result<BTreeSet<String>> {
    let (source, own) = (&observed.source, observed.mirror.properties.as_ref());
    // Archival deletes pending files first, so an instant that still has one was active.
    let is_unmet = |it: &&&Instant| {
        it.is_completed()
            && source.timeline().get(&it.id).is_none()
            && !searched.contents.mentions(&it.id.time)
    };
    let times = BTreeSet::from_iter(open.iter().filter(is_unmet).map(|it| it.id.time.as_str()));
    if times.is_empty() || !observed.switches_layout() {
        return Ok(BTreeSet::new());
    }
    let layout = own.map(|it| it.layout.clone());
    let layout = layout.filter(|it| it.is_v1() != source.layout().is_v1());
    let layout = layout.unwrap_or_else(|| source.layout().counterpart());
    let mut search = ArchiveSearch::new(&source.reader);
    let mut keys = former_history_keys(&source.reader, &layout).await?;
    keys.reverse();
    search.where_expected(&keys, &times).await?;
    Ok(search.contents.archived.into_keys().collect())
}

fn is_presumed_archived(observed: &Observation, search: &ArchiveSearch, instant: &Instant) -> bool {
    search
        .damaged
        .iter()
        .any(|(key, _)| match HistoryFileName::parse(file_name(key)) {
            Some(name) => name.spans(&instant.id.time),
            None => {
                let mut mirrored = observed.mirror.timeline().completed();
                is_oldest_of_its_kind(observed, instant)
                    && mirrored.any(|it| !has_vanished(observed, it))
            }
        })
}

/// The source lacks the instant, or lacks the completion that the mirror shows.
fn has_vanished(observed: &Observation, mirrored: &Instant) -> bool {
    let original = observed.source.timeline().get(&mirrored.id);
    observed.too_new.get(&mirrored.id).is_none()
        && original.is_none_or(|original| mirrored.is_completed() && !original.is_completed())
}

fn is_completed_rollback(instant: &Instant) -> bool {
    instant.id.action == Action::Rollback && instant.is_completed()
}

/// Archival takes commits, cleans and rollbacks from the old end, each kind by itself.
fn is_oldest_of_its_kind(observed: &Observation, instant: &Instant) -> bool {
    let action = &instant.id.action;
    let same_kind = |other: &&Instant| {
        other.id.action == *action || (other.id.action.is_write() && action.is_write())
    };
    let mut older = observed
        .source
        .timeline()
        .completed()
        .take_while(|other| other.id < instant.id)
        .filter(same_kind);
    let unsaved = |other: &Instant| {
        observed
            .source
            .timeline()
            .at(&other.id.time)
            .all(|it| it.id.action != Action::Savepoint)
    };
    !older.any(unsaved)
}
