//! When a table was scrubbed, and when it is to be scrubbed again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::clock::Time;
use crate::format::Scope;
use crate::storage::location::Location;

/// A checkpoint's record of scrubs. The position of one under way is in the format's cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Scrubs {
    /// When a pass first saw the replica. Its first scrub falls in the period after this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted_from: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Scrub>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Scrub>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) removal: Option<Removal>,
}

/// What the piece that a scrub stands at would remove, and since when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Removal {
    /// Of the keys.
    pub digest: String,
    pub since: Time,
}

/// One comparison of a table's data, from its first key to its last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scrub {
    pub started: Time,
    pub finished: Option<Time>,
    /// Objects that it copied, deleted or set aside.
    pub mended: u64,
    /// It stands at a piece in which the source has lost a file.
    pub holds: bool,
}

impl Scrubs {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn hold(&self) -> bool {
        self.unfinished.as_ref().is_some_and(|scrub| scrub.holds)
    }

    pub(crate) fn end_hold(&mut self) {
        if let Some(scrub) = &mut self.unfinished {
            scrub.holds = false;
        }
    }
}

/// Which tables an engine scrubs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScrubSchedule {
    Never,
    /// Each table, until it has had a whole scrub that began at this moment or later.
    Once(Time),
    /// Each replica once in every period, at a moment that its location decides.
    Every(Duration),
}

impl ScrubSchedule {
    pub const DEFAULT_PERIOD: Duration = Duration::from_secs(24 * 3600);

    /// A period of zero turns scrubs off.
    pub fn every(period: Duration) -> Self {
        match period.is_zero() {
            true => Self::Never,
            false => Self::Every(period),
        }
    }

    /// A replica without any record is due for the one pass that begins its count.
    pub(crate) fn is_due(
        self,
        mirror: &Location,
        scope: Scope,
        scrubs: &Scrubs,
        now: Time,
    ) -> bool {
        let last = scrubs.last.as_ref();
        match self {
            Self::Never => false,
            Self::Once(asked) => last.is_none_or(|last| last.started < asked),
            Self::Every(_) if scope != Scope::Table => false,
            Self::Every(period) => {
                // Counting from its end keeps a scrub that outlasts the period from never resting.
                let since = last.and_then(|last| last.finished).or(scrubs.counted_from);
                let turn = |time| turn_number(mirror, period, time);
                scrubs.unfinished.is_some() || since.is_none_or(|since| turn(since) < turn(now))
            }
        }
    }
}

/// How many of this mirror's turns have come by `time`. Mirrors' turns are spread over the period.
fn turn_number(mirror: &Location, period: Duration, time: Time) -> i128 {
    let digest = Sha256::digest(mirror.to_string());
    let offset = (digest.iter().take(8)).fold(0, |sum, byte| sum << 8 | i128::from(*byte));
    (i128::from(time.timestamp_millis()) + offset).div_euclid(period.as_millis().max(1) as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_replica_is_due_once_a_day_and_all_are_spread_over_it() {
        let daily = ScrubSchedule::every(ScrubSchedule::DEFAULT_PERIOD);
        let at = |hour: u64| Time::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + hour * 3600);
        let mut by_hour = [0; 24];
        for number in 0..2400 {
            let mirror = Location::s3("b", &format!("t{number}"));
            let mut scrubs = Scrubs {
                counted_from: Some(at(0)),
                ..Scrubs::default()
            };
            let mut hours = Vec::new();
            for hour in 0..=72 {
                assert!(!daily.is_due(&mirror, Scope::Timeline, &scrubs, at(hour)));
                if daily.is_due(&mirror, Scope::Table, &scrubs, at(hour)) {
                    scrubs.last.get_or_insert_default().finished = Some(at(hour));
                    hours.push(hour);
                }
            }
            assert_eq!(hours, [hours[0], hours[0] + 24, hours[0] + 48]);
            by_hour[hours[0] as usize - 1] += 1;
        }
        assert!(
            by_hour.iter().all(|it| (60..140).contains(it)),
            "{by_hour:?}"
        );
    }
}
