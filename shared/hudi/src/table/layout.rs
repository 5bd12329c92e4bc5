//! Where a table keeps its timeline, and what each key there is.

use serde::{Deserialize, Serialize};

use super::timeline::{InstantName, is_digits};

pub const META: &str = ".hoodie/";
pub const PROPERTIES: &str = ".hoodie/hoodie.properties";
pub const PROPERTIES_BACKUP: &str = ".hoodie/hoodie.properties.backup";
/// The metadata table is a table of its own, rooted here.
pub const METADATA_TABLE: &str = ".hoodie/metadata/";
/// Hudi 1.x rewrites this after the commit that calls for it.
pub const INDEX_DEFINITIONS: &str = ".hoodie/.index_defs/index.json";
pub const ARCHIVE_PREFIX: &str = ".commits_.archive.";
pub const VERSION_FILE: &str = "_version_";
const MANIFEST_PREFIX: &str = "manifest_";

/// Folders are relative to the table and end in a slash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    V1 { archive: String },
    V2 { timeline: String, history: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Properties,
    Instant(InstantName),
    /// A V1 archive file, by its number.
    Archive(u64),
    HistoryFile(HistoryFileName),
    Manifest(u64),
    Version,
    NotOurs,
}

/// `first_last_level.parquet`. The range is a hint only: an upgrade names its file by the first
/// and last row, in any order, and a failing instant can be left out of a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryFileName {
    pub oldest: String,
    pub newest: String,
    pub level: u64,
}

impl HistoryFileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (range, level) = name.strip_suffix(".parquet")?.rsplit_once('_')?;
        let (first, last) = range.split_once('_')?;
        (is_digits(first) && is_digits(last)).then_some(Self {
            oldest: first.min(last).to_owned(),
            newest: first.max(last).to_owned(),
            level: number(level)?,
        })
    }

    pub fn spans(&self, time: &str) -> bool {
        self.oldest.as_str() <= time && time <= self.newest.as_str()
    }
}

impl Layout {
    pub fn default_v1() -> Self {
        Self::V1 {
            archive: format!("{META}archived/"),
        }
    }

    pub fn default_v2() -> Self {
        Self::V2 {
            timeline: format!("{META}timeline/"),
            history: format!("{META}timeline/history/"),
        }
    }

    /// The layout that an upgrade or a downgrade moves instants from or to.
    pub fn counterpart(&self) -> Self {
        match self {
            Self::V1 { .. } => Self::default_v2(),
            Self::V2 { .. } => Self::default_v1(),
        }
    }

    pub fn is_v1(&self) -> bool {
        matches!(self, Self::V1 { .. })
    }

    pub fn instants_folder(&self) -> &str {
        match self {
            Self::V1 { .. } => META,
            Self::V2 { timeline, .. } => timeline,
        }
    }

    /// The V1 archive folder or the V2 history folder.
    pub fn history_folder(&self) -> &str {
        match self {
            Self::V1 { archive } => archive,
            Self::V2 { history, .. } => history,
        }
    }

    /// The name that Hudi gives a V1 archive file.
    pub fn archive_key(&self, number: u64) -> String {
        format!("{}{ARCHIVE_PREFIX}{number}_1-0-1", self.history_folder())
    }

    pub fn version_key(&self) -> String {
        format!("{}{VERSION_FILE}", self.history_folder())
    }

    pub fn manifest_key(&self, version: u64) -> String {
        format!("{}{MANIFEST_PREFIX}{version}", self.history_folder())
    }

    /// Names match exactly, so temporary and checksum files are not ours.
    pub fn classify(&self, key: &str) -> Key {
        let (folder, name) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        if key == PROPERTIES {
            return Key::Properties;
        }
        if folder == self.instants_folder()
            && let Some(instant) = InstantName::parse(name)
        {
            return Key::Instant(instant);
        }
        let class = match self {
            // Tables from before the archive folder was a setting archive into `.hoodie/` itself.
            Self::V1 { archive } if folder == archive || folder == META => {
                archive_number(name).map(Key::Archive)
            }
            Self::V2 { history, .. } if folder == history => classify_history(name),
            _ => None,
        };
        class.unwrap_or(Key::NotOurs)
    }
}

pub(crate) fn classify_history(name: &str) -> Option<Key> {
    match name.strip_prefix(MANIFEST_PREFIX) {
        Some(version) => number(version).map(Key::Manifest),
        None if name == VERSION_FILE => Some(Key::Version),
        None => HistoryFileName::parse(name).map(Key::HistoryFile),
    }
}

/// `N` of `.commits_.archive.N_1-0-1`. Old releases wrote no token.
pub fn archive_number(name: &str) -> Option<u64> {
    let rest = name.strip_prefix(ARCHIVE_PREFIX)?;
    let (version, token) = rest.split_once('_').unwrap_or((rest, "0"));
    token.split('-').all(is_digits).then(|| number(version))?
}

pub fn file_name(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| is_digits(text))
}
