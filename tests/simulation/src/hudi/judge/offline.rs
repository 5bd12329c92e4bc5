//! A mirror stops being a table only for a reason in the writer's record, and not for long.

use std::collections::BTreeSet;

use lakemirror_engine::Scope;

use super::{Change, Excuse, Judge, require};
use crate::hudi::image::{Meaning, Object, Properties, Role};
use crate::hudi::names::{Instant, Kind, Layout, TableRole};
use crate::hudi::record::{Life, NEVER};
use crate::model::Verdict;

impl Judge {
    /// Judges the deletion of the mirror's properties.
    pub(super) fn check_withdrawal(&mut self, deleted: &Object, played: usize) -> Verdict {
        let Meaning::Properties(properties) = &deleted.meaning else {
            return Ok(());
        };
        let generation = deleted.generation;
        let switch = self.switch.as_mut();
        let is_repeated = switch.map(|it| std::mem::replace(&mut it.has_withdrawn, true));
        if self.record.is_succeeded(generation, played) {
            return Ok(());
        }
        if self.setup.scope == Scope::Table
            && let Some(is_repeated) = is_repeated
        {
            let reason = match is_repeated {
                true => Some(Excuse::OfflineForRepeatedSwitch),
                false => self.reason_to_switch(properties, generation, played),
            };
            require!(
                reason.is_some_and(|reason| self.excuses.grant(reason, true)),
                "the replica is withdrawn, and could have advanced"
            );
            return Ok(());
        }
        let looked_recreated =
            self.may_replace(generation) && self.looked_recreated(deleted, played);
        require!(
            self.excuses
                .grant(Excuse::LookedRecreated, looked_recreated),
            "the mirror is no longer a table"
        );
        self.mistaken_generation = Some(generation);
        (self.ever_shown, self.last_manifest, self.last_reading) = Default::default();
        Ok(())
    }

    /// Counts a write to a mirror that was a table. A switch has its data copied beforehand.
    pub(super) fn check_offline_write(&mut self, change: &Change<'_>) -> Verdict {
        let was_a_table = self.last_properties.is_some();
        if !was_a_table || self.mirror[TableRole::Data].properties.is_some() {
            return Ok(());
        }
        self.offline_writes += 1;
        let is_base_file = |object: &Object| match &object.meaning {
            Meaning::File(file) => file.role == Role::Base,
            _ => false,
        };
        // The first attempt of a copy that was sent again may land late, on the file itself.
        let is_new = change.before.is_none() && change.after.is_some_and(is_base_file);
        require!(
            self.switch.is_none() || !is_new,
            "data is copied while the replica is no table"
        );
        Ok(())
    }

    /// What the source has done that no order of single instants can follow.
    fn reason_to_switch(
        &self,
        own: &Properties,
        generation: usize,
        played: usize,
    ) -> Option<Excuse> {
        let record = &self.record;
        let lives = record.lives.iter();
        let lives = lives.filter(|(_, life)| life.generation == generation && life.began < played);
        let (shown, unshown): (Vec<_>, Vec<_>) =
            lives.partition(|(instant, _)| self.ever_shown.contains(instant));
        let mut missed = unshown.clone();
        missed.retain(|(it, life)| life.completed < played && it.kind != Kind::Savepoint);

        let is_restored = missed.iter().any(|(it, _)| it.kind == Kind::Restore);
        let mut conversions = record.generations[generation].conversions.iter();
        // An empty replica takes the new properties before the commits of the former version.
        let is_converted = conversions.any(|it| {
            let has_older_commit = missed.iter().any(|(_, life)| life.completed < it.began);
            it.began < played && (own.serial <= it.serial || has_older_commit)
        });
        let is_archived = |life: &Life| life.left < played && life.undone == NEVER;
        let lost_a_file = |(instant, life): &(&Instant, &Life)| {
            let mut removed = record.removed.iter();
            removed
                .any(|(at, file)| file.by == instant.stamp && (life.completed..played).contains(at))
        };
        let oldest_witness = shown
            .iter()
            .find(|(it, life)| it.kind.is_write() && life.left >= played);
        let is_unwitnessed = |(instant, _): &(&Instant, &Life)| {
            instant.kind.is_write() && oldest_witness.is_none_or(|(witness, _)| instant < witness)
        };
        let reasons = [
            (Excuse::OfflineForRestore, is_restored),
            (Excuse::OfflineForTableVersion, is_converted),
            (
                Excuse::OfflineForGap,
                missed.iter().any(|(_, life)| is_archived(life)),
            ),
            (
                Excuse::OfflineForRemovedFile,
                missed.iter().any(lost_a_file),
            ),
            (Excuse::OfflineWhileEmpty, shown.is_empty()),
            (
                Excuse::OfflineForPossibleGap,
                Layout::of_version(own.version) == Layout::V1 && unshown.iter().any(is_unwitnessed),
            ),
        ];
        let mut reasons = reasons.into_iter();
        reasons.find_map(|(reason, applies)| applies.then_some(reason))
    }

    /// The source had other properties, and every commit of the mirror was nowhere in it. No
    /// observer can tell that from a re-creation.
    fn looked_recreated(&self, properties: &Object, played: usize) -> bool {
        let latest = self.record.versions_of(&properties.key, played).next();
        let table = &self.mirror[TableRole::Data];
        let instants = [Layout::V1, Layout::V2]
            .into_iter()
            .flat_map(|it| table.timeline(it));
        let commits =
            instants.filter(|(it, [.., completed])| it.kind.is_write() && completed.is_some());
        let commits: BTreeSet<&Instant> = commits.map(|(instant, _)| instant).collect();
        latest.is_some_and(|latest| latest.bytes != properties.bytes)
            && commits.into_iter().all(|instant| {
                let life = &self.record.lives[instant];
                life.lost.min(life.history_lost) < played
                    || life.has_been_in_limbo(played)
                    || self.lost_its_rollback(life, played)
            })
    }

    /// The write was undone, and the source has lost the rollback that says so.
    fn lost_its_rollback(&self, write: &Life, played: usize) -> bool {
        self.record.lives.iter().any(|(instant, life)| {
            instant.kind == Kind::Rollback
                && (life.began..life.completed).contains(&write.undone)
                && life.lost < played
        })
    }
}
