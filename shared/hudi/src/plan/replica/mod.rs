//! Scope `table`: a replica that engines can read after every write.
//!
//! A replica normally advances instant by instant. Where no order of writes keeps it right, it is
//! rebuilt: a scan copies files while the old snapshot stays readable, then a switch replaces the
//! timeline while it is briefly not a table. The metadata table follows the same two paths, and
//! is left out whenever it could be wrong.

mod advance;
mod ahead;
mod catch_up;
mod cleaning;
mod completion_order;
mod conveyor;
mod cursor;
mod damage;
mod decide;
mod gone_files;
mod indexes;
mod instant_files;
mod mend;
mod metadata_table;
mod missing;
mod queue;
mod rebuild_reason;
mod replaced;
mod scan;
mod scan_state;
mod switch;
mod table_diff;

pub(super) use ahead::read_ahead;
pub(super) use cursor::idle;
pub(crate) use cursor::is_unchanged;
pub(super) use decide::{Planned, plan, replaces_metadata_table};
pub(super) use mend::{Losses, Position, mend};
