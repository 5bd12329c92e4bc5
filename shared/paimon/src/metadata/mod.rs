//! Pure decoders for Paimon's metadata files.

mod manifest;
mod schema;
mod snapshot;

pub use manifest::{
    DeletionRange, Entry, IndexEntry, ManifestName, decode_index_manifest, decode_list,
    decode_manifest,
};
pub(crate) use manifest::{decode_counted_list, map_manifest};
pub use schema::Schema;
pub use snapshot::Snapshot;

/// Snapshots, tags and schemas; the widest real schemas take a few megabytes.
pub const JSON_LIMIT: u64 = 32 << 20;
/// Lists and manifests; Paimon rolls a manifest at 8 MB, but never an index manifest.
pub const AVRO_LIMIT: u64 = 256 << 20;

/// Why a metadata file cannot be decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is {0}, and only Avro manifests are supported")]
    NotAvro(&'static str),
    #[error("it cannot be decoded: {0}")]
    Damaged(String),
}

fn damaged(cause: impl ToString) -> DecodeError {
    DecodeError::Damaged(cause.to_string())
}
