//! Running pass after pass in one process, where there is no queue, until a table settles.

use std::time::Duration;

use crate::clock::Time;
use crate::engine::{Budget, Engine, Outcome, Report};
use crate::format::Scope;
use crate::format::totals::Totals;

/// How long a pass under an expiring lease may start writes. It bounds the wait after a kill.
const SLICE: Duration = Duration::from_secs(30);
const LONGEST_SLICE: Duration = Duration::from_secs(3600);
/// The time for a request that started at the end of a slice.
const LAST_REQUEST: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Decides each pass's budget, and what follows it. The caller runs the passes and sleeps.
#[derive(Clone, Debug)]
pub struct Settling {
    patience: Duration,
    slice: Duration,
    pause: Duration,
    waiting_since: Option<Time>,
}

/// What follows a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The table has settled or failed, or has waited for too long.
    Stop,
    /// Run another pass after `pause`.
    Again {
        pause: Duration,
        /// With this pause the wait becomes long enough to tell a person of it.
        is_worth_telling: bool,
    },
}

impl Settling {
    /// `patience` bounds a wait for another run's lease, or for the source's writer.
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            slice: SLICE,
            pause: FIRST_PAUSE,
            waiting_since: None,
        }
    }

    pub fn budget(&self, engine: &Engine, scope: Scope, owner: String) -> Budget {
        // Conditional writes stop a frozen pass in scope `timeline` only, so a replica's lease
        // must not expire. In a state store that is not shared, every lease ends with its process.
        let stop_at = engine.clock.now() + self.slice;
        match engine.state.is_shared() && scope == Scope::Timeline {
            true => Budget::until(owner, stop_at, stop_at + LAST_REQUEST),
            false => Budget::unlimited(owner),
        }
    }

    pub fn after(&mut self, report: &Report, now: Time) -> Turn {
        let wrote = report.totals != Totals::default();
        let pause = match report.outcome {
            Outcome::Settled | Outcome::Failed => return Turn::Stop,
            Outcome::Unfinished(Duration::ZERO) => {
                // Planning alone may take longer than a slice.
                if !wrote {
                    self.slice = LONGEST_SLICE.min(self.slice * 2);
                }
                self.waiting_since = None;
                return Turn::Again {
                    pause: Duration::ZERO,
                    is_worth_telling: false,
                };
            }
            // The lease that it waits for is this run's own, so patience does not come into it.
            Outcome::Unfinished(pause) if report.checkpoint.unanswered_until.is_some() => {
                self.waiting_since = None;
                return Turn::Again {
                    pause,
                    is_worth_telling: true,
                };
            }
            // No event will tell this process that the writer is done.
            Outcome::Unfinished(after) => self.pause.min(after),
            Outcome::Busy(_) => self.pause,
        };
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        let since = self.waiting_since.filter(|_| !wrote).unwrap_or(now);
        self.waiting_since = Some(since);
        let waited = (now - since).to_std().unwrap_or_default();
        if waited >= self.patience {
            return Turn::Stop;
        }
        Turn::Again {
            pause: pause.min(self.patience - waited),
            is_worth_telling: waited < LONGEST_PAUSE && waited + pause >= LONGEST_PAUSE,
        }
    }
}
