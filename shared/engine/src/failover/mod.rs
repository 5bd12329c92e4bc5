//! Changing which side of a pair is written: promoting a replica, and failing back.

mod failback;
mod promote;
mod scratch;

pub use crate::pass::lease::Leased;
pub use failback::Failback;
pub use promote::{Promoted, Readiness};
pub use scratch::DrillNote;
