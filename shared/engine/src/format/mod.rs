//! All that a table format implements, is given and returns.

pub(crate) mod activity;
mod context;
mod contract;
pub(crate) mod cursor;
mod formats;
mod grace;
pub(crate) mod margin;
pub(crate) mod packed;
pub(crate) mod past;
pub(crate) mod plan;
pub(crate) mod promotion;
pub(crate) mod totals;
pub(crate) mod verification;

pub use context::{Context, Depth, Intent, Scope, Settings};
pub use contract::Format;
pub use formats::Formats;
pub use grace::Grace;
