//! Spreading a large copy over queue messages.
//!
//! Each share has a ticket in the state store, without which its message does nothing. An
//! invocation that copies it leaves a notice there, which stands until none of its copies can land
//! any more. The table's pass waits for both.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::engine::{Budget, Engine, Request};
use crate::format::plan::Write;
use crate::format::totals::Totals;
use crate::mirror::marker::Marker;
use crate::pass::table::Pass;
use crate::pass::writer::{Halt, Writer};
use crate::problem::Result;
use crate::state::subscription::Subscription;
use crate::storage::location::Location;
use crate::storage::reserved::short_digest;
use crate::storage::store::Transfer;
use crate::work::{Share, Work};

const SHARE_FILES: usize = 500;
const SHARE_BYTES: u64 = 8 << 30;
/// Keeps a message well under SQS's limit.
const SHARE_NAME_BYTES: usize = 100_000;
/// After this, the table's own pass copies what a share has not.
const SHARE_PATIENCE: Duration = Duration::from_secs(30 * 60);
/// Starts the id of a notice, and sorts it after all tickets.
const NOTICE: char = '~';

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    /// When the share was handed out.
    Ticket(Time),
    Notice {
        until: Time,
    },
}

impl Entry {
    fn is_live(self, now: Time) -> bool {
        match self {
            Self::Ticket(sent) => now < sent + SHARE_PATIENCE,
            Self::Notice { until } => now < until,
        }
    }
}

/// The tickets and notices of one mirror.
struct Board<'a> {
    engine: &'a Engine,
    collection: String,
}

impl<'a> Board<'a> {
    fn of(engine: &'a Engine, mirror: &Location) -> Self {
        let collection = format!("share-{}", short_digest(&mirror.to_string()));
        Self { engine, collection }
    }

    /// Each id, with its entry if that is live.
    async fn read(&self) -> Result<Vec<(String, Option<Entry>)>> {
        let documents = self.engine.state.documents(&self.collection).await?;
        let now = self.engine.clock.now();
        let live = |json: &str| {
            serde_json::from_str(json)
                .ok()
                .filter(|it: &Entry| it.is_live(now))
        };
        Ok((documents.into_iter().map(|(id, json)| (id, live(&json)))).collect())
    }

    async fn put(&self, id: &str, entry: Entry) -> Result<()> {
        let json = serde_json::json!(entry).to_string();
        (self.engine.state.put_document(&self.collection, id, &json)).await
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.engine
            .state
            .delete_document(&self.collection, id)
            .await
    }
}

fn split(files: &[Transfer]) -> Vec<Vec<Transfer>> {
    let mut shares: Vec<Vec<Transfer>> = Vec::new();
    let (mut bytes, mut name_bytes) = (0u64, 0);
    for file in files {
        bytes = bytes.saturating_add(file.size);
        name_bytes += file.key.len();
        let fits = bytes <= SHARE_BYTES && name_bytes <= SHARE_NAME_BYTES;
        match shares
            .last_mut()
            .filter(|share| fits && share.len() < SHARE_FILES)
        {
            Some(share) => share.push(file.clone()),
            None => {
                (bytes, name_bytes) = (file.size, file.key.len());
                shares.push(vec![file.clone()]);
            }
        }
    }
    shares
}

pub(super) async fn hand_out(
    engine: &Engine,
    request: &Request<'_>,
    generation: u32,
    files: &[Transfer],
) -> Result<()> {
    let Some(queue) = &engine.queue else {
        return Ok(());
    };
    let board = Board::of(engine, &request.mirror());
    for files in split(files) {
        let (first, now) = (files.first().map_or("", |it| &it.key), engine.clock.now());
        let share = Share {
            id: short_digest(&format!("{now}/{first}")),
            table: request.table.clone(),
            generation,
            files,
        };
        board.put(&share.id, Entry::Ticket(now)).await?;
        let subscription = request.subscription.id();
        let work = Work::Share {
            subscription,
            share,
        };
        queue.send(vec![work], Duration::ZERO).await?;
    }
    Ok(())
}

