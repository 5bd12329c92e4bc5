//! The orders of writes that both scopes share.

use std::collections::BTreeSet;

use lakemirror_engine::plan::Stages;
use lakemirror_engine::{Object, Stage, Time, Write};

use super::{Changes, Pair};
use crate::timeline::{InstantFile, State};

/// Above this, a V2 mirror that is not yet a table gets its completed instants in parallel.
const SERIAL_FIRST_COPY: usize = 32;

/// How a source file reaches its key: directly, or from where it was staged.
pub(crate) type Bring = fn(&Object) -> Write;

impl Changes {
    /// Keeps every byte that a later stage overwrites or removes without history holding it.
    pub fn set_aside(&self, stages: &mut Vec<Stage>) {
        let instants = [&self.overwritten, &self.undone, &self.presumed, &self.moved];
        let earlier = self
            .history_copies()
            .filter_map(|(_, earlier)| earlier.as_ref());
        let objects = instants
            .into_iter()
            .flatten()
            .map(|file| &file.object)
            .chain(earlier)
            .chain(&self.archives.gone);
        stages.together("set aside", objects.map(Write::set_aside));
    }

    /// Newest first, so that what remains is always a timeline that the source had.
    pub fn remove_undone_completions(&self, stages: &mut Vec<Stage>) {
        let completed = self.undone.iter().rev().filter(|file| file.is_completed());
        stages.one_by_one(
            "remove undone instant",
            completed.map(|file| Write::delete_unchanged(&file.object)),
        );
    }

    pub fn history_copies(&self) -> impl Iterator<Item = &(Object, Option<Object>)> {
        self.archives
            .copies
            .iter()
            .chain(&self.lsm.copies)
            .chain(&self.lsm.manifest_copy)
    }

    /// Parquets, then the manifest that names them, then the pointer to it.
    pub fn copy_history(&self, stages: &mut Vec<Stage>, bring: Bring) {
        let files = self.archives.copies.iter().chain(&self.lsm.copies);
        stages.together("history files", files.map(|(original, _)| bring(original)));
        stages.together(
            "history manifest",
            self.lsm
                .manifest_copy
                .iter()
                .map(|(original, _)| bring(original)),
        );
        stages.together("history version", self.lsm.version_put.clone());
    }

    /// Pending files first, or a finished commit would look unfinished. Then singly and oldest
    /// first, as a hole in the timeline hides data and a batch delete has no order.
    pub fn remove_archived(&self, stages: &mut Vec<Stage>) {
        let mut files: Vec<&InstantFile> = self.archived.iter().chain(&self.presumed).collect();
        files.sort_by_key(|file| &file.name.requested);
        let (completed, pending): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.is_completed());
        stages.together(
            "remove archived pending files",
            pending.into_iter().map(delete),
        );
        stages.one_by_one("remove archived instant", completed.into_iter().map(delete));
    }

    pub fn prune_history(&self, stages: &mut Vec<Stage>) {
        stages.together(
            "prune manifests",
            self.lsm.stale_manifests.iter().map(Write::delete_unchanged),
        );
        let files = self.lsm.stale_files.iter().chain(&self.archives.gone);
        stages.together("prune history files", files.map(Write::delete_unchanged));
    }

    /// The additions that complete an instant, in the order of their completion.
    pub fn completions(&self) -> Vec<&InstantFile> {
        let mut files: Vec<&InstantFile> = self
            .additions
            .iter()
            .filter(|file| file.is_completed())
            .collect();
        files.sort_by_key(|file| file.completion_order());
        files
    }

    /// V1 stays serial even where no reader looks: its completion times are the copies' times.
    pub fn publish(&self, stages: &mut Vec<Stage>, pair: &Pair, is_read: bool, bring: Bring) {
        let completions = self.completions();
        let parallel =
            !is_read && !pair.source.layout().is_v1() && completions.len() > SERIAL_FIRST_COPY;
        let writes = completions.into_iter().map(|file| bring(&file.object));
        match parallel {
            true => stages.together("completed instants", writes),
            false => stages.one_by_one("completed instant", writes),
        }
    }

    /// When the source stored the oldest of the files to copy.
    pub fn oldest(&self) -> Option<Time> {
        let history = self.history_copies().map(|(original, _)| original);
        self.additions
            .iter()
            .map(|file| &file.object)
            .chain(history)
            .map(|object| object.modified)
            .min()
    }
}

/// An inflight file means nothing without its plan, so plans go first.
pub(crate) fn copy_pending<'f>(
    stages: &mut Vec<Stage>,
    files: impl IntoIterator<Item = &'f InstantFile>,
    bring: Bring,
) {
    let (plans, inflights): (Vec<_>, Vec<_>) = files
        .into_iter()
        .filter(|file| !file.is_completed())
        .partition(|file| file.name.state == State::Requested);
    stages.together(
        "requested files",
        plans.into_iter().map(|file| bring(&file.object)),
    );
    stages.together(
        "inflight files",
        inflights.into_iter().map(|file| bring(&file.object)),
    );
}

/// For a mirror that no writer will use. An empty requested file is no plan, and only a rollback
/// would miss it, so its inflight file need not wait.
pub(crate) fn copy_pending_for_readers<'f>(
    stages: &mut Vec<Stage>,
    files: impl IntoIterator<Item = &'f InstantFile>,
) {
    let pending: Vec<&InstantFile> = files.into_iter().filter(|it| !it.is_completed()).collect();
    let plans =
        (pending.iter()).filter(|it| it.name.state == State::Requested && it.object.size > 0);
    let planned: BTreeSet<&str> = plans.map(|it| it.name.requested.as_str()).collect();
    let (second, first): (Vec<_>, Vec<_>) = pending.into_iter().partition(|it| {
        it.name.state == State::Inflight && planned.contains(it.name.requested.as_str())
    });
    let copy = |file: &InstantFile| Write::copy(&file.object);
    stages.together("pending files", first.into_iter().map(copy));
    stages.together("inflight files", second.into_iter().map(copy));
}

/// The reverse of [`copy_pending`].
pub(crate) fn remove_pending<'f>(
    stages: &mut Vec<Stage>,
    files: impl IntoIterator<Item = &'f InstantFile>,
) {
    let (plans, inflights): (Vec<_>, Vec<_>) = files
        .into_iter()
        .filter(|file| !file.is_completed())
        .partition(|file| file.name.state == State::Requested);
    stages.together(
        "remove undone inflight files",
        inflights.into_iter().map(delete),
    );
    stages.together(
        "remove undone requested files",
        plans.into_iter().map(delete),
    );
}

pub(crate) fn delete(file: &InstantFile) -> Write {
    Write::delete(&file.object.key)
}
