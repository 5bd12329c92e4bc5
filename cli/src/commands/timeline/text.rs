//! Instants as rows for a terminal. The batches of a run share one row.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use indicatif::HumanCount;
use lakemirror_engine::history::{Changes, Effect, Instant, Origin, PackedInstant, State};

use super::filters::Filters;
use super::runs::{RunId, Runs, batches};
use crate::human;

pub const HEADER: [&str; 10] = [
    "INSTANT",
    "STARTED",
    "TOOK",
    "ACTION",
    "OPERATION",
    "STATE",
    "FILES",
    "BYTES",
    "RECORDS",
    "DETAILS",
];
/// Of a longer list, the rest is counted.
const NAMES_SHOWN: usize = 3;

/// Each instant is let go as its row is made.
pub fn rows(
    instants: Vec<PackedInstant>,
    runs: &Runs,
    filters: &Filters,
) -> impl Iterator<Item = Vec<String>> {
    let mut unlisted = BTreeMap::<RunId, Vec<PackedInstant>>::new();
    for (run, batch) in batches(&instants) {
        (unlisted.entry(run).or_default()).push(PackedInstant::new(&batch));
    }
    instants.into_iter().filter_map(move |packed| {
        let instant = packed.unpack();
        let Some(run) = RunId::of(&instant) else {
            return Some(row(&[instant], runs, filters));
        };
        let group = Vec::from_iter(unlisted.remove(&run)?.iter().map(PackedInstant::unpack));
        Some(row(&group, runs, filters))
    })
}

/// `group` is one instant, or batches of one run.
fn row(group: &[Instant], runs: &Runs, filters: &Filters) -> Vec<String> {
    let first = &group[0];
    let run = RunId::of(first).map(|run| (runs.done(&run), run));
    let state = match first.state {
        _ if run.as_ref().is_some_and(|(done, run)| *done < run.total) => "unfinished",
        State::Requested => "requested",
        State::Inflight => "inflight",
        State::Completed if group.iter().all(|it| it.archived) => "archived",
        State::Completed => "completed",
    };
    let sum = |number: fn(&Changes) -> Option<u64>| {
        let numbers = group.iter().filter_map(|it| number(it.changes.as_ref()?));
        numbers.reduce(u64::saturating_add).filter(|sum| *sum > 0)
    };
    let took = group.iter().filter_map(|it| it.duration);
    let took = took.reduce(|a, b| a.checked_add(&b).unwrap_or(TimeDelta::MAX));
    let records = [
        ("+", sum(|it| it.records.inserted)),
        ("~", sum(|it| it.records.updated)),
        ("-", sum(|it| it.records.deleted)),
    ];

    let mut details = notes(first);
    details.extend(run.map(|(done, RunId { total, retains, .. })| {
        format!("{done} of {total} batches done, retaining {retains}")
    }));
    details.extend(partitions(group, filters));
    let cells = [
        Some(first.requested.clone()),
        first.started.map(|it| it.format("%F %T").to_string()),
        took.and_then(|it| it.to_std().ok()).map(human::duration),
        Some(first.action.clone()),
        first.operation.clone(),
        Some(state.to_owned()),
        signed(&[
            ("+", sum(|it| Some(it.written.count))),
            ("-", sum(|it| Some(it.files_removed))),
        ]),
        sum(|it| Some(it.written.bytes)).map(human::bytes),
        signed(&records).or_else(|| signed(&[("", sum(|it| Some(it.records.written)))])),
        Some(details.join("; ")),
    ];
    cells
        .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
        .into()
}

fn signed(numbers: &[(&str, Option<u64>)]) -> Option<String> {
    let known = numbers
        .iter()
        .filter_map(|(sign, it)| Some(format!("{sign}{}", HumanCount((*it)?))));
    known.reduce(|left, right| format!("{left} {right}"))
}

fn notes(instant: &Instant) -> Vec<String> {
    let mut notes = Vec::from_iter(match instant.origin {
        Origin::Live => None,
        Origin::SetAside(_) => Some("SET ASIDE".to_owned()),
        Origin::Retired(generation) => Some(format!("GENERATION {generation}")),
    });
    notes.extend(instant.damaged.then(|| "DAMAGED".to_owned()));
    notes.extend(instant.label.clone());
    if let Some(changes) = &instant.changes {
        notes.extend(list("undoes", &changes.undoes));
        notes.extend(list("builds index", &changes.indexes));
    }
    notes
}

/// The gravest effect first.
fn partitions(group: &[Instant], filters: &Filters) -> Vec<String> {
    let mut by_effect = BTreeMap::<_, Vec<&str>>::new();
    for partition in group.iter().flat_map(|it| filters.partitions_of(it)) {
        let name = Some(partition.name.as_str()).filter(|name| !name.is_empty());
        by_effect
            .entry(partition.effect)
            .or_default()
            .push(name.unwrap_or("the table"));
    }
    let describe = |(effect, names): (Effect, Vec<&str>)| {
        let verb = match effect {
            Effect::Planned => "plans",
            Effect::Written => "wrote",
            Effect::Cleaned => "cleaned",
            Effect::RolledBack => "rolled back",
            Effect::Replaced => "replaced",
            Effect::Dropped => "dropped",
            Effect::Deleted => "deleted",
        };
        list(verb, &names)
    };
    by_effect.into_iter().rev().filter_map(describe).collect()
}

fn list(verb: &str, names: &[impl AsRef<str>]) -> Option<String> {
    let shown: Vec<&str> = names.iter().take(NAMES_SHOWN).map(AsRef::as_ref).collect();
    let shown = shown.join(", ");
    match names.len() {
        0 => None,
        1..=NAMES_SHOWN => Some(format!("{verb} {shown}")),
        all => Some(format!(
            "{verb} {shown} and {} more",
            HumanCount((all - NAMES_SHOWN) as u64)
        )),
    }
}
