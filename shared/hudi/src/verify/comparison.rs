//! What the comparisons of two sides' metadata share.

use std::collections::BTreeMap;

use lakemirror_engine::Object;
use lakemirror_engine::verification::{Check, Verdict};

use super::findings::Findings;
use crate::diff::standing::Standing;
use crate::table::state::TableState;

pub(super) const NOT_YET: &str = "the mirror has not copied it yet";

pub(super) struct Comparison<'a> {
    pub check: Check<'a>,
    pub standing: &'a Standing,
    pub source: &'a TableState,
    pub findings: &'a mut Findings,
}

/// A difference is lag if the source's object was written after the copy.
pub(super) fn by_age(original: &Object, copy: &Object) -> Verdict {
    if original.modified > copy.modified {
        Verdict::Lag
    } else {
        Verdict::MirrorDamage
    }
}

pub(super) fn by_key(objects: Vec<Object>) -> BTreeMap<String, Object> {
    objects.into_iter().map(|it| (it.key.clone(), it)).collect()
}
