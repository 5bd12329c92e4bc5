//! Timeline bytes are not destroyed.

use lakemirror_engine::reserved;

use super::{Change, Judge, require};
use crate::hudi::image::{InstantFile, Meaning, Object};
use crate::hudi::names::{Instant, Layout, State, TableRole};
use crate::model::{MirrorWrite, Verdict};

impl Judge {
    pub(super) fn note_kept(&mut self, write: &MirrorWrite<'_>) -> Verdict {
        if let Some((_, key)) = reserved::original(write.key) {
            require!(
                write.before.is_none_or(|it| Some(it) == write.after) || write.is_expiry(),
                "what was set aside is destroyed"
            );
            self.kept.extend(write.after.map(|it| (key, it.clone())));
        }
        Ok(())
    }

    pub(super) fn is_kept(&self, object: &Object) -> bool {
        let entry = (object.key.clone(), object.bytes.clone());
        self.kept.contains(&entry)
    }

    pub(super) fn check_keeping(&self, change: &Change<'_>) -> Verdict {
        let Some(old) = change.before else {
            return Ok(());
        };
        if change.after.is_some_and(|new| new.bytes == old.bytes) || self.is_kept(old) {
            return Ok(());
        }
        let lives_on = match &old.meaning {
            Meaning::Instant(file) => change.after.is_none() && self.lives_on(file),
            Meaning::Archive(_) if change.after.is_some() => false,
            Meaning::Archive(instants) | Meaning::Parquet(instants) => {
                instants.iter().all(|it| self.holds_completed(*it))
            }
            // The properties are judged when they come back; the rest only points to other files.
            _ => true,
        };
        require!(lives_on, "its earlier bytes were not set aside");
        Ok(())
    }

    /// It was archived, or moved to the other layout.
    fn lives_on(&self, file: &InstantFile) -> bool {
        let moved = self.mirror[TableRole::Data].timeline(file.layout.other());
        let moved = moved.get(&file.instant);
        moved.is_some_and(|states| states[file.state as usize].is_some())
            || self.holds_completed(file.instant)
    }

    /// Anywhere, whether readers find it at this moment or not.
    fn holds_completed(&self, instant: Instant) -> bool {
        let table = &self.mirror[TableRole::Data];
        let is_active = |layout| {
            let states = table.timeline(layout).get(&instant);
            states.is_some_and(|states| states[State::Completed as usize].is_some())
        };
        let mut files = table.parquets.values().chain(table.archives.values());
        is_active(Layout::V1)
            || is_active(Layout::V2)
            || files.any(|file| file.archived().contains(&instant))
    }
}
