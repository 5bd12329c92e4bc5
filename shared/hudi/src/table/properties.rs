//! `hoodie.properties`: what it says, and how to read it while Hudi rewrites it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use lakemirror_engine::location::stays_inside;
use lakemirror_engine::{Fetched, Problem, Reader, Result};

use crate::codec::java_properties;
use crate::table::layout::{Layout, META, PROPERTIES, PROPERTIES_BACKUP};

/// Real ones have a few KB, most of it the table's schema.
pub const PROPERTIES_LIMIT: u64 = 16 << 20;
pub const SUPPORTED_VERSIONS: RangeInclusive<u32> = 3..=9;

pub const VERSION: &str = "hoodie.table.version";
pub const PARTITIONS: &str = "hoodie.table.metadata.partitions";
pub const INFLIGHT_PARTITIONS: &str = "hoodie.table.metadata.partitions.inflight";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    pub name: String,
    /// `COPY_ON_WRITE` or `MERGE_ON_READ`.
    pub table_type: String,
    pub version: u32,
    pub layout: Layout,
    values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadProperties {
    /// Not a whole file, so no default applies.
    #[error("{0}")]
    Damaged(String),
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("{key} is `{value}`, which escapes the table")]
    Escapes { key: &'static str, value: String },
}

impl Properties {
    pub fn parse(bytes: &[u8]) -> Result<Self, BadProperties> {
        let values =
            java_properties::parse(bytes).map_err(|cause| BadProperties::Damaged(cause.0))?;
        if values.is_empty() {
            return Err(BadProperties::Damaged("it is empty".to_owned()));
        }
        let value = |key: &str| values.get(key).map(|value| value.trim());
        let required = |key: &str| match value(key) {
            None | Some("") => Err(BadProperties::Damaged(format!("it lacks {key}"))),
            Some(value) => Ok(value.to_owned()),
        };
        let number = |key: &str, default: u32| match value(key) {
            None => Ok(default),
            Some(text) => text
                .parse()
                .map_err(|_| BadProperties::Damaged(format!("{key} is `{text}`, not a number"))),
        };
        let folder =
            |parent: &str, key: &'static str, default: &str| match value(key).unwrap_or(default) {
                "" => Ok(parent.to_owned()),
                path if stays_inside(path.trim_end_matches('/')) && !path.contains(":/") => {
                    Ok(format!("{parent}{}/", path.trim_end_matches('/')))
                }
                path => Err(BadProperties::Escapes {
                    key,
                    value: path.to_owned(),
                }),
            };
        let (name, table_type) = (
            required("hoodie.table.name")?,
            required("hoodie.table.type")?,
        );
        if !matches!(table_type.as_str(), "COPY_ON_WRITE" | "MERGE_ON_READ") {
            let cause = format!("hoodie.table.type is `{table_type}`, which is no table type");
            return Err(BadProperties::Damaged(cause));
        }
        // Hudi takes such a table for version 0, and a file that was cut short looks the same.
        required(VERSION)?;
        let version = number(VERSION, 0)?;
        if !SUPPORTED_VERSIONS.contains(&version) {
            return Err(BadProperties::Unsupported(format!(
                "table version {version}"
            )));
        }
        let layout = match number("hoodie.timeline.layout.version", 1)? {
            0 | 1 => Layout::V1 {
                archive: folder(META, "hoodie.archivelog.folder", "archived")?,
            },
            2 => {
                let timeline = folder(META, "hoodie.timeline.path", "timeline")?;
                if timeline == META {
                    return Err(BadProperties::Unsupported(
                        "an empty hoodie.timeline.path".to_owned(),
                    ));
                }
                let history = folder(&timeline, "hoodie.timeline.history.path", "history")?;
                Layout::V2 { timeline, history }
            }
            other => {
                return Err(BadProperties::Unsupported(format!(
                    "timeline layout version {other}"
                )));
            }
        };
        Ok(Self {
            name,
            table_type,
            version,
            layout,
            values,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| value.trim())
    }

    /// The items of a comma-separated value.
    pub fn list(&self, key: &str) -> BTreeSet<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        items
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn is_merge_on_read(&self) -> bool {
        self.table_type == "MERGE_ON_READ"
    }
}

/// Whole properties, and the object that they came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PropertiesFile {
    pub fetched: Fetched,
    pub properties: Properties,
}

impl PropertiesFile {
    pub fn is_backup(&self) -> bool {
        self.fetched.object.key == PROPERTIES_BACKUP
    }

    /// Reads as Hudi does: the file, then its backup. Hudi deletes the file before it writes it
    /// again and the backup after, so missing both once proves nothing.
    ///
    /// The inner error says why neither is whole.
    pub async fn read(table: &Reader) -> Result<Result<Self, String>> {
        let mut cause = String::new();
        for key in [PROPERTIES, PROPERTIES_BACKUP, PROPERTIES] {
            let Some(fetched) = table.read(key, PROPERTIES_LIMIT).await? else {
                "it is missing".clone_into(&mut cause);
                continue;
            };
            let remedy = match Properties::parse(&fetched.bytes) {
                Ok(properties) => {
                    return Ok(Ok(Self {
                        fetched,
                        properties,
                    }));
                }
                Err(BadProperties::Damaged(damage)) => {
                    cause = damage;
                    continue;
                }
                Err(bad @ BadProperties::Unsupported(_)) => (
                    bad,
                    "lakemirror reads table versions 3 to 9: upgrade the table or lakemirror, or exclude the table",
                ),
                Err(bad) => (
                    bad,
                    "Correct that property in the source, or exclude the table",
                ),
            };
            return Err(Problem::invalid(table.url(key), remedy.0, remedy.1));
        }
        Ok(Err(cause))
    }
}
