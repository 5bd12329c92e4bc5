//! How one generation of the table is set up.

use lakemirror_engine::Scope;

use crate::rng::Rng;

#[derive(Clone, Copy, Default)]
pub(super) struct Config {
    pub merge_on_read: bool,
    /// A new file group begins with a log, as under Flink or a bucket index.
    pub log_only_groups: bool,
    /// The catalog removes a dropped partition's folder itself, as Flink's does, and no clean ever
    /// names its files.
    pub removes_folders: bool,
    pub metadata_table: bool,
    pub change_data: bool,
    /// Commits that stay active, and whose files the cleaner keeps.
    pub active_commits: usize,
    pub retained_commits: usize,
    /// Parquets of one level that are merged.
    pub merged_parquets: usize,
    pub archiving: Archiving,
}

/// When a V1 archive becomes visible.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Archiving {
    /// On S3 the file is closed, and so appears, only after the deletes.
    #[default]
    AfterDeletes,
    BeforeDeletes,
    /// HDFS appends to the last file.
    Appending,
}

impl Config {
    pub fn draw(rng: &mut Rng, scope: Scope, stressed: &[&str]) -> Self {
        use Archiving::{AfterDeletes, Appending, BeforeDeletes};
        let is = |word| stressed.contains(&word);
        let metadata_tables = if scope == Scope::Table { 70 } else { 4 };
        let merge_on_read = rng.percent(50) || is("merge-on-read") || is("log-only groups");
        let wants_metadata_table = rng.percent(metadata_tables) && !is("plain listing");
        let metadata_table = wants_metadata_table || is("index") || is("listing table");
        Self {
            merge_on_read,
            log_only_groups: merge_on_read && (rng.percent(25) || is("log-only groups")),
            removes_folders: !metadata_table && (rng.percent(40) || is("removed folders")),
            metadata_table,
            change_data: rng.percent(10),
            active_commits: match rng.pick(&[1, 2, 2, 3]) {
                _ if is("short timeline") => 1,
                commits => commits,
            },
            retained_commits: rng.pick(&[1, 1, 2]),
            merged_parquets: rng.pick(&[2, 2, 3]),
            archiving: match rng.pick(&[AfterDeletes, AfterDeletes, BeforeDeletes, Appending]) {
                _ if is("late archives") => AfterDeletes,
                _ if is("appended archives") => Appending,
                archiving => archiving,
            },
        }
    }
}
