//! Copying a large object in parts, over as many passes as it takes.
//!
//! Each part is a write of its own, with a slot and within the budget. A pass that stops early
//! leaves a note in the mirror of the parts that are done, and the next one copies the rest.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};

use super::Writer;
use super::halt::Unsent;
use super::send::Late;
use crate::storage::location::Location;
use crate::storage::reserved::{FOLDER, short_digest};
use crate::storage::retry::retrying;
use crate::storage::store::{
    Condition, Part, PartCopier, StoreErrorKind, StoreResult, Transfer, Upload,
};

/// Of one object, so that a few large ones leave slots for others.
const PARALLEL_PARTS: usize = 32;
const NOTE_LIMIT: u64 = 4 << 20;
/// A note is written after the budget is spent, in the little time that is left.
const TIDYING: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Note {
    from: Transfer,
    upload: Upload,
    length: u64,
    /// By part number.
    tags: BTreeMap<u32, String>,
}

fn note_key(to: &str) -> String {
    format!("{FOLDER}uploads/{}", short_digest(to))
}

impl Writer<'_> {
    /// `from` is pinned, and relative to its origin.
    pub(super) async fn copy_in_parts(
        &self,
        copier: &dyn PartCopier,
        (origin, from): (&Location, &Transfer),
        length: u64,
        to: &str,
        late: Late,
    ) -> Result<(), Unsent> {
        let key = self.outer(to);
        let found = self.read_note(to).await;
        let had_note = found.is_some();
        let mut note = match found {
            Some(it) if it.from == *from && it.length == length && it.upload.key == key => it,
            outdated => {
                if let Some(outdated) = outdated.filter(|it| it.upload.key == key) {
                    self.tidy(to, || copier.abort(&outdated.upload)).await;
                }
                Note {
                    from: from.clone(),
                    upload: self
                        .send(to, Late::Invisible, || copier.begin(&key))
                        .await?,
                    length,
                    tags: BTreeMap::new(),
                }
            }
        };
        let mut ended = self.copy_rest(copier, origin, &mut note, to).await;
        if ended.is_ok() {
            let tags: Vec<String> = note.tags.values().cloned().collect();
            let complete = || copier.complete(&note.upload, &tags);
            ended = self.send(to, late, complete).await;
        }
        let note_key = self.outer(&note_key(to));
        if let Err(unsent) = &ended {
            if can_go_on(unsent) && !note.tags.is_empty() {
                let json = bytes::Bytes::from(serde_json::json!(note).to_string());
                let put = || self.mirror.put(&note_key, json.clone(), &Condition::Always);
                self.tidy(to, put).await;
                return ended;
            }
            self.tidy(to, || copier.abort(&note.upload)).await;
        }
        if had_note {
            self.tidy(to, || self.mirror.delete(&note_key, None)).await;
        }
        ended
    }

    /// After a failure no part starts, and those under way are awaited for the sake of their tags.
    async fn copy_rest(
        &self,
        copier: &dyn PartCopier,
        origin: &Location,
        note: &mut Note,
        to: &str,
    ) -> Result<(), Unsent> {
        let (from, upload) = (&note.from, &note.upload);
        let mut parts = Part::all(from.size, note.length);
        parts.retain(|part| !note.tags.contains_key(&part.number));
        let (mut parts, mut running) = (parts.iter(), FuturesUnordered::new());
        let mut ended = Ok(());
        loop {
            while ended.is_ok()
                && running.len() < PARALLEL_PARTS
                && let Some(part) = parts.next()
            {
                running.push(async move {
                    let copy = || copier.copy_part(upload, origin, from, part);
                    (part.number, self.send(to, Late::Invisible, copy).await)
                });
            }
            match running.next().await {
                None => return ended,
                Some((number, Ok(tag))) => {
                    note.tags.insert(number, tag);
                    self.has_copied_parts.store(true, Ordering::Relaxed);
                }
                Some((_, Err(unsent))) if ended.is_ok() || !can_go_on(&unsent) => {
                    ended = Err(unsent);
                }
                Some(_) => {}
            }
        }
    }

    /// A note that cannot be read only costs the parts that it names.
    async fn read_note(&self, to: &str) -> Option<Note> {
        let _slot = self.engine.write_slots.acquire().await;
        let read = self.reader().read(&note_key(to), NOTE_LIMIT).await;
        let read = read.inspect_err(|problem| tracing::warn!(%problem, "copying every part again"));
        serde_json::from_slice(&read.ok()??.bytes).ok()
    }

    /// For requests that no reader of the table can notice, however late they land.
    async fn tidy<T, F>(&self, to: &str, request: impl Fn() -> F)
    where
        F: Future<Output = StoreResult<T>>,
    {
        let _slot = self.engine.write_slots.acquire().await;
        let cause = match tokio::time::timeout(TIDYING, retrying(to, request)).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
        let object = self.reader().url(to);
        tracing::warn!(%object, cause, "an unfinished multipart upload may be left behind");
    }
}

/// Whether the parts that are done are of any use to a later pass.
fn can_go_on(unsent: &Unsent) -> bool {
    use StoreErrorKind::{ConditionFailed, OriginChanged};
    !matches!(unsent, Unsent::Failed(it) if matches!(it.kind, ConditionFailed | OriginChanged))
}
