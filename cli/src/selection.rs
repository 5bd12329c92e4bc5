//! The mirrored tables that an operator's words name.

use std::collections::BTreeMap;
use std::sync::Arc;

use clap::{ArgGroup, Args};
use futures::{StreamExt, stream};
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::subscription::Filter;
use lakemirror_engine::{Depth, Location, Marker, Problem, StateStore, Subscription, Table, Work};

use crate::app::App;
use crate::exit::Result;
use crate::finding::{self, PARALLEL_TABLES, Target, covers};
use crate::state::DYNAMODB;

#[derive(Args)]
pub struct Selection {
    /// A table's source, mirror or name, or any folder or prefix above tables
    #[arg(value_name = "LOCATION")]
    pub location: Option<String>,
    /// With two locations, the first is the source and this is the mirror
    pub mirror: Option<String>,
}

/// For commands that change tables: all of them must be asked for.
#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["location", "all"]).required(true)))]
pub struct ExplicitSelection {
    #[command(flatten)]
    pub selection: Selection,
    /// Every table that the state knows
    #[arg(long)]
    all: bool,
}

pub struct Selected {
    /// What the state does not know of it comes from the mirror's marker.
    pub record: TableRecord,
    /// `None` if neither the state nor a marker names its source.
    pub target: Option<Target>,
    /// A stored subscription covers it.
    pub subscribed: bool,
}

impl Selection {
    /// Naming what matches no table is an error.
    pub async fn tables(&self, app: &App, state: &dyn StateStore) -> Result<Vec<Selected>> {
        let (records, subscriptions) =
            futures::try_join!(state.tables(), Subscription::load_all(state))?;
        let mut records = complete(app, records).await;
        if let Some(text) = &self.location {
            let first = app.location(text)?;
            let second = self
                .mirror
                .as_deref()
                .map(|it| app.location(it))
                .transpose()?;
            let is_named = |record: &TableRecord| {
                let source = record.checkpoint.source.as_ref();
                let by_source = source.is_some_and(|source| first.relative(source).is_some());
                match &second {
                    Some(mirror) => by_source && mirror.relative(&record.mirror).is_some(),
                    None => by_source || first.relative(&record.mirror).is_some(),
                }
            };
            let (mut named, others): (Vec<_>, Vec<_>) = records.into_iter().partition(is_named);
            if named.is_empty() && second.is_none() {
                named = by_name(text, others)?;
            }
            if named.is_empty() {
                named = from_markers(app, second.as_ref().unwrap_or(&first)).await?;
                named.retain(is_named);
            }
            if named.is_empty() {
                let cause = format!("it names no mirrored table in {}", app.state_location()?);
                let remedy = "Check the location and --state; `lakemirror status` lists the tables";
                return Err(Problem::invalid(format!("`{text}`"), cause, remedy).into());
            }
            records = named;
        }
        if records.is_empty() {
            app.output.note(format_args!(
                "{} knows no table. For a deployed stack, pass --state dynamodb://TABLE.",
                app.state_location()?
            ));
        }
        let subscriptions: Vec<_> = subscriptions.into_iter().map(Arc::new).collect();
        let select = |record| Selected::new(record, &subscriptions);
        Ok(records.into_iter().map(select).collect())
    }

    /// As [`Selection::tables`], but refuses tables whose passes would never see a change to this
    /// state.
    pub async fn tables_to_control(
        &self,
        app: &App,
        state: &dyn StateStore,
    ) -> Result<Vec<Selected>> {
        let tables = self.tables(app, state).await?;
        if state.kind() != DYNAMODB {
            let markers = stream::iter(&tables)
                .map(|it| async move { (it, marker_of(app, &it.record.mirror).await) });
            let markers: Vec<_> = markers.buffered(PARALLEL_TABLES).collect().await;
            for (table, marker) in markers {
                if marker.is_some_and(|marker| marker.state_store == DYNAMODB) {
                    return Err(Problem::refused(
                        &table.record.mirror,
                        "it is driven from DynamoDB, so a change to this state file would not reach it",
                        "Pass --state dynamodb://TABLE",
                    ).into());
                }
            }
        }
        Ok(tables)
    }
}

