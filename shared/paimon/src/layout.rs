//! Where the files that metadata names lie.

use std::sync::Arc;

use lakemirror_engine::Object;
use lakemirror_engine::location::{join_key, stays_inside};
use lakemirror_engine::reserved::is_reserved;

use crate::metadata::{Entry, IndexEntry, Schema};
use crate::names::{INDEXES, MANIFESTS, STATISTICS, last_segment};
use crate::partition::Partitioning;

const POSTPONE_BUCKET: i32 = -2;
/// This extra file lists blobs that the rows of its data file name by their absolute paths.
const BLOB_REFERENCES: &str = ".blobref";

/// In the order in which files are copied; they are deleted in the reverse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Data,
    Manifest,
    List,
}

impl Tier {
    pub fn of(key: &str) -> Self {
        match last_segment(key) {
            ("manifest", name) if name.starts_with("manifest-list-") => Self::List,
            ("manifest", _) => Self::Manifest,
            _ => Self::Data,
        }
    }
}

/// A write-once file, as metadata names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub key: Arc<str>,
    pub size: Option<u64>,
    /// Paimon expires it while its data file is live: a changelog of Flink Table Store 0.2.
    pub expires_early: bool,
    /// It lies outside the table, or depends on a file by its absolute path; `key` says which.
    pub external: bool,
}

impl File {
    fn new(folder: &str, name: &str, size: Option<u64>) -> Self {
        let key = join_key(folder.trim_end_matches('/'), name);
        Self {
            external: name.is_empty()
                || name.contains('/')
                || name.ends_with(BLOB_REFERENCES)
                || !stays_inside(&key)
                || is_reserved(&key)
                || key.contains(":/"),
            key: key.into(),
            size,
            expires_early: false,
        }
    }

    fn external(path: &str) -> Self {
        Self {
            key: path.into(),
            size: None,
            expires_early: false,
            external: true,
        }
    }

    pub fn manifest(name: &str, size: Option<u64>) -> Self {
        Self::new(MANIFESTS, name, size)
    }

    pub fn statistics(name: &str) -> Self {
        Self::new(STATISTICS, name, None)
    }

    /// Whether an object of this size can be the whole file.
    pub fn fits(&self, size: u64) -> bool {
        self.size.is_none_or(|named| size >= named)
    }

    /// Whether `object`, which has this file's name and another key, may be this file.
    pub fn could_be(&self, object: &Object, partitioning: &Partitioning) -> bool {
        // A branch may keep its indexes beside the data while the main branch does not.
        let is_index = self.key.starts_with(INDEXES) || object.key.starts_with(INDEXES);
        let is_in_place = bucket_of(&self.key) == bucket_of(&object.key)
            && partitioning.may_respell(&self.key, &object.key);
        self.size.is_none_or(|size| size == object.size) && (is_index || is_in_place)
    }
}

/// The name of the bucket folder that a key lies in, if it lies in one.
pub fn bucket_of(key: &str) -> Option<&str> {
    let folder = last_segment(last_segment(key).0).1;
    let id = folder.strip_prefix("bucket-")?;
    (id == "postpone" || id.parse::<i32>().is_ok()).then_some(folder)
}

/// Whether a key is in a folder where Paimon keeps write-once files.
pub fn is_file_key(key: &str) -> bool {
    bucket_of(key).is_some() || matches!(last_segment(key).0, "manifest" | "index" | "statistics")
}

