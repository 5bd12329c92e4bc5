//! Whether a copy has the bytes of its original.

use lakemirror_engine::{Depth, Object, Reader, Result};

/// Content is read only when times and sizes leave doubt, as the ETags of two stores say nothing
/// about each other. An original that went since its listing was not rewritten.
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
    Ok(theirs.is_some() && ours != theirs)
}
