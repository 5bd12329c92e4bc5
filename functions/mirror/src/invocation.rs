//! What the tasks of one invocation share.

use lakemirror_engine::Time;
use lakemirror_engine::fleet::Subscriptions;

use crate::deadline::Deadline;
use crate::function::Function;
use crate::metrics::Metrics;

pub struct Invocation<'a> {
    pub function: &'a Function,
    pub subscriptions: &'a Subscriptions,
    pub deadline: Deadline,
    pub metrics: Metrics,
}

impl Invocation<'_> {
    pub fn now(&self) -> Time {
        self.function.engine.clock.now()
    }
}
