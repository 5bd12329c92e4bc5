//! A small cache of where each table stands. Losing it costs time and nothing else.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::format::Scope;
use crate::format::cursor::Cursor;
use crate::problem::Problem;
use crate::state::kept::KeptData;
use crate::state::scrubs::Scrubs;
use crate::storage::location::Location;

pub const CHECKPOINT_VERSION: u32 = 1;
/// A writer that takes longer over one step has probably given it up.
const LONG_WAIT: Duration = Duration::from_secs(15 * 60);

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TableState {
    InSync,
    Behind,
    #[default]
    Backfilling,
    Held,
    Failed,
    Paused,
    Promoted,
}

impl TableState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    pub version: u32,
    pub source: Option<Location>,
    /// [`crate::Subscription::id`].
    pub subscription: Option<String>,
    pub format: Option<String>,
    pub scope: Scope,
    pub generation: u32,
    pub state: TableState,
    pub last_instant: Option<String>,
    /// When a pass last read the source.
    pub last_contact: Option<Time>,
    /// When the source stored the oldest change that is known and not yet mirrored.
    pub behind_since: Option<Time>,
    /// Why the table is held or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    /// What the table waits for, or how far a long job is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// A plan was left half applied, so the next pass compares all metadata.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// Copies were handed to the queue and have not been seen to finish.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sharing: bool,
    /// Shares that were handed out from this moment on are known to no cursor. They are withdrawn
    /// and awaited before the next plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handing_out: Option<Time>,
    /// Since when the table waits for its source's writer; `progress` says for what.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    /// The last pass kept its lease until then, as a write that got no answer could still land.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered_until: Option<Time>,
    /// An earlier holder of the lease may have left a write under way, and no later comparison is
    /// queued yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owes_second_look: bool,
    /// The mirror holds an earlier holder's notice of deletes that may still land.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_late_deletes: bool,
    #[serde(skip_serializing_if = "Scrubs::is_empty")]
    pub scrubs: Scrubs,
    /// `None` for a replica that has never had a retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<KeptData>,
    /// When the last resync that was finished had been requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resynced: Option<Time>,
    #[serde(flatten)]
    pub cursor: Cursor,
}

/// The latest passes, if each ran out of time or met an unanswered write, and got no further.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stall {
    pub since: Time,
    pub passes: u32,
    /// The object whose write ended the last of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<String>,
}

impl Checkpoint {
    /// What an operator can do for a table that waits for its source.
    pub const WAIT_REMEDY: &str = "If its writer has stopped, finish or undo that operation in the source; no lakemirror command helps";

    /// An unreadable checkpoint is a lost one.
    pub fn from_json(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|error| {
            tracing::warn!(%error, "starting without the unreadable checkpoint");
            Self::default()
        })
    }

    /// A warning, once the table has waited long for its source's writer.
    pub fn long_wait(&self, now: Time) -> Option<Problem> {
        let since = self
            .waiting_since
            .filter(|since| *since + LONG_WAIT <= now)?;
        let reason = self.progress.as_deref().unwrap_or("waiting");
        Some(Problem::refused(
            self.source.as_ref()?,
            format!("{reason}, since {}", since.format("%F %T UTC")),
            Self::WAIT_REMEDY,
        ))
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_are_kept_and_missing_ones_default() {
        let checkpoint = Checkpoint::from_json(r#"{"state":"held","later":{"a":[1]}}"#);
        assert_eq!(
            (checkpoint.state, checkpoint.generation),
            (TableState::Held, 0)
        );
        assert!(checkpoint.to_json().contains(r#""later":{"a":[1]}"#));
    }

    #[test]
    fn a_malformed_cursor_is_no_progress() {
        let checkpoint = Checkpoint::from_json(r#"{"batch":"two"}"#);
        assert_eq!(checkpoint.cursor.get::<u64>("batch"), None);
        assert_eq!(Checkpoint::from_json("{"), Checkpoint::default());
    }
}
