//! Making a replica safe to write, and finding what its source still holds afterwards.

mod catalog;
mod facts;
mod files;
mod plans;
mod promotion;
mod stranded;

pub(crate) use catalog::catalog_terms;
pub(crate) use promotion::promotion;
pub(crate) use stranded::stranded;
