//! One range of data files against the source's, and against the commits that name them. `verify`
//! reports what this finds, and a scrub mends it.

mod comparison;
mod judgement;
mod markers;

pub(crate) use comparison::{compare, is_unremarkable};
pub(crate) use judgement::{FileFault, Mend};
