//! Convergence: at the end the mirror equals the source, or is held for a reason.

use std::collections::BTreeSet;

use lakemirror_engine::{Scope, TableState};

use super::{Judge, is_timeline, require};
use crate::hudi::image::{Meaning, Object, TableImage};
use crate::hudi::names::{Instant, Kind, Layout, State, TableRole};
use crate::hudi::reading;
use crate::hudi::record::NEVER;
use crate::model::{Ending, Verdict};

impl Judge {
    pub fn check_end(&self, ending: &Ending<'_>) -> Verdict {
        let (state, problem) = (ending.checkpoint.state, &ending.checkpoint.problem);
        let generation = self.record.generations.len() - 1;
        let mirrored = self.last_properties.as_ref().map(|it| it.generation);
        if self.record.is_damaged(generation, NEVER) {
            return self.check_damaged_end(ending);
        }
        let mut timeline = self.mirror.objects.values().filter(|it| is_timeline(it));
        let is_outdated = timeline.any(|object| object.generation < generation);
        let may_hold = is_outdated && !self.setup.follows_recreated && state == TableState::Held;
        if may_hold || mirrored.is_some_and(|it| it < generation && !self.may_replace(it)) {
            require!(
                state == TableState::Held,
                "a re-created source is {state:?}"
            );
            return self.check_still_a_table();
        }
        require!(
            state == TableState::InSync,
            "the table is {state:?}: {problem:?}"
        );
        let (source, mirror) = (&self.source[TableRole::Data], &self.mirror[TableRole::Data]);
        self.check_same(ending, |object| self.is_wanted(object, ending.swept))?;
        if ending.swept {
            let (had, has) = (source.shown(), mirror.shown());
            let differing: Vec<_> = had.symmetric_difference(&has).collect();
            require!(
                differing.is_empty(),
                "the timelines differ in {differing:?}"
            );
        }
        if source.layout() == Some(Layout::V2) {
            let (had, has) = (source.live_manifest(), mirror.live_manifest());
            require!(had == has, "the live manifest is {has:?}, not {had:?}");
        }
        let read = |table: &TableImage| reading::snapshot(&reading::visible(table));
        require!(
            self.setup.scope == Scope::Timeline || read(source) == read(mirror),
            "the replica reads {:?}, and the source {:?}",
            read(mirror),
            read(source)
        );
        Ok(())
    }

    /// The mirror has every wanted object of the source, and no wanted object besides.
    fn check_same(&self, ending: &Ending<'_>, is_wanted: impl Fn(&Object) -> bool) -> Verdict {
        for (key, object) in self.source.objects.iter().filter(|(_, it)| is_wanted(it)) {
            require!(
                ending.mirror.get(key) == Some(&object.bytes) || self.may_be_absent(object),
                "{key} is missing or differs"
            );
        }
        for (key, object) in self.mirror.objects.iter().filter(|(_, it)| is_wanted(it)) {
            require!(
                ending.source.contains_key(key) || self.is_replaced(object),
                "{key} is left over"
            );
        }
        Ok(())
    }

    fn is_wanted(&self, object: &Object, swept: bool) -> bool {
        let is_replica = self.setup.scope == Scope::Table;
        match &object.meaning {
            Meaning::Properties(_) | Meaning::Instant(_) => {
                is_replica || object.table_role == TableRole::Data
            }
            Meaning::File(_) | Meaning::IndexDefinitions => is_replica && swept,
            _ => false,
        }
    }

    /// Where no clean names a replaced file, the replica may keep it as long as the replacecommit
    /// is active, and so hides it from readers.
    fn is_replaced(&self, object: &Object) -> bool {
        let Meaning::File(file) = &object.meaning else {
            return false;
        };
        let mut effects = self.mirror[TableRole::Data].completed();
        self.record.unnamed.contains(&file.serial)
            && effects.any(|(_, it)| {
                it.effect()
                    .is_some_and(|it| it.replaced.contains(&file.group))
            })
    }

    /// A replica withholds what belongs to an instant that is still pending.
    fn may_be_absent(&self, object: &Object) -> bool {
        let data = &self.source[TableRole::Data];
        let pending: BTreeSet<u64> = data.pending().map(|it| it.stamp.millis).collect();
        self.setup.scope == Scope::Table
            && match &object.meaning {
                Meaning::Instant(file) => {
                    let is_withheld = object.table_role == TableRole::Metadata
                        || matches!(file.instant.kind, Kind::Clean | Kind::Rollback);
                    is_withheld && pending.contains(&file.instant.stamp.millis)
                }
                Meaning::File(file) => pending.contains(&file.by.millis),
                _ => false,
            }
    }

    /// A loss of something that the mirror shows must raise the alarm. A mirror that is not held
    /// has every instant that the source has left.
    fn check_damaged_end(&self, ending: &Ending<'_>) -> Verdict {
        let (state, problem) = (ending.checkpoint.state, &ending.checkpoint.problem);
        let (source, mirror) = (&self.source[TableRole::Data], &self.mirror[TableRole::Data]);
        let is_lost = |(instant, _): (Instant, _)| {
            let states = source
                .layout()
                .and_then(|it| source.timeline(it).get(&instant));
            self.record.lives[&instant].lost != NEVER
                && states.is_none_or(|states| states[State::Completed as usize].is_none())
        };
        let has_lost = source.properties.is_none() || mirror.completed().any(is_lost);
        let is_no_table = source.properties.is_none() && mirror.properties.is_none();
        if !is_no_table && state != TableState::Held {
            require!(
                !has_lost && state == TableState::InSync,
                "the source is damaged, and the table is {state:?}: {problem:?}"
            );
            self.check_same(ending, |it| is_timeline(it) && self.is_wanted(it, false))?;
        }
        self.check_still_a_table()
    }

    fn check_still_a_table(&self) -> Verdict {
        let last = self.last_properties.as_ref().map(|it| it.generation);
        let is_retired = |generation| {
            (self.record.is_succeeded(generation, NEVER) && self.may_replace(generation))
                || self.mistaken_generation == Some(generation)
        };
        require!(
            self.mirror[TableRole::Data].properties.is_some() || last.is_none_or(is_retired),
            "the mirror is left as no table"
        );
        Ok(())
    }
}