impl Selected {
    fn new(record: TableRecord, subscriptions: &[Arc<Subscription>]) -> Self {
        let checkpoint = &record.checkpoint;
        let known = checkpoint.source.clone().zip(checkpoint.format.clone());
        let Some((source, format)) = known else {
            return Self {
                record,
                target: None,
                subscribed: false,
            };
        };
        let stored = subscriptions.iter().find(|it| covers(it, &record)).cloned();
        let subscribed = stored.is_some();
        let subscription = stored.unwrap_or_else(|| Arc::new(of_last_sync(source, &record)));
        let path = subscription
            .mirror
            .relative(&record.mirror)
            .unwrap_or_default()
            .to_owned();
        let table = Table { path, format };
        Self {
            record,
            target: Some(Target {
                subscription,
                table,
            }),
            subscribed,
        }
    }

    /// The message that has the function run a pass, if a subscription covers the table.
    pub fn queued_pass(&self) -> Option<Work> {
        let Target {
            subscription,
            table,
        } = self.target.as_ref().filter(|_| self.subscribed)?;
        Some(Work::table(subscription, table.clone(), Depth::Full))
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

/// A record has no source until its first checkpoint. One that no pass or pause uses is left from
/// a refusal, and stands for no table.
async fn complete(app: &App, mut records: Vec<TableRecord>) -> Vec<TableRecord> {
    records.retain(|it| it.checkpoint.source.is_some() || it.lease.is_some() || it.controls.paused);
    let completed = stream::iter(records).map(|mut record| async move {
        if record.checkpoint.source.is_none()
            && let Some(marker) = marker_of(app, &record.mirror).await
        {
            fill(&mut record, marker);
        }
        record
    });
    completed.buffered(PARALLEL_TABLES).collect().await
}

/// `None` also if it cannot be read: an operator may have rights to the state alone.
async fn marker_of(app: &App, mirror: &Location) -> Option<Marker> {
    let stored = Marker::read(&app.mirror_reader(mirror).ok()?).await;
    Some(stored.ok()??.marker)
}

fn fill(record: &mut TableRecord, marker: Marker) {
    let checkpoint = &mut record.checkpoint;
    checkpoint.source = Some(marker.source);
    checkpoint.format = Some(marker.format);
    checkpoint.scope = marker.scope;
    checkpoint.generation = marker.generation;
}

/// The one table whose source ends in `name`.
fn by_name(name: &str, mut records: Vec<TableRecord>) -> Result<Vec<TableRecord>> {
    let ending = format!("/{}", name.trim_end_matches('/'));
    records.retain(|record| {
        let source = record.checkpoint.source.as_ref();
        source.is_some_and(|source| source.to_string().ends_with(&ending))
    });
    if let [first, second, ..] = records.as_slice() {
        let cause = format!(
            "it names several tables, among them {} and {}",
            first.mirror, second.mirror
        );
        let problem = Problem::invalid(format!("`{name}`"), cause, "Give the mirror's location");
        return Err(problem.into());
    }
    Ok(records)
}

/// Mirrors that this state has never seen.
async fn from_markers(app: &App, location: &Location) -> Result<Vec<TableRecord>> {
    let root = app.mirror_reader(location)?;
    let found = finding::search(app, &root, &Filter::new(&[], &[])?, &BTreeMap::new()).await;
    if let Some(problem) = found.problems.into_iter().next() {
        return Err(problem.into());
    }
    let mut paths: Vec<String> = found.tables.into_iter().map(|it| it.path).collect();
    if paths.is_empty() {
        // A replica in the middle of a rebuild is no table, but has its marker.
        paths.push(String::new());
    }
    let mut records = Vec::new();
    for (path, marker) in finding::read_markers(&root, paths).await {
        if let Some(marker) = marker? {
            let mut record = TableRecord::new(location.join(&path));
            fill(&mut record, marker);
            records.push(record);
        }
    }
    Ok(records)
}
