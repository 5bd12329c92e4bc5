//! What a program needs to build an engine: the table formats, and a store for each location.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod profiles;
#[cfg(feature = "local")]
mod state;
mod stores;

use std::sync::Arc;

use lakemirror_engine::Formats;

pub use profiles::{Profiles, Side};
#[cfg(feature = "local")]
pub use state::StateLocation;
pub use stores::Stores;

/// Every format that this release mirrors.
pub fn formats() -> Formats {
    Formats::new(vec![
        Arc::new(lakemirror_hudi::Hudi),
        Arc::new(lakemirror_paimon::Paimon),
    ])
}
