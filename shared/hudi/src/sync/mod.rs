//! Bringing one timeline of the mirror up to its source's. Both scopes build on this.
//!
//! [`Pair::observe`] looks at both sides, [`Changes::find`] explains every difference, and the
//! scope decides the order of the writes.

mod archives;
mod changes;
mod explain;
mod lsm;
mod observe;
mod pair;
mod seen;
pub(crate) mod stages;

pub(crate) use changes::{Changes, Verdict, lacks_content};
pub(crate) use explain::HistorySearch;
pub(crate) use observe::confirmation;
pub(crate) use pair::{Mirror, Pair};
pub(crate) use seen::Seen;

use lakemirror_engine::reader::ReadAhead;
use lakemirror_engine::{Depth, Object, Reader, Result};

/// Both sides of one plan, for reads that are made early.
pub(crate) struct Ahead {
    pub source: ReadAhead,
    pub mirror: ReadAhead,
}

/// Whether the mirror's copy has other bytes. Content is read only when times and sizes leave
/// doubt, as the ETags of two stores say nothing about each other.
pub(crate) async fn differs(
    (source, original): (&Reader, &Object),
    (mirror, copy): (&Reader, &Object),
    depth: Depth,
) -> Result<bool> {
    if original.size != copy.size {
        return Ok(true);
    }
    if original.size == 0 || !(depth == Depth::DeepResync || original.may_differ_from(copy)) {
        return Ok(false);
    }
    let (ours, theirs) =
        futures::try_join!(mirror.digest(&copy.key), source.digest(&original.key))?;
    Ok(ours != theirs)
}
