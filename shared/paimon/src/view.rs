//! The part of a table's files that one look takes in, so that memory does not grow with the table.
//! Lists and manifests are in every view.

use std::collections::BTreeSet;

use lakemirror_engine::verification::KeyRange;
use lakemirror_engine::{Object, reserved};

use crate::layout::{File, Tier};
use crate::names::last_segment;
use crate::partition::Partitioning;

pub enum View {
    All,
    /// One of `count` parts of about equal size.
    Shard {
        index: u64,
        count: u64,
    },
    Window(Window),
}

/// A range of keys, and single keys outside it.
pub struct Window {
    range: Option<KeyRange>,
    keys: BTreeSet<String>,
    /// What lies in the range, by name and size.
    objects: Vec<Object>,
}

impl Window {
    pub fn new(range: Option<&KeyRange>, keys: BTreeSet<String>) -> Self {
        let pairs = range.iter().flat_map(|range| &range.pairs);
        let listed = pairs.filter_map(|pair| pair.source.as_ref().or(pair.mirror.as_ref()));
        let mut objects: Vec<Object> = listed.cloned().collect();
        objects.sort_by(|left, right| name_and_size(left).cmp(&name_and_size(right)));
        let bounds = |range: &KeyRange| KeyRange {
            after: range.after.clone(),
            end: range.end.clone(),
            pairs: Vec::new(),
        };
        Self {
            range: range.map(bounds),
            keys,
            objects,
        }
    }
}

fn name_and_size(object: &Object) -> (&str, u64) {
    (last_segment(&object.key).1, object.size)
}

impl View {
    pub fn shows_key(&self, key: &str) -> bool {
        let is_inside = match self {
            Self::All => true,
            Self::Shard { index, count } => {
                reserved::fingerprint(key) % u128::from(*count) == u128::from(*index)
            }
            Self::Window(Window { range, keys, .. }) => {
                range.as_ref().is_some_and(|range| range.spans(key)) || keys.contains(key)
            }
        };
        is_inside || Tier::of(key) != Tier::Data
    }

    /// Every view shows an external file, as one is enough to refuse the table.
    pub fn shows(&self, file: &File) -> bool {
        file.external || self.shows_key(&file.key)
    }

    /// The objects in view that may be `file`, under another key.
    pub fn lookalikes<'v>(
        &'v self,
        file: &'v File,
        partitioning: &'v Partitioning,
    ) -> impl Iterator<Item = &'v Object> {
        let objects = match self {
            Self::Window(window) => &window.objects[..],
            Self::All | Self::Shard { .. } => &[],
        };
        let name = last_segment(&file.key).1;
        let (least, most) = (file.size.unwrap_or(0), file.size.unwrap_or(u64::MAX));
        let first = objects.partition_point(|object| name_and_size(object) < (name, least));
        let namesakes = objects[first..].iter();
        namesakes
            .take_while(move |object| name_and_size(object) <= (name, most))
            .filter(move |object| file.could_be(object, partitioning))
    }
}
