//! Making a replica a table of its own, from nothing but the replica.
//!
//! The fence goes up first and says `promoting` until the last write. So a repeat after a crash
//! finishes the job, and a repeat after that leaves alone what the new writers have under way.

use std::time::Duration;

use crate::engine::{Budget, Engine, FENCE_INTERVAL};
use crate::format::promotion::{Promotion, PromotionOptions};
use crate::format::totals::Totals;
use crate::format::{Format, Scope};
use crate::mirror::marker::{Marker, StoredMarker};
use crate::pass::lease::Leased;
use crate::pass::writer::{Halt, Writer};
use crate::problem::{Problem, Result};
use crate::state::checkpoint::{CHECKPOINT_VERSION, Checkpoint, TableState};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;

/// A pass that has written nothing for this long has seen the fence, or will before it writes.
const QUIET: Duration = FENCE_INTERVAL.saturating_add(Duration::from_secs(1));
const QUIET_ATTEMPTS: usize = 20;

/// What promoting a table would do.
#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    pub marker: Marker,
    /// Without stages if the table is promoted already, and empty while a redo plan is unfinished.
    pub promotion: Promotion,
}

/// What promoting a table did.
#[derive(Clone, Debug, PartialEq)]
pub struct Promoted {
    /// The marker as it was found, and every stage that was applied.
    pub done: Readiness,
    pub totals: Totals,
}

impl Engine {
    /// Writes nothing, and takes no lease.
    pub async fn preview_promotion(
        &self,
        table: &Location,
        options: PromotionOptions,
    ) -> Result<Readiness> {
        let mirror = Reader::new(self.storage.mirror(table)?);
        let marker = promotable(&mirror).await?.marker;
        let format = self.formats.named(&marker.format)?;
        let mut promotion = match marker.redo {
            true => Promotion::default(),
            false => format.promotion(&mirror, options).await?,
        };
        if marker.is_writable() {
            if options.without_metadata_table {
                promotion.warnings.push(Problem::refused(
                    table,
                    "it was promoted earlier and may have writers, so its metadata table is left alone",
                    "Drop it with the writer's own tools",
                ));
            }
            promotion.stages.clear();
        }
        Ok(Readiness { marker, promotion })
    }

    /// Fences the replica at `table` against every pass, and makes it safe to write.
    pub async fn promote(
        &self,
        table: &Location,
        options: PromotionOptions,
        budget: &Budget,
    ) -> Result<Leased<Promoted>> {
        let writer = Writer::open(self, budget, None, table, "")?;
        if promotable(&writer.reader()).await?.marker.is_writable() {
            let done = self.preview_promotion(table, options).await?;
            let totals = Totals::default();
            return Ok(Leased::Done(Promoted { done, totals }));
        }
        let work = async |checkpoint: &mut Checkpoint| {
            self.promote_leased(&writer, options, checkpoint).await
        };
        Box::pin(self.under_lease(table, budget, work)).await
    }

    async fn promote_leased(
        &self,
        writer: &Writer<'_>,
        options: PromotionOptions,
        checkpoint: &mut Checkpoint,
    ) -> Result<Promoted, Halt> {
        let mirror = writer.reader();
        let StoredMarker {
            marker: found,
            mut etag,
        } = promotable(&mirror).await?;
        if found.is_writable() {
            let done = self.preview_promotion(&mirror.location(), options).await?;
            let totals = Totals::default();
            return Ok(Promoted { done, totals });
        }
        let format = self.formats.named(&found.format)?.as_ref();
        // Passes of another state store do not see this lease, and one that lost it may still run.
        let excludes_passes = found.state_store == self.state.kind()
            && checkpoint.source.as_ref() == Some(&found.source)
            && !checkpoint.interrupted;
        // Before the fence, so that a replica which is refused can still be repaired.
        let mut planned = match found.redo {
            true => None,
            false => Some(format.promotion(&mirror, options).await?),
        };
        let mut marker = found.clone();
        if marker.promoted.is_none() {
            marker.promoted = Some(self.clock.now());
            marker.promoting = true;
            etag = writer.put_marker(&marker, Some(&etag)).await?;
        }
        if !excludes_passes {
            await_quiet(format, &mirror).await?;
            planned = None;
        }
        if marker.redo {
            writer.retain_as(&marker, true)?;
            writer.apply_redo(marker.generation).await?;
            marker.redo = false;
            etag = writer.put_marker(&marker, Some(&etag)).await?;
        }
        let mut applied = Vec::new();
        let mut promotion = loop {
            let mut promotion = match planned.take() {
                Some(promotion) => promotion,
                None => format.promotion(&mirror, options).await?,
            };
            writer
                .apply_all(&promotion.stages, marker.generation)
                .await?;
            let is_over = promotion.is_complete || promotion.stages.is_empty();
            applied.append(&mut promotion.stages);
            if is_over {
                break promotion;
            }
        };
        promotion.stages = applied;
        writer.clear_work().await?;
        marker.promoting = false;
        writer.put_marker(&marker, Some(&etag)).await?;
        *checkpoint = Checkpoint {
            version: CHECKPOINT_VERSION,
            source: Some(marker.source),
            subscription: checkpoint.subscription.take(),
            format: Some(marker.format),
            scope: marker.scope,
            generation: marker.generation,
            state: TableState::Promoted,
            last_instant: promotion
                .last_commit
                .as_ref()
                .map(|commit| commit.id.clone()),
            last_contact: checkpoint.last_contact,
            ..Checkpoint::default()
        };
        Ok(Promoted {
            done: Readiness {
                marker: found,
                promotion,
            },
            totals: writer.totals(),
        })
    }
}

async fn promotable(mirror: &Reader) -> Result<StoredMarker> {
    let refused =
        |cause: &str, remedy: &str| Err(Problem::refused(mirror.location(), cause, remedy));
    let Some(stored) = Marker::read(mirror).await? else {
        let cause = format!("it has no {}, so it is no mirror", reserved::MARKER);
        return refused(&cause, "Give the mirror's location, not the source's");
    };
    match &stored.marker {
        Marker {
            scope: Scope::Timeline,
            ..
        } => refused(
            "it is a mirror in scope `timeline`, which holds no data",
            "Only a replica made with --scope table can be promoted",
        ),
        Marker { adopting: true, .. } | Marker { retiring: true, .. } => refused(
            "it is being adopted or replaced, and is not a whole replica yet",
            "Let `lakemirror sync` or `failback` finish, which needs the source",
        ),
        _ => Ok(stored),
    }
}

/// Waits until no pass that began before the fence changes the metadata any more.
async fn await_quiet(format: &dyn Format, mirror: &Reader) -> Result<()> {
    let mut before = format.metadata_objects(mirror).await?;
    for _ in 0..QUIET_ATTEMPTS {
        tokio::time::sleep(QUIET).await;
        let after = format.metadata_objects(mirror).await?;
        if after == before {
            return Ok(());
        }
        before = after;
    }
    Err(Problem::refused(
        mirror.location(),
        "something keeps writing to it although it is fenced",
        "Stop that writer, and run `lakemirror promote` again",
    ))
}
