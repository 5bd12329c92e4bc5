//! The files that a commit wrote, and the file groups that it replaced.

use lakemirror_avro::{ITEM, Leaf};
use lakemirror_engine::location::stays_inside;

use crate::table::data_file::{
    DataFile, FileGroup, is_data_path, key_in_partition, partition_folder, split_folder,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Relative to the table, unless the commit points outside it.
    pub path: String,
    pub size: u64,
    /// It proves that its partition existed before. A log does not: `HoodieAppendHandle` gives
    /// the first log of a new file group the commit's own time as its `prevCommit`.
    pub has_predecessor: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Wrote(Written),
    Replaced(FileGroup),
    /// The table keeps its schemas in `.hoodie/.schema/`.
    HasSchemaHistory,
}

/// Turns the leaves of a commit, deltacommit or replacecommit into facts, one write at a time.
#[derive(Default)]
pub struct CommitDecoder {
    current: Written,
}

impl CommitDecoder {
    pub fn visit(&mut self, path: &[&str], leaf: Leaf<'_>) -> Option<Fact> {
        match (path, leaf) {
            (["partitionToWriteStats", partition, ITEM, field @ ..], _) => {
                return self.visit_write(partition, field, leaf);
            }
            (["partitionToReplaceFileIds", partition, ITEM], Leaf::Text(file_id)) => {
                return Some(Fact::Replaced((
                    partition_folder(partition),
                    file_id.to_owned(),
                )));
            }
            (["extraMetadata", "latest_schema"], _) => return Some(Fact::HasSchemaHistory),
            _ => {}
        }
        None
    }

    fn visit_write(&mut self, partition: &str, field: &[&str], leaf: Leaf<'_>) -> Option<Fact> {
        match (field, leaf) {
            (["path"], Leaf::Text(path)) => self.current.path = stored_path(partition, path),
            (["fileSizeInBytes"], Leaf::Integer(size)) => {
                self.current.size = size.try_into().unwrap_or(0)
            }
            (["prevCommit"], Leaf::Text(time)) => {
                self.current.has_predecessor = !matches!(time, "null" | "")
            }
            (["cdcStats", path], Leaf::Integer(size)) => {
                return Some(Fact::Wrote(Written {
                    path: stored_path(partition, path),
                    size: size.try_into().unwrap_or(0),
                    has_predecessor: true,
                }));
            }
            // A write without a path is a partition that was only dropped.
            ([], Leaf::End) => {
                let mut written = std::mem::take(&mut self.current);
                written.has_predecessor &= !is_log(&written.path);
                return (!written.path.is_empty()).then_some(Fact::Wrote(written));
            }
            _ => {}
        }
        None
    }
}

fn is_log(path: &str) -> bool {
    DataFile::parse(path).is_some_and(|file| file.is_log)
}

/// The path of a log is its partition as recorded and its name, joined without normalising
/// (`HoodieAppendHandle`, `HoodieCDCLogger`).
fn stored_path(partition: &str, path: &str) -> String {
    if stays_inside(path) || (path.starts_with('/') && !is_log(path)) {
        return path.to_owned();
    }
    let key = key_in_partition(partition, path);
    let is_in_partition = partition_folder(split_folder(path).0) == partition_folder(partition);
    match is_in_partition && is_data_path(&key) {
        true => key,
        false => path.to_owned(),
    }
}

/// Whether this leaf names a change file that Hudi may have deleted as a stray. In a partition that
/// ends with a slash its path has two, and so matches no marker (`HoodieTable.reconcileAgainstMarkers`).
pub(crate) fn names_a_stray(path: &[&str]) -> bool {
    matches!(path, ["partitionToWriteStats", _, ITEM, "cdcStats", file] if file.contains("//"))
}
