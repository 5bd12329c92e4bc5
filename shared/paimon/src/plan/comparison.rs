//! Both sides' records and their difference, from which either kind of plan starts.

use lakemirror_engine::Context;

use crate::diff::RecordDiff;
use crate::diff::losses::Losses;
use crate::names::Name;
use crate::records::Records;

pub struct Comparison<'r> {
    pub context: Context<'r>,
    pub source: Records<'r>,
    pub mirror: Records<'r>,
    pub diff: RecordDiff,
    /// The source's [`Records::heads`]; empty while the plan has had no need of its schema.
    pub heads: Vec<Name>,
}

impl Comparison<'_> {
    pub fn losses(&self) -> Losses<'_> {
        Losses {
            source: &self.source,
            mirror: &self.mirror,
            scope: self.context.scope,
            are_accepted: self.context.depth.is_resync(),
        }
    }
}
