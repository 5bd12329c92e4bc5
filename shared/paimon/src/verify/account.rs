//! Each object that only one side has, and that no finding has named yet.

use std::collections::BTreeSet;

use lakemirror_engine::verification::{Check, Fault, LeftBehind, Reason, Verdict};
use lakemirror_engine::{Object, Scope, Time};

use super::examined::Examined;
use crate::diff::RecordDiff;
use crate::kinds::{Kind, STRAY};
use crate::layout::Tier;
use crate::names::{Chain, Item, Name};

const OUT_OF_SCOPE: &str = "scope timeline holds only snapshots, schemas and manifests";

/// What the mirror holds besides its table.
pub fn report_extras(check: &Check<'_>, mirror: &Examined, source: Option<&Examined>) {
    let is_in_source = |key| source.is_some_and(|it| it.inventory.get(key).is_some());
    for (Object { key, .. }, kind) in mirror.inventory.iter() {
        let is_in_scope = check.scope == Scope::Table || Tier::of(key) != Tier::Data;
        let (verdict, detail) = match kind {
            Kind::Record => continue,
            Kind::File if mirror.found.is_partial || mirror.found.reached.contains_key(key) => {
                continue;
            }
            Kind::File if source.is_some_and(|it| newest_commit(it).is_none()) => (
                Verdict::Note,
                "no snapshot reaches it, and it stays until the source has one",
            ),
            Kind::File if is_in_scope => (Verdict::Lag, "no mirrored snapshot or tag reaches it"),
            Kind::Unknown if is_in_source(key) => continue,
            _ => (
                Verdict::Note,
                "it is no part of the table, and readers ignore it",
            ),
        };
        check.report(verdict, Fault::Extra, key, detail);
    }
}

/// When the side stored its last snapshot, on any branch.
fn newest_commit(side: &Examined) -> Option<Time> {
    let is_snapshot = |name: &Name| matches!(name.item, Item::Numbered(Chain::Snapshots, _));
    let snapshots = side.after.iter().filter(|(name, _)| is_snapshot(name));
    snapshots.map(|(_, object)| object.modified).max()
}

pub struct Account<'a> {
    pub check: Check<'a>,
    pub source: &'a Examined<'a>,
    pub mirror: &'a Examined<'a>,
    pub diff: &'a RecordDiff,
    pub reported: BTreeSet<String>,
}

/// What it means that the mirror lacks an object of the source.
enum Absence {
    Right(Reason, String),
    Wrong(Verdict, String),
}

impl Account<'_> {
    pub fn source_objects(&self, left_behind: &(dyn Fn(LeftBehind) + Send + Sync)) {
        let Self { source, mirror, .. } = self;
        let newest_commit = newest_commit(source);
        for (object, kind) in source.inventory.iter() {
            let Object { key, size, .. } = object.clone();
            if self.reported.contains(&key) {
                continue;
            }
            match (mirror.inventory.get(&key), kind) {
                (Some(copy), Kind::Unknown) if object.may_differ_from(copy) => {
                    let detail = "the source has written it again";
                    self.check
                        .report(Verdict::Lag, Fault::Differing, &key, detail);
                }
                (Some(_), _) => {}
                (None, _) => match self.absence(object, kind, newest_commit) {
                    Absence::Wrong(verdict, detail) => {
                        self.check.report(verdict, Fault::Missing, &key, detail);
                    }
                    Absence::Right(reason, detail) => left_behind(LeftBehind {
                        key,
                        size,
                        reason,
                        detail,
                    }),
                },
            }
        }
    }

    fn absence(&self, object: &Object, kind: Kind, newest_commit: Option<Time>) -> Absence {
        let right = |reason, detail: &str| Absence::Right(reason, detail.to_owned());
        let wrong = |verdict, detail: &str| Absence::Wrong(verdict, detail.to_owned());
        let is_data = Tier::of(&object.key) == Tier::Data;
        match (kind, self.source.found.reached.get(&object.key)) {
            (Kind::LeftBehind(reason, detail), None) => right(reason, detail),
            (Kind::Stray, _) => wrong(Verdict::Note, STRAY),
            (Kind::Record, _) => self.absence_of_record(&object.key),
            _ if is_data && self.check.scope == Scope::Timeline => {
                right(Reason::OutOfScope, OUT_OF_SCOPE)
            }
            (_, Some((_, root))) if self.is_mirrorable(root) => {
                wrong(Verdict::Lag, &format!("{root} reaches it"))
            }
            (_, Some((_, root))) => right(
                Reason::Withheld,
                &format!("{root} reaches it, and is not whole"),
            ),
            (Kind::Unknown, _) => wrong(Verdict::Lag, "the next full pass copies it"),
            _ if !is_data && self.source.after.names().all(|it| !it.item.is_root()) => wrong(
                self.verdict_without_snapshots(),
                "the table has this manifest and no snapshot file, so its mirror is empty",
            ),
            _ if Some(object.modified) > newest_commit => {
                right(Reason::Uncommitted, "no snapshot names it yet")
            }
            _ => right(
                Reason::Superseded,
                "no whole snapshot, tag or changelog reaches it",
            ),
        }
    }

    /// A first commit that is still under way has written a base, a delta and a changelog list.
    fn verdict_without_snapshots(&self) -> Verdict {
        let files = self.source.inventory.files();
        match files.filter(|it| Tier::of(&it.key) == Tier::List).count() {
            ..=3 => Verdict::Lag,
            _ => Verdict::SourceDamage,
        }
    }

    fn is_mirrorable(&self, record: &Name) -> bool {
        self.source.records.has(record) && !self.source.found.is_broken(record)
    }

    fn absence_of_record(&self, key: &str) -> Absence {
        let right = |reason, detail: &str| Absence::Right(reason, detail.to_owned());
        let records = &self.source.records;
        match Name::parse(key) {
            Some(Name {
                item: Item::Consumer(_),
                ..
            }) if self.check.scope == Scope::Timeline => right(Reason::OutOfScope, OUT_OF_SCOPE),
            Some(name) if name.item.is_pointer() => {
                right(Reason::Superseded, "it points at nothing")
            }
            Some(name) if records.partial_branches().contains(&name.branch) => right(
                Reason::Uncommitted,
                "its branch is half made or half dropped",
            ),
            Some(name) if self.source.found.is_broken(&name) => {
                right(Reason::Withheld, "it is not whole in the source")
            }
            _ => Absence::Wrong(Verdict::Lag, "the source has it".to_owned()),
        }
    }

    /// The files and consumers that the mirror has and the source does not. The source's own
    /// examination cannot see past the first flaw of a `damaged` record.
    pub fn mirror_objects(&self, is_held: bool, damaged: &BTreeSet<&Name>) {
        let Self { source, mirror, .. } = self;
        for (key, (_, root)) in &mirror.found.reached {
            if mirror.inventory.get(key).is_none()
                || source.inventory.get(key).is_some()
                || self.reported.contains(key)
            {
                continue;
            }
            let verdict = match self.diff.displaces(root) || !source.stood_still(root) {
                _ if is_held => Verdict::SourceDamage,
                true => Verdict::Lag,
                false if damaged.contains(root) => Verdict::SourceDamage,
                false => Verdict::Note,
            };
            let detail = format!("the source no longer has it, and {root} still reaches it");
            self.check.report(verdict, Fault::Extra, key, detail);
        }
        for name in mirror.records.names() {
            if matches!(name.item, Item::Consumer(_)) && !source.records.has(name) {
                let detail = "the source has taken it back";
                self.check
                    .report(Verdict::Lag, Fault::Extra, &name.to_string(), detail);
            }
        }
    }
}
