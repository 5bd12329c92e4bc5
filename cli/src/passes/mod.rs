//! Running passes until tables settle.

mod lease;
mod many;
mod results;
mod runner;

pub use lease::when_free;
pub use many::Passes;
pub use results::{Summary, TableResult};
pub use runner::Runner;
