//! The names of the files in a partition.

use lakemirror_engine::location::{join_key, stays_inside};

use super::layout::file_name;
use super::timeline::is_digits;

pub const PARTITION_MARKER: &str = ".hoodie_partition_metadata";

/// A base file, or a log file with or without change data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataFile<'k> {
    /// Empty in a table without partitions.
    pub folder: &'k str,
    pub file_id: &'k str,
    /// The instant that wrote it. A log file of table version 6 carries its base file's instead.
    pub time: &'k str,
    pub is_log: bool,
    /// It is named like the empty log by which a file group of the metadata table exists.
    pub is_placeholder: bool,
}

impl<'k> DataFile<'k> {
    /// `fileId_token_time.ext` or `.fileId_time.log.version_token`.
    pub fn parse(key: &'k str) -> Option<Self> {
        let (folder, name) = split_folder(key);
        if is_scratch(name) {
            return None;
        }
        let (file_id, time, log_suffix) = match name.strip_prefix('.') {
            Some(log) => {
                let (stem, suffix) = log.rsplit_once(".log.")?;
                let (file_id, time) = stem.rsplit_once('_')?;
                (file_id, time, Some(suffix))
            }
            None => {
                let (stem, time) = name.rsplit_once('.')?.0.rsplit_once('_')?;
                let (file_id, token) = stem.rsplit_once('_')?;
                token
                    .split('-')
                    .all(is_digits)
                    .then_some((file_id, time, None))?
            }
        };
        is_digits(time).then_some(Self {
            folder,
            file_id,
            time,
            is_log: log_suffix.is_some(),
            is_placeholder: log_suffix == Some("1_0-0-0"),
        })
    }

    /// A file that a commit names in no form of Hudi's: a group of its own, with no time.
    pub(crate) fn alone(key: &'k str) -> Self {
        let (folder, file_id) = split_folder(key);
        Self {
            folder,
            file_id,
            time: "",
            is_log: false,
            is_placeholder: false,
        }
    }

    pub fn group(&self) -> FileGroup {
        (self.folder.to_owned(), self.file_id.to_owned())
    }
}

/// A folder and a file id.
pub type FileGroup = (String, String);

pub fn split_folder(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

pub fn is_partition_marker(key: &str) -> bool {
    let suffix = split_folder(key).1.strip_prefix(PARTITION_MARKER);
    matches!(suffix, Some("" | ".parquet" | ".orc"))
}

/// Checksums, macOS companions, and what writers rename into place.
pub fn is_scratch(name: &str) -> bool {
    let extension = name.rsplit('.').next().unwrap_or(name);
    let is_uuid =
        extension.len() == 36 && extension.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    matches!(extension, "crc" | "tmp" | "DS_Store") || name.starts_with("._") || is_uuid
}

/// The folder of a partition as metadata records it. Commits and cleans keep what the key
/// generator gave, such as `2024/01/`, and storage has the path as `StoragePath` normalises it.
pub(crate) fn partition_folder(partition: &str) -> String {
    let segments = partition.split('/').filter(|it| !matches!(*it, "" | "."));
    segments.collect::<Vec<_>>().join("/")
}

/// The key of a file that a clean, a rollback or a plan names. Their paths are bare or absolute,
/// and then name the source, so only the file's name is taken.
pub(crate) fn key_in_partition(partition: &str, path: &str) -> String {
    join_key(&partition_folder(partition), file_name(path))
}

/// Whether a path that metadata names is one where data may lie. As in
/// `FSUtils.constructAbsolutePath`, only a colon that ends its first level makes it a URL.
pub fn is_data_path(key: &str) -> bool {
    stays_inside(key)
        && !key
            .split_once('/')
            .is_some_and(|(first, _)| first.ends_with(':'))
        && key
            .split('/')
            .all(|segment| segment != ".hoodie" && segment != ".lakemirror")
}

/// The index that a path of the metadata table belongs to. Its properties name logical partitions
/// (`files`); its commits, cleans and rollbacks name physical folders, which in the bucketed
/// layout lie one level down (`files/000003`). A logical name maps to itself.
pub fn logical_partition(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

pub(crate) fn is_change_data(key: &str) -> bool {
    key.ends_with(".cdc")
}

/// What the logs of one file slice start with, and this one's place among them.
pub(crate) fn log_version(key: &str) -> Option<(&str, u64)> {
    let (slice, rest) = key
        .rsplit_once(".log.")
        .filter(|_| DataFile::parse(key).is_some())?;
    Some((slice, rest.split('_').next()?.parse().ok()?))
}
