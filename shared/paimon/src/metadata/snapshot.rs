use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{DecodeError, damaged};

/// A commit. Tags and long-lived changelogs are the same JSON under other names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: u64,
    pub schema_id: u64,
    pub base_manifest_list: String,
    pub base_manifest_list_size: Option<u64>,
    pub delta_manifest_list: String,
    pub delta_manifest_list_size: Option<u64>,
    pub changelog_manifest_list: Option<String>,
    pub changelog_manifest_list_size: Option<u64>,
    pub index_manifest: Option<String>,
    pub statistics: Option<String>,
    pub commit_user: Option<String>,
    /// The checkpoint id of a streaming writer; `i64::MAX` for a batch.
    #[serde(default, deserialize_with = "number_or_text")]
    pub commit_identifier: Option<i64>,
    /// `APPEND`, `COMPACT`, `OVERWRITE` or `ANALYZE`.
    pub commit_kind: String,
    pub operation: Option<String>,
    pub time_millis: i64,
}

/// Flink Table Store 0.2, as Paimon was called, wrote the identifier as any text.
fn number_or_text<'de, D: Deserializer<'de>>(field: D) -> Result<Option<i64>, D::Error> {
    Ok(match Value::deserialize(field)? {
        Value::String(text) => text.parse().ok(),
        other => other.as_i64(),
    })
}

impl Snapshot {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        serde_json::from_slice(bytes).map_err(damaged)
    }
}
