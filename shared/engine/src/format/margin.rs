//! How much further a mirror can fall behind before its source removes what it still needs.

use std::time::Duration;

use chrono::TimeDelta;
use serde::Serialize;

/// An estimate from what the source has removed so far.
///
/// Both spans lie between commits of the source. A source removes only while it commits, so the
/// margin of an idle table does not shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Margin {
    pub removal: Removal,
    /// How far the source's last removal let whole commits reach back.
    pub retention: Duration,
    /// From the first commit that the mirror lacks to the source's newest.
    pub backlog: Duration,
}

/// The way in which a source lets go of old commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Removal {
    Cleaning,
    Archival,
    Expiry,
}

impl Margin {
    /// A span below zero, as writers with different clocks can cause, counts as none.
    pub fn new(removal: Removal, retention: TimeDelta, backlog: TimeDelta) -> Self {
        Self {
            removal,
            retention: retention.to_std().unwrap_or_default(),
            backlog: backlog.to_std().unwrap_or_default(),
        }
    }

    pub fn left(&self) -> Duration {
        self.retention.saturating_sub(self.backlog)
    }

    /// Over half is used. Tables keep commits for minutes or for weeks, so no fixed time would do.
    pub fn is_low(&self) -> bool {
        self.backlog > self.retention / 2
    }

    /// The source may have removed what the mirror lacks.
    pub fn is_spent(&self) -> bool {
        self.backlog > self.retention
    }
}
