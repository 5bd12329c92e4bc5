//! What a reader of the mirror's timeline may find, in both scopes.

use std::collections::BTreeSet;

use super::{Change, Excuse, Judge, is_timeline, require};
use crate::hudi::image::{InstantFile, Meaning, Object, Properties};
use crate::hudi::names::{Instant, Kind, Layout, State, TableRole};
use crate::hudi::record::NEVER;
use crate::model::Verdict;

impl Judge {
    pub(super) fn check_timeline(&mut self, change: &Change<'_>) -> Verdict {
        let written = change.after.map(|object| &object.meaning);
        let deleted = change.before.filter(|_| written.is_none());
        if let (Some(new), Some(Meaning::Properties(properties))) = (change.after, written) {
            self.check_new_properties(new, properties)?;
        }
        let Some(layout) = self.mirror[TableRole::Data].layout() else {
            return deleted.map_or(Ok(()), |old| self.check_withdrawal(old, change.played));
        };
        self.check_generations(change.played)?;
        let is_read = |file: &InstantFile| file.layout == layout;
        match (written, deleted.map(|object| &object.meaning)) {
            (Some(Meaning::Instant(file)), _)
                if is_read(file) && file.state == State::Completed =>
            {
                self.ever_shown.insert(file.instant);
                self.check_order(change)
            }
            (_, Some(Meaning::Instant(file)))
                if is_read(file) && file.state == State::Completed =>
            {
                self.check_nothing_lost(change.played)?;
                self.check_removal(file.instant, layout, change.played)
            }
            (Some(Meaning::Instant(_)), _) | (_, Some(Meaning::Instant(_))) => Ok(()),
            _ => {
                if layout == Layout::V2 {
                    self.check_history(TableRole::Data)?;
                    self.check_manifests(change)?;
                }
                self.check_nothing_lost(change.played)?;
                match written {
                    Some(Meaning::Properties(_)) => self.check_order(change),
                    _ => Ok(()),
                }
            }
        }
    }

    fn check_new_properties(&mut self, new: &Object, properties: &Properties) -> Verdict {
        let current = self.mirror.objects.get(&new.key).cloned();
        let Some(old) = std::mem::replace(&mut self.last_properties, current) else {
            return Ok(());
        };
        let Meaning::Properties(earlier) = &old.meaning else {
            return Ok(());
        };
        require!(
            earlier.serial <= properties.serial,
            "the properties moved backwards"
        );
        require!(
            earlier.serial == properties.serial || self.is_kept(&old),
            "the earlier properties were not set aside"
        );
        Ok(())
    }

    /// Once it has a completed instant, all of the timeline comes from one generation.
    fn check_generations(&self, played: usize) -> Verdict {
        if !self.record.is_succeeded(0, played) || self.mirror[TableRole::Data].shown().is_empty() {
            return Ok(());
        }
        let objects = self.mirror.objects.values().filter(|it| is_timeline(it));
        // Each generation's `_version_` has the same bytes.
        let objects = objects.filter(|it| !matches!(it.meaning, Meaning::Pointer(_)));
        let generations: BTreeSet<usize> = objects.map(|it| it.generation).collect();
        require!(
            generations.len() == 1,
            "generations {generations:?} are blended"
        );
        Ok(())
    }

    /// `_version_` names a manifest that is there, and so is every file of every manifest.
    pub(super) fn check_history(&self, table_role: TableRole) -> Verdict {
        let table = &self.mirror[table_role];
        if let Some(live) = table.pointer {
            require!(
                table.manifests.contains_key(&live),
                "_version_ names manifest_{live}, which is not there"
            );
        }
        for (number, parquets) in &table.manifests {
            for named in parquets {
                let held = table.parquets.get(&named.key);
                require!(
                    held.is_some_and(|held| held.bytes == named.bytes),
                    "manifest_{number} names {}, which is not there",
                    named.key
                );
            }
        }
        Ok(())
    }

    /// The live manifest never falls, and the one before it stays for readers in mid-read.
    fn check_manifests(&mut self, change: &Change<'_>) -> Verdict {
        let table = &self.mirror[TableRole::Data];
        let generation = self.generation();
        let live = (generation, table.live_manifest().unwrap_or(0));
        require!(
            self.last_manifest.is_none_or(|last| last <= live),
            "the history moved backwards"
        );
        self.last_manifest = Some(live);
        if let (Some(old), None) = (change.before, change.after)
            && matches!(old.meaning, Meaning::Manifest(..))
        {
            require!(
                table.manifests.len() > 1,
                "the previous manifest is gone under its readers"
            );
        }
        Ok(())
    }

