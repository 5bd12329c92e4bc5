//! Both sides of one plan, for reads that are made early to save a round trip.

use lakemirror_engine::Context;
use lakemirror_engine::reader::ReadAhead;

pub(super) struct Ahead {
    pub source: ReadAhead,
    pub mirror: ReadAhead,
}

impl Ahead {
    pub fn new(context: &Context<'_>) -> Self {
        Self {
            source: ReadAhead::new(context.source),
            mirror: ReadAhead::new(context.mirror),
        }
    }
}
