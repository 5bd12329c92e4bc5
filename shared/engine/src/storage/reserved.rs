//! Names under `.lakemirror/`, the folder that lakemirror keeps in each mirrored table.
//!
//! A kept key gets `_` before each segment, `%2E` for a leading dot and `~tag` at its end, so that
//! no engine or event rule takes it for a table, a partition or a commit.

use sha2::{Digest, Sha256};

use crate::clock::Time;
use crate::storage::store::Transfer;

pub const FOLDER: &str = ".lakemirror/";
pub const MARKER: &str = ".lakemirror/marker.json";
pub const ASIDE: &str = ".lakemirror/aside/";
pub const GENERATIONS: &str = ".lakemirror/generations/";
/// Data that left a replica, until it expires.
pub const KEPT: &str = ".lakemirror/kept/";
/// One record for each purge.
pub const PURGES: &str = ".lakemirror/purges/";
/// In the destination of a restore, until that is finished.
pub const RESTORING: &str = ".lakemirror/restoring/";
const MOMENT: &str = "%Y%m%d%H%M%S%3f";
/// The redo plan and what it needs; emptied when the plan is finished.
pub const WORK: &str = ".lakemirror/work/";
pub const REDO: &str = ".lakemirror/work/redo.json";
/// Objects that are about to be copied to their keys, and notices of deletes.
pub(crate) const DRAFTS: &str = ".lakemirror/drafts/";

pub fn is_reserved(key: &str) -> bool {
    key.starts_with(FOLDER) || key.contains("/.lakemirror/")
}

/// Where an undone or overwritten object is kept. Other bytes get another name.
pub fn aside(generation: u32, object: &Transfer) -> String {
    format!("{ASIDE}{}", tagged(generation, object))
}

/// Where data that leaves a replica is kept. The moment is in the name, as a folder's copy has the
/// time of its original.
pub(crate) fn kept(generation: u32, object: &Transfer, left: Time) -> String {
    let start = kept_prefix(generation, object);
    format!("{start}{}", left.format(MOMENT))
}

/// What every kept copy of these bytes starts with.
pub(crate) fn kept_prefix(generation: u32, object: &Transfer) -> String {
    format!("{KEPT}{}-", tagged(generation, object))
}

/// When an object under [`KEPT`] left the table.
pub fn left_at(kept: &str) -> Option<Time> {
    let (_, digits) = kept.strip_prefix(KEPT)?.rsplit_once('-')?;
    parse_moment(digits)
}

fn parse_moment(digits: &str) -> Option<Time> {
    let time = chrono::NaiveDateTime::parse_from_str(digits, MOMENT);
    Some(time.ok()?.and_utc())
}

fn tagged(generation: u32, object: &Transfer) -> String {
    let etag = object.etag.as_deref().unwrap_or("");
    let tag = short_digest(&format!("{etag}/{}", object.size));
    format!("{generation}/{}~{tag}", encode(&object.key))
}

/// Where an object of a retired generation is kept.
pub fn retired(generation: u32, key: &str) -> String {
    format!("{}{}~kept", retired_folder(generation), encode(key))
}

pub(crate) fn retired_folder(generation: u32) -> String {
    format!("{GENERATIONS}{generation}/")
}

pub(crate) fn staged(key: &str) -> String {
    format!("{WORK}staged/{}~staged", encode(key))
}

pub(crate) fn draft(key: &str) -> String {
    format!("{DRAFTS}{}~draft", encode(key))
}

/// Where deletes are listed that can land `until` then.
pub(crate) fn notice(until: Time, author: &str) -> String {
    let (until, author) = (until.format(MOMENT), short_digest(author));
    format!("{DRAFTS}{until}-{author}~notice")
}

/// `None` for what is no notice.
pub fn notice_until(key: &str) -> Option<Time> {
    let name = key.strip_prefix(DRAFTS)?.strip_suffix("~notice")?;
    parse_moment(name.split_once('-')?.0)
}

pub(crate) fn deferred(name: &str) -> String {
    format!("{WORK}deferred/{}.json", encode(name))
}

/// The generation and original key of something set aside, retired or kept.
pub fn original(kept: &str) -> Option<(u32, String)> {
    let folders = [ASIDE, GENERATIONS, KEPT];
    let rest = folders.iter().find_map(|it| kept.strip_prefix(it))?;
    let (generation, rest) = rest.split_once('/')?;
    let (encoded, _tag) = rest.rsplit_once('~')?;
    let decode = |segment: &str| {
        Some(
            segment
                .strip_prefix('_')?
                .replace("%2E", ".")
                .replace("%25", "%"),
        )
    };
    let segments: Option<Vec<String>> = encoded.split('/').map(decode).collect();
    Some((generation.parse().ok()?, segments?.join("/")))
}

/// Twelve hex digits that stand for `text`.
pub fn short_digest(text: &str) -> String {
    let first_bytes = Sha256::digest(text).into_iter().take(6);
    let number = first_bytes.fold(0u64, |number, byte| number << 8 | u64::from(byte));
    format!("{number:012x}")
}

/// Stands for `text` in a set that is too large to hold the texts themselves.
pub fn fingerprint(text: &str) -> u128 {
    let first_bytes = Sha256::digest(text).into_iter().take(16);
    first_bytes.fold(0, |number, byte| number << 8 | u128::from(byte))
}

fn encode(key: &str) -> String {
    let segment = |segment: &str| {
        let escaped = segment.replace('%', "%25");
        match escaped.strip_prefix('.') {
            Some(rest) => format!("_%2E{rest}"),
            None => format!("_{escaped}"),
        }
    };
    key.split('/').map(segment).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_kept_name_hides_its_segments_and_reads_back(key in "([.a~_/]|%2E|%25|%){1,12}") {
            let kept = retired(3, &key);
            assert!(!kept.contains("/."));
            assert_eq!(original(&kept), Some((3, key.clone())));

            let left = Time::from_timestamp_millis(1_800_000_000_123).unwrap();
            let object = Transfer { key: key.clone(), size: 1, etag: None };
            let expiring = super::kept(3, &object, left);
            assert_eq!((original(&expiring), left_at(&expiring)), (Some((3, key)), Some(left)));
        }
    }
}
