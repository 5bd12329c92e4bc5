//! Layout V1's completion time is a modification time, which is worth nothing on most copies.

use chrono::TimeDelta;
use lakemirror_engine::history::digits;
use lakemirror_engine::{Marker, ProblemKind, Reader, Result, Time};

use super::merge::Merged;
use crate::table::timeline::{InstantFile, Timeline};
use crate::table::writer_clock::observed_offset;

pub(super) struct CompletionTimes {
    /// Files from before this moment were written by lakemirror, not by Hudi.
    copied_until: Time,
    /// The writer's clock minus UTC; `None` if the times are not the writer's.
    writer_offset: Option<TimeDelta>,
}

impl CompletionTimes {
    /// A mirror in a folder keeps modification times, and one in a bucket cannot.
    pub async fn of(table: &Reader, merged: &mut Merged) -> Result<Self> {
        let marker = match table.location().bucket() {
            Some(_) => Marker::read(table).await,
            None => Ok(None),
        };
        let copied_until = match marker {
            Ok(None) => Time::MIN_UTC,
            Ok(Some(stored)) => stored.marker.promoted.unwrap_or(Time::MAX_UTC),
            Err(problem) if matches!(problem.kind, ProblemKind::Invalid | ProblemKind::Refused) => {
                merged.damage.push(problem);
                Time::MAX_UTC
            }
            Err(problem) => return Err(problem),
        };
        Ok(Self {
            copied_until,
            writer_offset: None,
        })
    }

    pub fn calibrate(&mut self, timeline: &Timeline) {
        self.writer_offset = (self.writer_offset).or(observed_offset(timeline, self.copied_until));
    }

    /// On the writer's clock, like every other time in a timeline.
    pub fn completion(&self, file: &InstantFile) -> Option<String> {
        file.name.completion.clone().or_else(|| {
            let modified = Some(file.object.modified).filter(|time| *time > self.copied_until)?;
            Some(digits(modified.checked_add_signed(self.writer_offset?)?))
        })
    }

    pub fn hides_completions(&self, timeline: &Timeline) -> bool {
        let mut completed = timeline.files().filter(|file| file.is_completed());
        completed.any(|file| self.completion(file).is_none())
    }
}
