//! How long a replica keeps the data that leaves it, and a checkpoint's record of that data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::format::totals::Amount;

/// An expiry lists all that is kept, so there are at most this many in a window.
const EXPIRIES_PER_WINDOW: u32 = 24;
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);
/// A checkpoint must stay small.
const POINTS_PER_WINDOW: u32 = 8;

/// Recorded in the replica's marker, so that a run which does not name it changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    #[serde(rename = "seconds", with = "seconds")]
    pub window: Duration,
    /// Nothing more is kept, and what was kept still expires at the end of its window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

impl Retention {
    /// What holds once a subscription has `asked` for a window, or for zero to end it.
    pub(crate) fn after(recorded: Option<Self>, asked: Option<Duration>) -> Option<Self> {
        match asked {
            None => recorded,
            Some(Duration::ZERO) => recorded.map(|it| Self { ended: true, ..it }),
            Some(window) => Some(Self {
                window,
                ended: false,
            }),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeptData {
    pub retention: Retention,
    /// Counted by each expiry, and raised by each pass since.
    pub amount: Amount,
    /// Commits that the replica showed, oldest first, each with the last moment that it did.
    shown: Vec<(Time, String)>,
    /// When the next expiry is to begin. `None` while nothing is kept.
    due: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expiry: Option<Expiry>,
}

/// One walk through all that is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Expiry {
    pub started: Time,
    /// The last key that it has dealt with.
    pub after: Option<String>,
    pub remaining: Amount,
    /// When the oldest of the remaining files left the table.
    pub oldest: Option<Time>,
}

impl KeptData {
    /// A commit from which on everything can be restored, and when the replica last showed it.
    /// `restore --list` may find older ones: a checkpoint notes only a few.
    pub fn oldest_point(&self) -> Option<(&str, Time)> {
        (self.shown.first()).map(|(time, commit)| (commit.as_str(), *time))
    }

    pub(crate) fn is_due(&self, now: Time) -> bool {
        self.expiry.is_some() || self.due.is_some_and(|due| due <= now)
    }

    /// Another window, or a record that was lost, calls for an expiry at once.
    pub(crate) fn set_retention(&mut self, retention: Retention) {
        if self.retention.window != retention.window {
            self.recount();
        }
        if retention.ended {
            self.shown.clear();
        }
        self.retention = retention;
    }

    pub(crate) fn note_shown(&mut self, commit: &str, now: Time) {
        let step = self.retention.window / POINTS_PER_WINDOW;
        let replaces_last = match &self.shown[..] {
            [.., (_, last)] if last == commit => true,
            [.., (before, _), (last, _)] => *last < *before + step,
            _ => false,
        };
        if replaces_last {
            self.shown.pop();
        }
        if !self.retention.ended {
            self.shown.push((now, commit.to_owned()));
        }
        // Where no expiry drops them, as on a table that only grows.
        if self.shown.len() > POINTS_PER_WINDOW as usize + 3 {
            self.shown.remove(1);
        }
    }

    pub(crate) fn note_kept(&mut self, amount: Amount, now: Time) {
        if amount.files == 0 {
            return;
        }
        self.amount += amount;
        self.due.get_or_insert(now + self.retention.window);
        if let Some(expiry) = &mut self.expiry {
            expiry.remaining += amount;
            expiry.oldest.get_or_insert(expiry.started);
        }
    }

    /// Data that left the table at `left` is about to go, and with it the commits shown before.
    pub(crate) fn note_removal(&mut self, left: Time) {
        let mut earlier = self.shown.len();
        self.shown.retain(|(time, _)| {
            earlier -= 1;
            // The last one is the replica itself.
            *time >= left || earlier == 0
        });
    }

    /// `newest` is when the last of the removed files left the table.
    pub(crate) fn note_purge(&mut self, removed: Amount, newest: Option<Time>) {
        newest.into_iter().for_each(|left| self.note_removal(left));
        self.amount.files = self.amount.files.saturating_sub(removed.files);
        self.amount.bytes = self.amount.bytes.saturating_sub(removed.bytes);
        self.recount();
    }

    /// Has the next full pass count what is kept.
    fn recount(&mut self) {
        (self.due, self.expiry) = (Some(Time::UNIX_EPOCH), None);
    }

    pub(crate) fn finish_expiry(&mut self, expiry: &Expiry, now: Time) {
        let window = self.retention.window;
        let rested = now + (window / EXPIRIES_PER_WINDOW).min(LONGEST_REST);
        self.due = expiry.oldest.map(|oldest| (oldest + window).max(rested));
        self.amount = expiry.remaining;
        self.expiry = None;
    }
}

/// A duration as a number of seconds.
pub(crate) mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    /// Far inside the range of a time, so that adding it cannot overflow.
    pub const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(duration.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        let duration = Duration::try_from_secs_f64(f64::deserialize(from)?);
        duration
            .map(|it| it.min(LONGEST))
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_point_is_never_one_whose_data_may_have_gone() {
        let at = |minute: u64| Time::UNIX_EPOCH + Duration::from_secs(60 * minute);
        let mut kept = KeptData::default();
        let retention = Retention::after(None, Some(Duration::from_secs(80 * 60)));
        kept.set_retention(retention.unwrap());
        for minute in 0..500 {
            kept.note_shown(&minute.to_string(), at(minute));
            let horizon = minute.saturating_sub(80);
            kept.note_removal(at(horizon));
            let oldest: u64 = kept.oldest_point().unwrap().0.parse().unwrap();
            assert!((horizon..=horizon + 10).contains(&oldest), "{minute}");
            assert!(kept.shown.len() <= 11);
        }
    }
}
