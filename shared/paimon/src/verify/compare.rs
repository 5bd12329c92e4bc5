//! The records and the reached files of one side, against the other's.

use std::collections::BTreeSet;

use lakemirror_engine::reader::read_all;
use lakemirror_engine::verification::{Check, Fault, Verdict};
use lakemirror_engine::{Object, Problem, Result};

use super::examined::Examined;
use crate::diff::RecordDiff;
use crate::names::{Branch, Item, Name};

/// `held` is why a pass would hold the table.
pub fn compare_records(
    check: &Check<'_>,
    source: &Examined,
    mirror: &Examined,
    diff: &RecordDiff,
    held: Option<&Problem>,
) {
    let (theirs, ours) = (&source.records, &mirror.records);
    // A hint is no loss by itself, but belongs to a chain that is lost whole.
    let matters = |name: &Name| match name.item {
        Item::Latest(chain) | Item::Earliest(chain) => {
            held.is_some() && theirs.ids(&name.branch, chain).is_empty()
        }
        _ => !name.item.is_pointer(),
    };
    let lost = ours
        .names()
        .filter(|name| matters(name) && !theirs.has(name));
    for name in lost {
        let (verdict, detail) = match held {
            Some(held) => (Verdict::SourceDamage, held.cause.as_str()),
            None if diff.expired.contains(name) => (Verdict::Lag, "it has expired in the source"),
            None if diff.undone.contains(name) => (Verdict::Lag, "the source has taken it back"),
            None => (Verdict::Lag, "its branch lacks a schema in the source"),
        };
        check.report(verdict, Fault::Extra, &name.to_string(), detail);
    }

    // The pass that published the mirror's newest snapshot saw what the source had stored before.
    let caught_up = ours
        .newest_snapshot(&Branch::Main)
        .and_then(|name| Some(ours.get(&name)?.modified));
    for name in diff.incoming.keys() {
        let key = name.to_string();
        if source.found.is_broken(name) || mirror.found.damage.contains_key(&key) {
            continue;
        }
        let is_overdue = match name.item {
            Item::Numbered(chain, id) => {
                let is_shared = |id| !diff.displaces(&name.branch.name(Item::Numbered(chain, id)));
                ours.ids(&name.branch, chain)
                    .range(id..)
                    .copied()
                    .any(is_shared)
            }
            _ => theirs
                .get(name)
                .is_some_and(|object| Some(object.modified) < caught_up),
        };
        let is_damage = is_overdue && mirror.stood_still(name) && source.stood_still(name);
        let (fault, detail) = match ours.has(name) {
            true => (
                Fault::Differing,
                "the source has other content under this name",
            ),
            false => (Fault::Missing, "the source has it"),
        };
        match held {
            Some(held) => check.report(Verdict::SourceDamage, fault, &key, &held.cause),
            None if is_damage => check.report(Verdict::MirrorDamage, fault, &key, detail),
            None => check.report(Verdict::Lag, fault, &key, detail),
        }
    }

    for name in theirs.names().filter(|name| name.item.is_pointer()) {
        let points_at_something = match name.item {
            Item::Latest(chain) | Item::Earliest(chain) => {
                !theirs.ids(&name.branch, chain).is_empty()
            }
            _ => true,
        };
        if points_at_something && !ours.has(name) {
            check.report(
                Verdict::Lag,
                Fault::Missing,
                &name.to_string(),
                "the source has it",
            );
        } else if matches!(name.item, Item::Consumer(_)) && theirs.bytes(name) != ours.bytes(name) {
            check.report(
                Verdict::Lag,
                Fault::Differing,
                &name.to_string(),
                "its reader has moved on",
            );
        }
    }
}

pub async fn compare_files(
    check: &Check<'_>,
    source: &Examined<'_>,
    mirror: &Examined<'_>,
) -> Result<()> {
    let reported: BTreeSet<&String> = mirror
        .found
        .damage
        .keys()
        .chain(source.found.damage.keys())
        .collect();
    let mut pairs: Vec<(&Object, &Object)> = Vec::new();
    for (key, (file, root)) in mirror
        .found
        .reached
        .iter()
        .filter(|(key, _)| !reported.contains(key))
    {
        match (source.inventory.find(file), mirror.inventory.find(file)) {
            (Some(original), Some(copy)) => pairs.push((original, copy)),
            (Some(_), None)
                if mirror.stood_still(root) && source.found.reached.contains_key(key) =>
            {
                check.report(
                    Verdict::MirrorDamage,
                    Fault::Missing,
                    key,
                    format!("{root} names it"),
                );
            }
            _ => {}
        }
    }
    let differences = read_all(
        pairs
            .iter()
            .map(|(original, copy)| check.difference(original, copy)),
    )
    .await?;
    for ((original, copy), difference) in pairs.into_iter().zip(differences) {
        let named = mirror
            .found
            .reached
            .get(&copy.key)
            .and_then(|(file, _)| file.size);
        // These files never change. Without a recorded size, the shorter is taken to be cut.
        let source_is_wrong = match named {
            Some(size) => original.size != size && copy.size == size,
            None => original.size < copy.size,
        };
        if let Some(difference) = difference {
            let verdict = if source_is_wrong {
                Verdict::SourceDamage
            } else {
                Verdict::MirrorDamage
            };
            check.report(verdict, Fault::Differing, &copy.key, difference);
        }
    }
    Ok(())
}
