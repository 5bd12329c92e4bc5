//! What the judge reads from a key, and how Paimon finds a table's newest snapshot.

use crate::Files;

pub const FIRST_SCHEMA: &str = "schema/schema-0";

/// A snapshot, tag or changelog, with the folder of its line.
pub enum Root<'k> {
    Snapshot(&'k str),
    Tag(&'k str),
    Changelog,
}

impl<'k> Root<'k> {
    pub fn of(key: &'k str) -> Option<Self> {
        let line = |marker| Some(key.split_once(marker)?.0);
        (line("snapshot/snapshot-").map(Self::Snapshot))
            .or(line("tag/tag-").map(Self::Tag))
            .or(line("changelog/changelog-").map(|_| Self::Changelog))
    }
}

pub fn is_data(key: &str) -> bool {
    key.starts_with("p=") || key.starts_with("index/")
}

pub fn is_hint(key: &str) -> bool {
    key.ends_with("/LATEST") || key.ends_with("/EARLIEST")
}

/// The folder and id of a snapshot or a changelog.
pub fn numbered(key: &str) -> Option<(&str, u64)> {
    let (folder, id) = key.rsplit_once('-')?;
    let is_chain = folder.ends_with("snapshot/snapshot") || folder.ends_with("changelog/changelog");
    Some((folder, id.parse().ok().filter(|_| is_chain)?))
}

/// `HintFileUtils.findLatest`, which trusts the hint unless the next snapshot exists.
pub fn latest(files: &Files) -> Option<u64> {
    let hint = files
        .get("snapshot/LATEST")
        .and_then(|id| str::from_utf8(id).ok()?.parse().ok());
    let listed = files
        .keys()
        .filter_map(|key| key.strip_prefix("snapshot/snapshot-")?.parse().ok());
    hint.filter(|id: &u64| !files.contains_key(&format!("snapshot/snapshot-{}", id + 1)))
        .or(listed.max())
}
