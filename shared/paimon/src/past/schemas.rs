//! Which of the schemas that have had one id belongs to a snapshot that has left the table.
//!
//! A snapshot names its schema by id alone, and a fast-forward gives that id to a branch's schema,
//! which may be older or newer. Only the times of the mirror's own objects tell the two apart.

use lakemirror_engine::store::Support;
use lakemirror_engine::{Object, Reader};

use crate::metadata::Schema;

pub struct SavedSchema {
    pub schema: Schema,
    pub object: Object,
    pub is_in_table: bool,
}

/// What the modification time of an object that was set aside tells.
#[derive(Clone, Copy)]
pub enum AsideTimes {
    /// When it came to the mirror. A schema comes before its snapshots.
    Arrival,
    /// When it was set aside. A schema is set aside after its snapshots.
    Departure,
}

impl AsideTimes {
    pub fn of(mirror: &Reader) -> Self {
        match mirror.abilities().kept_times {
            Support::Yes => Self::Arrival,
            Support::No | Support::Unknown => Self::Departure,
        }
    }

    /// The version that the mirror held together with `snapshot`.
    pub fn beside<'s>(
        self,
        snapshot: &Object,
        versions: impl Iterator<Item = &'s SavedSchema>,
    ) -> Option<&'s SavedSchema> {
        match self {
            Self::Arrival => versions
                .filter(|it| it.object.modified <= snapshot.modified)
                .max_by_key(|it| it.object.modified),
            Self::Departure => versions
                .filter(|it| it.is_in_table || it.object.modified >= snapshot.modified)
                .min_by_key(|it| (it.is_in_table, it.object.modified)),
        }
    }
}

#[cfg(test)]
mod tests {
    use lakemirror_engine::Time;

    use super::*;

    fn object(second: i64) -> Object {
        Object {
            key: String::new(),
            size: 0,
            etag: String::new(),
            modified: Time::from_timestamp(second, 0).unwrap(),
        }
    }

    #[test]
    fn a_snapshot_has_the_schema_that_came_last_before_it_or_left_first_after_it() {
        let json = br#"{"id":0,"fields":[],"partitionKeys":[],"primaryKeys":[],"options":{}}"#;
        let versions =
            [(30, true), (10, false), (20, false)].map(|(at, is_in_table)| SavedSchema {
                schema: Schema::decode(json).unwrap(),
                object: object(at),
                is_in_table,
            });
        let pick = |times: AsideTimes| {
            [10, 15, 25, 35].map(|at| {
                let found = times.beside(&object(at), versions.iter()).unwrap();
                found.object.modified.timestamp()
            })
        };
        assert_eq!(pick(AsideTimes::Arrival), [10, 10, 20, 30]);
        assert_eq!(pick(AsideTimes::Departure), [10, 20, 30, 30]);
    }
}
