//! The mirrored tables that an operator's words name.

use std::sync::Arc;

use clap::{ArgGroup, Args};
use futures::{StreamExt, stream};
use lakemirror_engine::fleet::{PARALLEL_TABLES, Recorded};
use lakemirror_engine::state::{SkippedRecord, TableRecord};
use lakemirror_engine::{Engine, Location, Problem, Subscription};

use crate::app::App;
use crate::exit::Result;
use crate::flags::Globs;
use crate::tables::nothing_found;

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

impl Selection {
    /// Naming what matches no table is an error.
    pub async fn tables(&self, app: &App, engine: &Engine) -> Result<Vec<Recorded>> {
        let (mut records, subscriptions) = futures::try_join!(
            engine.records(),
            Subscription::load_all(engine.state.as_ref())
        )?;
        if let (Some(text), Some((first, second))) = (&self.location, self.locations(app)?) {
            let is_named = |record: &TableRecord| {
                let source = record.checkpoint.source.as_ref();
                names((&first, second.as_ref()), source, &record.mirror)
            };
            let (mut named, others): (Vec<_>, Vec<_>) = records.into_iter().partition(is_named);
            if named.is_empty() && second.is_none() {
                named = by_name(text, others)?;
            }
            if named.is_empty() {
                named = engine
                    .records_from_markers(second.as_ref().unwrap_or(&first))
                    .await?;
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
        let select = |record| Recorded::new(record, &subscriptions);
        Ok(records.into_iter().map(select).collect())
    }

    /// What the last searches skipped at or under the locations that were given.
    pub async fn skipped(&self, app: &App, engine: &Engine) -> Result<Vec<SkippedRecord>> {
        let mut skipped = SkippedRecord::load_all(engine.state.as_ref()).await?;
        if let Some((first, second)) = self.locations(app)? {
            skipped.retain(|it| names((&first, second.as_ref()), Some(&it.source), &it.mirror));
        }
        Ok(skipped)
    }

    fn locations(&self, app: &App) -> Result<Option<(Location, Option<Location>)>> {
        let given =
            (self.location.as_deref()).map(|it| app.one_or_both(it, self.mirror.as_deref()));
        given.transpose()
    }

    /// Keeps the tables that pass `globs`, by their path under the location that was given, or else
    /// under their subscription.
    pub fn narrow(&self, app: &App, tables: &mut Vec<Recorded>, globs: &Globs) -> Result<()> {
        let root = self.locations(app)?.map(|(first, _)| first);
        let filter = globs.filter()?;
        tables.retain(|Recorded { record, target, .. }| {
            let sides = [Some(&record.mirror), record.checkpoint.source.as_ref()];
            let under_root =
                (sides.into_iter().flatten()).find_map(|it| root.as_ref()?.relative(it));
            let own = target.as_ref().map(|it| it.table.path.as_str());
            filter.accepts(under_root.or(own).unwrap_or_default())
        });
        if tables.is_empty() && globs.are_given() {
            let place = self.location.as_deref().unwrap_or("--all");
            return Err(nothing_found(place, "mirrored table", true).into());
        }
        Ok(())
    }

    /// As [`Selection::tables`], after [`require_control`].
    pub async fn tables_to_control(&self, app: &App, engine: &Engine) -> Result<Vec<Recorded>> {
        let tables = self.tables(app, engine).await?;
        require_control(engine, &tables).await?;
        Ok(tables)
    }
}

/// Whether one location, or a source and a mirror, name the table with these two sides.
fn names(
    (first, second): (&Location, Option<&Location>),
    source: Option<&Location>,
    mirror: &Location,
) -> bool {
    let by_source = source.is_some_and(|source| first.relative(source).is_some());
    match second {
        Some(second) => by_source && second.relative(mirror).is_some(),
        None => by_source || first.relative(mirror).is_some(),
    }
}

/// Refuses tables whose passes would never see a change to this state.
pub async fn require_control(engine: &Engine, tables: &[Recorded]) -> Result<()> {
    let mirrors = tables.iter().map(|it| &it.record.mirror);
    let markers = stream::iter(mirrors.filter(|_| !engine.state.is_shared()))
        .map(|mirror| async move { (mirror, engine.marker_if_readable(mirror).await) });
    let mut markers = markers.buffered(PARALLEL_TABLES);
    while let Some((mirror, marker)) = markers.next().await {
        if marker.is_some_and(|marker| marker.has_shared_state()) {
            let cause =
                "it is driven from DynamoDB, so a change to this state file would not reach it";
            return Err(Problem::refused(mirror, cause, "Pass --state dynamodb://TABLE").into());
        }
    }
    Ok(())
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
