//! The ways in which a stage can end early.

use crate::problem::Problem;
use crate::storage::location::Location;
use crate::storage::store::{StoreError, StoreErrorKind};

/// Why writing ended early. No request is in flight any more, except after `OutcomeUnknown`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The source no longer has these keys as they were observed.
    Missing(Vec<String>),
    /// The mirror is not as it was observed.
    Conflict(Problem),
    BudgetSpent,
    Failed(Problem),
    OutcomeUnknown(Problem),
    LeaseLost,
}

impl Halt {
    /// For a command, which no later pass continues.
    pub(crate) fn into_problem(self, table: &Location) -> Problem {
        match self {
            Self::Failed(problem) | Self::Conflict(problem) | Self::OutcomeUnknown(problem) => {
                problem
            }
            Self::BudgetSpent | Self::LeaseLost | Self::Missing(_) => {
                Problem::refused(table, "it stopped before its end", "Run the command again")
            }
        }
    }

    /// Keeps the one that needs more care.
    pub(super) fn merge(self, other: Self) -> Self {
        let rank = |halt: &Self| match halt {
            Self::Missing(_) => 0,
            Self::Conflict(_) => 1,
            Self::BudgetSpent => 2,
            Self::Failed(_) => 3,
            Self::OutcomeUnknown(_) => 4,
            Self::LeaseLost => 5,
        };
        match (self, other) {
            (Self::Missing(mut keys), Self::Missing(more)) => {
                keys.extend(more);
                Self::Missing(keys)
            }
            (first, second) if rank(&second) > rank(&first) => second,
            (first, _) => first,
        }
    }
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        match error.kind {
            StoreErrorKind::OutcomeUnknown => Self::OutcomeUnknown(error.into()),
            StoreErrorKind::ConditionFailed | StoreErrorKind::OriginChanged => {
                Self::Conflict(error.into())
            }
            _ => Self::Failed(error.into()),
        }
    }
}

/// Why one request did not take effect, or is not known to have.
pub(super) enum Unsent {
    BudgetSpent,
    Failed(StoreError),
}

impl From<StoreError> for Unsent {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl From<Unsent> for Halt {
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::BudgetSpent => Self::BudgetSpent,
            Unsent::Failed(error) => error.into(),
        }
    }
}
