//! The tables that are mirrored already, as the state or their markers tell.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::engine::Engine;
use crate::fleet::tables::{PARALLEL_TABLES, Target, read_markers};
use crate::format::Depth;
use crate::mirror::marker::Marker;
use crate::problem::Result;
use crate::state::TableRecord;
use crate::state::subscription::{Filter, Subscription, Table};
use crate::storage::location::Location;
use crate::storage::reader::Reader;
use crate::work::Work;

/// A mirrored table, with the rules that its next pass would follow.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// What the state does not know of it comes from the mirror's marker.
    pub record: TableRecord,
    /// `None` if neither the state nor a marker names its source.
    pub target: Option<Target>,
    /// A stored subscription covers it.
    pub subscribed: bool,
}

impl Recorded {
    /// `subscriptions` are the stored ones.
    pub fn new(record: TableRecord, subscriptions: &[Arc<Subscription>]) -> Self {
        let stored = subscriptions
            .iter()
            .find(|it| it.path_of(&record).is_some());
        let checkpoint = &record.checkpoint;
        let known = checkpoint.source.clone().zip(checkpoint.format.clone());
        let target = known.map(|(source, format)| {
            let subscription =
                (stored.cloned()).unwrap_or_else(|| Arc::new(of_last_sync(source, &record)));
            let path = subscription.path_of(&record).unwrap_or_default().to_owned();
            let table = Table { path, format };
            Target {
                subscription,
                table,
            }
        });
        Self {
            subscribed: stored.is_some() && target.is_some(),
            record,
            target,
        }
    }

    /// The message that has the function run a pass, if a subscription covers the table.
    pub fn queued_pass(&self) -> Option<Work> {
        let target = self.target.as_ref().filter(|_| self.subscribed)?;
        Some(Work::table(
            &target.subscription,
            target.table.clone(),
            Depth::Full,
        ))
    }

    pub fn name(&self) -> String {
        let by_mirror = || self.record.mirror.to_string();
        self.target.as_ref().map_or_else(by_mirror, Target::name)
    }
}

/// The roots that `sync` was given: those above the table whose id the checkpoint holds.
fn of_last_sync(source: Location, record: &TableRecord) -> Subscription {
    let own = Subscription::new(source, record.mirror.clone(), record.checkpoint.scope);
    let split = |it: &Location| {
        let (above, name) = it.path().rsplit_once('/').unwrap_or(("", it.path()));
        (!name.is_empty()).then(|| (it.with_path(above), name.to_owned()))
    };
    let up = |below: &Subscription| {
        let ((source, name), (mirror, same)) = (split(&below.source)?, split(&below.mirror)?);
        (name == same).then(|| Subscription::new(source, mirror, below.scope))
    };
    let mut candidates = std::iter::successors(Some(own.clone()), up);
    let found = candidates.find(|it| Some(it.id()) == record.checkpoint.subscription);
    found.unwrap_or(own)
}

impl Engine {
    /// The state's records that stand for a table. A record has no source until its first
    /// checkpoint; one that no pass or pause uses is left from a refusal.
    pub async fn records(&self) -> Result<Vec<TableRecord>> {
        let mut records = self.state.tables().await?;
        records.retain(|it| {
            it.checkpoint.source.is_some() || it.lease.is_some() || it.controls.paused
        });
        let completed = stream::iter(records).map(|mut record| async move {
            if record.checkpoint.source.is_none()
                && let Some(marker) = self.marker_if_readable(&record.mirror).await
            {
                fill(&mut record, marker);
            }
            record
        });
        Ok(completed.buffered(PARALLEL_TABLES).collect().await)
    }

    /// Records made from the markers at or under `location`, for mirrors that the state never saw.
    pub async fn records_from_markers(&self, location: &Location) -> Result<Vec<TableRecord>> {
        let found = self
            .tables_in_mirror(location, &Filter::new(&[], &[])?)
            .await?;
        if let Some(problem) = found.problems.into_iter().next() {
            return Err(problem);
        }
        let root = Reader::new(self.storage.mirror(location)?);
        let mut records = Vec::new();
        for (path, marker) in read_markers(&root, found.tables.into_iter().map(|it| it.path)).await
        {
            if let Some(marker) = marker? {
                let mut record = TableRecord::new(location.join(&path));
                fill(&mut record, marker);
                records.push(record);
            }
        }
        Ok(records)
    }

    /// `None` also if it cannot be read: an operator may have rights to the state alone.
    pub async fn marker_if_readable(&self, mirror: &Location) -> Option<Marker> {
        let reader = Reader::new(self.storage.mirror(mirror).ok()?);
        Some(Marker::read(&reader).await.ok()??.marker)
    }
}

fn fill(record: &mut TableRecord, marker: Marker) {
    let checkpoint = &mut record.checkpoint;
    checkpoint.source = Some(marker.source);
    checkpoint.format = Some(marker.format);
    checkpoint.scope = marker.scope;
    checkpoint.generation = marker.generation;
}