    /// What a reader once found stays, unless the source undid it or was re-created.
    fn check_nothing_lost(&mut self, played: usize) -> Verdict {
        let shown = self.mirror[TableRole::Data].shown();
        let generation = self.generation();
        for instant in self.ever_shown.difference(&shown) {
            let life = &self.record.lives[instant];
            require!(
                life.condemned < played
                    || life.generation < generation
                    || self.looks_withdrawn(*instant, played),
                "{instant:?} is lost without a cause"
            );
        }
        self.ever_shown.extend(shown);
        Ok(())
    }

    /// Hudi deletes savepoints, and the rollbacks within a restore's range, without a record.
    fn looks_withdrawn(&self, instant: Instant, played: usize) -> bool {
        let life = &self.record.lives[&instant];
        let mut restores = self.record.restores.iter();
        let (excuse, applies) = match instant.kind {
            Kind::Savepoint => (Excuse::LostSavepoint, life.lost < played),
            Kind::Rollback => (
                Excuse::RollbackWithinRestore,
                (life.lost.min(life.history_lost) < played || life.has_been_in_limbo(played))
                    && restores.any(|it| it.began < played && it.range.contains(&instant.stamp)),
            ),
            _ => return false,
        };
        self.excuses.grant(excuse, applies)
    }

    /// Undone commits leave newest first. Archived ones leave oldest first, after their pending
    /// files: a hole hides data, and a pending file alone invites a rollback.
    fn check_removal(&self, removed: Instant, layout: Layout, played: usize) -> Verdict {
        let (table, life) = (&self.mirror[TableRole::Data], &self.record.lives[&removed]);
        let mut writes = table.completed_writes().into_iter();
        if life.condemned < played || removed.kind == Kind::Savepoint {
            let was_on_top =
                |it: &Instant| *it > removed && self.record.lives[it].completed < life.condemned;
            if let Some(newer) = writes.find(was_on_top).filter(|_| removed.kind.is_write()) {
                return Err(format!("it is undone before the newer {newer:?}"));
            }
            return Ok(());
        }
        require!(
            !table.timeline(layout).contains_key(&removed),
            "an archived instant looks pending again"
        );
        match writes.next() {
            Some(first) if first < removed && removed.kind.is_write() => {
                Err(format!("it leaves a hole after {first:?}"))
            }
            _ => Ok(()),
        }
    }

    /// With its newest completion, the mirror shows all that completed earlier, and nothing that
    /// the source had undone by then.
    fn check_order(&mut self, change: &Change<'_>) -> Verdict {
        self.note_orders(change.played);
        let (table, lives) = (&self.mirror[TableRole::Data], &self.record.lives);
        let active = table.completed().map(|(instant, _)| instant);
        let active: Vec<Instant> = active.filter(|it| it.kind != Kind::Savepoint).collect();
        let Some(newest) = active.iter().max_by_key(|it| lives[it].completed) else {
            return Ok(());
        };
        let (last, played) = (&lives[newest], change.played);
        if let Some(undone) = active.iter().find(|it| lives[it].undone < last.completed) {
            return Err(format!(
                "{newest:?} shows beside {undone:?}, undone earlier"
            ));
        }
        let shown = table.shown();
        self.is_reordered = false;
        for (instant, life) in lives {
            let is_due = life.generation == last.generation
                && life.completed < last.completed
                && life.completed != NEVER
                && instant.kind != Kind::Savepoint
                && life.condemned >= played
                && life.lost >= played;
            if !is_due || shown.contains(instant) {
                continue;
            }
            // A downgrade resets V1's completion times, to the order of the requested times.
            let is_reordered = life.rewritten < played && instant > newest;
            if self
                .excuses
                .grant(Excuse::ReorderedByDowngrade, is_reordered)
            {
                self.is_reordered = true;
                continue;
            }
            let limbo = &life.in_limbo;
            let was_nowhere = limbo.start < played && change.planned < limbo.end;
            let is_lost = life.history_lost < played && life.left < played;
            if self.excuses.grant(Excuse::ArchiveNotYetClosed, was_nowhere)
                || self.excuses.grant(Excuse::HistoryLostUnseen, is_lost)
            {
                self.skipped.insert(*instant);
            }
            require!(
                self.skipped.contains(instant),
                "{newest:?} shows without {instant:?}, which completed earlier"
            );
        }
        Ok(())
    }
}
