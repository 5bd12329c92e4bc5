//! What each object under a table is, by its key alone.

use std::collections::BTreeSet;

use lakemirror_engine::verification::Reason;
use lakemirror_engine::{Object, reserved};

use crate::layout::is_file_key;
use crate::names::{BRANCHES, Item, Name, is_temporary, last_segment};

/// Paimon lists these folders, and parses the names that it finds (`FileUtils`).
const LISTED_FOLDERS: [&str; 6] = [
    "schema/",
    "snapshot/",
    "changelog/",
    "tag/",
    "consumer/",
    BRANCHES,
];
/// Iceberg-compatible metadata (`IcebergCommitCallback`), Hudi's and Delta Lake's.
const OTHER_FORMATS: [&str; 3] = ["metadata/", ".hoodie/", "_delta_log/"];

pub const STRAY: &str = "it is no record of Paimon's, and could break readers that list its folder";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Record,
    /// It lies where Paimon keeps write-once files, and is mirrored if a root reaches it.
    File,
    /// It fits no rule, and no reader of the table would notice a copy.
    Unknown,
    /// It fits no rule, and lies among the records: see [`STRAY`].
    Stray,
    /// Never copied, with the reason and a clause that explains it.
    LeftBehind(Reason, &'static str),
}

pub struct Kinds {
    /// Folders that hold another table or its mirror, whose files look just like this one's.
    inner_tables: BTreeSet<String>,
}

impl Kinds {
    pub fn among(objects: &[Object]) -> Self {
        let mut kinds = Self::within(BTreeSet::new());
        kinds.learn(objects);
        kinds
    }

    pub fn within(inner_tables: BTreeSet<String>) -> Self {
        Self { inner_tables }
    }

    pub fn learn(&mut self, objects: &[Object]) {
        let tables = objects
            .iter()
            .filter_map(|object| table_marked_by(&object.key));
        let inner = tables.filter(|table| !table.is_empty());
        self.inner_tables.extend(inner.map(str::to_owned));
    }

    pub fn inner_tables(&self) -> &BTreeSet<String> {
        &self.inner_tables
    }

    pub fn of(&self, key: &str) -> Kind {
        let name = last_segment(key).1;
        let lies_in = |folders: &[&str]| folders.iter().any(|folder| key.starts_with(folder));
        let mut folders = key.match_indices('/').map(|(end, _)| &key[..end]);
        if folders.any(|folder| self.inner_tables.contains(folder)) {
            Kind::LeftBehind(
                Reason::OtherFormat,
                "it belongs to a table inside this one's folder",
            )
        } else if Name::parse(key).is_some() {
            Kind::Record
        } else if is_scratch(key, lies_in(&LISTED_FOLDERS)) {
            Kind::LeftBehind(
                Reason::Scratch,
                "it is a writer's temporary file or checksum",
            )
        } else if is_file_key(key) {
            Kind::File
        } else if lies_in(&OTHER_FORMATS) {
            Kind::LeftBehind(Reason::OtherFormat, "it is another table format's metadata")
        } else if key.starts_with("service/") {
            Kind::LeftBehind(
                Reason::Withheld,
                "it holds the address of a service of the source",
            )
        } else if name.ends_with("_SUCCESS") {
            // `SuccessFileMarkDoneAction` and `SuccessFileTagCallback` write these without an
            // event, so a copy would be late, or would outlast its partition.
            Kind::LeftBehind(
                Reason::Withheld,
                "it is a signal to the source's downstream jobs",
            )
        } else if lies_in(&LISTED_FOLDERS) {
            Kind::Stray
        } else {
            Kind::Unknown
        }
    }
}

/// The path of the table that this key shows to be one.
fn table_marked_by(key: &str) -> Option<&str> {
    if let Some((table, name)) = Name::split(key) {
        return matches!(name.item, Item::Schema(_)).then_some(table);
    }
    let markers = [reserved::MARKER, ".hoodie/hoodie.properties"];
    let folder = markers.iter().find_map(|marker| key.strip_suffix(marker))?;
    folder.strip_suffix('/')
}

fn is_scratch(key: &str, is_among_records: bool) -> bool {
    let name = last_segment(key).1;
    is_temporary(name)
        || is_among_records && name.ends_with(".tmp")
        || name.starts_with('.') && name.ends_with(".crc")
        || key.split('/').any(|segment| segment == "_temporary")
}