/// A folder as Paimon's `Path` resolves it: without empty, `.` and inner `..` segments.
fn normalised(folder: &str) -> String {
    let mut segments = Vec::from_iter(folder.starts_with('/').then_some(""));
    for segment in folder.split('/') {
        match (segment, segments.last()) {
            ("" | ".", _) => {}
            ("..", Some(&last)) if last != ".." && !last.is_empty() => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    match segments[..] {
        [""] => "/".to_owned(),
        _ => segments.join("/"),
    }
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub partitioning: Partitioning,
    data_folder: String,
    indexes_beside_data: bool,
    has_primary_key: bool,
}

impl Layout {
    pub fn of(schema: &Schema) -> Self {
        let data_folder = schema.option("data-file.path-directory").unwrap_or("");
        Self {
            partitioning: Partitioning::of(schema),
            data_folder: normalised(data_folder),
            has_primary_key: !schema.primary_keys.is_empty(),
            indexes_beside_data: schema.is_on("index-file-in-data-file-dir"),
        }
    }

    fn bucket_folder(&self, partition: &[u8], bucket: i32) -> String {
        let partition = join_key(&self.data_folder, &self.partitioning.folder(partition));
        match bucket {
            POSTPONE_BUCKET => join_key(&partition, "bucket-postpone"),
            _ => join_key(&partition, &format!("bucket-{bucket}")),
        }
    }

    /// An entry's data file, then its extra files.
    pub fn files_of(&self, entry: &Entry) -> Vec<File> {
        let file = &entry.file;
        if let Some(path) = &file.external_path {
            return vec![File::external(path)];
        }
        let folder = self.bucket_folder(&entry.partition, entry.bucket);
        let main = match compacted_changelog(&file.name) {
            Some((bucket, name)) => {
                File::new(&self.bucket_folder(&entry.partition, bucket), &name, None)
            }
            None => File::new(&folder, &file.name, file.size.try_into().ok()),
        };
        let extras = file.extra_files.iter().map(|name| File {
            expires_early: name.starts_with("changelog-") && !file.name.starts_with("changelog-"),
            ..File::new(&folder, name, None)
        });
        std::iter::once(main).chain(extras).collect()
    }

    /// Only a global index stays in `index/` when the others lie beside the data. The secondary
    /// indexes of a primary-key table look like global ones, but `IndexFileHandler` gives them
    /// their bucket's folder.
    pub fn index_file(&self, entry: &IndexEntry) -> File {
        let is_of_bucket = !entry.global || self.has_primary_key;
        let size = Some(entry.size);
        match &entry.external_path {
            Some(path) => File::external(path),
            None if self.indexes_beside_data && is_of_bucket => File::new(
                &self.bucket_folder(&entry.partition, entry.bucket),
                &entry.name,
                size,
            ),
            None => File::new(INDEXES, &entry.name, size),
        }
    }
}

/// `compacted-changelog-X$B-L-OFFSET-LENGTH.ext` is a slice of `compacted-changelog-X$B-L.ext`
/// in bucket B (`CompactedChangelogPathResolver`).
fn compacted_changelog(name: &str) -> Option<(i32, String)> {
    let (id, rest) = name.strip_prefix("compacted-changelog-")?.split_once('$')?;
    let (numbers, extension) = rest.split_once('.')?;
    let mut numbers = numbers.split('-');
    let (bucket, length) = (numbers.next()?, numbers.next()?);
    let whole = format!("compacted-changelog-{id}${bucket}-{length}.{extension}");
    Some((bucket.parse().ok()?, whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_of_a_compacted_changelog_is_found_in_its_whole() {
        let whole = "compacted-changelog-ab-cd$3-100.cc-parquet";
        for name in [whole, "compacted-changelog-ab-cd$3-100-100-40.cc-parquet"] {
            assert_eq!(compacted_changelog(name), Some((3, whole.to_owned())));
        }
        assert_eq!(compacted_changelog("changelog-ab-0.parquet"), None);
    }

    #[test]
    fn a_data_folder_is_resolved_as_paimon_does_it() {
        for (option, folder) in [
            ("./data", "data"),
            ("a//b/./", "a/b"),
            ("a/../b", "b"),
            (".", ""),
            ("a/../../b", "../b"),
            ("/a", "/a"),
            ("/", "/"),
        ] {
            assert_eq!(normalised(option), folder);
        }
    }

    #[test]
    fn names_that_leave_the_table_are_external() {
        for (folder, name) in [
            ("bucket-0", "../../x"),
            ("bucket-0", ".."),
            ("bucket-0", ""),
            ("bucket-0", "data-0.parquet.blobref"),
            ("../bucket-0", "x"),
            ("/data/bucket-0", "x"),
            ("file:/data/bucket-0", "x"),
            (".lakemirror/bucket-0", "x"),
        ] {
            assert!(File::new(folder, name, None).external, "{folder} {name}");
        }
        assert!(!File::new("k=a%3A/bucket-0", "x", None).external);
    }
}
