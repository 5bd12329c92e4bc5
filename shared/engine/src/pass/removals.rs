//! A scheduled scrub's wait before it removes what the source lacks. The start of an `rm -r`, or
//! of an operation that is not yet recorded, looks just like a file that the mirror kept by mistake.

use std::time::Duration;

use crate::format::Grace;
use crate::format::plan::{Next, Plan, Write};
use crate::pass::table::Pass;
use crate::state::scrubs::{Removal, ScrubSchedule};
use crate::storage::reserved::short_digest;

/// As long as a source gets to finish anything else that looks like a loss while it runs.
const GRACE: Duration = Duration::from_secs(20);

impl Pass<'_> {
    /// What to do in place of a piece that removes objects, until a look that began after the
    /// grace finds the same ones. Whoever asks for a single scrub is not kept waiting.
    pub fn wait_before_removal(&mut self, piece: &Plan) -> Option<Next> {
        let deletes = piece
            .writes()
            .filter(|it| matches!(it, Write::Delete { .. }));
        let keys: Vec<&str> = deletes.map(Write::key).collect();
        let earlier = self.checkpoint.scrubs.removal.take();
        if keys.is_empty() || matches!(self.engine.scrubs, ScrubSchedule::Once(_)) {
            return None;
        }
        let digest = short_digest(&keys.join("\n"));
        let same = earlier.filter(|it| it.digest == digest);
        let grace = Grace::new(GRACE, same.map(|it| it.since), self.now());
        let look_began = self.marker_read;
        grace.left(look_began)?;
        let (since, left) = (grace.since, grace.left(self.now()).unwrap_or_default());
        self.checkpoint.scrubs.removal = Some(Removal { digest, since });
        let reason = "waiting to see whether the source goes on losing files".to_owned();
        Some(Next::Recheck(reason, left))
    }
}
