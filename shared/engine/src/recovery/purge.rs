//! Removing kept data before its time, or the whole replica of a table that is gone.

use std::time::Duration;

use serde_json::json;

use crate::clock::Time;
use crate::engine::{Budget, Engine};
use crate::format::activity::digits;
use crate::format::past::Piece;
use crate::format::plan::Write;
use crate::format::totals::Amount;
use crate::mirror::marker::Marker;
use crate::pass::lease::Leased;
use crate::pass::writer::{Halt, Writer};
use crate::problem::{Problem, Result};
use crate::state::checkpoint::Checkpoint;
use crate::storage::holdings::{Held, Place};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::storage::reserved;
use crate::storage::spool::Spool;
use crate::storage::store::DELETE_BATCH;

/// Deletes that are held in memory at a time.
const DELETES_AT_ONCE: usize = 16 * DELETE_BATCH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PurgeTerms {
    /// Data that left the table at least this long ago.
    Kept(Duration),
    /// Data that was set aside too, which may be the only copy of what the source lost.
    KeptAndSetAside(Duration),
    /// Everything but the records of purges. The source must have no table.
    Replica,
}

/// What a purge removes.
#[non_exhaustive]
pub struct Purge {
    pub kept: Amount,
    pub set_aside: Amount,
    /// Objects of the table itself, and metadata.
    pub table: Amount,
    /// Data that was set aside, is old enough, and stays.
    pub spared: Amount,
    mirror: Location,
    marker: Marker,
    terms: PurgeTerms,
    /// When the newest of the kept files left the table.
    newest: Option<Time>,
    keys: Spool<String>,
}

impl Purge {
    pub fn amount(&self) -> Amount {
        let mut amount = self.kept;
        amount += self.set_aside;
        amount += self.table;
        amount
    }

    pub fn keys(&self) -> impl Iterator<Item = Result<String>> {
        self.keys.iter()
    }
}

impl Engine {
    /// Writes nothing.
    pub async fn plan_purge(&self, table: &Location, terms: PurgeTerms) -> Result<Purge> {
        let mirror = Reader::new(self.storage.mirror(table)?);
        let Some(stored) = Marker::read(&mirror).await? else {
            let cause = format!("it has no {}, so it is no mirror", reserved::MARKER);
            let remedy = "Give the mirror's location, not the source's";
            return Err(Problem::refused(table, cause, remedy));
        };
        let (prefix, age) = match terms {
            PurgeTerms::Kept(age) | PurgeTerms::KeptAndSetAside(age) => (reserved::FOLDER, age),
            PurgeTerms::Replica => {
                self.refuse_unless_dropped(table, &stored.marker).await?;
                ("", Duration::ZERO)
            }
        };
        let (limit, generation) = (self.clock.now() - age, stored.marker.generation);
        let mut purge = Purge {
            kept: Amount::default(),
            set_aside: Amount::default(),
            table: Amount::default(),
            spared: Amount::default(),
            mirror: table.clone(),
            marker: stored.marker,
            terms,
            newest: None,
            keys: Spool::default(),
        };
        // An earlier generation may have had another format, whose metadata is no data either.
        let is_data = |key: &str| self.formats.iter().all(|format| format.is_data(key));
        let listed = mirror.each_object(prefix, |object| {
            let (key, size) = (object.key.clone(), object.size);
            let left = reserved::left_at(&key);
            let is_old = terms == PurgeTerms::Replica || left.unwrap_or(object.modified) <= limit;
            let held = Held::of(object, generation);
            let is_ours = key == reserved::MARKER || key.starts_with(reserved::PURGES);
            let amount = match held {
                _ if !is_old || is_ours => return,
                Some(held) if held.place == Place::Kept => &mut purge.kept,
                Some(held) if held.place != Place::Live && is_data(&held.key) => match terms {
                    PurgeTerms::Kept(_) => return purge.spared.count(size),
                    _ => &mut purge.set_aside,
                },
                _ if terms == PurgeTerms::Replica => &mut purge.table,
                _ => return,
            };
            amount.count(size);
            purge.newest = purge.newest.max(left);
            purge.keys.push(&key);
        });
        listed.await?;
        Ok(purge)
    }

    /// Records the purge in the mirror, naming the owner of `budget`, and then removes the objects.
    pub async fn purge(&self, purge: &Purge, budget: &Budget) -> Result<Leased<()>> {
        let table = &purge.mirror;
        let writer = Writer::open(self, budget, None, table, "")?;
        let is_known = self.state.table(table).await?.is_some();
        let work = async |checkpoint: &mut Checkpoint| {
            if let Some(kept) = &mut checkpoint.kept {
                kept.note_purge(purge.kept, purge.newest);
            }
            self.remove(&writer, purge, budget).await
        };
        if !is_known {
            let removed = work(&mut Checkpoint::default()).await;
            return removed
                .map(Leased::Done)
                .map_err(|halt| halt.into_problem(table));
        }
        let purged = Box::pin(self.under_lease(table, budget, work)).await?;
        if purged == Leased::Done(()) && purge.terms == PurgeTerms::Replica {
            self.state.forget(table).await?;
        }
        Ok(purged)
    }

    async fn remove(
        &self,
        writer: &Writer<'_>,
        purge: &Purge,
        budget: &Budget,
    ) -> Result<(), Halt> {
        let (now, mirror) = (self.clock.now(), writer.reader());
        let age = match purge.terms {
            PurgeTerms::Kept(age) | PurgeTerms::KeptAndSetAside(age) => Some(age.as_secs_f64()),
            PurgeTerms::Replica => None,
        };
        if age.is_none() {
            // The source may have come back while the question was open.
            self.refuse_unless_dropped(&purge.mirror, &purge.marker)
                .await?;
        }
        let record = json!({
            "time": now,
            "by": budget.lease.owner,
            "source": purge.marker.source,
            "olderThanSeconds": age,
            "retired": age.is_none(),
            "kept": purge.kept,
            "setAside": purge.set_aside,
            "table": purge.table,
        });
        let key = format!("{}{}.json", reserved::PURGES, digits(now));
        writer
            .place(&Piece::bytes(key, format!("{record:#}\n")))
            .await?;
        if let Some(observer) = &self.observer {
            observer.expects(purge.amount().files);
        }
        if age.is_none() {
            // So that nobody reads a table that is losing its files.
            let format = self.formats.named(&purge.marker.format)?;
            for group in format.metadata_objects(&mirror).await? {
                let deletes: Vec<Write> = group.iter().map(|it| Write::delete(&it.key)).collect();
                writer.apply(&deletes, 0).await?;
            }
        }
        let mut deletes = purge
            .keys
            .iter()
            .map(|key| key.map(Write::delete))
            .peekable();
        while deletes.peek().is_some() {
            let batch: Vec<Write> = deletes
                .by_ref()
                .take(DELETES_AT_ONCE)
                .collect::<Result<_>>()?;
            writer.apply(&batch, 0).await?;
        }
        match age {
            Some(_) => Ok(()),
            None => writer.apply(&[Write::delete(reserved::MARKER)], 0).await,
        }
    }

    async fn refuse_unless_dropped(&self, table: &Location, marker: &Marker) -> Result<()> {
        let source = Reader::new(self.storage.mirror(&marker.source)?);
        let cause = match self.formats.detect_in(&source).await? {
            _ if marker.promoted.is_some() => {
                "it was promoted, and is a table of its own".to_owned()
            }
            Some(_) => format!("its source {} is still a table", marker.source),
            None => return Ok(()),
        };
        let remedy = "Only the replica of a dropped table can be retired";
        Err(Problem::refused(table, cause, remedy))
    }
}
