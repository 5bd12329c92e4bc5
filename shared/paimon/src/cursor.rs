//! What a Paimon table keeps in its checkpoint.

use lakemirror_engine::{Cursor, Time};
use serde::{Deserialize, Serialize};

use crate::survey::Survey;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PaimonCursor {
    /// Digest of the source's records, present only while the mirror is known to match them.
    #[serde(rename = "paimonRecords")]
    pub records: Option<String>,
    /// Those records include long-lived changelogs, which take one more listing to watch.
    #[serde(rename = "paimonHasChangelogs")]
    pub has_changelogs: Option<bool>,
    /// A digest of tags and schemas alone. Without it, the next plan is a full one.
    #[serde(rename = "paimonTagsAndSchemas")]
    pub tags_and_schemas: Option<String>,
    /// The mirror still has roots that the source has expired.
    #[serde(rename = "paimonExpiryPutOff")]
    pub expiry_put_off: Option<bool>,
    /// How many files were left to copy when shares were last handed out.
    #[serde(rename = "paimonFilesBeforeSharing")]
    pub files_before_sharing: Option<usize>,
    #[serde(rename = "paimonSurvey")]
    pub survey: Option<Survey>,
    #[serde(rename = "paimonDoubt")]
    pub doubt: Option<Doubt>,
    /// The last key that the scrub under way has compared.
    #[serde(rename = "paimonScrubbedTo")]
    pub scrubbed_to: Option<String>,
}

/// Something in the source that is damage only if it lasts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Doubt {
    /// A digest of what was seen.
    pub about: String,
    pub since: Time,
}

impl PaimonCursor {
    /// A malformed cursor is no progress.
    pub fn of(cursor: &Cursor) -> Self {
        let fields = serde_json::json!(cursor);
        Self::deserialize(fields).unwrap_or_default()
    }

    /// `cursor` with these fields, and still with those that this release does not know.
    pub fn stored_in(&self, cursor: &Cursor) -> Cursor {
        let (mut cursor, fields) = (cursor.clone(), serde_json::json!(self));
        for (field, value) in fields.as_object().into_iter().flatten() {
            cursor.set(field, value);
        }
        cursor
    }

    pub fn ask_for_full_plan(&mut self) {
        (self.records, self.tags_and_schemas) = (None, None);
    }
}