/// Whether a share's copy may still land.
pub(super) async fn are_pending(engine: &Engine, mirror: &Location) -> Result<bool> {
    let entries = Board::of(engine, mirror).read().await?;
    Ok(entries.iter().any(|(_, live)| live.is_some()))
}

impl Pass<'_> {
    /// Removes the tickets from `since` on, and whatever has expired. Then as [`are_pending`].
    pub(super) async fn withdraw_tickets(&mut self, since: Time) -> Result<bool> {
        let (engine, mirror) = (self.engine, &self.holder.mirror);
        let board = Board::of(engine, mirror);
        let entries = board.read().await?;
        for (id, live) in &entries {
            // Only an invocation that died, or got no answer, lets its notice expire.
            self.checkpoint.owes_second_look |= live.is_none() && id.starts_with(NOTICE);
            if live.is_none_or(|entry| matches!(entry, Entry::Ticket(sent) if sent >= since)) {
                board.remove(id).await?;
            }
        }
        // An invocation may have seen its ticket just before that went, so look again for notices.
        Ok(!entries.is_empty() && are_pending(engine, mirror).await?)
    }
}

impl Engine {
    /// Copies as much of a share as the budget allows. The table's own pass checks the result,
    /// copies the rest and reports what cannot be copied, so a share is never tried twice.
    pub async fn copy_share(
        &self,
        subscription: &Subscription,
        share: &Share,
        budget: &Budget,
    ) -> Result<Totals> {
        let (engine, path) = (&self.acting_for(subscription), &share.table.path);
        let Subscription { source, mirror, .. } = subscription;
        let mut writer = Writer::open(engine, budget, Some(source), mirror, path)?;
        writer.format = Some(engine.formats.named(&share.table.format)?.as_ref());
        let (source, board) = (source.join(path), Board::of(engine, &mirror.join(path)));
        // The notice is put before the ticket is read, and sorts after it. So a pass that reads the
        // board in order and finds the ticket gone also finds the notice.
        let notice = format!(
            "{NOTICE}{}",
            short_digest(&format!("{}/{}", share.id, budget.lease.owner))
        );
        let until = (budget.lease.expires).unwrap_or_else(|| self.clock.now() + SHARE_PATIENCE);
        board.put(&notice, Entry::Notice { until }).await?;
        let copied = async {
            let mirror = writer.reader();
            let (stored, entries) = futures::try_join!(Marker::read(&mirror), board.read())?;
            let is_wanted = stored.is_some_and(|stored| {
                let marker = stored.marker;
                marker.promoted.is_none()
                    && marker.source == source
                    && marker.generation == share.generation
            });
            // A repeated message can come long after its files were copied, and then cleaned.
            let has_ticket = (entries.iter()).any(|(id, live)| *id == share.id && live.is_some());
            let copies = share.files.iter().filter(|_| is_wanted && has_ticket);
            let copies: Vec<Write> = copies.cloned().map(Write::Copy).collect();
            Ok(writer.apply(&copies, share.generation).await)
        };
        let copied: Result<Result<(), Halt>> = copied.await;
        if let Ok(Err(Halt::Failed(problem) | Halt::OutcomeUnknown(problem))) = &copied {
            tracing::warn!(table = %source, %problem, "leaving the rest of a share");
        }
        if let Some(until) = writer.quiet_at() {
            board.put(&notice, Entry::Notice { until }).await?;
        } else {
            board.remove(&notice).await?;
        }
        drop(copied?);
        board.remove(&share.id).await?;
        Ok(writer.totals())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_bounded_by_count_and_by_bytes() {
        let files = |count: usize, size: u64| {
            let file = |n| Transfer {
                key: format!("f{n}"),
                size,
                etag: None,
            };
            split(&(0..count).map(file).collect::<Vec<_>>())
                .iter()
                .map(Vec::len)
                .collect::<Vec<_>>()
        };
        assert_eq!(files(1100, 1), [500, 500, 100]);
        assert_eq!(files(5, 3 << 30), [2, 2, 1]);
        assert_eq!(files(2, 20 << 30), [1, 1]);
    }
}
