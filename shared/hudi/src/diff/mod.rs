//! How a mirror differs from its source, and why. Nothing here makes a plan.
//!
//! [`Observation`] looks at both sides, and [`TimelineDiff`] explains every difference of their
//! timelines. [`files`] and [`auxiliary`] compare the rest.

mod archives;
pub mod auxiliary;
mod content;
pub mod continuity;
mod cursor;
pub mod files;
mod history;
pub mod lineage;
mod lsm;
mod observation;
pub mod observe;
mod removals;
pub mod standing;
mod timeline;
mod undoing;

pub(crate) use content::differs;
pub(crate) use cursor::TimelineCursor;
pub(crate) use history::HistoryDiff;
pub(crate) use observation::{MirrorState, Observation};
pub(crate) use timeline::TimelineDiff;
pub(crate) use undoing::{Progress, Undoing};
