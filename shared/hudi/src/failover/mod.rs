//! Making a replica safe to write, and finding what its source still holds afterwards.

mod facts;
mod files;
mod plans;
mod promotion;
mod stranded;

pub(crate) use promotion::promotion;
pub(crate) use stranded::stranded;
