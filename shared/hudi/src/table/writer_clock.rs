//! The time zone of a table's instant times, which is the writer's unless the table says `UTC`.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use lakemirror_engine::Time;
use lakemirror_engine::history::parse_digits;

use super::state::TableState;
use super::timeline::{Action, Timeline};

/// Time zones differ from UTC by quarters of an hour, up to 14 hours.
const ZONE_STEP_SECONDS: i64 = 15 * 60;
const FURTHEST_ZONE_SECONDS: i64 = 14 * 3600;
/// How far an instant's first file may lie before or after its time.
const EARLY_SECONDS: i64 = 30;
const LATE_SECONDS: i64 = 120;

/// The writer's clock minus UTC, by the files that were stored after `since`.
///
/// Hudi writes an instant's first file moments after it picks the time. Where most instants show
/// that in one time zone, it is the writer's.
pub(crate) fn observed_offset(timeline: &Timeline, since: Time) -> Option<TimeDelta> {
    let (mut votes, mut voters) = (BTreeMap::<i64, usize>::new(), 0);
    // A savepoint has the time of its commit.
    for instant in timeline
        .iter()
        .filter(|it| it.id.action != Action::Savepoint)
    {
        let first = instant.files.iter().map(|file| file.object.modified).min();
        let first = first.filter(|first| *first > since);
        let Some((first, time)) = first.zip(parse_digits(&instant.id.time)) else {
            continue;
        };
        voters += 1;
        let delay = (first - time).num_seconds() + EARLY_SECONDS;
        let zone = delay.div_euclid(ZONE_STEP_SECONDS) * ZONE_STEP_SECONDS;
        if delay - zone <= EARLY_SECONDS + LATE_SECONDS && zone.abs() <= FURTHEST_ZONE_SECONDS {
            *votes.entry(-zone).or_default() += 1;
        }
    }
    let agreed = votes.into_iter().find(|(_, votes)| votes * 2 > voters);
    agreed.map(|(offset, _)| TimeDelta::seconds(offset))
}

/// The earliest moment that an instant time of this table can stand for.
pub(crate) fn earliest_moment(table: &TableState, time: &str) -> Option<Time> {
    let zone = table.properties().get("hoodie.table.timeline.timezone");
    let offset = match zone.is_some_and(|zone| zone.eq_ignore_ascii_case("UTC")) {
        true => Some(TimeDelta::zero()),
        false => observed_offset(table.timeline(), Time::MIN_UTC),
    };
    let offset = offset.unwrap_or(TimeDelta::seconds(FURTHEST_ZONE_SECONDS));
    parse_digits(time)?.checked_sub_signed(offset)
}
