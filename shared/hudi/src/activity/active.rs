//! Instants that are files of their own.

use lakemirror_engine::history::{self, Kind, Query};
use lakemirror_engine::reader::read_all;
use lakemirror_engine::{Reader, Result};

use super::completion_times::CompletionTimes;
use super::merge::{self, Merged};
use super::summarize::Summary;
use crate::table::instant::{Unreadable, walk_file};
use crate::table::timeline::{Action, Instant, InstantFile, State, Timeline};

pub(super) async fn read(
    table: &Reader,
    timeline: &Timeline,
    completions: &CompletionTimes,
    query: &Query,
) -> Result<Merged> {
    let mut reads = Vec::new();
    for instant in timeline.iter() {
        // What is still pending matters to a report on any period.
        if !instant.is_completed() || query.covers(history::parse_digits(&instant.id.time)) {
            reads.push(read_instant(table, instant, completions));
        }
    }
    let mut merged = Merged::default();
    for read in read_all(reads).await? {
        merged.absorb(read);
    }
    Ok(merged)
}

async fn read_instant(
    table: &Reader,
    files: &Instant,
    completions: &CompletionTimes,
) -> Result<Merged> {
    let mut merged = Merged::default();
    let Some(latest) = files.files.iter().max_by_key(|file| file.name.state) else {
        return Ok(merged);
    };
    let mut instant = merge::named(&files.id.time, &latest.name.action, latest.name.state);
    if let Some(plan) = files.plan().filter(|_| instant.kind == Kind::Write) {
        instant.kind = merge::kind(&plan.name.action);
    }
    if latest.is_completed() {
        instant.completed = completions.completion(latest);
    }

    let (mut summary, mut is_whole) = (Summary::default(), true);
    for file in telling_files(files) {
        let key = &file.object.key;
        match walk_file(table, key, |path, leaf| summary.visit(path, leaf)).await? {
            Ok(()) => continue,
            // Archived or rolled back since the listing.
            Err(Unreadable::Gone) => {}
            Err(Unreadable::Malformed(cause)) => {
                instant.damaged = true;
                merged.damage.push(merge::damaged(table, key, cause));
            }
        }
        is_whole = false;
    }
    if is_whole && !matches!(files.id.action, Action::Unknown(_)) {
        summary.fill(&mut instant);
    }
    merged.add(instant);
    Ok(merged)
}

/// The completed file, or else the pending ones that should have content.
fn telling_files(instant: &Instant) -> Vec<&InstantFile> {
    if matches!(instant.id.action, Action::Unknown(_)) {
        return Vec::new();
    }
    if let Some(completed) = instant.completed() {
        return vec![completed];
    }
    let needs_plan = |file: &InstantFile| {
        file.name.state == State::Requested && merge::kind(&file.name.action) != Kind::Write
    };
    let telling = |file: &&InstantFile| match instant.plan() {
        // The inflight file of a clean repeats its plan.
        Some(_) if !instant.id.action.is_write() => needs_plan(file),
        _ => file.object.size > 0 || needs_plan(file),
    };
    instant.pending().filter(telling).collect()
}
