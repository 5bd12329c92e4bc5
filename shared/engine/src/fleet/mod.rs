//! Keeping many tables mirrored: which there are, which need a pass, and what follows a pass.
//!
//! The function, the CLI and the simulation all drive passes through this.

mod at_risk;
mod continuation;
mod coverage;
mod due;
pub(crate) mod health;
mod jobs;
mod probe;
mod recorded;
mod routing;
mod settle;
pub(crate) mod sweep;
mod tables;

pub use continuation::{Queues, Served};
pub use due::Polling;
pub use jobs::{Call, Job, Task, group_jobs};
pub use probe::{Probed, Prober};
pub use recorded::Recorded;
pub use routing::{CACHE_LIFETIME, Route, SubscriptionCache, Subscriptions, Trigger};
pub use settle::{Settling, Turn};
pub use tables::{PARALLEL_TABLES, Survey, Target, table_name};
