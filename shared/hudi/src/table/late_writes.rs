//! Writes that completed after one that began later.
//!
//! Layout V1 has a completion's time only as its file's modification time, which a copy in a bucket
//! and an archival lose. So a replica has an empty note for each late write, and a restore reads those.

use lakemirror_engine::{Reader, Result};

use super::timeline::{InstantFile, Timeline};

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

pub(crate) fn of(timeline: &Timeline) -> Vec<LateWrite> {
    let is_write = |file: &&InstantFile| file.is_completed() && file.name.action.is_write();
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
