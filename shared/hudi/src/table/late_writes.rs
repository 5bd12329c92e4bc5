//! Writes that completed after one that began later.
//!
//! Layout V1 has a completion's time only as its file's modification time, which a copy in a bucket
//! and an archival lose. So a replica has an empty note for each late write, and a restore reads those.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use lakemirror_engine::history::parse_digits;
use lakemirror_engine::{Reader, Result, Time};

use super::state::TableState;
use super::timeline::{Instant, InstantFile};

const NOTES: &str = ".lakemirror/order/";

pub(crate) struct LateWrite {
    pub time: String,
    /// The write that completed just before it.
    pub follows: String,
}

impl LateWrite {
    pub fn key(&self) -> String {
        format!("{NOTES}{}-after-{}", self.time, self.follows)
    }
}

/// The writes whose files a downgrade wrote again, in any order, so that their times say nothing.
/// Each was first stored only after the next had begun, which a slow writer does not do in a row.
///
/// `writes` are in requested order, each with the time of its first file on the writer's clock.
pub(crate) fn rewritten<'t>(writes: &[(&'t str, Option<Time>)]) -> BTreeSet<&'t str> {
    let is_late = |place: usize| {
        let next = writes
            .get(place + 1)
            .and_then(|(time, _)| parse_digits(time));
        next.is_some_and(|next| writes[place].1 > Some(next))
    };
    let is_in_a_row = |place: usize| place == 0 || is_late(place - 1) || is_late(place + 1);
    let places = (0..writes.len()).filter(|place| is_late(*place) && is_in_a_row(*place));
    places.map(|place| writes[place].0).collect()
}

/// When a write's files began to be stored. An archival deletes the pending ones first, and the
/// completed one then stands in only if a downgrade, which ends with the properties, can have made it.
fn first_stored(table: &TableState, write: &Instant) -> Option<Time> {
    let first = write.files.iter().map(|file| file.object.modified).min()?;
    let may_be_rewritten = first <= table.file.fetched.object.modified;
    (write.pending().next().is_some() || may_be_rewritten).then_some(first)
}

/// `offset` is that of the writer's clock from UTC.
pub(crate) fn of(table: &TableState, offset: TimeDelta) -> Vec<LateWrite> {
    let timeline = table.timeline();
    let begun = timeline
        .iter()
        .filter(|it| it.id.action.is_write())
        .map(|write| {
            let first = first_stored(table, write).and_then(|it| it.checked_add_signed(offset));
            (write.id.time.as_str(), first)
        });
    let rewritten = rewritten(&Vec::from_iter(begun));
    let is_write = |file: &&InstantFile| {
        let name = &file.name;
        file.is_completed()
            && name.action.is_write()
            && !rewritten.contains(name.requested.as_str())
    };
    let mut writes: Vec<&InstantFile> = timeline.files().filter(is_write).collect();
    writes.sort_by_key(|file| file.completion_order());
    let (mut late, mut newest) = (Vec::new(), "");
    for pair in writes.windows(2) {
        let (follows, time) = (&pair[0].name.requested, &pair[1].name.requested);
        newest = newest.max(follows);
        if time.as_str() < newest {
            let (time, follows) = (time.clone(), follows.clone());
            late.push(LateWrite { time, follows });
        }
    }
    late
}

pub(crate) async fn noted(mirror: &Reader) -> Result<Vec<LateWrite>> {
    let notes = mirror.objects(NOTES).await?;
    let parsed = notes.iter().filter_map(|note| {
        let (time, follows) = note.key.strip_prefix(NOTES)?.split_once("-after-")?;
        let (time, follows) = (time.to_owned(), follows.to_owned());
        Some(LateWrite { time, follows })
    });
    Ok(parsed.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_downgrade_is_told_from_one_slow_writer() {
        let times = [10, 20, 30, 40].map(|second| format!("202601010000{second}000"));
        let rewritten_of = |stored: [u32; 4]| {
            let stored = stored.map(|second| parse_digits(&format!("202601010000{second}000")));
            let writes = Vec::from_iter(times.iter().map(String::as_str).zip(stored));
            Vec::from_iter(rewritten(&writes).into_iter().map(|time| &time[12..14]))
        };
        assert_eq!(rewritten_of([36, 35, 37, 40]), ["10", "20"]);
        assert!(rewritten_of([10, 31, 30, 40]).is_empty());
    }
}
