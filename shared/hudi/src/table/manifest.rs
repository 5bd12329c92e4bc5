//! `manifest_N` and `_version_`: which history files are live.

use lakemirror_engine::{Problem, Reader, Result};
use serde::Deserialize;

use crate::table::layout::{HistoryFileName, Layout};
use lakemirror_avro::Malformed;

/// Real ones name a few dozen files.
pub const MANIFEST_LIMIT: u64 = 16 << 20;
pub const VERSION_LIMIT: u64 = 1 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub files: Vec<ManifestFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestFile {
    pub key: String,
    pub size: u64,
    pub name: HistoryFileName,
}

impl Manifest {
    /// Hudi reads zero bytes as no files.
    pub fn parse(bytes: &[u8], history_folder: &str) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        struct Json {
            files: Vec<Entry>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            file_name: String,
            file_len: u64,
        }
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let json: Json = serde_json::from_slice(bytes)
            .map_err(|error| Malformed(format!("it is not a valid manifest: {error}")))?;
        let file = |Entry {
                        file_name,
                        file_len,
                    }| match HistoryFileName::parse(&file_name) {
            Some(name) => Ok(ManifestFile {
                key: format!("{history_folder}{file_name}"),
                size: file_len,
                name,
            }),
            None => Err(Malformed(format!(
                "it names `{file_name}`, which is no history file or escapes the history folder"
            ))),
        };
        let files = json.files.into_iter().map(file).collect::<Result<_, _>>()?;
        Ok(Self { files })
    }

    pub async fn read(table: &Reader, layout: &Layout, version: u64) -> Result<Option<Self>> {
        let key = layout.manifest_key(version);
        let fetched = table.read(&key, MANIFEST_LIMIT).await?;
        let manifest = fetched.map(|fetched| Self::parse(&fetched.bytes, layout.history_folder()));
        manifest.transpose().map_err(|cause| {
            Problem::invalid(
                table.url(&key),
                cause,
                "Put back the manifest that Hudi wrote",
            )
        })
    }

    pub fn names(&self, key: &str) -> bool {
        self.files.iter().any(|file| file.key == key)
    }
}

/// The number in `_version_`.
pub fn parse_version(bytes: &[u8]) -> Option<u64> {
    std::str::from_utf8(bytes).ok()?.trim().parse().ok()
}
