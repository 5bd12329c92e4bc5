//! A stretch of keys outside `.hoodie/`, as a source and its mirror have them.

use lakemirror_engine::location::join_key;
use lakemirror_engine::verification::{KeyRange, Pair, Pairs};
use lakemirror_engine::{Object, Reader};

use crate::table::data_file::FileGroup;
use crate::table::layout::META;

/// Each range costs one reading of the commits, and is held in memory.
pub(crate) const FILES_PER_RANGE: usize = 100_000;

/// Whose objects of a range are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Source,
    Mirror,
}

impl Holder {
    pub fn object(self, pair: &Pair) -> Option<&Object> {
        match self {
            Self::Source => pair.source.as_ref(),
            Self::Mirror => pair.mirror.as_ref(),
        }
    }
}

/// Both sides' objects outside `.hoodie/`, from the first key after `after`.
pub(crate) fn data_objects(source: Option<&Reader>, mirror: &Reader, after: Option<&str>) -> Pairs {
    Pairs::new(source, mirror, "")
        .after(after)
        .skipping(&[META])
}

/// The pairs whose keys start with `prefix`, unless some could lie outside the range.
pub(super) fn all_under<'r>(range: &'r KeyRange, prefix: &str) -> Option<&'r [Pair]> {
    let is_cut = range
        .end
        .as_ref()
        .is_some_and(|end| end.starts_with(prefix));
    let rest = &range.pairs[range.pairs.partition_point(|it| it.key.as_str() < prefix)..];
    let under = &rest[..rest.partition_point(|it| it.key.starts_with(prefix))];
    (range.spans(prefix) && !is_cut).then_some(under)
}

/// Whether the group's base files or its logs, which sort far apart, can lie in the range.
pub(super) fn touches(range: &KeyRange, (folder, file_id): &FileGroup) -> bool {
    ["", "."].iter().any(|dot| {
        let prefix = join_key(folder, &format!("{dot}{file_id}_"));
        let after = range.after.as_ref();
        range.spans(&prefix) || after.is_some_and(|after| after.starts_with(&prefix))
    })
}
