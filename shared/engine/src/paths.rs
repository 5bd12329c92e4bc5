//! The public paths, which do not follow the folders: an item that moves keeps its path here.

pub use crate::clock::{Clock, SystemClock, Time};
pub use crate::engine::{Budget, Engine, Observer, Outcome, Report, Request};
pub use crate::format::cursor::Cursor;
pub use crate::format::plan::{Next, Plan, Stage, Write};
pub use crate::format::totals::{Amount, Totals};
pub use crate::format::{Context, Depth, Format, Formats, Intent, Scope, Settings};
pub use crate::mirror::marker::{self, Marker};
pub use crate::problem::{Problem, ProblemKind, Result};
pub use crate::state::StateStore;
pub use crate::state::catalogs::{CatalogLocation, Catalogs};
pub use crate::state::checkpoint::{Checkpoint, TableState};
pub use crate::state::kept::{KeptData, Retention};
pub use crate::state::scrubs::{Scrub, ScrubSchedule, Scrubs};
pub use crate::state::subscription::{Subscription, Table};
pub use crate::storage::location::{self, Location};
pub use crate::storage::reader::{self, Fetched, Listing, Reader, Spooled};
pub use crate::storage::reserved;
pub use crate::storage::store::{
    self, Condition, Object, ReadStore, Storage, Store, StoreError, StoreErrorKind, Transfer,
};
pub use crate::work::{Queue, Work};

pub mod census {
    pub use crate::fleet::health::Census;
}

pub mod checkpoint {
    pub use crate::format::cursor::Cursor;
    pub use crate::state::checkpoint::*;
}

pub mod history {
    pub use crate::format::activity::*;
    pub use crate::format::packed::*;
}

pub mod margin {
    pub use crate::format::margin::*;
}

pub mod past {
    pub use crate::format::past::*;
    pub use crate::storage::holdings::{Held, Holdings, Place};
    pub use crate::storage::spool::{Spool, Spot};
}

pub mod plan {
    pub use crate::format::plan::*;
    pub use crate::storage::store::Transfer;
}

pub mod promotion {
    pub use crate::format::promotion::*;
}

pub mod subscription {
    pub use crate::state::subscription::*;
}

pub mod sweep {
    pub use crate::fleet::sweep::*;
    pub use crate::work::Position;
}

pub mod verification {
    pub use crate::format::verification::*;
    pub use crate::mirror::verify::{account, verify};
    pub use crate::storage::join::{KeyRange, Pair, Pairs};
}

pub mod writer {
    pub use crate::format::totals::Totals;
    pub use crate::pass::writer::*;
}
