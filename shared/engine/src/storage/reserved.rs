//! Names under `.lakemirror/`, the folder that lakemirror keeps in each mirrored table.
//!
//! A kept key gets `_` before each segment, `%2E` for a leading dot and `~tag` at its end, so that
//! no engine or event rule takes it for a table, a partition or a commit.

use sha2::{Digest, Sha256};

use crate::storage::store::Transfer;

pub const FOLDER: &str = ".lakemirror/";
pub const MARKER: &str = ".lakemirror/marker.json";
pub const ASIDE: &str = ".lakemirror/aside/";
pub const GENERATIONS: &str = ".lakemirror/generations/";
/// The redo plan and what it needs; emptied when the plan is finished.
pub const WORK: &str = ".lakemirror/work/";
pub const REDO: &str = ".lakemirror/work/redo.json";

pub fn is_reserved(key: &str) -> bool {
    key.starts_with(FOLDER) || key.contains("/.lakemirror/")
}

/// Where an undone or overwritten object is kept. Other bytes get another name.
pub fn aside(generation: u32, object: &Transfer) -> String {
    let tag = short_digest(&format!(
        "{}/{}",
        object.etag.as_deref().unwrap_or(""),
        object.size
    ));
    format!("{ASIDE}{generation}/{}~{tag}", encode(&object.key))
}

/// Where an object of a retired generation is kept.
pub fn retired(generation: u32, key: &str) -> String {
    format!("{GENERATIONS}{generation}/{}~kept", encode(key))
}

pub(crate) fn staged(key: &str) -> String {
    format!("{WORK}staged/{}~staged", encode(key))
}

pub(crate) fn deferred(name: &str) -> String {
    format!("{WORK}deferred/{}.json", encode(name))
}

/// The generation and original key of something set aside or retired.
pub fn original(kept: &str) -> Option<(u32, String)> {
    let rest = kept
        .strip_prefix(ASIDE)
        .or_else(|| kept.strip_prefix(GENERATIONS))?;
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
            assert_eq!(original(&kept), Some((3, key)));
        }
    }
}
