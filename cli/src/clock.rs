//! The time of day, for what is printed.

use lakemirror_engine::Time;

pub fn now() -> Time {
    chrono::Utc::now()
}
