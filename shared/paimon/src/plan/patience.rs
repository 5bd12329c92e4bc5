//! Waiting out the moments in which a healthy table looks damaged.

use std::time::Duration;

use lakemirror_engine::format::Grace;
use lakemirror_engine::{Context, Next, Problem};

use crate::cursor::{Doubt, PaimonCursor};

/// How long the source may stand still in the middle of an operation. Paimon's requests follow one
/// another at once.
const GRACE: Duration = Duration::from_secs(10);

/// Notes a doubt in the cursor, and says when to look again, unless it has lasted.
pub fn wait_out(
    context: Context<'_>,
    cursor: &mut PaimonCursor,
    about: String,
    seen: &Problem,
) -> Option<Next> {
    let known = cursor.doubt.take().filter(|doubt| doubt.about == about);
    let grace = Grace::new(GRACE, known.map(|doubt| doubt.since), context.now);
    let since = grace.since;
    cursor.doubt = Some(Doubt { about, since });
    let left = grace.left(context.now)?;
    (!context.depth.is_resync()).then(|| source_is_changing(seen, left))
}

pub fn source_is_changing(seen: &Problem, look_again: Duration) -> Next {
    let reason = format!("the source is changing ({}: {})", seen.object, seen.cause);
    Next::Recheck(reason, look_again)
}
