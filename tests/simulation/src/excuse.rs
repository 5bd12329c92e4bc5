//! Cases in which a judge accepts less than a promise, because no mirror could do better.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;

/// A model's enum of the limits that the docs state.
pub trait Excuse: Copy + Debug {
    /// The most seeds in 10,000 that may need it. An excuse that spreads would hide faults.
    fn most_in_ten_thousand(self) -> u64;
}

/// An excuse of any model, as a tally counts it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Granted {
    pub name: String,
    pub most_in_ten_thousand: u64,
}

/// The excuses that one run has needed.
#[derive(Default)]
pub struct Excuses(RefCell<BTreeSet<Granted>>);

impl Excuses {
    /// Returns `applies`, and notes the excuse if so. Ask only once a check has failed, so that
    /// the count is of runs that would otherwise fail.
    pub fn grant(&self, excuse: impl Excuse, applies: bool) -> bool {
        if applies {
            self.0.borrow_mut().insert(Granted {
                name: format!("{excuse:?}"),
                most_in_ten_thousand: excuse.most_in_ten_thousand(),
            });
        }
        applies
    }

    pub fn granted(&self) -> BTreeSet<Granted> {
        self.0.borrow().clone()
    }
}
